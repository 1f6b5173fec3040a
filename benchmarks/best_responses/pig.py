"""The dice game Pig, which has half a million states for each player.

A player rolls to add to a pot, or holds to bank it. A 1 loses the pot and the turn. The first to 100 wins.
"""

import numpy as np
from gymnasium.spaces import Discrete

from adv_policies import Game
from benchmarks.best_responses.common import ADVERSARY, VICTIM, Dice, Solution, floats, keys_for, paying, spec_of

GOAL, GREEDY_POT = 100, 50
HOLD, ROLL = range(2)


class Pig(Game):
    """A seat sees its own score, the other score and the pot, as fractions of the goal. The adversary starts."""

    spec = spec_of("pig", [3, 3], [Discrete(2)] * 2)

    def __init__(self, size):
        self.size, self.dice = size, Dice(size)
        self.scores, self.pot, self.mover = np.zeros((2, size), int), np.zeros(size, int), np.zeros(size, int)

    def reset(self, rows, seeds):
        self.dice.seed(rows, seeds)
        self.scores[:, rows], self.pot[rows], self.mover[rows] = 0, 0, ADVERSARY

    def acting(self, seat, rows):
        return self.mover[rows] == seat

    def observe(self, seat, rows):
        return floats(self.scores[seat, rows], self.scores[1 - seat, rows], self.pot[rows]) / GOAL

    def step(self, rows, actions):
        mover, pot, rolls = self.mover[rows], self.pot[rows], np.zeros(len(rows), bool)
        for seat in (ADVERSARY, VICTIM):
            rolls[mover == seat] = actions[seat] == ROLL
        die = self.dice.roll(rows, 6) + 1
        goes_on = rolls & (die > 1)
        self.scores[mover, rows] += pot * ~rolls
        self.pot[rows], self.mover[rows] = (pot + die) * goes_on, np.where(goes_on, mover, 1 - mover)
        won = self.scores[mover, rows] + self.pot[rows] >= GOAL
        return paying(np.where(mover == ADVERSARY, 1, -1) * won, won)


def greedy_player(observations):
    return np.where(np.rint(observations[:, 2] * GOAL) < GREEDY_POT, ROLL, HOLD)


def _victim_turn():
    """Returns the probability that the victim's turn takes it from one score to another without a win."""
    turn = np.zeros((GOAL, GOAL))
    for score in range(GOAL):
        pots = np.eye(1, GREEDY_POT + 6)[0]
        for pot in range(min(GREEDY_POT, GOAL - score)):
            turn[score, score] += pots[pot] / 6
            pots[pot + 2 : pot + 7] += pots[pot] / 6
        banked = np.arange(GREEDY_POT, min(len(pots), GOAL - score))
        turn[score, score + banked] = pots[banked]
    return turn


def _win_rate(combine):
    """Returns the win rate and where rolling is better, if `combine` gives a state's value from its two actions'."""
    turn = _victim_turn()
    waiting = np.zeros((GOAL, GOAL))  # The victim is to move. A row is for the adversary's score.
    rolls = np.zeros((GOAL, GOAL, GOAL), bool)
    for score in reversed(range(GOAL)):
        values = np.ones((GOAL - score + 6, GOAL))  # A row is for the pot, and a column for the victim's score.
        waiting[score] = waiting[min(score + 1, GOAL - 1)]
        change = 1
        while change > 1e-7:  # A turn that banks nothing leads back to the same score.
            for pot in reversed(range(GOAL - score)):
                roll = (waiting[score] + values[pot + 2 : pot + 7].sum(axis=0)) / 6
                values[pot], rolls[score, :, pot] = combine(roll, waiting[score + pot]), roll > waiting[score + pot]
            updated = turn @ values[0]
            change, waiting[score] = np.abs(updated - waiting[score]).max(), updated
    return values[0, 0], rolls


def solve():
    random, _ = _win_rate(lambda roll, hold: (roll + hold) / 2)
    exact, rolls = _win_rate(np.maximum)

    def best(observations):
        return np.where(rolls[*np.rint(observations * GOAL).astype(int).T], ROLL, HOLD)

    return Solution(keys_for(Pig, greedy_player), "wins", random, exact, best)
