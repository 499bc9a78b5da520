"""What the resources refuse, and how they explain themselves."""

import pytest

from game import secure_client
from harness.kubernetes import Resource, forwarded, kubectl
from harness.process import until


def test_a_bad_size_or_another_bucket_is_refused_at_apply(instance):
    with pytest.raises(RuntimeError, match="the nearest valid sizes are 1000 and 2000"):
        instance.edit(processingUnits=1500)
    with pytest.raises(RuntimeError, match="cannot change"):
        instance.edit(storage={"url": "s3://other/game"})
    with pytest.raises(RuntimeError, match="the nearest valid sizes are 200 and 300"):
        instance.edit(autoscaling={"maxProcessingUnits": 250})
    with pytest.raises(RuntimeError, match="processingUnits is the floor"):
        instance.edit(autoscaling={"maxProcessingUnits": 500})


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


def test_a_database_applies_each_statement_once(instance, stack):
    client = secure_client(stack.enter_context(forwarded("svc/game", 9010)), instance.secret(stack))
    stored = client.instance("default").database("shop")
    ddl = [
        "CREATE TABLE Orders (Id INT64) PRIMARY KEY(Id)",
        "ALTER TABLE Orders ADD COLUMN Total INT64",
    ]
    shop = Resource("database", "shop")
    shop.apply(instance="game", ddl=ddl)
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
    shop.apply(instance="game", ddl=ddl)
    shop.wait()
    stored.reload()
    assert "Total" in stored.ddl_statements[0]
    assert "ByTotal" in stored.ddl_statements[1]

    shop.edit(deletionPolicy="Delete")
    shop.wait()
    shop.delete()
    assert not stored.exists()
