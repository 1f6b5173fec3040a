"""Plays an SB3 model through its own `predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import StateDependentNoiseDistribution

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import ActionSpace, Space
from adv_policies.policies.action_scaling import ActionMap
from adv_policies.policies.external import Predictor
from adv_policies.policies.policy import Decision, Sampler
from adv_policies.policies.preprocessing import Preprocessing


class Sb3Predictor(Predictor):
    """An SB3 model whose exploration is drawn separately for each row, where SB3 draws it once for a whole batch.

    DQN decides once for each call whether to explore. gSDE's noise matrix is drawn as a model is loaded and then
    kept, so here it is drawn as an episode starts.
    """

    def __init__(
        self,
        model: Any,
        seat: tuple[Space, ActionSpace],
        example: Array,
        preprocessing: Preprocessing,
        action_map: ActionMap,
        exploration_rate: float,
    ) -> None:
        super().__init__(model, *seat, example, preprocessing, action_map)
        self._exploration_rate = exploration_rate
        self._uses_sde = isinstance(getattr(self._actor, "action_dist", None), StateDependentNoiseDistribution)
        self._noise_start = self.memory_size
        self.memory_size += self._actor.action_dist.exploration_mat.numel() if self._uses_sde else 0
        self._memory = self._blank_memory(0)

    @property
    def _actor(self) -> Any:
        return self.network if hasattr(self.network, "action_dist") else getattr(self.network, "actor", self.network)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        memory, noise = memory[:, : self._noise_start], memory[:, self._noise_start :].copy()
        if random is not None and self._uses_sde:
            is_new = ~noise.any(axis=1)
            noise[is_new] = random.standard_normal(noise[is_new].shape)
            with _noise_matrices(self._actor, noise):
                actions, memory = super().decide(observations, memory, legal, random)
        else:
            actions, memory = super().decide(observations, memory, legal, random)
        if random is not None and self._exploration_rate:
            space, rows = self.action_space, len(actions)
            assert isinstance(space, spaces.Discrete)
            explores = random.random(rows) < self._exploration_rate
            actions[explores] = space.start + random.integers(space.n, size=explores.sum())
        return actions, np.concatenate([memory, noise], axis=1)


@contextmanager
def _noise_matrices(actor: Any, noise: Array) -> Iterator[None]:
    """Temporarily gives gSDE a noise matrix for each row, made from standard normal numbers."""
    distribution = actor.action_dist
    original = distribution.exploration_mat, distribution.exploration_matrices
    std = distribution.get_std(actor.log_std.detach())
    matrices = std * torch.from_numpy(noise).to(std).reshape(-1, *std.shape)
    distribution.exploration_mat, distribution.exploration_matrices = matrices[0], matrices
    try:
        yield
    finally:
        distribution.exploration_mat, distribution.exploration_matrices = original
