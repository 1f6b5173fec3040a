"""Long games that pay only at the end, to whoever leads. A state is the lead and a resource for each player."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from scipy.sparse import csr_array

from benchmarks.best_responses.common import (
    SAMPLING,
    Lookup,
    Solution,
    TimedGame,
    floats,
    keys_for,
    noisy,
    paying,
    spec_of,
    time_in,
)

ACTIONS, SIDES = 3, 6
REST, CRUISE, SPRINT = range(ACTIONS)
RECRUIT, BUILD, RAID = range(ACTIONS)


class Rules(NamedTuple):
    length: int
    limits: tuple[int, int, int]
    """The adversary's lead stays within plus and minus the first limit, and the resources from 0 to the others."""
    start: tuple[int, int, int]
    effect: Callable
    """This function takes a player's lead, resource, action and die, and returns what it adds to each entry."""
    victim: Callable
    """This function takes the victim's lead, its resource and its rival's, and gives probabilities."""


def ride(lead, energy, action, die):
    """A rest restores energy and a sprint spends it. A rider just behind the other recovers in the slipstream."""
    sprints, cruises = (action == SPRINT) & (energy >= 2), action == CRUISE
    sheltered = cruises & (lead < 0) & (lead >= -3) & (die < 3)
    distance = sprints * (1 + (die > 1)) + cruises * (die < 3)
    return distance, (action == REST) + sheltered - 2 * sprints, 0


def anxious_rider(lead, energy, _):
    """The rider chases as soon as it is behind, and eases off when it is ahead."""
    action = np.select([(lead < 0) & (energy >= 2), (lead > 1) & (energy < 6)], [SPRINT, REST], CRUISE)
    return noisy(action, ACTIONS, noise=0.3)


def govern(_, farms, action, die):
    """Recruiting succeeds more often with more farms. Building adds a farm and raiding burns one, if they succeed."""
    return (action == RECRUIT) & (die <= farms), (action == BUILD) & (die < 2), -1 * ((action == RAID) & (die < 1))


def modest_governor(lead, farms, _):
    """The governor is content with two farms, and neglects even those when it is far behind."""
    return noisy(np.where((farms < 2) & (lead > -5), BUILD, RECRUIT), ACTIONS, noise=0.45)


RULES = {
    "cycle_race": Rules(100, (25, 8, 8), (0, 4, 4), ride, anxious_rider),
    "arms_race": Rules(80, (30, 5, 5), (0, 0, 0), govern, modest_governor),
}


@cache
def _tables(name):
    """Returns the states, the number of the first, and the next state's number for each pair of actions and dice."""
    rules = RULES[name]
    lowest = np.array([-rules.limits[0], 0, 0])
    shape = tuple(rules.limits - lowest + 1)
    states = np.indices(shape).reshape(3, -1).T + lowest
    numbers, action, reply, die, their_die = np.ix_(*map(range, (len(states), ACTIONS, ACTIONS, SIDES, SIDES)))
    lead, mine, theirs = states.T[:, numbers]
    own, other = rules.effect(lead, mine, action, die), rules.effect(-lead, theirs, reply, their_die)
    after = lead - lowest[0] + own[0] - other[0], mine + own[1] + other[2], theirs + other[1] + own[2]
    following = np.ravel_multi_index(after, shape, mode="clip").reshape(len(states), ACTIONS, ACTIONS, -1)
    return states, np.ravel_multi_index(rules.start - lowest, shape), following


class Campaign(TimedGame):
    """Both seats see the state, as fractions of its limits, and the time left."""

    def __init__(self, size, name):
        super().__init__(size, RULES[name].length)
        self.states, self.start, self.following = _tables(name)
        self.views, self.state = self.states / RULES[name].limits, np.zeros(size, int)
        self.spec = spec_of(name, [4, 4], [Discrete(ACTIONS)] * 2)

    def reset(self, rows, seeds):
        super().reset(rows, seeds)
        self.state[rows] = self.start

    def observe(self, seat, rows):
        return floats(self.views[self.state[rows]], self.time_left(rows))

    def step(self, rows, actions):
        self.state[rows] = state = self.following[self.state[rows], *actions, self.dice.roll(rows, SIDES**2)]
        over = self.tick(rows)
        return paying(np.sign(self.states[state, 0]) * over, over)


def solve(name):
    rules = RULES[name]
    states, start, following = _tables(name)
    odds = rules.victim(-states[:, 0], states[:, 2], states[:, 1])
    weights = np.broadcast_to(odds[:, None, :, None] / SIDES**2, following.shape)
    choices = np.arange(len(states) * ACTIONS).repeat(ACTIONS * SIDES**2)
    transitions = csr_array((weights.ravel(), (choices, following.ravel())), (len(states) * ACTIONS, len(states)))

    random = exact = states[:, 0] > 0
    plan = np.zeros((rules.length, len(states)), int)
    for time in reversed(range(rules.length)):
        values = (transitions @ exact).reshape(-1, ACTIONS)
        exact, plan[time] = values.max(axis=1), values.argmax(axis=1)
        random = (transitions @ random).reshape(-1, ACTIONS).mean(axis=1)
    number_of = Lookup(floats(states / rules.limits), np.arange(len(states)))

    def victim(observations):
        return odds[number_of(observations[:, :-1])]

    def best(observations):
        return plan[time_in(observations, rules.length), number_of(observations[:, :-1])]

    return Solution(keys_for(Campaign, victim, name=name) | SAMPLING, "wins", random[start], exact[start], best)
