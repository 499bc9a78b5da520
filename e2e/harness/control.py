"""Calls to a pod with nothing but curl and the standard library: REST, and the control service."""

import json
import subprocess
from http.client import HTTPConnection
from typing import Any


def post(connection: HTTPConnection, path: str, body: object) -> Any:
    headers = {"Content-Type": "application/json"}
    connection.request("POST", f"/v1/{path}", json.dumps(body).encode(), headers)
    response = connection.getresponse()
    answer = json.load(response)
    if response.status != 200:
        raise RuntimeError(answer["error"]["status"], answer["error"]["message"])
    return answer


class Session:
    """A session on one database, over one HTTP connection."""

    def __init__(self, host: str, database: str) -> None:
        self.connection = HTTPConnection(host, 9020, timeout=300)
        self.database = f"projects/default/instances/default/databases/{database}"
        self.name = self.post(f"{self.database}/sessions", {})["name"]

    def post(self, path: str, body: object) -> Any:
        return post(self.connection, path, body)

    def query(self, sql: str) -> list[list[Any]]:
        return list(self.post(f"{self.name}:executeSql", {"sql": sql}).get("rows", []))

    def upsert(self, table: str, row: dict[str, str]) -> None:
        write = {"table": table, "columns": list(row), "values": [list(row.values())]}
        once: dict[str, object] = {"singleUseTransaction": {"readWrite": {}}}
        self.post(f"{self.name}:commit", once | {"mutations": [{"insertOrUpdate": write}]})


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def control(host: str, method: str, *fields: int | bytes) -> None:
    """Calls `toji.v1.Control`, with a message's fields in order."""
    message = b"".join(
        bytes([number << 3]) + _varint(field)
        if isinstance(field, int)
        else bytes([number << 3 | 2]) + _varint(len(field)) + field
        for number, field in enumerate(fields, start=1)
    )
    curl = ["curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge", "--dump-header", "-"]
    request = ["--header", "content-type: application/grpc", "--data-binary", "@-"]
    url = f"http://{host}:9030/toji.v1.Control/{method}"
    frame = len(message).to_bytes(5) + message
    answer = subprocess.run([*curl, *request, url], input=frame, capture_output=True, check=True)
    if b"grpc-status: 0" not in answer.stdout:
        raise RuntimeError(f"{method} failed: {answer.stdout!r}")
