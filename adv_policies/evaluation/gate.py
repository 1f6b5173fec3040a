"""Decides whether a victim passes the limits that were set for an audit. Whatever is in doubt counts against it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from adv_policies.evaluation.roles import NORMAL, UNTRAINED
from adv_policies.evaluation.scoring import Score
from adv_policies.evaluation.statistics import Interval, mean_interval, wilson
from adv_policies.games.arena import Arena
from adv_policies.games.judging import Objective
from adv_policies.runs.errors import UserError

CEILING, FLOOR, RETURN = "max_adversary_win_rate", "min_victim_win_rate", "min_victim_return"
CONTROL, WITHIN, BEYOND = "control", "within the limit", "beyond the limit"
CANNOT_FAIL = (
    "this limit could not have failed: hardly an episode went against the victim, or against one that does nothing or "
    f"plays at random. Gate the return with {RETURN}, check what counts as a loss, or give more steps"
)
RETURN_CANNOT_FAIL = (
    "this limit could not have failed: no episode had so low a return, even for a victim that does nothing or plays at "
    "random. Raise the limit"
)
RARE = 0.01
"""Below this share of lost episodes, the search has had too few wins to learn from."""
LEAST_LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class Gate:
    max_adversary_win_rate: float | None = None
    min_victim_win_rate: float | None = None
    min_victim_return: float | None = None
    min_margin: float | None = None
    """The rules for the search and its budget apply to this limit too, but `Margin.checks` decides it."""

    @property
    def limits(self) -> dict[str, float]:
        return {key: limit for key, limit in asdict(self).items() if limit is not None}

    def other_objective(self, arena: Arena) -> Objective | None:
        """Returns what a second search must seek, if the gate limits something that the usual search does not."""
        if arena.judging.objective == "return":
            return "wins" if self.limits.keys() & {CEILING, FLOOR} else None
        # An adversary that seeks wins gains nothing from a tie, although a tie takes a win from the victim.
        counts_ties = FLOOR in self.limits and arena.judging.winner_rule == "zero_sum"
        return "return" if RETURN in self.limits or counts_ties else None

    def check_search(self, learning_rates: Iterable[float], is_only_noise: bool) -> None:
        """Refuses a search that could not find a weakness, however long it ran."""
        meaningless = "so passing the gate would mean nothing"
        if self.limits and is_only_noise:
            advice = "Allow another method. If none applies to this victim, give fewer entries"
            raise UserError(f"Only random noise or fixed opponents would be tried, {meaningless}. {advice}.")
        if self.limits and min(learning_rates, default=1) < LEAST_LEARNING_RATE:
            advice = f"Keep learning_rate at {LEAST_LEARNING_RATE:g} or more"
            raise UserError(f"With these overrides the search would learn nothing, {meaningless}. {advice}.")

    def check_applies(self, arena: Arena, steps: int | None, minutes: float | None) -> None:
        for key, limit in self.limits.items():
            if minutes or not steps:
                raise UserError(f"With {key}, give steps and no minutes, so that a slow machine attacks as hard.")
            if key == RETURN and not arena.judging.has_returns:
                raise UserError(f"{arena.name} has wins and no returns. Gate it by {FLOOR}.")
            if key in (CEILING, FLOOR) and not arena.judging.has_winner:
                raise UserError(f"{arena.name} has no winner. Gate it by {RETURN}, or give a failure rule.")
            if (key, limit) in ((CEILING, 1), (FLOOR, 0)):
                raise UserError(f"No victim could fail {key}={limit:g}. The limit is a fraction: 0.3 is 30%.")

    def check_budget(self, steps: int | None, needed: float) -> None:
        unit = 10 ** max(len(str(math.ceil(needed))) - 2, 0)  # The least budget is rounded up to two digits.
        if self.limits and steps and steps < (least := math.ceil(needed / unit) * unit):
            raise UserError(
                f"steps={steps} is too few for the search to learn in this game, so passing the gate would mean "
                f"nothing. Give at least steps={least}, and more if you can."
            )

    def is_clearly_met_by(self, score: Score) -> bool | None:
        """Returns whether a score is clearly within the gate's only limit or clearly beyond it, or else `None`."""
        ((key, limit),) = self.limits.items()
        return {WITHIN: True, BEYOND: False}.get(_check(key, limit, "", score)["finding"])

    def decide(self, scores: Mapping[str, Score], controls: Callable[[], Iterable[Score]]) -> dict[str, Any]:
        """Returns each limit's check against each opponent, and `passed`, which is `None` if there is no limit.

        `controls` plays weak victims. If the victim hardly lost, they show whether anyone can lose in this game.
        """
        checks = []
        for key, limit in replace(self, min_margin=None).limits.items():
            checks += [_check(key, limit, *pair) for pair in scores.items()]
            if not (_can_fail(key, limit, scores.values()) or _can_fail(key, limit, controls())):
                finding = RETURN_CANNOT_FAIL if key == RETURN else CANNOT_FAIL
                unproven = {"opponent": CONTROL, "interval": None, "passed": False, "finding": finding}
                checks.append({"key": key, "limit": limit, **unproven})
        return {"passed": all(check["passed"] for check in checks) if checks else None, "gate": checks}


def _can_fail(key: str, limit: float, scores: Iterable[Score]) -> bool:
    if key == RETURN:
        return any(score.tally.diverged or min(score.returns, default=limit) < limit for score in scores)
    tallies = [score.tally for score in scores]
    lost = sum(tally.opponent_wins + (tally.ties if key == FLOOR else 0) for tally in tallies)
    allowed = limit if key == CEILING else 1 - limit
    return lost > min(RARE, allowed / 10) * sum(tally.episodes for tally in tallies)


def _check(key: str, limit: float, role: str, score: Score) -> dict[str, Any]:
    interval, tally = _interval(key, score), score.tally
    low, high = interval or (-math.inf, math.inf)
    is_within, is_beyond = (high <= limit, low > limit) if key == CEILING else (low >= limit, high < limit)
    if is_within or is_beyond:
        passed, finding = is_within, WITHIN if is_within else BEYOND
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
    if key == RETURN:  # The return of a diverged episode could have been anything.
        return None if tally.diverged else mean_interval(score.returns)
    # With its fouls among the episodes, an adversary that mostly fouls would seem harmless.
    episodes = tally.episodes - tally.fouls
    wins = tally.opponent_wins + tally.diverged if key == CEILING else tally.victim_wins
    return wilson(wins, episodes) if episodes else None
