"""Measures large queries and schema changes on `toji start` and on PostgreSQL."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from harness import postgres
from harness.control import Session

HOST = "127.0.0.1"
CHUNK_ROWS = 10_000
TABLE = "CREATE TABLE t (id {int} NOT NULL PRIMARY KEY, k {int}, v {int}, s {text})"
FILL = """INSERT INTO t (id, k, v, s)
    SELECT n, MOD(n * 7919, {rows}), MOD(n, 1000),
        CONCAT('item ', CAST(MOD(n * 31, {rows}) AS {text}))
    FROM {numbers} n"""
QUERIES = {
    "filter and sum": "SELECT COUNT(*), SUM(k) FROM t WHERE v < 500",
    "1,000 groups": "SELECT MAX(c) FROM (SELECT SUM(k) AS c FROM t GROUP BY v) g",
    "a group for each row": "SELECT MAX(c) FROM (SELECT COUNT(*) AS c FROM t GROUP BY k) g",
    "hash join": "SELECT COUNT(*), SUM(a.v + b.v) FROM t a JOIN t b ON a.k = b.k + 1",
    "sort": "SELECT id FROM t ORDER BY k LIMIT 1 OFFSET {last}",
    "first ten by a string": "SELECT id FROM t ORDER BY s LIMIT 10",
}
INDEXES = {"index": "CREATE INDEX i ON t (k)", "unique index": "CREATE UNIQUE INDEX i ON t (k)"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--chunks", type=int, default=100, help=f"of {CHUNK_ROWS:,} rows each")
    add("--runs", type=int, default=3)


@contextmanager
def start_toji(program: Path, folder: Path) -> Iterator[Session]:
    command = [str(program), "start", f"--data-dir={folder}/toji", "--database=bench"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            if not any(b"is ready" in line for line in child.stdout or []):
                sys.exit("the server did not start")
            yield Session(HOST, "bench")
        finally:
            child.kill()


def change_schema(session: Session, *statements: str) -> None:
    body = json.dumps({"statements": statements}).encode()
    session.connection.request("PATCH", f"/v1/{session.database}/ddl", body)
    operation = json.load(session.connection.getresponse())
    while "error" not in operation and not operation.get("done"):
        time.sleep(0.005)
        session.connection.request("GET", f"/v1/{operation['name']}")
        operation = json.load(session.connection.getresponse())
    if "error" in operation:
        sys.exit(operation["error"]["message"])


def fill(session: Session, rows: int) -> None:
    change_schema(session, TABLE.format(int="INT64", text="STRING(MAX)"))
    begin: dict[str, object] = {"transaction": {"begin": {"readWrite": {}}}}
    for first in range(0, rows, CHUNK_ROWS):
        numbers = f"UNNEST(GENERATE_ARRAY({first}, {first + CHUNK_ROWS - 1}))"
        sql = FILL.format(rows=rows, text="STRING", numbers=numbers)
        result = session.post(f"{session.name}:executeSql", begin | {"sql": sql})
        commit = {"transactionId": result["metadata"]["transaction"]["id"]}
        session.post(f"{session.name}:commit", commit)
    postgres.sql(TABLE.format(int="bigint", text="text"))
    numbers = f"generate_series(0, {rows - 1}::bigint)"
    postgres.sql(FILL.format(rows=rows, text="text", numbers=numbers))
    postgres.sql("VACUUM ANALYZE t")


def milliseconds(
    runs: int, work: Callable[[], object], undo: Callable[[], object] = lambda: None
) -> float:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        work()
        times.append((time.perf_counter() - started) * 1000)
        undo()
    return median(times)


def run(flags: argparse.Namespace) -> None:
    rows, timed = flags.chunks * CHUNK_ROWS, partial(milliseconds, flags.runs)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=flags.folder)))
        session = stack.enter_context(start_toji(flags.programs / "toji", folder))
        postgres.start_postgres(stack, folder)
        postgres.sql("ALTER DATABASE postgres SET work_mem = '128MB'")
        fill(session, rows)
        change, psql = partial(change_schema, session), timed(partial(postgres.sql, "SELECT 1"))

        def report(name: str, ours: float, theirs: float) -> None:
            print(f"| {name} | {ours:,.0f} | {theirs - psql:,.0f} |", flush=True)

        print("| work | Toji, ms | PostgreSQL, ms |\n" + "| --- " * 3 + "|")
        for name, text in QUERIES.items():
            text = text.format(last=rows - 1)
            if ["|".join(row) for row in session.query(text)] != postgres.sql(text).splitlines():
                sys.exit(f"The answers differ for: {text}")
            report(name, timed(partial(session.query, text)), timed(partial(postgres.sql, text)))
        tables = [TABLE.format(int="{0}", text="{1}").replace(" t ", f" t{n} ") for n in range(400)]
        drops = [f"DROP TABLE t{n}" for n in range(400)]
        changes = {name: ([text], ["DROP INDEX i"]) for name, text in INDEXES.items()}
        for name, (do, undo) in (changes | {"400 tables in one request": (tables, drops)}).items():
            ours = [text.format("INT64", "STRING(MAX)") for text in do]
            theirs = ";".join(do).format("bigint", "text")
            report(
                name,
                timed(partial(change, *ours), partial(change, *undo)),
                timed(partial(postgres.sql, theirs), partial(postgres.sql, ";".join(undo))),
            )
