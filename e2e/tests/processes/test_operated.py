"""What the operator relies on in a pod, without Kubernetes."""

import pytest

from harness.control import control
from harness.process import output, until
from harness.toji import start_node, wait_until_ready

SIZES = ["--threads=1", f"--memory-bytes={256 << 20}"]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def start(stack, toji, tmp_path, store):
    return lambda node, *flags: start_node(
        stack, toji, tmp_path, [*SIZES, *flags], node, str(store)
    )


def test_a_new_node_starts_on_two_zones_and_its_third_pod_joins_later(start):
    first = start(1)
    for pod in first:
        pod.process.stop()
    second = start(2)
    second[0].process.stop()
    for pod in first:
        pod.process.start()
    wait_until_ready(second[1:])
    second[0].process.start()
    wait_until_ready(second)
    second[1].process.stop()
    wait_until_ready([second[0], second[2]])
    assert until(lambda: second[2].status()["cpu_millis"], "its load") < 2000


def test_an_older_release_can_run_until_the_format_is_finalized(start):
    pods = start(1, "--newest-format=2")
    wait_until_ready(pods)
    older = pods[2].process
    older.stop()
    older.command = older.command[:-1]
    older.start()
    wait_until_ready(pods)
    with pytest.raises(RuntimeError, match="FinalizeFormat failed"):
        control(pods[2].host, "FinalizeFormat", 2)

    control(pods[0].host, "FinalizeFormat", 2)
    assert pods[0].status()["format"] == 2
    older.stop()
    older.start()
    with pytest.raises(RuntimeError, match="finalized at format 2, and this release reads up to 1"):
        wait_until_ready(pods)


def test_only_a_stopped_instance_is_erased_and_nothing_else_with_it(start, toji, store):
    pods, erase = start(1), [toji, "erase", f"--store={store}"]
    wait_until_ready(pods)
    output([toji, "workload", "kv", f"--endpoint={pods[0].host}:9010", "--rows=99", "--seconds=0"])
    (store / "notes.txt").write_text("mine")
    with pytest.raises(RuntimeError, match="has not been stopped"):
        output(erase)
    control(pods[0].host, "Stop")
    assert list(store.glob("tables/*"))
    for _ in range(2):
        output(erase)
    assert [path.name for path in store.rglob("*") if path.is_file()] == ["notes.txt"]
