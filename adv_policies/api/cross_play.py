"""Every victim of a scoreboard against every opponent."""

from typing import Any

import numpy as np

from adv_policies.analysis import crossplay, explanations
from adv_policies.evaluation.scoreboard import Scoreboard


def cross_play(board: Scoreboard, cycle_episodes: int) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the findings, and what is left out. Close pairs play on, and share `cycle_episodes`."""
    victims, opponents, left_out = list(board.victims), list(board.opponents), {}
    cycles = nash = None
    if board.matchup.arena.has_winner:
        close = [(victims[row], opponents[column]) for row, column in crossplay.close_pairs(_matrix(board))]
        for pair in close:
            board.play(*pair, board.scores[pair].tally.episodes + cycle_episodes // len(close))
        cycles = [
            [(opponents if place % 2 else victims)[number] for place, number in enumerate(cycle)]
            for cycle in crossplay.cycles(_matrix(board))
        ]
    else:
        left_out["cycles"] = "the game has no winner"

    payoffs = np.array([list(map(crossplay.payoff, row)) for row in _matrix(board)], dtype=float)
    safest: dict[str, float] = {}
    if np.isnan(payoffs).any():
        left_out["Nash mixture"] = "in one pair, every episode was a foul or diverged"
    else:
        rows, columns, value = crossplay.nash(payoffs)
        safest = dict(zip(victims, rows.tolist(), strict=True))
        nash = {"victims": safest, "opponents": dict(zip(opponents, columns.tolist(), strict=True)), "value": value}
    scores = {victim: {role: board.scores[victim, role].report() for role in opponents} for victim in victims}
    found = {"finding": explanations.cross_play(cycles, safest), "scores": scores, "cycles": cycles, "nash": nash}
    return found, left_out


def _matrix(board: Scoreboard) -> crossplay.Matrix:
    return [[board.scores[victim, opponent] for opponent in board.opponents] for victim in board.victims]
