"""Changes to a running instance."""

import pytest

from harness.kubernetes import CHART, EXAMPLE, get, helm, kubectl
from harness.process import until


def test_a_bad_image_stops_at_one_pod_and_a_new_size_needs_no_restart(instance):
    before = instance.uids()
    with instance.under_load():
        instance.edit(image="localhost/toji:no-such-tag")
        assert "no-such-tag" in instance.wait("ImageUnavailable")
        assert len(before.items() & instance.uids().items()) == 2
        assert instance.condition("Available")["status"] == "True"
        kept = dict(before.items() & instance.uids().items())

        instance.edit(image=None, processingUnits=800)
        instance.wait()
    assert kept.items() < instance.uids().items()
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


def test_an_instance_that_is_suspended_or_deleted_comes_back_whole(instance, stack, play):
    def hand_overs():
        return play(instance.address(stack, "game-1-a")).times_handed_over()

    play(instance.address(stack, "game-1-a")).hand_over("potion-1", 2)
    before = hand_overs()
    instance.edit(suspended=True)
    instance.wait("Suspended")
    assert instance.objects("pods,pvc,pdb") == {}
    instance.edit(suspended=False)
    instance.wait()
    assert hand_overs() == before

    play(instance.address(stack, "game-1-a")).hand_over("potion-1", 3)
    before = hand_overs()
    instance.delete()
    assert instance.objects("pods,pvc") == {}
    kubectl("apply", "-f", str(EXAMPLE))
    instance.wait()
    assert hand_overs() == before


@pytest.mark.long
def test_an_upgrade_can_be_rolled_back_until_it_is_finalized(spare):
    def run_release(newest_format):
        """There is one stored format so far, so this variable stands in for a later release."""
        template = spare.get()["spec"]["podTemplate"]
        variable = {"name": "TOJI_NEWEST_FORMAT", "value": str(newest_format)}
        template["spec"]["containers"][0]["env"] = [variable]
        spare.edit(podTemplate=template)

    def formats():
        spare.wait()
        status = spare.get()["status"]
        return status["format"], status["newestFormat"]

    spare.apply()
    spare.wait()
    with spare.under_load():
        for newest_format in [2, 1]:
            before = spare.uids()
            run_release(newest_format)
            assert formats() == (1, newest_format)
            assert not before.items() & spare.uids().items()
        spare.edit(format=2)
        spare.wait("UnknownFormat")
        run_release(2)
        assert formats() == (2, 2)

        run_release(1)
        assert "finalized at format 2" in spare.wait("Crashing")
        assert spare.condition("Available")["status"] == "True"
        run_release(2)
        spare.wait()


@pytest.mark.long
def test_a_cluster_without_zones_works_with_an_operator_confined_to_one_namespace(spare):
    zone = "topology.kubernetes.io/zone"
    zones = {it["metadata"]["name"]: it["metadata"]["labels"].get(zone) for it in get("nodes")}
    confine = ["upgrade", "toji", CHART, "--reuse-values", "--wait", "--set-json"]
    helm(*confine, f'watchNamespaces=["{spare.namespace}"]')
    try:
        account = f"--as=system:serviceaccount:{spare.namespace}:toji-operator"
        with pytest.raises(RuntimeError, match="no"):
            kubectl("auth", "can-i", "get", "secrets", "--namespace=default", account)
        kubectl("label", "nodes", "--all", f"{zone}-")
        spare.apply()
        spare.wait()
        assert spare.condition("ZoneRedundant")["reason"] == "NoZones"
        spare.delete()
    finally:
        for machine in filter(zones.get, zones):
            kubectl("label", "node", machine, f"{zone}={zones[machine]}", "--overwrite")
        helm(*confine, "watchNamespaces=[]")
