"""The demo's Prometheus and load, and every dashboard's queries against them."""

import json
import re
from contextlib import suppress

from harness.kubernetes import (
    CHART,
    KUBECTL,
    NAMESPACE,
    OPERATOR,
    forwarded,
    get,
    install_chart,
    kubectl,
)
from harness.process import output, until
from harness.prometheus import Prometheus, scrape


def test_every_panel_has_data_while_the_demos_load_makes_an_instance_grow(spare, stack):
    # As in the demo, the load is there before its instance.
    stack.callback(install_chart)
    load = ["demoLoad.enabled=true", "demoLoad.instance=spare", "demoLoad.concurrency=1"]
    install_chart("demoPrometheus.enabled=true", *load)
    spare.apply(autoscaling={"maxProcessingUnits": 2000})
    prometheus = Prometheus(stack.enter_context(forwarded("service/prometheus", 9090)))

    def filled(query):
        variables = {"namespace": NAMESPACE, "instance": "spare", "__rate_interval": "30s"}
        return re.sub(r"\$(\w+)", lambda name: variables[name[1]], query)

    # What Grafana's sidecar would load.
    maps = get("configmaps", "--selector=grafana_dashboard=1")
    boards = [json.loads(text) for each in maps for text in each["data"].values()]
    assert len(boards) == 4
    queries = {
        filled(target["expr"]): f"{board['title']}: {panel['title']}"
        for board in boards
        for panel in board["panels"]
        for target in panel["targets"]
    }
    own = '{toji_instance="spare"'
    for event in [
        f'toji_autoscaler_decisions_total{own}, direction="out"}} == 1',
        f'toji_instance_processing_units{own}, state="ready"}} == 2000',
        f'toji_split_changes_total{own}, change="move"}} > 0',
        f'toji_commits_total{own}, phases="two"}} > 0',
        f'toji_database_stored_bytes{own}, database="demo-mail-global"}} > 0',
    ]:
        until(lambda event=event: prometheus.values(event), event, seconds=240, every=2)

    def empty():
        return [panel for query, panel in queries.items() if not prometheus.values(query)]

    with suppress(TimeoutError):
        until(lambda: not empty(), "every panel to have data", seconds=60, every=5)
    assert empty() == []

    _, *menus = boards[0]["templating"]["list"]
    for menu, choice in zip(menus, [NAMESPACE, "spare"], strict=True):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", menu["query"]).groups()
        assert choice in prometheus.get(f"label/{label}/values", {"match[]": filled(series)})

    # An alert on a misspelt metric would pass its own test, and never fire.
    alerts = (CHART / "files/alerts.yaml").read_text()
    known = prometheus.get("label/__name__/values", {}) + prometheus.get("labels", {})
    assert set(re.findall(r"toji_\w+", alerts)) <= set(known)
    rules = prometheus.get("rules", {})["groups"][0]["rules"]
    assert [rule["health"] for rule in rules] == ["ok"] * alerts.count("- alert:")

    leaders = 0
    for pod in (each["metadata"]["name"] for each in get("pods", OPERATOR)):
        leaders += scrape(stack.enter_context(forwarded(f"pod/{pod}", 9021)))[
            "toji_operator_leader"
        ]
        assert all("level" in json.loads(line) for line in kubectl("logs", pod).splitlines())
    assert leaders == 1


def test_kubernetes_would_admit_the_demos_grafana():
    demo = [f"--values={CHART}/values-demo.yaml", "--show-only=templates/demo-grafana.yaml"]
    manifests = output(["helm", "template", CHART, *demo])
    trial = ["create", "--dry-run=server", "--warnings-as-errors", "--filename=-"]
    assert "deployment.apps/grafana created" in output([*KUBECTL, *trial], manifests)
