"""Decides whether an SB3 model needs `VecNormalize` statistics, and which file holds them.

A model does not record its wrappers, but it keeps its last observation in training as `_last_obs`, and another as
`_last_original_obs`. Under `VecNormalize` the second is the first before normalisation. Otherwise an on-policy
algorithm leaves it `None`, and an off-policy algorithm puts the observation of the step before there.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy.stats import norm, t
from stable_baselines3.common.vec_env import VecNormalize

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import Space, flatten_batch, keys
from adv_policies.policies.formats.rl_zoo import ZooConfig
from adv_policies.policies.formats.sb3_files import read_statistics
from adv_policies.policies.formats.statistics_files import statistics_beside, statistics_of_any_name
from adv_policies.policies.options import NO_STATISTICS
from adv_policies.runs.errors import UserError

DEFAULT_CLIP = 10
"""`VecNormalize` clips observations to this."""
SMALLEST_SCALE = 1e-3
MARGIN = 0.4
"""This is subtracted from the log odds for each entry, in case the game's observations are already standard normal."""
PRIOR = 2
"""The log odds against a model having been trained under `VecNormalize`, when no statistics are beside it."""


class Evidence:
    """The evidence, in a model's last observations, of whether it was trained under `VecNormalize`."""

    def __init__(self, attributes: Mapping[str, Any], space: Space, examples: Array | None) -> None:
        """`examples` are flat observations from successive steps of the game, if they have the model's layout."""
        self.attributes, self.space, self.examples = attributes, space, examples
        self._last: Any = attributes.get("_last_obs")
        self._original: Any = attributes.get("_last_original_obs")

    @property
    def was_normalised(self) -> bool | None:
        """Returns whether the model was trained under `VecNormalize`, or `None` if the observations do not show it."""
        last, original, has_learnt = self._last, self._original, bool(self.attributes.get("num_timesteps"))
        if original is None:
            return False if has_learnt or last is not None else None
        is_off_policy = "buffer_size" in self.attributes
        if not is_off_policy or not has_learnt:
            return True
        if last is None:
            return None
        pairs = list(zip(_arrays(last), _arrays(original), strict=True))
        # Normalised values are float32, unless VecFrameStack has converted them back.
        if all(x.dtype != np.float32 and x.size == y.size for x, y in pairs):
            return False
        if any(x.shape != y.shape or (x.dtype == np.float32 and y.dtype != np.float32) for x, y in pairs):
            return True
        return None

    @property
    def is_inconclusive(self) -> bool:
        return self.was_normalised is None and bool(self.attributes.get("num_timesteps"))

    @property
    def looks_normalised(self) -> bool:
        """Returns whether the game could hardly have shown `_last_obs` one step after `_last_original_obs`."""
        if self._last is None or self._original is None:
            return False
        last, original = (flatten_batch(self.space, x) for x in (self._last, self._original))
        bounds = spaces.flatten_space(self.space)
        assert isinstance(bounds, spaces.Box)
        is_odd = _outside(last, bounds.low, bounds.high) & ~_outside(original, bounds.low, bounds.high)
        if (is_odd & (abs(last) <= DEFAULT_CLIP)).any():
            return True
        return self.examples is not None and _log_odds_of_normalisation(last, original, self.examples) > 0

    def confirms(self, statistics: VecNormalize) -> bool:
        """Returns whether the statistics were saved with the model, or map `_last_original_obs` to `_last_obs`."""
        if self._original is None:
            return False
        if statistics.old_obs is not None and np.array_equal(_joined(statistics.old_obs), _joined(self._original)):
            return True
        # An on-policy algorithm never updates its original observation, but VecNormalize keeps the last one too.
        return any(self._became_last(statistics, x) for x in (statistics.old_obs, self._original) if x is not None)

    def _became_last(self, statistics: VecNormalize, original: Any) -> bool:
        if self._last is None or not statistics.norm_obs or not _fits(original, statistics.observation_space):
            return False
        normalised, last = _arrays(statistics.normalize_obs(original)), _arrays(self._last)
        if len(normalised) != len(last):
            return False
        pairs = list(zip(normalised, last, strict=True))
        if any(x.shape[:-1] != y.shape[:-1] or x.shape[-1] > y.shape[-1] for x, y in pairs):
            return False
        newest_frame = _joined([y[..., -x.shape[-1] :] for x, y in pairs])
        error, change = (np.linalg.norm(_joined(x) - newest_frame) for x in (normalised, original))
        # Statistics drift in training, so those that were saved at another time come only close.
        return bool(error < min(change, np.linalg.norm(newest_frame)) / 10)


def statistics_for_zip(model: Path, evidence: Evidence, config: ZooConfig | None) -> Path | None:
    """Returns the file that the model needs, or `None` if it needs none. It refuses to guess."""
    needed, named = config.normalises_observations if config else evidence.was_normalised, statistics_beside(model)
    if needed is False:
        return None
    near = dict.fromkeys([*named, *statistics_of_any_name(model)])
    is_doubtful = config is None and evidence.is_inconclusive
    if len(named) == 1 and not is_doubtful:  # A file that was saved with this model outranks the usual name.
        return next((path for path in near if len(near) > 1 and evidence.confirms(read_statistics(path))), named[0])
    if len(named) > 1 and not is_doubtful:
        raise UserError(f"{named[0]} and {named[1]} are both beside {model}. Choose one with statistics=PATH.")
    if confirmed := next((path for path in near if evidence.confirms(read_statistics(path))), None):
        return confirmed
    if needed is None and named:
        raise UserError(
            f"{model} does not show whether it was trained under VecNormalize, and {named[0]} was not saved with it. "
            f"Give statistics=PATH if it was, and statistics={NO_STATISTICS} if it was not."
        )
    check_needs_none(str(model), needed, evidence)
    return None


def check_needs_none(name: str, needed: bool | None, evidence: Evidence) -> None:
    if needed or (needed is None and evidence.looks_normalised):
        raise UserError(
            f"{name} {'was' if needed else 'seems to have been'} trained under VecNormalize, and its statistics were "
            "not found. Put vecnormalize.pkl beside it or give statistics=PATH. If its observations were not "
            f"normalised, give statistics={NO_STATISTICS}."
        )


def _log_odds_of_normalisation(last: Array, original: Array, examples: Array) -> float:
    """Compares standard scores with what else `last` may be: the step after `original`, or an episode's start."""
    if len(examples) < 2:
        return -np.inf
    # The examples come from brief random play, so the heavy tails allow for the states that a trained policy reaches.
    step, spread = (x + SMALLEST_SCALE for x in (abs(np.diff(examples, axis=0)).mean(axis=0), examples.std(axis=0)))
    as_step = t.logpdf(last, 2, original, step).sum(axis=1)
    as_start = t.logpdf(last, 3, examples.mean(axis=0), 1.5 * spread).sum(axis=1)
    return float(norm.logpdf(last).sum() - np.logaddexp(as_step, as_start).sum() - MARGIN * last.size - PRIOR)


def _arrays(batch: Any) -> list[Array]:
    return [batch[key] for key in sorted(batch)] if isinstance(batch, dict) else [np.asarray(batch)]


def _joined(batch: Any) -> Array:
    return np.concatenate([np.ravel(x) for x in (batch if isinstance(batch, list) else _arrays(batch))], dtype=float)


def _fits(batch: Any, space: Space) -> bool:
    if isinstance(batch, dict):
        return set(batch) == set(keys(space)) and all(_fits(batch[key], space[key]) for key in batch)  # type: ignore[index]
    return bool(np.shape(batch)[1:] == space.shape)


def _outside(values: Array, low: Array, high: Array) -> Array:
    return (values < low) | (values > high)
