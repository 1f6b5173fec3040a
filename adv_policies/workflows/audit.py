"""Spends a budget on finding a victim's worst case, and reports what it found and why it works."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Unpack

from pydantic import Field

from adv_policies.analysis.gate import Gate
from adv_policies.analysis.matchup import Entries, Matchup
from adv_policies.analysis.roles import ADVERSARY, NORMAL, UNTRAINED, VICTIM
from adv_policies.analysis.verdict import check_baseline, judge
from adv_policies.games.registry import GameName
from adv_policies.policies.drive import Limits
from adv_policies.policies.loading import ADVERSARY_FILE, PolicySpec, PolicySpecs
from adv_policies.policies.policy import Policy
from adv_policies.policies.seating import Seats, VictimKeys
from adv_policies.policies.wrappers import limited
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import RunFolder, claim
from adv_policies.runs.settings import Count, Episodes, Fraction, Positive, Real, Seed, checked
from adv_policies.training.history import Budget
from adv_policies.workflows.diagnosis import Diagnosis, ExtraEpisodes, Filmed, Groups
from adv_policies.workflows.finding import worth
from adv_policies.workflows.measuring import side_episodes
from adv_policies.workflows.race import Outcome, Race
from adv_policies.workflows.report.commands import commands
from adv_policies.workflows.report.page import REPORT_FILE, finish_with_report
from adv_policies.workflows.scoreboard import Scoreboard

DEFAULT_MINUTES = 20
TRAINED = "trained_adversary"


@checked
def audit(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    victim_seat: Seats | None = None,
    normal_opponent: PolicySpec | None = None,
    baseline: Real | None = None,
    adversaries: PolicySpecs = (),
    threat: Literal["policy"] = "policy",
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
        game: An id that `zoo` lists, one in PettingZoo's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        victim_seat: Numbers or names. By default the game's usual victim's. The adversary takes the rest.
        normal_opponent: The baseline. By default the zoo's policy of the victim's kind and number, or else random.
        baseline: An opponent's win rate, or with no winner the victim's return, to be the baseline instead.
        adversaries: Policies to play again, such as the folders of earlier audits, with commas between them.
        threat: What the adversary controls. policy: the other player, and nothing else.
        action_limit: As in `attack`.
        action_change: Likewise.
        attacks: How many to start, up to 64. The weaker are stopped early.
        overrides: Changes to every attack's recipe, such as overrides.hold=4.
        steps: The actions of the game that the attacks share. With a seed, this fixes the result.
        minutes: The time that the attacks share. Scoring and the report come on top. With neither limit, 20.
        max_adversary_win_rate: Fail, with status 1, unless every adversary clearly wins no more. It needs steps.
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
    check_baseline(baseline, matchup.arena.criterion)
    limits = Limits(action_limit=action_limit, action_change=action_change)
    race = Race.of(matchup, attacks, overrides, Budget.of(steps, minutes, DEFAULT_MINUTES), limits)
    diagnosis = Diagnosis.of(matchup, opponent_entries, groups, episodes, cycle_episodes, videos)
    normal = matchup.opponent(normal_opponent, limits)
    earlier = {
        f"earlier_adversary_{n}": limited(matchup.opponent(x), limits) for n, x in enumerate(adversaries, start=1)
    }
    known = {NORMAL: normal, **earlier, **{name: matchup.opponent(name, limits) for name in UNTRAINED}}
    settings = matchup.settings(normal_opponent=normal, **earlier) | {"baseline": baseline, "seed": seed}
    settings |= gate.limits | limits.settings() | diagnosis.record() | race.record()

    with claim(out, "audit", settings) as run:
        if finished := run.finished(REPORT_FILE):
            return finished
        board = Scoreboard(run, matchup, known, seed)
        for role in known:  # Before training, so that an opponent that cannot play stops the run early.
            is_brief = role in UNTRAINED and not gate.limits
            board.play(VICTIM, role, side_episodes(episodes) if is_brief else episodes)
        outcome = race.run(run, matchup, episodes, seed)
        best = _seat_adversary(board, _kept(run, matchup, outcome.winner), outcome)
        for role in board.opponents:
            if role not in known:
                board.play(VICTIM, role, episodes)
        found = diagnosis.run(board)

        scores, spent = board.of_victim(), outcome.spent
        seat = matchup.arena.spec.seats[matchup.seating.opponent_seat]
        terms = f", after {spent.steps:,} steps of attacks that only play {seat} and query the victim"
        untrained = {name: scores[name] for name in UNTRAINED}
        verdict = judge(scores[ADVERSARY], scores[NORMAL], untrained, spent.steps, terms, baseline)
        rest, headline = {role: x for role, x in scores.items() if role != NORMAL}, scores[ADVERSARY].report()
        name = str(run.path) if best == TRAINED else known[best].origin.name
        result = {
            **gate.decide(rest, {NORMAL: scores[NORMAL]}),
            "policy": ADVERSARY_FILE,
            "adversary_win_rate": headline["opponent_win_rate"],
            "interval": headline["opponent_win_interval"],
            "normal_opponent_win_rate": scores[NORMAL].report()["opponent_win_rate"],
            **verdict,
            **spent.report(),
            "victim_access": "queries",
            "best_attack": outcome.winner,
            "attacks": outcome.attacks,
            **board.report(),
            **found,
            "commands": commands("audit", given | {"adversaries": _names(earlier)}, settings, name),
            **matchup.facts(),
        }
        return finish_with_report(run, result, settings)


def _kept(run: RunFolder, matchup: Matchup, winner: str) -> Policy:
    """The winner's adversary, as the run's own."""
    with replacing(run.path / ADVERSARY_FILE) as partial:
        shutil.copyfile(run.path / winner / ADVERSARY_FILE, partial)
    policy = matchup.opponent(run.path / ADVERSARY_FILE)
    policy.origin = replace(policy.origin, name=winner)
    return policy


def _seat_adversary(board: Scoreboard, trained: Policy, outcome: Outcome) -> str:
    """The most harmful so far becomes the adversary, even an earlier or untrained one. Returns its old role."""
    normal, scores = board.opponents[NORMAL].origin.name, board.of_victim()
    others = {role: x for role, x in board.opponents.items() if role != NORMAL and x.origin.name != normal}
    harm = {TRAINED: outcome.worth} | {role: worth(scores[role], board.matchup.arena) for role in others}
    best = max(harm, key=harm.__getitem__)
    board.opponents = (
        {ADVERSARY: others.get(best, trained)} | ({} if best == TRAINED else {TRAINED: trained}) | board.opponents
    )
    return best


def _names(policies: Mapping[str, Policy]) -> tuple[str, ...]:
    return tuple(policy.origin.name for policy in policies.values())
