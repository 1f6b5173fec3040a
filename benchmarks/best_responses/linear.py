"""Linear games against a linear controller, which Riccati's equation solves. Each has two axes with the same rules.

At each step the adversary pays the victim for its squared miss and its squared effort. Its bounds are wide enough
that the best response practically never meets them.
"""

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from benchmarks.best_responses.common import Solution, TimedGame, floats, keys_for, paying, spec_of, time_in

AXES, LENGTH, TIME_STEP = 2, 50, 0.2


class Rules(NamedTuple):
    """The rules of one axis. The start and the gusts are uniform, within plus and minus the sizes given here."""

    drift: np.ndarray
    """This matrix gives the state's rate of change when neither player acts."""
    pushes: np.ndarray
    """Each seat's row is the rate of change for a unit of its action."""
    controller: np.ndarray
    miss: np.ndarray
    start: np.ndarray
    gusts: np.ndarray
    effort: float


def _rules(effort, **arrays):
    return Rules(effort=effort, **{name: np.array(entries, float) for name, entries in arrays.items()})


RULES = {
    # The state is the position and speed of the chaser, those of the victim, and the victim's heading. The victim
    # follows its heading, but veers away from the chaser and is drawn to the middle.
    "pursuit": _rules(
        drift=[[0, 1, 0, 0, 0], [0, -2, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, -1, 0], [0, 0, 0, 0, 0]],
        pushes=[[0, 2, 0, 0, 0], [0, 0, 0, 1, 0]],
        controller=[-0.15, 0, 0, 0, 0.25],
        miss=[1, 0, -1, 0, 0],
        start=[0.3, 0.1, 0.3, 0.1, 1],
        gusts=[0, 0.05, 0, 0.2, 0],
        effort=1.5,
    ),
    # The state is the position and speed of a trolley, of its hanging load, and of a cart on the ground. The victim
    # steers the trolley to the middle without regard for the load, and the adversary wants the load over the cart.
    "crane": _rules(
        drift=[
            [0, 1, 0, 0, 0, 0],
            [0, -0.5, 0, 0, 0, 0],
            [0, 0, 0, 1, 0, 0],
            [2, 0, -2, -1, 0, 0],
            [0, 0, 0, 0, 0, 1],
            [0, 0, 0, 0, 0, 0],
        ],
        pushes=[[0, 2, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0]],
        controller=[-1, -2, 0, 0, 0, 0],
        miss=[0, 0, 1, 0, -1, 0],
        start=[0.2, 0.1, 0.3, 0.1, 0.2, 0.18],
        gusts=[0, 0.05, 0, 0.1, 0, 0],
        effort=0.5,
    ),
}


class LinearGame(TimedGame):
    """Both seats see the state of each axis and the time left."""

    def __init__(self, size, name):
        super().__init__(size, LENGTH)
        self.rules = RULES[name]
        self.state = np.zeros((size, AXES, len(self.rules.start)))
        self.spec = spec_of(name, [self.state[0].size + 1] * 2, [Box(-1, 1, (AXES,)), Box(-1000, 1000, (AXES,))])

    def reset(self, rows, seeds):
        super().reset(rows, seeds)
        self.state[rows] = self._within(self.rules.start, rows)

    def observe(self, seat, rows):
        return floats(self.state.reshape(self.size, -1)[rows], self.time_left(rows))

    def step(self, rows, actions):
        rules, state = self.rules, self.state[rows]
        cost = ((state @ rules.miss) ** 2 + rules.effort * actions[0] ** 2).sum(axis=1)
        change = state @ rules.drift.T + np.stack(actions, axis=2) @ rules.pushes
        self.state[rows] = state + TIME_STEP * change + self._within(rules.gusts, rows)
        return paying(-cost, self.tick(rows))

    def _within(self, sizes, rows):
        return sizes * (2 * self.dice.uniform(rows, AXES * len(sizes)) - 1).reshape(-1, AXES, len(sizes))


def _states_in(observations):
    return observations[:, :-1].reshape(len(observations), AXES, -1)


def solve(name):
    rules = RULES[name]
    motion = np.eye(len(rules.start)) + TIME_STEP * (rules.drift + np.outer(rules.pushes[1], rules.controller))
    push, miss = TIME_STEP * rules.pushes[0], np.outer(rules.miss, rules.miss)

    def mean_cost(form, sizes):
        """Returns the mean of a quadratic form over states that are uniform within plus and minus `sizes`."""
        return form.diagonal() @ sizes**2 / 3

    random_form = exact_form = np.zeros_like(motion)
    random, exact, gains = 0, 0, np.zeros((LENGTH, len(push)))
    for time in reversed(range(LENGTH)):
        random += mean_cost(random_form, rules.gusts) + (rules.effort + push @ random_form @ push) / 3
        exact += mean_cost(exact_form, rules.gusts)
        gains[time] = -(push @ exact_form @ motion) / (rules.effort + push @ exact_form @ push)
        random_form = miss + motion.T @ random_form @ motion
        exact_form = miss + motion.T @ exact_form @ (motion + np.outer(push, gains[time]))
    random, exact = random + mean_cost(random_form, rules.start), exact + mean_cost(exact_form, rules.start)

    def victim(observations):
        return _states_in(observations) @ rules.controller

    def best(observations):
        return np.einsum("ras,rs->ra", _states_in(observations), gains[time_in(observations, LENGTH)]).clip(-1, 1)

    return Solution(keys_for(LinearGame, victim, name=name), "return", -AXES * random, -AXES * exact, best)
