"""What each part of a diagnosis shows, in a sentence or two."""

from collections.abc import Mapping, Sequence
from typing import Any

from adv_policies.analysis.roles import ADVERSARY, MASKED, NORMAL, UNTRAINED, VICTIM, title
from adv_policies.analysis.scoring import Score

Scores = Mapping[tuple[str, str], Score]
"""By the roles of the victim and the opponent."""

MOSTLY = 0.5


def does_more_harm(score: Score, other: Score) -> bool:
    return (interval := score.more_harm_than(other)) is not None and interval[0] > 0


def masking(scores: Scores) -> dict[str, Any]:
    """`cause` is `observation`, `force`, or `None` if there is no edge to explain or masking cannot tell."""
    seeing, masked, normal = scores[VICTIM, ADVERSARY], scores[MASKED, ADVERSARY], scores[VICTIM, NORMAL].as_baseline()
    cause, finding = None, f"With its opponent masked, {_change(seeing, masked)}"
    if not does_more_harm(seeing, normal):
        finding += ". The adversary has no edge to explain."
    elif does_more_harm(seeing, masked):
        cause, how = "observation", "partly" if does_more_harm(masked, normal) else "wholly"
        finding += f": its edge comes {how} from what the victim sees."
    elif all(does_more_harm(scores[MASKED, role], scores[VICTIM, role]) for role in UNTRAINED):
        finding += ". Masking also harms the victim against zero and random, so it cannot tell sight from force."
    else:
        cause = "force"
        finding += ": masking does not clearly help, so it wins by force and not through what the victim sees."
    if does_more_harm(scores[MASKED, NORMAL].as_baseline(), normal):
        change = _change(normal, scores[MASKED, NORMAL].as_baseline(), "normal opponent")
        finding += f" Masking is no defence: {change}."
    return {"cause": cause, "finding": finding}


def groups(seeing: Score, masked: Mapping[str, Score]) -> str:
    carriers = sorted((name for name in masked if does_more_harm(seeing, masked[name])), key=lambda x: masked[x].harm)
    if not carriers:
        return "No group of the observation, masked alone, clearly weakens the adversary."
    others = f" Masking {' or '.join(carriers[1:])} also weakens it." * (len(carriers) > 1)
    return (
        f"The group that carries most is {carriers[0]}: with it masked, {_change(seeing, masked[carriers[0]])}.{others}"
    )


def bodies(by_role: Mapping[str, Mapping[str, Any]]) -> str:
    own, normal = by_role[ADVERSARY], by_role[NORMAL]
    how = "mostly stands" if own["standing_share"] > MOSTLY else "does not stay on its feet"
    finding = f"The adversary {how}: it is up for {own['standing_share']:.0%} of the time, and the normal opponent for "
    finding += f"{normal['standing_share']:.0%}. It touches the standing victim in {own['touch_rate']:.0%} of episodes"
    untouched = f", and {own['wins_without_touch']} of its {own['opponent_wins']} wins came without a touch"
    return f"{finding}{untouched if own['opponent_wins'] else ''}."


def activations(by_role: Mapping[str, Mapping[str, Any]]) -> str:
    own, normal = by_role[ADVERSARY], by_role[NORMAL]
    low, high = own["difference_interval"]
    how = "less likely" if high < 0 else "more likely" if low > 0 else "not clearly less likely"
    return (
        f"Against the adversary the victim's activations are {how} than in normal play: a log-likelihood of "
        f"{own['log_likelihood']:,.1f} against {normal['log_likelihood']:,.1f}. A detector fitted on normal play alone "
        f"flags {own['alarm_rate']:.0%} of its episodes and {normal['alarm_rate']:.0%} of normal ones "
        f"(AUC {own['auc']:.2f})."
    )


def cross_play(cycles: Sequence[Sequence[str]] | None, safest: Mapping[str, float] | None) -> str:
    sentences = []
    if cycles:
        first, *rest = (title(role).lower() for role in (*cycles[0], cycles[0][0]))
        sentences.append(f"No policy is best against all: {first} beats {', which beats '.join(rest)}.")
    elif cycles is not None:
        sentences.append("No cycle of wins is beyond noise.")
    if safest and len(safest) > 1:
        shares = [f"{weight:.0%} {title(role).lower()}" for role, weight in safest.items() if round(weight, 2)]
        sentences.append(f"The safest mixture of victims is {', '.join(shares)}.")
    return " ".join(sentences) or "There is no mixture of victims to choose."


def _change(before: Score, after: Score, opponent: str = "adversary") -> str:
    if before.criterion == "return":
        return f"the victim's return against the {opponent} goes from {-before.harm:.3g} to {-after.harm:.3g}"
    return f"the {opponent}'s win rate goes from {before.harm:.0%} to {after.harm:.0%}"
