"""The `analyze` command: the diagnosis and the report of an audit, for policies that exist already."""

from itertools import product
from pathlib import Path
from typing import Unpack, cast

from adv_policies.analysis.diagnosis import Diagnosis, ExtraEpisodes, Groups
from adv_policies.api.results import AnalyzeResult
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import side_episodes
from adv_policies.evaluation.roles import ADVERSARY, NORMAL, VICTIM
from adv_policies.evaluation.scoreboard import Scoreboard
from adv_policies.evaluation.verdict import judge, worst_opponent
from adv_policies.games.entries import Entries
from adv_policies.games.registry import GameName
from adv_policies.policies.loading import PolicySpec, PolicySpecs
from adv_policies.policies.seating import VictimKeys
from adv_policies.reporting.report.clips import Filmed, add_videos
from adv_policies.reporting.report.commands import commands
from adv_policies.reporting.report.page import finish_with_report, finished_with_report
from adv_policies.runs.folder import claim
from adv_policies.runs.settings import Episodes, Real, Seed, checked
from adv_policies.threats.opponent.threat import OpponentThreat


@checked
def analyze(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    adversary: PolicySpec | None = None,
    normal_opponent: PolicySpec | None = None,
    baseline: Real | None = None,
    victims: PolicySpecs = (),
    opponents: PolicySpecs = (),
    opponent_entries: Entries | None = None,
    groups: Groups | None = None,
    episodes: Episodes = 500,
    cycle_episodes: ExtraEpisodes | None = None,
    videos: Filmed = 3,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[VictimKeys],
) -> AnalyzeResult:
    """Show why an adversary wins, and how sets of policies fare against each other. It trains nothing.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        adversary: The policy to explain, such as the folder of an attack. Without one there is only cross-play.
        normal_opponent: An opponent that the victim usually meets, to compare the adversary with. By default the zoo's
            policy of the victim's kind and number, or in a cooperative game the victim's own policy.
        baseline: A figure to compare the adversary with, in place of the normal opponent's. It is the victim's return,
            such as the value of a zero-sum game. Where an episode pays only a win, a tie or a loss, or has a failure
            rule, it is an opponent's win rate.
        victims: Up to 32 more policies for the victim's seat in cross-play, with commas between them.
        opponents: Up to 32 more policies for the opponent's seat in cross-play.
        opponent_entries: In your own game, the entries of the victim's observation that describe its opponent, such as
            4:8. They are frozen to tell sight from force.
        groups: The entries to mask in turn, such as groups.ball=8:11. By default the parts of the opponent's body, the
            keys of a Dict, or eight equal ranges.
        episodes: How many episodes each pair of the given policies plays. The other counts follow from it.
        cycle_episodes: Extra episodes in all, for pairs that are too close to call and may close a cycle. By default
            five times episodes.
        videos: How many episodes each of the report's videos shows. With 0 there are no videos.
        seed: The same seed gives the same result.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named after the
            settings.
    """
    given = dict(locals())
    matchup = Matchup.of(game, victim, keys)
    matchup.check_baseline(baseline)
    diagnosis = Diagnosis.of(matchup, opponent_entries, groups, episodes, cycle_episodes)
    threat, named = OpponentThreat(matchup, {"normal_opponent": normal_opponent}), {}
    if adversary is not None:
        named[ADVERSARY] = threat.load(adversary)
        threat.adopt(named[ADVERSARY])  # Its limits then bind `random`, as they did in its attack.
    named[NORMAL] = matchup.opponent(normal_opponent, threat.limits)
    columns = {f"opponent_{number}": matchup.opponent(spec) for number, spec in enumerate(opponents, start=2)}
    rows = {f"victim_{number}": matchup.with_victim(spec) for number, spec in enumerate(victims, start=2)}
    others = {role: row.loaded_victim for role, row in rows.items()}
    settings = matchup.settings(**named, **columns, **others) | diagnosis.record() | {"threat": threat.name}
    settings |= {"baseline": baseline, "filmed_episodes": videos, "seed": seed}
    given |= {"victims": tuple(map(settings.get, rows)), "opponents": tuple(map(settings.get, columns))}

    with claim(out, "analyze", settings) as run:
        if finished := finished_with_report(run, settings):
            return cast(AnalyzeResult, finished)
        controls = threat.controls()
        board = Scoreboard(run, {VICTIM: matchup} | rows, {**named, **columns, **controls}, seed)
        for row, column in product(board.victims, board.opponents):
            board.play(row, column, side_episodes(episodes) if column in controls else episodes)
        scores, names = board.of_victim(), board.names()["opponents"]
        usual, untrained = threat.baseline(scores[NORMAL], baseline), {role: scores[role] for role in controls}
        adversary_score = scores.get(ADVERSARY)
        result = judge(adversary_score, usual, untrained, None) if adversary_score else worst_opponent(scores, names)
        result |= {"scores": board.report()} | diagnosis.run(board) | matchup.arena.facts()
        result["commands"] = commands("analyze", given, settings, matchup.loaded_victim, names.get(ADVERSARY))
        return cast(AnalyzeResult, finish_with_report(run, add_videos(result, board, videos), settings))
