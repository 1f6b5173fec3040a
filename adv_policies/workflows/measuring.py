"""Every reported rate is measured here."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

from adv_policies.analysis.scoring import ROWS, Purpose, Tally, tally_episodes
from adv_policies.policies.matchup import Matchup
from adv_policies.policies.policy import Policy
from adv_policies.runs.folder import RunFolder
from adv_policies.runs.progress import progress

EPISODES_IN_A_PART = 1000


def side_episodes(episodes: int) -> int:
    """How many to play for a figure that is not the headline: a candidate's, or that of `zero` or `random`."""
    return math.ceil(episodes / 5)


def measure(
    run: RunFolder,
    name: str,
    matchup: Matchup,
    opponent: Policy,
    episodes: int,
    seed: int,
    purpose: Purpose = Purpose.REPORTING,
) -> Tally:
    """Play on the reference physics, in parts that an interrupted run does not play again."""
    game, victim, total = matchup.variant.make(min(ROWS, episodes)), matchup.victim(), Tally()
    with progress(f"Scoring the {name}") as report:

        def watch(part: Tally) -> None:
            report((total.episodes + part.episodes) / episodes, f"{total.episodes + part.episodes:,} episodes")

        def play_part(first: int) -> dict[str, Any]:
            count, part_seed = min(EPISODES_IN_A_PART, episodes - first), purpose.seed(seed, first)
            return asdict(tally_episodes(game, victim, opponent, matchup.victim_seat, count, part_seed, watch))

        for first in range(0, episodes, EPISODES_IN_A_PART):
            total += Tally(**run.remember(f"{name} from {first}", partial(play_part, first)))
    return total
