"""Flattens a victim's response to small moves of its observations (after Zhang et al., 2020).

Playing against attackers only teaches it the moves that they happen to make. This covers all the others.
"""

import torch
from gymnasium import spaces
from torch import Tensor

from adv_policies.games.spaces import NO_BOUND, Array
from adv_policies.policies.network import Network
from adv_policies.training.anchor import outputs

CLIMBS = 2
LOG_ODDS_RANGE = 5
"""Stands in for half the range of an action, where the outputs are log-probabilities."""


class Smoothing:
    def __init__(self, network: Network, radii: Array) -> None:
        """`radii` says how far each entry of the game's observation may move."""
        inputs = network.inputs
        self._network, self._radii = (
            network,
            torch.tensor(radii[inputs.columns]).float() / torch.tensor(inputs.std).float(),
        )
        space = network.action_space
        half_range = (space.high / 2 - space.low / 2).ravel() if isinstance(space, spaces.Box) else LOG_ODDS_RANGE
        scale = torch.tensor(half_range, dtype=torch.float32).clamp(min=1e-6)
        self._scale = scale.where(scale < NO_BOUND / 2, 1)

    def roughness(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """The mean square of the largest change of its outputs that a short search finds at each of these moments."""
        usual, moves = outputs(self._network, inputs, memory), torch.randn_like(inputs).sign()

        def change(moves: Tensor) -> Tensor:
            return (
                (outputs(self._network, inputs + self._radii * moves, memory) - usual).div(self._scale).square().mean()
            )

        for _ in range(CLIMBS):
            moves = torch.autograd.grad(change(moves.requires_grad_()), moves)[0].sign()
        return change(moves)
