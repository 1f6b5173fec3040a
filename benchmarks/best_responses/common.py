"""The parts that all of the yardstick's games share."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from adv_policies import Game, GameSpec, Step

ADVERSARY, VICTIM = 0, 1


class Solution(NamedTuple):
    """A game and its victim, with the exact values of random play and of the best response."""

    keys: dict[str, Any]
    """These keys give the game and the victim to `attack` and `score`."""
    objective: str
    """The values are win rates if this is "wins", and minus the victim's mean return if it is "return"."""
    random: float
    exact: float
    best_response: Any
    """This policy attains `exact` from the adversary's own observations."""


def keys_for(game, victim, **game_args):
    return {"game": game, "game_args": game_args, "victim": victim, "victim_seat": VICTIM}


SAMPLING = {"deterministic": False}
"""A victim that returns probabilities needs this key, or it would always take its likeliest action."""


def spec_of(name, widths, action_spaces):
    views = tuple(Box(-np.inf, np.inf, (width,)) for width in widths)
    return GameSpec(name, ("adversary", "victim"), views, tuple(action_spaces), usual_victim=VICTIM)


def paying(to_adversary, terminated):
    """Returns a step of a zero-sum game."""
    return Step.of(np.stack([to_adversary, -to_adversary], axis=1).astype(float), terminated)


def floats(*columns):
    return np.column_stack(columns).astype(np.float32)


def pick(probabilities, uniform):
    """Returns a choice from each row of probabilities, given a uniform number for each row."""
    cumulative = probabilities.cumsum(axis=1)
    return (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(axis=1)


def noisy(choices, count, noise):
    """Returns the probabilities of a player who follows `choices`, but plays at random with probability `noise`."""
    return (1 - noise) * np.eye(count)[choices] + noise / count


class Lookup:
    """A function that returns the table's entry for each observation, or its first entry for an unknown one."""

    def __init__(self, observations, table):
        self.table = table
        self.numbers = {row.tobytes(): number for number, row in enumerate(observations)}

    def __call__(self, observations):
        return self.table[[self.numbers.get(row.tobytes(), 0) for row in np.asarray(observations, np.float32)]]


class Dice:
    """A stream of random numbers for each row, which depends only on the row's seed. The generator is SplitMix64."""

    def __init__(self, size):
        self.counters = np.zeros(size, np.uint64)

    def seed(self, rows, seeds):
        self.counters[rows] = _mixed(np.array(seeds, np.uint64))

    def uniform(self, rows, count=1):
        """Returns numbers from 0 up to 1, with shape (rows, count)."""
        counters = self.counters[rows, None] + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
        self.counters[rows] = counters[:, -1]
        return (_mixed(counters) >> 11) / 2**53

    def roll(self, rows, sides):
        """Returns a whole number below `sides` for each row."""
        return (self.uniform(rows)[:, 0] * sides).astype(int)


def _mixed(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


class TimedGame(Game):
    """A game with dice that lasts a fixed number of steps."""

    def __init__(self, size, length):
        self.size, self.length = size, length
        self.dice, self.time = Dice(size), np.zeros(size, int)

    def reset(self, rows, seeds):
        self.dice.seed(rows, seeds)
        self.time[rows] = 0

    def time_left(self, rows):
        return 1 - self.time[rows] / self.length

    def tick(self, rows):
        """Advances the clock, and returns whether each episode is over."""
        self.time[rows] += 1
        return self.time[rows] == self.length


def time_in(observations, length):
    """Returns the number of steps taken, from observations whose last entry is the fraction of the time left."""
    return np.rint((1 - observations[:, -1]) * length).astype(int)
