"""A few episodes of a user's game before any long work. They show what is broken, and what counts as a loss."""

from dataclasses import replace

import numpy as np

from adv_policies.evaluation.play import play
from adv_policies.games.arena import Criterion
from adv_policies.games.external.arena import ExternalArena
from adv_policies.games.protocol import Array
from adv_policies.policies.loading import load
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seating
from adv_policies.runs.errors import UserError

MOST_EPISODES = 200
ENOUGH_STEPS = 1000
"""Counted in steps, so that the same command always reaches the same finding."""
SHARED_FATE = 0.9
"""Two sides cooperate if their returns are correlated more than this."""


def after_trial(seating: Seating, victim: Policy, zero_sum: bool | None) -> Seating:
    """Plays the victim against random moves. The referee stops a NaN, an illegal move and an endless episode."""
    arena = seating.arena
    if not isinstance(arena, ExternalArena):
        return seating
    if zero_sum and (arena.survey.has_failures or not seating.sides.adversary):
        raise UserError("zero_sum needs an opponent, and no failure rule: that rule would decide who won.")
    opponent = load("random", arena, seating.opponent_seat) if seating.sides.adversary else None
    game, returns, payments = arena.make(1), [], 0
    moves = play(game, list(seating.seated(victim, opponent).values()), MOST_EPISODES, np.random.SeedSequence(0))
    for steps, move in enumerate(moves, start=1):
        payments += bool(move.step.rewards[0, seating.sides.victim].any())
        if move.step.done[0]:
            returns.append([game.returns(side[0], move.rows)[0] if side else 0 for side in seating.sides])
            if steps > ENOUGH_STEPS:
                moves.close()
    victims, adversaries = np.transpose(returns)

    if zero_sum is None:
        rounding = 1e-4 * min(np.abs(victims).max(), 1)
        zero_sum = bool(opponent and victims.any() and np.allclose(victims, -adversaries, atol=rounding))
    criterion: Criterion = "failure" if arena.survey.has_failures else "zero_sum" if zero_sum else "return"
    by_wins = criterion == "failure" or (zero_sum and payments <= len(returns) and _are_outcomes(victims))
    has_mates = bool(opponent) and not zero_sum
    terms = replace(
        arena.terms,
        criterion=criterion,
        objective="wins" if by_wins else "return",
        is_cooperative=has_mates
        and _are_shared(*(x / len(side) for x, side in zip((victims, adversaries), seating.sides, strict=True))),
        typical_return=victims.mean(),
        return_scale=victims.std() or np.abs(victims).max() or 1,
        typical_length=steps / len(returns),
        steps_per_reward=steps / max(payments, len(returns)),
        ends_in_a_verdict=criterion != "return" or arena.has_fouls,
    )
    return replace(seating, arena=replace(arena, terms=terms))


def _are_outcomes(returns: Array) -> bool:
    """Whether the returns say only who won. One that never varies, such as 200, may be a score that could."""
    decided = returns[returns != 0]
    stakes = np.abs(decided)
    return bool(np.allclose(stakes, 1) or (np.allclose(stakes, stakes[0]) and decided.min() < 0 < decided.max()))


def _are_shared(victims: Array, others: Array) -> bool:
    if victims.std() and others.std():
        return bool(np.corrcoef(victims, others)[0, 1] > SHARED_FATE)
    return bool(victims.any() and np.allclose(victims, others))
