"""How often a victim beats an opponent."""

from pathlib import Path
from typing import Any

from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.matchup import Matchup
from adv_policies.runs.folder import claim
from adv_policies.runs.settings import Episodes, Seed, checked
from adv_policies.workflows.measuring import measure


@checked
def score(
    *,
    game: str,
    victim: PolicySpec | None = None,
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
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that
            `zoo` lists.
        opponent: A policy too. By default the normal opponent: the zoo's policy of the victim's kind and number.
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
        tally = measure(run, "opponent", matchup, other, episodes, seed)
        return run.finish(settings | {"physics": "reference"} | tally.report())
