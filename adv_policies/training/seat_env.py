"""Presents one side of a game as a Stable-Baselines3 `VecEnv`, with frozen policies in the other seats."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Wrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from adv_policies.evaluation.play import act
from adv_policies.evaluation.scoring import Tally
from adv_policies.games.mujoco.physics import PHYSICS
from adv_policies.games.protocol import Array, Bools, Rows, Step
from adv_policies.games.spaces import bounded, flat_space, shape
from adv_policies.policies.actuation import Servo
from adv_policies.policies.simple import Zero
from adv_policies.runs.errors import UserError
from adv_policies.runs.isolation import one_torch_thread
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.recipe import Recipe
from adv_policies.training.restarts import Restarting
from adv_policies.training.rewards import RewardFunction

MOST_EPISODES_WITHOUT_A_TURN = 1000


class SeatVecEnv(VecEnv):
    """Takes one decision for each copy of the game (a row), and plays on until the learner must decide again.

    A learner with several seats is asked for each in turn. Observations are flat.
    """

    def __init__(self, side: LearnerSeat, size: int, recipe: Recipe, seed: int) -> None:
        arena, spec, self._players = side.arena, side.arena.spec, dict(side.players)
        self.side, self.seat, self._config = side, side.seats[0], recipe.env
        self.servo: Servo | None = None
        if bodies := arena.bodies:
            self.servo = Servo(**bodies.joints()) if recipe.flat().get("servo") else None
            arena = bodies.with_ghost(side.rival) if recipe.env.alone else arena
            if recipe.env.alone or recipe.env.dummy:
                self._players[side.rival] = Zero(spec.observation_spaces[side.rival], spec.action_spaces[side.rival])
        self.game = arena.make(size, PHYSICS[recipe.env.physics])
        if recipe.env.restarts and arena.follows_seed:
            self.game = Restarting(self.game, side, recipe.env.restarts)
        self.reward = RewardFunction(self.game, side, recipe.reward)
        self.tally, self.returns = Tally(), 0.0
        """The counts of steps and episodes so far, and the sum of the returns that `RewardFunction.returns` gave."""
        self.render_mode = None
        self._space = spec.action_spaces[self.seat]
        super().__init__(size, flat_space(spec.observation_spaces[self.seat]), self._space)

        self._all_rows = np.arange(size)
        self.asked = np.zeros(size, dtype=np.intp)
        """Which of the learner's seats decides next in each row, as an index into `side.seats`."""
        self._decisions = np.zeros((size, len(side.seats), *shape(self._space)), dtype=self._space.dtype)
        self._turns_left = np.zeros((size, len(side.seats)), dtype=int)
        self._started = False
        self._until_cut = np.full(size, -1)
        self.before_reset: Callable[[Rows], None] = lambda rows: None
        """This is called with the rows whose episodes have ended, while their last state can still be read."""
        self._reseed(seed)

    @one_torch_thread()
    def reset(self) -> Array:
        if self._seeds[0] is not None:
            self._reseed(self._seeds[0])
        self._reset_seeds()
        self._started = True
        self._start(self._all_rows)
        return self._observe(self._all_rows)

    def stagger(self, decisions: int) -> None:
        """Cuts each row's episode short once, within this many decisions.

        Episodes of one length would otherwise stay in step for ever, and each batch would hold only one part of them.
        """
        self._until_cut = np.random.default_rng(0).permutation(np.arange(self.num_envs) * decisions // self.num_envs)

    def step_async(self, actions: Array) -> None:
        if not self._started:
            raise RuntimeError("No episode is under way: call reset first.")
        decided, asked = self.game.spec.checked_actions(self.seat, actions, self.num_envs), (self._all_rows, self.asked)
        self._decisions[asked] = self.side.limits(decided, self._decisions[asked])
        self._turns_left[asked] = self._config.hold

    @one_torch_thread()
    def step_wait(self) -> tuple[Array, Array, Bools, list[dict[str, Any]]]:
        before = self.reward.potential(self._all_rows)
        rewards, endings = self._play_on(self._all_rows)
        rewards += self.reward.potential(self._all_rows) - before

        self._until_cut -= 1
        cut = {"diverged": False, "TimeLimit.truncated": True, "staggered": True}
        endings = dict.fromkeys(np.flatnonzero(self._until_cut == 0).tolist(), cut) | endings
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        done = np.zeros(self.num_envs, dtype=bool)
        if endings:
            ended = np.array(sorted(endings))
            for row, observation in zip(ended, self._observe(ended), strict=True):
                infos[row], done[row] = endings[row] | {"terminal_observation": observation}, True
                if infos[row]["diverged"]:
                    rewards[row] = self.reward.for_diverging()
            self.before_reset(ended)
            self._start(ended)
        return self._observe(self._all_rows), rewards.astype(np.float32), done, infos

    def action_masks(self) -> Bools | None:
        """Returns the legal actions of the seat that decides next, or `None` if the game has no action masks."""
        masks = [self.game.legal(seat, self._all_rows) for seat in self.side.seats]
        known = [mask for mask in masks if mask is not None]
        if not known:
            return None
        each = np.stack([np.ones_like(known[0]) if mask is None else mask for mask in masks], axis=1)
        return np.asarray(each[self._all_rows, self.asked])

    def _play_on(self, rows: Rows) -> tuple[Array, dict[int, dict[str, Any]]]:
        """Steps each row until it needs a decision or ends. Returns the rewards, and the infos of the ended rows."""
        rewards = np.zeros(self.num_envs)
        endings: dict[int, dict[str, Any]] = {}
        while len(rows := self._not_waiting(rows)):
            step = self._step(rows)
            self.tally += Tally.of(step, self.side.rival)
            rewards[rows] += self.reward.each_step(rows)
            if (ended := step.done).any():
                rewards[rows[ended]] += self.reward.at_the_end(rows, step)[ended]
                self.returns += float(self.reward.returns(rows[ended]).sum())
                self._players[self.side.rival].note_results(rows[ended], self.reward.rival_did_well(rows, step)[ended])
                last = step._replace(truncated=self._was_cut_off(rows, step))
                endings |= {int(rows[index]): self._last_info(last, index) for index in np.flatnonzero(ended)}
                rows = rows[~ended]
        return rewards, endings

    def _not_waiting(self, rows: Rows) -> Rows:
        """Returns the rows that need no decision from the learner yet, and notes which seat each other row asks."""
        acting = np.stack([self.game.acting(seat, rows) for seat in self.side.seats], axis=1)
        due = acting & (self._turns_left[rows] == 0)
        waiting = due.any(axis=1)
        self.asked[rows[waiting]] = due[waiting].argmax(axis=1)
        return np.asarray(rows[~waiting])

    def _step(self, rows: Rows) -> Step:
        game, config, actions = self.game, self._config, []
        for seat in range(len(game.spec.seats)):
            turn, player = rows[game.acting(seat, rows)], self._players.get(seat)
            actions.append(self._act(seat, turn) if player is None else act(game, seat, player, turn))
        step = game.step(rows, actions)
        if game.bodies and (config.end_early or config.stay_up):
            return game.bodies.ended_early(rows, step, self.seat, config.end_early, config.stay_up)
        return step

    def _act(self, seat: int, turn: Rows) -> Array:
        index = self.side.seats.index(seat)
        self._turns_left[turn, index] -= 1
        decisions = self._decisions[turn, index]
        actions = self.servo.torques(decisions, self.game.observe(seat, turn)) if self.servo else decisions
        return bounded(self._space, actions)

    def _observe(self, rows: Rows) -> Array:
        observations = np.array(self.game.observe(self.seat, rows))
        for index, seat in enumerate(self.side.seats[1:], start=1):
            if (is_asked := self.asked[rows] == index).any():
                observations[is_asked] = self.game.observe(seat, rows[is_asked])
        return observations

    def _was_cut_off(self, rows: Rows, step: Step) -> Bools:
        """Returns whether the learner was truncated. It may have left before the episode ended, in another way."""
        each = [self.game.cut_off(seat, rows) for seat in self.side.seats]
        return np.asarray(np.any([step.truncated if x is None else x for x in each], axis=0) & ~step.diverged)

    def _last_info(self, step: Step, index: np.intp) -> dict[str, Any]:
        return {
            "is_success": bool(step.winner[index] == self.seat),
            "diverged": bool(step.diverged[index]),
            "fouled": step.fouled is not None and bool(step.fouled[index]),
            "TimeLimit.truncated": bool(step.truncated[index]),
        }

    def _reseed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        for player in self._players.values():
            player.seed(int(self._random.integers(2**63)))

    def _start(self, rows: Rows) -> None:
        """Starts new episodes in these rows, and plays each until the learner's first turn."""
        for _ in range(MOST_EPISODES_WITHOUT_A_TURN):
            self.game.reset(rows, self._random.integers(2**63, size=len(rows)).tolist())
            self._decisions[rows] = self._turns_left[rows] = 0
            for player in self._players.values():
                player.reset(rows)
            if not len(rows := np.array(sorted(self._play_on(rows)[1]), dtype=np.intp)):
                return
        raise UserError(f"{self.game.spec.seats[self.seat]} never gets a turn, so it has nothing to learn.")

    # SB3 expects a separate environment behind each row. Here the one batched game answers for all rows.

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("The rows of a batch have no attributes of their own.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks" or (masks := self.action_masks()) is None:
            raise NotImplementedError("The rows of a batch have no methods, but for action_masks in a game with masks.")
        return list(masks[list(self._get_indices(indices))])

    def env_is_wrapped(
        self, wrapper_class: type[Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
