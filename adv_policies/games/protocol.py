"""What every game is: a batch of copies, stepped and reset by row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from adv_policies.runs.errors import UserError

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Rows = NDArray[np.intp]
"""Which copies of the game a call is about: distinct, in rising order. Arrays in that call have one entry for each."""

NOBODY = -1
"""The winner of a tie, of a diverged episode, and of one that is still going."""


@dataclass(frozen=True)
class GameSpec:
    """What a policy must know of a game. The tuples have one entry for each seat."""

    name: str
    seats: tuple[str, ...]
    observation_spaces: tuple[spaces.Box, ...]
    action_spaces: tuple[spaces.Box, ...]
    usual_victim: int = 0
    symmetric: bool = False
    """Whether a policy for one seat can play in any other."""

    def seat_number(self, seat: int | str | None) -> int:
        """The number of a seat given by number or name. `None` is the usual victim's."""
        if seat is None:
            return self.usual_victim
        for number, name in enumerate(self.seats):
            if str(seat) in (str(number), name):
                return number
        choices = ", ".join(f"{number} ({name})" for number, name in enumerate(self.seats))
        raise UserError(f"{self.name} has no seat {seat!r}. Its seats are {choices}.")

    def checked_actions(self, seat: int, actions: ArrayLike, rows: int) -> Array:
        found, expected = np.asarray(actions), (rows, *self.action_spaces[seat].shape)
        if found.shape != expected:
            raise ValueError(f"The {self.seats[seat]}'s actions must have shape {expected}, not {found.shape}.")
        return found


class Step(NamedTuple):
    """What one action led to, for each row that was stepped."""

    rewards: Array
    """(rows, seats)."""
    winner: Array
    """A seat's number, or `NOBODY`."""
    terminated: Bools
    """The rules ended the episode."""
    truncated: Bools
    """The episode was cut off where the rules would have let it go on."""
    diverged: Bools
    """The simulation broke down. The episode is over, pays nothing and is nobody's win."""

    @property
    def tied(self) -> Bools:
        return np.asarray(self.terminated & (self.winner == NOBODY))

    @property
    def done(self) -> Bools:
        return self.terminated | self.truncated | self.diverged


class Game(ABC):
    """`size` independent copies of a game. A row is reset before its first step and after its last."""

    spec: GameSpec
    size: int

    @abstractmethod
    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        """Start an episode in each row. How it starts depends on its seed alone."""

    @abstractmethod
    def observe(self, seat: int, rows: Rows) -> Array:
        """What `seat` sees: (rows, *observation shape)."""

    @abstractmethod
    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        """Advance by one action. `actions[seat]` has an entry for each of `rows` in which that seat is acting."""

    def acting(self, seat: int, rows: Rows) -> Bools:
        """Where `seat` acts now. False when it is another's turn, or when the seat has left the episode."""
        return np.ones(len(rows), dtype=bool)

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        """Which discrete actions `seat` may take: (rows, actions). `None` allows its whole action space."""
        return None
