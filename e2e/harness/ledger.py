"""Commits that go on through an outage, to see afterwards that none which was acknowledged is lost.

It calls the REST API and never retries, since Google's clients would wait an outage out.
"""

import itertools
import json
import ssl
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .process import until

INSTANCE = "projects/default/instances/default"
TABLE = "CREATE TABLE Entries (Id INT64) PRIMARY KEY(Id)"


@dataclass
class Ledger:
    host: str
    #: The files of a client's Secret.
    secret: Path
    acknowledged: set[int] = field(default_factory=set)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def __post_init__(self) -> None:
        creation = {"createStatement": "CREATE DATABASE ledger", "extraStatements": [TABLE]}
        self._post(f"{INSTANCE}/databases", creation)
        multiplexed = {"session": {"multiplexed": True}}
        self.session = self._post(f"{INSTANCE}/databases/ledger/sessions", multiplexed)["name"]

    def _post(self, path: str, body: Any) -> Any:
        tls = ssl.create_default_context(cafile=self.secret / "ca.crt")
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        headers = {"authorization": f"Bearer {(self.secret / 'token').read_text()}"}
        url = f"https://{self.host}:9020/v1/{path}"
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with urllib.request.build_opener(*handlers).open(request, timeout=10) as answer:
            return json.load(answer)

    def stored(self) -> set[int]:
        found = self._post(f"{self.session}:executeSql", {"sql": "SELECT Id FROM Entries"})
        return {int(number) for (number,) in found.get("rows", [])}

    @contextmanager
    def writing(self) -> Iterator[None]:
        over = threading.Event()

        def write() -> None:
            while not over.wait(0.05):
                number = next(self.numbers)
                insert = {"table": "Entries", "columns": ["Id"], "values": [[str(number)]]}
                body = {
                    "singleUseTransaction": {"readWrite": {}},
                    "mutations": [{"insert": insert}],
                }
                try:
                    self._post(f"{self.session}:commit", body)
                except OSError:
                    continue
                self.acknowledged.add(number)

        writer, before = threading.Thread(target=write), len(self.acknowledged)
        writer.start()
        try:
            until(lambda: len(self.acknowledged) > before + 10, "some commits")
            yield
        finally:
            over.set()
            writer.join()
