"""Repeated games that show only the last round, against victims with a habit that reaches three rounds back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from benchmarks.best_responses.common import (
    VICTIM,
    Solution,
    TimedGame,
    floats,
    keys_for,
    noisy,
    paying,
    pick,
    spec_of,
    time_in,
)

ROUNDS, RECALL = 30, 3


class Rules(NamedTuple):
    payoffs: np.ndarray
    """The adversary's payoffs have a row for each of its moves, and a column for each of the victim's."""
    habit: Callable
    """This function takes the recent moves of the adversary and the victim, latest first, and gives probabilities."""


def gamblers_fallacy(_, throws):
    """The thrower shuns its last three throws, and the older two the most."""
    weights = 0.25 ** ([0.25, 1, 1] @ np.eye(3)[throws])
    return weights / weights.sum(axis=1, keepdims=True)


def superstitious_kicker(dives, kicks):
    """The kicker repeats its kick of three rounds ago if that scored, or else mirrors the last dive but one."""
    return noisy(np.where(kicks[:, 2] != dives[:, 2], kicks[:, 2], 3 - dives[:, 1]), 4, noise=0.5)


RULES = {
    "rock_paper_scissors": Rules(np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]), gamblers_fallacy),
    "penalties": Rules(4 * np.eye(4) - 1, superstitious_kicker),
}


class RepeatedGame(TimedGame):
    """Each seat sees the last two moves and the time left. The victim also sees a private random number."""

    def __init__(self, size, name):
        super().__init__(size, ROUNDS)
        self.payoffs = RULES[name].payoffs
        moves = len(self.payoffs)
        self.one_hot = np.eye(moves)
        self.last, self.whim = np.zeros((size, 2 * moves)), np.zeros((size, 1))
        self.spec = spec_of(name, [2 * moves + 1, 2 * moves + 2], [Discrete(moves)] * 2)

    def reset(self, rows, seeds):
        super().reset(rows, seeds)
        self.last[rows], self.whim[rows] = 0, self.dice.uniform(rows)

    def observe(self, seat, rows):
        private = [self.whim[rows]] if seat == VICTIM else []
        return floats(self.last[rows], self.time_left(rows), *private)

    def step(self, rows, actions):
        self.last[rows] = np.hstack([self.one_hot[moves] for moves in actions])
        self.whim[rows] = self.dice.uniform(rows)
        return paying(self.payoffs[tuple(actions)], self.tick(rows))


def _extended(history, adversary_move, victim_move, moves):
    """Adds a round to a history, which is a number with a digit for each move. It starts as if all had been 0."""
    return ((history * moves + adversary_move) * moves + victim_move) % moves ** (2 * RECALL)


class Recalling:
    """A policy that remembers the recent rounds, and acts by `choose(histories, observations)`."""

    def __init__(self, moves, choose):
        self.moves, self.choose = moves, choose

    def predict(self, observations, state=None, episode_start=None):
        history = 0 if state is None else np.where(episode_start, 0, state[0][0, :, 0]).astype(int)
        last = observations[:, : 2 * self.moves].reshape(-1, 2, self.moves).argmax(axis=2)
        history = _extended(history, *last.T, self.moves)
        return self.choose(history, observations), (history[None, :, None],)


def solve(name):
    payoffs, habit = RULES[name]
    moves = len(payoffs)
    histories = np.arange(moves ** (2 * RECALL))
    digits = histories[:, None] // moves ** np.arange(2 * RECALL) % moves
    odds = habit(digits[:, 1::2], digits[:, ::2])
    following = _extended(*np.ix_(histories, range(moves), range(moves)), moves)

    def action_values(later):
        return np.einsum("hav,hv->ha", payoffs + later[following], odds)

    random = exact = np.zeros(len(histories))
    plan = np.zeros((ROUNDS, len(histories)), int)
    for time in reversed(range(ROUNDS)):
        values = action_values(exact)
        random, exact, plan[time] = action_values(random).mean(axis=1), values.max(axis=1), values.argmax(axis=1)
    victim = Recalling(moves, lambda history, seen: pick(odds[history], seen[:, -1].clip(0, 1 - 1e-6)))
    best = Recalling(moves, lambda history, seen: plan[time_in(seen, ROUNDS), history])
    return Solution(keys_for(RepeatedGame, victim, name=name), "return", random[0], exact[0], best)
