"""Writes the chart's Grafana dashboards, with Grafana's Foundation SDK.

Run it after a change: $(e2e/tools python)/python charts/monitoring/dashboards.py
"""

import json
import sys
from copy import deepcopy
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    DataSourceRef,
    LineInterpolation,
    SortOrder,
    StackingMode,
    TooltipDisplayMode,
    VisibilityMode,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    VariableRefresh,
)

FOLDER = Path(__file__).resolve().parent.parent / "toji/files/dashboards"
SOURCE = DataSourceRef("prometheus", "${datasource}")
INSTANCE = 'namespace="$namespace", toji_instance="$instance"'
Panel = stat.Panel | timeseries.Panel


def of(metric: str, *matchers: str) -> str:
    return f"toji_{metric}{{{', '.join([INSTANCE, *matchers])}}}"


def rate(series: str, by: str = "", function: str = "rate") -> str:
    return f"sum{f' by ({by}) ' if by else ''}({function}({series}[$__rate_interval]))"


def quantile(share: float, buckets: str, by: str = "") -> str:
    return f"histogram_quantile({share}, {rate(buckets, f'le, {by}' if by else 'le')})"


def by_node(metric: str) -> str:
    """For what all three pods of a node report."""
    return f"max by (toji_node) ({of(metric)})"


def targets(queries: dict[str, str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend).range()
        for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False)
    ]


def figure(title: str, unit: str, query: str) -> Panel:
    last = common.ReduceDataOptions().calcs(["lastNotNull"])
    panel = stat.Panel().title(title).unit(unit).span(4).height(4).datasource(SOURCE)
    panel.reduce_options(last).color_mode(BigValueColorMode.NONE)
    return panel.targets([*targets({title: query})])


def graph(title: str, about: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """`queries` are by their legends."""
    tooltip = common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI).sort(SortOrder.DESCENDING)
    panel = timeseries.Panel().title(title).description(about).unit(unit).min(0).span(12).height(8)
    panel.datasource(SOURCE).fill_opacity(10).show_points(VisibilityMode.NEVER).tooltip(tooltip)
    return panel.legend(common.VizLegendOptions().show_legend(True)).targets([*targets(queries)])


def stacked(title: str, about: str, unit: str, queries: dict[str, str]) -> Panel:
    stacking = common.StackingConfig().mode(StackingMode.NORMAL)
    return graph(title, about, unit, queries).stacking(stacking).fill_opacity(50)


def steps(title: str, about: str, queries: dict[str, str]) -> Panel:
    panel = graph(title, about, "none", queries).decimals(0)
    return panel.line_interpolation(LineInterpolation.STEP_AFTER)


NODE = "node {{toji_node}}"
CALLS = of("request_duration_seconds_count")
CPU = f"{of('cpu_cores')} / {of('cpu_budget_cores')}"
UNITS = steps(
    "Processing units",
    "What the spec or the autoscaler wants, what is serving, and the autoscaler's maximum.",
    {"{{state}}": f"max by (state) ({of('instance_processing_units')})"},
)
DECISIONS = graph(
    "Autoscaler decisions",
    "New sizes. `kubectl describe instance` has the figures behind each.",
    "none",
    {"{{direction}}": rate(of("autoscaler_decisions_total"), "direction", "increase")},
)


def overview() -> list[Panel]:
    times, commits = of("request_duration_seconds_bucket"), of("commits_total")
    errors = of("request_errors_total", 'code!="ABORTED"')
    return [
        figure("Calls", "reqps", rate(CALLS)),
        figure("Latency, 99th percentile", "s", quantile(0.99, times)),
        figure("Calls that fail", "percentunit", f"{rate(errors)} / {rate(CALLS)}"),
        figure("CPU of the busiest pod", "percentunit", f"max({CPU})"),
        figure("Ready pods", "none", f"sum({of('ready')})"),
        figure("Stored", "bytes", f"sum({by_node('stored_bytes')})"),
        stacked(
            "Calls", "gRPC and REST, by method.", "reqps", {"{{method}}": rate(CALLS, "method")}
        ),
        graph(
            "Errors",
            "Clients retry ABORTED and UNAVAILABLE by themselves.",
            "reqps",
            {"{{code}}": rate(of("request_errors_total"), "code")},
        ),
        *(
            graph(
                f"Latency, {name}",
                "From a call's arrival to its first answer.",
                "s",
                {"{{method}}": quantile(share, times, "method")},
            )
            for name, share in [("median", 0.5), ("99th percentile", 0.99)]
        ),
        stacked(
            "Transactions",
            "A commit has one phase within a node, and two across nodes.",
            "ops",
            {
                "{{phases}}-phase commits": rate(commits, "phases"),
                "aborts": rate(of("aborts_total")),
            },
        ),
        graph(
            "Transactions waiting for a lock",
            "The mean number at any moment. The console's Top queries page names the rows.",
            "none",
            {NODE: rate(of("lock_wait_seconds_total"), "toji_node")},
        ),
        graph("CPU", "Used, over each pod's share of the units.", "percentunit", {"{{pod}}": CPU}),
        graph(
            "Slow queries",
            "The pods log each of these, and the console lists the heaviest.",
            "ops",
            {"slow": rate(of("slow_queries_total"))},
        ),
    ]


def scaling() -> list[Panel]:
    changes = rate(of("split_changes_total"), "change", "increase")
    elections = f"max by (toji_node) (increase({of('leader_changes_total')}[$__rate_interval]))"
    return [
        UNITS,
        graph(
            "CPU by node",
            "Each node's busiest pod. One node that stays high alone has a hot spot.",
            "percentunit",
            {NODE: f"max by (toji_node) ({CPU})"},
        ),
        stacked(
            "Splits by node",
            "The ranges of keys that each serves.",
            "none",
            {NODE: by_node("splits")},
        ),
        graph(
            "Divisions, merges and moves",
            "None copies stored data.",
            "none",
            {"{{change}}": changes},
        ),
        stacked(
            "Calls by pod",
            "Where clients are connected. Pods shed connections until this is even.",
            "reqps",
            {"{{pod}}": rate(CALLS, "pod")},
        ),
        graph(
            "Queueing",
            "How long work that is ready waits for a CPU.",
            "s",
            {"{{pod}}": of("queue_seconds")},
        ),
        steps(
            "Leaders by zone",
            "A leader does more than a follower, so they are spread evenly.",
            {"{{toji_zone}}": f"sum by (toji_zone) ({of('leader')})"},
        ),
        graph(
            "Leader changes", "Each aborts the node's open transactions.", "none", {NODE: elections}
        ),
        graph(
            "Raft lag",
            "The log entries that each node's slowest follower lacks.",
            "none",
            {NODE: by_node("log_lag_entries")},
        ),
        graph(
            "Memory",
            "Resident, over what each pod may use.",
            "percentunit",
            {"{{pod}}": f"{of('memory_resident_bytes')} / {of('memory_budget_bytes')}"},
        ),
    ]


def storage() -> list[Panel]:
    databases = f"sum by (database) (max by (database, toji_node) ({of('database_stored_bytes')}))"
    store, reads = "store_request_duration_seconds", of("block_reads_total")
    operation = "{{operation}}"
    return [
        stacked(
            "Stored by database",
            "What has reached the bucket.",
            "bytes",
            {"{{database}}": databases},
        ),
        graph(
            "Checkpoint age",
            "What lost volumes would lose. It grows, harmlessly, while nothing is written.",
            "s",
            {"age": f"min({of('checkpoint_age_seconds')})"},
        ),
        stacked(
            "Block reads",
            "By what answered them. Those from memory and disk are cache hits.",
            "ops",
            {"{{source}}": rate(reads, "source")},
        ),
        stacked(
            "Memtables",
            "Rows that are only in the logs so far.",
            "bytes",
            {NODE: by_node("memtable_bytes")},
        ),
        stacked(
            "Requests to the bucket",
            "By operation, with their retries counted as one.",
            "reqps",
            {operation: rate(of(f"{store}_count"), "operation")},
        ),
        graph(
            "Failed requests to the bucket",
            "Those that failed after all their retries.",
            "reqps",
            {operation: rate(of("store_request_errors_total"), "operation")},
        ),
        graph(
            "Traffic with the bucket",
            "Flushes, compactions and cache misses.",
            "Bps",
            {operation: rate(of("store_bytes_total"), "operation")},
        ),
        graph(
            "The bucket's latency",
            "The 99th percentile.",
            "s",
            {operation: quantile(0.99, of(f"{store}_bucket"), "operation")},
        ),
        graph(
            "Compaction debt",
            "Files that are due to be merged. If it keeps growing, writers are slowed.",
            "bytes",
            {NODE: by_node("compaction_debt_bytes")},
        ),
        stacked(
            "Table files", "Those that each node refers to.", "none", {NODE: by_node("table_files")}
        ),
    ]


def operator() -> list[Panel]:
    passes = "toji_operator_pass_duration_seconds"
    return [
        UNITS,
        DECISIONS,
        steps(
            "Pods", "Wanted and ready.", {"{{state}}": f"max by (state) ({of('instance_pods')})"}
        ),
        steps(
            "Conditions",
            "1 is true. The legend gives the reason.",
            {"{{type}}: {{reason}}": f"max by (type, reason) ({of('instance_condition')})"},
        ),
        graph(
            "Passes",
            "Over the resources of all instances.",
            "ops",
            {"{{kind}}": rate(f"{passes}_count", "kind")},
        ),
        graph(
            "Failed passes",
            "Kubernetes refused a call, or could not be reached. The operator's log says why.",
            "ops",
            {"{{kind}}": rate("toji_operator_pass_errors_total", "kind")},
        ),
        graph(
            "Time of a pass",
            "The 99th percentile.",
            "s",
            {"{{kind}}": quantile(0.99, f"{passes}_bucket", "kind")},
        ),
        steps("Operator replicas", "One of them leads.", {"{{pod}}": "toji_operator_leader"}),
    ]


def variable(name: str, label: str, matchers: str) -> dashboard.QueryVariable:
    """The operator knows of an instance that has no pods, and the pods of one with no operator."""
    series = f'{{__name__=~"toji_ready|toji_instance_pods"{matchers}}}'
    choice = dashboard.QueryVariable(name).label(name.capitalize()).datasource(SOURCE)
    choice.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    return choice.query(f"label_values({series}, {label})")


def json_of(uid: str, title: str, panels: list[Panel]) -> str:
    others = dashboard.DashboardLink("Toji").type(DashboardLinkType.DASHBOARDS).tags(["toji"])
    board = dashboard.Dashboard(f"Toji / {title}").uid(uid).tags(["toji"])
    board.time("now-30m", "now").refresh("10s").tooltip(DashboardCursorSync.CROSSHAIR)
    board.link(others.include_vars(True).keep_time(True))
    board.with_variable(
        dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
    )
    board.with_variable(variable("namespace", "namespace", ""))
    board.with_variable(variable("instance", "toji_instance", ', namespace="$namespace"'))
    for number, panel in enumerate(panels, start=1):
        board.with_panel(deepcopy(panel).id(number))
    built = json.loads(JSONEncoder().encode(board.build()))
    # The SDK would hide the links in a menu.
    del built["links"][0]["placement"]
    return json.dumps(built, sort_keys=True, indent=1) + "\n"


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER
    for title, panels in [
        ("Overview", overview),
        ("Scaling and splits", scaling),
        ("Storage", storage),
        ("Operator", operator),
    ]:
        uid = f"toji-{panels.__name__}"
        (folder / f"{uid}.json").write_text(json_of(uid, title, panels()))


if __name__ == "__main__":
    main()
