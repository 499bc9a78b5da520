"""`toji start`, with Google's unmodified Python client."""

import itertools
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core import exceptions
from google.cloud.spanner_v1 import KeySet

import game as example
from harness.play import under_play
from harness.process import Process, answers, output, until

ADDRESS = "127.0.0.1:9010"


def wait_until_ready(server):
    server.wait_for(lambda: answers("http://127.0.0.1:9020/readyz"))


@pytest.fixture
def server(toji, tmp_path):
    command = [toji, "start", "--demo", "--data-dir", tmp_path / "data"]
    with Process(command, tmp_path / "toji.log") as server:
        server.wait_for(lambda: f"SPANNER_EMULATOR_HOST={ADDRESS}" in server.log.read_text())
        wait_until_ready(server)
        yield server
    print(server.log.read_text())


@pytest.fixture
def game(server, connect):
    return connect(ADDRESS)


def test_the_client_creates_an_instance_and_the_games_database(game):
    database = game.database
    assert database.name == "projects/example/instances/arcade/databases/game"
    database.reload()
    created = [re.match(r"CREATE \w+ (\w+)", ddl)[1] for ddl in database.ddl_statements]
    assert sorted(created) == ["ItemQuantity", "Items", "ItemsById", "Spells", "Users"]


def test_writes_by_mutation_and_dml_are_read_by_key_range_and_index(game):
    game.sign_up(42, "Mio")
    sql = "UPDATE Items SET Quantity = Quantity * 10 WHERE UserId = @user AND ItemName = 'Potion'"
    assert game.execute(sql, user=42) == 1
    assert (game.name_of(42), game.name_of(43)) == ("Mio", None)
    assert game.inventory(42) == ["arrow-42", "potion-42", "sword-42"]
    assert game.stacks_of_at_least(42, 5) == [["arrow-42", 20], ["potion-42", 50]]
    assert game.owners_of("sword-42") == [42]

    game.hand_over("arrow-42", 7)
    assert game.owners_of("arrow-42") == [7]
    assert game.stacks_of_at_least(42, 5) == [["potion-42", 50]]
    assert sorted(game.stacks_of_at_least(7, 20)) == [["arrow-42", 20], ["arrow-7", 20]]


def test_users_items_and_spells_join(game):
    assert game.learn(3, "Heal") == 1
    pairs = itertools.product(["Player 3"], ["Arrow", "Potion", "Sword"], ["Fire", "Heal"])
    assert game.enchantments(3) == list(map(list, pairs))


def test_a_delete_cascades(game):
    assert game.retire(2) == 1
    assert game.inventory(2) == game.owners_of("sword-2") == game.stacks_of_at_least(2, 0) == []
    assert game.query("SELECT SpellId FROM Spells WHERE UserId = 2") == []
    assert len(game.inventory(1)) == len(game.inventory(3)) == 3


def test_an_orphan_is_refused(game):
    with pytest.raises(exceptions.NotFound, match=r"(?i)parent"):
        game.learn(99, "Fire")
    with pytest.raises(exceptions.NotFound, match=r"(?i)parent"):
        game.hand_over("sword-1", 99)
    assert game.owners_of("sword-1") == [1]


def test_a_search_finds_each_item_once_while_many_threads_hand_them_over(game):
    with under_play(game, threads=16):
        pass
    assert len(game.search()) == 30


def test_every_acknowledged_commit_survives_kill_9(game, server, connect):
    acknowledged, users, killed = [], itertools.count(100), threading.Event()

    def sign_up():
        while not killed.is_set():
            game.sign_up(user := next(users), "Late")
            acknowledged.append(user)

    # The commits that the kill interrupts are sent again by the client, and must apply once.
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(sign_up) for _ in range(8)]
        try:
            until(lambda: len(acknowledged) > 200, "commits")
            server.child.kill()
            server.child.wait()
        finally:
            killed.set()
        server.start()
        wait_until_ready(server)
    assert [writer.exception() for writer in writers] == [None] * 8

    game = connect(ADDRESS)
    stored = game.query("SELECT UserId FROM Users WHERE UserId >= 100 ORDER BY UserId")
    assert stored == [[user] for user in sorted(acknowledged)]
    indexed = game.read("Items", ["ItemId"], KeySet(all_=True), index="ItemsById")
    assert len(indexed) == 3 * (10 + len(acknowledged))


def test_a_second_server_on_the_same_folder_is_refused(game, server):
    other_ports = ["--listen=127.0.0.1:9011", "--http-listen=127.0.0.1:9021"]
    second = subprocess.run(
        [*server.command, *other_ports], capture_output=True, text=True, timeout=60, check=False
    )
    assert second.returncode == 1
    assert "another Toji server is using it" in second.stderr
    assert game.name_of(1) == "Player 1"


def test_the_demo_has_the_games_rows_and_the_workloads_run(server, toji, monkeypatch):
    monkeypatch.setenv("SPANNER_EMULATOR_HOST", ADDRESS)
    demo = example.Game(example.Client(project="default").instance("default").database("game"))
    assert demo.query("SELECT COUNT(*) FROM Items") == [[500]]

    for flags, operations in [
        (["game"], {"hand-over", "inventory"}),
        (["kv", "--rows=500"], {"read", "upsert"}),
        (["kv", "--rows=500", "--read-by=key"], {"read", "upsert"}),
    ]:
        lines = output([toji, "workload", *flags, "--seconds=2", "--json"]).splitlines()
        report = json.loads(lines[-1])
        assert operations <= report["results"].keys()
        assert report["checked"]
    assert "every item exactly once" in output([sys.executable, example.__file__, "--seconds=1"])


def test_it_is_for_this_machine_unless_told_otherwise(server, toji, tmp_path):
    with pytest.raises(RuntimeError, match="needs a certificate for TLS; pass --insecure"):
        output([toji, "start", f"--data-dir={tmp_path}/other", "--listen=0.0.0.0:9011"])

    # A page that has pointed its own name at loopback sends no Origin with a GET.
    url = "http://127.0.0.1:9020/v1/projects/default/instances/default/databases"
    curl = ["curl", "-sS", "--noproxy", "*", url]
    assert "databases/game" in output(curl)
    assert "PERMISSION_DENIED" in output([*curl, "--header", "Host: rebound.example:9020"])


def test_a_clone_goes_back_to_before_a_mistake_and_a_backup_restores(server, toji):
    def sql(database, statement):
        return output(
            [toji, "sql", "--database", database, "--format=csv", "-e", statement]
        ).split()

    count = "SELECT COUNT(*) AS n FROM Items"
    before = sql("game", "SELECT CURRENT_TIMESTAMP() AS now")[1]
    sql("game", "DELETE FROM Users WHERE UserId > 10")
    output([toji, "clone", "game", "before", "--at", before])
    output([toji, "backup", "create", "--database=game", "after"])
    output([toji, "restore", "after", "restored"])
    assert (sql("before", count), sql("restored", count)) == (["n", "500"], ["n", "50"])

    def listed():
        return [line.split()[:2] for line in output([toji, "backup", "list"]).splitlines()[1:]]

    assert listed() == [["after", "game"]]
    output([toji, "backup", "delete", "after"])
    assert listed() == []
