"""Gives a policy memory by showing it its last few observations and actions, which is far cheaper than an LSTM."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import ActionSpace, Space, flatten_batch
from adv_policies.policies.policy import Decision, Policy, Sampler


@dataclass(frozen=True)
class Window:
    """The layout of the memory: for each of the last `length` decisions, latest first, its observation and action."""

    length: int
    columns: Array
    """The entries of the observation that are kept."""
    action_space: ActionSpace

    @cached_property
    def size(self) -> int:
        return self.length * (len(self.columns) + spaces.flatdim(self.action_space))

    def extended(self, observation_space: Space) -> spaces.Box:
        """Returns the space of a flat observation followed by the memory."""
        return spaces.Box(-np.inf, np.inf, (spaces.flatdim(observation_space) + self.size,))

    def after(self, memory: Array, observations: Array, actions: Array) -> Array:
        latest = observations[:, self.columns], flatten_batch(self.action_space, actions)
        return np.concatenate([*latest, memory], axis=1, dtype=np.float32)[:, : self.size]


def without_window(policy: Policy) -> tuple[Policy, Window | None]:
    return (policy.inner, policy.window) if isinstance(policy, Windowed) else (policy, None)


class Windowed(Policy):
    """Shows the inner policy, which has no memory of its own, each observation followed by the window."""

    def __init__(self, inner: Policy, window: Window, observation_space: Space) -> None:
        super().__init__(observation_space, inner.action_space, window.size, inner.deterministic)
        self.inner, self.window = inner, window

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        actions, _ = self.inner.decide(np.concatenate([observations, memory], axis=1), memory[:, :0], legal, random)
        return actions, self.window.after(memory, observations, actions)
