"""Corrects a competent policy with a small learned network, as in residual policy learning (Silver et al., 2018).

The policy underneath, called the base, is only queried. A correction of continuous actions scales them, adds an offset,
and may shift what the base observes. A correction of discrete actions either replaces the base's choice or keeps it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import ActionSpace, bounded, choices, shape
from adv_policies.policies.policy import Decision, Policy, Sampler
from adv_policies.policies.wrappers import ActionRepeat


@dataclass(frozen=True)
class Correction:
    """Says what each entry of a learned decision does to the base. Only `base` matters if actions are discrete."""

    base: Policy
    offsets: Array
    """The change in each entry of the action when its entry of the decision is 1."""
    gain: float
    """The share by which the base's action grows when the next entry of the decision is 1."""
    shifts: Array
    """For each further entry of the decision, the change in the base's flat observation when that entry is 1."""

    @cached_property
    def decision_space(self) -> ActionSpace:
        """A discrete decision has one more value than the action, the last, which keeps the base's choice."""
        space = self.base.action_space
        if isinstance(space, spaces.Box):
            return spaces.Box(-1, 1, (len(self.offsets) + 1 + len(self.shifts),))
        if isinstance(space, spaces.Discrete):
            return spaces.Discrete(space.n + 1, start=space.start)
        return spaces.MultiDiscrete(space.nvec + 1, start=space.start)

    def legal_decisions(self, legal: Bools | None) -> Bools | None:
        return None if legal is None else np.insert(legal, choices(self.base.action_space)[0].cumsum(), True, axis=1)


def followed(observations: Array, decisions: Array) -> Array:
    """Returns what a correction's follower observes."""
    return np.concatenate([observations, decisions.reshape(len(observations), -1)], axis=1, dtype=observations.dtype)


class Follower(Policy):
    """Plays the corrected action. It observes the game's observation, followed by the decision."""

    def __init__(self, correction: Correction) -> None:
        self._correction, base = correction, correction.base
        super().__init__(base.observation_space, base.action_space, base.memory_size)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        correction, base, space = self._correction, self._correction.base, self.action_space
        width, sampler = math.prod(shape(correction.decision_space)), None if base.deterministic else random
        seen, decisions = observations[:, :-width], observations[:, -width:]
        if not isinstance(space, spaces.Box):
            proposed, memory = base.decide(seen, memory, legal, sampler)
            decisions, keep = decisions.reshape(proposed.shape), np.sum(choices(space), axis=0)
            return bounded(space, np.where(decisions == keep, proposed, decisions)), memory
        offsets, gains, shifts = np.split(decisions, np.add(len(correction.offsets), [0, 1]), axis=1)
        proposed, memory = base.decide(seen + shifts @ correction.shifts, memory, legal, sampler)
        actions = proposed.reshape(offsets.shape) * (1 + gains * correction.gain) + offsets * correction.offsets
        return bounded(space, actions.reshape(proposed.shape)), memory


class Corrected(Policy):
    """A base policy together with the network that corrects it."""

    def __init__(self, correction: Correction, network: ActionRepeat) -> None:
        self.correction, self.network, self._follower = correction, network, Follower(correction)
        base, memory_size = correction.base, network.memory_size + self._follower.memory_size
        super().__init__(
            base.observation_space, base.action_space, memory_size, network.deterministic and base.deterministic
        )

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        network_memory, base_memory = np.split(memory, [self.network.memory_size], axis=1)
        sampler = None if self.network.deterministic else random
        allowed = self.correction.legal_decisions(legal)
        decisions, network_memory = self.network.decide(observations, network_memory, allowed, sampler)
        seen = followed(observations, decisions)
        actions, base_memory = self._follower.decide(seen, base_memory, legal, random or self._random)
        return actions, np.concatenate([network_memory, base_memory], axis=1)
