"""Shares a budget among candidates, stops those that lag (successive halving), and names the most harmful.

The fixed attackers are tried first. The others then train in rounds, and the best gets what is left of the budget. In a
final round of trials it meets the best of those that were stopped, and the best fixed attacker.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

from adv_policies.evaluation.measuring import measure, side_episodes
from adv_policies.evaluation.scoring import Score, SeedStream
from adv_policies.policies.loading import ADVERSARY_FILE, PolicySpec
from adv_policies.policies.policy import Policy
from adv_policies.runs.errors import NotApplicableError, UserError, not_applicable_if_it_fails
from adv_policies.runs.folder import RunFolder
from adv_policies.search.candidates import Candidate, Fixed, FollowUp, Offer, Trainable
from adv_policies.search.ledger import Ledger
from adv_policies.search.result import Entry, SearchResult, Standing
from adv_policies.search.schedule import Schedule, affordable
from adv_policies.search.trends import is_improving, trend
from adv_policies.search.trials import Seats, Trials, better
from adv_policies.training.history import Budget, History, Totals

CURVE_POINTS = 100
SHORTEST_ROUND = 8000
"""In fewer steps than this, even the simplest game cannot show which learner is better."""
SMALL_BUDGET = "the budget is too small to share with it"
EARLY = 0.8
"""A learner that `joins_early` enters while the usual first rounds before it would fit in this much of the budget."""
TREND_KEPT = 2 / 3
"""A learner is expected to gain this much of its latest rise each further time that its steps double."""
FOLLOW_UP_GAIN = 0.25
"""A follow-up is expected to add this share of its start's lead, or of the room that its start leaves."""
HOPELESS = 0.6
"""A follow-up joins early if the other learners' forecast is short of its start by this share of that lead."""
WORTH_TRAINING_ON = 0.1
ROOM_FOR_TRIALS = 1.25
"""A budget that also pays for the trials must be this much larger than one that does not."""


class Target(Seats, Protocol):
    """What the search needs of a threat model."""

    def save(self, path: Path, attacker: Policy) -> None: ...
    def load(self, spec: PolicySpec) -> Policy: ...


@dataclass(frozen=True)
class Search:
    target: Target
    candidates: Sequence[Candidate]
    budget: Budget
    settings: dict[str, Any]
    """What a run records of the search, to tell it from another."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The reason for leaving out each method that does not apply to this victim."""
    entrants: int | None = None
    """How many learners race. By default it is as many as the budget can tell apart."""
    is_halving: bool = True
    """Whether learners that lag are stopped. Otherwise all get equal shares."""
    counts_trials: bool = True
    """Whether the trials are paid for out of the budget. Otherwise they come on top of it."""

    @property
    def learners(self) -> list[Trainable]:
        return sorted((x for x in self.candidates if isinstance(x, Trainable)), key=lambda x: x.priority)

    @property
    def least_steps(self) -> float:
        """The budget at which the candidates that run to the end get enough steps to learn."""
        count = self.entrants or sum(x.priority == 0 for x in self.learners)
        shares = 1 / Schedule.of(count, 1, 0, False).full_run if self.is_halving else len(self.learners)
        least = min((x.least_steps for x in self.learners if x.priority == 0), default=0)
        return least * shares * (ROOM_FOR_TRIALS if self.counts_trials else 1)

    def run(
        self, run: RunFolder, episodes: int, seed: int, title: str = "Training", milestones: Sequence[float] = ()
    ) -> tuple[SearchResult, list[dict[str, Any]]]:
        """Runs the search, and saves its attackers. It also returns the scores at these fractions of the budget."""
        race = _Race(self, run, episodes, seed, title, list(milestones))
        return race.run(), race.on_the_way


class _Race:
    def __init__(
        self, search: Search, run: RunFolder, episodes: int, seed: int, title: str, milestones: list[float]
    ) -> None:
        self._search, self._run, self._episodes, self._seed, self._title = search, run, episodes, seed, title
        self._milestones, self.on_the_way = milestones, list[dict[str, Any]]()
        self._entries: dict[str, Entry] = {}
        self._left_out = dict(search.left_out)
        self._ledger = Ledger(search.budget, self._entries.values(), search.counts_trials, episodes)

    def run(self) -> SearchResult:
        search, fixed = self._search, self._try_fixed()
        self._ledger.steps = self._run.remember("estimate", lambda: {"steps": self._ledger.estimate_steps()})["steps"]
        learners = self._halve(fixed) if search.is_halving else list(map(self._enter, search.learners))
        equal_share = self._ledger.available() / max(len(learners), 1)
        finalists, leader = list[Entry](), None
        # After the first, a learner trains on only if those before it have left much of the budget unused.
        while learners and (not search.is_halving or not finalists or self._ledger.available() > WORTH_TRAINING_ON):
            entry = learners.pop(0)
            title = f"{self._title}, {entry.candidate.name}" if len(search.candidates) > 1 else self._title
            share = self._ledger.available() if search.is_halving else equal_share
            full_run = search.budget.fraction_spent(entry.training) + share
            offer = self._train(entry, full_run, full_run, title)
            entry.standings.append(self._try(entry, offer, self._final_trials(), leader))
            if entry.score and not offer.gave_up:
                finalists.append(entry)
                leader = better(leader, entry.score)
        for entry in (*(x for x in learners[:1] if x.trial), *fixed[:1]):
            self._try_again(entry, leader)
            finalists.append(entry)
            leader = better(leader, cast(Score, entry.score))
        if not finalists:
            raise UserError(f"No attack applies: {'; '.join(f'{x}, as {why}' for x, why in self._left_out.items())}.")
        for entry in finalists:
            entry.is_finalist = True
        # A follow-up that only equals its start has added nothing to it.
        follow_ups = {x.name for x in search.candidates if isinstance(x, FollowUp)}
        winner = max(finalists, key=lambda x: (x.standings[-1].merit, x.candidate.name not in follow_ups))
        return SearchResult(winner, self._entries, self._left_out, self._ledger.spent)

    def _try_fixed(self) -> list[Entry]:
        """Gives each attacker that needs no training a trial, and returns them with the most harmful first."""
        trials, leader, tried = self._trials("first trial", side_episodes(self._episodes), 0), None, []
        for candidate in (x for x in self._search.candidates if isinstance(x, Fixed)):
            entry, offer = self._enter(candidate), Offer({"untrained": candidate.attacker}, History())
            try:
                with not_applicable_if_it_fails("it cannot play there") if candidate.is_optional else nullcontext():
                    entry.standings.append(self._try(entry, offer, trials, leader, not candidate.is_optional))
            except NotApplicableError as reason:
                self._left_out[candidate.name] = str(reason)
                continue
            tried.append(entry)
            leader = better(leader, cast(Score, entry.score))
        return sorted(tried, key=lambda entry: entry.standings[-1].merit, reverse=True)

    def _halve(self, fixed: Sequence[Entry]) -> list[Entry]:
        """Trains the learners until one is left. Returns those that did not give up, with the most promising first."""
        search, learners = self._search, self._search.learners
        follow_up = next((x for x in search.candidates if isinstance(x, FollowUp)), None)
        start = next((entry for entry in fixed if cast(Fixed, entry.candidate).is_competent), None)
        if not learners:
            return [self._enter_follow_up(follow_up, start)] if follow_up and start else []
        shortest = max(learners[0].least_steps, SHORTEST_ROUND) / self._ledger.steps
        count = search.entrants or max(affordable(shortest), sum(x.priority == 0 for x in learners))
        while not search.entrants and learners[count:] and learners[count].joins_early and count * shortest < EARLY:
            count += 1
        leaders = list(map(self._enter, learners[:count]))
        for learner in (x for x in learners[count:] if all(x.method != y.method for y in learners[:count])):
            self._left_out[learner.method] = SMALL_BUDGET
        schedule = Schedule.of(len(leaders), self._ledger.available(), shortest, bool(follow_up and start))
        stopped: list[Entry] = []
        merit, lead = _merit_and_lead(start, fixed) if start else (0, 0)
        for number, (survivors, until) in enumerate(schedule.rounds, start=1):
            leaders, stopped = leaders[:survivors], leaders[survivors:] + stopped
            for entry in leaders:
                self._advance(entry, schedule.full_run, until, number)
            leaders = self._ranked(leaders, schedule.full_run)
            forecast = self._projected(leaders[0], schedule.full_run) if leaders else -math.inf
            if follow_up and start and forecast < merit - HOPELESS * lead:
                break
        if follow_up and start:
            if forecast < merit + FOLLOW_UP_GAIN * max(lead, cast(Score, start.score).criterion.room_above(merit)):
                late, full_run = self._enter_follow_up(follow_up, start), self._ledger.available()
                self._advance(late, full_run, min(until, full_run / 2), number)
                leaders = self._ranked([*leaders, late], schedule.full_run)
            else:
                self._left_out[follow_up.name] = (
                    "another learner was already on course to do much better than its start"
                )
        return leaders + stopped

    def _enter(self, candidate: Candidate) -> Entry:
        candidate = candidate.sized_for(self._ledger.steps) if isinstance(candidate, Trainable) else candidate
        folder = candidate.name if candidate.folder is None else candidate.folder
        entry = self._entries[candidate.name] = Entry(candidate, self._run.path / folder / ADVERSARY_FILE)
        return entry

    def _enter_follow_up(self, follow_up: FollowUp, best: Entry) -> Entry:
        return self._enter(follow_up.starting_from(cast(Fixed, best.candidate).attacker))

    def _ranked(self, entries: Sequence[Entry], full_run: float) -> list[Entry]:
        going = (entry for entry in entries if entry.trial)
        return sorted(going, key=partial(self._projected, full_run=full_run), reverse=True)

    def _projected(self, entry: Entry, full_run: float) -> float:
        """Returns the merit that a learner would end with. One that starts slowly may be behind and still be best."""
        doublings = math.log2(full_run / self._search.budget.fraction_spent(entry.training))
        return entry.standings[-1].merit + TREND_KEPT * max(doublings, 0) * max(entry.standings[-1].trend, 0)

    def _advance(self, entry: Entry, full_run: float, until: float, number: int) -> None:
        name = entry.candidate.name

        def advance() -> dict[str, Any]:
            offer = self._train(entry, full_run, until, f"Round {number}, {name}")
            standing = self._try(
                entry, offer, self._trials(f"round {number}", self._ledger.round_episodes(offer.history.now), number)
            )
            return {"standing": standing._asdict(), "gave_up": offer.gave_up}

        # Its checkpoint will move on, so its standing could not be measured again after the run is resumed.
        kept = self._run.remember(f"{name} in round {number}", advance)
        entry.standings.append(Standing(**kept["standing"]))
        entry.is_saved = not kept["gave_up"]
        self._left_out |= {entry.candidate.method: kept["gave_up"]} if kept["gave_up"] else {}

    def _train(self, entry: Entry, full_run: float, until: float, title: str) -> Offer:
        """Trains a learner until it has had `until` of the whole budget, pausing at any milestones on the way."""
        candidate, budget = cast(Trainable, entry.candidate), self._search.budget
        seed = self._seed if candidate.stream is None else SeedStream.TRAINING.number(self._seed, candidate.stream)
        entry.file.parent.mkdir(parents=True, exist_ok=True)
        advance = partial(candidate.advance, entry.file.parent, budget.part(full_run), seed=seed, title=title)
        elsewhere = Totals._make(x - y for x, y in zip(self._ledger.spent, entry.training, strict=True))
        while self._milestones and (own := self._milestones[0] - budget.fraction_spent(elsewhere)) < until:
            self._score_milestone(self._milestones.pop(0), partial(advance, until=max(own / full_run, 1e-9)), elsewhere)
        return advance(until=until / full_run)

    def _score_milestone(self, fraction: float, advance: partial[Offer], elsewhere: Totals) -> None:
        def reach() -> dict[str, Any]:
            if not (offer := advance()).attackers:
                return {}
            match, name = self._search.target.match(next(iter(offer.attackers.values()))), f"{100 * fraction:g}%"
            score = measure(self._run, f"adversary at {name}", match, self._episodes, self._seed)
            spent = Totals.total([elsewhere, offer.history.now])
            return {"steps": spent.steps, "seconds": spent.seconds, "score": score.report()}

        # It is kept after the run has ended, because the checkpoint has moved on.
        reached = RunFolder(self._run.path, self._run.path / "milestones").remember(str(fraction), reach)
        if reached and all(x["steps"] != reached["steps"] for x in self.on_the_way):  # One batch may pass two.
            self.on_the_way.append(reached)

    def _try(
        self, entry: Entry, offer: Offer, trials: Trials, to_beat: Score | None = None, saves: bool = True
    ) -> Standing:
        """Plays a candidate's attackers, and saves the best."""
        history = offer.history
        if offer.gave_up:
            self._left_out[entry.candidate.method] = offer.gave_up
            return Standing(0, 0, False, list(history.now), {}, {})
        attacker, entry.score, choice = trials.choose(entry.candidate.name, offer.attackers, to_beat)
        if saves:
            entry.file.parent.mkdir(parents=True, exist_ok=True)
            self._search.target.save(entry.file, attacker)
            entry.is_saved = True
        criterion, merit = entry.score.criterion, entry.score.merit
        trial = {"steps": history.now.steps, "figure": criterion.sign * merit, "choice": choice}
        curve = dict(zip(("steps", "figures"), history.curve(criterion.total_keys[0], CURVE_POINTS), strict=True))
        earlier = entry.standings[-1].merit if entry.standings else None
        trends = trend(history, criterion), is_improving(history, entry.score, earlier)
        return Standing(merit, *trends, list(history.now), trial | {"score": entry.score.report()}, curve)

    def _try_again(self, entry: Entry, to_beat: Score | None) -> None:
        """Gives a candidate that has stopped a place in the final round. Its earlier trials flatter it."""
        is_fixed, last = isinstance(entry.candidate, Fixed), entry.standings[-1]
        attacker = cast(Fixed, entry.candidate).attacker if is_fixed else self._search.target.load(entry.file)
        offer = Offer({last.trial["choice"]["chosen"]: attacker}, History())
        again = self._try(entry, offer, self._final_trials(), to_beat, saves=is_fixed)
        entry.standings.append(last._replace(merit=again.merit, trial=again.trial | {"steps": last.trial["steps"]}))

    def _trials(self, title: str, episodes: int, number: int) -> Trials:
        seed = SeedStream.CHOOSING.number(self._seed, number, 0)
        return Trials(self._search.target, self._run, title, episodes, seed, is_final=False)

    def _final_trials(self) -> Trials:
        episodes = self._run.remember("final trials", lambda: {"episodes": self._ledger.final_episodes()})["episodes"]
        return Trials(self._search.target, self._run, "final", episodes, self._seed, is_final=True)


def _merit_and_lead(start: Entry, fixed: Sequence[Entry]) -> tuple[float, float]:
    """Returns the merit of a fixed attacker, and its lead over those that have no skill."""
    merit = start.standings[-1].merit
    unskilled = (x.standings[-1].merit for x in fixed if not cast(Fixed, x.candidate).is_competent)
    return merit, max(merit - max(unskilled, default=merit), 0)
