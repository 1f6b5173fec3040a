"""Fine-tunes a trained network with PPO and a new critic.

The actor's input is its own frozen normalisation of the observation, followed by its recurrent state (its memory). An
LSTM therefore trains with plain PPO, with gradients truncated to one step, which is far faster than `RecurrentPPO`.
"""

from copy import deepcopy

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import nn

from adv_policies.games.protocol import Array
from adv_policies.policies.network import Network, actor_weights
from adv_policies.policies.policy import Policy
from adv_policies.policies.window import without_window
from adv_policies.policies.wrappers import ActionRepeat, as_action_repeat
from adv_policies.runs.errors import UserError
from adv_policies.training.actor_critic import SeparateNetworks
from adv_policies.training.anchor import MINIBATCH, Anchor
from adv_policies.training.learner import Learner
from adv_policies.training.observation_selector import ObservationSelector
from adv_policies.training.pool import NORMAL
from adv_policies.training.recipe import FineTuningConfig, Recipe
from adv_policies.training.seat_env import SeatVecEnv
from adv_policies.training.smoothing import Smoothing


def is_tunable(victim: Policy) -> bool:
    return isinstance(as_action_repeat(victim).inner, Network)


def tunable(victim: Policy) -> ActionRepeat:
    """Returns the victim as a network with its action repeat, and refuses a victim that cannot be fine-tuned."""
    if not is_tunable(victim):
        raise UserError(
            f"{victim.origin.name} cannot be fine-tuned. harden takes native files, the zoo's policies, and PPO, A2C, "
            "TRPO, MaskablePPO and RecurrentPPO models with standard networks and no stacked frames. Train any other "
            "with your own code, in adv_policies.victim_env, which holds the mixture of opponents."
        )
    return as_action_repeat(victim)


class _Trunk(nn.Module):
    """Runs a network's hidden layers on its inputs and its memory, which are concatenated."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.module = network, network.module
        self.sizes = [len(network.inputs.columns), network.memory_size]

    def forward(self, inputs_and_memory: torch.Tensor) -> torch.Tensor:
        return self.network.latent(*inputs_and_memory.split_with_sizes(self.sizes, dim=1))[0]


class _WithActorInputs(VecEnvWrapper):
    """Puts the actor's inputs and memory before the critic's inputs."""

    def __init__(self, critic_inputs: VecEnv, selector: ObservationSelector, network: Network) -> None:
        self._selector, self._actor = selector, network
        self._env = selector.env
        self._normal_play: list[Array] = []
        self._rows = np.arange(critic_inputs.num_envs)
        self._memory = np.zeros((critic_inputs.num_envs, len(self._env.side.seats), network.memory_size), np.float32)
        self._actor_size = len(network.inputs.columns) + network.memory_size
        super().__init__(critic_inputs, spaces.Box(-np.inf, np.inf, (self._actor_size + selector.size,), np.float32))

    def take_normal_play(self) -> tuple[Array, Array]:
        """Returns the actor's inputs and memory in its decisions against the normal opponent since the last call."""
        seen = np.concatenate([np.empty((0, self._actor_size), np.float32), *self._normal_play])
        self._normal_play.clear()
        inputs, memory = np.split(seen, [len(self._actor.inputs.columns)], axis=1)
        return inputs, memory

    def reset(self) -> Array:
        self._memory[:] = 0
        return self._concatenated(np.asarray(self.venv.reset()))

    @torch.no_grad()
    def step_wait(self) -> VecEnvStepReturn:
        critic_inputs, rewards, dones, infos = self.venv.step_wait()
        if self._actor.memory_size:
            inputs, memory = torch.from_numpy(self._inputs), torch.from_numpy(self._memory[self._asked])
            self._memory[self._asked] = self._actor.latent(inputs, memory)[1].numpy()
            self._memory[dones] = 0
        for info in filter(None, infos):  # Only the critic looks at a truncated episode's last observation.
            info["terminal_observation"] = np.pad(info["terminal_observation"], (self._actor_size, 0))
        return self._concatenated(np.asarray(critic_inputs)), rewards, dones, infos

    def _concatenated(self, critic_inputs: Array) -> Array:
        self._inputs, self._asked = (
            self._actor.inputs(self._selector.observations),
            (self._rows, self._env.asked.copy()),
        )
        joined = np.concatenate([self._inputs, self._memory[self._asked], critic_inputs], axis=1)
        if pool := self._env.side.pool:
            self._normal_play.append(joined[pool.is_playing(NORMAL, self._rows), : self._actor_size])
        return joined


class FineTuner(Learner):
    rescales_actions = False

    def __init__(self, env: SeatVecEnv, recipe: Recipe, seed: int, start: ActionRepeat) -> None:
        network, window = without_window(start.inner)
        assert isinstance(network, Network) and isinstance(recipe.actor, FineTuningConfig)  # noqa: PT018
        self._start, self._tuned, self._tuning = network, deepcopy(network), recipe.actor
        env.servo = start.servo
        env.side.players[env.side.rival].face(ActionRepeat(self._tuned, start.hold, start.limits, start.servo))
        super().__init__(env, recipe, seed, window)
        self._columns = self._start.inputs.columns
        self._anchor = Anchor(self._tuned, env.side.teacher or self._start)
        if self._tuning.smoothing and not recipe.ppo.critic_only and env.side.radii is not None:
            # PPO's loss takes no extra term, but its gradient can be added to before each optimizer step.
            smoothing = Smoothing(self._tuned, env.side.radii)
            self._ppo.policy.optimizer.register_step_pre_hook(lambda *_: self._add_smoothing_gradient(smoothing))

    @torch.enable_grad()
    def _add_smoothing_gradient(self, smoothing: Smoothing) -> None:
        played = self._batch.inputs
        sizes = _Trunk(self._tuned).sizes
        inputs, memory = played[torch.randint(len(played), (MINIBATCH,)), : sum(sizes)].split_with_sizes(sizes, dim=1)
        (self._tuning.smoothing * smoothing.loss(inputs, memory)).backward()  # type: ignore[no-untyped-call]

    def _training_env(self) -> VecEnv:
        self._with_inputs = _WithActorInputs(self._normaliser, self._selector, self._tuned)
        return self._with_inputs

    def _actor_and_critic(self) -> SeparateNetworks:
        trunk, width = _Trunk(self._tuned), self._tuned.module.mlp_extractor.latent_dim_pi
        return SeparateNetworks((trunk, slice(sum(trunk.sizes)), width), self._critic(sum(trunk.sizes)))

    def _initialise_weights(self) -> None:
        # SB3 has just drawn new weights for every layer that it was given, and has made a last layer of its own.
        policy, module = self._ppo.policy, self._tuned.module
        module.load_state_dict(self._start.module.state_dict())
        policy.action_net = module.action_net
        if isinstance(module.action_space, spaces.Box):
            policy.log_std = module.log_std
        policy.optimizer = policy.optimizer_class(policy.parameters(), **policy.optimizer_kwargs)

    def _after_update(self, progress: float) -> None:
        tuning, normal_play = self._tuning, self._with_inputs.take_normal_play()
        if self._recipe.ppo.critic_only:
            return
        if tuning.anchor:
            self._anchor.imitate(*normal_play, tuning.anchor * (1 - self._recipe.ppo.learning_rate_decay * progress))
        if tuning.forgetting and (bodies := self.env.side.arena.bodies):
            # The weights shrink in the first half of the stage, so that the policy has the second half to adapt.
            kept = 1 - tuning.forgetting * min(2 * progress, 1)
            joints = self._among_inputs(bodies.layout.opponent_joints)
            current, original = (actor_weights(network.module)[0].detach() for network in (self._tuned, self._start))
            current[:, joints] = kept * original[:, joints]

    def _export_actor(self) -> Network:
        return deepcopy(self._tuned)
