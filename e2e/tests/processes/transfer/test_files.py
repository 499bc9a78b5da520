"""Files as people save them, and what becomes of their bad rows."""

import gzip
import signal
import subprocess
from pathlib import Path

import pytest

from harness.process import until

SCHEMA = """CREATE TABLE People (
    PersonId INT64 NOT NULL, Name STRING(20), Born DATE, Member BOOL, Balance NUMERIC,
) PRIMARY KEY (PersonId);
CREATE UNIQUE NULL_FILTERED INDEX PeopleByName ON People (Name)"""
PEOPLE = [[1, "Zoë, Jr.", "1990-04-03", True, "1234.5"], [2, "", None, False, None]]
CLEAN = 'PersonId,Name,Born,Member,Balance\n1,"Zoë, Jr.",1990-04-03,true,1234.5\n2,"",,false,\n'
GERMAN = (
    "Mitglieder 2025\r\n\r\nNAME;person id;born;member;balance\r\n"
    'Zoë, Jr.;1;03.04.1990;YES;1.234,50\r\n;;;;\r\n"";2;;n;\r\n\r\n'
)
SAVED = {
    "clean": (CLEAN.encode(), []),
    "bom": (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), []),
    "utf16": (GERMAN.replace(";", "\t").encode("utf-16"), ["--date-order=dmy"]),
    "german": (GERMAN.encode("cp1252"), ["--date-order=dmy", "--encoding=windows-1252"]),
    "headless": (
        '1|Zoë, Jr.|April 3, 1990|1|1,234.5\n2|""|NA|0|NA'.encode(),
        ["--columns=PersonId,Name,Born,Member,Balance", "--null=NA"],
    ),
    "jsonl": (
        b'{"person_id": 1, "name": "Zo\\u00eb, Jr.", "born": "1990/4/3", "member": true, '
        b'"balance": 1234.50}\r\n\n{"Member": false, "Name": "", "PersonId": "2", "Age": 9}',
        ["--ignore-unknown-columns"],
    ),
    # Written by pyarrow, with Snappy, a 32-bit id and a DECIMAL(6, 2).
    "parquet": (Path(__file__).with_name("people.parquet").read_bytes(), []),
}
REFUSED = [
    (CLEAN.replace("1990-04-03", "03/04/2025"), ["line 2: column Born", "--date-order"]),
    (CLEAN.replace("1234.5", '"1,234"'), ["line 2: column Balance", "--decimal-mark"]),
    (CLEAN.replace("1234.5", "0.0000000001"), ["line 2: column Balance", "9 after"]),
    (CLEAN.replace("Zoë", "Z" * 20), ["line 2: column Name", "maximum size"]),
    (CLEAN.replace("Born", "Died"), ["line 1", '"Died"', "--ignore-unknown-columns"]),
    (CLEAN.replace("PersonId,", ""), ["line 1", "PersonId is missing"]),
    (CLEAN.replace(",true", ""), ["line 2", "4 of the header's 5"]),
    ('PersonId,Name\n1,"open\n2,b\n', ["line 2", "never closed"]),
    ("1,a\n2,b\n", ["no header", "--columns"]),
    ("", ["empty"]),
    (CLEAN.encode("cp1252"), ["line 2", "--encoding"]),
    (gzip.compress(CLEAN.encode()), ["compressed"]),
    ('{"PersonId": 1.5}', ["line 1: column PersonId", "whole number"]),
    (SAVED["parquet"][0][:-20], ["not a whole Parquet file"]),
]


@pytest.fixture
def load(laptop, name):
    laptop.create(name, SCHEMA)
    return ["import", "People", "-", f"--database={name}"]


def numbered(numbers):
    return "".join(f"{n},name {n}\n" for n in numbers).encode()


def count(laptop, name):
    return laptop.rows(name, "SELECT COUNT(*), MAX(PersonId) FROM People")[0]


@pytest.mark.parametrize("kind", SAVED)
def test_a_file_as_it_is_saved(laptop, name, load, kind):
    data, flags = SAVED[kind]
    assert "Loaded 2 rows into People." in laptop.run(*load, *flags, stdin=data)
    assert laptop.rows(name, "SELECT * FROM People ORDER BY 1") == PEOPLE


def test_what_is_unclear_or_wrong_is_named(laptop, name, load):
    for data, words in REFUSED:
        message = laptop.refusal(*load, stdin=data.encode() if isinstance(data, str) else data)
        assert all(word in message for word in words), message
    assert count(laptop, name) == [0, None]


def test_a_damaged_parquet_file_is_no_crash(laptop, load):
    whole = SAVED["parquet"][0]
    for at in range(4, len(whole), 17):
        data = whole[:at] + b"\xff" + whole[at + 1 :]
        status, _, message = laptop.call(*load, "--overwrite", stdin=data)
        assert status in (0, 1), (at, message)
        assert "panicked" not in message


def test_all_before_a_bad_row_is_loaded_and_nothing_after(laptop, name, load):
    """The server refuses line 30,002, while the reader is well past it."""
    data = b"PersonId,Name\n" + numbered(range(30_000)) + b"-1,name 7\n"
    data += numbered(range(30_000, 60_000)) + b"x,y\n5,again\n" + numbered([60_000])
    message = laptop.refusal(*load, stdin=data)
    assert "line 30002: Unique index violation" in message
    assert "Loaded 30000 rows into People: all before line 30002." in message
    assert count(laptop, name) == [30_000, 29_999]

    message = laptop.refusal(*load, "--from-line=30002", "--skip-bad-rows", stdin=data)
    assert all(f"line {line}: " in message for line in (30_002, 60_003, 60_004)), message
    assert "Loaded 30001 rows into People: all of the pipe, but for the 3 rows skipped" in message
    assert count(laptop, name) == [60_001, 60_000]


def test_overwriting_changes_only_the_files_columns(laptop, name, load):
    laptop.run(*load, stdin=CLEAN.encode())
    laptop.run(*load, "--overwrite", stdin=b"PersonId,Member\n1,no\n3,yes\n")
    rows = laptop.rows(name, "SELECT Name, Member FROM People ORDER BY PersonId")
    assert rows == [["Zoë, Jr.", False], ["", False], [None, True]]


def test_a_load_outlives_a_crash_and_says_where_it_was_interrupted(laptop, name, load):
    command = [laptop.program, *load, "--batch-rows=2000"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdin.write(b"PersonId,Name\n" + numbered(range(30_000)))
        laptop.server.stop()
        laptop.server.start()
        child.stdin.write(numbered(range(30_000, 60_000)))
        child.stdin.flush()
        until(lambda: count(laptop, name)[0] == 60_000, "the rows so far")
        child.send_signal(signal.SIGINT)
        message = child.communicate(numbered(range(60_000, 200_000)))[1].decode()
    loaded, last = count(laptop, name)
    assert last == loaded - 1
    assert f"Loaded {loaded} rows" in message
    assert f"--from-line {loaded + 2}." in message
