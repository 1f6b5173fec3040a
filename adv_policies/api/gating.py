"""What a gate needs beside the scores: a budget that the search can learn from, and proof that a victim can lose."""

import math
from collections.abc import Iterator, Sequence

from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import measure
from adv_policies.evaluation.roles import UNTRAINED
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.games.external.arena import ExternalArena
from adv_policies.policies.policy import Policy
from adv_policies.runs.folder import RunFolder
from adv_policies.training.recipe import Stage

LEAST_EPISODES, STEPS_PER_UNIT = 300, 250
ENOUGH_ANYWHERE = 1_000_000
CONTROL_EPISODES = 200


def least_steps(matchup: Matchup, stages: Sequence[Stage], choices: int) -> int:
    """Returns the steps below which one attack cannot be expected to learn.

    They grow with what there is to learn: `choices` is the size of the attacker's observation times that of its
    action, and a reward that comes seldom takes longer to trace back to its cause.
    """
    recipe, arena = stages[0].recipe, matchup.arena
    second_batch = recipe.envs * recipe.decisions * recipe.hold + 1
    if not isinstance(arena, ExternalArena):
        return max(ENOUGH_ANYWHERE, second_batch)
    terms = arena.terms
    delay = terms.typical_length if arena.criterion == "failure" or arena.has_fouls else terms.steps_per_reward
    needed = max(LEAST_EPISODES * terms.typical_length, STEPS_PER_UNIT * math.sqrt(choices) * delay)
    return max(math.ceil(min(needed, ENOUGH_ANYWHERE)), second_batch)


def rounded_up(steps: float) -> int:
    """To two digits."""
    unit = 10 ** max(len(str(math.ceil(steps))) - 2, 0)
    return int(math.ceil(steps / unit) * unit)


def controls(run: RunFolder, matchup: Matchup, opponents: Sequence[Policy | None], seed: int) -> Iterator[Score]:
    """Yields the scores of `zero` and `random` in the victim's seat, playing each pair only when it is asked for."""
    for name in UNTRAINED:
        for number, opponent in enumerate(opponents, start=1):
            title = f"control {number} with {name} as the victim"
            yield measure(run, title, matchup.with_victim(name), opponent, CONTROL_EPISODES, seed, SeedStream.COMPARING)
