"""Defines the SB3 policy that PPO trains. The actor and the critic are separate, and may have different inputs."""

import math
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor, create_mlp
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from adv_policies.policies.network import ACTIVATIONS, Activation, Convolutions

IMAGE_FEATURES = 128


def layers(inputs: int, image: tuple[int, int, int] | None, widths: tuple[int, ...], kind: Activation) -> nn.Module:
    """Returns an MLP. If the inputs start with an image, convolutions come before the MLP."""
    front = []
    if image:
        front = [Convolutions(spaces.Box(0, 1, (inputs,)), image, IMAGE_FEATURES)]
        inputs += IMAGE_FEATURES - image[0] * image[1] * image[2]
    return nn.Sequential(*front, *create_mlp(inputs, 0, list(widths), ACTIVATIONS[kind]))


class SeparateNetworks(MlpExtractor):
    """Runs the actor and the critic. Each is given as its layers, its slice of the inputs and its output width."""

    def __init__(self, actor: tuple[nn.Module, slice, int], critic: tuple[nn.Module, slice, int]) -> None:
        super().__init__(0, [], nn.Tanh, "cpu")
        self.policy_net, self._actor_inputs, self.latent_dim_pi = actor  # type: ignore[assignment]
        self.value_net, self._critic_inputs, self.latent_dim_vf = critic  # type: ignore[assignment]

    def forward_actor(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward_actor(features[:, self._actor_inputs])

    def forward_critic(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward_critic(features[:, self._critic_inputs])


class ActorCritic(ActorCriticPolicy):
    def __init__(self, env: VecEnv, make_networks: Callable[[], SeparateNetworks], initial_std: float) -> None:
        self._make_networks = make_networks
        options: dict[str, Any] = {
            "log_std_init": math.log(initial_std),
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        }
        super().__init__(env.observation_space, env.action_space, lambda _: 0, **options)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor: MlpExtractor = self._make_networks()
