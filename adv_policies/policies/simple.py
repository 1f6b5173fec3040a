"""The two baselines that need no training."""

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import best_choices, bounded, random_actions
from adv_policies.policies.policy import Decision, Policy, Sampler


class Zero(Policy):
    """Applies no torque, or takes the first legal choice."""

    sampling_is_ours = False

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        space, rows = self.action_space, len(observations)
        if isinstance(space, spaces.Box):
            return bounded(space, np.zeros((rows, *space.shape))), memory
        return best_choices(space, np.zeros((rows, spaces.flatdim(space))), legal), memory


class Random(Policy):
    """Draws each action uniformly. It samples even when asked for its mean action, which would equal `Zero`'s."""

    sampling_is_ours = False

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        return random_actions(self.action_space, len(observations), legal, random or self._random), memory
