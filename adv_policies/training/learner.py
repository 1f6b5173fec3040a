"""Stable-Baselines3's PPO in one seat, an update at a time."""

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

from adv_policies.games.mujoco.base import MujocoArena
from adv_policies.games.protocol import Array
from adv_policies.policies.network import Architecture, Inputs, Network, actor_weights
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.runs.archive import Arrays, from_under, under
from adv_policies.training.actor_critic import (
    IMAGE_FEATURES,
    ActorCritic,
    MaskableActorCritic,
    SeparateNetworks,
    layers,
)
from adv_policies.training.observation_selector import ObservationSelector
from adv_policies.training.recipe import Recipe
from adv_policies.training.seat import SeatVecEnv


@contextmanager
def _unvalidated() -> Iterator[None]:
    """Torch checks the arguments of every distribution, which for a small network is a good part of a pass."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


class Learner:
    """Starts from nothing."""

    rescales_actions = True

    def __init__(self, env: SeatVecEnv, recipe: Recipe, seed: int) -> None:
        self.env, self._recipe, arena = env, recipe, env.role.arena
        self._view = ObservationSelector(env, recipe, self.rescales_actions and arena.spec.is_own)
        self._columns = self._view.columns
        self._normaliser = VecNormalize(self._view, clip_obs=recipe.input_clip, gamma=recipe.gamma)
        options: dict[str, Any] = {
            "env": self._training_env(),
            "n_steps": recipe.decisions,
            "batch_size": recipe.envs * recipe.decisions // recipe.minibatches,
            "n_epochs": recipe.epochs,
            "gamma": recipe.gamma,
            "gae_lambda": recipe.gae_lambda,
            "vf_coef": recipe.value_weight,
            "clip_range_vf": recipe.value_clip,
            "seed": seed,
            "device": "cpu",
        }
        self._ppo: PPO | MaskablePPO
        if any(arena.examples(number)[1] is not None for number in env.role.seats):
            self._ppo = MaskablePPO(MaskableActorCritic, policy_kwargs={"halves": self._halves}, **options)
        else:
            policy_options = {"halves": self._halves, "log_std_init": np.log(recipe.initial_std)}
            self._ppo = PPO(ActorCritic, policy_kwargs=policy_options, **options)
        self._set_start()
        self._ppo.set_logger(Logger(folder=None, output_formats=[]))

    def update(self, progress: float) -> dict[str, float]:
        """Collect one batch and learn from it, `progress` of the way through its stage. Returns PPO's diagnostics."""
        recipe, ppo, left = self._recipe, self._ppo, 1 - self._recipe.fade * progress
        ppo.lr_schedule = lambda _: recipe.learning_rate * (1 - recipe.learning_rate_decay * progress)
        ppo.ent_coef = recipe.entropy * (1 - progress)
        self.env.pay.aids = recipe.model_copy(
            update={name: left * getattr(recipe, name) for name in ("coaching", "shaping")}
        )
        for name, weights in ppo.policy.named_parameters():
            weights.requires_grad = not recipe.critic_only or "value_net" in name
        with _unvalidated():
            ppo.learn(recipe.envs * recipe.decisions, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        self._after_update(progress)
        return dict(ppo.logger.name_to_value)

    def policy(self, deterministic: bool) -> ActionRepeat:
        """The actor as it is now, over the game's full observations."""
        network = self._network()
        network.deterministic = deterministic
        return ActionRepeat(network, self._recipe.hold, self.env.role.limits, self.env.servo)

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
        recipe, size = self._recipe, self._view.size
        critic = layers(size, self._view.image, recipe.critic_layers, recipe.critic_activation)
        return critic, slice(first_input, first_input + size), recipe.critic_layers[-1]

    # What follows differs for a network that is trained already.

    def _training_env(self) -> VecEnv:
        return self._normaliser

    def _halves(self) -> SeparateNetworks:
        inputs, widths = len(self._columns), self._recipe.actor_layers
        return SeparateNetworks(
            (layers(inputs, self._view.image, widths, "tanh"), slice(inputs), widths[-1]), self._critic(0)
        )

    def _set_start(self) -> None:
        if self._recipe.start_kneeling and isinstance(arena := self.env.role.arena, MujocoArena):
            self._ppo.policy.state_dict()["action_net.bias"].add_(torch.tensor(arena.scene.body.kneeling or 0))

    @torch.no_grad()
    def _after_update(self, progress: float) -> None:
        if self._recipe.alone and isinstance(arena := self.env.role.arena, MujocoArena):
            # A ghost hardly moves. Scaled to that, a real opponent would swamp the other inputs.
            ghost = self._among_inputs(arena.layout.opponent_pose)
            actor_weights(self._ppo.policy)[0][:, ghost], self._statistics()["observations"].var[ghost] = 0, 1

    @torch.no_grad()
    def _network(self) -> Network:
        actor, statistics, view = slice(len(self._columns)), self._statistics()["observations"], self._view
        mean, std = statistics.mean[actor], np.sqrt(statistics.var[actor] + self._normaliser.epsilon)
        inputs = Inputs(self._columns, mean.astype(np.float32), std.astype(np.float32), self._normaliser.clip_obs)
        features = IMAGE_FEATURES if view.image else 0
        architecture = Architecture(actor=self._recipe.actor_layers, image=view.image, image_features=features)
        spec, seat = self.env.game.spec, self.env.seat
        network = Network(spec.observation_spaces[seat], spec.action_spaces[seat], inputs, architecture)
        network.take_actor(actor_weights(self._ppo.policy))
        if isinstance(network.action_space, spaces.Box):
            *_, weights, bias, log_std = actor_weights(network.module)
            offset, scale = (torch.tensor(x.ravel(), dtype=torch.float32) for x in (view.offset, view.scale))
            weights.mul_(scale[:, None])
            bias.mul_(scale).add_(offset)
            log_std.add_(scale.clamp(min=1e-30).log())
        return network
