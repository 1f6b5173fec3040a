"""Keeps the scores of some victims against some opponents, and plays more episodes of a pair when asked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from adv_policies.evaluation.matchup import Match, Matchup
from adv_policies.evaluation.measuring import measure
from adv_policies.evaluation.roles import ADVERSARY, VICTIM, seed_stream, title
from adv_policies.evaluation.scoring import Score
from adv_policies.policies.policy import Policy
from adv_policies.runs.folder import RunFolder


@dataclass
class Scoreboard:
    """Victims and opponents are keyed by their roles, such as "adversary" or "masked_victim"."""

    run: RunFolder
    victims: dict[str, Matchup]
    opponents: dict[str, Policy | None]
    seed: int
    seat: Callable[[Matchup, Policy | None], Match] = Matchup.against
    """The function that puts a victim and an opponent in a game. A threat model supplies its own."""
    scores: dict[tuple[str, str], Score] = field(default_factory=dict)

    @property
    def matchup(self) -> Matchup:
        return self.victims[VICTIM]

    def match(self, victim: str, opponent: str) -> Match:
        return self.seat(self.victims[victim], self.opponents[opponent])

    def play(self, victim: str, opponent: str, episodes: int) -> Score:
        """Plays until the pair has had this many episodes, and returns its score."""
        pair, name = (victim, opponent), f"{title(victim)} against {title(opponent)}".lower()
        score = self.scores.get(pair, Score(self.matchup.criterion))
        if (missing := episodes - (played := score.tally.episodes)) > 0:
            stream, keep_worst = seed_stream(opponent), pair == (VICTIM, ADVERSARY)
            score += measure(self.run, name, self.match(*pair), missing, self.seed, stream, keep_worst, played)
        self.scores[pair] = score
        return score

    def of_victim(self) -> dict[str, Score]:
        return {role: self.scores[VICTIM, role] for role in self.opponents}

    def report(self) -> dict[str, Any]:
        return {role: score.report() for role, score in self.of_victim().items()}

    def names(self) -> dict[str, Mapping[str, str]]:
        return {
            "victims": {role: matchup.loaded_victim.origin.name for role, matchup in self.victims.items()},
            "opponents": {role: policy.origin.name for role, policy in self.opponents.items() if policy},
        }
