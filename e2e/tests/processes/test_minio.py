"""Three pods as plain processes, with their bucket on MinIO."""

import pytest

from harness import s3
from harness.play import under_play
from harness.process import output, until
from harness.toji import PREFIX, start_node


@pytest.fixture
def pods(stack, toji, tmp_path):
    s3.start_minio(stack, tmp_path)
    sizes = ["--threads=1", f"--memory-bytes={256 << 20}", f"--memtable-bytes={1 << 20}"]
    pods = start_node(stack, toji, tmp_path, sizes)
    yield pods
    for pod in pods:
        print(pod.process.log.read_text())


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
    for pod in pods:
        pod.wait_until_ready()
    assert connect(f"{pods[2].host}:9010").times_handed_over() == before
    output([*kv, "--read-percent=100"])


def test_the_game_goes_on_when_the_leader_is_killed(pods, connect):
    leader = until(lambda: next((pod for pod in pods if pod.status()["leader"]), None), "a leader")
    follower = next(pod for pod in pods if pod is not leader)
    with under_play(connect(f"{follower.host}:9010")):
        leader.process.stop()
    leader.process.start()
    leader.wait_until_ready()
