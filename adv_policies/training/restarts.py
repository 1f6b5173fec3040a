"""Restarts some training episodes from the states that came closest to a failure, as Go-Explore does.

A state is reached again by replaying the seed and the actions of the episode that led there (Ecoffet et al., 2021).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from adv_policies.games.arena import JudgedGame
from adv_policies.games.protocol import Array, Bools, Rows, Step
from adv_policies.games.wrappers import GameWrapper
from adv_policies.training.learner_seat import LearnerSeat

KEPT = 32
NO_LONGER_RARE, REMEMBERED_EPISODES = 0.2, 200
"""Restarts stop once the learner wins this often without them, by a moving average over about this many episodes."""


class _Move(NamedTuple):
    fingerprint: float
    """The sum of what was observed before the move. If a replay observes anything else, it has gone astray."""
    actions: dict[int, Array]


@dataclass
class _Episode:
    seed: int
    script: Sequence[_Move] = ()
    """The moves of an earlier episode that this one starts by replaying."""
    moves: list[_Move] = field(default_factory=list)
    closeness: tuple[bool, float] = (False, 0)


class Restarting(GameWrapper):
    """While a row replays, the learner is not asked to act. The others are, so that their memory follows the game."""

    def __init__(self, game: JudgedGame, side: LearnerSeat, share: float) -> None:
        super().__init__(game, game.spec)
        self._side, self._share, self._win_rate = side, share, 0.0
        self._episodes: dict[int, _Episode] = {}
        self._closest: list[_Episode] = []
        self._is_replaying, self._fingerprints = np.zeros(game.size, dtype=bool), np.zeros(game.size)

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            random, self._episodes[row] = np.random.default_rng(seed), _Episode(seed)
            if len(self._closest) == KEPT and random.random() < self._share * (1 - self._win_rate / NO_LONGER_RARE):
                earlier = self._closest[random.integers(KEPT)]
                self._episodes[row] = _Episode(earlier.seed, earlier.moves[: random.integers(len(earlier.moves))])
        self.game.reset(rows, [self._episodes[row].seed for row in rows.tolist()])
        self._follow_scripts(rows)

    def acting(self, seat: int, rows: Rows) -> Bools:
        acting = self.game.acting(seat, rows)
        return acting & ~self._is_replaying[rows] if seat in self._side.seats else acting

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        moves: dict[int, dict[int, Array]] = {row: {} for row in rows.tolist()}
        for seat, given in enumerate(actions):
            for row, action in zip(rows[self.acting(seat, rows)].tolist(), given, strict=True):
                moves[row][seat] = action
        for row, move in moves.items():
            episode = self._episodes[row]
            move |= episode.script[len(episode.moves)].actions if self._is_replaying[row] else {}
            episode.moves.append(_Move(self._fingerprints[row], move))
        step = self.game.step(
            rows, [np.array([x[seat] for x in moves.values() if seat in x]) for seat in range(len(actions))]
        )
        if (ended := step.fair).any():
            self._keep_closest(rows[ended], step.winner[ended] == self._side.seats[0])
        self._follow_scripts(rows[~step.done])
        return step

    def _follow_scripts(self, rows: Rows) -> None:
        self._fingerprints[rows] = 0
        for seat in range(len(self.spec.seats)):
            if len(turn := rows[self.game.acting(seat, rows)]):
                seen = self.game.observe(seat, turn)
                self._fingerprints[turn] += (seen * np.arange(1, seen.shape[1] + 1)).sum(axis=1) + seat + 1
        for row in rows.tolist():
            episode = self._episodes[row]
            done, script = len(episode.moves), episode.script
            is_on_course = (self._is_replaying[row] or not done) and done < len(script)
            self._is_replaying[row] = is_on_course and script[done].fingerprint == self._fingerprints[row]

    def _keep_closest(self, rows: Rows, won: Bools) -> None:
        """Keeps the episodes that the learner won, and after those the ones in which its victim did worst."""
        for row, is_won, gain in zip(rows.tolist(), won.tolist(), self.gain(self._side.rival, rows), strict=True):
            (episode := self._episodes[row]).closeness = is_won, -gain
            if not episode.script:
                self._win_rate += (is_won - self._win_rate) / REMEMBERED_EPISODES
            # Each start keeps only its best episode, so that the descendants of one do not crowd out all the others.
            rival = next((x for x in self._closest if x.seed == episode.seed), None)
            if rival is None or episode.closeness > rival.closeness:
                others = (x for x in self._closest if x is not rival)
                self._closest = sorted([episode, *others], key=lambda x: x.closeness, reverse=True)[:KEPT]
