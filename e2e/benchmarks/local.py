"""Measures `toji start` as a server for tests: its start, many databases, and a long life."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from harness.control import Session
from harness.process import E2E, output

HOST = "127.0.0.1"
DATABASES = "projects/default/instances/default/databases"
SCHEMA = E2E / "examples/game/schema.sql"
STATEMENTS = [text for text in SCHEMA.read_text().split(";") if text.strip()]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", choices=FIGURES, action="append", help="may be repeated; by default, all")
    add("--databases", type=int, default=500, help="tests at once, each with a database")
    add("--transactions", type=int, default=1_000_000, help="to age the server by")


@contextmanager
def server(flags: argparse.Namespace) -> Iterator[tuple[float, int]]:
    """Gives the time from starting the process to a first query's answer, and the process's id."""
    with tempfile.TemporaryDirectory(dir=flags.folder) as data:
        command = [flags.programs / "toji", "start", f"--data-dir={data}", "--database=first"]
        started = time.perf_counter()
        with subprocess.Popen([*command, "--schema", SCHEMA], stdout=subprocess.PIPE) as child:
            try:
                if not any(b"is ready" in line for line in child.stdout or []):
                    sys.exit("the server did not start")
                assert Session(HOST, "first").query("SELECT COUNT(*) FROM Users") == [["0"]]
                yield time.perf_counter() - started, child.pid
            finally:
                child.kill()


def memory_mib(pid: int, field: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) >> 10


def one_test(name: str) -> float:
    """The seconds to create a database, run ten transactions in it, check the rows and drop it."""
    started = time.perf_counter()
    creation = {"createStatement": f"CREATE DATABASE {name}", "extraStatements": STATEMENTS}
    Session(HOST, "first").post(DATABASES, creation)
    session = Session(HOST, name)
    begin: dict[str, object] = {"transaction": {"begin": {"readWrite": {}}}}
    for user in range(10):
        sql = f"INSERT Users (UserId, UserName) VALUES ({user}, '{name}')"
        result = session.post(f"{session.name}:executeSql", begin | {"sql": sql})
        commit = {"transactionId": result["metadata"]["transaction"]["id"]}
        session.post(f"{session.name}:commit", commit)
    assert session.query("SELECT UserName, COUNT(*) FROM Users GROUP BY 1") == [[name, "10"]]
    session.connection.request("DELETE", f"/v1/{session.database}")
    assert session.connection.getresponse().status == 200
    return time.perf_counter() - started


def start(flags: argparse.Namespace) -> None:
    times = []
    for _ in range(21):
        with server(flags) as (seconds, _):
            times.append(seconds * 1000)
    print(f"Start to first answer: {median(times):.0f} ms ({min(times):.0f} to {max(times):.0f})")


def databases(flags: argparse.Namespace) -> None:
    with server(flags) as (_, pid), ThreadPoolExecutor(flags.databases) as pool:
        started = time.perf_counter()
        list(pool.map(one_test, [f"db{n}" for n in range(flags.databases)]))
        seconds, peak = time.perf_counter() - started, memory_mib(pid, "VmHWM")
        print(f"{flags.databases} tests at once: {seconds:.2f} s in all, {peak} MiB at most")


def age(flags: argparse.Namespace) -> None:
    def play(*options: str) -> Any:
        command = [flags.programs / "toji", "workload", "game", "--json", *options]
        return json.loads(output(command).splitlines()[-1])["results"]

    def probe(label: str) -> None:
        test = median(one_test("probe") for _ in range(101)) * 1000
        other = play("--concurrency=1", "--seconds=2", f"--database=fresh{done}")
        same = play("--concurrency=1", "--seconds=2")
        cells = [f"{each[kind]['p50_ms']:.2f}" for each in (other, same) for kind in kinds]
        print(f"| {label} | {test:.1f} | {' | '.join(cells)} | {memory_mib(pid, 'VmRSS')} |")

    kinds, done = ("hand-over", "inventory"), 0
    print("| after | a test, ms | new database: hand-over | inventory", end=" ")
    print("| the same database: hand-over | inventory | MiB |\n" + "| --- " * 7 + "|")
    with server(flags) as (_, pid):
        one_test("ten")
        probe("10")
        while done < flags.transactions:
            done += sum(kind["count"] for kind in play("--seconds=10").values())
        probe(f"{done:,}")


FIGURES = {figure.__name__: figure for figure in (start, databases, age)}


def run(flags: argparse.Namespace) -> None:
    for name in flags.only or FIGURES:
        FIGURES[name](flags)
