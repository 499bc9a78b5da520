"""Three pods as plain processes, with their bucket on MinIO."""

import pytest

from harness import s3
from harness.play import under_play
from harness.process import answers, output, until
from harness.toji import PREFIX, start_node, wait_until_ready


@pytest.fixture
def pods_without_a_bucket(stack, toji, tmp_path):
    s3.start_minio(stack, tmp_path)
    sizes = ["--threads=1", f"--memory-bytes={256 << 20}", f"--memtable-bytes={1 << 20}"]
    pods = start_node(stack, toji, tmp_path, sizes)
    yield pods
    for pod in pods:
        print(pod.process.log.read_text())


@pytest.fixture
def pods(pods_without_a_bucket):
    s3.Bucket().create()
    wait_until_ready(pods_without_a_bucket)
    return pods_without_a_bucket


def test_a_missing_bucket_is_named_and_waited_for(pods_without_a_bucket):
    pods = pods_without_a_bucket
    until(lambda: all(answers(f"http://{pod.host}:9020/healthz") for pod in pods), "the pods")

    def complaints():
        reports = [pod.status() for pod in pods]
        return [each["message"] for each in reports if each["reason"] == "StoreUnavailable"]

    assert "NoSuchBucket" in until(complaints, "a complaint", seconds=30)[0]
    s3.Bucket().create()
    wait_until_ready(pods)


def test_rows_go_to_the_bucket_and_are_read_from_it_after_every_pod_is_killed(pods, toji, connect):
    game = connect(f"{pods[0].host}:9010")
    with under_play(game):
        pass
    before = game.times_handed_over()
    logged = pods[0].status()["applied_log_index"]

    kv = [toji, "workload", "kv", f"--endpoint={pods[1].host}:9010", "--rows=5000", "--seconds=2"]
    output(kv)
    until(lambda: all(pod.status()["first_log_index"] > logged for pod in pods), "the logs' cut")
    assert sum(s3.Bucket().sizes(f"{PREFIX}/tables/")) > 2 << 20

    for pod in pods:
        pod.process.stop()
    for pod in pods:
        pod.process.start()
    wait_until_ready(pods)
    assert connect(f"{pods[2].host}:9010").times_handed_over() == before
    output([*kv, "--read-percent=100"])


def test_the_game_goes_on_when_the_leader_is_killed(pods, connect):
    leader = until(lambda: next((pod for pod in pods if pod.status()["leader"]), None), "a leader")
    follower = next(pod for pod in pods if pod is not leader)
    with under_play(connect(f"{follower.host}:9010")):
        leader.process.stop()
    leader.process.start()
    wait_until_ready(pods)
