"""The parts that policies play in an audit. Results are keyed by these, because a user's names can be anything."""

VICTIM, MASKED = "victim", "masked_victim"
ADVERSARY, NORMAL = "adversary", "normal_opponent"
UNTRAINED = ("zero", "random")


def title(role: str) -> str:
    return role.replace("_", " ").capitalize()
