"""Each fault, on a steady instance and during a resize, with the game's history checked."""

import time

import pytest

from harness import faults
from harness.faults import Victim, is_ready, settle
from harness.history import OUTAGES
from harness.kubernetes import Instance, get, kubectl
from harness.process import until

pytestmark = [pytest.mark.long, pytest.mark.local]

#: With the errors that each may let past the client's own retries.
FAULTS = {
    faults.kill: set(),
    faults.freeze: set(),
    faults.cut_zone_off: set(),
    faults.stop_zone: set(),
    faults.lose_volumes: set(),
    faults.kill_every_pod: OUTAGES,
    # A row that has just been moved or flushed may be in no cache.
    faults.stop_store: OUTAGES,
}


@pytest.fixture(scope="module")
def target():
    """Each resize takes it from one node to two, or back."""
    target = Instance("target")
    target.apply(security=target.pod_names())
    target.wait()
    yield target
    target.delete()


def leader_away_from_the_store(instance):
    """The demo's store has one copy, and a real one would outlive a zone."""
    while (victim := Victim.leading(instance)).machine == get("pod/s3-0")["spec"]["nodeName"]:
        uid = instance.uids()[victim.name]
        kubectl("delete", "pod", victim.name)
        instance.wait_for_replacement(victim.name, uid)
    return victim


def begin_resize(instance):
    """Returns as splits begin to move."""

    def addresses():
        pods = [pod for name, pod in instance.objects().items() if "-2-" in name]
        found = [pod["status"].get("podIP") for pod in pods]
        return all(found) and found

    if addresses():
        instance.edit(processingUnits=1000)
        instance.wait("ScalingIn")
    else:
        instance.edit(processingUnits=2000)
        new = until(addresses, "the new pods")
        until(lambda: any(map(is_ready, new)), "the new node to join", every=0.05)


def survive(instance, recorded, fault, is_resizing, errors):
    victim = leader_away_from_the_store(instance)
    others = [pod for pod in instance.objects() if "-1-" in pod and pod != victim.name]
    with recorded(instance, "", *others) as history:
        if is_resizing:
            begin_resize(instance)
        began = time.monotonic()
        fault(victim)
        instance.wait()
        settle(instance)
        history.goes_on()
    history.check(errors=errors)
    pauses = history.longest_pauses(began)
    print(f"Longest pauses through the Service and at two other pods: {pauses} s")
    assert len(instance.objects()) == 3 * instance.get()["spec"]["processingUnits"] // 1000


@pytest.mark.parametrize("is_resizing", [False, True], ids=["steady", "resizing"])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_history_is_right_after(target, recorded, fault, is_resizing):
    survive(target, recorded, fault, is_resizing, FAULTS[fault])


def test_the_history_is_right_after_a_full_disk(spare, recorded):
    spare.apply(security=spare.pod_names(), volume={"size": "128Mi"})
    spare.wait()
    for is_resizing in [False, True]:
        survive(spare, recorded, faults.fill_disk, is_resizing, set())
