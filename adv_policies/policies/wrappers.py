"""Policies made from another policy."""

from collections.abc import Callable

import numpy as np

from adv_policies.games.protocol import Array, Bools
from adv_policies.policies.policy import Policy


class Masked(Policy):
    """Sees its observations through `mask`."""

    def __init__(self, inner: Policy, mask: Callable[[Array], Array]) -> None:
        super().__init__(inner.observation_space, inner.action_space, inner.memory_size, inner.deterministic)
        self.inner, self.mask = inner, mask

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        return self.inner.decide(self.mask(observations), memory, legal, random)


class Held(Policy):
    """Decides once in `hold` steps, and repeats that action in between."""

    def __init__(self, inner: Policy, hold: int) -> None:
        # The memory is the number of repeats left, the action, and then the inner policy's own.
        self._action = slice(1, 1 + inner.action_space.shape[0])
        super().__init__(
            inner.observation_space, inner.action_space, self._action.stop + inner.memory_size, inner.deterministic
        )
        self.inner, self.hold = inner, hold

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        memory = memory.copy()
        repeats, actions, inner_memory = memory[:, 0], memory[:, self._action], memory[:, self._action.stop :]
        due = repeats == 0
        if due.any():
            actions[due], inner_memory[due] = self.inner.decide(
                observations[due], inner_memory[due], None if legal is None else legal[due], random
            )
            repeats[due] = self.hold
        repeats -= 1
        return actions.copy(), memory
