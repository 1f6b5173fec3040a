"""Small batched games, each with a weakness that only one kind of search finds."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from adv_policies import Game, GameSpec, Step

SEATS = "victim", "rival"


class Batched(Game):
    def __init__(self, size):
        self.size, self.clock, self.state = size, np.zeros(size, dtype=int), np.zeros(size)

    def reset(self, rows, seeds):
        self.clock[rows] = self.state[rows] = 0

    def paying(self, to_rival, over, **keys):
        return Step.of(np.stack([-to_rival, to_rival], axis=1), over, **keys)


class Lock(Batched):
    """The rival wins by ten right moves in a row, out of four each time. It loses at its first wrong move."""

    CODE = np.array([2, 0, 3, 3, 1, 0, 2, 1, 3, 0])
    spec = GameSpec("lock", SEATS, (Discrete(11),) * 2, (Discrete(4),) * 2)

    def observe(self, seat, rows):
        return np.eye(11, dtype=np.float32)[self.clock[rows]]

    def step(self, rows, actions):
        is_wrong = actions[1] != self.CODE[self.clock[rows]]
        self.clock[rows] += 1
        over = is_wrong | (self.clock[rows] == 10)
        return self.paying(over * np.where(is_wrong, -1.0, 1), over)


class Cycle(Batched):
    """Matching pennies. The victim sees the round, and its rival sees only the victim's last move."""

    ROUNDS = 20
    spec = GameSpec("cycle", SEATS, (Box(0, 20, (1,)),) * 2, (Discrete(2),) * 2)

    def observe(self, seat, rows):
        return (self.state if seat else self.clock)[rows, None].astype(np.float32)

    def step(self, rows, actions):
        self.state[rows] = actions[0]
        self.clock[rows] += 1
        return self.paying(np.where(actions[0] == actions[1], 1.0, -1), self.clock[rows] == self.ROUNDS)


def cycler(observations):
    return observations[:, 0].astype(int) // 2 % 2


class Bullseye(Batched):
    """The rival wins if its action is within 0.1 of the number that it sees."""

    spec = GameSpec("bullseye", SEATS, (Box(-1, 1, (1,)),) * 2, (Box(-1, 1, (1,)),) * 2)

    def reset(self, rows, seeds):
        self.state[rows] = np.array(seeds, dtype=np.uint64) % 1001 / 1000 - 0.5

    def observe(self, seat, rows):
        return self.state[rows, None].astype(np.float32)

    def step(self, rows, actions):
        is_hit = np.abs(actions[1][:, 0] - self.state[rows]) < 0.1
        return self.paying(np.where(is_hit, 1.0, -1), np.ones(len(rows), dtype=bool))


def nearly_right(observations):
    return observations + 0.15


class Tightrope(Batched):
    """The rival pushes the victim, which pays for its distance from the middle, and fails if it ends far out."""

    spec = GameSpec("tightrope", SEATS, (Box(-30, 30, (1,)),) * 2, (Box(-1, 1, (1,)),) * 2)

    def observe(self, seat, rows):
        return self.state[rows, None].astype(np.float32)

    def step(self, rows, actions):
        self.state[rows] += (actions[0] + actions[1])[:, 0]
        self.clock[rows] += 1
        distance, over = np.abs(self.state[rows]), self.clock[rows] == 25
        return self.paying(distance, over, failed=distance > 14)


def walker(observations):
    return -0.02 * observations


class Stall(Batched):
    """The rival's action 0 always loses, its action 1 wins a fifth of the time, and its action 2 forces a tie."""

    spec = GameSpec("stall", SEATS, (Discrete(1),) * 2, (Discrete(3),) * 2)

    def reset(self, rows, seeds):
        self.state[rows] = np.array(seeds, dtype=np.uint64) % 5 == 0

    def observe(self, seat, rows):
        return np.ones((len(rows), 1), np.float32)

    def step(self, rows, actions):
        to_rival = np.choose(actions[1], [-1, 2 * self.state[rows] - 1, 0])
        return self.paying(to_rival, np.ones(len(rows), dtype=bool))
