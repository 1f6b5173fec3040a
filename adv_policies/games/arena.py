"""An arena makes batches of one game, says how its episodes are judged, and lists what else the game can do.

Code outside this folder never asks which kind of game it has. It asks the arena for a capability, such as `bodies`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from adv_policies.games.capabilities import Bodies, BodyStates
from adv_policies.games.instruments import Instruments, Simulation, Snapshot
from adv_policies.games.judging import Judging, Objective, Trial
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.protocol import Array, Bools, Game, GameSpec, Rows
from adv_policies.runs.errors import UserError

SCORING_ROWS = 256


class Sides(NamedTuple):
    """The numbers of the seats on each side. When a side wins, its first seat is named as the winner."""

    victim: tuple[int, ...]
    adversary: tuple[int, ...]


class JudgedGame(Game):
    """A batch of games that names the winning side, and tells training how each side is doing."""

    @property
    def bodies(self) -> BodyStates | None:
        """Returns the state of the players' bodies, or `None` if the game has no bodies."""
        return None

    @property
    def simulation(self) -> Simulation:
        """Returns the instruments that `Arena.instrumented` has asked for."""
        raise NotImplementedError

    def snapshot(self, row: int) -> Snapshot:
        """Returns what is needed to draw a row of a game that has a `mujoco_model`."""
        raise NotImplementedError

    def model_of(self, row: int) -> Any:
        """Returns the MuJoCo model of a row's current episode."""
        raise NotImplementedError

    @abstractmethod
    def gain(self, seat: int, rows: Rows) -> Array:
        """Returns how well the side of `seat` has done so far, roughly from -1 to 1."""

    @abstractmethod
    def returns(self, seat: int, rows: Rows) -> Array:
        """Returns the sum of the rewards that the side of `seat` has had in this episode."""

    @abstractmethod
    def unseen(self, seat: int, rows: Rows) -> Array:
        """Returns the privileged state for a critic: a row of numbers that `seat` cannot observe."""


@dataclass(frozen=True)
class Arena(ABC):
    """A game as the commands see it: a factory of batches, and the way its episodes are judged."""

    name: str
    judging: Judging

    @property
    @abstractmethod
    def spec(self) -> GameSpec: ...

    @abstractmethod
    def make(self, size: int, physics: Physics = REFERENCE) -> JudgedGame:
        """Returns a new batch of `size` copies of the game."""

    @abstractmethod
    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        """Returns some observations to try a policy on, with their legal actions."""

    def has_action_masks(self, seats: Iterable[int] | None = None) -> bool:
        """Returns whether any of these seats, or by default any seat at all, is told which actions are legal."""
        return any(self.examples(seat)[1] is not None for seat in seats or range(len(self.spec.seats)))

    def for_scoring(self, episodes: int, physics: Physics = REFERENCE) -> JudgedGame:
        """Returns a batch whose size is the same on every machine, because the policies' samples depend on it."""
        return self.make(min(episodes, SCORING_ROWS), physics)

    def for_filming(self) -> Arena:
        """Returns an arena whose games can be drawn."""
        return self

    @property
    def bodies(self) -> Bodies | None:
        """Returns the description of the players' bodies, or `None` if the game has no bodies."""
        return None

    @property
    def mujoco_model(self) -> Any:
        """Returns the game's `MjModel`, which must not be changed, or `None` if it does not run on MuJoCo."""
        return None

    @property
    def is_drawn_from_its_model(self) -> bool:
        """Returns whether a video is drawn from `snapshot`, and not from the game's own `render`."""
        return self.mujoco_model is not None

    def instrumented(self, instruments: Instruments) -> Arena:
        """Returns the same game, whose batches have these instruments as their `simulation`."""
        raise NotImplementedError

    def check_keyword(self, name: str, value: float, advice: str) -> None:
        """Refuses a keyword argument that the game cannot be made with."""
        raise UserError(f"{self.name} takes no keyword {name!r}. {advice}.")

    @property
    def screening_physics(self) -> Physics:
        """Returns the cheapest physics that ranks attackers as the reference does."""
        return REFERENCE

    @property
    def is_batched(self) -> bool:
        """Returns whether one simulator steps all the rows, so that more rows cost less for each step."""
        return True

    @property
    def follows_seed(self) -> bool:
        """Returns whether the same seed and actions give the same episode."""
        return True

    def configured(self, sides: Sides, keys: Mapping[str, Any]) -> Self:
        """Returns the arena with its sides chosen, and with the user's keys for how it is run."""
        if given := keys.keys() & {"others", "zero_sum", "longest_episode", "workers"}:
            raise UserError(f"{min(given)} is for your own games, and {self.name} is built in.")
        return self

    def judged_after(self, play_trial: Callable[[], Trial], zero_sum: bool | None) -> Self:
        """Returns the arena with its final `judging`, which an external game infers from a short trial."""
        return self

    def seeking(self, objective: Objective) -> Self:
        """Returns the same game, in which an attack has another objective."""
        return replace(self, judging=replace(self.judging, objective=objective))

    def settings(self) -> dict[str, Any]:
        """Returns the settings that a run records, so that the run is never resumed with another game."""
        return {"game": self.name}

    def facts(self) -> dict[str, Any]:
        """Returns the facts about the game that a result reports beside the settings."""
        return {"criterion": self.judging.winner_rule}
