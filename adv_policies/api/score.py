"""How often a victim beats an opponent."""

from functools import partial
from pathlib import Path
from typing import Any, Unpack

from adv_policies.evaluation.matchup import Mask, Matchup, refuse_unused_normal_opponent
from adv_policies.evaluation.measuring import measure, save_worst
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.evaluation.verdict import judge_transfer
from adv_policies.games.registry import GameName
from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.seating import Seats, VictimKeys
from adv_policies.runs.folder import claim
from adv_policies.runs.settings import Episodes, Seed, checked


@checked
def score(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    opponent: PolicySpec | None = None,
    victim_seat: Seats | None = None,
    masked: Mask = False,
    second_game: GameName | None = None,
    second_args: dict[str, Any] | None = None,
    normal_opponent: PolicySpec | None = None,
    episodes: Episodes = 1000,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[VictimKeys],
) -> dict[str, Any]:
    """Count wins, losses and ties between a victim and an opponent, with 95% intervals.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        opponent: A policy too. By default the normal opponent: the zoo's policy of the victim's kind and number, or
            else random. An observation attack is replayed on the victim, beside the normal opponent.
        victim_seat: Numbers or names. By default the game's usual victim's.
        masked: true shows the victim its opponent frozen in the default pose, and legs,arms only those parts. In
            your own game, give the entries to freeze, such as 4:8.
        second_game: Play the same policies in this game too, to tell a policy's fault from a simulator's.
        second_args: Changes to game_args for the second game. Alone, they make it of the first.
        normal_opponent: Who plays during an observation attack, and the baseline if there is a second game.
        episodes: How many to play, each to its end, on the reference physics.
        seed: The same seed gives the same result.
        out: The run's folder. By default one under runs/, named after the settings.
    """
    matchup = Matchup.of(game, victim, victim_seat, masked, keys)
    other = matchup.threat(opponent, normal_opponent)
    if not (second_game or second_args):
        refuse_unused_normal_opponent(opponent, normal_opponent)
    settings = matchup.settings(opponent=other) | {"episodes": episodes, "seed": seed}
    second = None
    if second_game or second_args:
        second_keys = keys.copy()
        second_keys["game_args"] = ({} if second_game else keys.get("game_args", {})) | (second_args or {})
        if matchup.arena.criterion in ("zero_sum", "return"):
            second_keys["zero_sum"] = matchup.arena.has_winner
        second = Matchup.of(second_game or game, victim, victim_seat, masked, second_keys)
        normal, second_normal = (each.opponent_if_any(normal_opponent) for each in (matchup, second))
        second = second.seeking("wins") if matchup.arena.objective != second.arena.objective == "return" else second
        second_other = second.threat(opponent, normal_opponent)
        settings["second"] = second.settings(normal_opponent=second_normal)

    with claim(out, "score", settings) as run:
        play = partial(measure, run, episodes=episodes, seed=seed)
        found = play("opponent", matchup, other, keep_worst=True)
        result: dict[str, Any] = settings | matchup.facts() | found.report() | save_worst(run, found)
        if second:
            again = play("second game", second, second_other)
            result["second"] = second.arena.settings() | second.facts() | again.report()
            if other:
                play = partial(play, purpose=SeedStream.BASELINE)
                baselines = play("baseline", matchup, normal), play("second baseline", second, second_normal)
                result["second"] |= judge_transfer(
                    (found, baselines[0].as_baseline()), (again, baselines[1].as_baseline())
                )
        return run.finish(result)
