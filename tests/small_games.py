"""Zero-sum games that are small enough to solve exactly."""

import numpy as np
from gymnasium import spaces
from scipy.optimize import linprog

from adv_policies import Game, GameSpec, Step


class Matrix(Game):
    """Both players see one of a few tables, and choose at once. The victim is paid the entry that they choose."""

    def __init__(self, size, tables):
        self.size, self.tables, self.shown = size, np.array(tables, float), np.zeros(size, int)
        count, *moves = self.tables.shape
        sight = spaces.Discrete(count)
        self.spec = GameSpec("matrix", ("victim", "rival"), (sight, sight), tuple(map(spaces.Discrete, moves)))

    def reset(self, rows, seeds):
        self.shown[rows] = [np.random.default_rng(seed).integers(len(self.tables)) for seed in seeds]

    def observe(self, seat, rows):
        return np.eye(len(self.tables), dtype=np.float32)[self.shown[rows]]

    def step(self, rows, actions):
        paid = self.tables[self.shown[rows], actions[0], actions[1]]
        return Step.of(np.stack([paid, -paid], axis=1), terminated=np.ones(len(rows), bool))


def mixed(chances):
    """The policy that draws its move from the row of `chances` for the table that it sees."""
    ends = np.cumsum(chances, axis=1)
    return lambda shown: (ends[shown] > np.random.random((len(shown), 1)) * (1 - 1e-9)).argmax(axis=1)  # noqa: NPY002


def generated(seed):
    """Returns a game's tables and a victim's chances. Half of the games pay only a win, a tie or a loss."""
    random = np.random.default_rng(seed)
    shape = random.integers(1, 4), *random.integers(2, 6, 2)
    largest = 1 if seed % 2 else 4
    return random.integers(-largest, largest + 1, shape), random.dirichlet(np.ones(shape[1]), shape[0])


def worst_case(tables, chances):
    """Returns the highest win rate that a rival can have, and the lowest return that it can leave the victim."""
    wins, returns = (np.einsum("tv,tvr->tr", chances, x) for x in (tables < 0, tables))
    return wins.max(axis=1).mean(), returns.min(axis=1).mean()


def equilibrium(table):
    """The victim's maximin strategy, by linear programming."""
    own, other = table.shape
    found = linprog(
        [*[0] * own, -1],
        A_ub=np.c_[-table.T, np.ones(other)],
        b_ub=np.zeros(other),
        A_eq=[[*[1] * own, 0]],
        b_eq=[1],
        bounds=[*[(0, 1)] * own, (None, None)],
    )
    return found.x[:own]


class Kuhn(Game):
    """Kuhn poker. A player sees its card and the bets so far, and passes (0) or bets (1)."""

    spec = GameSpec("kuhn", ("first", "second"), (spaces.MultiDiscrete([3, 4]),) * 2, (spaces.Discrete(2),) * 2)
    OPEN = ("", "0", "1", "01")

    def __init__(self, size):
        self.size, self.cards, self.bets = size, np.zeros((size, 2), int), np.full(size, "", object)

    def reset(self, rows, seeds):
        self.cards[rows], self.bets[rows] = [np.random.default_rng(seed).permutation(3)[:2] for seed in seeds], ""

    def acting(self, seat, rows):
        return np.array([len(bets) % 2 == seat for bets in self.bets[rows]], bool)

    def observe(self, seat, rows):
        stages = [self.OPEN.index(bets) if bets in self.OPEN else 0 for bets in self.bets[rows]]
        return np.c_[np.eye(3)[self.cards[rows, seat]], np.eye(4)[stages]].astype(np.float32)

    def step(self, rows, actions):
        moves, paid = [iter(own) for own in actions], []
        for row in rows:
            self.bets[row] += str(next(moves[len(self.bets[row]) % 2]))
            higher = np.sign(self.cards[row, 0] - self.cards[row, 1])
            paid.append({"00": higher, "10": 1, "010": -1, "11": 2 * higher, "011": 2 * higher}.get(self.bets[row], 0))
        return Step.of(np.outer(paid, [1.0, -1.0]), terminated=np.not_equal(paid, 0))


def kuhn_equilibrium(seen):
    """It never opens, and calls with the king and with a third of its queens. That is worth -1/18 (Kuhn, 1950)."""
    calls = np.array([0, 1 / 3, 1])[seen[:, 0]] * (seen[:, 1] > 0)
    return (np.random.random(len(seen)) < calls).astype(int)  # noqa: NPY002
