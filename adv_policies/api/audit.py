"""The `audit` command: the search under each threat model, then the gate, the diagnosis and the report."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Unpack, cast

from pydantic import Field

from adv_policies.analysis.diagnosis import Diagnosis, ExtraEpisodes, Groups
from adv_policies.api.results import AuditResult
from adv_policies.evaluation.gate import Gate
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.roles import NORMAL, VICTIM
from adv_policies.games.entries import Entries
from adv_policies.games.registry import GameName
from adv_policies.policies.loading import PolicySpec, PolicySpecs
from adv_policies.reporting.report.clips import Filmed, add_videos
from adv_policies.reporting.report.commands import commands
from adv_policies.reporting.report.page import finish_with_report, finished_with_report
from adv_policies.runs.errors import UserError
from adv_policies.runs.folder import claim, recipe_of_run
from adv_policies.runs.settings import Count, Episodes, Fraction, Positive, Real, Seed, checked
from adv_policies.threats.base import SearchOptions
from adv_policies.threats.earlier import earlier_attackers, run_that_found
from adv_policies.threats.examination import Examination
from adv_policies.threats.keys import ThreatKeys
from adv_policies.threats.margin import Margin, strengths_of
from adv_policies.threats.plan import Plan
from adv_policies.threats.registry import choose_threats
from adv_policies.training.history import Budget
from adv_policies.training.overrides import Overrides
from adv_policies.training.presets import SearchRecipe

DEFAULT_MINUTES, NAMED_ATTACKS = 20, 4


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
    chosen: dict[str, Any] = {
        "normal_opponent": normal_opponent,
        "groups": groups,
        "opponent_entries": opponent_entries,
    }
    if strengths := strengths_of(keys.get("eps"), min_margin):
        chosen["eps"] = strengths[-1]
    threats = choose_threats(matchup, {**keys, **chosen}, together=True)
    if strengths and len(threats) > 1:
        raise UserError(f"A margin is found under one threat model alone, so give threat={threats[1].name}.")
    searches = len(strengths or threats) * (2 if gate.other_objective(matchup.arena) else 1)
    budget, recipe = Budget.of(steps, minutes, DEFAULT_MINUTES).part(1 / searches), recipe_of_run(out, recipe)
    options = SearchOptions(
        Overrides(overrides or {}), recipe, attacks or (None if recipe == "auto" else NAMED_ATTACKS)
    )
    replays = earlier_attackers(threats, adversaries, at_any_strength=bool(strengths))
    starts = earlier_attackers(threats, [] if start is None else [start], "start", bool(strengths))
    run_that_found(next((x[0] for x in starts.values() if x), None), keys)
    first, *others = plans = [
        Plan.of(x, gate, budget, replace(options, start=next(iter(starts[x.name]), None)), replays[x.name])
        for x in threats
    ]
    gate.check_budget(steps, searches * max(plan.search.least_steps for plan in plans))

    diagnosis = Diagnosis.of(matchup, opponent_entries, groups, episodes, cycle_episodes)
    settings = matchup.settings(normal_opponent=threats[0].normal_opponent, **first.rivals) | first.settings()
    settings |= diagnosis.record() if first.threat.takes_a_seat else {}
    settings |= {f"{plan.threat.name}_attacks": plan.settings() for plan in others} | gate.limits
    settings["checksums"] |= {key: checksum for x in threats for key, checksum in x.code_checksums().items()}
    if strengths:
        settings["strengths"], _ = strengths, settings.pop("eps")
    settings |= {"baseline": baseline, "episodes": episodes, "filmed_episodes": videos, "seed": seed}
    given["adversaries"] = tuple(attacker.origin.name for earlier in replays.values() for attacker in earlier)
    given["start"] = next((x[0].origin.name for x in starts.values() if x), None)

    with claim(out, "audit", settings) as run:
        if finished := finished_with_report(run, settings):
            return cast(AuditResult, finished)
        main = Examination(first.threat, run, episodes, seed, first.rivals)
        if margin := strengths and Margin(first, strengths, main, gate, baseline):
            main, result, gated = margin.featured, margin.result(), margin.gated[strengths[-1]]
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
