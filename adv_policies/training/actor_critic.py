"""Defines the SB3 policies that PPO trains. The actor and the critic are separate, and may have different inputs."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor, create_mlp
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


class _WithSeparateNetworks:
    def __init__(self, *args: Any, make_networks: Callable[[], SeparateNetworks], **kwargs: Any) -> None:
        self._make_networks = make_networks
        kwargs["optimizer_kwargs"] = {"eps": 1e-5, "fused": True}
        super().__init__(*args, **kwargs)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor: MlpExtractor = self._make_networks()


class ActorCritic(_WithSeparateNetworks, ActorCriticPolicy):
    """The policy for `PPO`."""


class MaskedActorCritic(_WithSeparateNetworks, MaskableActorCriticPolicy):
    """The policy for `MaskablePPO`, in games where some actions are illegal."""
