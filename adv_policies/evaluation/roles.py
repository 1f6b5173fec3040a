"""The parts that policies play in a run. Results are keyed by these, because a user's names can be anything."""

from adv_policies.evaluation.scoring import SeedStream

VICTIM, MASKED = "victim", "masked_victim"
ADVERSARY, NORMAL = "adversary", "normal_opponent"
UNTRAINED = ("zero", "random")


def purpose(role: str) -> SeedStream:
    """Of an opponent's episodes. Those of the adversary and its baseline are shared with no other role."""
    return {ADVERSARY: SeedStream.REPORTING, NORMAL: SeedStream.BASELINE}.get(role, SeedStream.COMPARING)


def title(role: str) -> str:
    return role.replace("_", " ").capitalize()
