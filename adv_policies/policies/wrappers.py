"""Policies that wrap another policy, to hide some of its observations or to repeat and limit its actions."""

import math
from collections.abc import Callable

import numpy as np

from adv_policies.games.protocol import Array, Bools, Rows
from adv_policies.games.spaces import bounded, shape
from adv_policies.policies.actuation import NO_LIMITS, ActionLimits, Servo
from adv_policies.policies.policy import Decision, Policy, Sampler


class MaskedEntries(Policy):
    """Shows the inner policy observations whose given entries are replaced by those that `mask` returns."""

    def __init__(self, inner: Policy, mask: Callable[[Array], Array], entries: Array) -> None:
        super().__init__(inner.observation_space, inner.action_space, inner.memory_size, inner.deterministic)
        self.inner, self.mask, self._entries = inner, mask, entries

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        seen = observations.copy()
        seen[:, self._entries] = self.mask(observations)[:, self._entries]
        return self.inner.decide(seen, memory, legal, random)


class FrozenEntries(Policy):
    """Shows the inner policy observations whose given entries keep the values from its first turn."""

    def __init__(self, inner: Policy, entries: Array) -> None:
        # The memory is whether the episode has begun, the entries, and then the inner policy's own.
        self._kept = slice(1, 1 + len(entries))
        memory_size = self._kept.stop + inner.memory_size
        super().__init__(inner.observation_space, inner.action_space, memory_size, inner.deterministic)
        self.inner, self._entries = inner, entries

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        seen, begun = observations.copy(), memory[:, :1]
        kept = seen[:, self._entries] = np.where(begun, memory[:, self._kept], observations[:, self._entries])
        actions, inner_memory = self.inner.decide(seen, memory[:, self._kept.stop :], legal, random)
        return actions, np.concatenate([np.ones_like(begun), kept, inner_memory], axis=1, dtype=np.float32)


def as_action_repeat(policy: Policy) -> ActionRepeat:
    return policy if isinstance(policy, ActionRepeat) else ActionRepeat(policy, 1)


def limited(policy: Policy, limits: ActionLimits) -> Policy:
    if not limits.settings():
        return policy
    wrapped = _Limited(policy, 1, limits)
    wrapped.origin = policy.origin
    return wrapped


def without_limits(policy: Policy) -> tuple[Policy, ActionLimits]:
    """Undoes `limited`. A native policy keeps the limits that it was trained with."""
    return (policy.inner, policy.limits) if isinstance(policy, _Limited) else (policy, NO_LIMITS)


class ActionRepeat(Policy):
    """Asks the inner policy for an action every `hold` steps, clips it to `limits`, and repeats it in between."""

    def __init__(self, inner: Policy, hold: int, limits: ActionLimits = NO_LIMITS, servo: Servo | None = None) -> None:
        # The memory is the number of repeats left, the decision, and then the inner policy's own.
        self.decision = slice(1, 1 + math.prod(shape(inner.action_space)))
        memory_size = self.decision.stop + inner.memory_size
        super().__init__(inner.observation_space, inner.action_space, memory_size, inner.deterministic)
        self.inner, self.hold, self.limits, self.servo = inner, hold, limits, servo

    def deciding(self, rows: Rows) -> Rows:
        return np.asarray(rows[self._memory[rows, 0] == 0])

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        memory, space = memory.copy(), self.action_space
        repeats, decisions, inner_memory = memory[:, 0], memory[:, self.decision], memory[:, self.decision.stop :]
        due = repeats == 0
        if due.any():
            new, inner_memory[due] = self.inner.decide(
                observations[due], inner_memory[due], None if legal is None else legal[due], random
            )
            decisions[due], repeats[due] = self.limits(new.reshape(len(new), -1), decisions[due]), self.hold
        repeats -= 1
        actions = self.servo.torques(decisions, observations) if self.servo else decisions
        return bounded(space, actions.reshape(len(memory), *shape(space))), memory


class _Limited(ActionRepeat):
    """Holds a policy to limits that are not its own."""
