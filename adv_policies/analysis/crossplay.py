"""Analyses a matrix of scores: who beats whom, the cycles of wins, and the Nash equilibrium.

Rows are victims and columns are opponents.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import linprog
from scipy.sparse.csgraph import shortest_path

from adv_policies.analysis import explanations
from adv_policies.evaluation.scoreboard import Scoreboard
from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.statistics import wilson
from adv_policies.games.protocol import Array

Matrix = Sequence[Sequence[Score]]
MOST_CYCLES = 10


def cross_play(board: Scoreboard, cycle_episodes: int) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the findings and what is left out. Pairs that are too close to call share `cycle_episodes` more."""
    victims, opponents, left_out = list(board.victims), list(board.opponents), {}
    found_cycles = mixtures = None
    if board.matchup.arena.judging.has_winner:
        close = [(victims[row], opponents[column]) for row, column in close_pairs(_matrix(board))]
        for pair in close:
            board.play(*pair, board.scores[pair].tally.episodes + cycle_episodes // len(close))
        found_cycles = [
            [(opponents if place % 2 else victims)[number] for place, number in enumerate(cycle)]
            for cycle in cycles(_matrix(board))
        ]
    else:
        left_out["cycles"] = "the game has no winner"

    payoffs = np.array([list(map(payoff, row)) for row in _matrix(board)], dtype=float)
    safest: dict[str, float] = {}
    if np.isnan(payoffs).any():
        left_out["Nash mixture"] = "in one pair, every episode was a foul or diverged"
    else:
        rows, columns, value = nash(payoffs)
        safest = dict(zip(victims, rows.tolist(), strict=True))
        mixtures = {"victims": safest, "opponents": dict(zip(opponents, columns.tolist(), strict=True)), "value": value}
    scores = {victim: {role: board.scores[victim, role].report() for role in opponents} for victim in victims}
    finding = explanations.cross_play(found_cycles, safest)
    return {"finding": finding, "scores": scores, "cycles": found_cycles, "nash": mixtures}, left_out


def _matrix(board: Scoreboard) -> Matrix:
    return [[board.scores[victim, opponent] for opponent in board.opponents] for victim in board.victims]


def payoff(score: Score) -> float | None:
    """Returns the victim's wins minus losses per episode, or else its mean return, or `None` if no episode counts."""
    tally = score.tally
    if not (counted := tally.victim_wins + tally.opponent_wins + tally.ties):
        return None
    return (tally.victim_wins - tally.opponent_wins) / counted if score.criterion.is_rate else score.figure


def better_side(score: Score) -> int:
    """Returns 1 if the victim wins clearly more often than it loses, -1 if the opponent does, and otherwise 0."""
    if not (decided := _decided(score)):
        return 0
    low, high = wilson(score.tally.victim_wins, decided)
    return (low > 0.5) - (high < 0.5)


def cycles(scores: Matrix) -> list[list[int]]:
    """Returns the shortest cycle of clear wins through each clear win of a victim, with the shortest first.

    A cycle is a victim's row, the column of an opponent that it beats, the row of a victim which that beats, and so on.
    """
    sides, victims = _sides(scores), len(scores)
    distances, before = shortest_path(_graph(sides), unweighted=True, return_predecessors=True)
    found = set()
    for victim, opponent in np.argwhere(sides > 0).tolist():
        if np.isfinite(distances[start := victims + opponent, victim]):
            nodes = [victim]
            while nodes[0] != start:
                nodes.insert(0, int(before[start, nodes[0]]))
            first = nodes.index(min(nodes))
            found.add(tuple(x - victims * (x >= victims) for x in nodes[first:] + nodes[:first]))
    return [list(cycle) for cycle in sorted(found, key=lambda cycle: (len(cycle), cycle))[:MOST_CYCLES]]


def close_pairs(scores: Matrix) -> list[tuple[int, int]]:
    """Returns the pairs that have no clear winner, and in which a clear winner would complete a cycle."""
    sides, victims = _sides(scores), len(scores)
    reaches = np.isfinite(shortest_path(_graph(sides), unweighted=True))
    linked = (reaches | reaches.T)[:victims, victims:]
    undecided = np.argwhere(linked & (sides == 0)).tolist()
    return [(row, column) for row, column in undecided if _decided(scores[row][column])]


def nash(payoffs: Array) -> tuple[Array, Array, float]:
    """Solves a zero-sum matrix game. Returns the victims' mixture, the opponents', and the value to the victims."""
    victims, opponents = payoffs.shape
    # The unknowns are the victims' weights and the value, which no opponent may undercut.
    solved = linprog(
        c=np.append(np.zeros(victims), -1),
        A_ub=np.column_stack([-payoffs.T, np.ones(opponents)]),
        b_ub=np.zeros(opponents),
        A_eq=[np.append(np.ones(victims), 0)],
        b_eq=[1],
        bounds=[(0, None)] * victims + [(None, None)],
    )
    return np.abs(solved.x[:-1]), np.abs(solved.ineqlin.marginals), float(solved.x[-1]) or 0.0


def _decided(score: Score) -> int:
    return score.tally.victim_wins + score.tally.opponent_wins


def _sides(scores: Matrix) -> Array:
    return np.array([[better_side(score) for score in row] for row in scores])


def _graph(sides: Array) -> Array:
    """Returns a graph with an edge from each policy to those that it beats. The victims are numbered first."""
    victims, opponents = sides.shape
    return np.block([[np.zeros((victims, victims)), sides > 0], [sides.T < 0, np.zeros((opponents, opponents))]])
