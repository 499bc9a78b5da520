import os

import pytest

import game
from harness.history import History
from harness.kubernetes import (
    EXAMPLE,
    NAMESPACE,
    Instance,
    forwarded,
    get,
    helm,
    install_chart,
    kubectl,
)
from harness.process import E2E
from harness.s3 import Bucket


@pytest.fixture(scope="session", autouse=True)
def release():
    """The chart, in a namespace that enforces the restricted Pod Security Standard."""
    if kubectl("get", "crd/instances.toji.dev", "--ignore-not-found"):
        pytest.exit("Toji is installed on this cluster, and these tests would remove it.", 1)
    kubectl("create", "namespace", NAMESPACE)
    try:
        kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        install_chart()
        yield
    finally:
        # The operator must still be there to let an Instance go.
        kubectl("delete", "toji", "--all", "--timeout=6m")
        helm("uninstall", "toji", "--ignore-not-found")
        kubectl("delete", "namespace", NAMESPACE, "--timeout=3m")
    assert len(get("-f", str(E2E.parent / "crds"))) == 4, "the definitions outlive the release"
    kubectl("delete", "-f", str(E2E.parent / "crds"))


@pytest.fixture
def instance():
    """The example, as it is written. Its data lasts from test to test."""
    kubectl("apply", "-f", str(EXAMPLE))
    instance = Instance("game")
    instance.wait()
    return instance


@pytest.fixture
def spare(request):
    """A name for a second instance, which is removed with its volumes."""
    spare = Instance("spare", prefix=request.node.name)
    yield spare
    kubectl("delete", "instance/spare", "--ignore-not-found", "--timeout=6m")
    kubectl("delete", "pvc", spare.selector)


@pytest.fixture
def play(instance, stack):
    """Opens the Python game at an address of the example, as its administrator."""
    secret = instance.secret(stack)
    return lambda address: game.new_game("arcade", game.secure_client(address, secret))


@pytest.fixture
def recorded(stack, tmp_path):
    """Plays through an instance's Service, or at the pods that are named, and keeps the history."""

    def recorded(instance, *pods):
        endpoints = [instance.endpoint(pod) for pod in pods or [""]]
        return History(endpoints, tmp_path, lambda: instance.secret(stack)).playing()

    return recorded


@pytest.fixture
def bucket(stack):
    return lambda: Bucket(f"http://{stack.enter_context(forwarded('pod/s3-0', 9000))}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("local") and "TOJI_SERVICES_ARE_ROUTABLE" not in os.environ:
        pytest.skip("not local-cluster")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed and report.when != "teardown":
        state = kubectl("get", "pods,pvc", "-A", "-owide") + kubectl("describe", "toji", "-A")
        logs = ["--selector=app.kubernetes.io/name in (toji, toji-operator)", "--prefix"]
        report.sections.append(("cluster", state))
        report.sections.append(("logs", kubectl("logs", *logs, "--tail=40", "--ignore-errors")))
    return report
