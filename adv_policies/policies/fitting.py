"""Where a policy's inputs are in a game's observation."""

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import MASK_KEY, Space, entries_of, keys
from adv_policies.runs.errors import UserError


def columns_for(wanted: Space, shown: Space) -> Array:
    """The entries of a flat `shown` that make a flat `wanted`, allowing for the usual wrappers of training."""
    if (columns := _columns(wanted, shown)) is None:
        raise UserError(f"The policy takes observations {describe(wanted)}, and the game's are {describe(shown)}.")
    return columns


def describe(space: Space) -> str:
    """What must match between two spaces. Bounds and number types need not."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {describe(part)}" for key, part in space.items()) + "}"
    if isinstance(space, spaces.Tuple):
        return "(" + ", ".join(map(describe, space.spaces)) + ")"
    return f"of shape {space.shape}" if isinstance(space, spaces.Box | spaces.MultiBinary) else f"in {space}"


def _columns(wanted: Space, shown: Space) -> Array | None:
    every = np.arange(spaces.flatdim(shown))
    if describe(wanted) in (describe(shown), f"of shape {every.shape}"):
        return every
    if isinstance(shown, spaces.Dict):
        if isinstance(wanted, spaces.Dict):
            parts = dict(wanted.items())
        else:  # Such as PettingZoo's board without its mask.
            parts = dict.fromkeys(set(keys(shown)) - {MASK_KEY}, wanted)
            parts = parts if len(parts) == 1 else {}
        found = {key: _columns(part, shown[key]) if key in keys(shown) else None for key, part in parts.items()}
        pieces = [entries_of(shown, key).start + own for key, own in found.items() if own is not None]
        return np.concatenate(pieces) if 0 < len(pieces) == len(parts) else None
    if shown.shape and len(shown.shape) == 3:
        channels_first = every.reshape(shown.shape).transpose(2, 0, 1)
        return channels_first.ravel() if wanted.shape == channels_first.shape else None
    return None
