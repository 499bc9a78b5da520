"""How soon service resumes, and that nothing else causes an election. Run with -s for the times."""

import time

import pytest

from game import secure_client
from harness import faults
from harness.faults import Victim, is_ready, settle
from harness.process import output, until

pytestmark = [pytest.mark.long, pytest.mark.local]
ROUNDS = 5
#: Pods as they are by default: held to their share of one core and 4 GiB.
REAL_SIZE = {"podResourcesPer1000Units": {"cpu": "1", "memory": "4Gi"}, "podTemplate": {}}


def terms(instance):
    return {pod: report["term"] for pod, report in instance.reports().items()}


@pytest.mark.parametrize("units", [100, 2000])
def test_writes_resume_after_a_leader_is_lost(spare, recorded, units):
    def freeze(victim):
        with faults.frozen(victim):
            time.sleep(1)
            history.goes_on()

    spare.apply(
        processingUnits=units, security=spare.pod_names(), **REAL_SIZE if units < 1000 else {}
    )
    spare.wait()
    nodes, pauses = max(1, units // 1000), {faults.kill: [], freeze: []}
    for turn in range(ROUNDS):
        for fault, own in pauses.items():
            victim = Victim.leading(spare, turn % nodes + 1)
            # Where there is another node, the client's pod is in it, and so hears of no election.
            gateways = sorted(spare.objects(), key=lambda pod: pod[:-1] == victim.name[:-1])
            with recorded(spare, next(pod for pod in gateways if pod != victim.name)) as history:
                began = time.monotonic()
                fault(victim)
                history.goes_on()
            own += history.longest_pauses(began)
            settle(spare)
            history.check()
    print("Pauses after kill -9 and after SIGSTOP: {} and {} s".format(*pauses.values()))


@pytest.mark.parametrize("units", [100, 1000])
def test_full_load_and_the_largest_commit_cause_no_election(spare, toji, stack, units):
    spare.apply(processingUnits=units, security=spare.pod_names(), **REAL_SIZE)
    spare.wait()
    before, secret = terms(spare), spare.secret(stack)
    endpoints = [spare.endpoint(pod) for pod in before]
    target = [f"--endpoint={','.join(endpoints)}", f"--ca={secret}/ca.crt"]
    load = ["--concurrency=512", "--read-percent=50", "--seconds=30"]
    print(output([toji, "workload", "kv", *target, f"--token-file={secret}/token", *load]))
    assert terms(spare) == before

    for endpoint in endpoints if units == 1000 else []:
        began = time.monotonic()
        with secure_client(endpoint, secret).instance("default").database("kv").batch() as batch:
            rows = [(-row, "x" * ((2 << 20) - 100)) for row in range(1, 51)]
            batch.insert_or_update("Kv", ["Id", "Value"], rows)
        print(f"100 MiB through {endpoint} took {time.monotonic() - began:.1f} s")
    settle(spare)
    assert terms(spare) == before


@pytest.mark.parametrize("fault", [faults.cut_off_from_peers, faults.zone_cut_off, faults.frozen])
def test_a_client_leaves_a_pod_that_can_no_longer_serve_it(instance, recorded, fault):
    def its_pod():
        used = [pod for pod in pods if pod.client_connections()]
        return len(used) == 1 and used[0]

    pods = [Victim.named(instance, pod) for pod in instance.objects()]
    with recorded(instance) as history:
        victim = until(its_pod, "the player's connection to be the only one")
        with fault(victim):
            began = time.monotonic()
            if fault is faults.cut_off_from_peers:
                until(lambda: not is_ready(victim.address), "the pod to say so", every=0.05)
                print(f"/readyz failed after {time.monotonic() - began:.1f} s")
            history.goes_on()
        settle(instance)
    history.check()
    print(f"The client paused for {history.longest_pauses(began)} s")
