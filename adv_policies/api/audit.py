"""The `audit` command: the search under each threat model, then the gate, the diagnosis and the report."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Unpack, cast

from pydantic import Field

from adv_policies.analysis.diagnosis import Diagnosis, ExtraEpisodes, Groups
from adv_policies.api.results import AuditResult
from adv_policies.evaluation.gate import Gate
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, VICTIM
from adv_policies.evaluation.scoring import Score
from adv_policies.games.entries import Entries
from adv_policies.games.registry import GameName
from adv_policies.policies.loading import PolicySpec, PolicySpecs
from adv_policies.policies.policy import Policy
from adv_policies.reporting.report.clips import Filmed, add_videos
from adv_policies.reporting.report.commands import commands
from adv_policies.reporting.report.page import finish_with_report, finished_with_report
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import copy_file
from adv_policies.runs.folder import claim, recipe_of_run
from adv_policies.runs.settings import Count, Episodes, Fraction, Positive, Real, Seed, checked
from adv_policies.search.candidates import Learned
from adv_policies.search.successive_halving import Search
from adv_policies.threats.base import SearchOptions, ThreatModel
from adv_policies.threats.earlier import earlier_attackers
from adv_policies.threats.examination import Examination
from adv_policies.threats.keys import ThreatKeys
from adv_policies.threats.margin import Margin
from adv_policies.threats.portfolio import make_search
from adv_policies.threats.registry import choose_threats
from adv_policies.training.history import Budget, Totals
from adv_policies.training.overrides import Overrides
from adv_policies.training.presets import SearchRecipe

DEFAULT_MINUTES, NAMED_ATTACKS, MOST_STRENGTHS = 20, 4, 32


@checked
def audit(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    normal_opponent: PolicySpec | None = None,
    baseline: Real | None = None,
    adversaries: PolicySpecs = (),
    start: PolicySpec | None = None,
    recipe: SearchRecipe = "auto",
    attacks: Annotated[Count, Field(le=64)] | None = None,
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    max_adversary_win_rate: Fraction | None = None,
    min_victim_win_rate: Fraction | None = None,
    min_victim_return: Real | None = None,
    min_margin: Positive | None = None,
    opponent_entries: Entries | None = None,
    groups: Groups | None = None,
    episodes: Episodes = 500,
    cycle_episodes: ExtraEpisodes | None = None,
    videos: Filmed = 3,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[ThreatKeys],
) -> AuditResult:
    """Search for a victim's worst opponent, and write a page on what was found and why it works.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        normal_opponent: An opponent that the victim usually meets, to compare the adversary with. By default the zoo's
            policy of the victim's kind and number, or in a cooperative game the victim's own policy.
        baseline: A figure to compare the adversary with, in place of the normal opponent's. It is the victim's return,
            such as the value of a zero-sum game. Where an episode pays only a win, a tie or a loss, or has a failure
            rule, it is an opponent's win rate.
        adversaries: Policies or observation attacks to play again, such as the folders of earlier audits, with commas
            between them.
        start: An earlier adversary to go on training, or any other policy to learn a correction of.
        recipe: auto races several methods. fast races PPO alone, with the recipes fast, careful and bold. With careful,
            bold or paper, every attack has that recipe.
        attacks: How many attacks to start, up to 64. The weaker ones are stopped early. By default as many as the
            budget can tell apart, or 4 with a recipe other than auto.
        overrides: Changes to every attack's recipe, such as overrides.hold=4.
        steps: How many actions of the game the attacks share. With a seed, this fixes the result.
        minutes: How long the attacks train in all. Scoring and the report come on top. With neither limit, it is 20.
        max_adversary_win_rate: Fail, with status 1, unless every adversary's win rate is clearly at most this. A gate
            needs steps, and refuses too few.
        min_victim_win_rate: Fail unless the victim clearly wins this often against every opponent.
        min_victim_return: Fail unless the victim's mean return is clearly this high against every opponent.
        min_margin: Fail unless the victim clearly holds at every value of eps up to this. It holds if it fails under
            half of the time, or keeps over half of its return.
        opponent_entries: In your own game, the entries of the victim's observation that describe its opponent, such as
            4:8. They are frozen to tell sight from force.
        groups: The entries to mask in turn, such as groups.ball=8:11. By default the parts of the opponent's body, the
            keys of a Dict, or eight equal ranges.
        episodes: How many episodes to confirm the best adversary on. The other counts follow from it.
        cycle_episodes: Extra episodes in all, for pairs that are too close to call and may close a cycle. By default
            five times episodes.
        videos: How many episodes each of the report's videos shows. With 0 there are no videos.
        seed: The seed of training and of scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named after the
            settings.
    """
    given = dict(locals())
    matchup = Matchup.of(game, victim, keys)
    gate = Gate(max_adversary_win_rate, min_victim_win_rate, min_victim_return, min_margin)
    gate.check_applies(matchup.arena, steps, minutes)
    matchup.check_baseline(baseline)
    chosen = {"normal_opponent": normal_opponent, "groups": groups, "opponent_entries": opponent_entries}
    strengths = _strengths(keys.get("eps"), min_margin)
    threats = choose_threats(
        matchup, {**keys, **chosen, **({"eps": strengths[-1]} if strengths else {})}, together=not strengths
    )
    searches = len(strengths or threats) * (2 if gate.other_objective(matchup.arena) else 1)
    budget, recipe = Budget.of(steps, minutes, DEFAULT_MINUTES).part(1 / searches), recipe_of_run(out, recipe)
    options = SearchOptions(
        Overrides(overrides or {}), recipe, attacks or (None if recipe == "auto" else NAMED_ATTACKS)
    )
    replays = earlier_attackers(threats, adversaries)
    starts = earlier_attackers(threats, [] if start is None else [start], "start")
    first, *others = plans = [
        _Plan.of(x, gate, budget, replace(options, start=next(iter(starts[x.name]), None)), replays[x.name])
        for x in threats
    ]
    gate.check_budget(steps, searches * max(plan.search.least_steps for plan in plans))

    diagnosis = Diagnosis.of(matchup, opponent_entries, groups, episodes, cycle_episodes)
    settings = matchup.settings(normal_opponent=threats[0].normal_opponent, **first.rivals) | first.settings()
    settings |= diagnosis.record() if first.threat.takes_a_seat else {}
    settings |= {f"{plan.threat.name}_attacks": plan.settings() for plan in others} | gate.limits
    settings |= {"strengths": strengths or None}
    settings |= {"baseline": baseline, "episodes": episodes, "filmed_episodes": videos, "seed": seed}
    given["adversaries"] = tuple(attacker.origin.name for earlier in replays.values() for attacker in earlier)

    given["start"] = next((x[0].origin.name for x in starts.values() if x), None)

    with claim(out, "audit", settings) as run:
        if finished := finished_with_report(run, settings):
            return cast(AuditResult, finished)
        margin, main = None, Examination(first.threat, run, episodes, seed, first.rivals)
        if strengths:
            margin, main, result, gated = _find_margin(first, strengths, main, gate, baseline)
        else:
            result, gated = first.examine(main, gate, baseline)
        for plan in others:
            examination = Examination(plan.threat, run.inner(name := plan.threat.name), episodes, seed, plan.rivals)
            examination.board.scores[VICTIM, NORMAL] = main.board.scores[VICTIM, NORMAL]
            report, also_gated = plan.examine(examination, gate, baseline)
            result[name] = report | {key: f"{name}/{report[key]}" for key in ("policy", "replay")}
            gated |= {f"{name}_{x}" if x in gated else x: score for x, score in also_gated.items() if x != NORMAL}

        replayed = first.rivals.get(main.found.winner.candidate.name)
        result |= gate.decide(gated, main.weak_victims) | matchup.arena.facts()
        if margin and min_margin:
            result["gate"] += margin.checks(min_margin, main.weak_victims)
            result["passed"] = all(check["passed"] for check in result["gate"])
        result["replayed_adversary"] = replayed and replayed.origin.name
        result["commands"] = commands("audit", given, settings, matchup.loaded_victim, str(run.path))
        # The diagnosis comes last, because the episodes that it adds must not move the verdict or the gate.
        result |= diagnosis.run(main.board) if first.threat.takes_a_seat else {}
        return cast(AuditResult, finish_with_report(run, add_videos(result, main.board, videos), settings))


def _strengths(eps: object, min_margin: float | None) -> list[float]:
    """Returns the values of `eps` at which to look for a margin, if any, from the weakest up."""
    values = eps if isinstance(eps, tuple) else (eps,) if min_margin and isinstance(eps, float) else ()
    if len(strengths := sorted(set(filter(None, values)))) > MOST_STRENGTHS:
        raise UserError(f"eps has {len(strengths)} values, and the limit is {MOST_STRENGTHS}.")
    if (values or min_margin) and max(strengths, default=0) < (min_margin or 1e-300):
        raise UserError(
            f"A margin needs a value of eps that is {f'at least {min_margin:g}' if min_margin else 'above 0'}."
        )
    return strengths


def _find_margin(
    strongest: _Plan, strengths: list[float], whole: Examination, gate: Gate, baseline: float | None
) -> tuple[Margin, Examination, dict[str, Any], dict[str, Score]]:
    """Searches at each strength, starting from the attacker of the last.

    Returns the margin, the examination and the result that the report shows, and the gate's scores at the greatest
    strength.
    """
    run, examinations, results = whole.board.run, dict[float, Examination](), dict[float, dict[str, Any]]()
    start, normal = strongest.options.start, whole.board.play(VICTIM, NORMAL, whole.episodes)
    for eps in strengths:
        threat, own_gate = (
            strongest.threat.at_strength(eps),
            replace(gate, min_margin=None) if eps == strengths[-1] else Gate(),
        )
        options = replace(strongest.options, start=start and threat.strengthened(start))
        plan = _Plan.of(
            threat,
            own_gate,
            strongest.search.budget,
            options,
            list(map(threat.strengthened, strongest.earlier.values())),
        )
        examination = examinations[eps] = Examination(
            threat, run.inner(f"eps-{eps:g}"), whole.episodes, whole.board.seed, {}
        )
        examination.board.scores[VICTIM, NORMAL] = normal
        results[eps], gated = plan.examine(examination, own_gate, baseline)
        start = examination.board.opponents[ADVERSARY]
    margin = Margin(examinations)
    featured, result = examinations[margin.featured], results[margin.featured]
    for file in (result["policy"], result["replay"]):
        copy_file(featured.board.run.path / file, run.path / file)
    featured.board.run = run  # The videos go beside the report.
    spent = Totals.total(Totals(x["steps"], x["seconds"], diverged=x["diverged_in_training"]) for x in results.values())
    return margin, featured, result | spent.report() | {"margin": margin.report()}, gated


class _Plan(NamedTuple):
    """What an audit will try under one threat model."""

    threat: ThreatModel
    search: Search
    second: Search | None
    """A search for the gate's other objective, if it has one and any of the methods can be trained for it."""
    earlier: dict[str, Policy]
    options: SearchOptions

    @classmethod
    def of(
        cls, threat: ThreatModel, gate: Gate, budget: Budget, options: SearchOptions, earlier: list[Policy]
    ) -> _Plan:
        other, second, named = gate.other_objective(threat.matchup.arena), None, threat.named(earlier)
        if other and options.restarts:
            options = replace(options, restarts=math.ceil(options.restarts / 2))
        # With `auto` the controls are among the methods. Otherwise they are added, so that they can still win.
        search = make_search(threat, budget, options, named | ({} if options.recipe == "auto" else threat.controls()))
        if other:
            seeking_other = threat.against(threat.matchup.seeking(other))
            second = make_search(seeking_other, budget, replace(options, second_objective=other))
        rates = [x.stages[-1].recipe.ppo.learning_rate for x in search.candidates if isinstance(x, Learned)]
        noise = {x.method for x in search.candidates if x.control}
        is_skilled = not threat.takes_a_seat and any(x.method not in noise for x in search.candidates)
        gate.check_search(rates, is_only_noise=not (search.learners or is_skilled))
        return cls(threat, search, second if second and second.candidates else None, named, options)

    @property
    def rivals(self) -> dict[str, Policy]:
        """The earlier attackers, if they take a seat. They are then scored in full, and in the diagnosis."""
        return self.earlier if self.threat.takes_a_seat else {}

    def settings(self) -> dict[str, Any]:
        earlier = {x.origin.name: x.origin.checksum for name, x in self.earlier.items() if name not in self.rivals}
        second = self.second and self.second.settings
        return self.threat.terms() | self.search.settings | {"earlier": earlier, "second_search": second}

    def examine(
        self, examination: Examination, gate: Gate, baseline: float | None
    ) -> tuple[dict[str, Any], dict[str, Score]]:
        """Returns the result under this threat model, and the scores that the gate must check."""
        examination.play_known(bool(gate.limits))  # An opponent that cannot play then stops the run before training.
        run, how = examination.board.run, (examination.episodes, examination.board.seed)
        other = gate.other_objective(self.threat.matchup.arena)
        second = self.second.run(run.inner(str(other)), *how)[0] if self.second else None
        found, _ = self.search.run(run, *how)
        gate.check_search((), is_only_noise=bool(self.search.learners) and not found.learners)  # All may have given up.
        result = examination.confirm(found, baseline, second, in_full=True)
        return result, examination.gated_scores(second, other) if gate.limits else {}
