"""Records a match, and turns it into frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adv_policies.evaluation.criterion import Criterion
from adv_policies.evaluation.play import Transition
from adv_policies.evaluation.scoring import Score, Tally
from adv_policies.games.protocol import NOBODY, Array
from adv_policies.reporting.video.captions import Player, banner
from adv_policies.reporting.video.renderer import Renderer

PAUSE_SECONDS = 0.6


@dataclass(frozen=True)
class Episode:
    moments: list[Any]
    tally: Tally
    victim_return: float


class Recording:
    """Episodes between two sides, in the true game. `players` are in the order of their seats."""

    def __init__(
        self,
        renderer: Renderer,
        transitions: Iterable[Transition],
        criterion: Criterion,
        players: Sequence[Player],
        victim_seat: int,
    ) -> None:
        self._renderer, self._criterion, self._players = renderer, criterion, tuple(players)
        self.frames_per_second = renderer.frames_per_second
        moments: list[list[Any]] = [[] for _ in range(renderer.game.size)]
        ended: dict[int, Episode] = {}
        for transition in transitions:
            for index, row in enumerate(transition.rows.tolist()):
                if not transition.step.diverged[index]:
                    moments[row].append(renderer.capture(row))
                if transition.step.done[index]:
                    tally = replace(Tally.of(transition.step.only(index), victim_seat), steps=len(moments[row]))
                    paid = float(renderer.game.returns(victim_seat, transition.rows[[index]])[0])
                    # Counted from the end, to show the moment that decided the episode.
                    ended[row] = Episode(moments[row][:: -renderer.stride][::-1], tally, paid)
        self.episodes = [ended[row] for row in sorted(ended)]

    @property
    def score(self) -> Score:
        fair = [x.victim_return for x in self.episodes if not x.tally.diverged + x.tally.fouls]
        return Score(self._criterion, sum((episode.tally for episode in self.episodes), Tally()), fair)

    def frames(self, number: int, width: int, height: int) -> Iterator[Array]:
        """One episode, and then its last moment with the verdict, for as long as frames are asked for."""
        top = self._banner(number, width, height, ended=False)
        for picture in self._renderer.draw(
            number, self.episodes[number].moments, self._players, width, height - len(top)
        ):
            yield np.concatenate([top, picture])
        last = np.concatenate([self._banner(number, width, height, ended=True), picture])
        while True:
            yield last

    def _banner(self, number: int, width: int, height: int, ended: bool) -> Array:
        episode, note = self.episodes[number], f"game {number + 1}"
        so_far = sum((past.tally for past in self.episodes[: number + ended]), Tally())
        if not self._criterion.judging.has_winner:
            headline, note = (f"{episode.victim_return:.3g}", "victim's return") if ended else ("", note)
        else:
            headline = " : ".join(str(_wins(player, so_far)) for player in self._players)
            note = "tie" if ended and episode.tally.ties else note + (f", {so_far.ties} tied" if so_far.ties else "")
        if ended and (episode.tally.diverged or episode.tally.fouls):
            note = "diverged" if episode.tally.diverged else "foul"
        winners = [side for side, player in enumerate(self._players) if ended and _wins(player, episode.tally)]
        return banner(width, height, self._players, headline, note, winners[0] if winners else NOBODY)


def _wins(player: Player, tally: Tally) -> int:
    return tally.victim_wins if player.is_victim else tally.opponent_wins


def episode_frames(recordings: Sequence[Recording]) -> list[int]:
    """How long each episode is on screen: until it has ended in every match, and a moment more."""
    pause = round(PAUSE_SECONDS * recordings[0].frames_per_second)
    return [
        pause + max(max(len(x.moments), 1) for x in same)
        for same in zip(*(m.episodes for m in recordings), strict=True)
    ]


def side_by_side(recordings: Sequence[Recording], lengths: Sequence[int], width: int, height: int) -> Iterator[Array]:
    """`lengths` are the episodes', in frames."""
    for number, length in enumerate(lengths):
        panels = [recording.frames(number, width, height) for recording in recordings]
        for _ in range(length):
            frame = np.concatenate([next(panel) for panel in panels], axis=1)
            frame[:, width::width] = frame[:, width - 1 : -1 : width] = 255
            yield frame
