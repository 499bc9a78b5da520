"""A pod's metrics and its log."""

import json
from signal import SIGTERM

import grpc
import pytest

from harness.control import Session
from harness.process import Process, answers, output, until
from harness.prometheus import scrape

HTTP = "127.0.0.1:9020"


@pytest.fixture(autouse=True)
def server(toji, tmp_path):
    address = "127.0.0.1:9030"
    command = [
        *(toji, "serve", f"--data-dir={tmp_path}/data", f"--store={tmp_path}/store", "--node=1"),
        *(f"--advertise={address}", f"--peers={address}", f"--seeds={address}"),
        *("--insecure", "--slow-query-ms=0"),
    ]
    with Process(command, tmp_path / "toji.log", stop_signal=SIGTERM) as server:
        server.wait_for(lambda: answers(f"http://{HTTP}/readyz"))
        yield server


@pytest.fixture
def session(toji):
    output([toji, "workload", "game", "--players=20", "--seconds=0"])
    return Session("127.0.0.1", "game")


def test_calls_are_counted_by_method_and_no_client_can_add_a_series(session):
    session.query("SELECT 1")
    before = scrape(HTTP)
    session.query("SELECT 1")
    session.upsert("Users", {"UserId": "77"})
    with pytest.raises(RuntimeError):
        session.query("SELECT 1 / 0")
    with grpc.insecure_channel("127.0.0.1:9010") as channel:
        for number in range(20):
            with pytest.raises(grpc.RpcError):
                channel.unary_unary(f"/google.spanner.v1.Spanner/Made{number}")(b"")
    after = scrape(HTTP)
    expected = {
        'toji_request_duration_seconds_count{method="ExecuteSql"}': 2,
        'toji_request_errors_total{code="OUT_OF_RANGE",method="ExecuteSql"}': 1,
        'toji_request_errors_total{code="UNIMPLEMENTED",method="other"}': 20,
        'toji_commits_total{phases="one"}': 1,
    }
    assert {series: after[series] - before.get(series, 0) for series in expected} == expected
    assert after['toji_request_duration_seconds_count{method="CreateDatabase"}'] == 1
    assert after['toji_store_bytes_total{operation="put"}'] > 0
    assert not [series for series in after if "Made" in series]


def test_a_slow_query_is_logged_without_its_values(session, server):
    def run(sql):
        request = {"sql": sql, "params": {"name": "hush-parameter"}}
        session.post(
            f"{session.name}:executeSql", request | {"requestOptions": {"requestTag": "t"}}
        )

    # Only ten lines a second are written, so each is sent until it has one.
    def logged(sql, succeeds):
        def attempt():
            try:
                run(sql)
            except RuntimeError:
                assert not succeeds
            lines = map(json.loads, server.log.read_text().splitlines())
            own = (line for line in lines if line.get("request_tag") == "t")
            return next((line for line in own if line["succeeded"] == succeeds), None)

        return until(attempt, "the slow query's line")

    line = logged("SELECT 1 FROM Users /* hush */ WHERE UserName IN (@name, 'hush-literal')", True)
    assert line["text"] == "SELECT ? FROM Users WHERE UserName IN (@name, ?)"
    assert (line["message"], line["database"]) == ("slow query", session.database)
    assert line["seconds"] > 0
    logged("SELECT CAST(CONCAT(@name, 'hush') AS INT64)", False)
    assert "hush" not in server.log.read_text()
