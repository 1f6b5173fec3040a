"""Finds a model's inputs among the entries of a game's flat observation, and describes spaces that do not fit."""

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import MASK_KEY, Space, entries_of, keys
from adv_policies.policies.options import MAX_FRAMES
from adv_policies.runs.errors import UserError


def columns_for(wanted: Space, shown: Space, frames: int = 1) -> Array:
    """Returns the result of `find_columns`, or raises `UserError` if the spaces do not fit."""
    if (columns := find_columns(wanted, shown, frames)) is None:
        raise UserError(mismatch(wanted, shown, frames))
    return columns


def find_columns(wanted: Space, shown: Space, frames: int = 1) -> Array | None:
    """Returns the entries that make a flat `wanted`, out of `frames` flat observations of `shown`, oldest first.

    It allows for flattening, moving an image's channels first, dropping the action mask, and `VecFrameStack`.
    """
    return _columns(wanted, shown, np.arange(frames * spaces.flatdim(shown)).reshape(frames, -1))


def stacked_frames(wanted: Space, shown: Space) -> int | None:
    """Returns the number of stacked frames of `shown` that make `wanted`, if any number does."""
    counts = range(1, min(MAX_FRAMES, spaces.flatdim(wanted)) + 1)
    return next((count for count in counts if find_columns(wanted, shown, count) is not None), None)


def mismatch(wanted: Space, shown: Space, frames: int = 1) -> str:
    stacked = f", stacked {frames} times" if frames > 1 else ""
    advice = (
        f" If it was trained under VecFrameStack, give frame_stack={n}." if (n := stacked_frames(wanted, shown)) else ""
    )
    return f"The policy takes observations {describe(wanted)}, and the game's are {describe(shown)}{stacked}.{advice}"


def describe(space: Space) -> str:
    """Returns the layout of a space in words. Bounds and number types are left out."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {describe(part)}" for key, part in space.items()) + "}"
    if isinstance(space, spaces.Tuple):
        return "(" + ", ".join(map(describe, space.spaces)) + ")"
    return f"of shape {space.shape}" if isinstance(space, spaces.Box | spaces.MultiBinary) else f"in {space}"


def _columns(wanted: Space, shown: Space, entries: Array) -> Array | None:
    """Returns the indices that make up `wanted`. `entries` holds the indices of `shown`, in a row for each frame."""
    if describe(wanted) == f"of shape {(entries.size,)}" or (len(entries) == 1 and describe(wanted) == describe(shown)):
        return entries.ravel()
    if isinstance(shown, spaces.Box):
        return _box_columns(wanted, entries.reshape(len(entries), *shown.shape))
    parts = _paired_parts(wanted, shown)
    found = [_columns(part, shown[key], entries[:, entries_of(shown, key)]) for key, part in parts.items()]  # type: ignore[index]
    pieces = [piece for piece in found if piece is not None]
    return np.concatenate(pieces) if 0 < len(pieces) == len(parts) else None


def _paired_parts(wanted: Space, shown: Space) -> dict[str, Space] | dict[int, Space]:
    """Returns what is wanted of each part of `shown`, by its key."""
    if isinstance(wanted, spaces.Tuple) and isinstance(shown, spaces.Tuple):
        return dict(enumerate(wanted.spaces)) if len(wanted) == len(shown) else {}
    if isinstance(wanted, spaces.Dict):
        return dict(wanted.items()) if set(keys(wanted)) <= set(keys(shown)) else {}
    beside_mask = set(keys(shown)) - {MASK_KEY}  # PettingZoo's board games observe a board and a mask.
    return dict.fromkeys(beside_mask, wanted) if len(beside_mask) == 1 else {}


def _box_columns(wanted: Space, frames: Array) -> Array | None:
    if not isinstance(wanted, spaces.Box) or frames.ndim < 2:
        return None
    layouts = [np.concatenate(frames, axis=axis) for axis in (-1, 0)]
    layouts += [layout.transpose(2, 0, 1) for layout in layouts if layout.ndim == 3]
    return next((layout.ravel() for layout in layouts if layout.shape == wanted.shape), None)
