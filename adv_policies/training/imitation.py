"""Fits a network to a table of action values, so that the network's likeliest action is the table's best."""

import numpy as np
import torch

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import ActionSpace, Space
from adv_policies.policies.network import NO_CLIP, Architecture, Inputs, Network, actor_weights
from adv_policies.training.ppo import ILLEGAL_LOGIT

LAYERS, MINIBATCH, LEARNING_RATE = (128, 128), 256, 5e-3
ROUNDS, STEPS_IN_A_ROUND = 30, 50
CLOSE_ENOUGH = 2e-4
"""Fitting stops once a decision loses no more than this on average, in the units of the values."""


def imitate(
    observation_space: Space, action_space: ActionSpace, observations: Array, legal: Bools, values: Array, visits: Array
) -> Network:
    """Returns the network. `values` is -inf for an action that was never tried, and `visits` weighs the states."""
    spread = observations.std(axis=0)
    inputs = Inputs(
        np.arange(len(spread)),
        observations.mean(axis=0),
        np.maximum(spread, np.ptp(observations, axis=0) / 4) + (spread == 0),
        NO_CLIP,
    )
    network = Network(observation_space, action_space, inputs, Architecture(LAYERS, activation="relu"), True)
    seen, allowed, weights = torch.from_numpy(inputs(observations)), torch.from_numpy(legal), visits / visits.sum()
    regrets = (values.max(axis=1, keepdims=True) - values).clip(max=1)
    best, optimizer = (
        torch.from_numpy(regrets < CLOSE_ENOUGH),
        torch.optim.Adam(actor_weights(network.module), fused=True),
    )

    def logits(rows: torch.Tensor | slice) -> torch.Tensor:
        outputs: torch.Tensor = network.module.action_net(network.latent(seen[rows], seen[rows, :0])[0])
        return outputs.where(allowed[rows], ILLEGAL_LOGIT)

    for number in range(ROUNDS):
        with torch.no_grad():
            losses = (
                weights * np.take_along_axis(regrets, logits(slice(None)).argmax(dim=1, keepdim=True).numpy(), 1)[:, 0]
            )
        if losses.sum() < CLOSE_ENOUGH:
            break
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - number / ROUNDS)
        # The states that are played wrongly get a quarter of the examples, in proportion to what they cost.
        chances = torch.from_numpy(3 * weights**0.5 / (weights**0.5).sum() + losses / losses.sum())
        for rows in torch.multinomial(chances, STEPS_IN_A_ROUND * MINIBATCH, True).chunk(STEPS_IN_A_ROUND):
            optimizer.zero_grad()
            log_chances = logits(rows).log_softmax(dim=1).where(best[rows], ILLEGAL_LOGIT)
            log_chances.logsumexp(dim=1).mean().neg().backward()  # type: ignore[no-untyped-call]
            optimizer.step()
    return network
