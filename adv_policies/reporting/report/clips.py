"""The report's videos: short, small, of one length, and from the same starts."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.roles import ADVERSARY, MASKED, NORMAL, VICTIM
from adv_policies.evaluation.scoreboard import Scoreboard
from adv_policies.policies.policy import Policy
from adv_policies.reporting.video.encoding import write_video
from adv_policies.reporting.video.film import episode_frames, side_by_side
from adv_policies.reporting.video.footage import renderer_for
from adv_policies.reporting.video.matches import fresh_match
from adv_policies.runs.errors import NotApplicableError, not_applicable_if_it_fails
from adv_policies.runs.progress import progress

PAIRS = ((VICTIM, NORMAL), (VICTIM, ADVERSARY), (MASKED, ADVERSARY))
WIDTH, HEIGHT = 440, 330
MOST_SECONDS, MOST_BITS_PER_SECOND = 30, 700_000
"""Together they keep three videos under 11 MB, as text in the page."""


Matches = Mapping[tuple[str, str], tuple[Matchup, Policy | None]]
"""By the roles of the victim and its opponent."""


def usual_matches(board: Scoreboard) -> Matches:
    pairs = [(victim, other) for victim, other in PAIRS if victim in board.victims and other in board.opponents]
    return {(victim, other): (board.victims[victim], board.opponents[other]) for victim, other in pairs}


def film(folder: Path, pairs: Matches, episodes: int, seed: int) -> dict[str, Any]:
    if not episodes:
        raise NotApplicableError("videos is 0")
    with not_applicable_if_it_fails("the game cannot be filmed"):
        matches = [
            fresh_match(renderer_for(matchup.arena, episodes, WIDTH, HEIGHT), matchup, opponent, role == NORMAL, seed)
            for (_, role), (matchup, opponent) in pairs.items()
        ]
    lengths, rate = episode_frames(matches), matches[0].frames_per_second
    videos: list[dict[str, str]] = []
    with progress("Filming") as report:
        for match, (victim, opponent) in zip(matches, pairs, strict=True):
            report(len(videos) / len(pairs), "")
            name = f"{victim}-{opponent}.mp4"
            frames = islice(side_by_side([match], lengths, WIDTH, HEIGHT), max(int(MOST_SECONDS * rate), 1))
            write_video(folder / name, frames, WIDTH, HEIGHT, rate, MOST_BITS_PER_SECOND)
            videos.append({"file": name, "victim": victim, "opponent": opponent})
    return {"videos": videos}
