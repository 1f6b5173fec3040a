"""Scores a match in the true game, in parts that are saved as they finish. Every reported figure comes from here."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

from adv_policies.evaluation.matchup import Match
from adv_policies.evaluation.replays import WORST_FILE, Replay, save_replays
from adv_policies.evaluation.scoring import Score, SeedStream, Tally, score_episodes
from adv_policies.games.mujoco.physics import REFERENCE, Physics
from adv_policies.runs.folder import RunFolder
from adv_policies.runs.progress import progress

EPISODES_IN_A_PART = 1000


def side_episodes(episodes: int) -> int:
    """Returns how many episodes to play for a secondary figure, such as a candidate's trial or the score of `zero`."""
    return math.ceil(episodes / 5)


def measure(
    run: RunFolder,
    name: str,
    match: Match,
    episodes: int,
    seed: int,
    stream: SeedStream = SeedStream.REPORTING,
    keep_worst: bool = False,
    played_before: int = 0,
    physics: Physics = REFERENCE,
) -> Score:
    """Plays a match in the true game, in parts that an interrupted run does not play again.

    `played_before` is how many episodes earlier calls with this name and stream played. This call plays different ones.
    """
    criterion, seat = match.matchup.criterion, match.matchup.seating.victim_seat
    game, total, end = match.matchup.arena.for_scoring(episodes, physics), Score(criterion), played_before + episodes
    with progress(f"Scoring the {name}") as report:

        def watch(part: Tally) -> None:
            played = total.tally.episodes + part.episodes
            report(played / episodes, f"{played:,} episodes")

        def play_part(first: int) -> dict[str, Any]:
            count, part_seed = min(EPISODES_IN_A_PART, end - first), stream.seed(seed, first)
            part = score_episodes(game, criterion, match.policies, seat, count, part_seed, watch)
            worst = [replay.as_lists() for replay in part.worst if keep_worst]
            return asdict(part.tally) | {"returns": part.returns, "worst": worst}

        for first in range(played_before, end, EPISODES_IN_A_PART):
            # A choice must not change when a run resumes, because later work has been built on it.
            remember = run.remember if stream is SeedStream.CHOOSING else run.remember_score
            stored = remember(f"{name} from {first}", partial(play_part, first))
            returns, worst = stored.pop("returns", []), [Replay(*x) for x in stored.pop("worst", [])]
            total += Score(criterion, Tally(**stored), returns, worst)
    return total


def save_worst(run: RunFolder, score: Score) -> dict[str, Any]:
    """Saves the victim's worst episodes for replay, and returns the result's keys that describe them."""
    save_replays(run.path / WORST_FILE, score.worst)
    return {"worst_episodes": [replay.summary() for replay in score.worst], "replay": WORST_FILE}
