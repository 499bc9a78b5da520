"""The chart's monitoring files, as far as they can be checked with no cluster."""

import json
import re
import sys

from harness.kubernetes import CHART
from harness.process import E2E, output, server_program

SOURCES = CHART.parent / "monitoring"


def test_the_dashboards_are_what_their_source_generates(tmp_path):
    output([sys.executable, SOURCES / "dashboards.py", tmp_path])
    made, shipped = (
        {path.name: json.loads(path.read_text()) for path in folder.iterdir()}
        for folder in (tmp_path, CHART / "files/dashboards")
    )
    assert made == shipped


def test_each_alert_passes_its_test_and_has_a_runbook_entry():
    tests = SOURCES / "alerts-test.yaml"
    output([server_program("promtool", "prometheus"), "test", "rules", tests])
    rules = (CHART / "files/alerts.yaml").read_text()
    alerts = re.findall(r"- alert: (\w+)", rules)
    assert set(re.findall(r"Toji[A-Z]\w+", tests.read_text())) == set(alerts)
    assert re.findall(r"^## (\w+)", (E2E.parent / "docs/runbook.md").read_text(), re.M) == alerts
    assert re.findall(r"runbook.md#(\w+)", rules) == [alert.lower() for alert in alerts]
