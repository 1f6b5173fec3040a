"""Plays an ONNX file as a policy. The names of its inputs and outputs show which library exported it."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import MASK_KEY, ActionSpace, Space, flat_dtype, keys, shape
from adv_policies.policies.action_scaling import UNCHANGED, from_unknown_range
from adv_policies.policies.external import OutputPolicy, in_batches
from adv_policies.policies.formats.sb3_files import read_statistics
from adv_policies.policies.formats.statistics_files import statistics_beside
from adv_policies.policies.options import NO_STATISTICS, PolicyOptions
from adv_policies.policies.policy import Decision, Origin, Sampler
from adv_policies.policies.preprocessing import Preprocessing, wrapper_record
from adv_policies.runs.errors import UserError
from adv_policies.runs.onnx import numpy_type, open_onnx, samples_by_itself

STATE, LEGAL, NOISE, NEXT_STATE = "state", "action_masks", "noise", "next_state"
"""These are the names of the inputs and outputs in this package's exports."""
MEMORIES = STATE, "recurrent_in"
"""These name the input for the memory, in this package's exports and in those of ML-Agents."""
PLACEHOLDERS = "state_ins", "seq_lens"
"""RLlib gives these inputs to a model that has no memory, too."""
ML_AGENTS_ACTIONS = "continuous_actions", "discrete_actions"


class OnnxPolicy(OutputPolicy):
    takes_wrapper_keys = True

    def __init__(self, path: Path, observation_space: Space, action_space: ActionSpace, options: PolicyOptions) -> None:
        if options.check_wrappers is not None:
            raise UserError(f"check_wrappers is for Stable-Baselines3 models, and {path} has no bounds to check.")
        self._path, self._session = path, open_onnx(path, "An ONNX policy")
        self._samples_by_itself = samples_by_itself(path)
        self._inputs = {x.name: x for x in self._session.get_inputs()}
        self._outputs = [x.name for x in self._session.get_outputs()]
        is_native = STATE in self._inputs and self._outputs == ["action", NEXT_STATE]
        self._is_from_ml_agents = any(name in self._outputs for name in ML_AGENTS_ACTIONS)
        self._is_from_rllib = "state_outs" in self._outputs  # RLlib applies no mask outside the graph.
        self._sampled, self._best = self._action_outputs(action_space)

        self._obs_inputs = [name for name in self._inputs if not self._is_auxiliary(name)]
        self._memory_input = next(
            (name for name in MEMORIES if name in self._inputs and name not in self._obs_inputs), None
        )
        self._memory_shape = self._inputs[self._memory_input].shape[1:] if self._memory_input else [0]
        frames = options.frame_stack or 1
        normaliser = None if is_native and not options.statistics else _normaliser(path, options)
        wanted = self._wanted_space(observation_space, frames)
        self._preprocessing = Preprocessing(wanted, observation_space, frames, normaliser)
        self._scales_images = self._is_from_ml_agents and any(map(is_image_space, _unmasked_parts(observation_space)))
        batch_size = next(iter(self._inputs[self._obs_inputs[0]].shape), None)
        self._batch_size = batch_size if isinstance(batch_size, int) else None

        memory_size = self._preprocessing.memory_size + np.prod(self._memory_shape).item()
        super().__init__(observation_space, action_space, memory_size)
        is_known = is_native and not options.action_scaling
        self.action_map = UNCHANGED if is_known else from_unknown_range(str(path), action_space, options.action_scaling)
        if NOISE in self._inputs or self._sampled != self._best:
            self.sampling_is_ours, self.deterministic = True, False
        statistics = None if options.statistics is None else str(options.statistics)
        self.origin = Origin(str(path), statistics=statistics, wrappers=wrapper_record(frames, self.action_map))

    def seed(self, seed: int | None) -> None:
        super().seed(seed)
        if self._samples_by_itself:  # ONNX Runtime seeds a graph's generators only as it opens the graph.
            self._session = open_onnx(self._path, "An ONNX policy", int(self._random.integers(2**31)))

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        rows, space, width = len(observations), self.action_space, spaces.flatdim(self.action_space)
        frames, state = np.split(memory, [self._preprocessing.memory_size], axis=1)
        batch, frames = self._preprocessing(observations, frames)
        noise = np.zeros((rows, width)) if random is None else random.standard_normal((rows, width))
        given = {NOISE: noise, LEGAL: np.ones((rows, width)) if legal is None else legal}
        given |= dict.fromkeys(PLACEHOLDERS, np.ones(rows))
        given |= dict.fromkeys(MEMORIES, state.reshape(rows, *self._memory_shape))
        given |= self._observed(batch)
        feed = {name: given[name].astype(numpy_type(x.type)) for name, x in self._inputs.items()}
        wanted = [self._best if random is None else self._sampled]
        if self._memory_input:
            wanted.append("recurrent_out" if self._is_from_ml_agents else self._outputs[1])
        actions, *next_state = in_batches(partial(self._run, wanted, feed), rows, self._batch_size)

        if isinstance(space, spaces.Box) and actions.shape == (rows, 2 * width):  # As RLlib exports a Gaussian.
            self.sampling_is_ours = True
            actions = actions[:, :width] + (0 if random is None else np.exp(actions[:, width:]) * noise)
        if actions.shape == (rows, np.prod(shape(space))):
            actions = actions.reshape(rows, *shape(space))
        memory = np.concatenate([frames, *(x.reshape(rows, -1) for x in next_state)], axis=1, dtype=np.float32)
        return self.actions(actions, rows, None if self._is_from_rllib else legal, random), memory

    def _action_outputs(self, space: ActionSpace) -> tuple[str, str]:
        """Returns the names of the outputs that hold a sampled action and the best action."""
        if not self._is_from_ml_agents:
            name = "action_dist_inputs" if "action_dist_inputs" in self._outputs else self._outputs[0]
            return name, name
        kinds = [name for name in ML_AGENTS_ACTIONS if name in self._outputs]
        if kinds != [ML_AGENTS_ACTIONS[not isinstance(space, spaces.Box)]]:
            raise UserError(f"{self._path} returns {' and '.join(kinds)}, and the game's actions are in {space}.")
        return kinds[0], best if (best := f"deterministic_{kinds[0]}") in self._outputs else kinds[0]

    def _is_auxiliary(self, name: str) -> bool:
        if name in PLACEHOLDERS:
            return len(self._inputs[name].shape) == 1
        # A file whose only input is called "state" means the observation by it.
        return name in (*MEMORIES, LEGAL, NOISE) and len(self._inputs) > 1

    def _wanted_space(self, shown: Space, frames: int) -> Space:
        """Returns the space that the observation's inputs make up."""
        inputs = [self._inputs[name] for name in self._obs_inputs]
        if inputs and set(self._obs_inputs) <= set(keys(shown)):
            by_key = spaces.Dict([(x.name, _input_space(x, shown[x.name], frames)) for x in inputs])  # type: ignore[index]
            if len(inputs) > 1 or spaces.flatdim(by_key) != frames * spaces.flatdim(shown) or len(keys(shown)) == 1:
                return by_key
        if len(inputs) == 1:
            return _input_space(inputs[0], shown, frames)
        parts = _unmasked_parts(shown)
        if len(parts) == len(inputs) and all(re.fullmatch(r"obs_\d+", name) for name in self._obs_inputs):
            return spaces.Tuple([_input_space(x, part, frames) for x, part in zip(inputs, parts, strict=True)])
        raise UserError(
            f"{self._path} takes {', '.join(self._inputs) or 'no input'}. Export it with one input for the "
            f"observation, or one for each key of a Dict. If it has a memory, call that input {STATE}, and return the "
            "next memory second."
        )

    def _observed(self, batch: Any) -> dict[str, Array]:
        parts = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, tuple) else [batch]
        # ML-Agents shows a network its pictures in 0 to 1, even if the game shows bytes.
        scaled = (x / 255 if self._scales_images and x.ndim == 4 else x for x in parts)
        return dict(zip(self._obs_inputs, scaled, strict=True))

    def _run(self, outputs: list[str], feed: dict[str, Array], rows: Array) -> list[Array]:
        try:
            return list(self._session.run(outputs, {name: x[rows] for name, x in feed.items()}))
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise UserError(f"{self._path} cannot act on the game's observations: {error}") from error


def _normaliser(path: Path, options: PolicyOptions) -> VecNormalize | None:
    if options.statistics is None and (found := [x for x in statistics_beside(path) if x.parent == path.parent]):
        raise UserError(
            f"{path} does not say whether it normalises observations itself, and {found[0]} is beside it. Give "
            f"statistics={found[0]} if it needs them, as SB3's exports do, or else statistics={NO_STATISTICS}."
        )
    if options.statistics is None or options.declines_statistics:
        return None
    normaliser = read_statistics(Path(options.statistics).expanduser())
    return normaliser if normaliser.norm_obs else None


def _input_space(node: Any, shown: Space, frames: int) -> Space:
    """Returns the space of one input, which is fed from `shown`."""
    dims = tuple(node.shape[1:])
    is_choice = isinstance(shown, spaces.Discrete | spaces.MultiDiscrete)
    if is_choice and ("int" in node.type or dims == shape(shown)):  # It takes indices, and not their one-hot encoding.
        return shown
    if not all(isinstance(size, int) for size in dims):
        dims = shape(shown) if shape(shown) and frames == 1 and not is_choice else (frames * spaces.flatdim(shown),)
    return spaces.Box(-np.inf, np.inf, dims, flat_dtype(shown))


def _unmasked_parts(space: Space) -> list[Space]:
    """Returns the parts of a Tuple, or else the whole space, after dropping PettingZoo's action mask."""
    rest = [key for key in keys(space) if key != MASK_KEY]
    space = space[rest[0]] if len(rest) == 1 else space  # type: ignore[index]
    return list(space.spaces) if isinstance(space, spaces.Tuple) else [space]
