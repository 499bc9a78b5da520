"""Losing more volumes than a node can spare, under the game."""

import re
from datetime import datetime

import pytest

from harness import replay
from harness.faults import Victim, lose_volumes, settle
from harness.history import OUTAGES
from harness.kubernetes import Resource
from harness.players import micros
from harness.process import until

pytestmark = [pytest.mark.long, pytest.mark.local]


def test_the_instance_names_the_time_and_comes_back_at_exactly_that_when_told(spare, recorded):
    def checkpoint():
        time = spare.report("spare-1-a")["checkpoint"]
        return micros(datetime.fromisoformat(time)) if time else 0

    spare.apply(processingUnits=2000)
    spare.wait()
    shop, ddl = Resource("database", "shop"), []
    for places in ["2a 2c", "1b 1c", "1a 1b 1c 2a 2b 2c"]:
        victims = [Victim.named(spare, f"spare-{node}-{zone}") for node, zone in places.split()]
        with recorded(spare) as history:
            first = history.events("committed")[-1]["timestamp"]
            until(lambda first=first: checkpoint() > first, "a checkpoint of the play", every=2)
            ddl.append(f"CREATE TABLE After{len(ddl)} (Id INT64) PRIMARY KEY(Id)")
            shop.apply(instance="spare", ddl=ddl, deletionPolicy="Delete")
            shop.wait()
            history.goes_on()
            lose_volumes(*victims)
            message = spare.wait("VolumesLost")
        time = re.search(r"as of (\S+Z)", message)[1]
        assert spare.get()["status"]["checkpoint"] == time
        assert spare.condition("Available")["status"] == "False"

        pods = spare.uids()
        spare.edit(recoverTo="2020-01-01T00:00:00Z")
        assert "not to 2020" in spare.wait("VolumesLost")
        assert spare.uids() == pods
        spare.edit(recoverTo=time)
        spare.wait()
        settle(spare)
        history.check(horizon=micros(datetime.fromisoformat(time)), errors=OUTAGES)
        with pytest.raises(replay.Anomaly, match="acknowledged, and is lost"):
            history.check(errors=OUTAGES)

        # The statement went with the later commits, and its resource applies it again.
        until(lambda time=time: shop.get()["status"].get("recoveredTo") == time, "the resource")
        shop.wait()
        query = f"SELECT COUNT(*) FROM After{len(ddl) - 1}"
        spare.kubectl("exec", "spare-1-a", "--", "toji", "sql", "--database=shop", "-e", query)

    pods = spare.uids()
    spare.edit(recoverTo=None)
    spare.wait()
    assert spare.uids() == pods
    shop.delete()
