"""Shares a budget among candidates, stops those that lag (successive halving), and names the most harmful."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from adv_policies.evaluation.matchup import Match
from adv_policies.evaluation.measuring import measure, side_episodes
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.policies.loading import ADVERSARY_FILE
from adv_policies.policies.policy import Policy
from adv_policies.runs.folder import RunFolder
from adv_policies.search.candidates import Candidate, Offer
from adv_policies.training.history import Budget, Totals

CURVE_POINTS = 100


class Target(Protocol):
    """What the search needs of a threat model."""

    def match(self, attacker: Policy | None) -> Match: ...
    def save(self, path: Path, attacker: Policy) -> None: ...


class Round(NamedTuple):
    survivors: int
    until: float
    """The fraction of its own budget that each survivor has spent by the end of the round."""


class Standing(NamedTuple):
    """How a candidate did after a round. An unfinished run keeps these as JSON, under the same names."""

    worth: float
    training_win_rate: float
    """This breaks ties between candidates before any of them wins in the true game."""
    spent: Sequence[float]
    trial: dict[str, Any]
    curve: dict[str, Any]


@dataclass
class Entry:
    """A candidate with all that the search has found out about it."""

    candidate: Candidate
    file: Path
    standings: list[Standing] = field(default_factory=list)
    score: Score | None = None
    """The score of the candidate's last trial, unless it was stopped early before the run was resumed."""

    @property
    def spent(self) -> Totals:
        return Totals._make(self.standings[-1].spent)


class SearchResult(NamedTuple):
    winner: Entry
    entries: dict[str, Entry]

    @property
    def spent(self) -> Totals:
        return Totals.total(entry.spent for entry in self.entries.values())

    def report(self) -> dict[str, Any]:
        """Returns what a result says of the search."""
        winner, trials, attacks = self.winner.candidate, {}, {}
        for name, entry in self.entries.items():
            if entry.candidate.can_be_dropped:
                record = {"trials": [x.trial for x in entry.standings], "curve": entry.standings[-1].curve}
                attacks[name] = {
                    "recipe": entry.candidate.settings.get("recipe", name),
                    **entry.spent.report(),
                    **record,
                }
            elif entry.score:
                trials[name] = entry.score.report() | entry.spent.report()
        choice = self.winner.standings[-1].trial["choice"]
        choice = choice if winner.folder == "" else choice | {"chosen": winner.name, "trials": trials}
        found = {"method": winner.method, "victim_access": winner.victim_access, "choice": choice, "trials": trials}
        return found | self.spent.report() | ({"best_attack": winner.name, "attacks": attacks} if attacks else {})


@dataclass(frozen=True)
class Search:
    """Runs the candidates. Each follows the learning-rate schedule of a whole run, even if it is stopped early."""

    target: Target
    candidates: Sequence[Candidate]
    budget: Budget
    methods: Sequence[str] | None = None
    """The methods that the user chose, if any."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The reason for leaving out each method that does not apply to this victim."""

    @property
    def least_steps(self) -> float:
        """The budget at which the candidates that run to the end get enough steps to learn."""
        learning = [x.least_steps for x in self._contenders[:1] or self.candidates if x.least_steps]
        return self._cost * min(learning, default=0)

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"budget": vars(self.budget), "methods": self.methods}
        for candidate in self.candidates:
            added = dict(candidate.settings)
            if candidate.can_be_dropped:
                recipes = settings.get("recipes", {}) | {
                    added.pop("recipe", candidate.method): {"budget": vars(self._share), **added}
                }
                added = {"entrants": len(self._contenders), "recipes": recipes}
            settings |= added
        return settings

    def run(self, run: RunFolder, episodes: int, seed: int, title: str = "Training") -> SearchResult:
        """Runs the search, and saves each candidate's best attacker. Trials have a fifth of `episodes`."""
        entries = {x.name: Entry(x, _folder(run, x).path / ADVERSARY_FILE) for x in self.candidates}
        leaders = [entries[candidate.name] for candidate in self._contenders]
        for number, (survivors, until) in enumerate(self._rounds):
            for entry in (leaders := leaders[:survivors]):
                name = f"Round {number + 1} of {len(self._rounds)}, {entry.candidate.name}"
                advance = partial(self._advance, run, entry, until, episodes, seed, name)
                # Its checkpoint will move on, so a standing from before the last round could not be measured again.
                kept = run.remember(f"{entry.candidate.name} in heat {number}", advance) if until < 1 else advance()
                entry.standings.append(Standing(**kept))
            leaders.sort(key=lambda entry: entry.standings[-1][:2], reverse=True)
        for entry in (entry for entry in entries.values() if not entry.standings):
            name = f"{title}, {entry.candidate.name}" if len(entries) > 1 else title
            entry.standings.append(Standing(**self._advance(run, entry, 1, episodes, seed, name)))
        # A candidate that was stopped still wins if the last one fell back behind it.
        return SearchResult(max([*leaders, *entries.values()], key=lambda entry: entry.standings[-1].worth), entries)

    def milestone(self, run: RunFolder, until: float, episodes: int, seed: int) -> dict[str, Any]:
        """Trains the first candidate up to a fraction of its budget, and scores its attacker there."""

        def reach() -> dict[str, Any]:
            attackers, history = self._offer(run, self.candidates[0], until, seed, f"Training to {until:.0%}")
            match = self.target.match(next(iter(attackers.values())))
            score = measure(run, f"adversary at {100 * until:g}%", match, episodes, seed)
            return {"steps": history.now.steps, "seconds": history.now.seconds, "score": score.report()}

        # It is kept after the run has ended, because the checkpoint has moved on.
        return RunFolder(run.path, run.path / "milestones").remember(str(until), reach)

    @cached_property
    def _contenders(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.can_be_dropped]

    @cached_property
    def _rounds(self) -> list[Round]:
        count = len(self._contenders)
        contested = [x for x in (Round(count, 0.2), Round(math.ceil(count / 2), 0.5)) if x.survivors > 1]
        return [*contested, Round(1, 1)] if count else []

    @cached_property
    def _cost(self) -> float:
        """What the whole search spends, in units of what one candidate gets if it runs to the end."""
        starts = 0, *(each.until for each in self._rounds)
        halving = sum(count * (until - start) for (count, until), start in zip(self._rounds, starts, strict=False))
        return halving + sum(bool(x.least_steps) for x in self.candidates if not x.can_be_dropped)

    @property
    def _share(self) -> Budget:
        return self.budget.part(1 / (self._cost or 1))

    def _offer(self, run: RunFolder, candidate: Candidate, until: float, seed: int, title: str) -> Offer:
        return candidate.advance(_folder(run, candidate).path, self._share, until, _seed(seed, candidate), title)

    def _advance(
        self, run: RunFolder, entry: Entry, until: float, episodes: int, seed: int, title: str
    ) -> dict[str, Any]:
        candidate, trials = entry.candidate, side_episodes(episodes)
        attackers, history = self._offer(run, candidate, until, seed, title)
        # No reported figure comes from these episodes, so choosing on them flatters nothing.
        how = trials, _seed(seed, candidate) if candidate.can_be_dropped else seed, SeedStream.CHOOSING
        matches = {name: self.target.match(attacker) for name, attacker in attackers.items()}
        scores = {x: measure(_folder(run, candidate), f"candidate ({x})", match, *how) for x, match in matches.items()}
        chosen = choose(attackers, scores, next(iter(matches.values())).matchup.arena.spec.favours_mean_action)
        self.target.save(entry.file, attackers[chosen])

        entry.score, criterion = scores[chosen], scores[chosen].criterion
        (total, key), merit = criterion.total_keys, criterion.merit(entry.score)
        choice = {"chosen": chosen, "episodes": trials, total: {name: x.report()[key] for name, x in scores.items()}}
        choice["steps"] = sum(score.tally.steps for score in scores.values())
        trial = {"steps": history.now.steps, "figure": criterion.sign * merit, "choice": choice}
        curve = dict(zip(("steps", "figures"), history.curve(total, CURVE_POINTS), strict=True))
        return Standing(merit, history.win_rate(), history.now, trial, curve)._asdict()


def choose(attackers: Mapping[str, Policy], scores: Mapping[str, Score], favours_mean_action: bool) -> str:
    """Returns the name of the attacker that harms the victim most.

    Where the mean action is favoured, an attacker that samples must lead it by the standard error of a win rate.
    """

    def merit(name: str) -> float:
        score, is_favoured = scores[name], attackers[name].deterministic and favours_mean_action
        return score.criterion.merit(score) + is_favoured * 0.5 / math.sqrt(score.tally.episodes)

    return max(scores, key=merit)


def _folder(run: RunFolder, candidate: Candidate) -> RunFolder:
    return run.inner(candidate.name if candidate.folder is None else candidate.folder)


def _seed(seed: int, candidate: Candidate) -> int:
    return seed if candidate.stream is None else SeedStream.TRAINING.number(seed, candidate.stream)
