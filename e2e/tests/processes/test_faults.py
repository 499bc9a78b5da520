"""A checked history through faults on plain processes, and that the check can fail."""

import copy
import re
import shutil
import signal
import time
from datetime import datetime

import grpc
import pytest

from harness import replay
from harness.control import control
from harness.history import OUTAGES, History
from harness.players import micros
from harness.process import until
from harness.toji import start_node, wait_until_ready


@pytest.fixture
def pods(stack, toji, tmp_path):
    sizes = ["--threads=1", f"--memory-bytes={256 << 20}"]
    pods = start_node(stack, toji, tmp_path, sizes, store=str(tmp_path / "store"))
    wait_until_ready(pods)
    return pods


def test_a_history_survives_a_frozen_leader_and_the_check_finds_each_forgery(pods, tmp_path):
    leader = until(lambda: next((pod for pod in pods if pod.status()["leader"]), None), "a leader")
    others = [f"{pod.host}:9010" for pod in pods if pod is not leader]
    with History(others, tmp_path).playing() as history:
        leader.process.child.send_signal(signal.SIGSTOP)
        history.goes_on()
        leader.process.child.send_signal(signal.SIGCONT)
        until(lambda: len(history.events("search")) > 2, "some searches")
    history.check()
    true = history.record()

    def lose_a_commit(record, first, _):
        del record.applied[first.name]

    def apply_an_aborted_commit(_, first, __):
        first.aborted = True

    def lose_an_update(_, first, __):
        first.found[1] -= 1

    def search_the_past(record, *_):
        record.searches[-1].found = record.before

    def lose_an_item(record, first, _):
        del record.after[first.item]

    def commit_out_of_order(_, first, last):
        first.began = last.ended + 1

    for forge, complaint in [
        (lose_a_commit, "is lost"),
        (apply_an_aborted_commit, "was aborted"),
        (lose_an_update, "should have read"),
        (search_the_past, "should have read"),
        (lose_an_item, "should end as"),
        (commit_out_of_order, "had ended before"),
    ]:
        record = copy.deepcopy(true)
        acknowledged = [each for each in record.attempts if each.timestamp]
        forge(record, acknowledged[0], acknowledged[-1])
        with pytest.raises(replay.Anomaly, match=complaint):
            replay.check(record)


def test_two_new_disks_name_the_checkpoint_and_go_back_to_it_only_when_told(pods, tmp_path):
    def restart(*flags):
        for pod in pods:
            pod.process.stop()
        for pod in pods:
            pod.process.command = [*pod.process.command, *flags]
            pod.process.start()
        wait_until_ready(pods)

    with History([f"{pods[0].host}:9010"], tmp_path).playing() as history:
        # That makes a checkpoint sooner than waiting would.
        control(pods[0].host, "Stop")
        restart()
        history.goes_on()
        for pod in pods[1:]:
            pod.process.stop()
            shutil.rmtree(pod.data)
        for pod in pods[1:]:
            pod.process.start()
    until(lambda: pods[0].status()["reason"] == "VolumesLost", "the pod to say so")
    status = pods[0].status()
    flag = re.search(r"--recover-to=(\S+Z)", status["message"])
    assert flag[1] == status["checkpoint"]
    restart(flag[0])
    history.check(horizon=micros(datetime.fromisoformat(flag[1])), errors=OUTAGES)


def test_a_connection_that_only_pings_is_kept(pods):
    """gRPC's own servers would end it at the third ping."""
    options = {
        "grpc.keepalive_time_ms": 500,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.max_pings_without_data": 0,
    }
    with grpc.insecure_channel(f"{pods[0].host}:9010", list(options.items())) as channel:
        grpc.channel_ready_future(channel).result(timeout=60)
        states = []
        channel.subscribe(states.append)
        time.sleep(4)
        channel.unsubscribe(states.append)
    assert states == [grpc.ChannelConnectivity.READY]
