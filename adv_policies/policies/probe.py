"""Reads a policy's hidden activations as it plays. A row is the index of a game in a batch."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from adv_policies.games.protocol import Array, Bools, Rows
from adv_policies.policies.external import Function, Predictor
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Decision, Policy, Sampler
from adv_policies.policies.wrappers import ActionRepeat

MAX_UNITS = 256  # Wider activations are subsampled.


class Probe(Policy):
    """Plays as `inner` does, and records the inputs of each of its linear layers after the first."""

    def __init__(self, inner: Policy) -> None:
        super().__init__(inner.observation_space, inner.action_space)
        self._inner, self._layers = inner, _linear_layers(inner)
        self._seen: list[tuple[int, Array]] = []

    def seed(self, seed: int | None) -> None:
        self._inner.seed(seed)

    def reset(self, rows: Rows) -> None:
        self._inner.reset(rows)

    def act(self, observations: Array, rows: Rows, legal: Bools | None = None) -> Array:
        deciding = self._inner.deciding(rows)
        layer_inputs: dict[int, torch.Tensor] = {}  # The keys are ids, because two heads may share an input.

        def keep(layer: nn.Module, arguments: tuple[Tensor, ...], keywords: dict[str, Tensor]) -> None:
            layer_inputs.update({id(inputs): inputs for inputs in (*arguments, *keywords.values())})

        # The hooks last only for this call, because the opponent may play with the same module.
        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_pre_hook(keep, with_kwargs=True))
            actions = self._inner.act(observations, rows, legal)
        if hidden := [x.flatten(1) for x in list(layer_inputs.values())[1:] if x.ndim > 1 and len(x) == len(deciding)]:
            units = torch.cat(hidden, dim=1).float().numpy(force=True)
            stride = -(-units.shape[1] // MAX_UNITS)
            self._seen += zip(deciding.tolist(), units[:, ::stride].copy(), strict=True)
        return actions

    def take(self) -> list[tuple[int, Array]]:
        """Returns the row and the activations of each decision since the last call."""
        seen, self._seen = self._seen, []
        return seen

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        raise NotImplementedError("Call act, because a probe needs to know the rows.")


def has_hidden_layers(policy: Policy) -> bool:
    return len(_linear_layers(policy)) > 1


def _linear_layers(policy: Policy) -> list[nn.Linear]:
    if isinstance(policy, ActionRepeat):
        return _linear_layers(policy.inner)
    found: object = None
    if isinstance(policy, Network):
        found = policy.player
    elif isinstance(policy, Function):
        found = policy.function if policy.takes_any_batch else None
    elif isinstance(policy, Predictor):
        found = policy.network
    return [x for x in found.modules() if isinstance(x, nn.Linear)] if isinstance(found, nn.Module) else []
