"""A seat as PPO sees it."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from adv_policies.games.mujoco.duel import Variant
from adv_policies.games.protocol import Array
from adv_policies.games.spaces import Space, choices
from adv_policies.policies.fitting import columns_for
from adv_policies.policies.network import SMALLEST_IMAGE
from adv_policies.training.recipe import Recipe
from adv_policies.training.seat import SeatVecEnv


def image_shape(space: Space) -> tuple[int, int, int] | None:
    """Channels, height and width, if the space is a picture that is large enough for convolutions."""
    if not (isinstance(space, spaces.Box) and is_image_space(space)):
        return None
    first, second, third = space.shape
    found = (first, second, third) if is_image_space_channels_first(space) else (third, first, second)
    return found if min(found[1:]) >= SMALLEST_IMAGE else None


class View(VecEnvWrapper):
    """The actor's entries of the observation, followed by what only the critic may see.

    With `rescaled`, a range of actions is offered as -1 to 1.
    """

    def __init__(self, env: SeatVecEnv, recipe: Recipe, rescaled: bool) -> None:
        self.env, self._rows, self._critic_sees_state = env, np.arange(env.num_envs), recipe.critic_sees_state
        arena = env.role.arena
        shown = arena.spec.observation_spaces[env.seat]
        self.image = image_shape(shown)
        self.columns = self._all_columns = columns_for(spaces.Box(0, 1, self.image) if self.image else shown, shown)
        if isinstance(arena, Variant):
            self.columns = self._all_columns = arena.entries(recipe.actor_sees)
            if recipe.critic_sees_state:
                self._all_columns = np.concatenate([self.columns, np.setdiff1d(arena.entries("bodies"), self.columns)])
        self.observations: Array
        """The latest, whole."""
        self.size = len(self._all_columns) + sum(part.shape[1] for part in self._unseen())

        actions = env.role.arena.spec.action_spaces[env.seat]
        self.offset, self.scale = np.zeros(1, actions.dtype), np.ones(1, actions.dtype)
        if not isinstance(actions, spaces.Box):
            self.offset = choices(actions)[1]  # PPO counts from 0.
        elif rescaled:
            limit = env.role.limits.action_limit or np.inf
            low, high = actions.low.clip(-limit, limit), actions.high.clip(-limit, limit)
            self.offset, self.scale, actions = (high + low) / 2, (high - low) / 2, spaces.Box(-1, 1, actions.shape)
        super().__init__(env, spaces.Box(-np.inf, np.inf, (self.size,), np.float32), actions)

    def reset(self) -> Array:
        return self._view(self.env.reset())

    def step_async(self, actions: Array) -> None:
        self.env.step_async(self.offset + self.scale * actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.env.step_wait()
        # PPO values a truncated episode as if it went on. That would be wrong for a critic that sees the clock,
        # and for an episode that has been paid its verdict.
        goes_on = not (
            self._critic_sees_state or self.env.role.arena.has_winner or self.env.pay.aids.reward == "return"
        )
        for row in np.flatnonzero(dones):
            last = infos[row]["terminal_observation"][self._all_columns]
            is_cut_off = goes_on and infos[row]["TimeLimit.truncated"]
            infos[row] = {"TimeLimit.truncated": True, "terminal_observation": last} if is_cut_off else {}
        return self._view(observations), rewards, dones, infos

    def _unseen(self) -> list[Array]:
        if not self._critic_sees_state:
            return []
        env = self.env
        return [env.game.unseen(env.seat, self._rows), *[env.asked[:, None]] * (len(env.role.seats) > 1)]

    def _view(self, observations: Array) -> Array:
        self.observations = observations
        return np.concatenate([observations[:, self._all_columns], *self._unseen()], axis=1, dtype=np.float32)
