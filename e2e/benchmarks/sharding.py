"""Measures moves, scaling out, a small pod and idle splits. It needs root and cgroup v1."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from signal import SIGTERM
from statistics import median, quantiles
from threading import Event
from unittest.mock import patch

from harness import limits, s3
from harness.control import Session, control
from harness.process import Process, answers, cpu_seconds, output, until
from harness.toji import HOSTS, Pod

from .instance import Instance

MB = 1_000_000
SMALL_POD_BYTES = 410 << 20
GAME = ["game", "--players=2000"]
SERVICE = "127.0.1.1"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", choices=FIGURES, action="append", help="may be repeated; by default, all")
    add("--megabytes", type=int, nargs="+", default=[500, 5000], help="of data; the last is large")
    add("--cores", type=float, default=0.1, help="each pod's cap, while scaling")
    add("--seconds", type=int, default=10, help="for which a throughput is measured")


class Bench:
    def __init__(self, flags: argparse.Namespace, folder: Path) -> None:
        self.flags, self.folder, self.program = flags, folder, flags.programs / "toji"
        self.loaded: set[int] = set()

    @contextmanager
    def instance(self, name: str) -> Iterator[Instance]:
        with ExitStack() as stack:
            yield Instance(stack, self.program, self.folder, name)

    @contextmanager
    def loaded_instance(self, megabytes: int) -> Iterator[tuple[Instance, list[str]]]:
        """One pod loads the rows and stops, and each use resumes from the bucket alone."""
        name, kv = f"kv-{megabytes}", ["kv", f"--rows={megabytes * MB // 1024}"]
        if megabytes not in self.loaded:
            start = [self.program, "start", f"--data-dir={self.folder / name}"]
            start.append(f"--store=s3://{s3.BUCKET}/{name}")
            with Process(start, self.folder / f"{name}.log", s3.ENVIRONMENT, SIGTERM) as pod:
                pod.wait_for(lambda: answers("http://127.0.0.1:9020/readyz"))
                output([self.program, "workload", *kv, "--seconds=0"])
            self.loaded.add(megabytes)
        with self.instance(name) as instance:
            yield instance, kv
            instance.stop()

    def rebalance(self) -> Iterator[str]:
        for megabytes in self.flags.megabytes:
            with self.loaded_instance(megabytes) as (instance, kv):
                first = instance.add_node()[0]
                output(instance.command([*kv, "--read-percent=0", "--seconds=2"]))
                with instance.load([*kv, "--read-percent=100", "--connections=1"]) as load:
                    load.after(5)
                    held, before = first.status()["memtable_bytes"], instance.files()
                    instance.add_node()
                    seconds = instance.wait_until_even("kv")
                    load.after(5)
                    new = sum(size for name, size in instance.files().items() if name not in before)
            yield f"a new node carries its share of {megabytes:,} MB | {seconds:.1f} s"
            yield f"written meanwhile | {new / MB:.1f} MB; the memtable held {held / MB:.1f} MB"

    def backup(self) -> Iterator[str]:
        for megabytes in self.flags.megabytes:
            with self.loaded_instance(megabytes) as (instance, kv):
                instance.add_node()
                output(instance.command([*kv, "--read-percent=0", "--seconds=2"]))
                times = []
                for command in (
                    "backup create --database=kv old",
                    "restore old new",
                    "clone kv twin",
                ):
                    started = time.monotonic()
                    output([self.program, *command.split(), f"--endpoint={HOSTS[0]}:9010"])
                    times.append(f"{time.monotonic() - started:.2f} s")
                output(instance.command([*kv, "--database=twin", "--seconds=1"]))
            yield f"a backup, a restore and a clone of {megabytes:,} MB | {', '.join(times)}"

    def pause(self) -> Iterator[str]:
        """The game's whole database goes to and fro, while two probes read and write in it."""
        with self.instance("pause") as instance, ThreadPoolExecutor() as threads:
            with patch.dict(os.environ, RUST_LOG="toji_cluster::mover=debug"):
                instance.add_node()
                instance.add_node()
            with instance.load([*GAME, "--concurrency=4", "--connections=1"]) as load:
                is_over, began, before = Event(), time.time(), load.after(1)
                probes = [threads.submit(probe, call, is_over) for call in (read, write)]
                for move in range(200):
                    control(HOSTS[0], "MoveRange", (2).to_bytes(8), (3).to_bytes(8), 2 - move % 2)
                    time.sleep(0.1)
                is_over.set()
                ended, aborts = time.time(), load.after(1)["aborts"] - before["aborts"]
                calls = [call for each in probes for call in each.result()]
        frozen = zip(
            instance.logged("recorded a move"), instance.logged("moved a range"), strict=True
        )
        pauses = [
            1000
            * max((end - start for start, end in calls if start < last and end > first), default=0)
            for first, last in frozen
            if began < first < ended
        ]
        p99 = quantiles(pauses, n=100, method="inclusive")[-1]
        yield f"the pause of {len(pauses)} moves | p99 {p99:.0f} ms, median {median(pauses):.0f} ms"
        yield f"aborts, of 4 transactions in flight | {aborts / len(pauses):.1f} a move"

    def scaling(self) -> Iterator[str]:
        reads = ["kv", "--rows=20000", "--read-percent=100"]
        for database, workload, in_flight in [("kv", reads, 768), ("game", GAME, 96)]:
            rates = {}
            for nodes in (1, 2, 4):
                with self.instance(f"{database}-on-{nodes}") as instance:
                    for _ in range(nodes):
                        instance.add_node()
                    output(instance.command([*workload, "--seconds=0"]))
                    flags = [f"--concurrency={in_flight * nodes}", "--connections=1"]
                    with instance.load([*workload, *flags]) as load, ExitStack() as caps:
                        spread = 1 + instance.wait_until_even(database)
                        load.after(2)
                        for pod in instance.pods:
                            caps.enter_context(limits.cpu_cap(pod.process, self.flags.cores))
                        load.after(3)
                        processes = [pod.process for pod in instance.pods]
                        before, began = cpu_seconds(processes), time.monotonic()
                        rates[nodes] = load.per_second(self.flags.seconds)
                        cap = (time.monotonic() - began) * len(processes) * self.flags.cores
                        busy = (cpu_seconds(processes) - before) / cap
                rate = f"{rates[nodes]:,.0f} a second"
                yield f"{database} on {nodes} | {rate}, at {busy:.0%} of the cap"
            ratios = f"{rates[4] / rates[1]:.2f} and {rates[4] / rates[2]:.2f}"
            yield f"{database}, 4 nodes over 1 and over 2 | {ratios}"
            yield f"{database}, one hot split is divided and spread over 4 nodes | {spread:.1f} s"

    def clients(self) -> Iterator[str]:
        """As kube-proxy does, a rule sends each new connection to a pod at random."""
        with self.instance("clients") as instance:
            balance(instance.add_node())
            reads = ["kv", "--read-percent=100", "--connections=48", "--concurrency=192"]
            with instance.load(reads, f"{SERVICE}:9010") as load:
                instance.add_node()
                balance(instance.pods)
                spreads = []
                for _ in range(6):
                    before = [cpu_seconds([pod.process]) for pod in instance.pods]
                    load.after(10)
                    used = [cpu_seconds([pod.process]) for pod in instance.pods]
                    used = [last - first for first, last in zip(before, used, strict=True)]
                    spreads.append(max(abs(each * len(used) / sum(used) - 1) for each in used))
        figures = ", ".join(f"{spread:.0%}" for spread in spreads)
        yield f"after a scale-out, the CPU furthest from the pods' mean, every 10 s | {figures}"

    def memory(self) -> Iterator[str]:
        megabytes = self.flags.megabytes[-1]
        with self.loaded_instance(megabytes) as (instance, kv), ThreadPoolExecutor() as threads:
            pods = instance.add_node(SMALL_POD_BYTES, f"--disk-cache-bytes={1 << 30}")
            for pod in pods:
                instance.stack.enter_context(limits.memory_cap(pod.process, SMALL_POD_BYTES))
            writes = ["kv", "--database=writes", "--read-percent=0", "--concurrency=64"]
            with instance.load([*kv, "--concurrency=64"]) as load, instance.load(writes) as writer:
                queries = [
                    "SELECT COUNT(*), MAX(Value) FROM Kv WHERE Id < 1000000",
                    "SELECT Id FROM Kv WHERE Id < 100000 ORDER BY Value LIMIT 1 OFFSET 90000",
                ]
                runs = [
                    threads.submit(Session(pod.host, "kv").query, sql)
                    for pod, sql in zip(pods, queries, strict=False)
                ]
                rate = (
                    load.per_second(60)
                    + writer.progress[-1]["operations"] / writer.progress[-1]["seconds"]
                )
            assert int(runs[0].result()[0][0]) == min(megabytes * MB // 1024, 1_000_000)
            runs[1].result()
            assert all(pod.process.child.poll() is None for pod in pods), "a pod was killed"
            peak = max(limits.peak_resident_bytes(pod.process) for pod in pods)
        load_words = f"{rate:,.0f} reads and writes a second, a scan and a sort"
        yield f"410 MiB pods with {megabytes:,} MB, under {load_words} | peak {peak >> 20} MiB"

    def idle(self) -> Iterator[str]:
        with self.instance("idle") as instance:
            pods, started = instance.add_node(), time.monotonic()
            output(instance.command(["kv", "--rows=100000", "--seconds=0"]))
            session = Session(HOSTS[0], "kv")
            for first in range(0, 100_000, 1000):
                keys = [{"keyParts": [str(key)]} for key in range(first, first + 1000, 10)]
                points = {"splitPoints": [{"table": "Kv", "keys": keys}]}
                session.post(f"{session.database}:addSplitPoints", points)
            until(lambda: pods[0].status()["splits"] > 10_000, "the splits")
            written = datetime.now(UTC)

            def is_checkpointed() -> bool:
                checkpoint = pods[0].status()["checkpoint"]
                return bool(checkpoint) and datetime.fromisoformat(checkpoint) > written

            until(is_checkpointed, "a checkpoint", seconds=400)
            # The first minute's upkeep fills the cache with the directory.
            time.sleep(max(0, started + 65 - time.monotonic()))
            until(lambda: is_store_quiet(5), "compaction to end")
            before = [cpu_seconds([pod.process]) for pod in pods]
            is_quiet = is_store_quiet(70)
            used = [cpu_seconds([pod.process]) for pod in pods]
        shares = ", ".join(f"{(b - a) / 70:.2%}" for a, b in zip(before, used, strict=True))
        yield f"10,000 idle splits, each pod's share of a core | {shares}"
        yield f"their store requests in 70 s | {'none' if is_quiet else 'some'}"


def read(session: Session) -> None:
    session.query("SELECT UserName FROM Users WHERE UserId = 1")


def write(session: Session) -> None:
    session.upsert("Spells", {"UserId": "2", "SpellId": "probe"})


def probe(call: Callable[[Session], None], is_over: Event) -> list[tuple[float, float]]:
    """When each call began and ended."""
    session, calls = Session(HOSTS[1], "game"), []
    while not is_over.wait(0.002):
        began = time.time()
        call(session)
        calls.append((began, time.time()))
    return calls


def balance(pods: list[Pod]) -> None:
    rules = [
        f"-A OUTPUT -d {SERVICE} -p tcp -m statistic --mode random"
        f" --probability {1 / (len(pods) - place)} -j DNAT --to-destination {pod.host}"
        for place, pod in enumerate(pods)
    ]
    output(["iptables-restore"], "\n".join(["*nat", *rules, "COMMIT", ""]))


def is_store_quiet(seconds: int) -> bool:
    """Counts the packets to the store that are longer than a bare acknowledgement."""
    rule = "-A OUTPUT -p tcp --dport 9000 -m length --length 100:65535"
    output(["iptables-restore"], f"*filter\n{rule}\nCOMMIT\n")
    time.sleep(seconds)
    return output(["iptables", "-nvxL", "OUTPUT"]).splitlines()[-1].split()[0] == "0"


FIGURES = {
    figure.__name__: figure
    for figure in (
        Bench.rebalance,
        Bench.pause,
        Bench.scaling,
        Bench.clients,
        Bench.memory,
        Bench.idle,
        Bench.backup,
    )
}


def run(flags: argparse.Namespace) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=flags.folder)))
        s3.start_minio(stack, folder)
        s3.Bucket().create()
        bench = Bench(flags, folder)
        print("| what | measured |\n| --- | --- |")
        for name in flags.only or FIGURES:
            for row in FIGURES[name](bench):
                print(f"| {row} |", flush=True)
