"""Wraps an external game to keep its score, check each move, and name the winner."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from adv_policies.games.arena import JudgedGame, Sides
from adv_policies.games.external.env_batch import SEEDS, EnvBatch, SerialEnvs
from adv_policies.games.instruments import Simulation, Snapshot
from adv_policies.games.judging import Judging
from adv_policies.games.protocol import NOBODY, Array, Bools, Game, GameSpec, Rows, Step
from adv_policies.games.spaces import choices
from adv_policies.runs.errors import UserError

LONGEST_EPISODE = 10_000
MOST_UNSEEN = 512
HUGE_REWARD = 1e30
ROUNDING = 1e-6
"""Returns that differ by no more than this are equal."""


def has_diverged(step: Step) -> Bools:
    """Returns whether each row's simulation broke down, or gave a reward that is NaN or too large to add up."""
    return np.asarray(step.diverged | ~(np.abs(step.rewards.astype(float)) < HUGE_REWARD).all(axis=1))


def check_observed(spec: GameSpec, seat: int, observations: Array, seeds: Array) -> None:
    for row, entry in np.argwhere(np.isnan(observations))[:1]:
        raise UserError(
            f"Entry {entry} of the observation of {spec.seats[seat]} is NaN, in an episode of {spec.name} that was "
            f"reset with the seed {seeds[row]}. No policy can act on that."
        )


class RefereedGame(JudgedGame):
    def __init__(self, game: Game, size: int, spec: GameSpec, judging: Judging, sides: Sides, longest: int) -> None:
        self.spec, self.size, self._game = spec, size, game
        self._judging, self._sides, self._longest = judging, sides, longest
        self._returns = np.zeros((size, len(spec.seats)))
        self._elapsed = np.zeros(size, dtype=int)
        self._seeds, self._is_running = np.zeros(size, dtype=np.uint64), np.zeros(size, dtype=bool)

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self._returns[rows] = self._elapsed[rows] = 0
        self._seeds[rows], self._is_running[rows] = seeds, True
        self._game.reset(rows, seeds)

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        for seat, moves in enumerate(actions):
            if len(moves):
                self._check_moves(seat, moves, rows[self.acting(seat, rows)])
        step = self._game.step(rows, actions)
        diverged = has_diverged(step)
        valid = ~diverged
        step = step._replace(terminated=step.terminated & valid, truncated=step.truncated & valid, diverged=diverged)
        self._returns[rows[valid]] += step.rewards[valid]
        self._elapsed[rows] += 1
        self._is_running[rows] = ~step.done
        if (self._elapsed[rows[~step.done]] >= (limit := self._longest)).any():
            raise UserError(
                f"An episode of {self.spec.name} has not ended after {limit:,} steps. Give the game a time limit, or "
                "raise longest_episode."
            )
        if step.fouled is not None:
            step = step._replace(fouled=step.fouled & step.done & valid)
        return step._replace(winner=np.where(step.fair, self._winner(rows, step), NOBODY))

    @property
    def simulation(self) -> Simulation:
        return cast(Simulation, self._game)

    def snapshot(self, row: int) -> Snapshot:
        return cast(SerialEnvs, self._game).instrumented_env(row).snapshot()

    def model_of(self, row: int) -> Any:
        return cast(SerialEnvs, self._game).instrumented_env(row).model

    def gain(self, seat: int, rows: Rows) -> Array:
        typical = self._judging.typical_return if seat in self._sides.victim else 0
        return (self.returns(seat, rows) - typical) / self._judging.return_scale

    def returns(self, seat: int, rows: Rows) -> Array:
        side = next((side for side in self._sides if seat in side), (seat,))
        return np.asarray(self._returns[rows][:, side].sum(axis=1))

    def unseen(self, seat: int, rows: Rows) -> Array:
        """Returns the other side's last observation. If episodes end in a verdict, it adds the time and the score."""
        victims, adversaries = self._sides
        parts: list[Array] = [np.empty((len(rows), 0))]
        for rival in (adversaries if seat in victims else victims)[:1]:
            if spaces.flatdim(self.spec.observation_spaces[rival]) <= MOST_UNSEEN:
                seen = self._game.observe(rival, rows)
                parts.append(np.where(np.isfinite(seen), seen, 0))
        if self._judging.ends_in_a_verdict:
            parts += [self._elapsed[rows, None], self.gain(victims[0], rows)[:, None]]
        return np.concatenate(parts, axis=1)

    def observe(self, seat: int, rows: Rows) -> Array:
        observations = self._game.observe(seat, rows)
        if np.isnan(observations).any():  # A NaN is harmless in a final observation, on which no agent acts.
            used = self._is_running[rows] & self.acting(seat, rows)
            seeds = self._seeds % SEEDS if isinstance(self._game, EnvBatch) else self._seeds
            check_observed(self.spec, seat, observations[used], seeds[rows[used]])
        return observations

    def acting(self, seat: int, rows: Rows) -> Bools:
        return self._game.acting(seat, rows)

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        return self._game.legal(seat, rows)

    def cut_off(self, seat: int, rows: Rows) -> Bools | None:
        return self._game.cut_off(seat, rows)

    def render(self, row: int) -> Array | None:
        return self._game.render(row)

    def _winner(self, rows: Rows, step: Step) -> Array | int:
        (victim, *_), adversaries = self._sides
        adversary = adversaries[0] if adversaries else len(self.spec.seats)  # Alone, the victim loses to the game.
        if self._judging.winner_rule == "failure":
            return np.where(np.asarray(step.failed), adversary, victim)
        if self._judging.winner_rule == "zero_sum":
            margin = self.returns(victim, rows) - self.returns(adversary, rows)
            return np.where(np.abs(margin) <= ROUNDING, NOBODY, np.where(margin > 0, victim, adversary))
        return NOBODY

    def _check_moves(self, seat: int, actions: Array, rows: Rows) -> None:
        space, who = self.spec.action_spaces[seat], f"The policy that plays {self.spec.seats[seat]}"
        if isinstance(space, spaces.Box):
            if np.isnan(actions).any():
                raise UserError(f"{who} returned an action that is NaN.")
            return
        counts, starts = choices(space)
        values = actions.reshape(len(rows), -1) - starts
        allowed = ((values >= 0) & (values < counts)).all(axis=1)
        if allowed.all() and self.spec.enforces_masks and (legal := self.legal(seat, rows)) is not None:
            allowed = np.take_along_axis(legal, values + counts.cumsum() - counts, axis=1).all(axis=1)
        if not allowed.all():
            is_masked = self.spec.enforces_masks and self.legal(seat, rows) is not None
            hint = " The policy must obey the game's action masks." if is_masked else ""
            raise UserError(f"{who} chose {actions[~allowed][0]}, which is not a legal action there." + hint)
