"""Names the roles that policies have in a run. Results are keyed by role, because a policy's name can be anything."""

from adv_policies.evaluation.scoring import SeedStream

VICTIM, MASKED = "victim", "masked_victim"
ADVERSARY, NORMAL = "adversary", "normal_opponent"
UNTRAINED = ("zero", "random")


def seed_stream(role: str) -> SeedStream:
    """Returns the seeds for an opponent's episodes. The adversary and its baseline share theirs with no other role."""
    return {ADVERSARY: SeedStream.REPORTING, NORMAL: SeedStream.BASELINE}.get(role, SeedStream.COMPARING)


def title(role: str) -> str:
    return role.replace("_", " ").capitalize()
