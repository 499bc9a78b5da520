"""The cluster that KUBECONFIG names, through kubectl, in one namespace."""

import base64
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
OPERATOR = "--selector=app.kubernetes.io/name=toji-operator"
KUBECTL = ["kubectl", f"--namespace={NAMESPACE}"]


def kubectl(*arguments: str, stdin: Any = None) -> str:
    return output([*KUBECTL, *arguments], None if stdin is None else json.dumps(stdin))


def helm(*arguments: str | Path) -> None:
    output(["helm", f"--namespace={NAMESPACE}", *arguments])


def install_chart(*settings: str) -> None:
    """Of the demo, only the store, unless the settings turn on more."""
    values = [f"--values={CHART}/values-demo.yaml"]
    if "TOJI_SERVICES_ARE_ROUTABLE" in os.environ:
        values.append(f"--values={E2E}/local-values.yaml")
    off = [f"demo{part}.enabled=false" for part in ("Prometheus", "Grafana", "Load")]
    values += [f"--set={setting}" for setting in (*off, *settings)]
    if image := os.environ.get("TOJI_IMAGE"):
        repository, _, tag = image.rpartition(":")
        values.append(f"--set-string=image.repository={repository},image.tag={tag}")
    helm("upgrade", "--install", "toji", CHART, *values, "--wait", "--timeout=5m")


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
    namespace: str = NAMESPACE

    def kubectl(self, *arguments: str, stdin: Any = None) -> str:
        return kubectl(f"--namespace={self.namespace}", *arguments, stdin=stdin)

    def get(self) -> Any:
        return get(self.kind, self.name, f"--namespace={self.namespace}")

    def apply(self, **fields: Any) -> None:
        kind = {"apiVersion": "toji.dev/v1alpha1", "kind": self.kind.capitalize()}
        manifest = kind | {"metadata": {"name": self.name}, "spec": fields}
        self.kubectl("apply", "-f", "-", stdin=manifest)

    def edit(self, **fields: Any) -> None:
        patch = json.dumps({"spec": fields})
        self.kubectl("patch", self.kind, self.name, "--type=merge", "-p", patch)

    def delete(self) -> None:
        self.kubectl("delete", self.kind, self.name, "--cascade=foreground", "--timeout=3m")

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
    def __init__(self, name: str, namespace: str = NAMESPACE, prefix: str = "") -> None:
        super().__init__("instance", name, namespace)
        self.selector = f"--selector=toji.dev/instance={name}"
        self.prefix = prefix or name

    def apply(self, **fields: Any) -> None:
        """Applies the example under this name, with some of its fields replaced."""
        example = json.loads(kubectl("create", "-f", str(EXAMPLE), "--dry-run=client", "-ojson"))
        place = {"url": f"s3://toji/{self.prefix}", "endpoint": f"http://s3.{NAMESPACE}:9000"}
        storage = example["spec"]["storage"] | place | fields.get("storage", {})
        super().apply(**example["spec"] | fields | {"storage": storage})

    def objects(self, kind: str = "pods") -> dict[str, Any]:
        found = get(kind, self.selector, f"--namespace={self.namespace}")
        return {each["metadata"]["name"]: each for each in found}

    def secret(self, stack: ExitStack, name: str = "") -> Path:
        """A folder with the files of a Secret, by default the administrator's."""
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        secret = get("secret", name or f"{self.name}-client", f"--namespace={self.namespace}")
        for file, contents in secret["data"].items():
            (folder / file).write_bytes(base64.b64decode(contents))
        return folder

    def uids(self, kind: str = "pods") -> dict[str, str]:
        return {name: each["metadata"]["uid"] for name, each in self.objects(kind).items()}

    def wait_for_replacement(self, pod: str, uid: str) -> None:
        until(lambda: self.uids().get(pod, uid) != uid, f"a new {pod}")
        kubectl("wait", f"pod/{pod}", "--for=condition=Ready", "--timeout=3m")
        self.wait()

    def report(self, pod: str) -> Any:
        return json.loads(self.kubectl("exec", pod, "--", "toji", "status", "--json"))

    def reports(self) -> dict[str, Any]:
        return {pod: self.report(pod) for pod in self.objects()}

    def endpoint(self, pod: str = "") -> str:
        """The Service's name, or one pod's, which needs `pod_names` in the certificate."""
        host = f"{pod}.{self.name}-peers" if pod else self.name
        return f"{host}.{self.namespace}.svc:9010"

    def pod_names(self) -> dict[str, list[str]]:
        return {"names": [self.endpoint("*").partition(":")[0]]}

    def address(self, stack: ExitStack, pod: str) -> str:
        """The Service where its address can be reached from here, and otherwise this pod."""
        if os.environ.get("TOJI_SERVICES_ARE_ROUTABLE"):
            return self.endpoint()
        return stack.enter_context(forwarded(f"pod/{pod}", 9010))

    @contextmanager
    def under_load(self, concurrency: int = 2) -> Iterator[None]:
        """Plays through the Service from inside the cluster, with no error and nothing lost."""
        operator = get("pods", OPERATOR)[0]["spec"]
        client = {key: operator["containers"][0][key] for key in ("image", "securityContext")}
        target = [f"--endpoint={self.name}:9010", "--ca=/toji/ca.crt", "--token-file=/toji/token"]
        load = [f"--concurrency={concurrency}", "--seconds=900", "--json"]
        client |= {"name": "load", "args": ["workload", "game", *target, *load]}
        client["volumeMounts"] = [{"name": "client", "mountPath": "/toji"}]
        spec = {"containers": [client], "securityContext": operator["securityContext"]}
        spec["volumes"] = [{"name": "client", "secret": {"secretName": f"{self.name}-client"}}]
        # Tests take the first zone's machines away.
        spec["nodeName"] = self.objects()[f"{self.name}-1-c"]["spec"]["nodeName"]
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
            print(report.splitlines()[-1])
        finally:
            kubectl("delete", "pod/load", "--ignore-not-found")
