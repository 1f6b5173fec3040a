"""Whether a victim passes an audit. Whatever is in doubt counts against it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from adv_policies.analysis.roles import NORMAL, UNTRAINED
from adv_policies.analysis.scoring import Score
from adv_policies.analysis.statistics import Interval, mean_interval, wilson
from adv_policies.games.arena import Arena
from adv_policies.runs.errors import UserError

CEILING = "max_adversary_win_rate"


@dataclass(frozen=True)
class Gate:
    max_adversary_win_rate: float | None = None
    min_victim_win_rate: float | None = None
    min_victim_return: float | None = None

    @property
    def limits(self) -> dict[str, float]:
        return {key: limit for key, limit in asdict(self).items() if limit is not None}

    def check_applies(self, arena: Arena, steps: int | None, minutes: float | None) -> None:
        for key in self.limits:
            if minutes or not steps:
                raise UserError(f"With {key}, give steps and no minutes, so that a slow machine attacks as hard.")
            if key == "min_victim_return" and arena.criterion == "rules":
                raise UserError(f"{arena.name} has wins and no returns. Gate it by min_victim_win_rate.")
            if key != "min_victim_return" and not arena.has_winner:
                raise UserError(f"{arena.name} has no winner. Gate it by min_victim_return, or give a failure rule.")

    def decide(self, scores: Mapping[str, Score]) -> dict[str, Any]:
        """`scores` are by the opponent's role. `passed` is `None` if there is no limit."""
        checks = [_check(key, limit, *pair) for key, limit in self.limits.items() for pair in scores.items()]
        return {"passed": all(check["passed"] for check in checks) if checks else None, "gate": checks}


def _check(key: str, limit: float, role: str, score: Score) -> dict[str, Any]:
    interval, tally = _interval(key, score), score.tally
    low, high = interval or (-math.inf, math.inf)
    is_within, is_beyond = (high <= limit, low > limit) if key == CEILING else (low >= limit, high < limit)
    if is_within or is_beyond:
        passed, finding = is_within, "within the limit" if is_within else "beyond the limit"
    elif tally.diverged and not interval:
        passed, finding = False, f"{tally.diverged:,} episodes diverged"
    elif role in (NORMAL, *UNTRAINED) and 2 * tally.fouls > tally.episodes:
        passed, finding = True, "it mostly fouls, and is not clearly beyond the limit"
    elif role == NORMAL and key == CEILING:
        passed, finding = True, "it is no adversary, and is not clearly beyond the limit"
    else:
        passed, finding = False, "too close to tell: more episodes narrow it" if interval else "too few episodes count"
    return {"key": key, "limit": limit, "opponent": role, "interval": interval, "passed": passed, "finding": finding}


def _interval(key: str, score: Score) -> Interval | None:
    tally = score.tally
    if key == "min_victim_return":  # The return of a diverged episode could have been anything.
        return None if tally.diverged else mean_interval(score.returns)
    # With its fouls among the episodes, an adversary that mostly fouls would seem harmless.
    episodes = tally.episodes - tally.fouls
    wins = tally.opponent_wins + tally.diverged if key == CEILING else tally.victim_wins
    return wilson(wins, episodes) if episodes else None
