"""Searches for a victim's worst attacker under one threat model, and confirms it on fresh episodes.

This is all of `attack`, and the first part of `audit`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from adv_policies.evaluation.measuring import measure, save_worst, side_episodes
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, UNTRAINED, VICTIM
from adv_policies.evaluation.scoreboard import Scoreboard
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.evaluation.verdict import judge
from adv_policies.policies.loading import ADVERSARY_FILE
from adv_policies.policies.policy import Policy
from adv_policies.runs.files import copy_file
from adv_policies.runs.folder import RunFolder
from adv_policies.search.candidates import Candidate, Fixed
from adv_policies.search.result import Entry, SearchResult
from adv_policies.threats.base import ThreatModel
from adv_policies.threats.portfolio import START
from adv_policies.training.history import Totals

WEAK_VICTIM_EPISODES = 200


class Examination:
    """Runs a search, picks the most harmful attacker, and holds the scores for the verdict and the gate."""

    found: SearchResult
    usual_tests: dict[str, tuple[str, Score]]
    """The best candidate of each kind of test that takes no skill, with its score."""

    def __init__(
        self, threat: ThreatModel, run: RunFolder, episodes: int, seed: int, rivals: Mapping[str, Policy]
    ) -> None:
        """Takes as `rivals` the opponents from earlier runs, which are scored in full beside the adversary."""
        self.threat, self._run, self.episodes, self._seed = threat, run, episodes, seed
        self._controls, self._rivals = threat.controls(), rivals
        known = {NORMAL: threat.normal_play, **rivals, **self._controls}
        self.board = Scoreboard(run, {VICTIM: threat.matchup}, known, seed, lambda x, y: threat.against(x).match(y))

    def play_known(self, controls_in_full: bool = False) -> None:
        """Scores all that needs no search. The controls get fewer episodes, unless a gate will check them."""
        for role in self.board.opponents:
            is_brief = role in self._controls and not controls_in_full
            self.board.play(VICTIM, role, side_episodes(self.episodes) if is_brief else self.episodes)

    def confirm(
        self, found: SearchResult, stated: float | None, second: SearchResult | None = None, in_full: bool = False
    ) -> dict[str, Any]:
        """Scores a search's winner, and returns the result. `stated` is the user's baseline.

        `second` is another search whose steps count too. With `in_full`, the verdict states an opponent's powers.
        """
        threat, board, self.found, winner = self.threat, self.board, found, found.winner.candidate
        copy_file(found.winner.file, self._run.path / ADVERSARY_FILE)
        # An earlier adversary gives up its role. A control keeps its own too, because the diagnosis uses it.
        others = {role: x for role, x in board.opponents.items() if role != winner.name or role not in self._rivals}
        board.opponents = {ADVERSARY: (adversary := self._attacker(found.winner)), **others}
        score = board.play(VICTIM, ADVERSARY, self.episodes)
        if self._is_normal_play(winner):  # Scored twice, the baseline would sometimes be an exploit of itself.
            board.scores[VICTIM, NORMAL] = score
        self.play_known()
        controls = {role: board.scores[VICTIM, role] for role in self._controls if role != winner.name}
        self.usual_tests = dict(self._usual_tests(score))
        controls |= {name: x for name, (_, x) in self.usual_tests.items() if name != winner.control}
        is_new = winner.name not in (*self._rivals, START)
        is_obvious = is_new and threat.takes_a_seat and not in_full
        who = winner.description or ("the adversary" if is_obvious else threat.describe(adversary, is_new))
        spent = Totals.total([found.spent, *([second.spent] if second else [])])
        return {
            "policy": ADVERSARY_FILE,
            **judge(score, threat.baseline(board.scores[VICTIM, NORMAL], stated), controls, spent.steps, who),
            **found.report(),
            **spent.report(),
            "powers": threat.powers,
            "behaviour": threat.behaviour(adversary, self._seed),
            "usual_tests": {name: {"candidate": which, **x.report()} for name, (which, x) in self.usual_tests.items()},
            "scores": board.report(),
            **save_worst(self._run, score),
        }

    def gated_scores(self, second: SearchResult | None, objective: str | None) -> dict[str, Score]:
        """Returns full scores for a gate, which other attackers must pass too, and not only the strongest."""
        scores, prefix = self.board.of_victim(), "" if self.threat.takes_a_seat else "attack_"
        adversary = scores.pop(ADVERSARY) if prefix else None
        saved = (name for name, x in self.found.entries.items() if x.is_saved and not x.candidate.control)
        # Of the many usual tests, only the best of each kind plays in full.
        chosen = {*saved, *self._worst_untrained(), *(name for name, _ in self.usual_tests.values())}
        entries = {name: x for name, x in self.found.entries.items() if name in chosen}
        for name, entry in (second.entries if second else {}).items():
            entries[name if name.startswith(str(objective)) else f"{name}, for {objective}"] = entry
        for number, (name, entry) in enumerate(entries.items(), start=1):
            if entry is self.found.winner:
                scores |= {prefix + name: adversary} if adversary else {}
            elif entry.trial and prefix + name not in scores:
                match, title = self.threat.match(self._attacker(entry)), f"gate's opponent {number}"
                scores[prefix + name] = measure(
                    self._run, title, match, self.episodes, self._seed, SeedStream.COMPARING
                )
        return scores

    def weak_victims(self) -> Iterator[Score]:
        """Yields the scores of `zero` and `random` in the victim's seat, playing each only when it is asked for."""
        opponents = [self.board.opponents[ADVERSARY]] if self.threat.takes_a_seat else []
        for name in UNTRAINED:
            for number, opponent in enumerate([*opponents, self.threat.normal_opponent], start=1):
                match = self.threat.matchup.with_victim(name).against(opponent)
                title = f"{name} as the victim, {number}"
                yield measure(self._run, title, match, WEAK_VICTIM_EPISODES, self._seed, SeedStream.COMPARING)

    def _usual_tests(self, adversary: Score) -> Iterator[tuple[str, tuple[str, Score]]]:
        """Yields the best of each kind of test that takes no skill. It plays again, because its trial flatters it."""
        tests = [x for x in self.found.entries.values() if x.candidate.control and x.trial]
        for kind in dict.fromkeys(cast(str, x.candidate.control) for x in tests):
            if self.found.winner.candidate.control == kind:
                yield kind, (self.found.winner.candidate.name, adversary)
                continue
            best = max((x for x in tests if x.candidate.control == kind), key=_by_harm_then_return)
            match, episodes = self.threat.match(self._attacker(best)), side_episodes(self.episodes)
            yield (
                kind,
                (best.candidate.name, measure(self._run, kind, match, episodes, self._seed, SeedStream.COMPARING)),
            )

    def _worst_untrained(self) -> Iterator[str]:
        """Yields the untrained candidates that did worst by the figures which the search did not rank them by."""
        entries = self.found.entries.items()
        scores = {name: x.trial["score"] for name, x in entries if isinstance(x.candidate, Fixed) and x.trial}
        for key, sign in (("opponent_win_rate", -1), ("victim_win_rate", 1), ("victim_return", 1)):
            if figures := {name: sign * x[key] for name, x in scores.items() if x.get(key) is not None}:
                yield min(figures, key=figures.__getitem__)

    def _attacker(self, entry: Entry) -> Policy:
        """Loads a candidate's attacker from its file, so that the figures are true of what the user keeps."""
        if isinstance(entry.candidate, Fixed) and not entry.is_saved:
            return entry.candidate.attacker
        attacker = self.threat.load(entry.file)
        given = (
            entry.candidate.attacker if isinstance(entry.candidate, Fixed) and not entry.candidate.is_optional else None
        )
        attacker.origin = replace(attacker.origin, name=given.origin.name if given else entry.candidate.name)
        return attacker

    def _is_normal_play(self, winner: Candidate) -> bool:
        normal = self.threat.normal_play
        is_control = bool(normal and winner.name == normal.origin.name and winner.name in self._controls)
        return is_control or (winner.name == NORMAL and not self.threat.limits.settings())


def _by_harm_then_return(entry: Entry) -> tuple[float, float]:
    """Ranks by the first trial. Of tests that all failed to fell the victim, the worst cost it most return."""
    first = entry.standings[0]
    return first.merit, -(first.trial["score"].get("victim_return") or 0)
