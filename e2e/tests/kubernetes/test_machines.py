"""Drained and dead machines, and full disks. Only the local cluster can stage these."""

import pytest

from harness.faults import Victim, cluster, fill
from harness.kubernetes import kubectl
from harness.process import until

pytestmark = [pytest.mark.long, pytest.mark.local]


def test_pods_leave_a_drained_machine_and_then_a_dead_one_within_their_zone(instance):
    def machine():
        return instance.objects().get("game-1-a", {}).get("spec", {}).get("nodeName")

    instance.edit(volume={"replaceAfterSeconds": 10})
    with instance.under_load():
        cluster("start", "node-d")
        until(lambda: "node-d" in kubectl("get", "nodes"), "a second machine in zone a")
        kubectl("wait", "node/node-d", "--for=condition=Ready", "--timeout=2m")
        # The demo's S3 server has one copy, and must stay where it is.
        kubectl("drain", "node-a", "--pod-selector=toji.dev/instance", "--timeout=2m")
        until(lambda: machine() == "node-d", "the pod to move")
        instance.wait()

        # While zone a has no machine at all, the instance can still grow.
        volume = instance.uids("pvc")["game-1-a"]
        cluster("stop", "node-d")
        instance.edit(processingUnits=2000)
        until(lambda: instance.get()["status"]["readyPods"] == "4/6", "a node in two zones")
        until(lambda: instance.report("game-2-b")["splits"], "the new node to get a share")
        until(lambda: machine() is None, "the dead machine's pod to be given up", seconds=180)
        assert instance.uids("pvc")["game-1-a"] == volume

        kubectl("uncordon", "node-a")
        instance.wait()
        assert machine() == "node-a"
        instance.edit(processingUnits=1000, volume={"replaceAfterSeconds": None})
        instance.wait()
    kubectl("delete", "node/node-d")


def test_three_full_disks_are_recovered_by_editing_the_spec(spare, recorded):
    spare.apply(volume={"size": "128Mi"})
    spare.wait()
    small = spare.uids("pvc")
    with recorded(spare) as history:
        for pod in small:
            fill(Victim.named(spare, pod))
        assert "raise spec.volume.size" in spare.wait("DiskFull")
        spare.edit(volume={"size": "1Gi"})
        spare.wait()
        history.goes_on()
    assert not set(small.values()) & set(spare.uids("pvc").values())
    history.check()
