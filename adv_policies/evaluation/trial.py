"""Plays a few episodes before any long work. They show what is broken, and what counts as a loss."""

import numpy as np

from adv_policies.evaluation.play import play
from adv_policies.games.judging import Trial
from adv_policies.policies.loading import load
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seating

MOST_EPISODES, ENOUGH_STEPS = 200, 1000
"""The limits are counts and not times, so that the same command always reaches the same finding."""


def play_trial(seating: Seating, victim: Policy) -> Trial:
    """Plays the victim against `random`. The referee stops a NaN, an illegal action and an endless episode."""
    opponent = load("random", seating.arena, seating.opponent_seat) if seating.sides.adversary else None
    game, returns, rewarded_steps = seating.arena.make(1), [], 0
    policies = list(seating.seated(victim, opponent).values())
    transitions = play(game, policies, MOST_EPISODES, np.random.SeedSequence(0))
    for steps, transition in enumerate(transitions, start=1):
        rewarded_steps += bool(transition.step.rewards[0, seating.sides.victim].any())
        if transition.step.done[0]:
            returns.append([game.returns(side[0], transition.rows)[0] if side else 0 for side in seating.sides])
            if steps > ENOUGH_STEPS:
                transitions.close()
    victims, adversaries = np.transpose(returns)
    return Trial(victims, adversaries, steps, rewarded_steps)
