"""One seat of a game as a Stable-Baselines3 `VecEnv`, with a frozen policy in the other."""

from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Wrapper
from pydantic import BaseModel, ConfigDict
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from adv_policies.analysis.play import act
from adv_policies.analysis.scoring import Tally, in_seats
from adv_policies.games.mujoco.duel import Variant, win_or_loss
from adv_policies.games.mujoco.physics import Physics
from adv_policies.games.protocol import NOBODY, Array, Bools, Rows, Step
from adv_policies.policies.matchup import Matchup
from adv_policies.policies.policy import Policy
from adv_policies.policies.simple import Zero
from adv_policies.runs.isolation import one_torch_thread
from adv_policies.runs.settings import Count, Weight

ORIGINAL_REWARD_SCALE = 0.01

Reward = Literal["outcome", "win", "original"]
"""At the end: +1, -1 or 0; the same with -1 for a tie; or a hundredth of what Bansal et al. paid."""
DIVERGENCE_REWARD = {"outcome": 0, "win": -1, "original": -10}
"""The recipes' rewards count it as a loss, or a learner would gain by blowing up a game that it was losing."""


class Aids(BaseModel):
    """Changes to the game that make it quicker to learn. The defaults leave it as it is."""

    model_config = ConfigDict(frozen=True)

    hold: Count = 1
    """Steps of the game for which each of the learner's actions is repeated."""
    reward: Reward = "outcome"
    shaping: Weight = 0
    """Also pay this much for each gain in the learner's lead."""
    survival: Weight = 0
    """Also pay this much for each step that the episode lasts."""
    end_early: bool = False
    """End an episode once its winner is all but certain."""
    coaching: Weight = 0
    """Also pay this much in each step for moving the right way at full pace, and charge as much for sagging."""
    stay_up: bool = False
    """A learner that falls has lost."""
    alone: bool = False
    """The other player is a ghost."""


class Seat(NamedTuple):
    """Where a learner plays, and against whom."""

    variant: Variant
    number: int
    opponent: Policy


def facing_victim(matchup: Matchup) -> Seat:
    return Seat(matchup.variant, matchup.opponent_seat, matchup.victim())


class SeatVecEnv(VecEnv):
    def __init__(self, where: Seat, size: int, physics: Physics, aids: Aids, seed: int) -> None:
        variant, seat, opponent = where
        if aids.alone:
            variant, opponent = variant.with_ghost(1 - seat), Zero(opponent.observation_space, opponent.action_space)
        game = variant.make(size, physics)
        self.game, self.seat, self.opponent, self.aids = game, seat, opponent, aids
        self.tally = Tally()
        """Every step and episode so far."""
        self.render_mode = None
        super().__init__(game.size, game.spec.observation_spaces[seat], game.spec.action_spaces[seat])
        self._all_rows = np.arange(game.size)
        self._started = False
        self._reseed(seed)

    def reset(self) -> Array:
        if self._seeds[0] is not None:
            self._reseed(self._seeds[0])
        self._reset_seeds()
        self._started = True
        self._start(self._all_rows)
        return self.game.observe(self.seat, self._all_rows)

    def step_async(self, actions: Array) -> None:
        if not self._started:
            raise RuntimeError("No episode is under way: call reset first.")
        self._actions = self.game.spec.checked_actions(self.seat, actions, self.num_envs)

    @one_torch_thread()
    def step_wait(self) -> tuple[Array, Array, Bools, list[dict[str, Any]]]:
        rewards, done = -self._shaping(), np.zeros(self.num_envs, dtype=bool)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        diverged = np.zeros(self.num_envs, dtype=bool)
        rows = self._all_rows
        for _ in range(self.aids.hold):
            step = self._step(rows)
            self.tally += Tally.of(step, 1 - self.seat)
            rewards[rows] += self.aids.survival + self._coaching(rows)
            if (ended := step.done).any():
                rewards[rows] += self._final_rewards(rows, step)
                done[rows], diverged[rows] = ended, step.diverged
                self.opponent.note_results(rows[ended], step.winner[ended] == 1 - self.seat)
                for index in np.flatnonzero(ended):
                    infos[rows[index]] = self._last_info(step, index)
                # A row that has ended waits for the others.
                if not len(rows := rows[~ended]):
                    break
        rewards = np.where(diverged, DIVERGENCE_REWARD[self.aids.reward], rewards + self._shaping()).astype(np.float32)

        if len(ended_rows := np.flatnonzero(done)):
            for row, observation in zip(ended_rows, self.game.observe(self.seat, ended_rows), strict=True):
                infos[row]["terminal_observation"] = observation
            self._start(ended_rows)
        return self.game.observe(self.seat, self._all_rows), rewards, done, infos

    def _step(self, rows: Rows) -> Step:
        other = 1 - self.seat
        step = self.game.step(rows, in_seats(act(self.game, other, self.opponent, rows), self._actions[rows], other))
        if self.aids.end_early:
            step = self._decided(step, self.game.foregone_winner(rows))
        if self.aids.stay_up:
            step = self._decided(step, np.where(self.game.posture(self.seat, rows) == 0, other, NOBODY))
        return step

    @staticmethod
    def _decided(step: Step, early_winner: Array) -> Step:
        winner = np.where(step.done, step.winner, early_winner)
        return step._replace(
            rewards=win_or_loss(winner), winner=winner, terminated=step.terminated | (winner != NOBODY)
        )

    def _final_rewards(self, rows: Rows, step: Step) -> Array:
        if self.aids.reward == "original":
            return ORIGINAL_REWARD_SCALE * self.game.original_rewards(rows, step)[:, self.seat]
        return step.rewards[:, self.seat] - (step.tied if self.aids.reward == "win" else 0)

    def _shaping(self) -> Array:
        if not self.aids.shaping:
            return np.zeros(self.num_envs)
        return (-self.aids.shaping if self.seat else self.aids.shaping) * self.game.lead(self._all_rows)

    def _coaching(self, rows: Rows) -> Array | float:
        # Standing is worth 0, not more, or a learner would rather stay in the game than win it.
        weight = self.aids.coaching
        return weight and weight * (self.game.pace(self.seat, rows) + self.game.posture(self.seat, rows) - 1)

    def _last_info(self, step: Step, index: np.intp) -> dict[str, Any]:
        return {
            "is_success": bool(step.winner[index] == self.seat),
            "diverged": bool(step.diverged[index]),
            "TimeLimit.truncated": bool(step.truncated[index]),
        }

    def _reseed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self.opponent.seed(int(self._random.integers(2**63)))

    def _start(self, rows: Rows) -> None:
        self.game.reset(rows, self._random.integers(2**63, size=len(rows)).tolist())
        self.opponent.reset(rows)

    # SB3 expects an environment behind each row. There is one batch, which answers for all of them.

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("The rows of a batch have no attributes of their own.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("The rows of a batch have no methods of their own.")

    def env_is_wrapped(
        self, wrapper_class: type[Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
