"""An ONNX file as a policy."""

from pathlib import Path

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import ActionSpace, Space, keys, shape, unflatten_batch
from adv_policies.policies.fitting import columns_for
from adv_policies.policies.foreign import Outputs
from adv_policies.runs.errors import UserError
from adv_policies.runs.onnx import numpy_type, open_onnx

STATE, LEGAL, NOISE = "state", "action_masks", "noise"
"""The inputs that are not the observation."""


class Onnx(Outputs):
    def __init__(self, path: Path, observation_space: Space, action_space: ActionSpace) -> None:
        self._session = open_onnx(path, "An ONNX policy")
        self._inputs = {x.name: x for x in self._session.get_inputs()}
        seen = [name for name in self._inputs if name not in (STATE, LEGAL, NOISE)]
        parts = {key: shape(observation_space[key]) for key in keys(observation_space)}  # type: ignore[index]
        self._by_key = all(name in parts and tuple(self._inputs[name].shape[1:]) == parts[name] for name in seen)
        if not seen or (len(seen) > 1 and not self._by_key):
            raise UserError(f"{path} takes {', '.join(self._inputs)}. Export it with one input for the observation.")
        self._seen, first = seen, self._inputs[seen[0]]
        self._is_index = isinstance(observation_space, spaces.Discrete | spaces.MultiDiscrete) and "int" in first.type
        if not (self._by_key or self._is_index):
            is_fixed = all(isinstance(size, int) for size in first.shape[1:])
            self._shape = (
                tuple(first.shape[1:]) if is_fixed else shape(observation_space) or (spaces.flatdim(observation_space),)
            )
            self._columns = columns_for(spaces.Box(0, 1, self._shape), observation_space)
        self._one_at_a_time = first.shape[0] == 1
        super().__init__(observation_space, action_space, self._inputs[STATE].shape[1] if STATE in self._inputs else 0)
        if NOISE in self._inputs:  # One that we exported, and that samples.
            self.sampling_is_ours, self.deterministic = True, False

    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        rows, space, width = len(observations), self.action_space, spaces.flatdim(self.action_space)
        noise = np.zeros((rows, width)) if random is None else random.standard_normal((rows, width))
        given = self._observed(observations) | {STATE: memory, NOISE: noise}
        given[LEGAL] = np.ones((rows, width)) if legal is None else legal
        feed = {name: given[name].astype(numpy_type(x.type)) for name, x in self._inputs.items()}
        if self._one_at_a_time:
            each = (self._run({name: x[row : row + 1] for name, x in feed.items()}) for row in range(rows))
            outputs = [np.concatenate(parts) for parts in zip(*each, strict=True)]
        else:
            outputs = self._run(feed)

        actions = outputs[0]
        if isinstance(space, spaces.Box) and actions.shape == (rows, 2 * width):  # As RLlib exports a Gaussian.
            self.sampling_is_ours = True
            actions = (actions[:, :width] + np.exp(actions[:, width:]) * noise).reshape(rows, *space.shape)
        return self.actions(actions, rows, legal, random), outputs[1] if self.memory_size else memory

    def _observed(self, observations: Array) -> dict[str, Array]:
        if not (self._by_key or self._is_index):
            return {self._seen[0]: observations[:, self._columns].reshape(-1, *self._shape)}
        batch = unflatten_batch(self.observation_space, observations)
        return dict(batch) if self._by_key else {self._seen[0]: batch}

    def _run(self, feed: dict[str, Array]) -> list[Array]:
        try:
            return list(self._session.run(None, feed))[: 2 if self.memory_size else 1]
        except Exception as error:  # Its errors share no narrower class.
            raise UserError(f"{self.origin.name} cannot act on the game's observations: {error}") from error
