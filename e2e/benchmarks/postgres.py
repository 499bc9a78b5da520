"""Measures point reads and 1 KB upserts on Toji and on PostgreSQL, three replicas of each."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from harness import postgres, s3, toji
from harness.process import Process, cpu_seconds, output

# Each workload's flags, and the flags that only Toji's client takes.
WORKLOADS = {
    "read-sql": (["--read-percent=100"], ["--read-by=sql"]),
    "read-key": (["--read-percent=100"], ["--read-by=key"]),
    "upsert": (["--read-percent=0"], []),
}
# New PostgreSQL backends are slow until they have mapped the shared buffers.
WARM_UP_SECONDS = 2


@dataclass
class Side:
    name: str
    client: list[str]
    servers: list[Process]
    store: list[Process] = field(default_factory=list)


@dataclass
class Run:
    per_second: float
    server_micros: float
    store_micros: float
    p50_ms: float
    p99_ms: float


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", choices=["toji", "postgres"], help="run one side")
    add("--workload", choices=WORKLOADS, action="append", help="may be repeated; by default, all")
    add("--runs", type=int, default=3)
    add("--seconds", type=int, default=5, help="of each run, after a warm-up")
    add("--rows", type=int, default=100_000)
    add("--concurrency", type=int, default=64, help="operations in flight")
    add("--connections", type=int, default=1, help="to each of Toji's pods")
    add("--threads", type=int, default=1, help="of each of Toji's pods")


def start_sides(stack: ExitStack, flags: argparse.Namespace) -> Iterator[Side]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=flags.folder)))
    shared = [f"--rows={flags.rows}", f"--concurrency={flags.concurrency}", "--json"]
    if flags.only != "postgres":
        program, store = flags.programs / "toji", s3.start_minio(stack, folder)
        s3.Bucket().create()
        size = [f"--threads={flags.threads}", f"--memory-bytes={4 << 30}"]
        pods = toji.start_node(stack, program, folder, size)
        toji.wait_until_ready(pods)
        target = [f"--endpoint={','.join(toji.ENDPOINTS)}", f"--connections={flags.connections}"]
        client = [str(program), "workload", "kv", *target, *shared]
        yield Side("Toji", client, [pod.process for pod in pods], [store])
    if flags.only != "toji":
        program = flags.programs / "postgres-workload"
        client = [str(program), f"--connect={postgres.connection()}", *shared]
        yield Side("PostgreSQL", client, postgres.start_postgres(stack, folder))


def measure(side: Side, workload: str, seconds: int) -> Run:
    """Reads the servers' CPU at two of the client's progress lines, so set-up is left out."""
    for_both, for_toji = WORKLOADS[workload]
    command = [*side.client, *for_both, *(for_toji if side.name == "Toji" else [])]
    # It runs on past the last sample, which must not count the closing of its connections.
    command.append(f"--seconds={WARM_UP_SECONDS + seconds + 1}")
    samples = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        for number, line in enumerate(map(json.loads, client.stdout or []), start=1):
            if "operations" in line and number in (WARM_UP_SECONDS, WARM_UP_SECONDS + seconds):
                cpu = cpu_seconds(side.servers), cpu_seconds(side.store)
                samples.append((line["seconds"], line["operations"], *cpu))
    if client.returncode != 0:
        logs = "\n".join(server.log.read_text()[-2000:] for server in side.servers)
        sys.exit(f"{workload} failed on {side.name}. The servers' logs end:\n{logs}")
    elapsed, count, server, store = (last - first for first, last in zip(*samples, strict=True))
    (latency,) = line["results"].values()
    micros = 1e6 / count
    return Run(
        count / elapsed, server * micros, store * micros, latency["p50_ms"], latency["p99_ms"]
    )


def summary(runs: list[Run], figure: Callable[[Run], float], digits: int) -> str:
    values = sorted(map(figure, runs))
    return f"{median(values):,.{digits}f} ({values[0]:,.{digits}f} to {values[-1]:,.{digits}f})"


def print_tables(results: dict[str, dict[str, list[Run]]]) -> None:
    print("| workload | server | a second | server CPU, µs each | S3 CPU, µs | p50 ms | p99 ms |")
    print("| --- " * 7 + "|")
    for workload, sides in results.items():
        for name, runs in sides.items():
            cells = [
                summary(runs, lambda run: run.per_second, 0),
                summary(runs, lambda run: run.server_micros, 1),
                f"{median(run.store_micros for run in runs):.1f}" if name == "Toji" else "",
                f"{median(run.p50_ms for run in runs):.2f}",
                f"{median(run.p99_ms for run in runs):.2f}",
            ]
            print(f"| {workload} | {name} | {' | '.join(cells)} |")

    if all(len(sides) == 2 for sides in results.values()):
        print("\n| Toji over PostgreSQL | for each CPU second | with S3's CPU | a second |")
        print("| --- " * 4 + "|")
        ratios: list[Callable[[Run, Run], float]] = [
            lambda ours, theirs: theirs.server_micros / ours.server_micros,
            lambda ours, theirs: theirs.server_micros / (ours.server_micros + ours.store_micros),
            lambda ours, theirs: ours.per_second / theirs.per_second,
        ]
        for workload, sides in results.items():
            cells = [f"{median(map(ratio, *sides.values())):.2f}" for ratio in ratios]
            print(f"| {workload} | {' | '.join(cells)} |")


def run(flags: argparse.Namespace) -> None:
    if min(flags.runs, flags.seconds) < 1:
        sys.exit("--runs and --seconds must be at least 1")
    results: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        sides = list(start_sides(stack, flags))
        for side in sides:
            pids = ",".join(str(server.child.pid) for server in side.servers)
            print(f"Loading {side.name}, whose processes are {pids}.", file=sys.stderr)
            output([*side.client, "--seconds=0"])
        if flags.only != "toji":
            postgres.sql("VACUUM ANALYZE kv")
        for workload in flags.workload or WORKLOADS:
            # The sides take turns, so that a change in the machine's speed reaches both.
            for side in sides * flags.runs:
                result = measure(side, workload, flags.seconds)
                results[workload][side.name].append(result)
                figures = f"{result.per_second:,.0f} a second, {result.server_micros:.1f} µs"
                print(f"{workload} on {side.name}: {figures}", file=sys.stderr)
    print(f"\nMedians of {flags.runs} runs of {flags.seconds} s, with their range.\n")
    print_tables(results)
