"""Turns an observation attack into a game, so that PPO can train either the attacker or the victim.

Each of the victim's seats gets an attacker's seat, whose action perturbs what the victim is about to observe.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from adv_policies.games.arena import JudgedGame
from adv_policies.games.external.referee import MOST_UNSEEN
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.protocol import Array, Bools, Rows, Step
from adv_policies.games.spaces import Space
from adv_policies.policies.seating import Seating
from adv_policies.threats.attacker_seats import AttackedArena, AttackedGame
from adv_policies.threats.observation.perturbations import PerturbationMethod


@dataclass(frozen=True)
class PerturbedArena(AttackedArena):
    perturbation: PerturbationMethod

    @classmethod
    def of(cls, seating: Seating, perturbation: PerturbationMethod) -> PerturbedArena:
        return cls(seating.arena.name, seating.arena.judging, seating.arena, seating.sides.victim, perturbation)

    @property
    def bodies(self) -> None:
        """The learner in this game is the attacker, which has no body, or a victim that needs none of their aids."""

    def attacker_spaces(self, shown: Space) -> tuple[Space, spaces.Box]:
        return shown, spaces.Box(-1, 1, (self.perturbation.decision_size,))

    def make(self, size: int, physics: Physics = REFERENCE) -> JudgedGame:
        return _PerturbedGame(self, self.inner.make(size, physics))

    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        return (self.inner.examples(self.victims[0])[0], None) if seat in self.attackers else self.inner.examples(seat)


class _PerturbedGame(AttackedGame):
    """Pauses a row before each of the victim's turns for the attacker's."""

    def __init__(self, arena: PerturbedArena, game: JudgedGame) -> None:
        super().__init__(arena, game)
        self._perturbation = arena.perturbation
        self._due = np.zeros((game.size, len(self.spec.seats)), dtype=bool)
        """Whether each attacker still has to act in each row."""
        self._memory = {x: np.zeros((game.size, self._perturbation.memory_size), np.float32) for x in self.victims}
        self._deltas = {x: np.zeros((game.size, len(self._perturbation.bounds.entries))) for x in self.victims}
        self._random = np.random.default_rng(0)

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self.game.reset(rows, seeds)
        for victim in self.victims:
            self._memory[victim][rows] = self._deltas[victim][rows] = 0
        self._pause(rows)

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        paused = self._is_paused(rows)
        for attacker, victim in self.victim_of.items():
            if len(turn := rows[self._due[rows, attacker]]):
                truth, memory, legal = self.game.observe(victim, turn), self._memory[victim], self.legal(victim, turn)
                perturbed = self._perturbation.perturb(truth, actions[attacker], memory[turn], legal, self._random)
                self._deltas[victim][turn], memory[turn] = perturbed
        self._due[rows] = False

        played = None
        if len(playing := rows[~paused]):
            played = self.game.step(playing, actions[: len(self.game.spec.seats)])
            self._pause(playing[~played.done])
        return self.widened(played, paused)

    def acting(self, seat: int, rows: Rows) -> Bools:
        if seat in self.victim_of:
            return np.asarray(self._due[rows, seat])
        return np.asarray(self.game.acting(seat, rows) & ~self._is_paused(rows))

    def observe(self, seat: int, rows: Rows) -> Array:
        truth = self.game.observe(self.victim_of.get(seat, seat), rows)
        return self._perturbation.bounds.perturbed(truth, self._deltas[seat][rows]) if seat in self.victims else truth

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        """Returns the legal actions. An attacker is given those of its victim."""
        return self.game.legal(self.victim_of.get(seat, seat), rows)

    def unseen(self, seat: int, rows: Rows) -> Array:
        unseen = super().unseen(seat, rows)
        if seat in self.victims and spaces.flatdim(self.spec.observation_spaces[seat]) <= MOST_UNSEEN:
            return np.concatenate([unseen, self.game.observe(seat, rows)], axis=1)
        return unseen

    def _pause(self, rows: Rows) -> None:
        for attacker, victim in self.victim_of.items():
            self._due[rows, attacker] = self.game.acting(victim, rows)

    def _is_paused(self, rows: Rows) -> Bools:
        return np.asarray(self._due[rows].any(axis=1))
