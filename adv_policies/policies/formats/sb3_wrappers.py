"""Compares a model's saved observation space with the game's, to find the wrappers that lay between them."""

import re

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import Space, flat_dtype
from adv_policies.policies.formats.rl_zoo import ZooConfig
from adv_policies.policies.input_columns import find_columns, mismatch, stacked_frames
from adv_policies.policies.preprocessing import Preprocessing
from adv_policies.runs.errors import UserError

NO_BOUND = 1e38
"""Some versions of a game give the largest float32 as a bound, and others infinity."""
NEED_NO_CHECK = r"TimeFeature|History|Atari|Flat|Gr[ae]y[sS]cale|Resize|FrameStack|TimeLimit|Monitor|Reward"
"""Wrappers that change the observation's shape, so that a game without them is noticed, or that no policy notices."""
TO_WRAP = "Give a game that applies the same wrappers, as game=module:function."
TO_OVERRULE = "If the game already shows what the model was trained on, give check_wrappers=false."


def frames_for(
    saved: Space, shown: Space, normaliser: VecNormalize | None, recorded: int | None, config: ZooConfig | None
) -> int:
    """Returns how many frames to stack. `recorded` is what a live model's wrappers or RL Zoo's file say."""
    if (frames := stacked_frames(saved, shown)) == 1:
        return 1
    known = f" {_trained_under(config, config.wrappers)}" if config and config.wrappers else ""
    if frames is None:
        unknown = f" It may have been trained under a wrapper such as FrameStackObservation. {TO_WRAP}"
        raise UserError(mismatch(saved, shown) + (known or unknown))
    # `VecFrameStack` repeats each bound, where other ways to stack repeat the whole row of them.
    own, games = _bounds(saved), _stacked_bounds(shown, frames, find_columns(saved, shown, frames))
    has_its_bounds = not _agree(own, games) and _agree_but_for_order(own, games)
    normalises_one_frame = normaliser is not None and find_columns(normaliser.observation_space, shown) is not None
    if not (frames == recorded or has_its_bounds or normalises_one_frame):
        raise UserError(mismatch(saved, shown) + known)
    return frames


def check_wrappers(name: str, preprocessing: Preprocessing, shown: Space, config: ZooConfig | None) -> None:
    """Refuses a model that was trained under a wrapper which the game seems to lack."""
    if config and (unseen := tuple(x for x in config.wrappers if not re.search(NEED_NO_CHECK, x))):
        raise UserError(f"{_trained_under(config, unseen)} {TO_WRAP} {TO_OVERRULE}")
    saved, frames = preprocessing.wanted, preprocessing.frames
    own, games = _bounds(saved), _stacked_bounds(shown, frames, preprocessing.columns)
    if normaliser := preprocessing.normaliser:  # It changes the bounds of an image.
        is_image = ((games == (0, 255)) & np.isclose(own, (-normaliser.clip_obs, normaliser.clip_obs))).all(axis=1)
        own[is_image] = games[is_image]
    is_unbounded = bool(np.isinf(own).all())
    if not (_agree(own, games) or _agree_but_for_order(own, games)):
        entry = int(np.isclose(own, games).all(axis=1).argmin())
        difference = "entry {} is from {:g} to {:g}, where the game's is from {:g} to {:g}".format(
            entry, *own[entry], *games[entry]
        )
    elif is_unbounded and flat_dtype(saved) == np.float32 and flat_dtype(shown) == np.float64:
        difference = "numbers are float32, where the game's are float64"
    else:
        return
    wrapper = "NormalizeObservation" if is_unbounded else "RescaleObservation or TransformObservation"
    raise UserError(
        f"{name} was trained on observations whose {difference}. A wrapper such as {wrapper} does that, and is not "
        f"saved with the model. {TO_WRAP} {TO_OVERRULE}"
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


def _agree(own: Array, games: Array) -> bool:
    return np.allclose(own, games)


def _agree_but_for_order(own: Array, games: Array) -> bool:
    """Whether they are the bounds of the same stacked frames, which `VecFrameStack` lists out of order."""
    is_stack = np.unique(own, axis=0, return_counts=True)[1].min() > 1
    return bool(is_stack) and _agree(np.sort(own, axis=0), np.sort(games, axis=0))
