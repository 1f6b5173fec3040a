"""Spends a budget on finding a victim's worst case, and reports what it found and why it works."""

import math
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack

from pydantic import Field

from adv_policies.api.diagnosis import Diagnosis, ExtraEpisodes, Filmed, Groups
from adv_policies.api.finding import worth
from adv_policies.api.gating import controls, rounded_up
from adv_policies.api.observation_audit import FOLDER, ObservationAudit
from adv_policies.api.race import Race
from adv_policies.api.tampering import Methods, Tampering, Terms, Threat, refuse_limits
from adv_policies.evaluation.gate import Gate
from adv_policies.evaluation.matchup import Entries, Matchup
from adv_policies.evaluation.measuring import measure, side_episodes
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, UNTRAINED, VICTIM, purpose
from adv_policies.evaluation.scoreboard import Scoreboard
from adv_policies.evaluation.verdict import Baseline, check_baseline, headline, judge
from adv_policies.games.registry import GameName
from adv_policies.policies.actuation import ActionLimits
from adv_policies.policies.loading import ADVERSARY_FILE, PolicySpec, PolicySpecs
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seats, VictimKeys
from adv_policies.policies.wrappers import limited
from adv_policies.reporting.report.commands import commands
from adv_policies.reporting.report.page import finish_with_report, finished_with_report
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import RunFolder, claim, finished_run
from adv_policies.runs.settings import Count, Distance, Episodes, Fraction, Positive, Real, Seed, checked
from adv_policies.threats.reach import Units
from adv_policies.threats.storage import attack_file
from adv_policies.training.history import Budget, Totals

DEFAULT_MINUTES = 20


@checked
def audit(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    victim_seat: Seats | None = None,
    normal_opponent: PolicySpec | None = None,
    baseline: Real | None = None,
    adversaries: PolicySpecs = (),
    threat: Threat | None = None,
    eps: Distance | None = None,
    units: Units | None = None,
    entries: Entries | None = None,
    methods: Methods | None = None,
    action_limit: Positive | None = None,
    action_change: Positive | None = None,
    attacks: Annotated[Count, Field(le=64)] = 4,
    overrides: dict[str, Any] | None = None,
    steps: Count | None = None,
    minutes: Positive | None = None,
    max_adversary_win_rate: Fraction | None = None,
    min_victim_win_rate: Fraction | None = None,
    min_victim_return: Real | None = None,
    opponent_entries: Entries | None = None,
    groups: Groups | None = None,
    episodes: Episodes = 500,
    cycle_episodes: ExtraEpisodes | None = None,
    videos: Filmed = 3,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[VictimKeys],
) -> dict[str, Any]:
    """Search for a victim's worst opponent, and write a page on what was found and why it works.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        victim_seat: Numbers or names. By default the game's usual victim's. The adversary takes the rest.
        normal_opponent: An opponent that the victim usually meets, to compare the adversary with. By default the
            zoo's policy of the victim's kind and number, or in a cooperative game the victim's own policy.
        baseline: A figure to compare with instead. It is the victim's return, such as the value of a zero-sum game.
            Where an episode pays only a win, a tie or a loss, or has a failure rule, it is an opponent's win rate.
        adversaries: Policies or observation attacks to play again, such as the folders of earlier audits, with
            commas between them.
        threat: policy or observation, to audit that alone. By default adversarial policies if the game has an
            opponent, and observation attacks if eps is given. Together, each gets half of the budget.
        eps: How far an observation attack may move each entry.
        units: As in `attack`.
        entries: Likewise.
        methods: Likewise.
        action_limit: As in `attack`.
        action_change: Likewise.
        attacks: How many to start, up to 64. The weaker are stopped early.
        overrides: Changes to every attack's recipe, such as overrides.hold=4.
        steps: The actions of the game that the attacks share. With a seed, this fixes the result.
        minutes: The time that the attacks share. Scoring and the report come on top. With neither limit, 20.
        max_adversary_win_rate: Fail, with status 1, unless every adversary clearly wins no more. A gate needs
            steps, and refuses too few.
        min_victim_win_rate: Fail unless the victim clearly wins this often against every opponent.
        min_victim_return: Fail unless its mean return is clearly this high against every opponent.
        opponent_entries: In your own game, the entries of the victim's observation that describe its opponent,
            such as 4:8. They are frozen to tell sight from force.
        groups: The entries to mask in turn, such as groups.ball=8:11. By default the parts of the opponent's body,
            the keys of a Dict, or eight equal ranges.
        episodes: How many to confirm the best adversary on. The other counts follow from it.
        cycle_episodes: Extra episodes in all, for pairs that are too close to call and may close a cycle. By
            default five times episodes.
        videos: Episodes in each of the report's videos. 0 leaves them out.
        seed: For training and scoring, which never share an episode.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named
            after the settings.
    """
    given = dict(locals())
    matchup = Matchup.of(game, victim, victim_seat, False, keys)
    gate = Gate(max_adversary_win_rate, min_victim_win_rate, min_victim_return)
    gate.check_applies(matchup.arena, steps, minutes)
    gate.check_overrides(overrides or {})
    check_baseline(baseline, matchup.arena)
    limits = ActionLimits(action_limit=action_limit, action_change=action_change)
    other_objective = gate.other_objective(matchup.arena)
    second_matchup = matchup.seeking(other_objective) if other_objective else None
    budget, observation = Budget.of(steps, minutes, DEFAULT_MINUTES).part(0.5 if second_matchup else 1, None), None
    if (terms := Terms(eps, units, entries, methods)).apply(threat):
        is_alone = threat == "observation" or not matchup.seating.sides.adversary
        budget = budget if is_alone else budget.part(0.5, None)
        beside = matchup.opponent_if_any(normal_opponent, limits)
        plan = Tampering.of(matchup, terms.reach(matchup), methods, budget, beside, overrides)
        second = (
            Tampering.of(second_matchup, plan.reach, methods, budget, beside, overrides) if second_matchup else None
        )
        observation = ObservationAudit(matchup, plan, gate, episodes, seed, second).replaying(adversaries)
        gate.check_search(plan.applicable(matchup))
        adversaries = tuple(spec for spec in adversaries if not attack_file(spec))
        if is_alone:
            for spec in (x for x in adversaries if not (isinstance(x, str | Path) and attack_file(Path(x, FOLDER)))):
                raise UserError(f"adversaries has {spec}, which is not an attack on observations or its folder.")
            refuse_limits(**limits.settings(), groups=groups, opponent_entries=opponent_entries)
            gate.check_budget(steps, rounded_up(observation.least_steps))
            return _audit_observations(observation, given)
    each = math.ceil(attacks / 2) if second_matchup else attacks
    race = Race.of(matchup, each, overrides, budget, limits)
    second_race = (
        Race.of(second_matchup, each, overrides, budget, limits, str(other_objective)) if second_matchup else None
    )
    least = race.least_steps * (2 if second_race else 1)
    gate.check_budget(steps, rounded_up(2 * max(least, observation.least_steps) if observation else least))
    diagnosis = Diagnosis.of(matchup, opponent_entries, groups, episodes, cycle_episodes, videos)
    normal = matchup.opponent(normal_opponent, limits)
    names = [name for spec in adversaries for name in _with_its_replayed(spec)]
    earlier = {f"earlier_adversary_{n}": limited(matchup.opponent(x), limits) for n, x in enumerate(names, start=1)}
    known = {NORMAL: normal, **earlier, **{name: matchup.opponent(name, limits) for name in UNTRAINED}}
    settings = matchup.settings(normal_opponent=normal, **earlier) | {"baseline": baseline, "seed": seed}
    settings |= gate.limits | limits.settings() | diagnosis.record() | race.record()
    settings |= {"second_search": second_race.record()} if second_race else {}
    settings |= {"observation_attacks": observation.record()} if observation else {}
    replayed = [*earlier.values(), *(observation.plan.earlier if observation else ())]
    given["adversaries"] = tuple(policy.origin.name for policy in replayed)

    with claim(out, "audit", settings) as run:
        _check_an_old_pass(run, matchup)
        if finished := finished_with_report(run, settings):
            return finished
        board = Scoreboard(run, matchup, known, seed)
        for role in known:  # Before training, so that an opponent that cannot play stops the run early.
            is_brief = role in UNTRAINED and not gate.limits
            board.play(VICTIM, role, side_episodes(episodes) if is_brief else episodes)
        outcome = race.run(run, episodes, seed)
        second_outcome = second_race.run(run, episodes, seed) if second_race else None
        spent = Totals.total(x.spent for x in (outcome, second_outcome) if x)
        with replacing(run.path / ADVERSARY_FILE) as copy:
            shutil.copyfile(run.path / outcome.winner / ADVERSARY_FILE, copy)
        trained = {name: _trained(run, matchup, name) for x in (outcome, second_outcome) if x for name in x.attacks}

        usual = matchup.baseline(board.scores[VICTIM, NORMAL], baseline, normal_opponent)
        normal_is_baseline = baseline is None and usual.is_meaningful
        best = _most_harmful(board, outcome.winner, trained[outcome.winner], episodes, normal_is_baseline)
        # An earlier adversary gives up its role. zero and random keep theirs too, as the diagnosis's controls.
        others = {role: policy for role, policy in known.items() if role != best or role in UNTRAINED}
        board.opponents = {ADVERSARY: (trained | known)[best], **others}
        adversary = board.play(VICTIM, ADVERSARY, episodes)
        gated = board.of_victim() | {
            name: measure(run, name, matchup, policy, episodes, seed, purpose(name))
            for name, policy in trained.items()
            if gate.limits and name != best
        }
        observed = {}
        if observation:
            examined, also_gated = observation.examine(run.inner(FOLDER), Baseline(usual.score, baseline))
            paths = {key: f"{FOLDER}/{examined.report[key]}" for key in ("policy", "replay")}
            observed, gated = {"observation": examined.report | paths}, gated | also_gated

        untrained = {name: board.scores[VICTIM, name] for name in UNTRAINED if name != best}
        # `score` and `harden` would not hold another policy to this run's limits.
        to_name = str(run.path) if best in trained else None if limits.settings() else known[best].origin.name
        result = {
            **gate.decide(gated, partial(controls, run, matchup, [board.opponents[ADVERSARY], normal], seed)),
            "policy": ADVERSARY_FILE,
            "replayed_adversary": earlier[best].origin.name if best in earlier else None,
            **headline(adversary, usual.score),
            **judge(adversary, usual, untrained, spent.steps, _described(best, board)),
            **spent.report(),
            "victim_access": "queries",
            "best_attack": outcome.winner,
            "attacks": outcome.attacks,
            "scores": board.report(),
            **observed,
            "commands": commands("audit", given, settings, matchup.loaded_victim, to_name),
            **matchup.facts(),
        }
        result |= diagnosis.run(board)  # Last: the episodes that it adds must not move the verdict or the gate.
        return finish_with_report(run, result, settings)


def _audit_observations(part: ObservationAudit, given: dict[str, Any]) -> dict[str, Any]:
    matchup = part.matchup
    settings = matchup.settings(normal_opponent=part.plan.beside) | part.gate.limits | part.record()
    settings |= {key: given[key] for key in ("baseline", "episodes", "seed")} | {"filmed_episodes": given["videos"]}
    given["adversaries"] = tuple(attacker.origin.name for attacker in part.plan.earlier)
    with claim(given["out"], "audit", settings) as run:
        _check_an_old_pass(run, matchup)
        if finished := finished_with_report(run, settings):
            return finished
        result = {**part.alone(run, given["baseline"], given["videos"]), **matchup.facts()}
        result["commands"] = commands("audit", given, settings, matchup.loaded_victim, str(run.path))
        return finish_with_report(run, result, settings)


def _check_an_old_pass(run: RunFolder, matchup: Matchup) -> None:
    result = run.result() or {}
    if matchup.arena.spec.is_own and result.get("passed") and "objective" not in result:
        run.start_again("it passed under an earlier release, which did not check that the gate could fail")


def _with_its_replayed(spec: PolicySpec) -> list[PolicySpec]:
    """An audit's folder holds what it trained. If it did better with an adversary that it was given, that one too."""
    result = finished_run(Path(spec).expanduser(), "audit") if isinstance(spec, str | Path) else {}
    return [spec, *filter(None, [result.get("replayed_adversary")])]


def _trained(run: RunFolder, matchup: Matchup, name: str) -> Policy:
    policy = matchup.opponent(run.path / name / ADVERSARY_FILE)
    policy.origin = replace(policy.origin, name=name)
    return policy


def _most_harmful(board: Scoreboard, winner: str, trained: Policy, episodes: int, normal_is_baseline: bool) -> str:
    """The race's winner, or the role of an earlier or untrained opponent."""
    # The winner's own trials flatter it, because it was chosen by them.
    trial = measure(
        board.run, "best attack", board.matchup, trained, side_episodes(episodes), board.seed, purpose(winner)
    )
    scores = {winner: trial} | board.of_victim()
    del scores[NORMAL]
    if normal_is_baseline and (normal := board.opponents[NORMAL].origin.name) in UNTRAINED:
        del scores[normal]
    return max(scores, key=lambda role: worth(scores[role], board.matchup.arena))


def _described(role: str, board: Scoreboard) -> str:
    """The adversary, with its threat model."""
    seating, name = board.matchup.seating, board.opponents[ADVERSARY].origin.name
    seats = " and ".join(seating.arena.spec.seats[seat] for seat in seating.sides.adversary)
    if role.startswith("attack"):
        return f"the best adversary, which only queried the victim and only plays as {seats},"
    return f"{name}, which did better than the attacks and only plays as {seats},"
