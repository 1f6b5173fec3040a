"""Stable-Baselines3's PPO in one seat, an update at a time."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import nn

from adv_policies.games.protocol import Array
from adv_policies.policies.network import Architecture, Inputs, Network
from adv_policies.policies.wrappers import Held
from adv_policies.runs.archive import Arrays, from_under, under
from adv_policies.training.actor_critic import ActorCritic, Halves
from adv_policies.training.recipe import Recipe
from adv_policies.training.seat import SeatVecEnv


class View(VecEnvWrapper):
    """The actor's entries of the observation, followed by what only the critic may see."""

    def __init__(self, seat: SeatVecEnv, recipe: Recipe) -> None:
        self._seat, self._rows = seat, np.arange(seat.num_envs)
        layout = seat.game.layout(seat.game.scene)
        every = np.arange(layout.size)
        bodies = np.delete(every, layout.internals)
        self.columns = {"all": every, "bodies": bodies, "own_pose": every[layout.own_pose]}[recipe.actor_sees]
        self.observations: Array
        """The latest, whole."""
        self._critic_sees_state = recipe.critic_sees_state
        self._all_columns, unseen = self.columns, 0
        if recipe.critic_sees_state:
            self._all_columns = np.concatenate([self.columns, np.setdiff1d(bodies, self.columns)])
            unseen = seat.game.unseen(seat.seat, self._rows).shape[1]
        self.size = len(self._all_columns) + unseen
        super().__init__(seat, spaces.Box(-np.inf, np.inf, (self.size,), np.float32))

    def reset(self) -> Array:
        return self._view(self._seat.reset())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, _ = self._seat.step_wait()
        # PPO wants an episode's last observation only when it was truncated, and these games never are.
        return self._view(observations), rewards, dones, [{}] * self.num_envs

    def _view(self, observations: Array) -> Array:
        self.observations = observations
        unseen = [self._seat.game.unseen(self._seat.seat, self._rows)] if self._critic_sees_state else []
        return np.concatenate([observations[:, self._all_columns], *unseen], axis=1)


class Learner:
    def __init__(self, seat: SeatVecEnv, recipe: Recipe, seed: int) -> None:
        self.seat, self._recipe = seat, recipe
        self._view = View(seat, recipe)
        self._columns = self._view.columns
        self._env = VecNormalize(self._view, clip_obs=recipe.input_clip, gamma=recipe.gamma)
        self._ppo = PPO(
            ActorCritic,
            self._training_env(),
            n_steps=recipe.decisions,
            batch_size=recipe.envs * recipe.decisions // recipe.minibatches,
            n_epochs=recipe.epochs,
            gamma=recipe.gamma,
            gae_lambda=recipe.gae_lambda,
            vf_coef=recipe.value_weight,
            clip_range_vf=recipe.value_clip,
            policy_kwargs={"halves": self._halves, "log_std_init": np.log(recipe.initial_std)},
            seed=seed,
            device="cpu",
        )
        assert isinstance(self._ppo.policy, ActorCritic)
        self._set_start(self._ppo.policy)
        self._ppo.set_logger(Logger(folder=None, output_formats=[]))

    def update(self, progress: float) -> dict[str, float]:
        """Collect one batch and learn from it, `progress` of the way through its stage. Returns PPO's diagnostics."""
        recipe = self._recipe
        self._ppo.lr_schedule = lambda _: recipe.learning_rate * (1 - recipe.learning_rate_decay * progress)
        left = 1 - recipe.fade * progress
        self.seat.aids = recipe.model_copy(
            update={"coaching": left * recipe.coaching, "shaping": left * recipe.shaping}
        )
        for name, weights in self._ppo.policy.named_parameters():
            weights.requires_grad = not recipe.critic_only or "value_net" in name
        self._ppo.learn(recipe.envs * recipe.decisions, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        self._forget()
        return dict(self._ppo.logger.name_to_value)

    @torch.no_grad()
    def _forget(self) -> None:
        """Weaken the actor's hold on entries that should not matter to it."""
        layout = self.seat.game.layout(self.seat.game.scene)
        if self._recipe.alone:
            # A ghost hardly moves. Scaled to that, a real opponent would swamp the other inputs.
            ghost = self._among_inputs(layout.opponent_pose)
            self._first_layer().weight[:, ghost] = 0
            self._statistics()["observations"].var[ghost] = 1
        if self._recipe.forgetting and not self._recipe.critic_only:
            self._first_layer().weight[:, self._among_inputs(layout.opponent_joints)] *= 1 - self._recipe.forgetting

    def _among_inputs(self, entries: slice) -> Array:
        return np.flatnonzero((entries.start <= self._columns) & (self._columns < entries.stop))

    def _first_layer(self) -> nn.Linear:
        return next(x for x in self._ppo.policy.mlp_extractor.policy_net.modules() if isinstance(x, nn.Linear))

    def _training_env(self) -> VecEnv:
        return self._env

    def _halves(self) -> Halves:
        inputs, layers = len(self._columns), list(self._recipe.actor_layers)
        actor = nn.Sequential(*create_mlp(inputs, 0, layers, nn.Tanh))
        return Halves(actor, inputs, layers[-1], slice(0, self._view.size), self._recipe)

    def _set_start(self, policy: ActorCritic) -> None:
        if self._recipe.start_kneeling:
            policy.state_dict()["action_net.bias"].add_(torch.tensor(self.seat.game.scene.body.kneeling or 0))

    def policy(self, deterministic: bool) -> Held:
        """The actor as it is now, over the game's full observations."""
        actor, statistics = slice(len(self._columns)), self._statistics()["observations"]
        std = np.sqrt(statistics.var[actor] + self._env.epsilon)
        inputs = Inputs(
            self._columns, statistics.mean[actor].astype(np.float32), std.astype(np.float32), self._env.clip_obs
        )
        spec, seat = self.seat.game.spec, self.seat.seat
        architecture = Architecture(actor=self._recipe.actor_layers)
        network = Network(spec.observation_spaces[seat], spec.action_spaces[seat], inputs, architecture, deterministic)
        trained = self._ppo.policy.state_dict()
        network.module.load_state_dict(
            {
                name: torch.zeros_like(blank) if "value" in name else trained[name]
                for name, blank in network.module.state_dict().items()
            }
        )
        return Held(network, self._recipe.hold)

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
        return {"observations": self._env.obs_rms, "returns": self._env.ret_rms}
