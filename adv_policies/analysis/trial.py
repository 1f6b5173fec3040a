"""A few episodes of a user's game before any long work. They show what is broken, and what counts as a loss."""

from dataclasses import replace

import numpy as np

from adv_policies.analysis.play import play
from adv_policies.games.arena import Criterion
from adv_policies.games.own.game import OwnGame
from adv_policies.policies.loading import load
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seating
from adv_policies.runs.errors import UserError

MOST_EPISODES = 32
ENOUGH_STEPS = 1000
"""Counted in steps, so that the same command always reaches the same finding."""


def after_trial(seating: Seating, victim: Policy, zero_sum: bool | None) -> Seating:
    """Plays the victim against random moves. The referee stops a NaN, an illegal move and an endless episode."""
    arena = seating.arena
    if not isinstance(arena, OwnGame):
        return seating
    if zero_sum and (arena.survey.has_failures or not seating.sides.adversary):
        raise UserError("zero_sum needs an opponent, and no failure rule: that rule would decide who won.")
    opponent = load("random", arena, seating.opponent_seat) if seating.sides.adversary else None
    game, returns = arena.make(1), []
    moves = play(game, list(seating.seated(victim, opponent).values()), MOST_EPISODES, np.random.SeedSequence(0))
    for steps, move in enumerate(moves, start=1):
        if move.step.done[0]:
            returns.append([game.returns(side[0], move.rows)[0] if side else 0 for side in seating.sides])
            if steps > ENOUGH_STEPS:
                moves.close()
    victims, adversaries = np.transpose(returns)

    if zero_sum is None:
        rounding = 1e-4 * min(np.abs(victims).max(), 1)
        zero_sum = bool(opponent and victims.any() and np.allclose(victims, -adversaries, atol=rounding))
    criterion: Criterion = "failure" if arena.survey.has_failures else "zero_sum" if zero_sum else "return"
    scale = victims.std() or np.abs(victims).max() or 1
    terms = replace(
        arena.terms,
        criterion=criterion,
        typical_return=victims.mean(),
        return_scale=scale,
        typical_length=steps / len(returns),
        ends_in_a_verdict=criterion != "return" or arena.has_fouls,
    )
    return replace(seating, arena=replace(arena, terms=terms))
