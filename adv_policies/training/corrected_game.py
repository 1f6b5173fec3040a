"""Turns a correction into a game, so that PPO can learn it. The corrected seats act by deciding on the correction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from adv_policies.games.arena import JudgedGame
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.games.protocol import Array, Bools, GameSpec, Rows, Step
from adv_policies.games.wrappers import ArenaWrapper, GameWrapper
from adv_policies.policies.actuation import NO_LIMITS, ActionLimits
from adv_policies.policies.correction import Correction, Follower, followed
from adv_policies.policies.wrappers import limited
from adv_policies.training.learner_seat import LearnerSeat


def correcting(side: LearnerSeat, correction: Correction) -> LearnerSeat:
    """Returns the same side, in a game where its actions are corrections. The limits bind the corrected actions."""
    arena = _CorrectedArena(side.arena.name, side.arena.judging, side.arena, side.seats, correction, side.limits)
    return side._replace(arena=arena, limits=NO_LIMITS, corrects=True)


@dataclass(frozen=True)
class _CorrectedArena(ArenaWrapper):
    seats: tuple[int, ...]
    correction: Correction
    limits: ActionLimits

    @cached_property
    def spec(self) -> GameSpec:
        return self.inner.spec.with_actions(self.seats, self.correction.decision_space)

    def make(self, size: int, physics: Physics = REFERENCE) -> JudgedGame:
        return _CorrectedGame(self, self.inner.make(size, physics))


class _CorrectedGame(GameWrapper):
    def __init__(self, arena: _CorrectedArena, game: JudgedGame) -> None:
        super().__init__(game, arena.spec)
        self._correction = arena.correction
        self._followers = {seat: limited(Follower(arena.correction), arena.limits) for seat in arena.seats}

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        self.game.reset(rows, seeds)
        for seat, follower in self._followers.items():
            follower.seed(seeds[0] + seat)
            follower.reset(rows)

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        game, played = self.game, list(actions)
        for seat, follower in self._followers.items():
            if len(turn := rows[game.acting(seat, rows)]):
                seen = followed(game.observe(seat, turn), actions[seat])
                played[seat] = follower.act(seen, turn, game.legal(seat, turn))
        return game.step(rows, played)

    def legal(self, seat: int, rows: Rows) -> Bools | None:
        legal = self.game.legal(seat, rows)
        return self._correction.legal_decisions(legal) if seat in self._followers else legal
