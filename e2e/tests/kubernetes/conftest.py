import os

import pytest

from harness.kubernetes import CHART, EXAMPLE, NAMESPACE, Instance, get, helm, kubectl
from harness.process import E2E


@pytest.fixture(scope="session", autouse=True)
def release():
    """The chart, in a namespace that enforces the restricted Pod Security Standard."""
    if kubectl("get", "crd/instances.toji.dev", "--ignore-not-found"):
        pytest.exit("Toji is installed on this cluster, and these tests would remove it.", 1)
    values = [f"--values={CHART}/values-demo.yaml"]
    if image := os.environ.get("TOJI_IMAGE"):
        repository, _, tag = image.rpartition(":")
        values.append(f"--set-string=image.repository={repository},image.tag={tag}")
    kubectl("create", "namespace", NAMESPACE)
    try:
        kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        helm("install", "toji", CHART, *values, "--wait", "--timeout=5m")
        yield
        helm("uninstall", "toji")
        assert len(get("-f", str(E2E.parent / "crds"))) == 2, "the definitions outlive the release"
    finally:
        helm("uninstall", "toji", "--ignore-not-found")
        kubectl("delete", "namespace", NAMESPACE, "--timeout=3m")
        kubectl("delete", "-f", str(E2E.parent / "crds"), "--ignore-not-found")


@pytest.fixture
def instance():
    """The example, as it is written. Its data lasts from test to test."""
    kubectl("apply", "-f", str(EXAMPLE))
    instance = Instance("game")
    instance.wait()
    return instance


@pytest.fixture
def spare():
    """A name for a second instance, which is removed with its volumes."""
    spare = Instance("spare")
    yield spare
    kubectl("delete", "instance/spare", "--ignore-not-found", "--cascade=foreground")
    kubectl("delete", "pvc", spare.selector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed and report.when != "teardown":
        state = kubectl("get", "pods,pvc") + kubectl("describe", "toji")
        logs = ["--selector=app.kubernetes.io/name in (toji, toji-operator)", "--prefix"]
        report.sections.append(("cluster", state))
        report.sections.append(("logs", kubectl("logs", *logs, "--tail=40", "--ignore-errors")))
    return report
