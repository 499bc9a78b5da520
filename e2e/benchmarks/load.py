"""Measures `toji import` beside PostgreSQL's COPY, into three replicas of each."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import postgres, s3, toji
from harness.process import Process, cpu_seconds, output

POSTGRES_TYPES = {"INT64": "bigint", "STRING(MAX)": "text", "TIMESTAMP": "timestamptz"}
NARROW = "k INT64, price NUMERIC, made TIMESTAMP, name STRING(MAX)"
CHECK = "SELECT COUNT(*), SUM(id), SUM(k), SUM(LENGTH(name)) FROM t"


def narrow(dice: random.Random, key: int) -> str:
    made = f"2025-{key % 12 + 1:02}-{key % 28 + 1:02} {key % 24:02}:{key % 60:02}:00+00"
    price = dice.randrange(100_000) / 100
    return f"{key},{dice.getrandbits(30)},{price},{made},item {dice.getrandbits(48):x}\n"


def wide(dice: random.Random, key: int) -> str:
    return f"{key},{dice.getrandbits(30)},{dice.randbytes(500).hex()}\n"


@dataclass
class Work:
    columns: str
    line: Callable[[random.Random, int], str]
    share_of_rows: float = 1
    is_shuffled: bool = False
    has_index: bool = False


WORKS = {
    "in key order": Work(NARROW, narrow),
    "in random order": Work(NARROW, narrow, is_shuffled=True),
    "with an index": Work(NARROW, narrow, has_index=True),
    "1 KB rows": Work("k INT64, name STRING(MAX)", wide, share_of_rows=0.2),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--work", choices=WORKS, action="append", help="may be repeated; by default, all")
    add("--rows", type=int, default=1_000_000, help="a fifth as many, of 1 KB")
    add("--runs", type=int, default=3)
    add("--memory-bytes", type=int, default=4 << 30, help="of each of Toji's pods")


def write_file(path: Path, work: Work, rows: int) -> None:
    dice, keys = random.Random(1), list(range(rows))
    if work.is_shuffled:
        dice.shuffle(keys)
    with path.open("w") as file:
        file.write(",".join(["id", *(part.split()[0] for part in work.columns.split(","))]) + "\n")
        file.writelines(work.line(dice, key) for key in keys)


def wait_until_idle(servers: list[Process]) -> float:
    """Their CPU so far, once compaction or the standbys' replay has ended."""
    before = cpu_seconds(servers)
    while True:
        time.sleep(0.25)
        if (now := cpu_seconds(servers)) - before < 0.03:
            return now
        before = now


def measure(command: Sequence[str], servers: list[Process]) -> tuple[float, float, float]:
    """The seconds that it takes, all CPU seconds that it causes, and the client's memory in MiB."""
    cpu, started = wait_until_idle(servers), time.perf_counter()
    timed = ["/usr/bin/time", "--format=%U %S %M", *command]
    done = subprocess.run(timed, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - started
    if done.returncode != 0:
        sys.exit(done.stderr)
    user, system, kibibytes = map(float, done.stderr.splitlines()[-1].split())
    return seconds, wait_until_idle(servers) - cpu + user + system, kibibytes / 1024


def run(flags: argparse.Namespace) -> None:
    program = str(flags.programs / "toji")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=flags.folder)))
        file, store = folder / "rows.csv", s3.start_minio(stack, folder)
        s3.Bucket().create()
        size = ["--threads=1", f"--memory-bytes={flags.memory_bytes}"]
        pods = toji.start_node(stack, flags.programs / "toji", folder, size)
        toji.wait_until_ready(pods)
        our_servers = [store, *(pod.process for pod in pods)]
        their_servers = postgres.start_postgres(stack, folder)
        shell = [program, "sql", f"--endpoint={toji.ENDPOINTS[0]}", "--format=csv"]

        print("| work | rows | Toji, s | PostgreSQL, s | times as fast ", end="")
        print("| Toji, CPU s | PostgreSQL, CPU s | `toji import`, MiB |\n" + "| --- " * 8 + "|")
        for number, name in enumerate(flags.work or WORKS):
            work, ours, theirs = WORKS[name], [], []
            rows = int(flags.rows * work.share_of_rows)
            write_file(file, work, rows)
            schema = f"CREATE TABLE t (id INT64 NOT NULL PRIMARY KEY, {work.columns});"
            schema += "CREATE INDEX i ON t (k);" if work.has_index else ""
            their_schema = schema
            for own, other in POSTGRES_TYPES.items():
                their_schema = their_schema.replace(own, other)
            for turn in range(flags.runs):
                # Each pod takes its turn, so one run in three goes to the leader.
                database, endpoint = f"load{number}_{turn}", toji.ENDPOINTS[turn % 3]
                output(shell, f"CREATE DATABASE {database}; USE {database}; {schema}")
                target = [f"--endpoint={endpoint}", f"--database={database}"]
                ours.append(measure([program, "import", "t", str(file), *target], our_servers))

                postgres.sql(f"DROP TABLE IF EXISTS t; {their_schema}")
                copy = f"\\copy t FROM '{file}' CSV HEADER"
                psql = postgres.command("psql", "-Xc", copy, postgres.connection())
                theirs.append(measure(psql, their_servers))
                print(f"{name}: {ours[-1]} and {theirs[-1]}", file=sys.stderr)
            found = output([*shell, f"--database={database}", "-e", CHECK]).splitlines()[1]
            if found != postgres.sql(CHECK).replace("|", ",") or not found.startswith(f"{rows},"):
                sys.exit(f"The tables differ, {name}.")
            seconds, cpu, memory = map(median, zip(*ours, strict=True))
            their_seconds, their_cpu, _ = map(median, zip(*theirs, strict=True))
            figures = [seconds, their_seconds, their_seconds / seconds, cpu, their_cpu]
            cells = " | ".join(f"{figure:.2f}" for figure in figures)
            print(f"| {name} | {rows:,} | {cells} | {memory:.0f} |", flush=True)
