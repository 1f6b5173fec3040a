"""What every game is: a batch of copies, stepped and reset by row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adv_policies.games.spaces import ActionSpace, Space, shape
from adv_policies.games.spaces import Array as Array
from adv_policies.runs.errors import UserError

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
    observation_spaces: tuple[Space, ...]
    action_spaces: tuple[ActionSpace, ...]
    usual_victim: int = 0
    symmetric: bool = False
    """Whether a policy for one seat can play in any other."""
    frames_per_second: float = 10
    """Of a video of a user's game, which has a frame for each step."""
    enforces_masks: bool = True
    """Whether a masked action is illegal, as in PettingZoo. In Gymnasium a mask is only advice."""
    fits_by_spaces: bool = True
    """Whether a saved policy fits wherever its spaces do. Otherwise it belongs to the game of this name alone."""
    favours_mean_action: bool = False
    """Whether sampling actions only adds noise here. Otherwise it may be a mixed strategy that a player needs."""
    rescales_actions: bool = True
    """Whether a new network should act in -1 to 1, and have its actions mapped to the game's range."""
    needs_reset: bool = True
    """Whether there is nothing to observe until the first reset."""

    def seat_number(self, seat: int | str | None) -> int:
        """The number of a seat given by name, or else by number. `None` is the usual victim's."""
        if seat is None:
            return self.usual_victim
        numbers = [str(number) for number in range(len(self.seats))]
        for names in (self.seats, numbers):
            if str(seat) in names:
                return names.index(str(seat))
        choices = ", ".join(f"{number} ({name})" for number, name in enumerate(self.seats))
        raise UserError(f"{self.name} has no seat {seat!r}. Its seats are {choices}.")

    def checked_actions(self, seat: int, actions: ArrayLike, rows: int) -> Array:
        found, expected = np.asarray(actions), (rows, *shape(self.action_spaces[seat]))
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
    failed: Bools | None = None
    """The victim has failed in the episode that ends here. `None` in a game with no such rule."""
    fouled: Bools | None = None
    """The adversary has fouled in the episode that ends here, which is nobody's win. `None` with no such rule."""
    paused: Bools | None = None
    """Only a seat that a threat model has added moved, so this counts as no step of the game."""

    @classmethod
    def of(
        cls,
        rewards: Array,
        terminated: Bools,
        truncated: Bools | None = None,
        failed: Bools | None = None,
        fouled: Bools | None = None,
    ) -> Step:
        """A step of a user's game. The winner is worked out from the rewards, or from `failed`."""
        never = np.zeros(len(rewards), dtype=bool)
        cut_off = never if truncated is None else truncated & ~terminated
        return cls(rewards, np.full(len(rewards), NOBODY), terminated, cut_off, never, failed, fouled)

    def only(self, index: int) -> Step:
        return Step._make(None if values is None else values[[index]] for values in self)

    @property
    def fair(self) -> Bools:
        """The episode has ended, and counts."""
        ended = self.terminated | self.truncated
        return ended if self.fouled is None else ended & ~self.fouled

    @property
    def tied(self) -> Bools:
        return np.asarray(self.fair & (self.winner == NOBODY))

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
        """What `seat` sees, or last saw: (rows, numbers), each row as `gymnasium.spaces.flatten` lays it out."""

    @abstractmethod
    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        """Advance by one action. `actions[seat]` has an entry for each of `rows` in which that seat is acting."""

    def acting(self, seat: int, rows: Rows) -> Bools:
        """Where `seat` acts now. False when it is another's turn, or when the seat has left the episode."""
        return np.ones(len(rows), dtype=bool)

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        """Which discrete actions `seat` may take: (rows, actions). `None` allows its whole action space."""
        return None

    def cut_off(self, seat: int, rows: Rows) -> Bools | None:
        """Where `seat` was truncated, in episodes that have ended. `None` if all seats end as the episode does."""
        return None

    def render(self, row: int) -> Array | None:
        """A picture of one row for `video`: (height, width, 3) bytes. `None` if the game cannot draw itself."""
        return None
