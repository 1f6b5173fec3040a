"""A user's own object as a policy."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.policies.policy import Policy
from adv_policies.runs.errors import UserError


class Function(Policy):
    """A function or torch module from a batch of observations to a batch of actions."""

    def __init__(self, function: Callable[..., Any], observation_space: spaces.Box, action_space: spaces.Box) -> None:
        super().__init__(observation_space, action_space)
        self.function = function

    @torch.no_grad()
    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        if isinstance(self.function, torch.nn.Module):
            with _evaluating(self.function):
                actions = self.function(torch.from_numpy(observations))
        else:
            actions = self.function(observations)
        return _checked_actions(actions, len(observations), self.action_space), memory


class Predictor(Policy):
    """Anything with Stable-Baselines3's `predict`. Its state is None, or arrays with the rows on their second axis."""

    def __init__(self, model: Any, observation_space: spaces.Box, action_space: spaces.Box) -> None:
        own_space = getattr(model, "observation_space", observation_space)
        if own_space.shape != observation_space.shape:
            raise UserError(f"The policy takes observations of shape {own_space.shape}, not {observation_space.shape}.")
        probe = np.zeros((1, *observation_space.shape), dtype=np.float32)
        _, state = model.predict(probe, state=None, episode_start=np.ones(1, dtype=bool))
        self._row_shapes = [np.shape(part[:, 0]) for part in state or ()]
        # The memory is whether the episode has begun, and then the parts of the state.
        self._boundaries = np.cumsum([1, *map(math.prod, self._row_shapes)])
        super().__init__(observation_space, action_space, int(self._boundaries[-1]))
        self.model = model

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        rows = len(observations)
        begun, *parts = np.split(memory, self._boundaries[:-1], axis=1)
        state = tuple(x.reshape(rows, *shape).swapaxes(0, 1) for x, shape in zip(parts, self._row_shapes, strict=True))
        how = {} if random else {"deterministic": True}
        actions, state = self.model.predict(observations, state=state or None, episode_start=begun[:, 0] == 0, **how)
        parts = [np.swapaxes(part, 0, 1).reshape(rows, -1) for part in state or ()]
        memory = np.concatenate([np.ones_like(begun), *parts], axis=1, dtype=np.float32)
        return _checked_actions(actions, rows, self.action_space), memory


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """In training mode, dropout would change the actions and batch normalisation the user's weights."""
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _checked_actions(actions: Any, rows: int, space: spaces.Box) -> Array:
    found = np.asarray(actions, dtype=np.float32)
    if found.shape != (rows, *space.shape):
        raise UserError(
            f"For {rows} observations the policy returned actions of shape {found.shape}, not {(rows, *space.shape)}."
        )
    return np.asarray(found.clip(space.low, space.high))
