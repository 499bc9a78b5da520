"""The main job: apply an Instance, and play the game on it."""

from harness.kubernetes import OPERATOR, forwarded, get, kubectl
from harness.play import under_play
from harness.process import until

ZONE = "topology.kubernetes.io/zone"


def test_the_example_is_three_pods_one_in_each_zone(instance):
    zones = {
        node["metadata"]["name"]: node["metadata"]["labels"].get(ZONE) for node in get("nodes")
    }
    pods = instance.objects()
    assert sorted(pods) == ["game-1-a", "game-1-b", "game-1-c"]
    redundant = len(set(zones.values()) - {None}) >= 3
    assert instance.condition("ZoneRedundant")["status"] == str(redundant)
    if redundant:
        placed = [zones[pod["spec"]["nodeName"]] for pod in pods.values()]
        assert placed == [pod["metadata"]["labels"]["toji.dev/zone"] for pod in pods.values()]
        assert len(set(placed)) == 3
    assert kubectl("get", "instance/game", "--no-headers").split()[1:4] == ["1000", "1", "3/3"]


def test_the_game_runs_through_the_service_and_on_each_pod(instance, stack, play):
    addresses = [stack.enter_context(forwarded(f"pod/{pod}", 9010)) for pod in instance.objects()]
    games = [play(address) for address in [instance.address(stack, "game-1-a"), *addresses]]
    for receiver, game in enumerate(games, start=1):
        with under_play(game):
            pass
        game.hand_over("sword-1", receiver)
        assert [other.owners_of("sword-1") for other in games] == [[receiver]] * len(games)


def test_table_files_appear_in_the_bucket_and_the_logs_are_cut_behind_them(instance, bucket):
    logged = max(report["applied_log_index"] for report in instance.reports().values())
    load = ["toji", "workload", "kv", "--endpoint=game:9010", "--rows=20000", "--seconds=1"]
    kubectl("exec", "game-1-a", "--", *load)
    until(
        lambda: all(report["first_log_index"] > logged for report in instance.reports().values()),
        "the logs to be cut",
    )
    assert sum(bucket().sizes("game/tables/")) > 1 << 20


def test_deleting_the_leader_under_load_loses_nothing(instance, stack, play):
    reports, uids = instance.reports(), instance.uids()
    follower, _, leader = sorted(reports, key=lambda pod: reports[pod]["leader"])
    assert reports[leader]["leader"]
    with instance.under_load(), under_play(play(instance.address(stack, follower)), threads=2):
        kubectl("delete", "pod", leader)
        instance.wait_for_replacement(leader, uids[leader])
    assert instance.reports()[follower]["term"] > reports[leader]["term"]


def test_scaling_out_and_in_under_load_loses_nothing(instance):
    first_pods = instance.uids()
    with instance.under_load():
        kubectl("scale", "instance/game", "--replicas=3000")
        instance.wait()
        assert len(instance.objects()) == 9

        demo = [pod["spec"]["containers"][0]["resources"] for pod in get("pods")]
        millis = sum(int(each["requests"]["cpu"].removesuffix("m")) for each in demo if each)
        mebibytes = sum(int(each["limits"]["memory"].removesuffix("Mi")) for each in demo if each)
        # Kubernetes' own pods ask for up to 950m and about 300Mi.
        assert millis <= 2000 - 950
        assert mebibytes <= 4096 - 300

        # The next operator must finish what this one began.
        kubectl("scale", "instance/game", "--replicas=1000")
        kubectl("delete", "pods", OPERATOR)
        instance.wait()
    assert instance.uids() == first_pods
    assert instance.objects("pvc").keys() == first_pods.keys()
    assert list(instance.objects("pdb")) == ["game-1"]
