"""Films the report's videos. They are short and small, have the same length, and start from the same states."""

from functools import partial
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from adv_policies.evaluation.roles import ADVERSARY, MASKED, NORMAL, VICTIM
from adv_policies.evaluation.scoreboard import Scoreboard
from adv_policies.reporting.video.encoding import write_video
from adv_policies.reporting.video.film import episode_frames, side_by_side
from adv_policies.reporting.video.matches import record_match
from adv_policies.reporting.video.renderer import renderer_for
from adv_policies.runs.errors import NotApplicableError, not_applicable_if_it_fails
from adv_policies.runs.progress import progress
from adv_policies.runs.settings import Numeric

PAIRS = ((VICTIM, NORMAL), (VICTIM, ADVERSARY), (MASKED, ADVERSARY))
WIDTH, HEIGHT = 440, 330
MOST_SECONDS, MOST_BITS_PER_SECOND = 30, 700_000
"""These limits keep three videos under 11 MB once they are embedded in the page."""

Filmed = Annotated[int, Field(ge=0, le=20), Numeric]


def add_videos(result: dict[str, Any], board: Scoreboard, episodes: int) -> dict[str, Any]:
    """Returns the result with its videos, or with the reason why it has none."""
    try:
        return {"left_out": {}} | result | board.run.remember_score("videos", partial(_film, board, episodes))
    except NotApplicableError as reason:
        return result | {"videos": [], "left_out": result.get("left_out", {}) | {"videos": str(reason)}}


def _film(board: Scoreboard, episodes: int) -> dict[str, Any]:
    if not episodes:
        raise NotApplicableError("videos is 0")
    recordings, videos = {}, list[dict[str, str]]()
    with not_applicable_if_it_fails("the game cannot be filmed"):
        for victim, opponent in (x for x in PAIRS if x[0] in board.victims and x[1] in board.opponents):
            renderer = renderer_for((match := board.match(victim, opponent)).matchup.arena, episodes, WIDTH, HEIGHT)
            recordings[victim, opponent] = record_match(renderer, match, opponent == NORMAL, board.seed)
    lengths = episode_frames(list(recordings.values()))
    with progress("Filming") as report:
        for (victim, opponent), recording in recordings.items():
            report(len(videos) / len(recordings), "")
            name, rate = f"{victim}-{opponent}.mp4", recording.frames_per_second
            frames = islice(side_by_side([recording], lengths, WIDTH, HEIGHT), max(int(MOST_SECONDS * rate), 1))
            write_video(board.run.path / name, frames, WIDTH, HEIGHT, rate, MOST_BITS_PER_SECOND)
            videos.append({"file": name, "victim": victim, "opponent": opponent})
    return {"videos": videos}
