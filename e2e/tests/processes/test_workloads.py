"""The workloads in SQL run on Toji and on PostgreSQL, and their checks notice a wrong row."""

import subprocess

import pytest

from harness import postgres
from harness.laptop import Laptop

SHORT = ["--seconds=2", "--concurrency=4"]
WORKLOADS = {
    "tpcb": (
        ["--scale=2", "--accounts=100"],
        "UPDATE tellers SET balance = balance + 1 WHERE tid = 3",
        "disagree with the history",
    ),
    "tpcc": (
        ["--warehouses=2", "--shrink=100"],
        "DELETE FROM history WHERE w_id = 1 AND d_id = 1 AND c_id = 1",
        "that a district has its payments",
    ),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_on_toji(toji, stack, tmp_path, name):
    laptop, (size, damage, complaint) = Laptop(stack, toji, tmp_path), WORKLOADS[name]
    assert "applied once" in laptop.run("workload", name, *size, *SHORT)
    laptop.sql(name, damage)
    assert complaint in laptop.refusal("workload", name, "--seconds=0")


def test_on_postgres(toji, stack, tmp_path):
    postgres.start_postgres(stack, tmp_path)
    for name, (size, _, _) in WORKLOADS.items():
        postgres.sql(f"CREATE DATABASE {name}")
        connect = f"--connect={postgres.connection()} dbname={name}"
        command = [toji.with_name("postgres-workload"), connect, name, *size, *SHORT]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert "applied once" in done.stdout, done.stderr
