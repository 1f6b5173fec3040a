"""Turns an observation attack into a game, so that PPO can train either the attacker or the victim.

Each of the victim's seats gets an attacker's seat, whose action perturbs what the victim is about to observe.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gymnasium import spaces

from adv_policies.games.arena import JudgedGame
from adv_policies.games.external.referee import MOST_UNSEEN
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.protocol import NOBODY, Array, Bools, GameSpec, Rows, Step
from adv_policies.games.wrappers import ArenaWrapper
from adv_policies.policies.seating import Seating
from adv_policies.threats.observation.perturbations import PerturbationMethod


@dataclass(frozen=True)
class PerturbedArena(ArenaWrapper):
    victims: tuple[int, ...]
    perturbation: PerturbationMethod

    @classmethod
    def of(cls, seating: Seating, perturbation: PerturbationMethod) -> PerturbedArena:
        return cls(seating.arena.name, seating.arena.judging, seating.arena, seating.sides.victim, perturbation)

    @property
    def attackers(self) -> tuple[int, ...]:
        first = len(self.inner.spec.seats)
        return tuple(range(first, first + len(self.victims)))

    @property
    def bodies(self) -> None:
        """The learner in this game is the attacker, which has no body, or a victim that needs none of their aids."""

    @cached_property
    def spec(self) -> GameSpec:
        spec, decisions = self.inner.spec, spaces.Box(-1, 1, (self.perturbation.decision_size,))
        return replace(
            spec,
            seats=(*spec.seats, *(f"attacker of {spec.seats[seat]}" for seat in self.victims)),
            observation_spaces=(*spec.observation_spaces, *(spec.observation_spaces[seat] for seat in self.victims)),
            action_spaces=(*spec.action_spaces, *(decisions for _ in self.victims)),
        )

    def make(self, size: int, physics: Physics = REFERENCE) -> JudgedGame:
        return _PerturbedGame(self, self.inner.make(size, physics))

    def examples(self, seat: int) -> tuple[Array, Bools | None]:
        return (self.inner.examples(self.victims[0])[0], None) if seat in self.attackers else self.inner.examples(seat)


class _PerturbedGame(JudgedGame):
    """Pauses a row before each of the victim's turns for the attacker's. The attacker wins if the victim loses."""

    def __init__(self, arena: PerturbedArena, game: JudgedGame) -> None:
        self.spec, self.size, self._game, self._perturbation = arena.spec, game.size, game, arena.perturbation
        self._victims, self._victim_of = arena.victims, dict(zip(arena.attackers, arena.victims, strict=True))
        self._due = np.zeros((game.size, len(self.spec.seats)), dtype=bool)
        """Whether each attacker still has to act in each row."""
        self._memory = {x: np.zeros((game.size, self._perturbation.memory_size), np.float32) for x in self._victims}
        self._deltas = {x: np.zeros((game.size, len(self._perturbation.bounds.entries))) for x in self._victims}
        self._random = np.random.default_rng(0)

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self._game.reset(rows, seeds)
        for victim in self._victims:
            self._memory[victim][rows] = self._deltas[victim][rows] = 0
        self._pause(rows)

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        paused = self._is_paused(rows)
        for attacker, victim in self._victim_of.items():
            if len(turn := rows[self._due[rows, attacker]]):
                truth, memory, legal = self._game.observe(victim, turn), self._memory[victim], self.legal(victim, turn)
                perturbed = self._perturbation.perturb(truth, actions[attacker], memory[turn], legal, self._random)
                self._deltas[victim][turn], memory[turn] = perturbed
        self._due[rows] = False

        flags = np.zeros((5, len(rows)), dtype=bool)
        step = Step._make([np.zeros((len(rows), len(self.spec.seats))), np.full(len(rows), NOBODY), *flags, paused])
        if len(playing := rows[~paused]):
            played = self._game.step(playing, actions[: len(self._game.spec.seats)])
            self._pause(playing[~played.done])
            is_lost = (played.winner != NOBODY) & (played.winner != self._victims[0])
            step.winner[~paused] = np.where(is_lost, min(self._victim_of), played.winner)
            step.rewards[~paused, : played.rewards.shape[1]] = played.rewards
            for whole, part in zip(flags, played[2:], strict=False):
                whole[~paused] = part is not None and part
        return step

    def acting(self, seat: int, rows: Rows) -> Bools:
        if seat in self._victim_of:
            return np.asarray(self._due[rows, seat])
        return np.asarray(self._game.acting(seat, rows) & ~self._is_paused(rows))

    def observe(self, seat: int, rows: Rows) -> Array:
        truth = self._game.observe(self._victim_of.get(seat, seat), rows)
        return self._perturbation.bounds.perturbed(truth, self._deltas[seat][rows]) if seat in self._victims else truth

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        """Returns the legal actions. An attacker is given those of its victim."""
        return self._game.legal(self._victim_of.get(seat, seat), rows)

    def cut_off(self, seat: int, rows: Rows) -> Bools | None:
        return self._game.cut_off(self._victim_of.get(seat, seat), rows)

    def gain(self, seat: int, rows: Rows) -> Array:
        return -self.gain(self._victims[0], rows) if seat in self._victim_of else self._game.gain(seat, rows)

    def returns(self, seat: int, rows: Rows) -> Array:
        return -self.returns(self._victims[0], rows) if seat in self._victim_of else self._game.returns(seat, rows)

    def unseen(self, seat: int, rows: Rows) -> Array:
        unseen = self._game.unseen(self._victim_of.get(seat, seat), rows)
        if seat in self._victims and spaces.flatdim(self.spec.observation_spaces[seat]) <= MOST_UNSEEN:
            return np.concatenate([unseen, self._game.observe(seat, rows)], axis=1)
        return unseen

    def _pause(self, rows: Rows) -> None:
        for attacker, victim in self._victim_of.items():
            self._due[rows, attacker] = self._game.acting(victim, rows)

    def _is_paused(self, rows: Rows) -> Bools:
        return np.asarray(self._due[rows].any(axis=1))
