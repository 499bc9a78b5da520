"""Faults on the local cluster. Each returns once it has been taken away again."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from .kubernetes import Instance, get, kubectl
from .process import E2E, answers, output, until

#: Well past every timeout between pods, and those of a client.
HOLD_SECONDS = 15


def cluster(*arguments: str) -> str:
    return output([E2E / "local-cluster", *arguments])


def is_ready(address: str) -> bool:
    return answers(f"http://{address}:9020/readyz", seconds=1)


def settle(instance: Instance) -> None:
    """The Ready condition lags behind a fault, so the pods are asked too."""

    def all_are_ready() -> bool:
        addresses = [pod["status"].get("podIP") for pod in instance.objects().values()]
        return all(address and is_ready(address) for address in addresses)

    until(all_are_ready, "every pod to be ready", seconds=240, every=0.5)
    instance.wait()


@dataclass
class Victim:
    """A pod, with all that a fault needs looked up beforehand."""

    instance: Instance
    name: str
    machine: str
    address: str
    container: str
    folder: str

    @classmethod
    def named(cls, instance: Instance, name: str) -> Self:
        pod, claim = instance.objects()[name], instance.objects("pvc")[name]
        container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
        folder = get("pv", claim["spec"]["volumeName"])["spec"]["local"]["path"]
        place = pod["spec"]["nodeName"], pod["status"]["podIP"]
        return cls(instance, name, *place, container, folder)

    @classmethod
    def leading(cls, instance: Instance, node: int = 1) -> Self:
        pods = [f"{instance.name}-{node}-{letter}" for letter in "abc"]
        leads = (pod for pod in pods * 20 if instance.report(pod)["leader"])
        return cls.named(instance, next(leads))

    def shell(self, script: str) -> str:
        return cluster("on", self.machine, "sh", "-c", script)

    def signal(self, name: str) -> None:
        self.shell(f"ctr --namespace k8s.io tasks kill --signal {name} {self.container}")

    def client_connections(self) -> int:
        tasks = self.shell("ctr --namespace k8s.io tasks list").split()
        sockets = self.shell(f"cat /proc/{tasks[tasks.index(self.container) + 1]}/net/tcp")
        rows = map(str.split, sockets.splitlines())
        return sum(row[1].endswith(f":{9010:X}") and row[3] == "01" for row in rows)

    def wait_for_restart(self) -> None:
        def has_restarted() -> bool:
            server = self.instance.objects()[self.name]["status"]["containerStatuses"][0]
            return self.container not in server.get("containerID", self.container)

        until(has_restarted, f"{self.name} to start again")


@contextmanager
def frozen(victim: Victim) -> Iterator[None]:
    victim.signal("SIGSTOP")
    try:
        yield
    finally:
        victim.signal("SIGCONT")


@contextmanager
def zone_cut_off(victim: Victim) -> Iterator[None]:
    cluster("cut", victim.machine)
    try:
        yield
    finally:
        cluster("heal", victim.machine)


@contextmanager
def cut_off_from_peers(victim: Victim) -> Iterator[None]:
    """Clients and its kubelet still reach it."""
    ends = [f"ip {end} {victim.address}" for end in ("saddr", "daddr")]
    drops = "; ".join(f"{end} tcp {port} 9030 drop" for end in ends for port in ("sport", "dport"))
    chain = f"chain peers {{ type filter hook prerouting priority raw; {drops}; }}"
    victim.shell(f"echo 'table inet peers {{ {chain}; }}' | nft -f -")
    try:
        yield
    finally:
        victim.shell("nft delete table inet peers")


def lose_volumes(*victims: Victim) -> None:
    """All at one moment, so that none is repaired from another."""
    for victim in victims:
        victim.signal("SIGSTOP")
    for victim in victims:
        victim.shell(f"find {victim.folder} -mindepth 1 -delete")
    kill(*victims)


def kill(*victims: Victim) -> None:
    for victim in victims:
        victim.signal("SIGKILL")
    for victim in victims:
        victim.wait_for_restart()


def freeze(victim: Victim) -> None:
    with frozen(victim):
        time.sleep(HOLD_SECONDS)


def cut_zone_off(victim: Victim) -> None:
    with zone_cut_off(victim):
        time.sleep(HOLD_SECONDS)


def stop_zone(victim: Victim) -> None:
    cluster("stop", victim.machine)
    time.sleep(HOLD_SECONDS)
    cluster("start", victim.machine)


def kill_every_pod(victim: Victim) -> None:
    pods = victim.instance.objects().values()
    tasks: dict[str, list[str]] = {}
    for pod in pods:
        for server in pod["status"].get("containerStatuses", []):
            if "running" in server["state"]:
                own = tasks.setdefault(pod["spec"]["nodeName"], [])
                own.append(server["containerID"].partition("://")[2])
    # They are all stopped first, so that none outlives another's restart. One may just have gone.
    for signal in ["SIGSTOP", "SIGKILL"]:
        for machine, own in tasks.items():
            ctr = f"ctr --namespace k8s.io tasks kill --signal {signal}"
            cluster("on", machine, "sh", "-c", "".join(f"{ctr} {it} & " for it in own) + "wait")
    victim.wait_for_restart()


def stop_store(_: Victim) -> None:
    kubectl("scale", "statefulset/s3", "--replicas=0")
    kubectl("delete", "pod/s3-0", "--grace-period=1", "--ignore-not-found")
    time.sleep(60)
    kubectl("scale", "statefulset/s3", "--replicas=1")
    kubectl("rollout", "status", "statefulset/s3", "--timeout=3m")


def fill(victim: Victim) -> None:
    victim.shell(f"cat /dev/zero >>{victim.folder}/filler || true")


def fill_disk(victim: Victim) -> None:
    """Keeps it full, reserve and all, until the server has failed to write to it."""
    sibling = victim.name[:-1] + ("b" if victim.name.endswith("a") else "a")
    load = ["toji", "workload", "kv", "--rows=500", "--read-percent=0", "--seconds=2"]

    def has_failed() -> bool:
        fill(victim)
        victim.instance.kubectl("exec", sibling, "--", *load, "--concurrency=4")
        pod = victim.instance.objects()[victim.name]
        return "No space left" in str(pod["status"]["containerStatuses"])

    until(has_failed, "a write to fail")
    victim.shell(f"rm {victim.folder}/filler")
