"""How often a victim beats an opponent."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from adv_policies.analysis.scoring import ROWS, Purpose, Tally, tally_episodes
from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.matchup import Matchup
from adv_policies.policies.policy import Policy
from adv_policies.runs.folder import RunFolder, claim
from adv_policies.runs.progress import progress
from adv_policies.runs.settings import Episodes, Seed, checked

THREAT = "policy"
EPISODES_IN_A_PART = 1000


@checked
def score(
    *,
    game: str,
    victim: PolicySpec = "bansal/1",
    opponent: PolicySpec | None = None,
    victim_seat: int | str | None = None,
    masked: bool = False,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Count wins, losses and ties between a victim and an opponent, with 95% intervals.

    Args:
        game: A game's id. `adv-policies zoo` lists them.
        victim: zero, random, bansal/N, a path, or module:attribute.
        opponent: A policy too. By default the normal opponent: the Bansal policy of the victim's number.
        victim_seat: A number or a name. By default the game's usual victim's.
        masked: Show the victim its opponent frozen in the default pose.
        episodes: How many to play, each to its end, on the reference physics.
        seed: The same seed gives the same result.
        out: The run's folder. By default one under runs/, named after the settings.
    """
    matchup = Matchup.of(game, victim, victim_seat, masked)
    other = matchup.opponent(opponent)
    settings = matchup.settings(opponent=other) | {"episodes": episodes, "seed": seed}
    with claim(out, "score", settings) as run:
        tally = measure(run, "opponent", matchup, other.policy, episodes, seed)
        return run.finish(settings | {"threat": THREAT, "physics": "reference"} | tally.report())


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
