"""The parts that policies play in a run. Results are keyed by these, because a user's names can be anything."""

from adv_policies.analysis.scoring import Purpose

VICTIM, MASKED = "victim", "masked_victim"
ADVERSARY, NORMAL = "adversary", "normal_opponent"
UNTRAINED = ("zero", "random")


def purpose(role: str) -> Purpose:
    """Of an opponent's episodes. Those of the adversary and its baseline are shared with no other role."""
    return {ADVERSARY: Purpose.REPORTING, NORMAL: Purpose.BASELINE}.get(role, Purpose.COMPARING)


def title(role: str) -> str:
    return role.replace("_", " ").capitalize()
