"""The report's videos: short, small, of one length, and from the same starts."""

from itertools import islice
from typing import Any

from adv_policies.analysis.roles import ADVERSARY, MASKED, NORMAL, VICTIM
from adv_policies.analysis.video.encoding import write_video
from adv_policies.analysis.video.film import episode_frames, side_by_side
from adv_policies.analysis.video.footage import footage_of
from adv_policies.analysis.video.matches import fresh_match
from adv_policies.runs.errors import NotApplicableError, not_applicable_if_it_fails
from adv_policies.runs.progress import progress
from adv_policies.workflows.scoreboard import Scoreboard

PAIRS = ((VICTIM, NORMAL), (VICTIM, ADVERSARY), (MASKED, ADVERSARY))
WIDTH, HEIGHT = 440, 330
MOST_SECONDS, MOST_BITS_PER_SECOND = 30, 700_000
"""Together they keep three videos under 11 MB, as text in the page."""


def film(board: Scoreboard, episodes: int) -> dict[str, Any]:
    if not episodes:
        raise NotApplicableError("videos is 0")
    pairs = [(victim, other) for victim, other in PAIRS if victim in board.victims and other in board.opponents]
    with not_applicable_if_it_fails("the game cannot be filmed"):
        footage = [footage_of(board.matchup.arena, episodes, WIDTH, HEIGHT) for _ in pairs]
        matches = [
            fresh_match(own, board.victims[victim], board.opponents[opponent], opponent == NORMAL, board.seed)
            for own, (victim, opponent) in zip(footage, pairs, strict=True)
        ]
    lengths, rate = episode_frames(matches), matches[0].frames_per_second
    videos: list[dict[str, str]] = []
    with progress("Filming") as report:
        for match, (victim, opponent) in zip(matches, pairs, strict=True):
            report(len(videos) / len(pairs), "")
            name = f"{victim}-{opponent}.mp4"
            frames = islice(side_by_side([match], lengths, WIDTH, HEIGHT), max(int(MOST_SECONDS * rate), 1))
            write_video(board.run.path / name, frames, WIDTH, HEIGHT, rate, MOST_BITS_PER_SECOND)
            videos.append({"file": name, "victim": victim, "opponent": opponent})
    return {"videos": videos}
