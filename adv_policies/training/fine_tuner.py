"""PPO on a network that is trained already, with a new critic.

The actor's input is its own frozen normalisation of the observation, followed by its memory. So an LSTM trains with
plain PPO, its gradient stopping at the step before, and without the far slower update of `RecurrentPPO`.
"""

from copy import deepcopy

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import nn

from adv_policies.games.protocol import Array
from adv_policies.policies.network import Network
from adv_policies.policies.policy import Policy
from adv_policies.policies.wrappers import Held
from adv_policies.runs.errors import UserError
from adv_policies.training.actor_critic import ActorCritic, Halves
from adv_policies.training.learner import Learner, View
from adv_policies.training.recipe import Recipe
from adv_policies.training.seat import SeatVecEnv


def tunable(victim: Policy) -> tuple[Network, int]:
    """The victim's network, and for how many steps it holds an action."""
    network, hold = (victim.inner, victim.hold) if isinstance(victim, Held) else (victim, 1)
    if not isinstance(network, Network):
        raise UserError(
            f"{victim.origin.name} cannot be fine-tuned. harden takes bundled/N, bansal/N and the files that "
            "selfplay, harden and attack write."
        )
    return network, hold


class _Trunk(nn.Module):
    """A network's hidden layers, as a function of its inputs and memory side by side."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.module = network, network.module
        self.sizes = [len(network.inputs.columns), network.memory_size]

    def forward(self, inputs_and_memory: torch.Tensor) -> torch.Tensor:
        return self.network.latent(*inputs_and_memory.split_with_sizes(self.sizes, dim=1))[0]


class _WithActorInputs(VecEnvWrapper):
    """Puts the actor's inputs and memory before the critic's inputs."""

    def __init__(self, critics: VecEnv, view: View, network: Network) -> None:
        self._view, self._network = view, network
        self._memory = torch.zeros(critics.num_envs, network.memory_size)
        size = len(network.inputs.columns) + network.memory_size + view.size
        super().__init__(critics, spaces.Box(-np.inf, np.inf, (size,), np.float32))

    def reset(self) -> Array:
        self._memory.zero_()
        return self._joined(np.asarray(self.venv.reset()))

    @torch.no_grad()
    def step_wait(self) -> VecEnvStepReturn:
        critics, rewards, dones, infos = self.venv.step_wait()
        if self._network.memory_size:
            _, self._memory = self._network.latent(torch.from_numpy(self._inputs), self._memory)
            self._memory[dones] = 0
        return self._joined(np.asarray(critics)), rewards, dones, infos

    def _joined(self, critics: Array) -> Array:
        self._inputs = self._network.inputs(self._view.observations)
        return np.concatenate([self._inputs, self._memory.numpy(), critics], axis=1)


class FineTuner(Learner):
    def __init__(self, seat: SeatVecEnv, recipe: Recipe, seed: int, start: Network) -> None:
        self._start, self._network = start, deepcopy(start)
        super().__init__(seat, recipe, seed)
        self._columns = start.inputs.columns

    def policy(self, deterministic: bool) -> Held:
        network = deepcopy(self._network)
        network.deterministic = deterministic
        return Held(network, self._recipe.hold)

    def _training_env(self) -> VecEnv:
        return _WithActorInputs(self._env, self._view, self._network)

    def _halves(self) -> Halves:
        trunk = _Trunk(self._network)
        actor_inputs = sum(trunk.sizes)
        critic_inputs = slice(actor_inputs, actor_inputs + self._view.size)
        return Halves(
            trunk, actor_inputs, self._network.module.mlp_extractor.latent_dim_pi, critic_inputs, self._recipe
        )

    def _set_start(self, policy: ActorCritic) -> None:
        # SB3 has just drawn new weights for every layer that it was given.
        self._network.module.load_state_dict(self._start.module.state_dict())
        policy.adopt_head(self._network.module)

    def _first_layer(self) -> nn.Linear:
        return self._network.first_layer
