"""Data folders that earlier code wrote open whole, and those of a later format are refused."""

import json
import struct
import subprocess
import tarfile
import zlib

import pytest

from harness.process import E2E, Process, answers, output

FIXTURES = E2E / "fixtures"
NAMES = sorted(path.name.removesuffix(".tar.gz") for path in FIXTURES.glob("*.tar.gz"))


def unpack(name, folder):
    with tarfile.open(FIXTURES / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_of_an_earlier_release_opens_whole(toji, tmp_path, name):
    start = [toji, "start", "--data-dir", unpack(name, tmp_path / "data")]

    def sql(database, *script):
        return output([toji, "sql", "--database", database, "--format", "csv", *script])

    def check(database, like):
        expected = (FIXTURES / f"{name}.{like}.csv").read_text()
        assert sql(database, "-f", FIXTURES / "contents.sql") == expected

    with Process(start, tmp_path / "toji.log") as server:
        server.wait_for(lambda: answers("http://127.0.0.1:9020/readyz"))
        output([toji, "restore", "kept", "restored"])
        for database, like in [("fixture", "fixture"), ("twin", "twin"), ("restored", "twin")]:
            check(database, like)
        sql("fixture", "-e", "INSERT Parents (Id) VALUES (6)")
        assert sql("fixture", "-e", "SELECT COUNT(DISTINCT Serial) n FROM Parents") == "n\n5\n"


def raise_json(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))


def raise_record(path):
    body = b"\2" + path.read_bytes()[1:-4]
    path.write_bytes(body + struct.pack("<I", zlib.crc32(body)))


def raise_first_frame(path):
    log = path.read_bytes()
    (length,) = struct.unpack_from("<I", log)
    body = b"\2" + log[13 : 12 + length]
    header = struct.pack("<II", length, zlib.crc32(body))
    header += struct.pack("<I", zlib.crc32(header + bytes(4)))
    path.write_bytes(header + body + log[12 + length :])


@pytest.mark.parametrize(
    ("pattern", "raise_version"),
    [
        ("identity.json", raise_json),
        ("claims/*", raise_json),
        ("snapshot", raise_record),
        ("log-*", raise_first_frame),
    ],
)
def test_a_newer_format_is_refused_by_name_and_left_as_it_is(
    toji, tmp_path, pattern, raise_version
):
    file = max(unpack(NAMES[-1], tmp_path).rglob(pattern))
    raise_version(file)
    before = file.read_bytes()
    start = [toji, "start", "--data-dir", tmp_path]
    done = subprocess.run(start, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert file.name in done.stderr
    assert "newer release" in done.stderr
    assert file.read_bytes() == before
