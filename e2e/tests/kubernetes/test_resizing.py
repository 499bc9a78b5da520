"""Sizes, chosen by hand and by the autoscaler, under the game's load."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from harness.kubernetes import OPERATOR, get, kubectl
from harness.process import until

pytestmark = pytest.mark.long


def resize(instance, units):
    started = time.monotonic()
    instance.edit(processingUnits=units)
    instance.wait()
    print(f"{units} units were Ready after {time.monotonic() - started:.0f} s")


def test_every_size_and_a_change_of_mind_let_no_error_through(spare):
    spare.apply(processingUnits=100, podResourcesPer1000Units={"cpu": "200m", "memory": "2000Mi"})
    spare.wait()
    first = spare.uids()
    with spare.under_load():
        for units in [500, 1000, 3000, 1000, 200]:
            if units == 3000:
                kubectl("scale", "instance/spare", "--replicas=3000")
                spare.wait()
                until(lambda: spare.reports()["spare-3-a"]["splits"], "node 3 to get a share")
            else:
                resize(spare, units)
            mebibytes = 2 * min(units, 1000)
            assert len(spare.objects()) == len(spare.objects("pvc")) == 3 * max(1, units // 1000)
            server = spare.objects()["spare-1-a"]["status"]["containerStatuses"][0]
            assert server["resources"]["limits"]["memory"] == f"{mebibytes}Mi"
            assert spare.reports()["spare-1-a"]["memory_bytes"] == mebibytes << 20
            assert server["restartCount"] == 0

        spare.edit(processingUnits=3000)
        until(lambda: len(spare.objects()) == 9, "the new pods")
        resize(spare, 2000)
        until(lambda: spare.reports()["spare-2-a"]["splits"], "node 2 to get a share")
        spare.edit(processingUnits=1000)
        spare.wait("ScalingIn")
        resize(spare, 2000)
        assert first.items() <= spare.uids().items()

        leader = spare.get()["status"]["leaders"][-1]
        uid = spare.uids()[leader]
        kubectl("delete", "pod", leader)
        spare.wait_for_replacement(leader, uid)


def test_the_operator_is_killed_at_each_step_of_a_resize(instance):
    """It is held at each step by being denied the right to take it, until it has been killed."""
    rules, claims = get("clusterrole/toji-operator")["rules"], "persistentvolumeclaims"

    def deny(steps):
        def kept(rule):
            return [verb for verb in rule["verbs"] if (verb, rule["resources"][0]) not in steps]

        patch = json.dumps({"rules": [rule | {"verbs": kept(rule)} for rule in rules]})
        kubectl("patch", "clusterrole/toji-operator", "--type=merge", "-p", patch)

    def is_held_at(verb, resource):
        return f'cannot {verb} resource "{resource}"' in (instance.condition() or {}).get(
            "message", ""
        )

    out = [("create", claims), ("create", "pods")]
    back = [("patch", claims), ("delete", claims), ("delete", "pods"), ("patch", "pods")]
    first = instance.uids()
    with instance.under_load():
        for units, steps in [(2000, out), (800, back)]:
            deny(steps)
            instance.edit(processingUnits=units)
            while steps:
                until(partial(is_held_at, *steps.pop(0)), "the next step")
                kubectl("delete", "pods", OPERATOR)
                deny(steps)
            instance.wait()
            assert len(instance.objects("pvc")) == 3 * max(1, units // 1000)
    assert instance.uids() == first


def test_the_autoscaler_goes_out_under_load_and_back_in_after_it(spare):
    def chosen():
        return spare.get()["status"].get("autoscaling", {}).get("processingUnits")

    autoscaling = {"maxProcessingUnits": 2000, "scaleInAfterSeconds": 20}
    spare.apply(autoscaling=autoscaling)
    spare.wait()
    until(lambda: "cpuPercent" in spare.get()["status"], "the pods' first figures")
    spec = spare.get()["spec"]
    assert chosen() == 1000
    with spare.under_load(concurrency=16):
        started = time.monotonic()
        until(lambda: chosen() == 2000, "the decision")
        print(f"It decided {time.monotonic() - started:.0f} s after the load had begun")
        kubectl("delete", "pods", OPERATOR)
        spare.wait()
        assert (chosen(), len(spare.objects())) == (2000, 6)
        print(kubectl("get", "instance/spare"))
    until(lambda: chosen() == 1000, "the way back", seconds=180)
    spare.wait()
    assert (len(spare.objects()), spare.get()["spec"]) == (3, spec)
    for reason in ["ScaledOut", "ScaledIn"]:
        message = get("events", f"--field-selector=reason={reason}")[0]["message"]
        print(message)
        assert "for a target of 65%" in message

    always = {"cron": "* * * * *", "timeZone": "Asia/Tokyo", "durationMinutes": 5}
    spare.edit(autoscaling={"schedules": [always | {"processingUnits": 2000}]})
    until(lambda: chosen() == 2000, "the schedule's floor", seconds=30)


def test_the_autoscaler_does_not_chase_one_hot_row(spare):
    spare.apply(podResourcesPer1000Units={"cpu": "10m", "memory": "256Mi"})
    spare.wait()
    load = ["toji", "workload", "kv", "--endpoint=spare:9010", "--rows=1", "--read-percent=100"]
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(
            kubectl, "exec", "spare-1-a", "--", *load, "--concurrency=1", "--seconds=40"
        )
        until(lambda: spare.get()["status"].get("cpuPercent", 0) > 200, "the load")
        spare.edit(autoscaling={"maxProcessingUnits": 3000})
        verdict = until(lambda: spare.condition("Autoscaling"), "the autoscaler's verdict")
        assert (verdict["reason"], verdict["message"][:7]) == ("Hotspot", "one row")
        assert spare.get()["status"]["autoscaling"]["processingUnits"] == 1000
        spare.edit(autoscaling=None)
        loading.result()
