"""Holding processes to a pod's share of CPU or memory, with cgroups (version 1), as root."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import Process

# Kubernetes's default is 100 ms, in which a tenth of a core would stand still for 90.
PERIOD_MICROS = 20_000


@contextmanager
def _cgroup(controller: str, process: Process, settings: dict[str, int]) -> Iterator[Path]:
    group = Path("/sys/fs/cgroup", controller, f"toji-{os.getpid()}-{process.child.pid}")
    group.mkdir()
    try:
        for name, value in {**settings, "cgroup.procs": process.child.pid}.items():
            (group / name).write_text(str(value))
        yield group
    finally:
        for pid in (group / "cgroup.procs").read_text().split():
            (group.parent / "cgroup.procs").write_text(pid)
        group.rmdir()


@contextmanager
def cpu_cap(process: Process, cores: float) -> Iterator[None]:
    quota = {"cpu.cfs_period_us": PERIOD_MICROS, "cpu.cfs_quota_us": int(cores * PERIOD_MICROS)}
    # Up to its cap, it comes before all else on the machine.
    with _cgroup("cpu", process, quota | {"cpu.shares": 100_000}):
        yield


@contextmanager
def memory_cap(process: Process, limit_bytes: int) -> Iterator[None]:
    """The kernel kills the process if it needs more. What it has already is counted too."""
    rest = limit_bytes - _status_bytes(process, "RssAnon")
    with _cgroup("memory", process, {"memory.limit_in_bytes": rest, "memory.swappiness": 0}):
        yield


def resident_bytes(process: Process) -> int:
    return _status_bytes(process, "VmRSS")


def peak_resident_bytes(process: Process) -> int:
    return _status_bytes(process, "VmHWM")


def _status_bytes(process: Process, name: str) -> int:
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return 1024 * int(status.partition(f"{name}:")[2].split()[0])
