"""Changes to a running instance."""

import pytest

from harness.kubernetes import CHART, get, helm, kubectl
from harness.process import until


def test_a_bad_image_stops_at_one_pod_and_a_new_size_rolls_them_all(instance):
    before = instance.uids()
    with instance.under_load():
        instance.edit(image="localhost/toji:no-such-tag")
        assert "no-such-tag" in instance.wait("ImageUnavailable")
        assert len(before.items() & instance.uids().items()) == 2
        assert instance.condition("Available")["status"] == "True"

        instance.edit(image=None, processingUnits=800)
        instance.wait()
    for pod in instance.objects().values():
        assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "205Mi"


def test_a_deleted_volume_is_replaced_and_no_second_pod_may_be_evicted_meanwhile(instance):
    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{get('pod', pod)['metadata']['namespace']}/pods/{pod}/eviction"
        kubectl("create", "--raw", path, "-f", "-", stdin=eviction)

    pods, volumes = instance.uids(), instance.uids("pvc")
    with instance.under_load():
        instance.edit(paused=True)
        instance.wait()
        kubectl("delete", "pvc/game-1-b", "--wait=false")
        evict("game-1-b")
        with pytest.raises(RuntimeError, match="disruption budget"):
            evict("game-1-c")
        until(lambda: "does not exist" in instance.wait("Paused"), "the pod to stay away")

        instance.edit(paused=False)
        instance.wait_for_replacement("game-1-b", pods["game-1-b"])
    assert instance.uids("pvc")["game-1-b"] != volumes["game-1-b"]


def test_an_upgraded_operator_changes_the_service_and_restarts_no_pod(instance):
    pods = instance.uids()
    helm("upgrade", "toji", CHART, "--reuse-values", "--set=logLevel=toji_operator=debug", "--wait")
    instance.edit(service={"type": "NodePort", "annotations": {"team": "games"}})
    instance.wait()
    assert instance.uids() == pods
    service = get("service/game")
    assert service["spec"]["type"] == "NodePort"
    assert service["metadata"]["annotations"]["team"] == "games"
    instance.edit(service=None)
    instance.wait()
    assert get("service/game")["spec"]["type"] == "ClusterIP"


def test_an_instance_that_is_deleted_and_applied_again_has_its_data(instance, stack, connect):
    game = connect(instance.address(stack, "game-1-a"))
    game.hand_over("potion-1", 2)
    before, volumes = game.times_handed_over(), instance.uids("pvc")
    instance.delete()
    assert (instance.uids(), instance.uids("pvc")) == ({}, volumes)

    instance.apply()
    instance.wait()
    assert connect(instance.address(stack, "game-1-a")).times_handed_over() == before
