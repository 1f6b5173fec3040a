"""Adds seats for an attacker to a game, after those of its players. Each attacker's seat belongs to a victim's seat."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gymnasium import spaces

from adv_policies.games.arena import JudgedGame
from adv_policies.games.protocol import NOBODY, Array, Bools, GameSpec, Rows, Step
from adv_policies.games.spaces import Space
from adv_policies.games.wrappers import ArenaWrapper, GameWrapper


@dataclass(frozen=True)
class AttackedArena(ArenaWrapper):
    victims: tuple[int, ...]

    @property
    def attackers(self) -> tuple[int, ...]:
        first = len(self.inner.spec.seats)
        return tuple(range(first, first + len(self.victims)))

    def attacker_spaces(self, shown: Space) -> tuple[Space, spaces.Box]:
        """Returns what an attacker observes and does, given what its victim observes."""
        raise NotImplementedError

    @cached_property
    def spec(self) -> GameSpec:
        spec, count = self.inner.spec, len(self.victims)
        shown, decisions = self.attacker_spaces(spec.observation_spaces[self.victims[0]])
        return replace(
            spec,
            seats=(*spec.seats, *(f"attacker of {spec.seats[seat]}" for seat in self.victims)),
            observation_spaces=(*spec.observation_spaces, *[shown] * count),
            action_spaces=(*spec.action_spaces, *[decisions] * count),
        )


class AttackedGame(GameWrapper):
    """An attacker gains what its victim loses, and wins if its victim loses."""

    def __init__(self, arena: AttackedArena, game: JudgedGame) -> None:
        super().__init__(game, arena.spec)
        self.victims, self.victim_of = arena.victims, dict(zip(arena.attackers, arena.victims, strict=True))

    def cut_off(self, seat: int, rows: Rows) -> Bools | None:
        return self.game.cut_off(self.victim_of.get(seat, seat), rows)

    def gain(self, seat: int, rows: Rows) -> Array:
        return -self.gain(self.victims[0], rows) if seat in self.victim_of else self.game.gain(seat, rows)

    def returns(self, seat: int, rows: Rows) -> Array:
        return -self.returns(self.victims[0], rows) if seat in self.victim_of else self.game.returns(seat, rows)

    def unseen(self, seat: int, rows: Rows) -> Array:
        return self.game.unseen(self.victim_of.get(seat, seat), rows)

    def widened(self, played: Step | None, paused: Bools) -> Step:
        """Returns a step for all the seats and rows, from the inner game's step in the rows that were not paused."""
        flags = np.zeros((5, len(paused)), dtype=bool)
        step = Step._make([np.zeros((len(paused), len(self.spec.seats))), np.full(len(paused), NOBODY), *flags, paused])
        if played:
            is_lost = (played.winner != NOBODY) & (played.winner != self.victims[0])
            step.winner[~paused] = np.where(is_lost, min(self.victim_of), played.winner)
            step.rewards[~paused, : played.rewards.shape[1]] = played.rewards
            for whole, part in zip(flags, played[2:], strict=False):
                whole[~paused] = part is not None and part
        return step
