"""Turns a game's observations into a model's inputs, as the wrappers of its training did."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import Space, entries_of, flat_dtype, flatten_batch, keys, unflatten_batch
from adv_policies.policies.action_scaling import ActionMap
from adv_policies.policies.input_columns import columns_for, describe, find_columns
from adv_policies.policies.network import NO_CLIP, Inputs
from adv_policies.runs.errors import UserError


class Preprocessing:
    """Applies `VecNormalize` and `VecFrameStack`, in the order that the shape of the statistics shows.

    Its memory holds the earlier frames. They start as zeros, as in `VecFrameStack`.
    """

    def __init__(self, wanted: Space, shown: Space, frames: int = 1, normaliser: VecNormalize | None = None) -> None:
        self.wanted, self.frames, self.normaliser = wanted, frames, normaliser
        self.columns = columns_for(wanted, shown, frames)
        self._frame_size = spaces.flatdim(shown)
        self.memory_size = (frames - 1) * self._frame_size
        self.normalises_first, self._given_as = False, wanted
        if normaliser is None:
            return
        of_one_frame = find_columns(normaliser.observation_space, shown)
        normalised = find_columns(normaliser.observation_space, shown, frames) if of_one_frame is None else of_one_frame
        if normalised is None or len(self.columns) not in (len(normalised), frames * len(normalised)):
            raise UserError(
                f"The statistics are for observations {describe(normaliser.observation_space)}, and the game's are "
                f"{describe(shown)}. Give this model's own statistics, and a game that does not stack frames itself."
            )
        self._normalised_columns, self.normalises_first = normalised, frames > 1 and of_one_frame is not None
        self._normalised_space = _with_floats(normaliser.observation_space)
        if not self.normalises_first:  # Otherwise `VecFrameStack` gives the result the number type of the space.
            self._given_as = _with_floats(wanted)

    def __call__(self, observations: Array, memory: Array) -> tuple[Any, Array]:
        """Returns the model's inputs and the next memory."""
        if self.normalises_first:
            observations = self._normalised(observations)
        if self.memory_size:
            observations = np.concatenate([memory, observations], axis=1)
            memory = observations[:, self._frame_size :]
        if not self.normalises_first:
            observations = self._normalised(observations)
        return unflatten_batch(self._given_as, observations[:, self.columns]), memory

    def as_inputs(self, scales_images: bool) -> Inputs | None:
        """Returns the same map as a mean and a standard deviation for each entry, if it has that form."""
        if self.frames > 1:
            return None
        mean, std, clip = np.zeros(self._frame_size), np.ones(self._frame_size), NO_CLIP
        is_normalised = np.zeros(self._frame_size, dtype=bool)
        if normaliser := self.normaliser:
            moments = normaliser.obs_rms if isinstance(normaliser.obs_rms, dict) else {"": normaliser.obs_rms}
            clip = float(normaliser.clip_obs)
            for key, rms in moments.items():
                entries = self._normalised_columns[_parts(normaliser.observation_space)[key][1]]
                mean[entries], std[entries] = rms.mean.ravel(), (rms.var.ravel() + normaliser.epsilon) ** 0.5
                is_normalised[entries] = True
        for part, within in _parts(self.wanted).values():
            entries, is_scaled = self.columns[within], scales_images and is_image_space(part)
            largest = np.inf if isinstance(part, spaces.Box) else 1
            # `Inputs` clips every entry, and does so last.
            if normaliser and (is_scaled or not (is_normalised[entries].all() or largest <= clip)):
                return None
            if is_scaled:
                std[entries] = 255
        return Inputs(self.columns, mean[self.columns], std[self.columns], clip)

    def _normalised(self, observations: Array) -> Array:
        if self.normaliser is None:
            return observations
        space, columns, result = self._normalised_space, self._normalised_columns, observations.copy()
        batch = self.normaliser.normalize_obs(unflatten_batch(space, observations[:, columns]))
        result[:, columns] = flatten_batch(space, batch)
        return result


def wrapper_record(frames: int, action_map: ActionMap) -> dict[str, int | str]:
    """Returns the keys that would ask for this stacking and scaling."""
    stacking: dict[str, int | str] = {"frame_stack": frames} if frames > 1 else {}
    return stacking | ({"action_scaling": action_map.name} if action_map.name else {})


def _parts(space: Space) -> dict[str, tuple[Space, slice]]:
    return {key: (space[key], entries_of(space, key)) for key in keys(space)} or {"": (space, slice(None))}  # type: ignore[index]


def _with_floats(space: Space) -> Space:
    """Returns a space of the same layout that can hold normalised values."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_floats(part)) for key, part in space.items()])
    return spaces.Box(-np.inf, np.inf, space.shape, flat_dtype(space)) if isinstance(space, spaces.Box) else space
