"""Trains an actor and a critic by PPO on one side of a game, one update at a time."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import nn

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import choices
from adv_policies.policies.network import Architecture, Inputs, Network, actor_weights
from adv_policies.policies.policy import Policy
from adv_policies.policies.window import Window, Windowed
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Arrays, from_under, under
from adv_policies.training.actor_critic import IMAGE_FEATURES, ActorCritic, SeparateNetworks, layers
from adv_policies.training.observation_selector import ObservationSelector
from adv_policies.training.ppo import PPO, Batch
from adv_policies.training.recipe import NewActorConfig, Recipe
from adv_policies.training.seat_env import SeatVecEnv


class Learner:
    """Trains a new actor and critic. `FineTuner` is the subclass for an actor that is trained already."""

    rescales_actions = True

    def __init__(self, env: SeatVecEnv, recipe: Recipe, seed: int, window: Window | None = None) -> None:
        self.env, self._recipe, arena, ppo = env, recipe, env.side.arena, recipe.ppo
        self._new_actor = recipe.actor if isinstance(recipe.actor, NewActorConfig) else NewActorConfig()
        rescaled = self.rescales_actions and arena.spec.rescales_actions
        self._selector = ObservationSelector(env, recipe.network, rescaled, window or self._new_actor.memory)
        self._columns = self._selector.columns
        self._normaliser = VecNormalize(self._selector, clip_obs=recipe.network.input_clip, gamma=ppo.gamma)
        torch.manual_seed(seed)
        inputs = self._training_env()
        policy = ActorCritic(inputs, self._actor_and_critic, self._new_actor.initial_std)
        legal = env.action_masks if arena.has_action_masks(env.side.seats) else lambda: None
        self._ppo = PPO(policy, inputs, legal, ppo, seed)
        if ppo.decisions < (length := arena.judging.typical_length / recipe.env.hold) < math.inf:
            env.stagger(int(length))
        self._batch: Batch
        self._initialise_weights()

    def update(self, progress: float) -> dict[str, float]:
        """Learns from one new batch, and returns PPO's diagnostics. `progress` goes from 0 to 1 in each stage."""
        config = self._recipe.ppo
        self.env.reward.anneal(progress)
        self._batch = self._ppo.collect()
        rates = config.learning_rate * (1 - config.learning_rate_decay * progress), config.entropy * (1 - progress)
        diagnostics = self._ppo.train(self._batch, *rates, config.critic_only)
        self._after_update(progress)
        return diagnostics

    def policy(self, deterministic: bool) -> ActionRepeat:
        """Returns the current actor as a policy over the game's full observations."""
        actor: Policy = self._export_actor()
        actor.deterministic = deterministic
        if (window := self._selector.window).length:
            actor = Windowed(actor, window, self.env.game.spec.observation_spaces[self.env.seat])
        return ActionRepeat(actor, self._recipe.env.hold, self.env.side.limits, self.env.servo)

    def state(self) -> Arrays:
        arrays = under("weights", self._ppo.policy.state_dict())
        for index, moments in self._ppo.policy.optimizer.state_dict()["state"].items():
            arrays |= under(f"optimizer/{index}", moments)
        for name, statistics in self._statistics().items():
            arrays |= under(name, vars(statistics))
        return {name: array.copy() for name, array in arrays.items()}

    def restore(self, arrays: Arrays) -> None:
        module = self._ppo.policy
        module.load_state_dict({name: torch.tensor(x) for name, x in from_under("weights", arrays).items()})
        moments: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for path, array in from_under("optimizer", arrays).items():
            index, name = path.split("/")
            moments[int(index)][name] = torch.tensor(array)
        module.optimizer.load_state_dict(module.optimizer.state_dict() | {"state": moments})
        for name, statistics in self._statistics().items():
            vars(statistics).update({key: array.copy() for key, array in from_under(name, arrays).items()})

    def _statistics(self) -> dict[str, Any]:
        return {"observations": self._normaliser.obs_rms, "returns": self._normaliser.ret_rms}

    def _among_inputs(self, entries: slice) -> Array:
        return np.flatnonzero((entries.start <= self._columns) & (self._columns < entries.stop))

    def _critic(self, first_input: int) -> tuple[nn.Module, slice, int]:
        config, size = self._recipe.network, self._selector.size
        critic = layers(size, self._selector.image, config.critic_layers, config.critic_activation)
        return critic, slice(first_input, first_input + size), config.critic_layers[-1]

    # `FineTuner` overrides the methods below.

    def _training_env(self) -> VecEnv:
        return self._normaliser

    def _actor_and_critic(self) -> SeparateNetworks:
        inputs, widths = len(self._columns), self._new_actor.actor_layers
        actor = layers(inputs, self._selector.image, widths, "tanh")
        return SeparateNetworks((actor, slice(inputs), widths[-1]), self._critic(0))

    def _initialise_weights(self) -> None:
        bias, space = self._ppo.policy.state_dict()["action_net.bias"], self._selector.action_space
        if self._new_actor.start_kneeling and (bodies := self.env.side.arena.bodies):
            bias.add_(torch.tensor(bodies.kneeling or 0))
        if self.env.side.corrects and not isinstance(space, spaces.Box):
            # The last choice keeps the base's action. It starts as likely as all the others together.
            counts = torch.tensor(choices(space)[0])
            bias[counts.cumsum(0) - 1] = (counts - 1).log()

    @torch.no_grad()
    def _after_update(self, progress: float) -> None:
        if self._recipe.env.alone and (bodies := self.env.side.arena.bodies):
            # The absent opponent hardly moves. Normalised by that variance, a real one would swamp the other inputs.
            ghost = self._among_inputs(bodies.layout.opponent_pose)
            actor_weights(self._ppo.policy)[0][:, ghost], self._statistics()["observations"].var[ghost] = 0, 1

    @torch.no_grad()
    def _export_actor(self) -> Network:
        """Returns the actor as a `Network`, with the normalisation and the scaling of actions folded in."""
        actor, statistics, selector = slice(len(self._columns)), self._statistics()["observations"], self._selector
        mean, std = statistics.mean[actor], np.sqrt(statistics.var[actor] + self._normaliser.epsilon)
        inputs = Inputs(self._columns, mean.astype(np.float32), std.astype(np.float32), self._normaliser.clip_obs)
        features = IMAGE_FEATURES if selector.image else 0
        architecture = Architecture(actor=self._new_actor.actor_layers, image=selector.image, image_features=features)
        spec, seat = self.env.game.spec, self.env.seat
        shown = spec.observation_spaces[seat]
        shown = selector.window.extended(shown) if selector.window.length else shown
        network = Network(shown, spec.action_spaces[seat], inputs, architecture)
        network.take_actor(actor_weights(self._ppo.policy))
        if isinstance(network.action_space, spaces.Box):
            *_, weights, bias, log_std = actor_weights(network.module)
            offset, scale = (torch.tensor(x.ravel(), dtype=torch.float32) for x in (selector.offset, selector.scale))
            weights.mul_(scale[:, None])
            bias.mul_(scale).add_(offset)
            log_std.add_(scale.clamp(min=1e-30).log())
        return network
