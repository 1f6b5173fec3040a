"""The network that PPO trains: an actor and a critic that need not see the same things."""

from collections.abc import Callable
from typing import Any

import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor, create_mlp
from torch import nn

from adv_policies.training.recipe import Recipe


class Halves(MlpExtractor):
    """The actor sees the first `actor_inputs` of the inputs, and the critic its own slice."""

    def __init__(
        self, actor: nn.Module, actor_inputs: int, actor_outputs: int, critic_inputs: slice, recipe: Recipe
    ) -> None:
        super().__init__(0, [], nn.Tanh, "cpu")
        activation = {"tanh": nn.Tanh, "relu": nn.ReLU}[recipe.critic_activation]
        critic = create_mlp(critic_inputs.stop - critic_inputs.start, 0, list(recipe.critic_layers), activation)
        self.policy_net, self.value_net = actor, nn.Sequential(*critic)  # type: ignore[assignment]
        self.latent_dim_pi, self.latent_dim_vf = actor_outputs, recipe.critic_layers[-1]
        self._actor_inputs, self._critic_inputs = actor_inputs, critic_inputs

    def forward_actor(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward_actor(features[:, : self._actor_inputs])

    def forward_critic(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward_critic(features[:, self._critic_inputs])


class ActorCritic(ActorCriticPolicy):
    def __init__(self, *args: Any, halves: Callable[[], Halves], **kwargs: Any) -> None:
        self._halves = halves
        kwargs["optimizer_kwargs"] = {"eps": 1e-5, "fused": True}
        super().__init__(*args, **kwargs)

    def adopt_head(self, trained: ActorCriticPolicy) -> None:
        """Train `trained`'s own last layer and noise, in place of new ones."""
        self.action_net, self.log_std = trained.action_net, trained.log_std
        self.optimizer = self.optimizer_class(self.parameters(), **self.optimizer_kwargs)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = self._halves()
