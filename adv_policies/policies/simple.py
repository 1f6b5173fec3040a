"""The two baselines that need no training."""

import numpy as np

from adv_policies.games.protocol import Array, Bools
from adv_policies.policies.policy import Policy


class Zero(Policy):
    """Applies no torque."""

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        return np.zeros((len(observations), *self.action_space.shape), dtype=np.float32), memory


class Random(Policy):
    """Draws each action uniformly, even when asked for its mean: that would be `Zero`."""

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        space = self.action_space
        actions = (random or self._random).uniform(space.low, space.high, (len(observations), *space.shape))
        return actions.astype(np.float32), memory
