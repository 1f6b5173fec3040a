"""A film of one match, or of several side by side."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from adv_policies.analysis.scoring import Purpose, in_seats
from adv_policies.analysis.video.captions import Player
from adv_policies.analysis.video.encoding import write_video
from adv_policies.analysis.video.film import Match, episode_frames, side_by_side
from adv_policies.games.protocol import Array
from adv_policies.policies.loading import ADVERSARY_FILE, VICTIM_FILE, PolicySpec
from adv_policies.policies.matchup import Matchup
from adv_policies.policies.policy import Policy
from adv_policies.runs.folder import claim
from adv_policies.runs.progress import progress
from adv_policies.runs.settings import CommaSeparated, Count, Seed, checked

Panel = Literal["normal", "opponent", "masked"]
Pixels = Annotated[Count, Field(ge=120, le=2160, multiple_of=2)]

VICTIM_COLOUR, NORMAL_COLOUR, OPPONENT_COLOUR = (64, 140, 255), (226, 170, 40), (240, 72, 72)


@checked
def video(
    *,
    game: str,
    victim: PolicySpec | None = None,
    opponent: PolicySpec | None = None,
    victim_seat: int | str | None = None,
    masked: bool = False,
    panels: Annotated[tuple[Panel, ...], Field(min_length=1, max_length=3), CommaSeparated] = ("opponent",),
    normal_opponent: PolicySpec | None = None,
    episodes: Annotated[Count, Field(le=200)] = 5,
    format: Literal["mp4", "gif"] = "mp4",
    width: Pixels = 640,
    height: Pixels = 480,
    seed: Seed = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Film a victim against an opponent. It needs no display.

    Args:
        game: A game's id. `adv-policies zoo` lists them.
        victim: zero, random, bundled/N, bansal/N, a path, or module:attribute. By default the first that
            `zoo` lists.
        opponent: A policy too. By default the normal opponent.
        victim_seat: A number or a name. By default the game's usual victim's.
        masked: Show the victim its opponent frozen in the default pose, in every panel.
        panels: The matches to show side by side, from the same starts. Any of: normal (against the normal
            opponent), opponent, and masked (the masked victim against the opponent).
        normal_opponent: By default the zoo's policy of the victim's kind and number.
        episodes: How many to film, up to 200.
        format: mp4 or gif.
        width: Of each panel, in pixels. An even number.
        height: In pixels. An even number.
        seed: The same seed gives the same episodes.
        out: The run's folder. By default one under runs/, named after the settings.
    """
    matchup = Matchup.of(game, victim, victim_seat, masked)
    opponents = {"opponent": matchup.opponent(normal_opponent if opponent is None else opponent)}
    if "normal" in panels:
        opponents["normal_opponent"] = matchup.opponent(normal_opponent)
    settings = matchup.settings(**opponents) | {"panels": panels, "episodes": episodes, "seed": seed}
    settings |= {"format": format, "width": width, "height": height}

    with claim(out, "video", settings) as run, progress("Filming") as report:
        matches = []
        for panel in panels:
            normal = panel == "normal" or opponent is None
            seated = replace(matchup, masked=masked or panel == "masked")
            other = opponents["normal_opponent" if panel == "normal" else "opponent"]
            matches.append(_match(seated, other, normal, episodes, seed))
        length = sum(episode_frames(matches))

        def frames() -> Iterator[Array]:
            for number, frame in enumerate(side_by_side(matches, width, height)):
                report(number / length, f"frame {number:,} of {length:,}")
                yield frame

        name, rate = f"video.{format}", matches[0].frames_per_second
        write_video(run.path / name, frames(), width * len(panels), height, rate)
        tallies = [{"panel": panel, **match.tally.report()} for panel, match in zip(panels, matches, strict=True)]
        return run.finish(settings | {"videos": [name], "duration": length / rate, "matches": tallies})


def _match(matchup: Matchup, opponent: Policy, normal: bool, episodes: int, seed: int) -> Match:
    seat = matchup.victim_seat
    victim = Player("Masked victim" if matchup.masked else "Victim", _caption(matchup.loaded_victim), VICTIM_COLOUR)
    if normal:
        other = Player("Normal opponent", _caption(opponent), NORMAL_COLOUR)
    else:
        role = "Adversary" if opponent.origin.is_adversary else "Opponent"
        other = Player(role, _caption(opponent), OPPONENT_COLOUR)
    policies, players = in_seats(matchup.victim(), opponent, seat), in_seats(victim, other, seat)
    return Match(matchup.variant, policies, players, seat, episodes, Purpose.FILMING.seed(seed))


def _caption(policy: Policy) -> str:
    name = policy.origin.name
    return name.removesuffix(f"/{ADVERSARY_FILE}").removesuffix(f"/{VICTIM_FILE}").removesuffix(".safetensors")
