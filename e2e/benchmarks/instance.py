"""An instance of plain processes that a benchmark can grow, and load on it."""

import json
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

from harness import s3, toji
from harness.control import Session, control
from harness.process import answers, until


class Instance:
    def __init__(self, stack: ExitStack, program: Path, folder: Path, name: str) -> None:
        """An instance that was stopped is resumed by its name."""
        self.stack, self.program, self.name = stack, program, name
        self.folder = folder / f"{name}-{time.monotonic_ns()}"
        self.folder.mkdir()
        self.pods: list[toji.Pod] = []

    def add_node(self, memory_bytes: int = 2 << 30, *flags: str) -> list[toji.Pod]:
        node, store = len(self.pods) // 3 + 1, f"s3://{s3.BUCKET}/{self.name}"
        size = ["--threads=1", f"--memory-bytes={memory_bytes}", *flags]
        pods = toji.start_node(self.stack, self.program, self.folder, size, node, store)
        for pod in pods:
            url = f"http://{pod.host}:9020/readyz"
            until(partial(answers, url), url, every=0.02)
        self.pods += pods
        return pods

    def stop(self) -> None:
        control(toji.HOSTS[0], "Stop")

    def files(self) -> dict[str, int]:
        return s3.Bucket().objects(f"{self.name}/tables/")

    def logged(self, message: str) -> list[float]:
        """When any pod logged this."""
        lines = [line for pod in self.pods for line in pod.process.log.read_text().splitlines()]
        events = [event for event in map(json.loads, lines) if event["message"] == message]
        return sorted(datetime.fromisoformat(event["timestamp"]).timestamp() for event in events)

    def wait_until_even(self, database: str) -> float:
        """The seconds until every node has at least 85% of an equal share of the load."""
        started, session = time.monotonic(), Session(toji.HOSTS[0], database)
        nodes = len(self.pods) // 3

        def is_even() -> bool:
            sql = "SELECT SUM(LOAD) FROM SPANNER_SYS.SPLITS GROUP BY NODE"
            loads = [load for (load,) in session.query(sql)]
            return len(loads) == nodes and min(loads) >= 0.85 * sum(loads) / nodes > 0

        until(is_even, "the load to be spread", every=0.2)
        return time.monotonic() - started

    def command(self, workload: list[str], endpoints: str | None = None) -> list[str]:
        endpoints = endpoints or ",".join(f"{pod.host}:9010" for pod in self.pods)
        return [str(self.program), "workload", *workload, f"--endpoint={endpoints}", "--json"]

    @contextmanager
    def load(self, workload: list[str], endpoints: str | None = None) -> Iterator["Load"]:
        """Runs for as long as the block does. The generator then checks what it was told."""
        command = [*self.command(workload, endpoints), "--seconds=3600"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            try:
                yield Load(client)
            finally:
                client.send_signal(signal.SIGTERM)
                client.wait()
        if client.returncode != 0:
            logs = "\n".join(pod.process.log.read_text()[-1000:] for pod in self.pods)
            raise RuntimeError(f"the load failed. The servers' logs end:\n{logs}")


class Load:
    def __init__(self, client: subprocess.Popen[str]) -> None:
        self.client = client
        self.progress: list[Any] = []
        lines = map(json.loads, client.stdout or [])
        Thread(target=self.progress.extend, args=[lines], daemon=True).start()
        self.after(1)

    def after(self, seconds: int) -> Any:
        """The line of progress that comes so many seconds from now."""
        wanted = len(self.progress) + seconds
        while len(self.progress) < wanted:
            if self.client.poll() is not None:
                raise RuntimeError("the load ended early")
            time.sleep(0.02)
        return self.progress[wanted - 1]

    def per_second(self, seconds: int) -> float:
        first, last = self.after(1), self.after(seconds)
        return float(last["operations"] - first["operations"]) / (
            float(last["seconds"] - first["seconds"])
        )
