"""Checks a history of the game by replaying it in the order of its timestamps.

If that explains all that every client read, and never contradicts the order in which calls ended
and began, then the history is strictly serializable.
"""

import math
from dataclasses import dataclass

#: Each item's owner, and how often it has been handed over.
State = dict[str, list[int]]


class Anomaly(Exception):
    pass


@dataclass
class Attempt:
    """One run of a hand-over's transaction, as far as its commit. Times are the client's."""

    name: str
    client: int
    began: float
    item: str
    found: list[int]
    receiver: int
    #: The client was told so, and ran the transaction again.
    aborted: bool = False
    #: These are known only of a commit that was acknowledged.
    ended: float = math.inf
    timestamp: int | None = None


@dataclass
class Search:
    began: float
    ended: float
    timestamp: int
    found: State


@dataclass
class Record:
    before: State
    attempts: list[Attempt]
    searches: list[Search]
    #: What the database holds in the end: each applied attempt's commit timestamp, and the items.
    applied: dict[str, int]
    after: State


def check(record: Record, horizon: float = math.inf) -> None:
    """With a horizon, exactly the commits up to that timestamp must be there."""
    _check_outcomes(record, horizon)
    applied = record.applied
    steps: list[tuple[int, Attempt | Search]]
    steps = [(applied[each.name], each) for each in record.attempts if each.name in applied]
    steps += [(each.timestamp, each) for each in record.searches if each.timestamp <= horizon]
    steps.sort(key=lambda step: (step[0], isinstance(step[1], Search), step[1].began))

    state, last_to_begin = dict(record.before), -math.inf
    for timestamp, step in steps:
        if step.ended < last_to_begin:
            raise Anomaly(f"{step} had ended before a call with an earlier timestamp began")
        last_to_begin = max(last_to_begin, step.began)
        expected = state if isinstance(step, Search) else state[step.item]
        if step.found != expected:
            raise Anomaly(f"at {timestamp}, {step} should have read {expected}")
        if isinstance(step, Attempt):
            state[step.item] = [step.receiver, step.found[1] + 1]
    if state != record.after:
        raise Anomaly(f"the items should end as {state}, and are {record.after}")


def _check_outcomes(record: Record, horizon: float) -> None:
    possible = {each.name for each in record.attempts if not each.aborted}
    for name, timestamp in record.applied.items():
        if name not in possible:
            raise Anomaly(f"{name} was applied, but was aborted or never sent")
        if timestamp > horizon:
            raise Anomaly(f"{name} was applied, but is after {horizon}")
    for each in record.attempts:
        is_owed = each.timestamp is not None and each.timestamp <= horizon
        if is_owed and record.applied.get(each.name) != each.timestamp:
            raise Anomaly(f"{each} was acknowledged, and is lost or has another timestamp")
