"""Wraps a user's function, torch module or object with `predict` as a policy, and unflattens observations for it."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import (
    ActionSpace,
    Space,
    bounded,
    choices,
    choose,
    map_leaves,
    shape,
    unflatten_batch,
    unflatten_one,
)
from adv_policies.policies.action_scaling import UNCHANGED, ActionMap
from adv_policies.policies.network import Inputs
from adv_policies.policies.policy import Decision, Policy, Sampler
from adv_policies.policies.preprocessing import Preprocessing
from adv_policies.runs.devices import device_of
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import evaluating


class ActionShapeError(UserError):
    """A policy returned something other than one action for each observation."""


@dataclass(frozen=True)
class Unbatched:
    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def unbatched(function: Callable[..., Any]) -> Unbatched:
    """Marks a function or torch module that takes one observation and returns one action. It is also a decorator."""
    return function if isinstance(function, Unbatched) else Unbatched(function)


class OutputPolicy(Policy):
    """A model that outputs actions, or scores for discrete actions. By default the best score is taken."""

    sampling_is_ours = False
    action_map = UNCHANGED

    def __init__(self, observation_space: Space, action_space: ActionSpace, memory_size: int = 0) -> None:
        super().__init__(observation_space, action_space, memory_size, deterministic=True)

    def actions(self, outputs: Any, rows: int, legal: Bools | None, random: np.random.Generator | None) -> Array:
        found, space = np.asarray(outputs), self.action_space
        is_scores = found.dtype.kind == "f" and found.shape == (rows, spaces.flatdim(space))
        if is_scores and not isinstance(space, spaces.Box):
            if np.isnan(found).any():
                raise UserError(f"{self.origin.name} returned a score that is NaN.")
            self.sampling_is_ours = True
            return choose(space, found if random is None else _as_logits(found, space), legal, random)
        return _checked_actions(found, rows, space, self.action_map)


def _as_logits(scores: Array, space: ActionSpace) -> Array:
    """Takes the logarithm of rows that are probabilities. Sampling from them as logits would flatten the policy."""
    totals = np.add.reduceat(scores, np.cumsum([0, *choices(space)[0][:-1]]), axis=1)
    are_probabilities = (scores >= 0).all(axis=1) & np.isclose(totals, 1, atol=1e-3).all(axis=1)
    return np.where(are_probabilities[:, None], np.log(scores.clip(min=np.finfo(np.float32).tiny, dtype=float)), scores)


class Function(OutputPolicy):
    """A policy that calls a function or a torch module on a batch of observations."""

    def __init__(self, function: Callable[..., Any], observation_space: Space, action_space: ActionSpace) -> None:
        super().__init__(observation_space, action_space)
        self.is_batched = not isinstance(function, Unbatched)
        self.function = function.function if isinstance(function, Unbatched) else function
        self._is_module = isinstance(self.function, torch.nn.Module)
        self._takes_masks = _takes_masks(getattr(self.function, "forward", self.function))
        self._batch_size = _exported_batch_size(self.function)

    @property
    def takes_any_batch(self) -> bool:
        return self.is_batched and self._batch_size is None

    @torch.no_grad()
    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        def outputs_for(rows: Array | int) -> list[Array]:
            return [self._call(observations[rows], None if legal is None else legal[rows])]

        with evaluating(self.function):
            if self.is_batched:
                outputs = in_batches(outputs_for, len(observations), self._batch_size)[0]
            else:
                outputs = np.stack([outputs_for(row)[0] for row in range(len(observations))])
        return self.actions(outputs, len(observations), legal, random), memory

    def _call(self, observations: Array, legal: Bools | None) -> Array:
        space = self.observation_space
        given = (unflatten_batch if self.is_batched else unflatten_one)(space, observations)
        masks: dict[str, Any] = {"action_masks": legal} if self._takes_masks and legal is not None else {}
        if self._is_module:
            given = map_leaves(lambda part: as_input(self.function, _tensor(part)), given, space)
            masks = {name: as_input(self.function, torch.from_numpy(mask)) for name, mask in masks.items()}
        return _array(self.function(given, **masks))


class Predictor(Policy):
    """A policy that calls an SB3-style `predict`, whose state is `None` or arrays with the batch on axis 1."""

    def __init__(
        self,
        model: Any,
        observation_space: Space,
        action_space: ActionSpace,
        example: Array,
        preprocessing: Preprocessing | None = None,
        action_map: ActionMap = UNCHANGED,
    ) -> None:
        self.model, self._action_map, self._takes_masks = model, action_map, _takes_masks(model.predict)
        self.inputs: Inputs | None = None
        """The normalisation of an SB3 model's inputs, if it is known."""
        model_space = getattr(model, "observation_space", observation_space)
        self._preprocessing = preprocessing or Preprocessing(model_space, observation_space)
        shown, _ = self._preprocessing(example[:1], np.zeros((1, self._preprocessing.memory_size), np.float32))
        _, state = self._predict(shown, state=None, episode_start=np.ones(1, dtype=bool))
        self._row_shapes = [np.shape(part[:, 0]) for part in state or ()]
        # The memory is whether the episode has begun, the frame stack, and then the parts of the state.
        self._boundaries = np.cumsum([1, self._preprocessing.memory_size, *map(math.prod, self._row_shapes)])
        super().__init__(observation_space, action_space, int(self._boundaries[-1]))
        sampling = inspect.signature(model.predict).parameters.get("deterministic")
        self.sampling_is_ours, self.deterministic = bool(sampling), bool(sampling and sampling.default is True)

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        rows = len(observations)
        begun, frames, *parts = np.split(memory, self._boundaries[:-1], axis=1)
        state = tuple(x.reshape(rows, *shape).swapaxes(0, 1) for x, shape in zip(parts, self._row_shapes, strict=True))
        options: dict[str, Any] = {"deterministic": not random} if self.sampling_is_ours else {}
        if self._takes_masks:
            options["action_masks"] = legal
        shown, frames = self._preprocessing(observations, frames)
        actions, state = self._predict(shown, state=state or None, episode_start=begun[:, 0] == 0, **options)
        parts = [np.swapaxes(_array(part), 0, 1).reshape(rows, -1) for part in state or ()]
        memory = np.concatenate([np.ones_like(begun), frames, *parts], axis=1, dtype=np.float32)
        return _checked_actions(_array(actions), rows, self.action_space, self._action_map), memory

    @property
    def network(self) -> Any:
        """Returns the policy inside an SB3 algorithm, or else the model itself."""
        return getattr(self.model, "policy", self.model)

    def _predict(self, observations: Any, **options: Any) -> Any:
        with evaluating(self.network):  # SB3's `predict` leaves it in evaluation mode.
            return self.model.predict(observations, **options)


def in_batches(outputs_for: Callable[[Array], list[Array]], rows: int, batch_size: int | None) -> list[Array]:
    """Runs a network that may take only one size of batch. `outputs_for` is given the numbers of the rows."""
    if batch_size is None:
        return outputs_for(np.arange(rows))
    padded = np.arange(math.ceil(rows / batch_size) * batch_size).clip(max=rows - 1)
    batches = map(outputs_for, padded.reshape(-1, batch_size))
    return [np.concatenate(parts)[:rows] for parts in zip(*batches, strict=True)]


def as_input(module: Any, tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor on the module's device, and floats in the precision of its weights."""
    precision = next((x.dtype for x in module.parameters() if x.is_floating_point()), torch.float32)
    return tensor.to(device_of(module), precision if tensor.is_floating_point() else None)


def _checked_actions(actions: Array, rows: int, space: ActionSpace, action_map: ActionMap) -> Array:
    if actions.shape != (expected := (rows, *shape(space))):
        raise ActionShapeError(
            f"For {rows} observations the policy returned actions of shape {actions.shape}, not {expected}."
        )
    if not isinstance(space, spaces.Box) and (odd := actions % 1 != 0).any():
        raise UserError(f"The policy returned {actions[odd][0]}, and the game's actions are whole numbers.")
    return bounded(space, action_map(actions))


def _takes_masks(function: Callable[..., Any]) -> bool:
    with suppress(ValueError):  # Some built-in functions have no signature.
        return "action_masks" in inspect.signature(function).parameters
    return False


def _exported_batch_size(module: object) -> int | None:
    """Returns the batch size that `torch.export` fixed in a module, or `None` if any size will do."""
    inputs = module.graph.find_nodes(op="placeholder") if isinstance(module, torch.fx.GraphModule) else []
    size = next(iter(getattr(inputs[0].meta.get("val"), "shape", ())), None) if inputs else None
    return size if isinstance(size, int) else None


def _tensor(batch: Array) -> torch.Tensor:
    """Converts a batch to a tensor. Indices stay int64 for an embedding, and everything else becomes floats."""
    return torch.as_tensor(batch if batch.dtype in (np.int64, np.float64) else batch.astype(np.float32))


def _array(outputs: Any) -> Array:
    if not isinstance(outputs, torch.Tensor):
        return np.asarray(outputs)
    return (outputs.float() if outputs.dtype == torch.bfloat16 else outputs).numpy(force=True)
