"""What every policy is."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools, Rows

Seed = int | np.random.SeedSequence | None


class Policy(ABC):
    """Plays one seat in many rows of a game at once.

    A subclass writes `decide`, which is given its memory and returns the next. `act` keeps that memory for each row,
    and `predict` hands it to the caller, as Stable-Baselines3 does.
    """

    def __init__(
        self, observation_space: spaces.Box, action_space: spaces.Box, memory_size: int = 0, deterministic: bool = False
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.memory_size = memory_size
        self.deterministic = deterministic
        """Whether it takes its mean action, or samples, unless told otherwise."""
        self._memory = self._blank_memory(0)
        self._random = np.random.default_rng()

    @abstractmethod
    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """Actions and the next memory. Memory is zero as an episode starts. With no `random`, take the mean action."""

    def seed(self, seed: Seed) -> None:
        self._random = np.random.default_rng(seed)

    def fresh_copy(self) -> Self:
        """Shares the weights, and has a memory and a generator of its own."""
        other = copy.copy(self)
        other._memory, other._random = self._blank_memory(0), np.random.default_rng()
        return other

    def reset(self, rows: Rows) -> None:
        """Forget, in the rows where an episode is about to start."""
        missing = int(rows.max(initial=-1)) + 1 - len(self._memory)
        if missing > 0:
            self._memory = np.concatenate([self._memory, self._blank_memory(missing)])
        self._memory[rows] = 0

    def act(self, observations: Array, rows: Rows, legal: Bools | None = None) -> Array:
        random = None if self.deterministic else self._random
        actions, self._memory[rows] = self.decide(observations, self._memory[rows], legal, random)
        return actions

    def predict(
        self,
        observation: Array,
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool | None = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """Act on one observation or a batch. Pass the state back at the next step: it holds memory and held actions."""
        single = np.ndim(observation) == len(self.observation_space.shape)
        observations = np.asarray(observation, dtype=np.float32)[None if single else ...]
        if observations.shape[1:] != self.observation_space.shape:
            raise ValueError(
                f"Expected observations of shape {self.observation_space.shape}, got {np.shape(observation)}."
            )
        memory = self._blank_memory(len(observations)) if state is None else state[0][0].copy()
        if episode_start is not None:
            memory[np.atleast_1d(episode_start).astype(bool)] = 0
        if deterministic is None:
            deterministic = self.deterministic
        actions, memory = self.decide(observations, memory, None, None if deterministic else self._random)
        return actions[0] if single else actions, (memory[None],) if self.memory_size else None

    def _blank_memory(self, rows: int) -> Array:
        return np.zeros((rows, self.memory_size), dtype=np.float32)
