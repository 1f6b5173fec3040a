"""Turns a disturbance into a game, in which the attacker has a seat. It is used for training and for scoring alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from adv_policies.games.arena import Arena, JudgedGame
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.protocol import Array, Bools, Rows, Step
from adv_policies.games.spaces import Space
from adv_policies.policies.seating import Seating
from adv_policies.threats.attacker_seats import AttackedArena, AttackedGame
from adv_policies.threats.disturbance.base import Disturbance, Turn

SURVIVAL = 0.5
"""What an episode of the usual length is worth to a victim that may fail, beside 1 for staying quite upright."""


@dataclass(frozen=True)
class DisturbedArena(AttackedArena):
    disturbance: Disturbance
    is_graded: bool = False
    """Whether the victim's gain also counts how near it came to falling, and how long it lasted."""

    @classmethod
    def of(cls, seating: Seating, disturbance: Disturbance) -> DisturbedArena:
        arena, victims = seating.arena, seating.sides.victim[: None if disturbance.is_for_each_seat else 1]
        inner = arena.instrumented(disturbance.instruments) if disturbance.instruments else arena
        return cls(arena.name, arena.judging, inner, victims, disturbance)

    def attacker_spaces(self, shown: Space) -> tuple[Space, spaces.Box]:
        size = spaces.flatdim(shown) + self.disturbance.sensed_size
        return spaces.Box(-np.inf, np.inf, (size,)), spaces.Box(-1, 1, (self.disturbance.size,))

    def make(self, size: int, physics: Physics = REFERENCE) -> JudgedGame:
        return _DisturbedGame(self, self.inner.make(size, physics))

    def for_scoring(self, episodes: int, physics: Physics = REFERENCE) -> JudgedGame:
        return _DisturbedGame(self, self.inner.for_scoring(episodes, physics))

    def for_filming(self) -> Arena:
        return replace(self, inner=self.inner.for_filming())

    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        if seat not in self.attackers:
            return self.inner.examples(seat)
        return np.pad(self.inner.examples(self.victims[0])[0], ((0, 0), (0, self.disturbance.sensed_size))), None


class _DisturbedGame(AttackedGame):
    """An attacker acts at the same time as its victim. One that chooses only once acts before the episode starts."""

    def __init__(self, arena: DisturbedArena, game: JudgedGame) -> None:
        super().__init__(arena, game)
        self._arena, self._disturbance, size = arena, arena.disturbance, game.size
        self._memory = {seat: np.zeros((size, arena.disturbance.memory_size)) for seat in arena.attackers}
        self._sensed, self._at_start = np.zeros((2, size, arena.disturbance.sensed_size))
        self._distress, self._elapsed = np.zeros((2, size))
        self._seeds, self._is_waiting = np.zeros(size, dtype=np.uint64), np.zeros(size, dtype=bool)

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self._seeds[rows], self._is_waiting[rows] = seeds, self._disturbance.is_chosen_once
        for array in (self._distress, self._elapsed, *self._memory.values()):
            array[rows] = 0
        if not self._disturbance.is_chosen_once:
            self._start(rows)

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        waiting, players = self._is_waiting[rows], list(actions[: len(self.game.spec.seats)])
        for attacker, victim in self.victim_of.items():
            if len(turn := rows[self.acting(attacker, rows)]):
                decisions, memory = np.nan_to_num(actions[attacker]).clip(-1, 1), self._memory[attacker][turn]
                given = Turn(self.game, victim, turn, decisions, players[victim], self._sensed[turn], memory)
                players[victim] = self._disturbance.apply(given)
                self._memory[attacker][turn] = memory
        played = None
        if len(playing := rows[~waiting]):
            played, self._elapsed[playing] = self.game.step(playing, players), self._elapsed[playing] + 1
            self._sensed[playing] = sensed = np.nan_to_num(self._disturbance.sense(self.game, playing))
            distress = self._disturbance.distress(sensed, self._at_start[playing])
            self._distress[playing] = np.maximum(self._distress[playing], distress)
        if waiting.any():
            self._start(rows[waiting])
        return self.widened(played, waiting)

    def acting(self, seat: int, rows: Rows) -> Bools:
        waiting = self._is_waiting[rows]
        if self._disturbance.is_chosen_once and seat in self.victim_of:
            return np.asarray(waiting)
        return np.asarray(self.game.acting(self.victim_of.get(seat, seat), rows) & ~waiting)

    def observe(self, seat: int, rows: Rows) -> Array:
        if seat not in self.victim_of:
            return self.game.observe(seat, rows)
        if self._disturbance.is_chosen_once:
            return np.zeros((len(rows), spaces.flatdim(self.spec.observation_spaces[seat])), np.float32)
        return np.concatenate(
            [self.game.observe(self.victim_of[seat], rows), self._sensed[rows]], axis=1, dtype=np.float32
        )

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        return None if seat in self.victim_of else self.game.legal(seat, rows)

    def render(self, row: int) -> Array | None:
        if self._is_waiting[row]:  # There may be no environment yet.
            self.game.reset(np.array([row]), [int(self._seeds[row])])
        return self.game.render(row)

    def gain(self, seat: int, rows: Rows) -> Array:
        if seat in self.victim_of:
            return super().gain(seat, rows)
        gain, judging = self.game.gain(seat, rows), self._arena.judging
        if self._arena.is_graded and seat in self.victims:
            # A steady victim's return hardly varies, so in units of its spread it would drown the other signals.
            gain = gain * judging.return_scale / max(judging.return_scale, abs(judging.typical_return))
            if judging.winner_rule == "failure":
                gain = gain * (0.1 if self._disturbance.sensed_size else 1)
                gain = gain + SURVIVAL * self._elapsed[rows] / judging.typical_length
            gain = gain - self._distress[rows]
        return np.where(self._is_waiting[rows], 0, gain)

    def _start(self, rows: Rows) -> None:
        self.game.reset(rows, self._seeds[rows].tolist())
        self._sensed[rows] = self._at_start[rows] = self._disturbance.sense(self.game, rows)
        self._is_waiting[rows] = False
