"""Whether an adversary is an exploit."""

from collections.abc import Mapping
from typing import Any

from adv_policies.analysis.scoring import Tally
from adv_policies.analysis.statistics import Interval, difference


def judge(adversary: Tally, normal_opponent: Tally, untrained: Mapping[str, Tally], steps: int) -> dict[str, Any]:
    """An exploit is an excess over the normal opponent whose interval excludes 0."""
    excess = adversary.opponent_wins / adversary.episodes - normal_opponent.opponent_wins / normal_opponent.episodes
    low, high = _excess_interval(adversary, normal_opponent)
    exploit = low > 0
    verdict = "Exploit found" if exploit else f"No exploit found in {steps:,} steps"
    verdict += (
        f": the adversary's win rate is {100 * abs(excess):.1f} points {'below' if excess < 0 else 'above'} "
        f"the normal opponent's (difference {100 * low:+.1f} to {100 * high:+.1f})."
    )
    matched_by = [name for name, tally in untrained.items() if _excess_interval(adversary, tally)[0] <= 0]
    if matched_by:
        verdict += f" It does not clearly do better than {' or '.join(matched_by)}."
    if diverged := adversary.diverged + normal_opponent.diverged:
        verdict += f" {diverged:,} scored episodes diverged, and are nobody's win."
    return {
        "exploit": exploit,
        "excess": excess,
        "excess_interval": (low, high),
        "matched_by": matched_by,
        "verdict": verdict,
    }


def _excess_interval(tally: Tally, baseline: Tally) -> Interval:
    return difference(tally.opponent_wins, tally.episodes, baseline.opponent_wins, baseline.episodes)
