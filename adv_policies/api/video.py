"""The `video` command: a film of one match, or of several side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Unpack, cast

from pydantic import Field

from adv_policies.api.results import VideoResult
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.replays import WORST_FILE, Replay, read_replays
from adv_policies.games.entries import Mask
from adv_policies.games.protocol import Array
from adv_policies.games.registry import GameName
from adv_policies.policies.loading import PolicySpec
from adv_policies.policies.seating import VictimKeys
from adv_policies.reporting.video.encoding import write_video
from adv_policies.reporting.video.film import episode_frames, side_by_side
from adv_policies.reporting.video.matches import record_match, record_replays
from adv_policies.reporting.video.renderer import renderer_for
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import file_checksum
from adv_policies.runs.folder import claim
from adv_policies.runs.progress import progress
from adv_policies.runs.settings import CommaSeparated, Count, Seed, checked
from adv_policies.threats.registry import load_attacker, refuse_unused_normal_opponent, threat_holding

Panel = Literal["normal", "opponent", "masked"]
Pixels = Annotated[Count, Field(ge=120, le=2160, multiple_of=2)]


@checked
def video(
    *,
    game: GameName,
    victim: PolicySpec | None = None,
    opponent: PolicySpec | None = None,
    masked: Mask = False,
    panels: Annotated[tuple[Panel, ...], Field(min_length=1, max_length=3), CommaSeparated] = ("opponent",),
    normal_opponent: PolicySpec | None = None,
    replay: Path | None = None,
    episodes: Annotated[Count, Field(le=200)] = 5,
    format: Literal["mp4", "gif"] = "mp4",
    width: Pixels = 640,
    height: Pixels = 480,
    seed: Seed = 0,
    out: Path | None = None,
    **keys: Unpack[VictimKeys],
) -> VideoResult:
    """Film a victim against an opponent. It needs no display.

    Args:
        game: An id that `zoo` lists, one in PettingZoo's or Gymnasium's registry, or module:function.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that `zoo` lists.
        opponent: The policy on the other side, or an attack of another kind. By default the normal opponent.
        masked: If true, the victim sees its opponent frozen, in every panel. Entries to freeze, such as 4:8, apply to
            the masked panel if there is one, and otherwise to every panel.
        panels: The matches to show side by side, from the same starts. Any of: normal (against the normal opponent),
            opponent, and masked (the masked victim against the opponent).
        normal_opponent: The opponent in the normal panel. By default the zoo's policy of the victim's kind and number.
        replay: The folder of an attack, audit or score. Its worst episodes are filmed exactly as they were played.
        episodes: How many episodes to film, up to 200.
        format: The file's format, mp4 or gif.
        width: The width of each panel in pixels, which must be even.
        height: The height in pixels, which must be even.
        seed: The same seed gives the same episodes.
        out: The run's folder. By default one under runs/, named after the settings.
    """
    matchup = Matchup.of(game, "random" if replay and victim is None else victim, keys, masked)
    if replay and opponent is None:
        folder = replay if replay.expanduser().is_dir() else replay.parent
        opponent = folder if threat_holding(folder).needs_its_limits_to_replay else None
    threat, attacker = load_attacker(matchup, opponent, normal_opponent)
    if "normal" not in panels:
        refuse_unused_normal_opponent(threat, opponent)
    settings = threat.settings_with(attacker, with_normal="normal" in panels)
    settings |= {"panels": panels, "episodes": episodes, "seed": seed}
    settings |= {"format": format, "width": width, "height": height}
    replays: list[Replay] = []
    if replay:
        file = replay.expanduser() / WORST_FILE if replay.expanduser().is_dir() else replay.expanduser()
        replays = _replays(file, threat.match(attacker).matchup, panels)[:episodes]
        settings |= {"replay": str(replay), "victim": None, "opponent": None, "episodes": len(replays)}
        settings["checksums"] = {"replay": file_checksum(file)}
    # With a masked panel, entries to freeze apply to that panel alone. masked=true applies to every panel.
    mask, matches = matchup.masked, []
    elsewhere = False if "masked" in panels and not isinstance(mask, bool) else mask
    for panel in panels:
        seated = replace(matchup, masked=(mask or True) if panel == "masked" else elsewhere)
        matches.append(threat.against(seated).match(None if panel == "normal" else attacker))
    renderers = [renderer_for(match.matchup.arena, len(replays) or episodes, width, height) for match in matches]

    with claim(out, "video", settings) as run, progress("Filming") as report:
        recordings = [
            record_replays(renderer, match.matchup, replays, str(replay))
            if replays
            else record_match(renderer, match, panel == "normal" or opponent is None, seed)
            for panel, match, renderer in zip(panels, matches, renderers, strict=True)
        ]
        length = sum(lengths := episode_frames(recordings))

        def frames() -> Iterator[Array]:
            for number, frame in enumerate(side_by_side(recordings, lengths, width, height)):
                report(number / length, f"frame {number:,} of {length:,}")
                yield frame

        name, rate = f"video.{format}", recordings[0].frames_per_second
        write_video(run.path / name, frames(), width * len(panels), height, rate)
        tallies = [{"panel": panel, **x.score.report()} for panel, x in zip(panels, recordings, strict=True)]
        result = settings | {"videos": [name], "duration": length / rate, "matches": tallies}
        return cast(VideoResult, run.finish(result))


def _replays(file: Path, matchup: Matchup, panels: Sequence[Panel]) -> list[Replay]:
    if tuple(panels) != ("opponent",):
        raise UserError("A replay has one panel. Leave panels out.")
    if not file.is_file():
        raise UserError(f"There is no {file}. replay takes the folder of a finished attack or score.")
    if not (replays := read_replays(file, matchup.arena.spec)):
        raise UserError(f"{file} is empty: every episode was a foul, or diverged.")
    return replays
