"""A policy network, held in Stable-Baselines3's own classes so that its algorithms can train it."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn

from adv_policies.games.protocol import Array, Bools
from adv_policies.games.spaces import ActionSpace, Space, bounded, choose
from adv_policies.policies.actuation import Numbers
from adv_policies.policies.policy import Decision, Policy, Sampler
from adv_policies.runs.devices import on_device

Activation = Literal["tanh", "relu", "elu", "leaky_relu", "gelu", "silu"]
ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}
SMALLEST_IMAGE = 36
"""Pixels a side: what `NatureCNN` reduces to one."""
NO_CLIP = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Inputs:
    """The observation entries that a network sees, and their frozen normalisation."""

    columns: Array
    mean: Array
    std: Array
    clip: float

    def __call__(self, observations: Array) -> Array:
        return np.asarray(self._scaled(observations.take(self.columns, axis=1), self.mean, self.std), dtype=np.float32)

    def in_torch(self) -> Callable[[torch.Tensor], torch.Tensor]:
        columns, mean, std = torch.tensor(self.columns), torch.tensor(self.mean).float(), torch.tensor(self.std).float()
        return lambda observations: self._scaled(observations[:, columns], mean, std)

    def _scaled(self, entries: Numbers, mean: Numbers, std: Numbers) -> Numbers:
        scaled: Numbers = ((entries - mean) / std).clip(-self.clip, self.clip)
        return scaled


@dataclass(frozen=True)
class Architecture:
    """Optionally convolutions, optionally an LSTM, then plain layers. Actor and critic share no weights."""

    actor: tuple[int, ...] = ()
    critic: tuple[int, ...] = ()
    activation: Activation = "tanh"
    lstm: int = 0
    embedded: bool = True
    """Whether a ReLU layer as wide as the LSTM comes before it."""
    image: tuple[int, int, int] | None = None
    """Channels, height and width, if the inputs are a picture."""
    image_features: int = 0

    @property
    def hidden_weights(self) -> int:
        """A lower bound on the number of weights, known without building the network."""
        pairs = (pair for layers in (self.actor, self.critic) for pair in pairwise((1, *layers)))
        channels, height, width = self.image or (0, 0, 0)
        convolutional = abs(channels) + abs(self.image_features * (height - SMALLEST_IMAGE) * (width - SMALLEST_IMAGE))
        return convolutional + abs(self.image_features) + self.lstm**2 + sum(abs(a * b) for a, b in pairs)

    def build(self, inputs: int, action_space: ActionSpace) -> ActorCriticPolicy:
        input_space = spaces.Box(-np.inf, np.inf, (inputs,), np.float32)
        layers = {"pi": list(self.actor), "vf": list(self.critic)}
        options: dict[str, Any] = {"activation_fn": ACTIVATIONS[self.activation], "ortho_init": False}
        options["optimizer_class"] = _no_optimiser
        if self.image:
            options["features_extractor_class"] = Convolutions
            options["features_extractor_kwargs"] = {"image": self.image, "features_dim": self.image_features}
        elif self.lstm and self.embedded:
            options["features_extractor_class"] = ReluLayer
            options["features_extractor_kwargs"] = {"features_dim": self.lstm}
        if self.lstm:
            options |= {"share_features_extractor": False, "lstm_hidden_size": self.lstm}
        kind = RecurrentActorCriticPolicy if self.lstm else ActorCriticPolicy
        # Loading a policy must not move the generator of a training run that is under way.
        with torch.random.fork_rng(devices=[]):
            return kind(input_space, action_space, lambda _: 0, layers, **options)


def _no_optimiser(*_: Any, **__: Any) -> None:
    """Whatever trains the network brings its own, and torch takes a second to import what the first one needs."""


class ReluLayer(BaseFeaturesExtractor):
    def __init__(self, observation_space: spaces.Box, features_dim: int) -> None:
        super().__init__(observation_space, features_dim)
        self.linear = nn.Linear(observation_space.shape[0], features_dim)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.linear(observations))


class Convolutions(NatureCNN):
    """Takes the picture as a flat row. What follows it in the row passes through."""

    def __init__(self, observation_space: Space, image: tuple[int, int, int], features_dim: int) -> None:
        super().__init__(spaces.Box(0, 1, image), features_dim, normalized_image=True)
        self._image, self._pixels = image, int(np.prod(image))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        pictures = observations[:, : self._pixels].reshape(-1, *self._image)
        return torch.cat([super().forward(pictures), observations[:, self._pixels :]], dim=1)


class Network(Policy):
    def __init__(
        self,
        observation_space: Space,
        action_space: ActionSpace,
        inputs: Inputs,
        architecture: Architecture,
        deterministic: bool = False,
    ) -> None:
        super().__init__(observation_space, action_space, 2 * architecture.lstm, deterministic)
        self.inputs, self.architecture = inputs, architecture
        self.module = architecture.build(len(inputs.columns), action_space)
        self.uses_masks = True
        """False for a user's model that would play an illegal move where it is deployed."""
        self.critic: ActorCriticPolicy | None = None
        """The module that holds the value function which it was trained with, if that is known."""
        self.player = self.module
        """The module that `decide` runs. It may be a copy on a GPU, while training and gradients use `module`."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy is made to be trained, so it must play with the module that is trained."""
        other = copy(self)
        vars(other).update(deepcopy(vars(self) | {"player": self.module}, memo))
        return other

    def play_on(self, device: str) -> None:
        self.player = on_device(self.module, device)

    @torch.inference_mode()
    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        # The layers are called directly: SB3's own `predict` spends longer on checks and distributions than on them.
        inputs, state, player = torch.from_numpy(self.inputs(observations)), torch.from_numpy(memory), self.player
        if player is not self.module:
            inputs, state = inputs.to(player.device), state.to(player.device)
        latent, state = _latent(player, inputs, state)
        outputs, memory, space = player.action_net(latent).cpu().numpy(), state.cpu().numpy(), self.action_space
        if not isinstance(space, spaces.Box):
            return choose(space, outputs, legal if self.uses_masks else None, random), memory
        if random is not None:
            outputs += self.module.log_std.exp().numpy() * random.standard_normal(outputs.shape, dtype=np.float32)
        return bounded(space, outputs.reshape(len(outputs), *space.shape)), memory

    def latent(self, inputs: torch.Tensor, memory: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The actor's last hidden layer, and the next memory."""
        return _latent(self.module, inputs, memory)

    def value(self, inputs: torch.Tensor, memory: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What the critic expects, and its own next memory."""
        assert self.critic is not None
        features = self.critic.vf_features_extractor(inputs)
        features, memory = _remembering(getattr(self.critic, "lstm_critic", None), features, memory)
        return self.critic.value_net(self.critic.mlp_extractor.forward_critic(features))[:, 0], memory

    @torch.no_grad()
    def take_actor(self, weights: list[torch.Tensor]) -> None:
        """Take the values of another module's `actor_weights`, and blank the critic."""
        for parameter in self.module.parameters():
            parameter.zero_()
        for own, theirs in zip(actor_weights(self.module), weights, strict=True):
            own.copy_(theirs)


def _latent(module: ActorCriticPolicy, inputs: torch.Tensor, memory: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    features = module.pi_features_extractor(inputs)
    if isinstance(module, RecurrentActorCriticPolicy):
        features, memory = _remembering(module.lstm_actor, features, memory)
    return module.mlp_extractor.forward_actor(features), memory


def _remembering(lstm: nn.LSTM | None, features: torch.Tensor, memory: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if lstm is None:
        return features, memory
    features, cell = torch.lstm_cell(features, memory.chunk(2, dim=1), *lstm.parameters())
    return features, torch.cat([features, cell], dim=1)


def actor_weights(policy: Any) -> list[torch.Tensor]:
    """Those of any SB3 actor-critic policy, from input to output. A Gaussian's log standard deviations are last."""
    lstm = [policy.lstm_actor] if isinstance(policy, RecurrentActorCriticPolicy) else []
    parts = policy.pi_features_extractor, *lstm, policy.mlp_extractor.policy_net, policy.action_net
    noise = [policy.log_std] if isinstance(policy.action_space, spaces.Box) else []
    return [*(weights for part in parts for weights in part.parameters()), *noise]
