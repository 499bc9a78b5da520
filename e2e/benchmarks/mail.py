"""Measures the mail service with each of its indexes, by nodes. It needs root and cgroup v1."""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import limits, s3
from harness.process import cpu_seconds, output

from .instance import Instance

SPREAD_SECONDS = 12


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--nodes", type=int, nargs="+", default=[1, 2, 4])
    add("--index", choices=["global", "interleaved"], action="append", help="by default, both")
    add("--cores", type=float, default=0.1, help="each pod's cap")
    add("--concurrency", type=int, default=48, help="operations in flight, for each node")
    add("--seconds", type=int, default=10, help="for which a throughput is measured")


def measure(flags: argparse.Namespace, folder: Path, index: str, nodes: int) -> str:
    with ExitStack() as stack:
        instance = Instance(stack, flags.programs / "toji", folder, f"{index}-on-{nodes}")
        for _ in range(nodes):
            instance.add_node()
        mail = ["mail", f"--index={index}", "--connections=1"]
        output(instance.command([*mail, "--seconds=0"]))
        in_flight = f"--concurrency={flags.concurrency * nodes}"
        with instance.load([*mail, in_flight]) as load, ExitStack() as caps:
            load.after(SPREAD_SECONDS if nodes > 1 else 1)
            for pod in instance.pods:
                caps.enter_context(limits.cpu_cap(pod.process, flags.cores))
            load.after(2)
            before, began = [cpu_seconds([pod.process]) for pod in instance.pods], time.monotonic()
            rate = load.per_second(flags.seconds)
            cap = (time.monotonic() - began) * flags.cores
            after = [cpu_seconds([pod.process]) for pod in instance.pods]
    used = [(last - first) / cap for first, last in zip(before, after, strict=True)]
    busiest = sorted((max(used[at : at + 3]) for at in range(0, len(used), 3)), reverse=True)
    return f"{rate:,.0f} | {', '.join(f'{share:.0%}' for share in busiest)}"


def run(flags: argparse.Namespace) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=flags.folder)))
        s3.start_minio(stack, folder)
        s3.Bucket().create()
        print(
            "| index | nodes | a second | each node's busiest pod, of its cap |\n"
            + "| --- " * 4
            + "|"
        )
        for index in flags.index or ["global", "interleaved"]:
            for nodes in flags.nodes:
                print(f"| {index} | {nodes} | {measure(flags, folder, index, nodes)} |", flush=True)
