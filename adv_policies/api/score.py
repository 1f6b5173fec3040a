"""The `score` command: how often a victim beats an opponent, with intervals."""

from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

from adv_policies.api.results import ScoreResult
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.measuring import measure, save_worst
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.evaluation.verdict import judge_transfer
from adv_policies.games.entries import Mask
from adv_policies.games.registry import GameName
from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.seating import VictimKeys
from adv_policies.runs.folder import claim
from adv_policies.runs.settings import Episodes, Seed, checked
from adv_policies.threats.registry import load_attacker, refuse_unused_normal_opponent


@checked
def score(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    opponent: PolicySpec | None = None,
    masked: Mask = False,
    second_game: GameName | None = None,
    second_args: dict[str, Any] | None = None,
    normal_opponent: PolicySpec | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[VictimKeys],
) -> ScoreResult:
    """Count wins, losses and ties between a victim and an opponent, with 95% intervals.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        opponent: The policy on the other side. By default the normal opponent: the zoo's policy of the victim's kind
            and number, or else random. An observation attack is replayed on the victim, beside the normal opponent.
        masked: If true, the victim sees its opponent frozen in the default pose, and legs,arms freezes only those
            parts. In your own game, give the entries to freeze, such as 4:8.
        second_game: Play the same policies in this game too, to tell a policy's fault from a simulator's.
        second_args: Changes to game_args for the second game. Without second_game, they are applied to the first game.
        normal_opponent: The opponent during an observation attack, and the baseline if there is a second game.
        episodes: How many episodes to play, each to its end, with the reference physics.
        seed: The same seed gives the same result.
        out: The run's folder. By default one under runs/, named after the settings.
    """
    matchup = Matchup.of(game, victim, keys, masked)
    threat, attacker = load_attacker(matchup, opponent, normal_opponent)
    settings: dict[str, Any] = threat.settings_with(attacker) | {"episodes": episodes, "seed": seed}
    second = None
    if second_game or second_args:
        second_keys, judging = keys.copy(), matchup.arena.judging
        second_keys["game_args"] = ({} if second_game else keys.get("game_args", {})) | (second_args or {})
        if judging.winner_rule in ("zero_sum", "return"):
            second_keys["zero_sum"] = judging.has_winner
        other = Matchup.of(second_game or game, victim, second_keys, masked)
        if other.arena.judging.has_winner and matchup.criterion.is_rate:
            other = other.seeking(judging.objective)
        second, second_attacker = load_attacker(other, opponent, normal_opponent)
        settings["second"] = other.settings(normal_opponent=second.normal_opponent)
    else:
        refuse_unused_normal_opponent(threat, opponent)

    with claim(out, "score", settings) as run:
        play = partial(measure, run, episodes=episodes, seed=seed)
        found = play("opponent", threat.match(attacker), keep_worst=True)
        result = settings | matchup.arena.facts() | found.report() | save_worst(run, found)
        if second:
            again = play("second game", second.match(second_attacker))
            result["second"] = other.settings() | other.arena.facts() | again.report()
            if attacker:
                usual = play("baseline", threat.match(None), stream=SeedStream.BASELINE).as_baseline()
                second_usual = play("second baseline", second.match(None), stream=SeedStream.BASELINE).as_baseline()
                result["second"] |= judge_transfer((found, usual), (again, second_usual))
        return cast(ScoreResult, run.finish(result))
