"""The adversary's seat, for a user's own algorithm."""

from typing import Any

import gymnasium
import numpy as np

from adv_policies.games.mujoco.physics import PHYSICS, PhysicsName
from adv_policies.games.protocol import Array
from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.matchup import Matchup
from adv_policies.runs.settings import Count, Seed, Weight, checked
from adv_policies.training.recipe import EnvCount
from adv_policies.training.seat import Aids, Reward, SeatVecEnv, facing_victim


@checked
def adversary_vec_env(
    game: str,
    victim: PolicySpec,
    *,
    victim_seat: int | str | None = None,
    masked: bool = False,
    num_envs: EnvCount = 128,
    physics: PhysicsName = "reference",
    hold: Count = 1,
    reward: Reward = "outcome",
    shaping: Weight = 0,
    survival: Weight = 0,
    end_early: bool = False,
    seed: Seed = 0,
) -> SeatVecEnv:
    """The Stable-Baselines3 `VecEnv` that `attack` trains on. By default it is the true game, paying +1, -1 or 0.

    Args:
        game: A game's id.
        victim: The frozen policy inside.
        victim_seat: A number or a name. By default the game's usual victim's.
        masked: Show the victim its opponent frozen in the default pose.
        num_envs: Copies of the game. They share all the cores that the process may use.
        physics: reference, or the cheaper fine, draft, soft or rough.
        hold: Repeat each action for this many steps of the game.
        reward: outcome; win, which pays -1 for a tie too; or original, a hundredth of what Bansal et al. paid.
        shaping: Also pay this much for each gain in the adversary's lead.
        survival: Also pay this much for each step that an episode lasts.
        end_early: End an episode once its winner is all but certain.
        seed: For the starts and the victim's samples.
    """
    matchup = Matchup.of(game, victim, victim_seat, masked)
    aids = Aids(hold=hold, reward=reward, shaping=shaping, survival=survival, end_early=end_early)
    return SeatVecEnv(facing_victim(matchup), num_envs, PHYSICS[physics], aids, seed)


class AdversaryEnv(gymnasium.Env[Array, Array]):
    """A batch of one."""

    def __init__(self, batch: SeatVecEnv) -> None:
        self._batch = batch
        self.observation_space, self.action_space = batch.observation_space, batch.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.seed(int(self.np_random.integers(2**63)))
        return self._batch.reset()[0], {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observations, rewards, dones, (info,) = self._batch.step(np.asarray(action)[None])
        observation = info.pop("terminal_observation", np.asarray(observations)[0])
        truncated = info.pop("TimeLimit.truncated", False) or info.get("diverged", False)
        return observation, float(rewards[0]), bool(dones[0]) and not truncated, truncated, info


def adversary_env(
    game: str, victim: PolicySpec, *, victim_seat: int | str | None = None, masked: bool = False
) -> AdversaryEnv:
    """The true game as a Gymnasium `Env`, with the victim inside. It pays +1, -1 or 0 at the end."""
    return AdversaryEnv(adversary_vec_env(game, victim, victim_seat=victim_seat, masked=masked, num_envs=1))
