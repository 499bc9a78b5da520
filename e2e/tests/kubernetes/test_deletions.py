"""The ways in which an instance can go, each while commits are being made."""

import os
import re

import pytest

from harness.kubernetes import CHART, OPERATOR, Instance, get, helm, install_chart, kubectl
from harness.process import until

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif("TOJI_SERVICES_ARE_ROUTABLE" not in os.environ, reason="not local-cluster"),
]


def test_a_foreground_deletion_and_an_uninstalled_operator_lose_nothing(spare, ledger, bucket):
    spare.apply(processingUnits=2000)
    spare.wait()
    entries = ledger(spare)
    with entries.writing():
        spare.delete()
    assert spare.objects("pods,pvc,services,pdb") == {}
    assert sorted(spare.objects("secrets")) == ["spare-ca", "spare-client"]
    spare.apply()
    spare.wait()
    assert entries.acknowledged <= entries.stored()

    # This takes the demo's S3 server away too, though not its volume.
    pods = spare.uids()
    with entries.writing():
        helm("uninstall", "toji", "--wait")
        until(lambda: not get("pods", OPERATOR), "the operator to go")
        with entries.writing():
            install_chart()
    spare.wait()
    assert spare.uids() == pods
    assert entries.acknowledged <= entries.stored()

    assert bucket().sizes(f"{spare.prefix}/")
    spare.edit(deletionPolicy="Delete")
    spare.delete()
    assert (bucket().sizes(f"{spare.prefix}/"), spare.objects("pods,pvc,secrets")) == ([], {})


def test_deleting_the_namespace_loses_nothing_and_says_so_when_it_might(ledger, stack):
    def create():
        kubectl("create", "namespace", other.namespace)
        keys = ["AWS_ACCESS_KEY_ID=demo", "AWS_SECRET_ACCESS_KEY=demo-secret"]
        other.kubectl(
            "create", "secret", "generic", "s3-keys", *(f"--from-literal={k}" for k in keys)
        )
        other.apply()

    other = Instance("other", "toji-e2e-other")
    create()
    other.wait()
    entries = ledger(other)
    with entries.writing():
        kubectl("delete", "namespace", other.namespace, "--timeout=3m")
    create()
    other.wait()
    entries.secret = other.secret(stack)
    assert entries.acknowledged <= entries.stored()
    saved = set(entries.acknowledged)

    # With no operator there is no last checkpoint, and the namespace waits for its owner's word.
    helm("upgrade", "toji", CHART, "--reuse-values", "--set=replicas=0")
    until(lambda: not get("pods", OPERATOR), "the operator to go")
    with entries.writing():
        kubectl("delete", "namespace", other.namespace, "--wait=false")
        until(lambda: not other.objects(), "the pods to go")
    helm("upgrade", "toji", CHART, "--reuse-values", "--set=replicas=2", "--wait")
    other.wait("UnsavedCommits")
    assert len(other.objects("pvc")) == 3
    other.edit(deletionPolicy="Delete")
    kubectl("wait", f"namespace/{other.namespace}", "--for=delete", "--timeout=3m")

    create()
    checkpoint = re.search(r"as of (\S+Z)", other.wait("PrefixClaimed"))[1]
    other.edit(recoverTo=checkpoint)
    other.wait()
    entries.secret = other.secret(stack)
    assert saved <= entries.stored()
    kubectl("delete", "namespace", other.namespace, "--timeout=3m")
