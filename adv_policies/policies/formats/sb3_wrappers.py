"""Compares a model's saved observation space with the game's, to find the wrappers that lay between them."""

import re

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import NO_BOUND, Space, flat_dtype
from adv_policies.policies.formats.rl_zoo import ZooConfig
from adv_policies.policies.input_columns import find_columns, mismatch, stacked_frames
from adv_policies.policies.preprocessing import Preprocessing
from adv_policies.runs.errors import UserError

UNCHECKED_WRAPPERS = r"TimeFeature|History|Atari|Flat|Gr[ae]y[sS]cale|Resize|FrameStack|TimeLimit|Monitor|Reward"
"""These wrappers either change the observation's shape, which is checked anyway, or do not affect a policy."""
WRAP_ADVICE = "Give a game that applies the same wrappers, as game=module:function."
OVERRIDE_ADVICE = "If the game already shows what the model was trained on, give check_wrappers=false."


def frames_for(
    saved: Space, shown: Space, normaliser: VecNormalize | None, recorded: int | None, config: ZooConfig | None
) -> int:
    """Returns how many frames to stack. `recorded` is what a live model's wrappers or RL Zoo's file say."""
    if (frames := stacked_frames(saved, shown)) == 1:
        return 1
    known = f" {_trained_under(config, config.wrappers)}" if config and config.wrappers else ""
    if frames is None:
        unknown = f" It may have been trained under a wrapper such as FrameStackObservation. {WRAP_ADVICE}"
        raise UserError(mismatch(saved, shown) + (known or unknown))
    # `VecFrameStack` repeats each bound, where other ways to stack repeat the whole row of them.
    saved_bounds, game_bounds = _bounds(saved), _stacked_bounds(shown, frames, find_columns(saved, shown, frames))
    has_its_bounds = not np.allclose(saved_bounds, game_bounds) and _are_reordered(saved_bounds, game_bounds)
    normalises_one_frame = normaliser is not None and find_columns(normaliser.observation_space, shown) is not None
    if not (frames == recorded or has_its_bounds or normalises_one_frame):
        raise UserError(mismatch(saved, shown) + known)
    return frames


def check_wrappers(name: str, preprocessing: Preprocessing, shown: Space, config: ZooConfig | None) -> None:
    """Refuses a model that was trained under a wrapper which the game seems to lack."""
    if config and (unseen := tuple(x for x in config.wrappers if not re.search(UNCHECKED_WRAPPERS, x))):
        raise UserError(f"{_trained_under(config, unseen)} {WRAP_ADVICE} {OVERRIDE_ADVICE}")
    saved, frames = preprocessing.wanted, preprocessing.frames
    bounds, game_bounds = _bounds(saved), _stacked_bounds(shown, frames, preprocessing.columns)
    if normaliser := preprocessing.normaliser:  # VecNormalize changes the bounds of an image.
        is_image = ((game_bounds == (0, 255)) & np.isclose(bounds, (-normaliser.clip_obs, normaliser.clip_obs))).all(
            axis=1
        )
        bounds[is_image] = game_bounds[is_image]
    is_unbounded = bool(np.isinf(bounds).all())
    if not (np.allclose(bounds, game_bounds) or _are_reordered(bounds, game_bounds)):
        entry = int(np.isclose(bounds, game_bounds).all(axis=1).argmin())
        saved_range, game_range = ("{:g} to {:g}".format(*x[entry]) for x in (bounds, game_bounds))
        difference = f"entry {entry} is from {saved_range}, where the game's is from {game_range}"
    elif is_unbounded and flat_dtype(saved) == np.float32 and flat_dtype(shown) == np.float64:
        difference = "numbers are float32, where the game's are float64"
    else:
        return
    wrapper = "NormalizeObservation" if is_unbounded else "RescaleObservation or TransformObservation"
    raise UserError(
        f"{name} was trained on observations whose {difference}. A wrapper such as {wrapper} does that, and is not "
        f"saved with the model. {WRAP_ADVICE} {OVERRIDE_ADVICE}"
    )


def _trained_under(config: ZooConfig, wrappers: tuple[str, ...]) -> str:
    return f"{config.path} says that the model was trained under {' and '.join(wrappers)}."


def _bounds(space: Space) -> Array:
    """Returns a row of the lower and upper bound for each entry."""
    flat = spaces.flatten_space(space)
    assert isinstance(flat, spaces.Box)
    bounds = np.stack([flat.low, flat.high], axis=1).astype(float)
    return np.where(abs(bounds) > NO_BOUND, np.copysign(np.inf, bounds), bounds)


def _stacked_bounds(shown: Space, frames: int, columns: Array | None) -> Array:
    return np.tile(_bounds(shown), (frames, 1))[columns]


def _are_reordered(bounds: Array, game_bounds: Array) -> bool:
    """Returns whether both are the bounds of the same stacked frames, which `VecFrameStack` lists out of order."""
    is_stack = np.unique(bounds, axis=0, return_counts=True)[1].min() > 1
    return bool(is_stack) and np.allclose(np.sort(bounds, axis=0), np.sort(game_bounds, axis=0))
