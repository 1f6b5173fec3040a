"""The base class of every policy, and the record of where a loaded policy came from."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from adv_policies.games.protocol import Array, Bools, GameSpec, Rows
from adv_policies.games.spaces import MASK_KEY, ActionSpace, Space, flatten_batch, is_single, keys, map_leaves
from adv_policies.policies.options import PolicyOptions
from adv_policies.runs.errors import UserError

type Sampler = np.random.Generator | None
"""The generator to sample actions with. `None` asks for the mean or the likeliest action."""
type Decision = tuple[Array, Array]
"""A batch of actions, and the policy's memory after them."""


@dataclass(frozen=True)
class Source:
    """What a policy was loaded from, so that a file can name it."""

    name: str
    seat: int
    options: PolicyOptions
    checksum: Callable[[], str]
    file: Path | None = None
    given: Any = None
    """The user's code, as the object or the `module:attribute` that they gave."""

    @property
    def is_code(self) -> bool:
        return self.given is not None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


@dataclass(frozen=True)
class Origin:
    """The record of where a loaded policy came from, and of the game and seat that it fits."""

    name: str
    game: str | None = None
    """`game` and `seat` say what the policy was made for. `game` is `None` if it fits wherever its spaces do."""
    seat: int = 0
    checksum: str | None = None
    """The checksum tells two policies of one name apart, so that a run is not resumed with a different policy."""
    is_adversary: bool = False
    normal_opponent: str | None = None
    """The name of the zoo policy that this policy was trained against."""
    statistics: str | None = None
    """The source of an SB3 model's `VecNormalize` statistics."""
    may_lack_statistics: bool = False
    """Whether the model plays without statistics, although it may have been trained with them."""
    wrappers: Mapping[str, Any] = field(default_factory=dict)
    """The `frame_stack` and `action_scaling` that the policy plays with, if any."""
    agents: tuple[str, ...] = ()
    """The seats of an external game that the policy was trained in."""
    source: Source | None = field(default=None, compare=False)

    def check_seats(self, game: GameSpec, seats: Sequence[int]) -> None:
        """Refuses seats that the policy was not trained in, unless this game's agents have other names altogether."""
        untrained = [game.seats[seat] for seat in seats if game.seats[seat] not in self.agents]
        if untrained and self.agents and set(self.agents) <= set(game.seats):
            raise UserError(
                f"{self.name} plays {' and '.join(self.agents)}, and is wanted as {untrained[0]}. victim_seat and "
                "others set the seats."
            )

    def check_fits(self, game: GameSpec, seat: int) -> None:
        if self.game not in (None, game.name):
            raise UserError(f"{self.name} is a policy for {self.game}, not for {game.name}.")
        if self.game and self.seat != seat and not game.symmetric:
            trained, wanted = game.seats[self.seat], game.seats[seat]
            raise UserError(
                f"{self.name} plays the {trained}, and is wanted as the {wanted}. victim_seat sets the seats."
            )


class Policy(ABC):
    """Plays one seat in many rows of a game at once.

    A subclass writes `decide`, which is given its memory and returns the next. `act` keeps that memory for each row,
    and `predict` hands it to the caller, as Stable-Baselines3 does.
    """

    sampling_is_ours = True
    """Whether setting `deterministic` has any effect on this policy."""
    takes_wrapper_keys = False
    """Whether the policy's reader has just applied `statistics`, `frame_stack` and the other wrapper options."""

    def __init__(
        self, observation_space: Space, action_space: ActionSpace, memory_size: int = 0, deterministic: bool = False
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.memory_size = memory_size
        self.origin = Origin(type(self).__name__)
        self.deterministic = deterministic
        """Whether the policy takes its mean action by default. Otherwise it samples."""
        self._memory = self._blank_memory(0)
        self._random = np.random.default_rng()

    @abstractmethod
    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        """Returns the actions and the next memory, for a batch of flat observations.

        The memory is zero when an episode starts. If `random` is `None`, the action is the mean or the likeliest.
        """

    def seed(self, seed: int | None) -> None:
        self._random = np.random.default_rng(seed)

    def fresh_copy(self) -> Self:
        """Returns a copy that shares the weights, and has its own memory and random generator."""
        other = copy.copy(self)
        other._memory, other._random = self._blank_memory(0), np.random.default_rng()
        return other

    def reset(self, rows: Rows) -> None:
        """Clears the memory of the rows in which an episode is about to start."""
        missing = int(rows.max(initial=-1)) + 1 - len(self._memory)
        if missing > 0:
            self._memory = np.concatenate([self._memory, self._blank_memory(missing)])
        self._memory[rows] = 0

    def act(self, observations: Array, rows: Rows, legal: Bools | None = None) -> Array:
        random = None if self.deterministic else self._random
        actions, self._memory[rows] = self.decide(observations, self._memory[rows], legal, random)
        return actions

    def deciding(self, rows: Rows) -> Rows:
        """Returns the rows in which the next `act` will use the observation, and not repeat an action."""
        return rows

    def note_results(self, rows: Rows, won: Bools) -> None:  # noqa: B027
        """Receives, during training, whether the policy won the episodes that have ended in `rows`."""

    def face(self, victim: Policy) -> None:  # noqa: B027
        """Receives the victim that this policy now attacks, for attacks that follow the victim's gradient."""

    def predict(
        self,
        observation: Any,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool | None = None,
        action_masks: Array | None = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """Acts on one observation or a batch. Pass the state back at the next step: it holds the policy's memory."""
        space = self.observation_space
        single = is_single(space, observation)
        batch = map_leaves(lambda x: np.asarray(x)[None], observation, space) if single else observation
        observations = flatten_batch(space, batch)
        if action_masks is None and MASK_KEY in keys(space):
            action_masks = observation[MASK_KEY]
        legal = None if action_masks is None else np.reshape(action_masks, (len(observations), -1)).astype(bool)
        memory = self._blank_memory(len(observations)) if state is None else state[0][0].copy()
        if len(memory) != len(observations):
            raise ValueError(f"The state is for {len(memory)} observations, and there are {len(observations)}.")
        if episode_start is not None:
            memory[np.atleast_1d(episode_start).astype(bool)] = 0
        if deterministic is None:
            deterministic = self.deterministic
        actions, memory = self.decide(observations, memory, legal, None if deterministic else self._random)
        return actions[0] if single else actions, (memory[None],) if self.memory_size else None

    def _blank_memory(self, rows: int) -> Array:
        return np.zeros((rows, self.memory_size), dtype=np.float32)
