"""What goes out comes back the same: by export, by a backup's copy, and from another server."""

import json
import subprocess
from pathlib import Path

import pytest

from harness.control import Session
from harness.laptop import Laptop

SCRIPT = Path(__file__).with_name("every_type.sql").read_text()
SCHEMA = SCRIPT.partition("\nINSERT")[0]
FORMATS = ["csv", "tsv", "jsonl", "parquet"]


@pytest.fixture(scope="module", autouse=True)
def source(laptop):
    laptop.create("source", SCRIPT)


def contents(database, tables=("Everything", "Notes", "Words"), host="127.0.0.1"):
    """As the API gives them, and as text, in which -0.0 is not 0.0."""
    session = Session(host, database)
    return json.dumps([session.query(f"SELECT * FROM {table} ORDER BY 1, 1") for table in tables])


def assert_is_a_whole_copy(laptop, other, database):
    assert contents(database, host=other.endpoint.split(":")[0]) == contents("source")
    ours, theirs = other.sql(database, "SHOW SCHEMA"), laptop.sql("source", "SHOW SCHEMA")
    assert ours.replace(",\n  start_with_counter = 1001", "") == theirs
    # The sequence goes on from where it was.
    other.sql(database, "INSERT Notes (Id) VALUES (2)")
    assert other.rows(database, "SELECT COUNT(DISTINCT Number) FROM Notes") == [[4]]


@pytest.mark.parametrize("form", FORMATS)
def test_a_table_through_a_pipe(laptop, name, form):
    laptop.create(name, SCHEMA)
    for table in ("Everything", "Words", "Unused"):
        status, data, _ = laptop.call("export", table, "--database=source", f"--format={form}")
        assert status == 0
        flags = [] if data else [f"--format={form}"]
        laptop.run("import", table, "-", f"--database={name}", *flags, stdin=data)
    assert contents(name, ["Everything", "Words"]) == contents("source", ["Everything", "Words"])


@pytest.mark.parametrize("form", FORMATS)
def test_a_database_through_a_folder(laptop, name, form, tmp_path):
    laptop.run("export", "--all", tmp_path, "--database=source", f"--format={form}")
    assert "is complete" in laptop.run("import", "--all", tmp_path, f"--database={name}")
    assert_is_a_whole_copy(laptop, laptop, name)
    assert "has rows already" in laptop.refusal("import", "--all", tmp_path, f"--database={name}")


def test_a_damaged_or_unfinished_export_is_noticed(laptop, name, tmp_path):
    export = ["export", "--all", tmp_path, "--database=source"]
    laptop.run(*export)
    assert "holds a database already" in laptop.refusal(*export)
    words = tmp_path / "Words.csv"
    words.write_bytes(words.read_bytes().replace(b"a;b", b"a;c"))
    load = ["import", "--all", tmp_path, f"--database={name}"]
    assert "Words.csv is damaged" in laptop.refusal(*load)
    (tmp_path / "manifest.json").unlink()
    assert "not a complete export" in laptop.refusal(*load)


def test_a_spreadsheet_gets_no_formula(laptop):
    text = laptop.run("export", "Everything", "--database=source", "--format=spreadsheet")
    assert text.startswith("\ufeffId,")
    assert ",'=1+1," in text
    assert ",-9223372036854775808," in text


def test_a_bucket_and_a_backup_that_outlives_its_instance(laptop, name, bucket, stack, tmp_path):
    laptop.run("clone", "source", name)
    laptop.run("backup", "create", f"--database={name}", "nightly")
    laptop.sql(name, "DELETE Words WHERE TRUE")
    laptop.run("backup", "copy", "nightly", f"{bucket}/copies/nightly")
    assert "copying" not in laptop.sql(name, "SHOW DATABASES")
    for form in FORMATS:
        laptop.run("export", "Words", f"{bucket}/words.{form}", "--database=source")
        laptop.run("import", "Words", f"{bucket}/words.{form}", f"--database={name}", "--overwrite")
        assert contents(name, ["Words"]) == contents("source", ["Words"])
        laptop.sql(name, "DELETE Words WHERE TRUE")
    laptop.run("backup", "delete", "nightly")

    other = Laptop(stack, laptop.program, tmp_path, host="127.0.0.2")
    other.run("restore", f"{bucket}/copies/nightly", "restored")
    assert_is_a_whole_copy(laptop, other, "restored")
    assert "not a complete export" in other.refusal("restore", f"{bucket}/copies/other", "none")


def test_from_another_spanner_endpoint(laptop, stack, tmp_path):
    other = Laptop(stack, laptop.program, tmp_path, host="127.0.0.2")
    source = f"--from=spanner://{laptop.endpoint}/source"
    assert "INTERLEAVE IN PARENT Everything" in other.run("import", "plan", source)
    assert "Everything: 12 rows" in other.run("import", source, "--database=copy")
    assert_is_a_whole_copy(laptop, other, "copy")


def test_an_export_is_one_snapshot(laptop, name):
    laptop.create(name, "CREATE TABLE T (Id INT64, V STRING(MAX)) PRIMARY KEY (Id)")
    lines = ["Id,V", *(f"{n},{'old' * 100}" for n in range(30_000))]
    laptop.run("import", "T", "-", f"--database={name}", stdin="\n".join(lines).encode())
    command = [laptop.program, "export", "T", f"--database={name}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as export:
        # It has begun, and waits for its reader.
        first = export.stdout.readline()
        laptop.sql(name, "UPDATE T SET V = 'new' WHERE Id >= 29000; DROP TABLE T")
        assert sorted((first + export.stdout.read()).splitlines()) == sorted(lines)
    assert export.returncode == 0
