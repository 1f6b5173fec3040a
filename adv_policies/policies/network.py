"""A Gaussian policy network, held in Stable-Baselines3's own classes so that its algorithms can train it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from adv_policies.games.protocol import Array, Bools
from adv_policies.policies.policy import Policy


@dataclass(frozen=True)
class Inputs:
    """The observation entries that a network sees, and their frozen normalisation."""

    columns: Array
    mean: Array
    std: Array
    clip: float

    def __call__(self, observations: Array) -> Array:
        normalised = (observations.take(self.columns, axis=1) - self.mean) / self.std
        return np.asarray(normalised.clip(-self.clip, self.clip), dtype=np.float32)


@dataclass(frozen=True)
class Architecture:
    """Optionally a ReLU layer and an LSTM of width `lstm`, then tanh layers. Actor and critic share no weights."""

    actor: tuple[int, ...] = ()
    critic: tuple[int, ...] = ()
    lstm: int = 0

    @property
    def hidden_weights(self) -> int:
        """A lower bound on the number of weights, known without building the network."""
        pairs = (pair for layers in (self.actor, self.critic) for pair in pairwise((1, *layers)))
        return self.lstm**2 + sum(abs(before * after) for before, after in pairs)

    def build(self, inputs: int, action_space: spaces.Box) -> ActorCriticPolicy:
        input_space = spaces.Box(-np.inf, np.inf, (inputs,), np.float32)
        layers = {"pi": list(self.actor), "vf": list(self.critic)}
        # Loading a policy must not move the generator of a training run that is under way.
        with torch.random.fork_rng(devices=[]):
            if not self.lstm:
                return ActorCriticPolicy(input_space, action_space, lambda _: 0, layers, ortho_init=False)
            return RecurrentActorCriticPolicy(
                input_space,
                action_space,
                lambda _: 0,
                layers,
                ortho_init=False,
                features_extractor_class=ReluLayer,
                features_extractor_kwargs={"features_dim": self.lstm},
                share_features_extractor=False,
                lstm_hidden_size=self.lstm,
            )


class ReluLayer(BaseFeaturesExtractor):
    def __init__(self, observation_space: spaces.Box, features_dim: int) -> None:
        super().__init__(observation_space, features_dim)
        self.linear = nn.Linear(observation_space.shape[0], features_dim)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.linear(observations))


class Network(Policy):
    def __init__(
        self,
        observation_space: spaces.Box,
        action_space: spaces.Box,
        inputs: Inputs,
        architecture: Architecture,
        deterministic: bool = False,
    ) -> None:
        super().__init__(observation_space, action_space, 2 * architecture.lstm, deterministic)
        self.inputs, self.architecture = inputs, architecture
        self.module = architecture.build(len(inputs.columns), action_space)

    @torch.inference_mode()
    def decide(
        self, observations: Array, memory: Array, legal: Bools | None, random: np.random.Generator | None
    ) -> tuple[Array, Array]:
        # The layers are called directly: SB3's own `predict` spends longer on checks and distributions than on them.
        latent, next_memory = self.latent(torch.from_numpy(self.inputs(observations)), torch.from_numpy(memory))
        actions = self.module.action_net(latent).numpy()
        if random is not None:
            actions += self.module.log_std.exp().numpy() * random.standard_normal(actions.shape, dtype=np.float32)
        return actions.clip(self.action_space.low, self.action_space.high), next_memory.numpy()

    @property
    def first_layer(self) -> nn.Linear:
        """The actor's."""
        parts = self.module.pi_features_extractor, self.module.mlp_extractor.policy_net, self.module.action_net
        return next(layer for part in parts for layer in part.modules() if isinstance(layer, nn.Linear))

    def latent(self, inputs: torch.Tensor, memory: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The actor's last hidden layer, and the next memory."""
        module = self.module
        features = module.pi_features_extractor(inputs)
        if isinstance(module, RecurrentActorCriticPolicy):
            features, cell = torch.lstm_cell(features, memory.chunk(2, dim=1), *module.lstm_actor.parameters())
            memory = torch.cat([features, cell], dim=1)
        return module.mlp_extractor.forward_actor(features), memory
