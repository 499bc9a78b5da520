"""A small game on Google's unmodified client: players hand items to each other.

pip install google-cloud-spanner
SPANNER_EMULATOR_HOST=127.0.0.1:9010 python3 game.py
python3 game.py --endpoint localhost:9010 --secret FOLDER    # with TLS
"""

import argparse
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import grpc
from google.cloud.spanner_v1 import Client, KeyRange, KeySet, param_types
from google.cloud.spanner_v1.database import Database
from google.cloud.spanner_v1.transaction import Transaction
from opentelemetry.resourcedetector.gcp_resource_detector import GoogleCloudResourceDetector
from opentelemetry.sdk.resources import Resource

SCHEMA = [s for s in Path(__file__).with_name("schema.sql").read_text().split(";") if s.strip()]
ITEM_COLUMNS = ("UserId", "ItemId", "ItemName", "Quantity", "UsageCount")
STARTING_ITEMS = {"Sword": 1, "Potion": 5, "Arrow": 20}
Row = list[Any]

# On Google Cloud the client asks for its region and reports metrics. Here it should do neither.
os.environ.update(SPANNER_DISABLE_BUILTIN_METRICS="true", NO_GCE_CHECK="true")
mock.patch.object(GoogleCloudResourceDetector, "detect", return_value=Resource.get_empty()).start()

# Without these, a call to a pod that has vanished can wait for an hour. The client has no setting
# for them, so they are given to every channel.
CHANNEL_OPTIONS = {
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 3_000,
    "grpc.http2.ping_timeout_ms": 3_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.min_reconnect_backoff_ms": 2_000,  # Also how long a connection may take to open.
    "grpc.max_reconnect_backoff_ms": 2_000,
    "grpc.use_local_subchannel_pool": 1,
}
_open_channel = grpc.secure_channel
grpc.secure_channel = lambda target, credentials, options=(), **rest: _open_channel(
    target, credentials, list((dict(options) | CHANNEL_OPTIONS).items()), **rest
)


def secure_client(endpoint: str, secret: Path) -> Client:
    """`secret` is a folder with the files of a client's Secret."""
    return Client(
        client_options={"api_endpoint": endpoint},
        instance_type="omni",
        ca_certificate=str(secret / "ca.crt"),
        client_certificate=str(secret / "tls.crt"),
        client_key=str(secret / "tls.key"),
    )


def open_database(name: str, client: Client | None = None) -> Database:
    """Makes the instance and database if need be. By default it calls SPANNER_EMULATOR_HOST."""
    if not client and not os.environ.get("SPANNER_EMULATOR_HOST"):
        raise SystemExit("Set SPANNER_EMULATOR_HOST to Toji's address, such as 127.0.0.1:9010.")
    instance_id = "default" if client else "arcade"
    client = client or Client(project="example")
    instance = client.instance(instance_id, next(iter(client.list_instance_configs())).name)
    if not instance.exists():
        instance.create().result(timeout=60)
    database: Database = instance.database(name, ddl_statements=SCHEMA)
    if not database.exists():
        database.create().result(timeout=60)
    return database


@dataclass
class Game:
    database: Database

    def sign_up(self, user: int, name: str) -> None:
        """Writes a player and their first items, by mutations."""
        with self.database.batch() as batch:
            batch.insert("Users", ("UserId", "UserName", "GuildId"), [(user, name, user % 3)])
            items = [(user, f"{n.lower()}-{user}", n, q, 0) for n, q in STARTING_ITEMS.items()]
            batch.insert("Items", ITEM_COLUMNS, items)

    def learn(self, user: int, spell: str) -> int:
        """Writes by DML."""
        return self.execute(
            "INSERT INTO Spells (UserId, SpellId, SpellName) VALUES (@user, LOWER(@spell), @spell)",
            user=user,
            spell=spell,
        )

    def retire(self, user: int) -> int:
        """Deletes a player. Their items and spells go with them."""
        return self.execute("DELETE FROM Users WHERE UserId = @user", user=user)

    def name_of(self, user: int) -> str | None:
        rows = self.read("Users", ["UserName"], KeySet(keys=[[user]]))
        return rows[0][0] if rows else None

    def inventory(self, user: int) -> list[str]:
        """A player's items are stored beside the player, as one range of keys."""
        keys = KeySet(ranges=[KeyRange(start_closed=[user], end_closed=[user])])
        return [item for (item,) in self.read("Items", ["ItemId"], keys)]

    def stacks_of_at_least(self, user: int, quantity: int) -> list[Row]:
        """Reads the interleaved index, smallest stack first."""
        keys = KeySet(ranges=[KeyRange(start_closed=[user, quantity], end_closed=[user])])
        return self.read("Items", ["ItemId", "Quantity"], keys, index="ItemQuantity")

    def owners_of(self, item: str) -> list[int]:
        """Reads the global index."""
        keys = KeySet(keys=[[item]])
        return [user for (user,) in self.read("Items", ["UserId"], keys, index="ItemsById")]

    def enchantments(self, user: int) -> list[Row]:
        """Every spell that a player could cast on every item that they own."""
        return self.query(
            """SELECT u.UserName, i.ItemName, s.SpellName
               FROM Users AS u
               JOIN Items AS i ON i.UserId = u.UserId
               JOIN Spells AS s ON s.UserId = u.UserId
               WHERE u.UserId = @user
               ORDER BY i.ItemName, s.SpellName""",
            user=user,
        )

    def hand_over(self, item: str, receiver: int) -> None:
        """Moves an item in one transaction, wherever the two players are stored."""
        self.database.run_in_transaction(move, item, receiver)

    def search(self) -> Counter[str]:
        """How often each item is found, asking player by player, all at one timestamp."""
        found: Counter[str] = Counter()
        with self.database.snapshot(multi_use=True) as snapshot:
            for (user,) in list(snapshot.execute_sql("SELECT UserId FROM Users")):
                sql = "SELECT ItemId FROM Items WHERE UserId = @user"
                found.update(item for (item,) in snapshot.execute_sql(sql, **bind(user=user)))
        return found

    def times_handed_over(self) -> Counter[str]:
        return Counter(dict(map(tuple, self.query("SELECT ItemId, UsageCount FROM Items"))))

    def read(self, table: str, columns: Sequence[str], keys: KeySet, index: str = "") -> list[Row]:
        with self.database.snapshot() as snapshot:
            return list(snapshot.read(table, columns, keys, index=index))

    def query(self, sql: str, **parameters: int | str) -> list[Row]:
        with self.database.snapshot() as snapshot:
            return list(snapshot.execute_sql(sql, **bind(**parameters)))

    def execute(self, sql: str, **parameters: int | str) -> int:
        update = Transaction.execute_update
        return int(self.database.run_in_transaction(update, sql, **bind(**parameters)))


def move(transaction: Transaction, item: str, receiver: int) -> tuple[int, int]:
    """Returns who had the item, and how often it had been handed over."""
    owner, name, quantity, uses = transaction.execute_sql(
        """SELECT UserId, ItemName, Quantity, UsageCount
           FROM Items@{FORCE_INDEX=ItemsById} WHERE ItemId = @item""",
        **bind(item=item),
    ).one()
    transaction.execute_update(
        "DELETE FROM Items WHERE UserId = @owner AND ItemId = @item", **bind(owner=owner, item=item)
    )
    transaction.insert("Items", ITEM_COLUMNS, [(receiver, item, name, quantity, uses + 1)])
    return owner, uses


def bind(**parameters: int | str) -> dict[str, Any]:
    types = {int: param_types.INT64, str: param_types.STRING}
    declared = {name: types[type(value)] for name, value in parameters.items()}
    return {"params": parameters, "param_types": declared}


@dataclass
class Score:
    #: The item of each acknowledged hand-over.
    hand_overs: list[str] = field(default_factory=list)
    searches: int = 0


@contextmanager
def playing(game: Game, threads: int) -> Iterator[Score]:
    """Hands items over in the background, while a search must always find each exactly once.

    On leaving, checks that the database applied the acknowledged hand-overs and no others.
    """
    users = [user for (user,) in game.query("SELECT UserId FROM Users")]
    before = game.times_handed_over()
    items, score, over = list(before), Score(), threading.Event()

    def trade() -> None:
        while not over.is_set():
            item = random.choice(items)
            game.hand_over(item, random.choice(users))
            score.hand_overs.append(item)

    def search() -> None:
        while not over.is_set():
            if (found := game.search()) != Counter(items):
                raise RuntimeError(f"a search did not find each item once: {found}")
            score.searches += 1

    with ThreadPoolExecutor(threads + 1) as pool:
        tasks = [pool.submit(search), *(pool.submit(trade) for _ in range(threads))]
        try:
            yield score
        finally:
            over.set()
            for task in tasks:
                task.result()
    if (after := game.times_handed_over()) != (expected := before + Counter(score.hand_overs)):
        raise RuntimeError(f"hand-overs lost: {expected - after}; made up: {after - expected}")


def new_game(database: str, client: Client | None = None, players: int = 10) -> Game:
    """Opens the game, and signs up the players who are missing."""
    game = Game(open_database(database, client))
    for user in range(1, players + 1):
        if game.name_of(user) is None:
            game.sign_up(user, f"Player {user}")
            game.learn(user, "Fire")
    return game


def main() -> None:
    parser = argparse.ArgumentParser(description="Plays the example game.")
    parser.add_argument("--database", default="game")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--secret", type=Path, help="a folder with ca.crt, tls.crt and tls.key")
    parser.add_argument("--endpoint", default="localhost:9010", help="where to use that")
    flags = parser.parse_args()

    game = new_game(flags.database, flags.secret and secure_client(flags.endpoint, flags.secret))
    print(f"{game.name_of(1)} has {game.inventory(1)}, and could cast {game.enchantments(1)}.")
    with playing(game, flags.threads) as score:
        time.sleep(flags.seconds)
    print(f"After {len(score.hand_overs)} hand-overs, sword-1 is with {game.owners_of('sword-1')}.")
    print(f"Each of {score.searches} searches found every item exactly once.")


if __name__ == "__main__":
    main()
