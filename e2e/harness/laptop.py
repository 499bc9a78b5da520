"""`toji start`, and the commands that call it."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .process import Process
from .s3 import ENVIRONMENT


class Laptop:
    def __init__(
        self, stack: ExitStack, program: Path, folder: Path, *flags: str, host: str = "127.0.0.1"
    ) -> None:
        self.program, self.endpoint = program, f"{host}:9010"
        self.env = {**os.environ, **ENVIRONMENT, "SPANNER_EMULATOR_HOST": self.endpoint}
        ports = [f"--listen={self.endpoint}", f"--http-listen={host}:9020"]
        command = [str(program), "start", f"--data-dir={folder}/toji-{host}", *ports, *flags]
        self.server = stack.enter_context(Process(command, folder / f"toji-{host}.log"))
        self.server.wait_for(lambda: "is ready" in self.server.log.read_text())

    def call(self, *arguments: str | Path, stdin: bytes = b"") -> tuple[int, bytes, str]:
        """A command's exit status, its output and its messages."""
        done = subprocess.run(
            [self.program, *arguments], input=stdin, env=self.env, capture_output=True, timeout=300
        )
        return done.returncode, done.stdout, done.stderr.decode()

    def run(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        """All that a command prints. It must succeed."""
        status, output, messages = self.call(*arguments, stdin=stdin)
        if status != 0:
            raise RuntimeError(f"toji {arguments} exited with {status}:\n{messages}")
        return output.decode() + messages

    def refusal(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        """The messages of a command that must fail."""
        status, output, messages = self.call(*arguments, stdin=stdin)
        if status != 1:
            raise RuntimeError(f"toji {arguments} exited with {status}:\n{output!r}\n{messages}")
        return messages

    def create(self, database: str, script: str) -> None:
        self.run("sql", stdin=f"CREATE DATABASE `{database}`; USE {database}; {script}".encode())

    def sql(self, database: str, script: str) -> str:
        return self.run("sql", f"--database={database}", stdin=script.encode())

    def rows(self, database: str, query: str) -> list[list[Any]]:
        text = self.run("sql", f"--database={database}", "--format=json", "-e", query)
        return [list(row.values()) for row in json.loads(text)]
