"""TLS and credentials, on one pod with certificates from openssl."""

import hashlib
import json
import shutil
import ssl
import sys
from http.client import HTTPSConnection

import grpc
import pytest
from google.api_core import exceptions
from google.cloud import spanner
from google.cloud.spanner_v1 import KeySet

import game
from harness import node
from harness.certificates import Authority
from harness.process import E2E, Process, answers, output, until

ENDPOINT = "localhost:9010"
API = "https://localhost:9020/v1/projects/default/instances/default"
BY_TOKEN = f"""
import game
from google.oauth2.credentials import Credentials
options = {{"api_endpoint": "{ENDPOINT}"}}
client = game.Client("default", Credentials("token-of-reader"), client_options=options)
print(game.Game(client.instance("default").database("game")).name_of(2))
"""


def grant(name, role, *databases):
    token = hashlib.sha256(f"token-of-{name}".encode()).hexdigest()
    identity = {"certificateName": f"{name}.test", "tokenSha256": token}
    return {"name": name, "role": role, "databases": databases} | identity


GRANTS = [
    grant("root", "Admin", "*"),
    grant("owner", "Admin", "game", "second"),
    grant("writer", "ReadWrite", "game"),
    grant("reader", "ReadOnly", "game"),
]


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def folders(authority):
    names = [each["name"] for each in GRANTS] + ["stranger", "peers"]
    folders = {name: authority.issue(f"{name}.test") for name in names}
    return folders | {"server": authority.issue("localhost", "127.0.0.1")}


@pytest.fixture(autouse=True)
def server(toji, tmp_path, folders):
    (tmp_path / "access.json").write_text(json.dumps(GRANTS))
    own, peers, address = folders["server"], folders["peers"], "127.0.0.1:9030"
    command = [
        *(toji, "serve", f"--data-dir={tmp_path}/data", f"--store={tmp_path}/store", "--node=1"),
        *(f"--advertise={address}", f"--peers={address}", f"--seeds={address}"),
        *(f"--tls-cert={own}/tls.crt", f"--tls-key={own}/tls.key", f"--client-ca={own}/ca.crt"),
        *(f"--peer-cert={peers}/tls.crt", f"--peer-key={peers}/tls.key"),
        *(f"--peer-ca={peers}/ca.crt", f"--access={tmp_path}/access.json"),
    ]
    with Process(command, tmp_path / "toji.log") as server:
        server.wait_for(lambda: answers("http://127.0.0.1:9020/readyz"))
        game.new_game("game", game.secure_client(ENDPOINT, folders["root"]), players=2)
        yield server
    assert "token-of" not in server.log.read_text()


@pytest.fixture
def opened_by(folders):
    def open_as(name, database="game"):
        return game.secure_client(ENDPOINT, folders[name]).instance("default").database(database)

    return open_as


@pytest.fixture
def curl(folders):
    def curl(url, *flags):
        flags = ["--noproxy", "*", "--cacert", folders["root"] / "ca.crt", *flags]
        body, _, code = output(["curl", "-sS", "-w\n%{http_code}", *flags, url]).rpartition("\n")
        return int(code), body

    return curl


def bearer(name):
    return "--oauth2-bearer", f"token-of-{name}"


def certificate(folder):
    return "--cert", folder / "tls.crt", "--key", folder / "tls.key"


def test_python_gets_in_by_certificate_or_token_and_not_without(opened_by, folders, monkeypatch):
    assert game.Game(opened_by("reader")).name_of(1) == "Player 1"
    with pytest.raises(exceptions.Unauthenticated, match="unknown, or has been revoked"):
        opened_by("stranger").reload()

    ca, options = folders["root"] / "ca.crt", {"api_endpoint": ENDPOINT}
    anonymous = spanner.Client(client_options=options, instance_type="omni", ca_certificate=ca)
    with pytest.raises(exceptions.Unauthenticated, match="a client certificate or a token"):
        anonymous.instance("default").reload()

    # A process reads its default authorities only once.
    settings = [f"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH={ca}", f"PYTHONPATH={E2E}/examples/game"]
    assert output(["env", *settings, sys.executable, "-c", BY_TOKEN]) == "Player 2\n"

    monkeypatch.setenv("SPANNER_EMULATOR_HOST", ENDPOINT)
    with pytest.raises(exceptions.Unauthenticated, match="needs TLS"):
        spanner.Client(project="default").instance("default").reload()


def test_node_gets_in_by_certificate_or_token_and_not_without(folders):
    def query():
        return node.query(ENDPOINT, folder, "game", "SELECT COUNT(*) AS n FROM Users")

    folder = folders["reader"]
    assert query() == [{"n": 2}]
    for name in ["tls.crt", "tls.key"]:
        (folder / name).unlink()
    with pytest.raises(RuntimeError, match="UNAUTHENTICATED"):
        query()
    (folder / "token").write_text("token-of-reader")
    assert query() == [{"n": 2}]


def test_each_role_can_do_its_own_part_and_no_more(opened_by):
    def read(database):
        with database.snapshot(multi_use=True) as snapshot:
            for _ in range(2):
                assert list(snapshot.read("Users", ["UserId"], KeySet(keys=[[1]]))) == [[1]]

    def mutate(database):
        with database.batch() as batch:
            batch.delete("Users", KeySet(keys=[[99]]))

    def lock(database):
        database.run_in_transaction(lambda t: list(t.execute_sql("SELECT 1 FROM Users")))

    def bulk(database):
        database.execute_partitioned_dml("DELETE FROM Users WHERE UserId = 99")

    def alter(database):
        database.update_ddl(["CREATE INDEX ByName ON Users(UserName)"]).result(timeout=60)

    actions = [read, mutate, lock, bulk, alter]
    for name, allowed in [("reader", 1), ("writer", 4), ("owner", 5)]:
        for action in actions[:allowed]:
            action(opened_by(name))
        for action in actions[allowed:]:
            with pytest.raises(exceptions.PermissionDenied, match=name):
                action(opened_by(name))


def test_a_credential_reaches_only_its_own_databases(opened_by, curl):
    opened_by("owner", "second").create().result(timeout=60)
    for name in ["game2", "aaa"]:
        with pytest.raises(exceptions.PermissionDenied):
            opened_by("owner", name).create()
        opened_by("root", name).create().result(timeout=60)
    with pytest.raises(exceptions.PermissionDenied):
        game.Game(opened_by("owner", "game2")).query("SELECT 1")
    code, first_page = curl(f"{API}/databases?pageSize=1", *bearer("reader"))
    assert (code, "databases/game" in first_page, "aaa" in first_page) == (200, True, False)
    assert curl(API, "-XDELETE", *bearer("owner"))[0] == 403

    # The id of a partitioned DML transaction is the same for everyone, so it proves nothing.
    session = json.loads(curl(f"{API}/databases/game/sessions", *bearer("root"), "-d{}")[1])["name"]
    url, options = f"https://localhost:9020/v1/{session}", '-d{"options": {"partitionedDml": {}}}'
    begun = json.loads(curl(f"{url}:beginTransaction", *bearer("root"), options)[1])
    statement = json.dumps({"transaction": begun, "sql": "DELETE FROM Users WHERE TRUE"})
    assert curl(f"{url}:executeStreamingSql", *bearer("reader"), "-d", statement)[0] == 403


def test_only_probes_and_metrics_are_open_on_the_http_port(curl, folders):
    for scheme in ["http", "https"]:
        for path in ["healthz", "readyz", "metrics"]:
            assert curl(f"{scheme}://localhost:9020/{path}")[0] == 200
    assert curl(API)[0] == curl(API, *bearer("nobody"))[0] == 401
    assert curl(API.replace("https", "http"), *bearer("root"))[0] == 401
    assert curl(API, *bearer("reader"))[0] == curl(API, *certificate(folders["reader"]))[0] == 200
    from_a_page = ["-Horigin: https://elsewhere.test", *certificate(folders["root"])]
    assert curl(API, *from_a_page)[0] == 403


def test_only_a_pods_certificate_opens_the_internal_port(toji, folders, tmp_path):
    def status(folder, *flags):
        own = [*certificate(folder), "--ca", folders["peers"] / "ca.crt"] if folder else []
        return output([toji, "status", *own, *flags])

    assert "ready              true" in status(folders["peers"])
    forged = Authority(tmp_path / "other").issue("peers.test")
    for folder in [None, forged]:
        with pytest.raises(RuntimeError):
            status(folder)

    def call(folder):
        files = [(folder / name).read_bytes() for name in ["ca.crt", "tls.key", "tls.crt"]]
        name = [("grpc.ssl_target_name_override", "peers.test")]
        with grpc.secure_channel("127.0.0.1:9030", grpc.ssl_channel_credentials(*files), name) as c:
            return c.unary_unary("/toji.v1.Control/GetStatus")(b"", timeout=20)

    assert call(folders["peers"])
    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        call(folders["root"])


def test_files_are_read_again_and_a_damaged_one_changes_nothing(
    opened_by, server, folders, curl, tmp_path
):
    def is_refused():
        try:
            writer.name_of(1)
        except exceptions.Unauthenticated:
            return True
        return False

    writer = game.Game(opened_by("writer"))
    (tmp_path / "access.json").write_text("[{")
    server.wait_for(lambda: "stay in effect" in server.log.read_text())
    assert not is_refused()
    (tmp_path / "access.json").write_text(json.dumps(GRANTS[:2]))
    until(is_refused, "the revocation to reach an open connection")

    renewed = Authority(tmp_path / "next").issue("localhost")
    loads = server.log.read_text().count("are in effect")
    shutil.copytree(renewed, folders["server"], dirs_exist_ok=True)
    server.wait_for(lambda: server.log.read_text().count("are in effect") > loads)
    assert curl(API, *bearer("root"), "--cacert", renewed / "ca.crt")[0] == 200


def test_a_revocation_ends_its_own_streams_and_no_other(opened_by, server, folders, curl, tmp_path):
    def stream(name):
        with opened_by(name).snapshot() as snapshot:
            rows = iter(snapshot.execute_sql(sql))
            next(rows)
            return rows

    # More than the connection's windows hold, so that the server is still sending.
    sql = "SELECT REPEAT('x', 100000) FROM UNNEST(GENERATE_ARRAY(1, 1000))"
    revoked, kept = stream("reader"), stream("owner")
    session = json.loads(curl(f"{API}/databases/game/sessions", *bearer("root"), "-d{}")[1])["name"]
    tls = ssl.create_default_context(cafile=folders["root"] / "ca.crt")
    rest = HTTPSConnection("localhost", 9020, context=tls)
    token = {"authorization": "Bearer token-of-reader"}
    rest.request("POST", f"/v1/{session}:executeStreamingSql", json.dumps({"sql": sql}), token)
    answer = rest.getresponse()

    (tmp_path / "access.json").write_text(json.dumps(GRANTS[:3]))
    server.wait_for(lambda: "are in effect" in server.log.read_text())
    with pytest.raises(exceptions.Unauthenticated):
        list(revoked)
    assert json.load(answer)[-1]["error"]["status"] == "UNAUTHENTICATED"
    assert sum(1 for _ in kept) == 999


def test_the_shell_takes_a_token_or_a_certificate(toji, folders, tmp_path):
    (tmp_path / "token").write_text("token-of-reader\n")
    sql = [toji, "sql", "--ca", folders["root"] / "ca.crt", "-e", "SELECT 6 * 7"]
    assert "42" in output([*sql, "--token-file", tmp_path / "token"])
    assert "42" in output([*sql, *certificate(folders["writer"])])
    with pytest.raises(RuntimeError, match="a client certificate or a token"):
        output(sql)
    (tmp_path / "token").write_text("\n")
    with pytest.raises(RuntimeError, match="does not hold one token"):
        output([*sql, "--token-file", tmp_path / "token"])
