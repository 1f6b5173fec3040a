"""The interface of every game: a batch of independent copies, called rows. Each player's position is a seat."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adv_policies.games.spaces import ActionSpace, Space, shape
from adv_policies.games.spaces import Array as Array
from adv_policies.runs.errors import UserError

Bools = NDArray[np.bool_]
Rows = NDArray[np.intp]
"""The indices of the copies that a call concerns, distinct and rising. The call's arrays have an entry for each."""

NOBODY = -1
"""This value stands for the winner of a tie, of a diverged episode, and of an unfinished episode."""


@dataclass(frozen=True)
class GameSpec:
    """The seats, spaces and conventions of a game. Each tuple has one entry for each seat."""

    name: str
    seats: tuple[str, ...]
    observation_spaces: tuple[Space, ...]
    action_spaces: tuple[ActionSpace, ...]
    usual_victim: int = 0
    symmetric: bool = False
    """Whether a policy for one seat can play in any other."""
    frames_per_second: float = 10
    """The frame rate of a video of an external game, which has one frame for each step."""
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
        """Returns the number of a seat that is given by name or by number. `None` means the usual victim's seat."""
        if seat is None:
            return self.usual_victim
        numbers = [str(number) for number in range(len(self.seats))]
        for names in (self.seats, numbers):
            if str(seat) in names:
                return names.index(str(seat))
        choices = ", ".join(f"{number} ({name})" for number, name in enumerate(self.seats))
        raise UserError(f"{self.name} has no seat {seat!r}. Its seats are {choices}.")

    def with_actions(self, seats: Sequence[int], space: ActionSpace) -> GameSpec:
        """Returns the same game, in which these seats act in another space."""
        return replace(self, action_spaces=tuple(space if n in seats else x for n, x in enumerate(self.action_spaces)))

    def checked_actions(self, seat: int, actions: ArrayLike, rows: int) -> Array:
        found, expected = np.asarray(actions), (rows, *shape(self.action_spaces[seat]))
        if found.shape != expected:
            raise ValueError(f"The {self.seats[seat]}'s actions must have shape {expected}, not {found.shape}.")
        return found


class Step(NamedTuple):
    """The result of one step, for each row that was stepped."""

    rewards: Array
    """The rewards have shape (rows, seats)."""
    winner: Array
    """The winner is a seat's number, or `NOBODY`."""
    terminated: Bools
    """The rules ended the episode."""
    truncated: Bools
    """The episode was cut off where the rules would have let it go on."""
    diverged: Bools
    """The simulation broke down. The episode is over, pays nothing and is nobody's win."""
    failed: Bools | None = None
    """The victim has failed in the episode that ends here. This is `None` if the game has no failure rule."""
    fouled: Bools | None = None
    """The adversary has fouled in the episode that ends here, so nobody wins. This is `None` with no foul rule."""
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
        """Returns a step of an external game. The referee later names the winner, from the rewards or from `failed`."""
        never = np.zeros(len(rewards), dtype=bool)
        cut_off = never if truncated is None else truncated & ~terminated
        return cls(rewards, np.full(len(rewards), NOBODY), terminated, cut_off, never, failed, fouled)

    def only(self, index: int) -> Step:
        return Step._make(None if values is None else values[[index]] for values in self)

    @property
    def fair(self) -> Bools:
        """Returns whether each episode has ended without a foul or a divergence."""
        ended = self.terminated | self.truncated
        return ended if self.fouled is None else ended & ~self.fouled

    @property
    def tied(self) -> Bools:
        return np.asarray(self.fair & (self.winner == NOBODY))

    @property
    def done(self) -> Bools:
        return self.terminated | self.truncated | self.diverged


class Game(ABC):
    """A batch of `size` independent copies of a game. A row is reset before its first step and after its last."""

    spec: GameSpec
    size: int

    @abstractmethod
    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        """Starts an episode in each row. The initial state depends only on the row's seed."""

    @abstractmethod
    def observe(self, seat: int, rows: Rows) -> Array:
        """Returns the latest observations of `seat`, each flattened as by `gymnasium.spaces.flatten`."""

    @abstractmethod
    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        """Advances by one step. `actions[seat]` has an entry for each of `rows` in which that seat is acting."""

    def acting(self, seat: int, rows: Rows) -> Bools:
        """Returns whether `seat` acts now. A seat does not act on another's turn, or after leaving the episode."""
        return np.ones(len(rows), dtype=bool)

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        """Returns the action masks of `seat`, with shape (rows, actions), or `None` if every action is legal."""
        return None

    def cut_off(self, seat: int, rows: Rows) -> Bools | None:
        """Returns whether `seat` was truncated in each ended episode, or `None` if all seats end together."""
        return None

    def render(self, row: int) -> Array | None:
        """Returns an RGB image of one row as (height, width, 3) bytes, or `None` if the game cannot be drawn."""
        return None
