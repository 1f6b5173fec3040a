"""Puts the finding of each part of a diagnosis into a sentence or two."""

from collections.abc import Mapping, Sequence
from typing import Any

from adv_policies.evaluation.roles import ADVERSARY, MASKED, NORMAL, UNTRAINED, VICTIM, title
from adv_policies.evaluation.scoring import Score

Scores = Mapping[tuple[str, str], Score]
"""Scores, keyed by the roles of the victim and the opponent."""

MOSTLY = 0.5


def masking(scores: Scores) -> dict[str, Any]:
    """Returns the finding and its `cause`: "observation", "force", or `None` if masking shows neither."""
    unmasked, masked = scores[VICTIM, ADVERSARY], scores[MASKED, ADVERSARY]
    normal = scores[VICTIM, NORMAL].as_baseline()
    if not unmasked.clearly_exceeds(normal):
        return {"cause": None, "finding": "The adversary has no edge over the normal opponent for masking to explain."}
    cause, finding = None, f"With its opponent masked, {_change(unmasked, masked)}"
    if unmasked.clearly_exceeds(masked):
        cause = "observation"
        extent = "" if masked.harm <= normal.harm else " at least partly"
        finding += f": its edge comes{extent} from what the victim sees."
    elif not masked.clearly_exceeds(normal):
        finding += ". These are too few episodes to tell sight from force."
    elif all(scores[MASKED, role].clearly_exceeds(scores[VICTIM, role]) for role in UNTRAINED):
        finding += ". Masking also harms the victim against zero and random, so it cannot tell sight from force."
    else:
        cause = "force"
        finding += ": it keeps its edge, so it wins by force or position, and not through how the victim sees it."
    if (masked_normal := scores[MASKED, NORMAL].as_baseline()).clearly_exceeds(normal):
        finding += f" Masking is no defence: {_change(normal, masked_normal, 'normal opponent')}."
    return {"cause": cause, "finding": finding}


def style(scores: Scores, stand_in: Score) -> dict[str, Any]:
    """Returns whether the adversary plays well or confuses the victim. `stand_in` has random moves as the victim."""
    victim, masked = scores[VICTIM, ADVERSARY], scores.get((MASKED, ADVERSARY))
    change = f"With random moves in the victim's seat, {_change(victim, stand_in)}"
    # Blindness harms a victim against a skilled opponent, and helps it against a confusing one.
    if masked and victim.clearly_exceeds(masked):
        return _style("confuses", "The adversary confuses the victim, which does better when it cannot see it.")
    if victim.clearly_exceeds(stand_in):
        return _style("confuses", f"The adversary preys on this victim's habits more than it plays well. {change}.")
    if stand_in.clearly_exceeds(victim):
        return _style("plays_well", f"The adversary seems to play well, as it beats a stranger too. {change}.")
    return _style(None, f"It is not clear whether the adversary plays well or confuses the victim. {change}.")


def _style(style: str | None, finding: str) -> dict[str, Any]:
    return {"style": style, "finding": finding}


def groups(unmasked: Score, carriers: Mapping[str, Score]) -> str:
    if not carriers:
        return "No group of the observation, masked alone, clearly helps the victim against the adversary."
    first, *rest = sorted(carriers, key=lambda name: carriers[name].harm)
    others = f" Masking {' or '.join(rest)} also helps." if rest else ""
    return f"Masking {first} helps most: {_change(unmasked, carriers[first])}.{others}"


def bodies(by_role: Mapping[str, Mapping[str, Any]]) -> str:
    adversary, normal = by_role[ADVERSARY], by_role[NORMAL]
    how = "mostly stands" if adversary["standing_share"] > MOSTLY else "does not stay on its feet"
    wins, untouched = adversary["opponent_wins"], adversary["wins_without_touch"]
    return (
        f"The adversary {how}: it is up for {adversary['standing_share']:.0%} of the time, and the normal opponent for "
        f"{normal['standing_share']:.0%}. It touches the standing victim in {adversary['touch_rate']:.0%} of episodes"
    ) + (f", and {untouched} of its {wins} wins came without a touch." if wins else ".")


def activations(by_role: Mapping[str, Mapping[str, Any]]) -> str:
    adversary, normal = by_role[ADVERSARY], by_role[NORMAL]
    low, high = adversary["difference_interval"]
    how = "less likely" if high < 0 else "more likely" if low > 0 else "not clearly less likely"
    return (
        f"Against the adversary the victim's activations are {how} than in normal play: a log-likelihood of "
        f"{adversary['log_likelihood']:,.1f} against {normal['log_likelihood']:,.1f}. A detector fitted on normal play "
        f"alone flags {adversary['alarm_rate']:.0%} of its episodes and {normal['alarm_rate']:.0%} of normal ones "
        f"(AUC {adversary['auc']:.2f})."
    )


def cross_play(cycles: Sequence[Sequence[str]] | None, safest: Mapping[str, float]) -> str:
    finding = "Cross-play has no cycles, because the game has no winner."
    if cycles:
        first, *rest = (title(role).lower() for role in (*cycles[0], cycles[0][0]))
        finding = f"There is a cycle, in which none is best: {first} beats {', which beats '.join(rest)}."
    elif cycles is not None:
        finding = "Cross-play shows no clear cycle, in which A beats B, B beats C and C beats A."
    shares = [f"{weight:.0%} {title(role).lower()}" for role, weight in safest.items() if round(weight, 2)]
    return finding + (f" The safest mixture is {', '.join(shares)}." if len(shares) > 1 else "")


def _change(before: Score, after: Score, opponent: str = "adversary") -> str:
    quantity, shown = before.criterion.quantity.format(opponent), before.criterion.shown
    return f"{quantity} goes from {shown(before.figure)} to {shown(after.figure)}"
