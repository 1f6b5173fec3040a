"""Runs Stable-Baselines3's PPO on one side of a game, one update at a time."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import nn
from torch.distributions import Distribution

from adv_policies.games.protocol import Array
from adv_policies.policies.network import Architecture, Inputs, Network, actor_weights
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Arrays, from_under, under
from adv_policies.training.actor_critic import IMAGE_FEATURES, ActorCritic, MaskedActorCritic, SeparateNetworks, layers
from adv_policies.training.observation_selector import ObservationSelector
from adv_policies.training.recipe import NewActorConfig, Recipe
from adv_policies.training.seat_env import SeatVecEnv


@contextmanager
def _unvalidated() -> Iterator[None]:
    """Turns off torch's validation of distributions, which takes much of a small network's forward pass."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


class Learner:
    """Trains a new actor and critic. `FineTuner` is the subclass for an actor that is trained already."""

    rescales_actions = True

    def __init__(self, env: SeatVecEnv, recipe: Recipe, seed: int) -> None:
        self.env, self._recipe, arena, ppo = env, recipe, env.side.arena, recipe.ppo
        self._new_actor = recipe.actor if isinstance(recipe.actor, NewActorConfig) else NewActorConfig()
        self._selector = ObservationSelector(env, recipe.network, self.rescales_actions and arena.spec.rescales_actions)
        self._columns = self._selector.columns
        self._normaliser = VecNormalize(self._selector, clip_obs=recipe.network.input_clip, gamma=ppo.gamma)
        options: dict[str, Any] = {
            "env": self._training_env(),
            "n_steps": ppo.decisions,
            "batch_size": ppo.envs * ppo.decisions // ppo.minibatches,
            "n_epochs": ppo.epochs,
            "gamma": ppo.gamma,
            "gae_lambda": ppo.gae_lambda,
            "vf_coef": ppo.value_weight,
            "clip_range_vf": ppo.value_clip,
            "seed": seed,
            "device": "cpu",
        }
        policy_kwargs: dict[str, Any] = {"make_networks": self._actor_and_critic}
        self._ppo: PPO | MaskablePPO
        if arena.has_action_masks(env.side.seats):
            self._ppo = MaskablePPO(MaskedActorCritic, policy_kwargs=policy_kwargs, **options)
        else:
            policy_kwargs["log_std_init"] = np.log(self._new_actor.initial_std)
            self._ppo = PPO(ActorCritic, policy_kwargs=policy_kwargs, **options)
        self._initialise_weights()
        self._ppo.set_logger(Logger(folder=None, output_formats=[]))

    def update(self, progress: float) -> dict[str, float]:
        """Learns from one new batch, and returns PPO's diagnostics. `progress` goes from 0 to 1 in each stage."""
        config, reward, ppo = self._recipe.ppo, self._recipe.reward, self._ppo
        ppo.lr_schedule = lambda _: config.learning_rate * (1 - config.learning_rate_decay * progress)
        ppo.ent_coef, remaining = config.entropy * (1 - progress), 1 - reward.fade * progress
        annealed = {"coaching": remaining * reward.coaching, "shaping": remaining * reward.shaping}
        self.env.reward.config = reward.model_copy(update=annealed)
        for name, weights in ppo.policy.named_parameters():
            weights.requires_grad = not self._recipe.is_critic_only or "value_net" in name
        with _unvalidated():
            ppo.learn(config.envs * config.decisions, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        self._after_update(progress)
        return dict(ppo.logger.name_to_value)

    def policy(self, deterministic: bool) -> ActionRepeat:
        """Returns the current actor as a policy over the game's full observations."""
        network = self._export_actor()
        network.deterministic = deterministic
        return ActionRepeat(network, self._recipe.env.hold, self.env.side.limits, self.env.servo)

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
        if self._new_actor.start_kneeling and (bodies := self.env.side.arena.bodies):
            self._ppo.policy.state_dict()["action_net.bias"].add_(torch.tensor(bodies.kneeling or 0))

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
        network = Network(spec.observation_spaces[seat], spec.action_spaces[seat], inputs, architecture)
        network.take_actor(actor_weights(self._ppo.policy))
        if isinstance(network.action_space, spaces.Box):
            *_, weights, bias, log_std = actor_weights(network.module)
            offset, scale = (torch.tensor(x.ravel(), dtype=torch.float32) for x in (selector.offset, selector.scale))
            weights.mul_(scale[:, None])
            bias.mul_(scale).add_(offset)
            log_std.add_(scale.clamp(min=1e-30).log())
        return network
