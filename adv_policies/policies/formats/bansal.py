"""Reads the policy files of Bansal et al. (2018): one pickled array, holding every parameter in a fixed order."""

import math

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from torch import nn

from adv_policies.games.protocol import Array, GameSpec
from adv_policies.policies.formats.safe_unpickle import read_stubs, rebuild
from adv_policies.policies.network import Architecture, Inputs, Network

MLP = Architecture(actor=(64, 64), critic=(64, 64))
LSTM = Architecture(lstm=128)


class _Parameters:
    """Reads consecutive tensors from the flat array of parameters."""

    def __init__(self, flat: Array) -> None:
        self.rest = torch.tensor(flat)

    def take(self, *shape: int) -> torch.Tensor:
        piece, self.rest = self.rest[: math.prod(shape)], self.rest[math.prod(shape) :]
        return piece.reshape(shape)

    def take_moments(self, size: int) -> tuple[torch.Tensor, torch.Tensor]:
        total, squares, count = self.take(size), self.take(size), self.take()
        mean = total / count
        return mean, (squares / count - mean**2).clamp(min=0.01).sqrt()

    def fill(self, *parts: nn.Module | None) -> None:
        for layer in (layer for part in parts if part is not None for layer in part.modules()):
            if isinstance(layer, nn.Linear):
                layer.weight.copy_(self.take(layer.in_features, layer.out_features).T)
                layer.bias.copy_(self.take(layer.out_features))
            elif isinstance(layer, nn.LSTM):
                self._fill_lstm(layer)

    def _fill_lstm(self, lstm: nn.LSTM) -> None:
        width = lstm.hidden_size
        # The file's gates are input, candidate, forget, output. Torch's are input, forget, candidate, output.
        order = [0, 2, 1, 3]
        weight = self.take(2 * width, 4, width)[:, order].flatten(1).T
        bias = self.take(4, width)[order]
        bias[1] += 1
        values = (weight[:, :width], weight[:, width:], bias.flatten(), torch.zeros(4 * width))
        for parameter, value in zip(lstm.parameters(), values, strict=True):
            parameter.copy_(value)


@torch.no_grad()
def read_bansal(content: bytes, game: GameSpec, seat: int) -> Network:
    parameters = _Parameters(rebuild(read_stubs(content), {}, lambda path: object))
    observation_space = game.observation_spaces[seat]
    size = spaces.flatdim(observation_space)
    return_mean, return_std = parameters.take_moments(1)
    mean, std = parameters.take_moments(size)
    inputs = Inputs(np.arange(size), mean.numpy(), std.numpy(), clip=5)
    architecture = LSTM if game.name.startswith(("Kick", "Sumo")) else MLP
    network = Network(observation_space, game.action_spaces[seat], inputs, architecture)

    module = network.critic = network.module
    if isinstance(module, RecurrentActorCriticPolicy):
        parameters.fill(module.vf_features_extractor, module.lstm_critic, module.value_net)
        parameters.fill(module.pi_features_extractor, module.lstm_actor, module.action_net)
    else:
        parameters.fill(module.mlp_extractor.value_net, module.value_net)
        parameters.fill(module.mlp_extractor.policy_net, module.action_net)
    module.log_std.copy_(parameters.rest)
    module.value_net.weight.mul_(return_std)
    module.value_net.bias.mul_(return_std).add_(return_mean)
    return network
