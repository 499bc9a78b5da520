"""The example game as a background load, for a test to disturb."""

from collections.abc import Iterator
from contextlib import contextmanager

from game import Game, Score, playing

from .process import until


def _goes_on(score: Score) -> None:
    hand_overs, searches = len(score.hand_overs) + 30, score.searches + 2
    until(lambda: len(score.hand_overs) > hand_overs and score.searches > searches, "more play")


@contextmanager
def under_play(game: Game, threads: int = 4) -> Iterator[None]:
    """The game makes progress before and after the block, meets no error and loses nothing."""
    with playing(game, threads) as score:
        _goes_on(score)
        yield
        _goes_on(score)
