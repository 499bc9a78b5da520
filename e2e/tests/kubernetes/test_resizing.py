"""Sizes, chosen by hand and by the autoscaler, under the game's load."""

import time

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
    def progress():
        notes = ["toji.dev/resizing", "toji.dev/size"]
        return {
            (
                each["kind"],
                each["metadata"]["name"],
                "deletionTimestamp" in each["metadata"],
                *(each["metadata"]["annotations"].get(note) for note in notes),
            )
            for each in get("pods,pvc", instance.selector)
        }

    def is_done():
        ready = instance.condition()
        return ready and ready["status"] == "True"

    instance.wait()
    with instance.under_load():
        for units in [2000, 800, 1000]:
            seen, kills = progress(), 0
            instance.edit(processingUnits=units)
            while (
                until(lambda seen=seen: progress() != seen or is_done(), "a step") and not is_done()
            ):
                kubectl("delete", "pods", OPERATOR, "--force", "--grace-period=0")
                seen, kills = progress(), kills + 1
            print(f"{units} units took {kills + 1} operators")
            assert kills > 0
            assert len(instance.objects("pvc")) == 3 * max(1, units // 1000)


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
