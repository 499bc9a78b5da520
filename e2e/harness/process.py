"""Child processes: starting them, waiting for them, and what CPU they have used."""

import os
import signal
import subprocess
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

E2E = Path(__file__).resolve().parent.parent
T = TypeVar("T")
Command = Sequence[str | Path]


def output(command: Command, stdin: str | None = None) -> str:
    """Runs a command to its end. A failure's error holds all that it printed."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))}:\n{done.stdout}{done.stderr}")
    return done.stdout


@cache
def server_program(name: str, tools: str = "servers") -> Path:
    return Path(output([E2E / "tools", tools]).strip(), name)


def until(
    condition: Callable[[], T | None], what: str, seconds: float = 120, every: float = 0.3
) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(every)
    return value


def answers(url: str, seconds: float = 5) -> bool:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        opener.open(url, timeout=seconds).close()
    except OSError:
        return False
    return True


class Process:
    """A server that writes to a log, and is stopped on leaving a `with` block."""

    def __init__(
        self,
        command: Command,
        log: Path,
        env: Mapping[str, str] | None = None,
        stop_signal: signal.Signals = signal.SIGKILL,
    ) -> None:
        self.command, self.log, self.stop_signal = command, log, stop_signal
        self.env = {**os.environ, **(env or {})}
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.child = subprocess.Popen(
                self.command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self) -> None:
        self.child.send_signal(self.stop_signal)
        self.child.wait()

    def wait_for(self, condition: Callable[[], T | None]) -> T:
        def check() -> T | None:
            if self.child.poll() is not None:
                raise RuntimeError(f"{self.log.stem} exited:\n{self.log.read_text()[-4000:]}")
            return condition()

        return until(check, f"{self.log.stem}; see {self.log}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def cpu_seconds(processes: Iterable[Process]) -> float:
    """User and system time of the processes and of all their descendants, living or ended."""
    ticks: dict[int, int] = {}
    children: dict[int, list[int]] = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        pid = int(stat.parent.name)
        children[int(fields[1])].append(pid)
        ticks[pid] = sum(map(int, fields[11:15]))

    def total(pid: int) -> int:
        return ticks[pid] + sum(map(total, children[pid]))

    return sum(total(process.child.pid) for process in processes) / os.sysconf("SC_CLK_TCK")
