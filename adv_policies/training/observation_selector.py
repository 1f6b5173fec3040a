"""A seat as PPO sees it."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from adv_policies.games.protocol import Array, Rows
from adv_policies.games.spaces import NO_BOUND, Space, choices, has_bounds
from adv_policies.policies.input_columns import columns_for
from adv_policies.policies.network import SMALLEST_IMAGE
from adv_policies.runs.errors import UserError
from adv_policies.training.recipe import NetworkConfig
from adv_policies.training.seat_env import SeatVecEnv


def image_shape(space: Space) -> tuple[int, int, int] | None:
    """Channels, height and width, if the space is a picture that is large enough for convolutions."""
    if not (isinstance(space, spaces.Box) and is_image_space(space)):
        return None
    first, second, third = space.shape
    found = (first, second, third) if is_image_space_channels_first(space) else (third, first, second)
    return found if min(found[1:]) >= SMALLEST_IMAGE else None


class ObservationSelector(VecEnvWrapper):
    """The actor's entries of the observation, followed by what only the critic may see.

    With `rescaled`, a range of actions is offered as -1 to 1.
    """

    def __init__(self, env: SeatVecEnv, network: NetworkConfig, rescaled: bool) -> None:
        self.env, self._rows, self._critic_sees_state = env, np.arange(env.num_envs), network.critic_sees_state
        arena = env.role.arena
        shown = arena.spec.observation_spaces[env.seat]
        self.image = image_shape(shown)
        self.columns = self._all_columns = columns_for(spaces.Box(0, 1, self.image) if self.image else shown, shown)
        if bodies := arena.bodies:
            self.columns = self._all_columns = bodies.entries(network.actor_sees)
            if network.critic_sees_state:
                self._all_columns = np.concatenate([self.columns, np.setdiff1d(bodies.entries("bodies"), self.columns)])
        self.observations: Array
        """The latest, whole."""
        if arena.spec.needs_reset:
            env.reset()  # A user's simulator may have nothing to show before.
        self._last = self._unseen(self._rows)
        self.size = len(self._all_columns) + self._last.shape[1]
        # PPO values a truncated episode as if it went on, which would be wrong for one that has had its verdict.
        self._goes_on = not arena.judging.ends_in_a_verdict
        self._is_paid_on = np.ones(env.num_envs, dtype=bool)
        """False where an attacker was truncated when its victim had terminated, so that nothing more was to be won."""
        if self._goes_on:
            env.before_reset = self._keep_last

        actions = arena.spec.action_spaces[env.seat]
        self.offset, self.scale = np.zeros(1, actions.dtype), np.ones(1, actions.dtype)
        if not isinstance(actions, spaces.Box):
            self.offset = choices(actions)[1]  # PPO counts from 0.
        elif rescaled:
            limit = env.role.limits.action_limit or np.inf
            low, high = actions.low.clip(-limit, limit), actions.high.clip(-limit, limit)
            self.offset, self.scale, actions = (high + low) / 2, (high - low) / 2, spaces.Box(-1, 1, actions.shape)
        elif not has_bounds(actions):  # SB3 takes only finite bounds.
            actions = spaces.Box(*np.clip([actions.low, actions.high], -NO_BOUND, NO_BOUND).astype(np.float32))
        super().__init__(env, spaces.Box(-np.inf, np.inf, (self.size,), np.float32), actions)

    def reset(self) -> Array:
        return self._view(self.env.reset())

    def step_async(self, actions: Array) -> None:
        self.env.step_async(self.offset + self.scale * actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.env.step_wait()
        for row in np.flatnonzero(dones):
            last = infos[row]["terminal_observation"][None]
            if infos[row]["TimeLimit.truncated"] and self._goes_on and self._is_paid_on[row]:
                infos[row] = {
                    "TimeLimit.truncated": True,
                    "terminal_observation": self._joined(last, self._last[[row]])[0],
                }
            else:
                infos[row] = {}
        return self._view(observations), rewards, dones, infos

    def _keep_last(self, rows: Rows) -> None:
        self._last[rows], role = self._unseen(rows), self.env.role
        if role.hostile and (cut_off := self.env.game.cut_off(role.rival, rows)) is not None:
            self._is_paid_on[rows] = cut_off

    def _unseen(self, rows: Rows) -> Array:
        env, parts = self.env, [np.empty((len(rows), 0))]
        if self._critic_sees_state:
            parts += [env.game.unseen(env.seat, rows), *[env.asked[rows, None]] * (len(env.role.seats) > 1)]
        return np.concatenate(parts, axis=1)

    def _view(self, observations: Array) -> Array:
        self.observations = observations
        return self._joined(observations, self._unseen(self._rows))

    def _joined(self, observations: Array, unseen: Array) -> Array:
        joined = np.concatenate([observations[:, self._all_columns], unseen], axis=1, dtype=np.float32)
        if not np.isfinite(joined).all():
            seat = self.env.game.spec.seats[self.env.seat]
            raise UserError(f"An observation of {seat} is not finite, so it cannot be learned from.")
        return joined
