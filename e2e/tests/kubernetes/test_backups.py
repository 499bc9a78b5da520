"""The Backup resource, and a Database's schedule."""

from datetime import datetime, timedelta

import pytest
from google.api_core.exceptions import NotFound

from game import secure_client
from harness.kubernetes import Resource, forwarded
from harness.process import until

PARENT = "projects/default/instances/default"
TABLE = "CREATE TABLE Notes (Id INT64) PRIMARY KEY(Id)"


@pytest.fixture
def admin(instance, stack):
    address = stack.enter_context(forwarded("svc/game", 9010))
    return secure_client(address, instance.secret(stack)).database_admin_api


@pytest.fixture
def diary(instance):
    diary = Resource("database", "diary")
    diary.apply(instance="game", ddl=[TABLE], deletionPolicy="Delete")
    diary.wait()
    yield diary
    diary.delete()


def test_a_backup_is_made_once_and_outlives_its_resource_unless_told(instance, diary, admin):
    def toji(*arguments):
        return instance.kubectl("exec", "game-1-a", "--", "toji", *arguments)

    def stored():
        return admin.get_backup(name=f"{PARENT}/backups/first")

    toji("sql", "--database=diary", "-e", "INSERT INTO Notes (Id) VALUES (1001)")
    backup, other = Resource("backup", "first"), Resource("backup", "second")
    backup.apply(instance="game", database="diary", keepDays=366)
    backup.wait()
    as_of = backup.get()["status"]["versionTime"]
    assert datetime.fromisoformat(as_of) == stored().version_time
    toji("sql", "--database=diary", "-e", "INSERT INTO Notes (Id) VALUES (2002)")
    toji("restore", "first", "restored")
    assert "1001" in toji("sql", "--database=restored", "-e", "SELECT SUM(Id) FROM Notes")
    with pytest.raises(RuntimeError, match="a backup is of one database"):
        backup.edit(database="other")

    backup.delete()
    backup.apply(instance="game", database="restored", deletionPolicy="Delete")
    backup.wait("NameTaken")
    backup.delete()
    backup.apply(instance="game", database="diary", keepDays=2, deletionPolicy="Delete")
    backup.wait()
    assert backup.get()["status"]["versionTime"] == as_of
    assert stored().expire_time - stored().create_time == timedelta(days=2)
    backup.delete()
    with pytest.raises(NotFound):
        stored()

    other.apply(instance="game", database="diary", versionTime=as_of)
    other.wait()
    assert other.get()["status"]["versionTime"] == as_of
    toji("backup", "delete", "second")
    other.edit(keepDays=3)
    other.wait("Deleted")
    other.delete()


def test_a_databases_schedule_follows_its_spec(diary, admin):
    def schedules(**backups):
        diary.edit(backups=backups or None)
        diary.wait()
        found = admin.list_backup_schedules(parent=f"{PARENT}/databases/diary")
        return [(each.spec.cron_spec.text, each.retention_duration.days) for each in found]

    assert schedules(schedule="0 3 * * *") == [("0 3 * * *", 30)]
    diary.edit(backups={"schedule": "at three"})
    assert diary.wait("InvalidArgument").startswith("backups: Invalid crontab")
    assert schedules(schedule="0 4 * * SUN", keepDays=9) == [("0 4 * * SUN", 9)]
    assert schedules() == []


@pytest.mark.long
def test_a_schedule_makes_backups(diary, admin):
    diary.edit(backups={"schedule": "* * * * *", "keepDays": 1})
    request = {"parent": PARENT, "filter": "backup_schedules:diary"}
    made = until(lambda: list(admin.list_backups(request)), "a backup", seconds=180, every=2)[0]
    assert (made.expire_time - made.create_time).days == 1
