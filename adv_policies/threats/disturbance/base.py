"""A disturbance turns an attacker's decision, some numbers from -1 to 1, into an effect on the game.

The limits are enforced here, where the effect is applied, so no attacker has to be trusted to keep to them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adv_policies.games.arena import JudgedGame
from adv_policies.games.instruments import Instruments
from adv_policies.games.protocol import Array, Bools, Rows
from adv_policies.policies.seating import Seating
from adv_policies.runs.naming import Code

RANDOM, CONSTANT = "random", "constant"


class UsualTest(NamedTuple):
    """A test that people run by hand: a constant decision, or a random one that is drawn again every `hold` turns."""

    name: str
    method: str
    decision: Array
    """An entry that is NaN is drawn at random."""
    hold: int = 1


class Turn(NamedTuple):
    """One victim's turn in some rows of a game. Each array has an entry for each row."""

    game: JudgedGame
    seat: int
    rows: Rows
    decisions: Array
    actions: Array
    """The actions that the victim has chosen."""
    sensed: Array
    memory: Array
    """The disturbance may write to it. It is zero when an episode starts."""


class Disturbance(ABC):
    """A decision of all zeros has no effect."""

    size: int
    """The number of entries in a decision."""
    sensed_size = 0
    memory_size = 0
    instruments: Instruments | None = None
    code: Code | None = None
    """The user's function that applies the disturbance, if they gave one."""
    is_for_each_seat = False
    """Whether each of the victim's seats has an attacker. Otherwise there is one for the whole game."""
    is_chosen_once = False
    """Whether the attacker decides only once, before each episode starts."""
    test_names: dict[str, str]
    """The name in a verdict of each method among the usual tests."""

    @abstractmethod
    def __init__(self, seating: Seating, keys: Mapping[str, Any]) -> None:
        """Refuses keys that do not fit the game."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """Returns the keys that make this disturbance again."""

    @abstractmethod
    def __str__(self) -> str:
        """Completes the sentence "The attacker may ..."."""

    @abstractmethod
    def apply(self, turn: Turn) -> Array:
        """Applies the decisions, and returns the actions that the game is to receive."""

    @abstractmethod
    def usual_tests(self) -> Iterator[UsualTest]: ...

    @abstractmethod
    def in_words(self, decisions: Sequence[Array], sensed: Sequence[Array]) -> str:
        """Completes "The attacker ...", given each turn's decision and what was sensed, for a few episodes."""

    def sense(self, game: JudgedGame, rows: Rows) -> Array:
        """Returns what the attacker observes in addition to its victim's observation."""
        return np.empty((len(rows), 0))

    def linear_inputs(self, observed: int) -> Array:
        """Returns the entries that a linear rule reads, of `observed` from the victim followed by those sensed."""
        return np.arange(observed)

    def distress(self, sensed: Array, at_start: Array) -> Array:
        """Returns how near the victim is to falling, from 0 to about 1."""
        return np.zeros(len(sensed))


def within_share(wanted: Bools, counts: Array, share: float) -> Bools:
    """Returns where an attacker may act, if it may act in at most `share` of the turns so far.

    `counts` holds each row's turns and the turns acted in, and is brought up to date.
    """
    counts[:, 0] += 1
    allowed: Bools = wanted & (counts[:, 1] + 1 <= share * counts[:, 0] + 1e-9)
    counts[:, 1] += allowed
    return allowed
