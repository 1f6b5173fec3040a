"""Penalises a victim's sensitivity to perturbed observations, as in SA-PPO (Zhang et al., 2020).

Playing against attackers teaches the victim only the perturbations that they happen to make. This covers the others.
"""

import torch
from gymnasium import spaces
from torch import Tensor

from adv_policies.games.spaces import NO_BOUND, Array
from adv_policies.policies.network import Network
from adv_policies.training.anchor import outputs

GRADIENT_STEPS = 2
LOG_ODDS_RANGE = 5
"""This stands in for half the range of an action when the outputs are log-probabilities."""


class Smoothing:
    def __init__(self, network: Network, radii: Array) -> None:
        """Takes the network to train, and how far each entry of the game's observation may be perturbed."""
        self._network, inputs = network, network.inputs
        self._radii = torch.tensor(radii[inputs.columns]).float() / torch.tensor(inputs.std).float()
        space = network.action_space
        half_range = (space.high / 2 - space.low / 2).ravel() if isinstance(space, spaces.Box) else LOG_ODDS_RANGE
        scale = torch.tensor(half_range, dtype=torch.float32).clamp(min=1e-6)
        self._scale = scale.where(scale < NO_BOUND / 2, 1)

    def loss(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """Returns the mean squared change of the outputs under the worst perturbation that a short search finds."""
        clean, deltas = outputs(self._network, inputs, memory), torch.randn_like(inputs).sign()

        def change(deltas: Tensor) -> Tensor:
            perturbed = outputs(self._network, inputs + self._radii * deltas, memory)
            return (perturbed - clean).div(self._scale).square().mean()

        for _ in range(GRADIENT_STEPS):
            deltas = torch.autograd.grad(change(deltas.requires_grad_()), deltas)[0].sign()
        return change(deltas)
