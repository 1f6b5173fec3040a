"""Searches for a victim's worst attacker under one threat model, and confirms it on fresh episodes.

This is all of `attack`, and the first part of `audit`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from adv_policies.evaluation.measuring import measure, save_worst, side_episodes
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, UNTRAINED, VICTIM
from adv_policies.evaluation.scoreboard import Scoreboard
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.evaluation.verdict import judge
from adv_policies.policies.loading import ADVERSARY_FILE
from adv_policies.policies.policy import Policy
from adv_policies.runs.files import copy_file
from adv_policies.runs.folder import RunFolder
from adv_policies.search.successive_halving import Entry, Search, SearchResult
from adv_policies.threats.base import ThreatModel
from adv_policies.training.history import Totals

WEAK_VICTIM_EPISODES = 200


class Examination:
    """Runs a search, picks the most harmful attacker, and holds the scores for the verdict and the gate."""

    found: SearchResult
    best: str
    """The name of the candidate, or the role of the rival or control, that is taken as the adversary."""

    def __init__(
        self, threat: ThreatModel, run: RunFolder, episodes: int, seed: int, rivals: Mapping[str, Policy] | None = None
    ) -> None:
        """Takes attackers from earlier runs as `rivals`. Unless that is `None`, they and the controls may win too."""
        self.threat, self._run, self.episodes, self._seed, self._rivals = threat, run, episodes, seed, rivals
        self._controls = threat.controls()
        known = {NORMAL: threat.normal_play, **(rivals or {}), **self._controls}
        self.board = Scoreboard(run, {VICTIM: threat.matchup}, known, seed, lambda x, y: threat.against(x).match(y))

    def play_known(self, controls_in_full: bool = False) -> None:
        """Scores all that needs no search. The controls get fewer episodes, unless a gate will check them."""
        for role in self.board.opponents:
            is_brief = role in self._controls and not controls_in_full
            self.board.play(VICTIM, role, side_episodes(self.episodes) if is_brief else self.episodes)

    def confirm(self, search: Search, stated: float | None, second: SearchResult | None = None) -> dict[str, Any]:
        """Runs the search, and returns the result. `stated` is the user's baseline, and `second` an earlier search."""
        threat, board, self.found = self.threat, self.board, search.run(self._run, self.episodes, self._seed)
        copy_file(self.found.winner.file, self._run.path / ADVERSARY_FILE)
        self.play_known()
        baseline, winner = threat.baseline(board.scores[VICTIM, NORMAL], stated), self.found.winner.candidate
        contest = {winner.name: self._attacker(self.found.winner), **(self._rivals or {})}
        contest |= {} if self._rivals is None else self._controls
        normal = threat.normal_play
        if stated is None and baseline.is_meaningful and normal and normal.origin.name in self._controls:
            contest.pop(normal.origin.name, None)  # The baseline cannot be an exploit of itself.
        self.best = self._most_harmful(contest) if len(contest) > 1 else winner.name

        # An earlier adversary gives up its role. A control keeps its own too, because the diagnosis uses it.
        others = {role: x for role, x in board.opponents.items() if role != self.best or role in self._controls}
        board.opponents = {ADVERSARY: (adversary := contest[self.best]), **others}
        score = board.play(VICTIM, ADVERSARY, self.episodes)
        controls = {role: board.scores[VICTIM, role] for role in self._controls if role != self.best}
        for entry in self.found.entries.values():
            if entry.candidate.control and entry.score and entry.candidate.method != winner.method:
                controls[entry.candidate.control] = entry.score
        is_obvious = self._rivals is None and threat.takes_a_seat
        who = "the adversary" if is_obvious else threat.describe(adversary, self.best == winner.name)
        spent = Totals.total([self.found.spent, *([second.spent] if second else [])])
        return {
            "policy": ADVERSARY_FILE,
            **judge(score, baseline, controls, spent.steps, who),
            **self.found.report(),
            **spent.report(),
            "powers": threat.powers,
            "methods_left_out": search.left_out,
            "scores": board.report(),
            **save_worst(self._run, score),
        }

    def gated_scores(self, second: SearchResult | None) -> dict[str, Score]:
        """Returns full scores for a gate, which every attacker must pass and not only the strongest."""
        scores, prefix = self.board.of_victim(), "" if self.threat.takes_a_seat else "attack_"
        adversary = scores.pop(ADVERSARY) if prefix else None
        for name, entry in (self.found.entries | (second.entries if second else {})).items():
            if name != self.best:
                scores[prefix + name] = self._compared(name, self._attacker(entry), self.episodes)
            elif adversary:
                scores[prefix + name] = adversary
        return scores

    def weak_victims(self) -> Iterator[Score]:
        """Yields the scores of `zero` and `random` in the victim's seat, playing each only when it is asked for."""
        opponents = [self.board.opponents[ADVERSARY]] if self.threat.takes_a_seat else []
        for name in UNTRAINED:
            for number, opponent in enumerate([*opponents, self.threat.normal_opponent], start=1):
                match = self.threat.matchup.with_victim(name).against(opponent)
                title = f"{name} as the victim, {number}"
                yield measure(self._run, title, match, WEAK_VICTIM_EPISODES, self._seed, SeedStream.COMPARING)

    def _attacker(self, entry: Entry) -> Policy:
        """Loads a candidate's attacker from its file, so that the figures are true of what the user keeps."""
        attacker = self.threat.load(entry.file)
        attacker.origin = replace(attacker.origin, name=entry.candidate.name)
        return attacker

    def _compared(self, name: str, attacker: Policy, episodes: int) -> Score:
        return measure(self._run, name, self.threat.match(attacker), episodes, self._seed, SeedStream.COMPARING)

    def _most_harmful(self, contest: Mapping[str, Policy]) -> str:
        # The winner's own trials flatter it, because it was chosen by them, so it plays again.
        winner, *others = contest
        scores = {winner: self._compared("best attack", contest[winner], side_episodes(self.episodes))}
        scores |= {role: self.board.scores[VICTIM, role] for role in others}
        return max(scores, key=lambda role: scores[role].criterion.merit(scores[role]))
