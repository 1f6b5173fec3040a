"""Builds native networks with no hidden layer: linear rules and constant actions."""

import numpy as np
import torch
from gymnasium import spaces

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import ActionSpace, Space, flatten_batch
from adv_policies.policies.network import NO_CLIP, Architecture, Inputs, Network

NO_INPUTS = Inputs(np.zeros(0, dtype=int), np.zeros(0, np.float32), np.ones(0, np.float32), NO_CLIP)


def standardised(examples: Array) -> Inputs:
    """Returns inputs that give every entry of these observations a mean of 0 and a standard deviation of 1."""
    finite = np.nan_to_num(examples, posinf=0, neginf=0).astype(np.float32)
    spread = finite.std(axis=0)
    return Inputs(np.arange(len(spread)), finite.mean(axis=0), np.where(spread > 1e-6, spread, 1), NO_CLIP)


def linear_network(shown: Space, actions: ActionSpace, inputs: Inputs, weights: Array, bias: Array) -> Network:
    """Returns the network whose output is `inputs @ weights + bias`. It always takes its mean or likeliest action."""
    if not len(inputs.columns):  # A torch layer needs an input, so it gets one with no weight.
        inputs = Inputs(np.zeros(1, dtype=int), np.zeros(1, np.float32), np.ones(1, np.float32), 1)
        weights = np.zeros((1, len(bias)))
    network = Network(shown, actions, inputs, Architecture(), deterministic=True)
    noise = [np.full(len(bias), -10)] if isinstance(actions, spaces.Box) else []
    network.take_actor([torch.tensor(x) for x in (weights.T, bias, *noise)])
    return network


def rule_of(network: Network) -> tuple[Inputs, Array]:
    """Undoes `linear_network`. Returns the inputs, and the weights with the bias as their last row."""
    weights, bias = (x.detach().numpy().astype(float) for x in network.module.action_net.parameters())
    return (network.inputs, np.vstack([weights.T, bias])) if weights.any() else (NO_INPUTS, bias[None])


def constant(shown: Space, actions: ActionSpace, action: Array) -> Network:
    """Returns a policy that always takes this action. Where a mask forbids that, it takes the first legal one."""
    return linear_network(shown, actions, NO_INPUTS, np.empty(0), flatten_batch(actions, action[None])[0])
