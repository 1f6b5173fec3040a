"""The scores of some victims against some opponents."""

from collections.abc import Mapping
from typing import Any

from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import measure
from adv_policies.evaluation.roles import VICTIM, purpose, title
from adv_policies.evaluation.scoring import Score
from adv_policies.policies.policy import Policy
from adv_policies.runs.folder import RunFolder


class Scoreboard:
    """Players go by their roles. Each pair has one score, to which more episodes can be added."""

    def __init__(self, run: RunFolder, matchup: Matchup, opponents: Mapping[str, Policy], seed: int) -> None:
        self.run, self.matchup, self.seed = run, matchup, seed
        self.victims, self.opponents = {VICTIM: matchup}, dict(opponents)
        self.scores: dict[tuple[str, str], Score] = {}

    def play(self, victim: str, opponent: str, episodes: int) -> Score:
        """Until the pair has had this many."""
        pair, name = (victim, opponent), f"{title(victim)} against {title(opponent)}".lower()
        arena = self.matchup.arena
        score = self.scores.get(pair, Score(arena.criterion, objective=arena.objective))
        if (missing := episodes - score.tally.episodes) > 0:
            players, played = (self.victims[victim], self.opponents[opponent]), score.tally.episodes
            score += measure(self.run, name, *players, missing, self.seed, purpose(opponent), played_before=played)
        self.scores[pair] = score
        return score

    def of_victim(self) -> dict[str, Score]:
        return {role: self.scores[VICTIM, role] for role in self.opponents}

    def report(self) -> dict[str, Any]:
        return {role: score.report() for role, score in self.of_victim().items()}

    def names(self) -> dict[str, dict[str, str]]:
        return {
            "victims": {role: matchup.loaded_victim.origin.name for role, matchup in self.victims.items()},
            "opponents": {role: policy.origin.name for role, policy in self.opponents.items()},
        }
