"""What the resources refuse, and how they explain themselves."""

import pytest

from game import Client
from harness.kubernetes import Resource, forwarded, kubectl
from harness.process import until


def test_a_bad_size_or_another_bucket_is_refused_at_apply(instance):
    with pytest.raises(RuntimeError, match="the nearest valid sizes are 1000 and 2000"):
        instance.edit(processingUnits=1500)
    with pytest.raises(RuntimeError, match="cannot change"):
        instance.edit(storage={"url": "s3://other/game"})


def test_what_is_not_built_is_named_and_gets_no_pods(spare):
    spare.apply(security={})
    assert "TLS" in spare.wait("Unimplemented")
    spare.apply(autoscaling={"maxProcessingUnits": 8000})
    assert "autoscaling" in spare.wait("Unimplemented")
    assert spare.objects("pods,pvc") == {}


def test_each_mistake_is_named_and_correcting_the_spec_repairs_it(instance, spare):
    keys = ["AWS_ACCESS_KEY_ID=demo", "AWS_SECRET_ACCESS_KEY=not-the-secret"]
    kubectl("create", "secret", "generic", "wrong", *(f"--from-literal={key}" for key in keys))
    storage = {"url": "s3://toji/game"}

    spare.apply(storage=storage, volume={"storageClassName": "no-such-class"})
    assert "PersistentVolumeClaim" in spare.wait("Unschedulable")
    spare.apply(storage=storage | {"credentialsSecret": "missing"})
    assert 'secret "missing" not found' in spare.wait("CreateContainerConfigError")
    spare.apply(storage=storage | {"credentialsSecret": "wrong"})
    assert "not-the-secret" not in spare.wait("StoreUnavailable")
    spare.apply(storage=storage)
    spare.wait("PrefixClaimed")
    assert instance.condition()["status"] == "True"


def test_a_database_applies_each_statement_once(instance, stack, monkeypatch):
    monkeypatch.setenv("SPANNER_EMULATOR_HOST", stack.enter_context(forwarded("svc/game", 9010)))
    stored = Client(project="default").instance("default").database("shop")
    ddl = [
        "CREATE TABLE Orders (Id INT64) PRIMARY KEY(Id)",
        "ALTER TABLE Orders ADD COLUMN Total INT64",
    ]
    shop = Resource("database", "shop")

    def apply():
        manifest = {
            "apiVersion": "toji.dev/v1alpha1",
            "kind": "Database",
            "metadata": {"name": "shop"},
        }
        kubectl("apply", "-f", "-", stdin=manifest | {"spec": {"instance": "game", "ddl": ddl}})

    apply()
    shop.wait()
    shop.edit(ddl=[*ddl, "CREATE INDEX ByTotal ON Orders(Sum)"])
    refusal = until(shop.condition, "the statement to be tried")
    assert refusal["status"] == "False"
    assert "ddl[2]" in refusal["message"]
    shop.edit(ddl=ddl[1:])
    shop.wait("HistoryChanged")

    # The database outlives the resource, and remembers what was applied.
    shop.delete()
    ddl.append("CREATE INDEX ByTotal ON Orders(Total)")
    apply()
    shop.wait()
    stored.reload()
    assert "Total" in stored.ddl_statements[0]
    assert "ByTotal" in stored.ddl_statements[1]

    shop.edit(deletionPolicy="Delete")
    shop.wait()
    shop.delete()
    assert not stored.exists()
