"""A user's own object as a policy. It is shown observations in the form that the game gave them."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import ActionSpace, Space, bounded, choose, map_leaves, shape, unflatten_batch
from adv_policies.policies.fitting import columns_for
from adv_policies.policies.network import Inputs
from adv_policies.policies.policy import Policy
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import evaluating


class Outputs(Policy):
    """Returns actions, or a score for each discrete choice, of which it takes the best unless told to sample."""

    sampling_is_ours = False

    def __init__(self, observation_space: Space, action_space: ActionSpace, memory_size: int = 0) -> None:
        super().__init__(observation_space, action_space, memory_size, deterministic=True)

    def actions(self, outputs: Any, rows: int, legal: Bools | None, random: np.random.Generator | None) -> Array:
        found, space = np.asarray(outputs), self.action_space
        is_scores = found.dtype.kind == "f" and found.shape == (rows, spaces.flatdim(space))
        if is_scores and not isinstance(space, spaces.Box):
            if np.isnan(found).any():
                raise UserError(f"{self.origin.name} returned a score that is NaN.")
            self.sampling_is_ours = True
            return choose(space, found, legal, random)
        return _as_returned(found, rows, space)


class Function(Outputs):
    """A function or torch module over a batch of observations."""

    def __init__(self, function: Callable[..., Any], observation_space: Space, action_space: ActionSpace) -> None:
        super().__init__(observation_space, action_space)
        self.function = function
        self._takes_masks = _takes_masks(function.forward if isinstance(function, torch.nn.Module) else function)

    @torch.no_grad()
    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        batch = unflatten_batch(self.observation_space, observations)
        masks = {"action_masks": legal} if self._takes_masks and legal is not None else {}
        if isinstance(self.function, torch.nn.Module):
            with evaluating(self.function):
                tensors = {name: torch.from_numpy(x) for name, x in masks.items()}
                outputs = self.function(map_leaves(_tensor, batch, self.observation_space), **tensors)
        else:
            outputs = self.function(batch, **masks)
        return self.actions(outputs, len(observations), legal, random), memory


class Predictor(Policy):
    """Anything with Stable-Baselines3's `predict`. Its state is None, or arrays with the rows on their second axis."""

    def __init__(
        self,
        model: Any,
        observation_space: Space,
        action_space: ActionSpace,
        example: Array,
        normalise: Callable[[Any], Any] = lambda observations: observations,
    ) -> None:
        self.model, self._normalise, self._takes_masks = model, normalise, _takes_masks(model.predict)
        self.inputs: Inputs | None = None
        """How an SB3 model's network is given the observation."""
        self._own_space = getattr(model, "observation_space", observation_space)
        self._columns = columns_for(self._own_space, observation_space)
        _, state = model.predict(self._shown(example[:1]), state=None, episode_start=np.ones(1, dtype=bool))
        self._row_shapes = [np.shape(part[:, 0]) for part in state or ()]
        # The memory is whether the episode has begun, and then the parts of the state.
        self._boundaries = np.cumsum([1, *map(math.prod, self._row_shapes)])
        super().__init__(observation_space, action_space, int(self._boundaries[-1]))
        sampling = inspect.signature(model.predict).parameters.get("deterministic")
        self.sampling_is_ours, self.deterministic = bool(sampling), bool(sampling and sampling.default is True)

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        rows = len(observations)
        begun, *parts = np.split(memory, self._boundaries[:-1], axis=1)
        state = tuple(x.reshape(rows, *shape).swapaxes(0, 1) for x, shape in zip(parts, self._row_shapes, strict=True))
        how: dict[str, Any] = {"deterministic": not random} if self.sampling_is_ours else {}
        if self._takes_masks:
            how["action_masks"] = legal
        shown, starts = self._shown(observations), begun[:, 0] == 0
        actions, state = self.model.predict(shown, state=state or None, episode_start=starts, **how)
        parts = [np.swapaxes(part, 0, 1).reshape(rows, -1) for part in state or ()]
        memory = np.concatenate([np.ones_like(begun), *parts], axis=1, dtype=np.float32)
        return _as_returned(np.asarray(actions), rows, self.action_space), memory

    def _shown(self, observations: Array) -> Any:
        return self._normalise(unflatten_batch(self._own_space, observations[:, self._columns]))


def _as_returned(actions: Array, rows: int, space: ActionSpace) -> Array:
    if actions.shape != (expected := (rows, *shape(space))):
        raise UserError(
            f"For {rows} observations the policy returned actions of shape {actions.shape}, not {expected}."
        )
    if not isinstance(space, spaces.Box) and (odd := actions % 1 != 0).any():
        raise UserError(f"The policy returned {actions[odd][0]}, and the game's actions are whole numbers.")
    return bounded(space, actions)


def _takes_masks(function: Callable[..., Any]) -> bool:
    with suppress(ValueError):  # Some built-in functions have no signature.
        return "action_masks" in inspect.signature(function).parameters
    return False


def _tensor(batch: Array) -> torch.Tensor:
    """Indices stay whole numbers, for an embedding. Layers take everything else as float32."""
    return torch.from_numpy(batch if batch.dtype == np.int64 else batch.astype(np.float32, copy=False))
