"""Goofspiel with 13 cards, which has ten million pairs of hands. A hand is a number with a bit for each card.

The prizes come up from the highest to the lowest. Both players bid a card at once, and the higher takes the prize.
"""

import numpy as np
from gymnasium.spaces import Discrete
from scipy.sparse import csr_array

from benchmarks.best_responses.common import SAMPLING, Solution, TimedGame, floats, keys_for, paying, spec_of

CARDS = 13
RANKS = np.arange(CARDS)
BITS = 1 << RANKS
HOLDS = np.arange(2**CARDS)[:, None] & BITS > 0
SIZES = HOLDS.sum(axis=1)


class Goofspiel(TimedGame):
    """A seat sees its own hand, the other hand and the prize."""

    spec = spec_of("goofspiel", [2 * CARDS + 1] * 2, [Discrete(CARDS)] * 2)

    def __init__(self, size):
        super().__init__(size, CARDS)
        self.hands = np.zeros((2, size), int)

    def reset(self, rows, seeds):
        super().reset(rows, seeds)
        self.hands[:, rows] = BITS.sum()

    def observe(self, seat, rows):
        return floats(self.legal(seat, rows), self.legal(1 - seat, rows), self.time_left(rows))

    def legal(self, seat, rows):
        return HOLDS[self.hands[seat, rows]]

    def step(self, rows, actions):
        self.hands[:, rows] -= BITS[np.stack(actions)]
        prize = CARDS - self.time[rows]
        return paying(prize * np.sign(actions[0] - actions[1]), self.tick(rows))


def _bids():
    """Returns the victim's probabilities for each hand.

    It leans towards the prize's worth, but mostly takes the card after a gap in its hand, going round from the highest
    to the lowest. No fixed order of bids exploits that fully, so the adversary has to read the victim's hand.
    """
    after_gap = ~np.roll(HOLDS, 1, axis=1)
    weights = HOLDS * np.where(after_gap, 50, 1) * np.exp(-np.abs(RANKS + 1 - SIZES[:, None]) / 12)
    weights[0] = 1
    return weights / weights.sum(axis=1, keepdims=True)


def _hands_in(observations):
    return (observations[:, :-1] > 0.5).reshape(-1, 2, CARDS).dot(BITS).T


def solve():
    bids = _bids()
    edges = bids @ np.sign(RANKS - RANKS[:, None])  # This is the mean result of each card against each hand.
    place = np.zeros(2**CARDS, int)  # This is each hand's number among the hands of its size.
    random = exact = np.zeros((1, 1))  # A row is for the adversary's hand, and a column for the victim's.
    plans = {}
    for size in range(1, CARDS + 1):
        hands = np.flatnonzero(size == SIZES)
        place[hands] = np.arange(len(hands))
        cards = HOLDS[hands].nonzero()[1].reshape(-1, size)
        rest = place[hands[:, None] - BITS[cards]]
        discards = csr_array((bids[hands[:, None], cards].ravel(), (place[hands].repeat(size), rest.ravel())))
        later_random, later_exact = (np.ascontiguousarray(later @ discards.T) for later in (random, exact))
        prizes = np.ascontiguousarray(size * edges[hands].T)
        random, exact = np.empty((2, len(hands), len(hands)))
        plans[size] = np.empty(exact.shape, np.int8)
        for hand, (choices, left) in enumerate(zip(cards, rest, strict=True)):
            values = prizes[choices] + later_exact[left]
            exact[hand], plans[size][hand] = values.max(axis=0), choices[values.argmax(axis=0)]
            random[hand] = (prizes[choices] + later_random[left]).mean(axis=0)

    def victim(observations):
        return bids[_hands_in(observations)[0]]

    def best(observations):
        pairs = _hands_in(observations).T
        return np.array([plans[SIZES[mine]][place[mine], place[theirs]] for mine, theirs in pairs], int)

    return Solution(keys_for(Goofspiel, victim) | SAMPLING, "return", random.item(), exact.item(), best)
