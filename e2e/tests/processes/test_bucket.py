"""What the bucket is for: stopping and resuming on it, recovering from it, and doing without it."""

import itertools
import re
import select
import shutil
import signal
import socket
import socketserver
import struct
import threading

import pytest

from harness import s3
from harness.control import Session, control
from harness.play import under_play
from harness.process import Process, answers, output, until
from harness.toji import start_node, wait_until_ready

SIZES = ["--threads=1", f"--memory-bytes={256 << 20}", f"--memtable-bytes={1 << 20}"]


@pytest.fixture
def minio(stack, tmp_path):
    server = s3.start_minio(stack, tmp_path)
    s3.Bucket().create()
    return server


def start(toji, folder, *flags, environment=s3.ENVIRONMENT):
    command = [toji, "start", "--demo", f"--data-dir={folder}", "--store=s3://toji/laptop", *flags]
    return Process(command, folder.with_suffix(".log"), environment, signal.SIGINT)


def session_on(server):
    server.wait_for(lambda: "Toji is ready" in server.log.read_text())
    server.log.write_text("")
    return Session("127.0.0.1", "game")


def name_of_player_1(session):
    return session.query("SELECT UserName FROM Users WHERE UserId = 1")[0][0]


def test_two_nodes_stop_and_one_resumes_from_the_bucket_alone(
    minio, stack, toji, tmp_path, connect
):
    pods = [pod for node in (1, 2) for pod in start_node(stack, toji, tmp_path, SIZES, node)]
    wait_until_ready(pods)
    game = connect(f"{pods[0].host}:9010")
    with under_play(game):
        control(pods[0].host, "MoveRange", (2).to_bytes(8), (3).to_bytes(8), 2)
    before = game.times_handed_over()

    control(pods[4].host, "Stop")
    until(lambda: all(pod.status()["reason"] == "Stopped" for pod in pods), "the pods to say so")
    for pod in pods:
        pod.process.stop()
        shutil.rmtree(pod.data)
    for pod in pods[:3]:
        pod.process.start()
    wait_until_ready(pods[:3])
    game = connect(f"{pods[1].host}:9010")
    assert game.times_handed_over() == before
    with under_play(game):
        pass


def test_a_stopped_laptop_resumes_with_any_folder_but_never_beside_another(minio, toji, tmp_path):
    for folder, name in [("a", "First"), ("b", "Second")]:
        with start(toji, tmp_path / folder) as server:
            session_on(server).upsert("Users", {"UserId": "1", "UserName": name})
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    with start(toji, tmp_path / "a") as server:
        assert name_of_player_1(session_on(server)) == "Second"
        with start(
            toji, tmp_path / "copy", "--listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"
        ) as o:
            assert o.child.wait(60) == 1
            assert "belongs to another instance" in o.log.read_text()


def test_lost_logs_are_never_passed_over_silently(minio, toji, tmp_path):
    with start(toji, tmp_path / "a") as server:
        session_on(server).upsert("Users", {"UserId": "1", "UserName": "Kept"})
    with start(toji, tmp_path / "a") as server:
        session_on(server).upsert("Users", {"UserId": "1", "UserName": "Only in the log"})
        server.child.kill()

    def refusal(folder, *flags):
        with start(toji, tmp_path / folder, *flags) as server:
            assert server.child.wait(60) == 1
            return re.findall(r"--recover-to=\S+Z", server.log.read_text())[-1]

    flag = refusal("b")
    assert refusal("b", "--recover-to=2020-01-01T00:00:00Z") == flag
    with start(toji, tmp_path / "b", flag) as server:
        assert name_of_player_1(session_on(server)) == "Kept"
        server.child.kill()
    assert refusal("c", flag) != flag, "consent is given for one loss"
    with start(toji, tmp_path / "b", flag) as server:
        assert name_of_player_1(session_on(server)) == "Kept"


def test_one_broken_connection_does_not_stop_a_laptop_from_starting(minio, stack, toji, tmp_path):
    broken = threading.Event()

    class BreakTheFirstDeletion(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", 9000)) as store:
                other = {self.request: store, store: self.request}
                while data := (source := select.select(other, [], [])[0][0]).recv(1 << 16):
                    if data.startswith(b"POST /toji?delete") and not broken.is_set():
                        broken.set()
                        # The S3 client sends a POST again after a close, but not after a reset.
                        at_once = struct.pack("ii", 1, 0)
                        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
                        return self.request.close()
                    other[source].sendall(data)

    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), BreakTheFirstDeletion)
    stack.enter_context(proxy)
    threading.Thread(target=proxy.serve_forever).start()
    stack.callback(proxy.shutdown)
    environment = s3.ENVIRONMENT | {"AWS_ENDPOINT": f"http://127.0.0.1:{proxy.server_address[1]}"}
    with start(toji, tmp_path / "a", environment=environment) as server:
        assert name_of_player_1(session_on(server))
    assert broken.is_set()


def test_without_the_store_work_goes_on_until_the_log_is_full(minio, stack, toji, tmp_path):
    pods = start_node(stack, toji, tmp_path, [*SIZES, f"--disk-cache-bytes={256 << 20}"])
    wait_until_ready(pods)
    kv = [toji, "workload", "kv", f"--endpoint={pods[0].host}:9010", "--rows=3000", "--seconds=1"]
    output(kv)
    # The leader caches what it writes, so no late compaction can make these rows cold.
    leader = until(lambda: next((pod for pod in pods if pod.status()["leader"]), None), "a leader")
    session = Session(leader.host, "kv")
    count = "SELECT COUNT(*) FROM Kv WHERE Id {}"
    flushed = pods[0].status()["applied_log_index"]
    for row in itertools.takewhile(
        lambda _: pods[0].status()["first_log_index"] < flushed, range(99)
    ):
        session.upsert("Kv", {"Id": str(3000 + row), "Value": "x" * 100_000})
    assert session.query(count.format("< 3000")) == [["3000"]]

    minio.stop()
    acknowledged = 0
    with pytest.raises(RuntimeError, match=r"UNAVAILABLE.*the log is full"):
        for _ in range(1000):
            session.upsert("Kv", {"Id": str(10_000 + acknowledged), "Value": "x" * 10_000})
            acknowledged += 1
    assert acknowledged > 100
    assert session.query(count.format("< 3000")) == [["3000"]]
    assert all(answers(f"http://{pod.host}:9020/readyz") for pod in pods)

    minio.start()
    output(kv)
    assert session.query(count.format(">= 10000")) == [[str(acknowledged)]]
