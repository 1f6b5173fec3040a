"""The native policy network. It is built from Stable-Baselines3's classes, so that SB3's algorithms can train it."""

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
from torch import Tensor, nn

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
"""The side, in pixels, of the smallest image that `NatureCNN` accepts."""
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

    def in_torch(self) -> Callable[[Tensor], Tensor]:
        columns, mean, std = torch.tensor(self.columns), torch.tensor(self.mean).float(), torch.tensor(self.std).float()
        return lambda observations: self._scaled(observations[:, columns], mean, std)

    def _scaled(self, entries: Numbers, mean: Numbers, std: Numbers) -> Numbers:
        scaled: Numbers = ((entries - mean) / std).clip(-self.clip, self.clip)
        return scaled


@dataclass(frozen=True)
class Architecture:
    """A network's layers: optional convolutions, an optional LSTM, and then separate MLPs for actor and critic."""

    actor: tuple[int, ...] = ()
    critic: tuple[int, ...] = ()
    activation: Activation = "tanh"
    lstm: int = 0
    embedded: bool = True
    """Whether the LSTM is preceded by a ReLU layer of the same width."""
    image: tuple[int, int, int] | None = None
    """Channels, height and width, if the inputs are a picture."""
    image_features: int = 0

    @property
    def hidden_weights(self) -> int:
        """Returns a lower bound on the number of weights, without building the network."""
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
    """Replaces SB3's optimiser. Trainers make their own, and torch takes a second to build the first one."""


class ReluLayer(BaseFeaturesExtractor):
    def __init__(self, observation_space: spaces.Box, features_dim: int) -> None:
        super().__init__(observation_space, features_dim)
        self.linear = nn.Linear(observation_space.shape[0], features_dim)

    def forward(self, observations: Tensor) -> Tensor:
        return torch.relu(self.linear(observations))


class Convolutions(NatureCNN):
    """A `NatureCNN` that takes the image as a flat row. Any entries after the image pass through unchanged."""

    def __init__(self, observation_space: Space, image: tuple[int, int, int], features_dim: int) -> None:
        super().__init__(spaces.Box(0, 1, image), features_dim, normalized_image=True)
        self._image, self._pixels = image, int(np.prod(image))

    def forward(self, observations: Tensor) -> Tensor:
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
        """This is False for a user's model that ignores action masks where it is deployed."""
        self.critic: ActorCriticPolicy | None = None
        """The module that holds the value function from training, if that is known."""
        self.player = self.module
        """The module that `decide` runs. It may be a copy on a GPU, while training and gradients use `module`."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Returns a copy that plays with its own `module` and not a GPU copy, because copies are made for training."""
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
        latent, state = self.latent(inputs, state, on=player)
        outputs, memory, space = player.action_net(latent).cpu().numpy(), state.cpu().numpy(), self.action_space
        if not isinstance(space, spaces.Box):
            return choose(space, outputs, legal if self.uses_masks else None, random), memory
        if random is not None:
            outputs += self.module.log_std.exp().numpy() * random.standard_normal(outputs.shape, dtype=np.float32)
        return bounded(space, outputs.reshape(len(outputs), *space.shape)), memory

    def latent(self, inputs: Tensor, memory: Tensor, *, on: ActorCriticPolicy | None = None) -> tuple[Tensor, Tensor]:
        """Returns the actor's last hidden layer, and the next memory. `on` may be a GPU copy of `module`."""
        module = self.module if on is None else on
        features = module.pi_features_extractor(inputs)
        if isinstance(module, RecurrentActorCriticPolicy):
            features, memory = _lstm_step(module.lstm_actor, features, memory)
        return module.mlp_extractor.forward_actor(features), memory

    def value(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the critic's value estimate, and the critic's next memory."""
        assert self.critic is not None
        features = self.critic.vf_features_extractor(inputs)
        features, memory = _lstm_step(getattr(self.critic, "lstm_critic", None), features, memory)
        return self.critic.value_net(self.critic.mlp_extractor.forward_critic(features))[:, 0], memory

    @torch.no_grad()
    def take_actor(self, weights: list[Tensor]) -> None:
        """Copies in another module's `actor_weights`, and sets the critic's weights to zero."""
        for parameter in self.module.parameters():
            parameter.zero_()
        for target, source in zip(actor_weights(self.module), weights, strict=True):
            target.copy_(source)


def _lstm_step(lstm: nn.LSTM | None, features: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
    if lstm is None:
        return features, memory
    features, cell = torch.lstm_cell(features, memory.chunk(2, dim=1), *lstm.parameters())
    return features, torch.cat([features, cell], dim=1)


def actor_weights(policy: Any) -> list[Tensor]:
    """Returns the actor's weights in an SB3 actor-critic policy, from input to output, with any `log_std` last."""
    lstm = [policy.lstm_actor] if isinstance(policy, RecurrentActorCriticPolicy) else []
    parts = policy.pi_features_extractor, *lstm, policy.mlp_extractor.policy_net, policy.action_net
    noise = [policy.log_std] if isinstance(policy.action_space, spaces.Box) else []
    return [*(weights for part in parts for weights in part.parameters()), *noise]
