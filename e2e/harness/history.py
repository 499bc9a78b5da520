"""The game as a load that goes on through outages, with all that its clients saw checked."""

import itertools
import json
import math
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from google.cloud.spanner_admin_database_v1 import AddSplitPointsRequest, SplitPoints

import game

from . import players, replay
from .process import E2E, until

#: What the client raises when it has retried for long enough.
OUTAGES = {"Aborted", "DeadlineExceeded", "RetryError", "ServiceUnavailable"}


@dataclass
class History:
    #: One for each player. The first is also where the outcome is read.
    endpoints: list[str]
    folder: Path
    #: Gives a folder with a client's Secret, which an instance that is made again does not keep.
    secret: Callable[[], Path | str] = str
    run: str = field(default_factory=lambda: uuid.uuid4().hex[:8])

    @contextmanager
    def playing(self) -> Iterator[Self]:
        secret = str(self.secret())
        client = players.connect(self.endpoints[0], secret)
        opened = game.new_game(players.DATABASE, client, players.PLAYERS)
        opened.database.update_ddl([players.RECEIPTS]).result(timeout=60)
        # A split for each player, so that every node has some and a resize has many to move.
        keys = [SplitPoints.Key(key_parts=[str(user)]) for user in range(1, players.PLAYERS + 1)]
        points = [SplitPoints(table="Users", keys=keys)]
        request = AddSplitPointsRequest(database=opened.database.name, split_points=points)
        client.database_admin_api.add_split_points(request)
        self.before = players.state_of(opened.query(players.ITEMS))
        # Tests find the players' pod by its connections.
        for api in (
            opened.database.spanner_api,
            client.database_admin_api,
            client.instance_admin_api,
        ):
            api.transport.close()

        command = [sys.executable, "-m", "harness.players", self.run, secret, *self.endpoints]
        env = os.environ | {"PYTHONPATH": f"{E2E}:{E2E}/examples/game"}
        with (
            (self.folder / self.run).open("a") as log,
            subprocess.Popen(command, stdout=log, env=env) as child,
        ):
            try:
                self.goes_on()
                yield self
            finally:
                child.kill()

    def events(self, kind: str) -> list[Any]:
        lines = (self.folder / self.run).read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event.pop("kind") == kind]

    def attempts(self) -> list[replay.Attempt]:
        ends = {each["name"]: each for each in self.events("committed")}
        ends |= {each["name"]: {"aborted": True} for each in self.events("aborted")}
        begun = self.events("attempt")
        return [replay.Attempt(**each | ends.get(each["name"], {})) for each in begun]

    def _acknowledged(self) -> list[list[float]]:
        """For each player, when its commits were."""
        done = [each for each in self.attempts() if each.timestamp]
        clients = range(len(self.endpoints))
        return [[each.ended for each in done if each.client == client] for client in clients]

    def goes_on(self) -> None:
        now = time.monotonic()
        until(
            lambda: all(sum(at > now for at in own) >= 5 for own in self._acknowledged()),
            "every player to make some commits",
        )

    def longest_pauses(self, since: float) -> list[float]:
        """For each player, the most seconds between two commits, with its own pause."""
        pairs = map(itertools.pairwise, self._acknowledged())
        return [round(max(b - a for a, b in own if b > since), 2) for own in pairs]

    def record(self) -> replay.Record:
        client = players.connect(self.endpoints[0], str(self.secret()))
        receipts = "SELECT Attempt, Committed FROM Receipts WHERE STARTS_WITH(Attempt, @run)"
        database = client.instance("default").database(players.DATABASE)
        with database.snapshot(multi_use=True) as snapshot:
            after = players.state_of(snapshot.execute_sql(players.ITEMS))
            indexed = snapshot.execute_sql(players.ITEMS + "@{FORCE_INDEX=ItemsById}")
            if players.state_of(indexed) != after:
                raise replay.Anomaly("the index does not agree with its table")
            rows = snapshot.execute_sql(receipts, **game.bind(run=self.run))
            applied = {name: players.micros(at) for name, at in rows}
        database.spanner_api.transport.close()
        searches = [replay.Search(**each) for each in self.events("search")]
        return replay.Record(self.before, self.attempts(), searches, applied, after)

    def check(self, horizon: float = math.inf, errors: set[str] | None = None) -> None:
        """Comes after the play. `errors` are those that may have got past the client's retries."""
        for error in self.events("error"):
            if error["name"] not in (errors or ()):
                raise RuntimeError(f"a client met {error}")
        record = self.record()
        replay.check(record, horizon)
        counts = len(record.applied), len(record.searches), len(self.events("error"))
        print("Checked {} commits and {} searches, with {} errors".format(*counts))
