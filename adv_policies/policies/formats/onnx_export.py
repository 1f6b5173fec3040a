"""Exports one step of a native policy as an ONNX graph: normalisation, network, sampling, limits, repeat and servo."""

import logging
import math
import warnings
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from adv_policies.games.spaces import choices, shape
from adv_policies.policies.formats.onnx_file import LEGAL, NOISE, STATE
from adv_policies.policies.network import Network
from adv_policies.policies.window import without_window
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.files import replacing


class _Step(nn.Module):
    """Computes `ActionRepeat.decide` around `Network.decide`, without the branches that a graph cannot take."""

    def __init__(self, policy: ActionRepeat) -> None:
        super().__init__()
        network, self._window = without_window(policy.inner)
        assert isinstance(network, Network)
        self._policy, self._network, self.module = policy, network, network.module
        self._normalised = network.inputs.in_torch()

    def forward(
        self, observation: Tensor, state: Tensor, noise: Tensor | None = None, action_masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        policy, space = self._policy, self._policy.action_space
        flat = observation.flatten(1)
        repeats, held, memory = state[:, :1], state[:, policy.decision], state[:, policy.decision.stop :]
        seen = torch.cat([flat, memory], dim=1) if self._window else flat
        latent, next_memory = self._network.latent(self._normalised(seen), memory)
        outputs = self.module.action_net(latent)
        if isinstance(space, spaces.Box):
            encoded = self._bounded(outputs if noise is None else outputs + self.module.log_std.exp() * noise)
            decision = policy.limits(encoded, held)
        else:
            decision, encoded = self._discrete_action(outputs, noise, action_masks)
        if window := self._window:
            next_memory = torch.cat([flat[:, torch.tensor(window.columns)], encoded, memory], dim=1)[:, : window.size]

        due = repeats == 0
        held = torch.where(due, decision, held)
        kept = [torch.where(due, next_memory, memory)] if policy.inner.memory_size else []
        next_state = torch.cat([torch.where(due, policy.hold, repeats) - 1, held, *kept], dim=1)
        if policy.servo:
            held = policy.servo.pull(held, flat, *map(torch.tensor, policy.servo.arrays))
        action = self._bounded(held) if isinstance(space, spaces.Box) else held.long()
        return action.reshape(-1, *shape(space)), next_state

    def _discrete_action(self, logits: Tensor, noise: Tensor | None, legal: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the actions, and their one-hot encoding."""
        if noise is not None:  # The normal noise is transformed to uniform noise, and then to Gumbel noise.
            logits = logits - (-(0.5 + 0.5 * torch.erf(noise / math.sqrt(2))).clamp(1e-7, 1 - 1e-7).log()).log()
        counts, starts = choices(self._policy.action_space)
        masked = logits if legal is None else torch.where(legal, logits, -torch.inf)
        parts = masked.split_with_sizes(counts.tolist(), dim=1)
        best = [part.argmax(dim=1, keepdim=True) for part in parts]
        one_hot = torch.cat([x == torch.arange(count) for x, count in zip(best, counts.tolist(), strict=True)], dim=1)
        return torch.cat(best, dim=1).float() + _floats(starts), one_hot.float()

    def _bounded(self, actions: Tensor) -> Tensor:
        space = self._policy.action_space
        assert isinstance(space, spaces.Box)
        return actions.clamp(_floats(space.low.ravel()), _floats(space.high.ravel()))


def _floats(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def write_onnx(path: Path, policy: ActionRepeat) -> dict[str, list[int]]:
    """Writes the policy as an ONNX file, and returns the shape of one row of each input."""
    seen, width = policy.observation_space, spaces.flatdim(policy.action_space)
    observation = seen.shape if isinstance(seen, spaces.Box) and seen.shape else (spaces.flatdim(seen),)
    examples = {"observation": torch.zeros(2, *observation), STATE: torch.zeros(2, policy.memory_size)}
    if not policy.deterministic:
        examples[NOISE] = torch.zeros(2, width)
    if not isinstance(policy.action_space, spaces.Box) and getattr(policy.inner, "uses_masks", True):
        examples[LEGAL] = torch.ones(2, width, dtype=torch.bool)

    rows = torch.export.Dim("rows")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It reports each torchvision operator that it lacks.
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Step(policy).eval(),
            kwargs=examples,
            input_names=list(examples),
            output_names=["action", "next_state"],
            dynamic_shapes={name: {0: rows} for name in examples},
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # They hold stack traces, with the paths of this machine.
    with replacing(path) as partial:
        program.save(partial, external_data=False)
    return {name: list(example.shape[1:]) for name, example in examples.items()}
