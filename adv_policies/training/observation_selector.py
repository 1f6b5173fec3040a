"""Adapts a seat to PPO: selects what the actor and the critic observe, and rescales the actions."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from adv_policies.games.protocol import Array, Rows
from adv_policies.games.spaces import NO_BOUND, Space, has_bounds
from adv_policies.policies.input_columns import columns_for
from adv_policies.policies.network import SMALLEST_IMAGE
from adv_policies.policies.window import Window
from adv_policies.runs.errors import UserError
from adv_policies.training.recipe import NetworkConfig
from adv_policies.training.seat_env import SeatVecEnv


def image_shape(space: Space) -> tuple[int, int, int] | None:
    """Returns the channels, height and width if the space is an image that is large enough for convolutions."""
    if not (isinstance(space, spaces.Box) and is_image_space(space)):
        return None
    first, second, third = space.shape
    found = (first, second, third) if is_image_space_channels_first(space) else (third, first, second)
    return found if min(found[1:]) >= SMALLEST_IMAGE else None


class ObservationSelector(VecEnvWrapper):
    """Shows the actor's entries of the observation and its memory, followed by the state that only the critic may see.

    With `rescaled`, PPO's actions from -1 to 1 are mapped to the game's range.
    """

    def __init__(self, env: SeatVecEnv, network: NetworkConfig, rescaled: bool, memory: int | Window = 0) -> None:
        """Takes the window of an actor that has one already, or else the length of a new one."""
        self.env, self._rows, self._critic_sees_state = env, np.arange(env.num_envs), network.critic_sees_state
        arena = env.side.arena
        shown = arena.spec.observation_spaces[env.seat]
        self.image = image_shape(shown)
        columns = columns_for(spaces.Box(0, 1, self.image) if self.image else shown, shown)
        columns = bodies.entries(network.actor_sees) if (bodies := arena.bodies) else columns
        actions = arena.spec.action_spaces[env.seat]
        self.window = memory if isinstance(memory, Window) else Window(memory, columns, actions)
        self._memory = np.zeros((env.num_envs, len(env.side.seats), self.window.size), np.float32)
        self.columns = self._all_columns = np.concatenate(
            [columns, spaces.flatdim(shown) + np.arange(self.window.size)]
        )
        if bodies and network.critic_sees_state:
            self._all_columns = np.concatenate([self.columns, np.setdiff1d(bodies.entries("bodies"), columns)])
        self.observations: Array
        """The latest observations, with all their entries and then the memory."""
        if arena.spec.needs_reset:
            env.reset()  # An external simulator may have no state before its first reset.
        self._last_state = self._critic_state(self._rows)
        self.size = len(self._all_columns) + self._last_state.shape[1]
        # PPO bootstraps the value of a truncated episode, which is wrong if the episode has a winner already.
        self._bootstraps = not arena.judging.ends_in_a_verdict
        self._can_continue = np.ones(env.num_envs, dtype=bool)
        """It is false where the victim terminated and the attacker was truncated, so no more reward could follow."""
        env.before_reset = self._keep_last_state

        self.offset, self.scale = np.zeros(1, actions.dtype), np.ones(1, actions.dtype)
        if isinstance(actions, spaces.Box) and rescaled:
            self.offset, self.scale = env.side.limits.centre_and_radius(actions)
            actions = spaces.Box(-1, 1, actions.shape)
        elif isinstance(actions, spaces.Box) and not has_bounds(actions):  # SB3 takes only finite bounds.
            actions = spaces.Box(*np.clip([actions.low, actions.high], -NO_BOUND, NO_BOUND).astype(np.float32))
        super().__init__(env, spaces.Box(-np.inf, np.inf, (self.size,), np.float32), actions)

    def reset(self) -> Array:
        self._memory[:] = 0
        return self._select(self.env.reset())

    def step_async(self, actions: Array) -> None:
        actions, asked = self.offset + self.scale * actions, (self._rows, self.env.asked)
        if self.window.length:
            self._memory[asked] = self.window.after(self._memory[asked], self.observations, actions)
        self.env.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.env.step_wait()
        for row in np.flatnonzero(dones):
            info, infos[row] = infos[row], {}
            if "staggered" in info or (info["TimeLimit.truncated"] and self._bootstraps and self._can_continue[row]):
                seen = np.concatenate([info["terminal_observation"], self._memory[row, 0]])
                last = self._concatenated(seen[None], self._last_state[[row]])
                infos[row] = {"TimeLimit.truncated": True, "terminal_observation": last[0]}
        self._memory[dones] = 0
        return self._select(observations), rewards, dones, infos

    def _keep_last_state(self, rows: Rows) -> None:
        self._last_state[rows], side = self._critic_state(rows), self.env.side
        if side.hostile and (cut_off := self.env.game.cut_off(side.rival, rows)) is not None:
            self._can_continue[rows] = cut_off

    def _critic_state(self, rows: Rows) -> Array:
        env, parts = self.env, [np.empty((len(rows), 0))]
        if self._critic_sees_state:
            parts += [env.game.unseen(env.seat, rows), *[env.asked[rows, None]] * (len(env.side.seats) > 1)]
        return np.concatenate(parts, axis=1)

    def _select(self, observations: Array) -> Array:
        memory = self._memory[self._rows, self.env.asked]
        self.observations = np.concatenate([observations, memory], axis=1) if self.window.length else observations
        return self._concatenated(self.observations, self._critic_state(self._rows))

    def _concatenated(self, observations: Array, state: Array) -> Array:
        joined = np.concatenate([observations[:, self._all_columns], state], axis=1, dtype=np.float32)
        if not np.isfinite(joined).all():
            seat = self.env.game.spec.seats[self.env.seat]
            raise UserError(f"An observation of {seat} is not finite, so it cannot be learned from.")
        return joined
