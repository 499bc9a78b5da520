"""The ways in which an instance can go, each under the game."""

import pytest

from harness.history import OUTAGES
from harness.kubernetes import CHART, OPERATOR, Instance, get, helm, install_chart, kubectl
from harness.process import until

pytestmark = [pytest.mark.long, pytest.mark.local]


def test_a_foreground_deletion_and_an_uninstalled_operator_lose_nothing(spare, recorded, bucket):
    spare.apply(processingUnits=2000)
    spare.wait()
    with recorded(spare) as history:
        spare.delete()
    assert spare.objects("pods,pvc,services,pdb") == {}
    assert sorted(spare.objects("secrets")) == ["spare-ca", "spare-client"]
    spare.apply()
    spare.wait()
    history.check(errors=OUTAGES)

    # This takes the demo's S3 server away too, though not its volume.
    pods = spare.uids()
    with recorded(spare) as history:
        helm("uninstall", "toji", "--wait")
        until(lambda: not get("pods", OPERATOR), "the operator to go")
        history.goes_on()
        install_chart()
    spare.wait()
    assert spare.uids() == pods
    history.check()

    assert bucket().sizes(f"{spare.prefix}/")
    spare.edit(deletionPolicy="Delete")
    spare.delete()
    assert (bucket().sizes(f"{spare.prefix}/"), spare.objects("pods,pvc,secrets")) == ([], {})


def test_deleting_the_namespace_loses_nothing_and_unsaved_volumes_can_be_rescued(recorded):
    def create(*claims):
        kubectl("create", "namespace", other.namespace)
        keys = ["AWS_ACCESS_KEY_ID=demo", "AWS_SECRET_ACCESS_KEY=demo-secret"]
        other.kubectl(
            "create", "secret", "generic", "s3-keys", *(f"--from-literal={k}" for k in keys)
        )
        for claim in claims:
            kept = {key: claim["metadata"][key] for key in ["name", "labels", "annotations"]}
            kept["annotations"] = {k: v for k, v in kept["annotations"].items() if "toji.dev" in k}
            other.kubectl("create", "-f", "-", stdin=claim | {"metadata": kept, "status": {}})
        other.apply()
        other.wait()

    other = Instance("other", "toji-e2e-other")
    create()
    with recorded(other) as history:
        kubectl("delete", "namespace", other.namespace, "--timeout=3m")
    create()
    history.check(errors=OUTAGES)

    # With no operator there is no last checkpoint, and the namespace waits for its owner's word.
    helm("upgrade", "toji", CHART, "--reuse-values", "--set=replicas=0")
    until(lambda: not get("pods", OPERATOR), "the operator to go")
    with recorded(other) as history:
        kubectl("delete", "namespace", other.namespace, "--wait=false")
        until(lambda: not other.objects(), "the pods to go")
    helm("upgrade", "toji", CHART, "--reuse-values", "--set=replicas=2", "--wait")
    other.wait("UnsavedCommits")

    def patch_volumes(patch):
        for claim in claims:
            kubectl("patch", "pv", claim["spec"]["volumeName"], "--patch", patch)

    claims = list(other.objects("pvc").values())
    assert len(claims) == 3
    patch_volumes('{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}')
    other.edit(deletionPolicy="Delete")
    kubectl("wait", f"namespace/{other.namespace}", "--for=delete", "--timeout=3m")
    patch_volumes('{"spec": {"claimRef": {"uid": null, "resourceVersion": null}}}')
    create(*claims)
    history.check(errors=OUTAGES)
    kubectl("delete", "namespace", other.namespace, "--timeout=3m")
