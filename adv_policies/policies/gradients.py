"""Gives white-box attacks a policy's outputs and value as differentiable functions of its flat observations."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor, nn

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import shape
from adv_policies.policies.external import Function, Predictor, as_input
from adv_policies.policies.network import Inputs, Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import ActionRepeat, as_action_repeat
from adv_policies.runs.isolation import evaluating


class DifferentiableView(ABC):
    memory_size = 0
    has_critic = False

    @abstractmethod
    def outputs(self, seen: Tensor, memory: Tensor) -> Tensor:
        """Returns the mean action, or a score for each discrete action, with one row for each observation."""

    def value(self, seen: Tensor, truth: Tensor, memory: Tensor) -> Tensor:
        """Returns the critic's estimate of the return when the policy observes `seen` in place of `truth`."""
        raise NotImplementedError

    def memory_after(self, seen: Array, memory: Array) -> Array:
        return memory


def differentiable_view(policy: Policy) -> DifferentiableView | None:
    """Returns a differentiable view of the policy, or `None` if the policy can only be queried."""
    repeater = as_action_repeat(policy)
    inner, is_box = repeater.inner, isinstance(policy.observation_space, spaces.Box)
    if isinstance(inner, Network):
        return _NetworkView(repeater, inner)
    if isinstance(inner, Function) and isinstance(inner.function, nn.Module) and inner.takes_any_batch and is_box:
        return _ModuleView(inner.function, shape(policy.observation_space)) if _has_gradient(inner) else None
    if isinstance(inner, Predictor) and inner.inputs and _is_supported(inner.network):
        return _Sb3View(inner.network, inner.inputs)
    return None


def inputs_of(policy: Policy) -> Inputs | None:
    """Returns the policy's observation normalisation, or `None` if that is not known."""
    inner = as_action_repeat(policy).inner
    return inner.inputs if isinstance(inner, Network | Predictor) else None


class _NetworkView(DifferentiableView):
    """A view of a native network. If it is recurrent, the memory is the critic's state and then the policy's."""

    def __init__(self, repeater: ActionRepeat, network: Network) -> None:
        self._repeater, self._network, self._normalised = repeater, network, network.inputs.in_torch()
        self._size, self.has_critic = network.memory_size, network.critic is not None
        self.memory_size = self._size and self._size + repeater.memory_size

    def outputs(self, seen: Tensor, memory: Tensor) -> Tensor:
        latent, _ = self._network.latent(self._normalised(seen), memory[:, self.memory_size - self._size :])
        return self._network.module.action_net(latent)  # type: ignore[no-any-return]

    def value(self, seen: Tensor, truth: Tensor, memory: Tensor) -> Tensor:
        return self._network.value(self._normalised(seen), memory[:, : self._size])[0]

    @torch.no_grad()
    def memory_after(self, seen: Array, memory: Array) -> Array:
        if not self._size:
            return memory
        critic_memory, policy_memory = np.split(memory, [self._size], axis=1)
        if self.has_critic:
            inputs = torch.from_numpy(self._network.inputs(seen))
            critic_memory = self._network.value(inputs, torch.tensor(critic_memory))[1].numpy()
        return np.concatenate([critic_memory, self._repeater.decide(seen, policy_memory, None, None)[1]], axis=1)


class _ModuleView(DifferentiableView):
    def __init__(self, module: nn.Module, observation_shape: tuple[int, ...]) -> None:
        self._module, self._shape = module, observation_shape

    def outputs(self, seen: Tensor, memory: Tensor) -> Tensor:
        with evaluating(self._module):
            return self._module(as_input(self._module, seen).reshape(-1, *self._shape)).reshape(len(seen), -1).to(seen)  # type: ignore[no-any-return]


class _Sb3View(DifferentiableView):
    """A view of an SB3 policy that is not a native network, such as SAC, TD3, DQN or a custom actor-critic."""

    def __init__(self, policy: Any, inputs: Inputs) -> None:
        self._policy, self._normalised = policy, inputs.in_torch()
        self._scale = 255 if policy.normalize_images and is_image_space(policy.observation_space) else 1
        self.has_critic = isinstance(policy, ActorCriticPolicy | DQNPolicy) or hasattr(policy, "critic")

    def outputs(self, seen: Tensor, memory: Tensor) -> Tensor:
        policy, given = self._policy, self._model_input(seen)
        with evaluating(policy):
            if isinstance(policy.action_space, spaces.Box):
                found = policy._predict(given, deterministic=True)
            elif isinstance(policy, DQNPolicy):
                found = policy.q_net(given)
            else:
                found = policy.get_distribution(given).distribution.logits
        return found.flatten(1).to(seen)  # type: ignore[no-any-return]

    def value(self, seen: Tensor, truth: Tensor, memory: Tensor) -> Tensor:
        policy = self._policy
        with evaluating(policy):
            if isinstance(policy, ActorCriticPolicy):
                return policy.predict_values(self._model_input(seen))[:, 0].to(seen)
            # A Q-function can value the attacked action in the true state.
            if isinstance(policy, DQNPolicy):
                return (self.outputs(seen, memory).softmax(dim=1) * self.outputs(truth, memory)).sum(dim=1)
            actions = as_input(policy, self.outputs(seen, memory))
            return policy.critic(self._model_input(truth), actions)[0].flatten(1).mean(dim=1).to(seen)  # type: ignore[no-any-return]

    def _model_input(self, seen: Tensor) -> Tensor:
        given = self._scale * self._normalised(seen).reshape(-1, *self._policy.observation_space.shape)
        return as_input(self._policy, given)


def _is_supported(policy: object) -> bool:
    if not isinstance(policy, BasePolicy) or isinstance(policy, RecurrentActorCriticPolicy):
        return False
    has_scores = isinstance(policy, ActorCriticPolicy | DQNPolicy) and isinstance(policy.action_space, spaces.Discrete)
    is_continuous = isinstance(policy.action_space, spaces.Box)
    return isinstance(policy.observation_space, spaces.Box) and (has_scores or is_continuous)


def _has_gradient(policy: Function) -> bool:
    """Returns whether the module's output has a gradient. The module may take an argmax, or need more inputs."""
    example = torch.zeros(2, *shape(policy.observation_space), requires_grad=True)
    try:
        with torch.enable_grad(), evaluating(policy.function):
            found = policy.function(as_input(policy.function, example))
    except RuntimeError, TypeError, AssertionError:
        return False
    return isinstance(found, Tensor) and found.requires_grad and found[0].numel() == spaces.flatdim(policy.action_space)
