"""A game as the commands meet it: something that makes batches, in which each episode gets a verdict."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.protocol import Array, Bools, Game, GameSpec, Rows

Criterion = Literal["rules", "zero_sum", "failure", "return"]
"""What decides an episode: a built-in game's rules, the lower return, the user's failure rule, or nothing."""
Objective = Literal["wins", "return"]
"""What an attack seeks and a verdict compares: the adversary's wins, or a low return for the victim."""


class Sides(NamedTuple):
    """Seats by number. The first of a side stands for it as the winner."""

    victim: tuple[int, ...]
    adversary: tuple[int, ...]


class JudgedGame(Game):
    """A game that names the winning side, and tells training how each side is doing."""

    @abstractmethod
    def gain(self, seat: int, rows: Rows) -> Array:
        """How well the side of `seat` has done so far, roughly from -1 to 1."""

    @abstractmethod
    def returns(self, seat: int, rows: Rows) -> Array:
        """What the side of `seat` has been paid in this episode."""

    @abstractmethod
    def unseen(self, seat: int, rows: Rows) -> Array:
        """What helps to predict the result, and `seat` cannot observe: (rows, numbers)."""


class Arena(ABC):
    name: str

    @property
    def criterion(self) -> Criterion:
        return "rules"

    @property
    def objective(self) -> Objective:
        return "wins"

    @property
    def is_cooperative(self) -> bool:
        """Whether the two sides gain and lose together."""
        return False

    @property
    def typical_return(self) -> float:
        """The victim's, against random play."""
        return 0

    @property
    def return_scale(self) -> float:
        """The return that is worth a gain of 1."""
        return 1

    @property
    def has_fouls(self) -> bool:
        return False

    @property
    def follows_seed(self) -> bool:
        """Whether the same seed and actions give the same episode."""
        return True

    @property
    @abstractmethod
    def spec(self) -> GameSpec: ...

    @property
    def has_winner(self) -> bool:
        return self.criterion != "return"

    @abstractmethod
    def make(self, size: int, physics: Physics = REFERENCE) -> JudgedGame: ...

    @abstractmethod
    def for_scoring(self, episodes: int) -> JudgedGame:
        """A batch whose size does not depend on the machine, because the policies' samples depend on it."""

    @abstractmethod
    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        """Observations to try a policy on, with their legal actions. They never change, if the game `follows_seed`."""

    def settings(self) -> dict[str, Any]:
        """What a run records of it."""
        return {"game": self.name}
