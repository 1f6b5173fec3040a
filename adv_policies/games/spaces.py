"""Helpers for Gymnasium spaces. The package keeps each observation flat, as `gymnasium.spaces.flatten` lays it out."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from adv_policies.runs.errors import UserError

Array = NDArray[Any]
Space = spaces.Space[Any]
ActionSpace = spaces.Box | spaces.Discrete | spaces.MultiDiscrete

MAX_OBSERVATION_SIZE = 2**20
MASK_KEY = "action_mask"
NO_BOUND = 1e30
"""A bound this large, such as the largest float, stands for infinity."""


def check_spaces(seat: str, observations: Space, actions: Space) -> None:
    for leaf in _leaves(observations):
        if not isinstance(leaf, spaces.Box | spaces.MultiBinary) and not _is_discrete(leaf):
            raise UserError(f"{seat} observes a {leaf}. Use Box, Discrete, MultiDiscrete or a Dict or Tuple of them.")
    if (size := spaces.flatdim(observations)) > MAX_OBSERVATION_SIZE:
        raise UserError(f"{seat} observes {size:,} numbers, and the limit is {MAX_OBSERVATION_SIZE:,}.")
    is_continuous = isinstance(actions, spaces.Box) and np.issubdtype(actions.dtype, np.floating)
    if not is_continuous and not _is_discrete(actions):
        raise UserError(f"{seat} acts in {actions}. Use Discrete, MultiDiscrete, MultiBinary or a Box of floats.")


def flat_dtype(space: Space) -> type[np.floating[Any]]:
    """Returns the float type that holds the space's values exactly."""
    boxes = [leaf.dtype for leaf in _leaves(space) if isinstance(leaf, spaces.Box)]
    return np.float64 if np.result_type(np.float32, *boxes) == np.float64 else np.float32


def flat_space(space: Space) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (spaces.flatdim(space),), flat_dtype(space))


def entry_kinds(space: Space) -> tuple[Array, Array]:
    """Returns two masks over a flat observation: the entries that are quantities, and those that are integers."""
    leaves = list(_leaves(space))
    sizes = list(map(spaces.flatdim, leaves))
    is_quantity = np.repeat([isinstance(leaf, spaces.Box) for leaf in leaves], sizes)
    if MASK_KEY in keys(space):
        is_quantity[entries_of(space, MASK_KEY)] = False
    return is_quantity, np.repeat([np.dtype(leaf.dtype).kind != "f" for leaf in leaves], sizes)


def flatten_batch(space: Space, batch: Any) -> Array:
    """Returns a batch of observations as flat rows. Raises `ValueError` if the batch does not fit `space`."""
    if parts := _parts(space):
        return np.concatenate([flatten_batch(part, batch[key]) for key, part in parts.items()], axis=1)
    array = np.asarray(batch)
    if array.ndim == 0 or array.shape[1:] != space.shape:
        raise ValueError(f"Expected observations of shape {space.shape}, got a batch of shape {array.shape}.")
    if _is_discrete(space):
        counts, starts = choices(space)
        columns = (array.reshape(len(array), len(counts)) - starts).T
        array = np.concatenate([x[:, None] == np.arange(n) for x, n in zip(columns, counts, strict=True)], axis=1)
    return array.reshape(len(array), spaces.flatdim(space)).astype(flat_dtype(space), copy=False)


def flattener(space: Space) -> Callable[[Any], Array]:
    """Returns a faster `gymnasium.spaces.flatten` for one space, which inspects the space only once."""
    if parts := {key: flattener(part) for key, part in _parts(space).items()}:
        return lambda observation: np.concatenate([flatten(observation[key]) for key, flatten in parts.items()])
    if isinstance(space, spaces.Box):
        return lambda observation: np.asarray(observation, space.dtype).ravel()
    return lambda observation: np.asarray(spaces.flatten(space, observation))


def unflatten_batch(space: Space, flat: Array) -> Any:
    if parts := _parts(space):
        found = {key: unflatten_batch(part, flat[:, entries_of(space, key)]) for key, part in parts.items()}
        return found if isinstance(space, spaces.Dict) else tuple(found.values())
    if _is_discrete(space):
        flat = best_choices(space, flat)
    return flat.reshape(len(flat), *shape(space)).astype(space.dtype, copy=False)


def unflatten_one(space: Space, flat: Array) -> Any:
    return map_leaves(lambda batch: batch[0], unflatten_batch(space, flat[None]), space)


def is_single(space: Space, observation: Any) -> bool:
    """Returns whether `observation` is one observation, and not a batch."""
    if parts := _parts(space):
        key = next(iter(parts))
        return is_single(parts[key], observation[key])
    return np.ndim(observation) == len(shape(space))


def map_leaves(function: Callable[[Any], Any], value: Any, space: Space) -> Any:
    if not (parts := _parts(space)):
        return function(value)
    found = {key: map_leaves(function, value[key], part) for key, part in parts.items()}
    return found if isinstance(space, spaces.Dict) else tuple(found.values())


def entries_of(space: Space, key: str | int) -> slice:
    """Returns the slice of a flat observation that holds one part of a Dict or Tuple."""
    sizes = {name: spaces.flatdim(part) for name, part in _parts(space).items()}
    start = sum(list(sizes.values())[: list(sizes).index(key)])
    return slice(start, start + sizes[key])


def keys(space: Space) -> list[str]:
    return list(space.spaces) if isinstance(space, spaces.Dict) else []


def shape(space: Space) -> tuple[int, ...]:
    return space.shape or ()


def choices(space: Space) -> tuple[Array, Array]:
    """Returns the number of values and the first value, for each dimension of a Discrete or MultiDiscrete."""
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return np.atleast_1d(space.n if isinstance(space, spaces.Discrete) else space.nvec), np.atleast_1d(space.start)


def best_choices(space: Space, scores: Array, legal: Array | None = None) -> Array:
    """Returns the legal argmax in each dimension. `scores` and `legal` have the layout of a one-hot encoding."""
    counts, starts = choices(space)
    parts = np.split(scores if legal is None else np.where(legal, scores, -np.inf), counts.cumsum()[:-1], axis=1)
    best = np.stack([part.argmax(axis=1) for part in parts], axis=1) + starts
    return np.asarray(best.reshape(len(scores), *shape(space)), dtype=space.dtype)


def choose(space: Space, logits: Array, legal: Array | None, random: np.random.Generator | None) -> Array:
    """Samples legal actions from the logits, or returns the likeliest actions if `random` is `None`."""
    return best_choices(space, logits if random is None else logits + random.gumbel(size=logits.shape), legal)


def bounded(space: ActionSpace, actions: Array) -> Array:
    """Returns a copy of the actions in the space's dtype, clipped to the bounds if the space is a Box."""
    return (actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions).astype(space.dtype)


def random_actions(space: ActionSpace, rows: int, legal: Array | None, random: np.random.Generator) -> Array:
    """Samples legal actions uniformly. As in Gymnasium, half-bounded entries are exponential and unbounded normal."""
    if not isinstance(space, spaces.Box):
        return best_choices(space, random.random((rows, spaces.flatdim(space))), legal)
    size, has_low, has_high = (rows, *space.shape), space.low > np.float64(-NO_BOUND), space.high < np.float64(NO_BOUND)
    low, high = np.where(has_low, space.low, 0), np.where(has_high, space.high, 0)
    actions = low + (high.astype(float) - low) * random.random(size)
    if not (has_both := has_low & has_high).all():
        tail = random.exponential(size=size)
        actions = np.select([has_both, has_low, has_high], [actions, low + tail, high - tail], random.normal(size=size))
    return np.asarray(actions, dtype=space.dtype)


def has_bounds(space: ActionSpace) -> bool:
    return not isinstance(space, spaces.Box) or bool(np.abs([space.low, space.high], dtype=float).max() < NO_BOUND)


def _is_discrete(space: Space) -> bool:
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and len(space.shape or ()) <= 1


def _parts(space: Space) -> dict[Any, Space]:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {}


def _leaves(space: Space) -> Iterator[Space]:
    if parts := _parts(space):
        for part in parts.values():
            yield from _leaves(part)
    else:
        yield space
