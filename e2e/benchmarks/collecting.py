"""Measures what metrics and statistics cost: a server with them beside one without."""

import argparse
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from harness.process import Process, answers, cpu_seconds, output

WORKLOADS = {
    "read-sql": ["kv", "--rows=10000", "--read-percent=100", "--read-by=sql"],
    "read-key": ["kv", "--rows=10000", "--read-percent=100", "--read-by=key"],
    "upsert": ["kv", "--rows=10000", "--read-percent=0", "--value-bytes=100"],
    "game": ["game", "--players=2000"],
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workload", choices=WORKLOADS, action="append", help="may be repeated; by default, all")
    add("--runs", type=int, default=5)
    add("--seconds", type=int, default=10, help="of each run. Statistics are gathered every ten")


def micros_each(flags: argparse.Namespace, workload: list[str], sides: list[bool]) -> list[float]:
    """The servers share one core and their clients another, so that noise reaches both alike."""
    program, cores = flags.programs / "toji", sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=flags.folder)))
        servers, loads = [], []
        for host, collects in zip(["127.0.0.1", "127.0.0.2"], sides, strict=True):
            command = [
                *("taskset", "-c", str(cores[0]), program, "start", f"--data-dir={folder / host}"),
                *(f"--listen={host}:9010", f"--http-listen={host}:9020"),
                *([] if collects else ["--no-statistics"]),
            ]
            servers.append(stack.enter_context(Process(command, folder / f"{host}.log")))
            servers[-1].wait_for(partial(answers, f"http://{host}:9020/readyz"))
            load = ["taskset", "-c", str(cores[-1]), program, "workload", *workload, "--json"]
            loads.append([*load, f"--endpoint={host}:9010", "--concurrency=64", "--connections=1"])
            output([*loads[-1], "--seconds=0"])
        clients = [
            stack.enter_context(
                subprocess.Popen([*load, f"--seconds={flags.seconds + 2}"], stdout=subprocess.PIPE)
            )
            for load in loads
        ]

        def measure(server: Process, client: subprocess.Popen[bytes]) -> float:
            samples = [
                (cpu_seconds([server]), json.loads(line)["operations"])
                for second, line in enumerate(client.stdout or [], start=1)
                if second in (1, 1 + flags.seconds)
            ]
            cpu, operations = (last - first for first, last in zip(*samples, strict=True))
            return float(1e6 * cpu / operations)

        with ThreadPoolExecutor() as threads:
            return list(threads.map(measure, servers, clients))


def run(flags: argparse.Namespace) -> None:
    print(
        "| workload | server CPU without, µs each | with | cost | its range |\n"
        + "| --- " * 5
        + "|"
    )
    for name in flags.workload or WORKLOADS:
        # Each side is started first in half of the runs.
        orders = [(-1) ** number for number in range(flags.runs)]
        runs = [micros_each(flags, WORKLOADS[name], [False, True][::by])[::by] for by in orders]
        off, on = (median(side) for side in zip(*runs, strict=True))
        costs = sorted(1 - without / with_them for without, with_them in runs)
        figures = f"{median(costs):.1%} | {costs[0]:.1%} to {costs[-1]:.1%}"
        print(f"| {name} | {off:.1f} | {on:.1f} | {figures} |", flush=True)
