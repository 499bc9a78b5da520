"""From three PostgreSQL servers, and from three MariaDB servers."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.certificates import Authority
from harness.control import Session
from harness.process import until
from harness.shards import PASSWORD, start_mariadb_shards, start_postgres_shards

SMALL = """CREATE TABLE users (id BIGINT PRIMARY KEY, name VARCHAR(300), credit DECIMAL(40, 12));
CREATE TABLE levels (id INT PRIMARY KEY, points INT);
INSERT INTO levels VALUES (1, 100);
INSERT INTO users VALUES (@, 'of shard @', 1.5);"""


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls") / "ca").issue("shard", "127.0.0.1")


@pytest.fixture(scope="module")
def servers(tmp_path_factory, certificate):
    folder = tmp_path_factory.mktemp("shards")
    with ExitStack() as stack:
        yield {
            "postgres": start_postgres_shards(stack, folder, certificate),
            "mariadb": start_mariadb_shards(stack, folder),
        }


class Source:
    """One database on each of three shards, and the commands that import it."""

    def __init__(self, servers, kind, name, script):
        self.shards, self.name = servers[kind], name
        for number, shard in enumerate(self.shards, start=1):
            shard.sql("postgres" if kind == "postgres" else "mysql", f"CREATE DATABASE {name}")
            shard.sql(name, script.replace("@", str(number)))
        flags = [*(f"--from={shard.url}/{name}" for shard in self.shards), "--shard-key=user_id"]
        self.plan, self.copy = ["import", "plan", *flags], ["import", *flags, f"--database={name}"]

    def change(self, number, script):
        self.shards[number - 1].sql(self.name, script)


def awkward(servers, kind, name):
    return Source(servers, kind, name, Path(__file__).with_name(f"{kind}.sql").read_text())


@pytest.fixture(params=["postgres", "mariadb"])
def small(request, servers, name):
    return Source(servers, request.param, name, SMALL)


def assert_has(text, *parts):
    assert [part for part in parts if part not in text] == [], text
    assert PASSWORD not in text


def check_what_both_have(laptop, name, plan, report):
    assert_has(
        plan,
        "stop all writes",
        ") PRIMARY KEY(user_id, id),\n  INTERLEAVE IN PARENT users ON DELETE CASCADE",
        "ON orders(user_id, placed DESC), INTERLEAVE IN users",
        "begins with id, which only grows",
        "It is copied once",
        "Column wealth, from",
        "email ignored case",
        "Left out: the view emails",
        "Left out: the constraint CHECK",
    )
    assert_has(
        report,
        "stop all writes",
        "countries: 2 rows",
        "users: 6 rows",
        "visits: 6 rows",
        "orders: 2 of the values of (id), such as (1), are in more than one shard",
    )
    orders = laptop.rows(name, "SELECT * FROM orders WHERE user_id IN (2, 5) ORDER BY user_id")
    assert orders == [[1, 2, "2024-02-29", "10.5"], [2, 5, None, None]]
    assert "SKIP RANGE 1, 6" in laptop.sql(name, "SHOW CREATE TABLE users")
    insert = "INSERT users (email, country) VALUES ('{}', '{}')"
    for values, cause in [(("ZOË1example.org", "DE"), "Unique"), (("a", "FR"), "Foreign key")]:
        assert cause in laptop.refusal("sql", f"--database={name}", "-e", insert.format(*values))
    laptop.sql(name, insert.format("new", "DE"))
    assert laptop.rows(name, "SELECT mood FROM users WHERE user_id > 6") == [["sad"]]


def test_awkward_postgres(laptop, servers, name, certificate):
    source = awkward(servers, "postgres", name)
    plan = laptop.run(*source.plan)
    assert_has(plan, "which only shrinks", "INTERLEAVE IN PARENT order_lines", "INDEX large_orders")
    assert_has(plan, "FOREIGN KEY(user_id, order_id) REFERENCES orders(user_id, id)")
    flags = ["--time-zone=Europe/Berlin", f"--source-ca={certificate}/ca.crt"]
    check_what_both_have(laptop, name, plan, laptop.run(*source.copy, *flags))
    session = Session("127.0.0.1", name)
    assert session.query("SELECT * FROM users WHERE user_id = 2") == [
        [
            *("2", "Zoë2Example.org", "JP", "it's fine"),
            *("2024-03-10T10:30:00.000001Z", "2024-07-01T10:00:00Z"),
            *("123456789012345678901234567890.12345678901234567890", "0.000000001"),
            *(pytest.approx(0.1), '{"a":"😀","b":[1,null]}', "AP8=", ["a,b", "", None, "😀"]),
            *("12345678-1234-1234-1234-123456789abc", "P1Y2D"),
        ]
    ]
    lines = session.query("SELECT `select` FROM order_lines WHERE user_id = 3 ORDER BY line")
    assert lines == [["😀"], [""]]


def test_awkward_mariadb(laptop, servers, name):
    source = awkward(servers, "mariadb", name)
    message = laptop.refusal(*source.copy[:-1], "--database=zeros")
    assert_has(message, ":3312/", "table users: key (id = 5), column seen", "--zero-dates-as-null")
    plan = laptop.run(*source.plan, "--zero-dates-as-null")
    assert_has(plan, "INT64 cannot hold its upper half", "ON UPDATE of column joined", "full-text")
    flags = ["--time-zone=Europe/Berlin", "--zero-dates-as-null"]
    check_what_both_have(laptop, name, plan, laptop.run(*source.copy, *flags))
    session = Session("127.0.0.1", name)
    assert session.query("SELECT * FROM users WHERE user_id = 2") == [
        [
            *("2", "Zoë2Example.org", "JP", "it's fine"),
            *("2024-03-10T10:30:00.000001Z", "2024-07-01T10:00:00Z", "1990-04-03"),
            *("12345678901234567890123456789012345.123456789012345678901234567890", "-0.0001"),
            *("18446744073709551615", pytest.approx(1.2345678, abs=1e-7), False, "513"),
            *('{"a":"😀","b":[1,null]}', "AP8=", "é", "-838:59:59"),
        ]
    ]
    assert session.query("SELECT seen, born FROM users WHERE user_id = 5") == [[None, None]]
    again = "INSERT labels (user_id, label) VALUES (1, 'WORK')"
    assert "Unique" in laptop.refusal("sql", f"--database={name}", "-e", again)


def test_shards_that_differ(laptop, small):
    small.change(3, "ALTER TABLE users ADD COLUMN extra INT")
    assert_has(laptop.run(*small.plan), f":{small.shards[2].port}/", "has column users.extra")
    assert_has(laptop.refusal(*small.copy), "must have the same tables")
    small.change(3, "ALTER TABLE users DROP COLUMN extra; UPDATE levels SET points = 101")
    assert_has(laptop.refusal(*small.copy), "table levels has no sharding key", "--merge levels")
    small.change(3, "UPDATE levels SET points = 100")
    assert_has(laptop.run(*small.copy), "levels: 1 row,", "users: 3 rows")


def test_keys_that_collide(laptop, small, name):
    small.change(2, "INSERT INTO users VALUES (1, 'of shard 2', NULL)")
    assert_has(laptop.refusal(*small.copy), "table users: key (1): it collides")
    assert laptop.rows(name, "SELECT COUNT(*) FROM users WHERE user_id = 1") == [[1]]


def test_a_reviewed_schema_and_a_misfit(laptop, small, name, tmp_path):
    schema = tmp_path / "schema.sql"
    schema.write_text(laptop.run(*small.plan).replace("credit STRING(MAX)", "credit NUMERIC"))
    small.change(2, "UPDATE users SET credit = 0.0000000001")
    message = laptop.refusal(*small.copy, "--schema", schema)
    assert_has(message, f":{small.shards[1].port}/", "table users: key (id = 2), column credit")
    small.change(2, "UPDATE users SET credit = 2")
    laptop.run(*small.copy, "--schema", schema)
    assert laptop.rows(name, "SELECT SUM(credit) FROM users") == [["5"]]


def test_a_killed_import_resumes_and_compares(laptop, small, name):
    for number in (1, 2, 3):
        ids = range(3 + number, 30_000, 3)
        rows = ",".join(f"({id}, REPEAT('x', 300), {id})" for id in ids)
        small.change(number, f"INSERT INTO users VALUES {rows}")
    # It stops the import from finishing, however fast that is.
    small.change(3, "INSERT INTO users VALUES (1000000, 'last', 0), (1000001, 'last', 0)")
    small.change(1, "INSERT INTO users VALUES (1000000, 'last', 0)")

    def has_begun():
        query = "SELECT user_id FROM users LIMIT 1"
        return b"1 row" in laptop.call("sql", f"--database={name}", "-e", query)[1]

    with subprocess.Popen([laptop.program, *small.copy], stderr=subprocess.DEVNULL) as child:
        until(has_begun, "the first rows", every=0.05)
        child.kill()
    assert_has(laptop.refusal(*small.copy), "Resuming", "key (1000000): it collides")

    # Whichever shard's row came first, the sources now have a row that the copy lacks.
    laptop.sql(name, "DELETE users WHERE user_id = 7")
    [[kept]] = laptop.rows(name, "SELECT COUNT(*) FROM users WHERE user_id = 1000001")
    small.change(1 if kept else 3, "DELETE FROM users WHERE id = 1000000")
    assert_has(laptop.refusal(*small.copy), "table users differs", "30001 rows", "30000 rows")
    laptop.sql(name, f"INSERT users (user_id, name, credit) VALUES (7, '{'x' * 300}', '7.{0:012}')")
    assert_has(laptop.run(*small.copy), "users: 30001 rows", "is complete")
    assert "TojiImportProgress" not in laptop.sql(name, "SHOW TABLES")
