"""Nodes of three `toji serve` processes on loopback, as the operator would start them."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .process import Process, answers, output
from .s3 import BUCKET, ENVIRONMENT


def hosts_of(node: int) -> list[str]:
    return [f"127.0.0.{node}{zone}" for zone in (1, 2, 3)]


HOSTS = hosts_of(1)
ENDPOINTS = [f"{host}:9010" for host in HOSTS]
PREFIX = "instance"


@dataclass
class Pod:
    program: Path
    host: str
    data: Path
    process: Process

    def status(self) -> Any:
        return json.loads(
            output([self.program, "status", f"--endpoint={self.host}:9030", "--json"])
        )


def start_node(
    stack: ExitStack,
    program: Path,
    folder: Path,
    flags: list[str],
    node: int = 1,
    store: str = f"s3://{BUCKET}/{PREFIX}",
) -> list[Pod]:
    peers, seeds = (",".join(f"{host}:9030" for host in hosts_of(own)) for own in (node, 1))
    pods = []
    for host in hosts_of(node):
        data = folder / f"toji-{host}"
        command = [
            *(str(program), "serve", f"--data-dir={data}", f"--store={store}"),
            *(f"--node={node}", f"--advertise={host}:9030"),
            *(f"--peers={peers}", f"--seeds={seeds}"),
            *(f"--listen={host}:9010", f"--http-listen={host}:9020", f"--peer-listen={host}:9030"),
            *("--insecure", *flags),
        ]
        process = stack.enter_context(Process(command, folder / f"{data.name}.log", ENVIRONMENT))
        pods.append(Pod(program, host, data, process))
    return pods


def wait_until_ready(pods: list[Pod]) -> None:
    for pod in pods:
        pod.process.wait_for(partial(answers, f"http://{pod.host}:9020/readyz"))
