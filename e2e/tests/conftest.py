import os
from contextlib import ExitStack
from pathlib import Path

import pytest

import game


@pytest.fixture(scope="session")
def toji():
    return Path(os.environ["TOJI_PROGRAMS"], "toji")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(monkeypatch):
    """Opens the game at an address."""

    def connect(address, database="game"):
        monkeypatch.setenv("SPANNER_EMULATOR_HOST", address)
        return game.new_game(database)

    return connect
