"""Measures small pods under overload, and under long churn. It needs root and cgroup v1."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from harness import limits, s3
from harness.control import Session
from harness.process import cpu_seconds, output
from harness.toji import HOSTS

from .instance import Instance
from .local import one_test
from .sharding import GAME, SMALL_POD_BYTES

KV = ["kv", "--rows=30000", "--value-bytes=256"]
READS = [*KV, "--read-percent=100"]
RETENTION_SECONDS = 60


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", choices=FIGURES, action="append", help="may be repeated; by default, all")
    add("--seconds", type=int, default=6, help="for which a throughput is measured")
    add("--minutes", type=int, default=30, help="of the soak")


@contextmanager
def small_instance(
    flags: argparse.Namespace, folder: Path, name: str, *options: str
) -> Iterator[Instance]:
    """One node of 100 PU, with both workloads' rows. A pod that needs more memory is killed."""
    with ExitStack() as stack:
        instance = Instance(stack, flags.programs / "toji", folder, name)
        pods = instance.add_node(SMALL_POD_BYTES, *options)
        for workload in (READS, GAME):
            output(instance.command([*workload, "--seconds=0"]))
        for pod in pods:
            stack.enter_context(limits.memory_cap(pod.process, SMALL_POD_BYTES))
            stack.enter_context(limits.cpu_cap(pod.process, 0.1))
        yield instance
        assert all(pod.process.child.poll() is None for pod in pods), "a pod was killed"


def results(instance: Instance, *workload: str) -> Any:
    command = instance.command(list(workload), f"{HOSTS[0]}:9010")
    return json.loads(output(command).splitlines()[-1])["results"]


def overload(flags: argparse.Namespace, folder: Path) -> None:
    """All the load goes to one pod."""
    print("| work | in flight | a second | of the best |\n" + "| --- " * 4 + "|")
    with small_instance(flags, folder, "overload") as instance:
        for workload, enough in [(READS, 256), (GAME, 32)]:
            rates = []
            for in_flight in (enough, 10 * enough, 40 * enough):
                with instance.load(
                    [*workload, f"--concurrency={in_flight}"], f"{HOSTS[0]}:9010"
                ) as load:
                    load.after(2)
                    rates.append(load.per_second(flags.seconds))
                share = rates[-1] / max(rates)
                print(
                    f"| {workload[0]} | {in_flight:,} | {rates[-1]:,.0f} | {share:.0%} |",
                    flush=True,
                )
        with instance.load([*READS, "--concurrency=2560", "--priority=low"], f"{HOSTS[0]}:9010"):
            for priority in ("high", "low"):
                probe = [*READS, "--concurrency=1", "--seconds=3", f"--priority={priority}"]
                (reads,) = results(instance, *probe).values()
                print(f"Among 2,560 low reads, a {priority} one takes {reads['p50_ms']:.0f} ms")
        peak = max(limits.peak_resident_bytes(pod.process) for pod in instance.pods)
        print(f"Peak memory: {peak >> 20} MiB")


def soak(flags: argparse.Namespace, folder: Path) -> None:
    """Rows are replaced and deleted, while databases, sessions and connections come and go."""
    print("| minute | MiB | descriptors | disk, MB | bucket, MB | CPU, µs each | p50 ms |")
    print("| --- " * 7 + "|")
    with small_instance(
        flags, folder, "soak", f"--retention-seconds={RETENTION_SECONDS}"
    ) as instance:
        processes, started = [pod.process for pod in instance.pods], time.monotonic()
        while (minute := (time.monotonic() - started) / 60) < flags.minutes:
            before = cpu_seconds(processes)
            kinds = results(instance, *GAME, "--concurrency=2", "--seconds=40")
            kinds |= results(instance, *KV, "--concurrency=2", "--seconds=15")
            each = (cpu_seconds(processes) - before) / sum(own["count"] for own in kinds.values())
            for _ in range(10):
                one_test("passing", HOSTS[1])
                Session(HOSTS[2], "game").query("SELECT COUNT(*) FROM Items")
            files = [file for pod in instance.pods for file in pod.data.glob("log-*")]
            figures = [
                minute + 1,
                max(map(limits.resident_bytes, processes)) >> 20,
                max(len(os.listdir(f"/proc/{own.child.pid}/fd")) for own in processes),
                sum(file.stat().st_size for file in files if file.exists()) / 3e6,
                sum(instance.files().values()) / 1e6,
                each * 1e6,
            ]
            latency = median(own["p50_ms"] for own in kinds.values())
            cells = " | ".join(f"{figure:.0f}" for figure in figures)
            print(f"| {cells} | {latency:.1f} |", flush=True)


FIGURES = {figure.__name__: figure for figure in (overload, soak)}


def run(flags: argparse.Namespace) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=flags.folder)))
        s3.start_minio(stack, folder)
        s3.Bucket().create()
        for name in flags.only or FIGURES:
            FIGURES[name](flags, folder)
