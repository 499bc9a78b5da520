"""Plays the game with Google's client until it is killed, and prints all that it is told.

    python -m harness.players RUN SECRET ENDPOINT...

It is a process of its own because that client can wait out an outage for ever. Each endpoint gets
one player, and the first also gets the searches. An empty SECRET means no TLS.
"""

import json
import os
import random
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from google.cloud.spanner_v1 import COMMIT_TIMESTAMP, Client
from google.cloud.spanner_v1.database import Database
from google.cloud.spanner_v1.transaction import Transaction

import game

from .replay import Anomaly, State

DATABASE = "recorded"
PLAYERS = 10
#: Each hand-over adds a row, which settles the outcomes that its client never learned.
RECEIPTS = """CREATE TABLE IF NOT EXISTS Receipts (
  Attempt STRING(MAX), Committed TIMESTAMP OPTIONS (allow_commit_timestamp = true),
) PRIMARY KEY(Attempt)"""
ITEMS = "SELECT ItemId, UserId, UsageCount FROM Items"
PAUSE_SECONDS = 0.05


def connect(endpoint: str, secret: str) -> Client:
    if secret:
        return game.secure_client(endpoint, Path(secret))
    options = {"api_endpoint": endpoint}
    return Client(client_options=options, instance_type="omni", use_plain_text=True)


def micros(time: datetime) -> int:
    return (time - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def state_of(rows: Iterable[game.Row]) -> State:
    state: State = {}
    for item, *rest in rows:
        if state.setdefault(item, rest) is not rest:
            raise Anomaly(f"{item} was found twice")
    return state


def tell(**event: Any) -> None:
    # One write, so that a kill leaves whole lines.
    os.write(sys.stdout.fileno(), f"{json.dumps(event)}\n".encode())


def hand_over(database: Database, run: str, client: int) -> None:
    item = f"{random.choice(list(game.STARTING_ITEMS)).lower()}-{random.randint(1, PLAYERS)}"
    receiver, began = random.randint(1, PLAYERS), time.monotonic()
    names: list[str] = []

    def attempt(transaction: Transaction) -> Transaction:
        if names:
            tell(kind="aborted", name=names[-1])
        found = game.move(transaction, item, receiver)
        names.append(name := f"{run}-{uuid.uuid4().hex[:12]}")
        transaction.insert("Receipts", ["Attempt", "Committed"], [[name, COMMIT_TIMESTAMP]])
        what = {"item": item, "found": found, "receiver": receiver}
        tell(kind="attempt", name=name, client=client, began=began, **what)
        return transaction

    timestamp = micros(database.run_in_transaction(attempt).committed)
    tell(kind="committed", name=names[-1], ended=time.monotonic(), timestamp=timestamp)


def search(database: Database) -> None:
    began = time.monotonic()
    with database.snapshot() as snapshot:
        rows = snapshot.execute_sql(ITEMS)
        found = state_of(rows)
    timestamp = micros(rows.metadata.transaction.read_timestamp)
    tell(kind="search", began=began, ended=time.monotonic(), timestamp=timestamp, found=found)


def repeat(action: Callable[[], None], pause: float) -> None:
    while True:
        try:
            action()
        except Exception as error:
            tell(kind="error", name=type(error).__name__, text=str(error))
        time.sleep(pause)


def main(run: str, secret: str, *endpoints: str) -> None:
    opened = [connect(each, secret).instance("default").database(DATABASE) for each in endpoints]
    for client, database in enumerate(opened):
        player = partial(hand_over, database, run, client)
        threading.Thread(target=repeat, args=[player, PAUSE_SECONDS]).start()
    repeat(partial(search, opened[0]), 4 * PAUSE_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
