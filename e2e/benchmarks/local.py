"""Measures `toji start` as a server for tests: its start, many databases, and a long life."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

from harness.control import Session, post
from harness.process import E2E, output

HOST = "127.0.0.1"
DATABASES = "projects/default/instances/default/databases"
SCHEMA = E2E / "examples/game/schema.sql"
STATEMENTS = [text for text in SCHEMA.read_text().split(";") if text.strip()]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", choices=FIGURES, action="append", help="may be repeated; by default, all")
    add("--databases", type=int, default=500, help="tests at once, each with a database")
    add("--transactions", type=int, default=1_000_000, help="for age; a twentieth for churn")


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


def cpu_micros(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) * 1e6 / os.sysconf("SC_CLK_TCK")


def one_test(name: str, host: str = HOST) -> float:
    """The seconds to create a database, run ten transactions in it, check the rows and drop it."""
    started = time.perf_counter()
    creation = {"createStatement": f"CREATE DATABASE {name}", "extraStatements": STATEMENTS}
    post(HTTPConnection(host, 9020), DATABASES, creation)
    session = Session(host, name)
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


def age_by(flags: argparse.Namespace, workload: list[str], commits: int, *aging: str) -> None:
    """Prints median times before and after: of a test, and of one client of the workload."""

    def play(*options: str) -> Any:
        command = [flags.programs / "toji", "workload", *workload, "--json", *options]
        return json.loads(output(command).splitlines()[-1])["results"]

    def probe(label: str) -> None:
        times = {"a test": median(one_test("probe") for _ in range(51)) * 1000}
        alone = play("--concurrency=1", "--seconds=1")
        times |= {name: kind["p50_ms"] for name, kind in alone.items()}
        figures = ", ".join(f"{name} {ms:.2f} ms" for name, ms in times.items())
        before, busy = cpu_micros(pid), play("--seconds=2")
        each = (cpu_micros(pid) - before) / sum(kind["count"] for kind in busy.values())
        figures += f"; under load, {each:.0f} µs of server CPU each"
        print(f"{workload[0]}, {label}: {figures}; {memory_mib(pid, 'VmRSS')} MiB", flush=True)

    with server(flags) as (_, pid):
        one_test("ten")
        probe("at first")
        done = 0
        while done < commits:
            results = play("--seconds=5", "--concurrency=128", *aging)
            done += (results.get("upsert") or results["hand-over"])["count"]
        probe(f"after {done:,} commits")


def age(flags: argparse.Namespace) -> None:
    age_by(
        flags, ["kv", "--rows=1000", "--value-bytes=100"], flags.transactions, "--read-percent=0"
    )


def churn(flags: argparse.Namespace) -> None:
    """Each hand-over deletes a row, which scans must pass over until its retention ends."""
    age_by(flags, ["game"], flags.transactions // 20)


FIGURES = {figure.__name__: figure for figure in (start, databases, age, churn)}


def run(flags: argparse.Namespace) -> None:
    for name in flags.only or FIGURES:
        FIGURES[name](flags)
