"""Copies an SB3 actor-critic into a native network, which is quicker to play and can be fine-tuned."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from adv_policies.games.spaces import ActionSpace, Space, choices
from adv_policies.policies.action_scaling import ActionMap
from adv_policies.policies.network import ACTIVATIONS, Architecture, Inputs, Network, actor_weights


def is_from_sb3(thing: object) -> bool:
    """Returns whether a class or a function is defined by SB3 or sb3-contrib."""
    return thing.__module__.startswith(("stable_baselines3.", "sb3_contrib."))


def as_network(policy: Any, inputs: Inputs, seat: tuple[Space, ActionSpace], action_map: ActionMap) -> Network | None:
    """Returns the policy as a native network, or `None` unless that would take exactly the same actions."""
    if not is_from_sb3(type(policy)) or not isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):
        return None
    extractor = policy.pi_features_extractor
    activation = next((name for name, kind in ACTIVATIONS.items() if kind is policy.activation_fn), None)
    lstm = policy.lstm_actor if isinstance(policy, RecurrentActorCriticPolicy) else None
    is_image = type(extractor) is NatureCNN
    is_flat = type(extractor) in (FlattenExtractor, CombinedExtractor) and not list(extractor.parameters())
    is_plain_lstm = lstm is None or (lstm.num_layers == 1 and lstm.bias and not lstm.proj_size)
    if not (activation and (is_image or is_flat) and is_plain_lstm and _has_plain_actions(policy, action_map)):
        return None
    architecture = Architecture(
        actor=tuple(x.out_features for x in policy.mlp_extractor.policy_net if isinstance(x, nn.Linear)),
        activation=activation,
        lstm=lstm.hidden_size if lstm else 0,
        embedded=False,
        image=policy.observation_space.shape if is_image else None,  # type: ignore[arg-type]
        image_features=extractor.features_dim if is_image else 0,
    )
    network = Network(*seat, inputs, architecture)
    network.take_actor(actor_weights(policy))
    if action_map.name == "rescale":
        _rescale_outputs(network.module, action_map)
    network.uses_masks = isinstance(policy, MaskableActorCriticPolicy)
    network.critic = _critic(policy, network)
    if is_image:  # Only convolutions are slow enough to repay the trip to a GPU.
        network.play_on(str(policy.device))
    return network


def _has_plain_actions(policy: Any, action_map: ActionMap) -> bool:
    space = policy.action_space
    if isinstance(space, spaces.Box):  # A native network clips to the game's bounds alone.
        return not policy.use_sde and action_map.name != "clip" and bool(np.all(action_map.scale))
    return not isinstance(space, spaces.MultiBinary) and not choices(space)[1].any()


@torch.no_grad()
def _rescale_outputs(module: Any, action_map: ActionMap) -> None:
    """Folds the action map into the last layer, which is exact because a rescaled Gaussian is a Gaussian."""
    scale, shift = (torch.tensor(np.ravel(x), dtype=torch.float32) for x in (action_map.scale, action_map.shift))
    module.action_net.weight.mul_(scale[:, None])
    module.action_net.bias.mul_(scale).add_(shift)
    module.log_std.add_(scale.log())


def _critic(policy: Any, network: Network) -> ActorCriticPolicy | None:
    """Returns the critic as a separate module, so that a fine-tuned victim is not saved with a stale critic."""
    actor = network.architecture
    has_separate_cnn = actor.image and not actor.lstm and not policy.share_features_extractor
    if has_separate_cnn or (actor.lstm and policy.lstm_critic is None):
        return None
    widths = tuple(x.out_features for x in policy.mlp_extractor.value_net if isinstance(x, nn.Linear))
    critic = replace(actor, critic=widths).build(len(network.inputs.columns), network.action_space)
    needed, saved = critic.state_dict(), policy.state_dict()
    if any(name not in saved or saved[name].shape != weights.shape for name, weights in needed.items()):
        return None  # The critic has another architecture, which is no reason to refuse the actor.
    critic.load_state_dict(saved, strict=False)
    return critic
