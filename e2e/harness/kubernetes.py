"""The cluster that KUBECONFIG names, through kubectl, in one namespace."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .process import E2E, Process, output, until

NAMESPACE = "toji-e2e"
CHART = E2E.parent / "charts/toji"
EXAMPLE = E2E / "examples/game/instance.yaml"
KUBECTL = ["kubectl", f"--namespace={NAMESPACE}"]


def kubectl(*arguments: str, stdin: Any = None) -> str:
    return output([*KUBECTL, *arguments], None if stdin is None else json.dumps(stdin))


def helm(*arguments: str | Path) -> None:
    output(["helm", f"--namespace={NAMESPACE}", *arguments])


def get(*arguments: str) -> Any:
    found = json.loads(kubectl("get", *arguments, "--output=json"))
    return found.get("items", found)


@contextmanager
def forwarded(target: str, port: int) -> Iterator[str]:
    """A loopback address that leads to one pod, for as long as that pod lives."""
    command = [*KUBECTL, "port-forward", target, f":{port}"]
    with tempfile.TemporaryDirectory() as folder, Process(command, Path(folder, "log")) as tunnel:
        yield tunnel.wait_for(lambda: re.search(r"127\.0\.0\.1:\d+", tunnel.log.read_text()))[0]


@dataclass
class Resource:
    kind: str
    name: str

    def get(self) -> Any:
        return get(self.kind, self.name)

    def edit(self, **fields: Any) -> None:
        kubectl("patch", self.kind, self.name, "--type=merge", "-p", json.dumps({"spec": fields}))

    def delete(self) -> None:
        kubectl("delete", self.kind, self.name, "--cascade=foreground", "--timeout=2m")

    def condition(self, kind: str = "Ready") -> Any:
        """None until the operator has seen the newest spec."""
        resource = self.get()
        for each in resource.get("status", {}).get("conditions", []):
            if (each["type"], each["observedGeneration"]) == (
                kind,
                resource["metadata"]["generation"],
            ):
                return each
        return None

    def wait(self, reason: str = "Ready") -> str:
        """Waits for the Ready condition to give this reason, and returns its message."""

        def reached() -> Any:
            ready = self.condition()
            return ready if ready and ready["reason"] == reason else None

        return str(until(reached, f"{self.name} to be {reason}", seconds=240)["message"])


class Instance(Resource):
    def __init__(self, name: str) -> None:
        super().__init__("instance", name)
        self.selector = f"--selector=toji.dev/instance={name}"

    def apply(self, **fields: Any) -> None:
        """Applies the example under this name, with some of its fields replaced."""
        manifest = json.loads(kubectl("create", "-f", str(EXAMPLE), "--dry-run=client", "-ojson"))
        manifest["metadata"]["name"] = self.name
        storage = manifest["spec"]["storage"] | {"url": f"s3://toji/{self.name}"}
        manifest["spec"] |= fields | {"storage": storage | fields.get("storage", {})}
        kubectl("apply", "-f", "-", stdin=manifest)

    def objects(self, kind: str = "pods") -> dict[str, Any]:
        return {each["metadata"]["name"]: each for each in get(kind, self.selector)}

    def uids(self, kind: str = "pods") -> dict[str, str]:
        return {name: each["metadata"]["uid"] for name, each in self.objects(kind).items()}

    def wait_for_replacement(self, pod: str, uid: str) -> None:
        until(lambda: self.uids().get(pod, uid) != uid, f"a new {pod}")
        kubectl("wait", f"pod/{pod}", "--for=condition=Ready", "--timeout=3m")
        self.wait()

    def reports(self) -> dict[str, Any]:
        status = ["--", "toji", "status", "--json"]
        return {pod: json.loads(kubectl("exec", pod, *status)) for pod in self.objects()}

    def address(self, stack: ExitStack, pod: str) -> str:
        """The Service where its address can be reached from here, and otherwise this pod."""
        if os.environ.get("TOJI_SERVICES_ARE_ROUTABLE"):
            return f"{get('service', self.name)['spec']['clusterIP']}:9010"
        return stack.enter_context(forwarded(f"pod/{pod}", 9010))

    @contextmanager
    def under_load(self) -> Iterator[None]:
        """Plays through the Service from inside the cluster, with no error and nothing lost."""
        operator = get("pods", "--selector=app.kubernetes.io/name=toji-operator")[0]["spec"]
        client = {key: operator["containers"][0][key] for key in ("image", "securityContext")}
        workload = ["workload", "game", f"--endpoint={self.name}:9010", "--concurrency=2"]
        client |= {"name": "load", "args": [*workload, "--seconds=600", "--json"]}
        spec = {"containers": [client], "securityContext": operator["securityContext"]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "load"}}
        kubectl("create", "-f", "-", stdin=pod | {"spec": spec | {"restartPolicy": "Never"}})

        def progress() -> int:
            if get("pod", "load")["status"]["phase"] == "Failed":
                raise RuntimeError(kubectl("logs", "load", "--tail=20"))
            return max(
                map(int, re.findall(r'"operations":(\d+)', kubectl("logs", "load"))), default=0
            )

        try:
            kubectl("wait", "pod/load", "--for=condition=Ready", "--timeout=2m")
            until(progress, "the load to start")
            yield
            so_far = progress()
            until(lambda: progress() > so_far + 50, "the load to go on")
            # On SIGTERM the workload stops, checks the database and prints its report.
            follow = [*KUBECTL, "logs", "load", "--follow", "--tail=1"]
            with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as log:
                lines = iter(log.stdout or [])
                next(lines)
                kubectl("delete", "pod/load")
                report = "".join(lines)
            if "hand-overs applied once" not in report:
                raise RuntimeError(report)
        finally:
            kubectl("delete", "pod/load", "--ignore-not-found")
