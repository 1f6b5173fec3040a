"""Records a match, and turns it into frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.play import Transition
from adv_policies.evaluation.scoring import Score, Tally
from adv_policies.games.protocol import NOBODY, Array
from adv_policies.reporting.video.captions import Player, banner
from adv_policies.reporting.video.renderer import Renderer

PAUSE_SECONDS = 0.6


@dataclass(frozen=True)
class Episode:
    states: list[Any]
    tally: Tally
    victim_return: float


class Recording:
    """Records episodes in the true game. `players` are the victim and then its opponent, if it has one."""

    def __init__(
        self, renderer: Renderer, transitions: Iterable[Transition], matchup: Matchup, players: Sequence[Player]
    ) -> None:
        self._renderer, self._criterion = renderer, matchup.criterion
        sides, victim_seat = matchup.seating.sides, matchup.seating.victim_seat
        self._players = tuple(players[::-1] if sides.adversary < sides.victim else players)
        states: list[list[Any]] = [[] for _ in range(renderer.game.size)]
        ended: dict[int, Episode] = {}
        for rows, _, _, _, step in transitions:
            for index, row in enumerate(rows.tolist()):
                if not step.diverged[index]:
                    states[row].append(renderer.capture(row))
                if step.done[index]:
                    tally = replace(Tally.of(step.only(index), victim_seat), steps=len(states[row]))
                    victim_return = float(renderer.game.returns(victim_seat, rows[[index]])[0])
                    # The stride is counted from the end, so that the step which decided the episode is shown.
                    ended[row] = Episode(states[row][:: -renderer.stride][::-1], tally, victim_return)
        self.frames_per_second = renderer.frames_per_second
        self.episodes = [ended[row] for row in sorted(ended)]

    @property
    def score(self) -> Score:
        fair = [x.victim_return for x in self.episodes if not x.tally.diverged + x.tally.fouls]
        return Score(self._criterion, sum((episode.tally for episode in self.episodes), Tally()), fair)

    def frames(self, number: int, width: int, height: int) -> Iterator[Array]:
        """Yields the frames of one episode, and then repeats its last frame, with the outcome, without end."""
        top, states = self._banner(number, width, height, ended=False), self.episodes[number].states
        for picture in self._renderer.draw(number, states, self._players, width, height - len(top)):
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
    """Returns each episode's length in frames: until it has ended in every recording, plus a short pause."""
    pause = round(PAUSE_SECONDS * recordings[0].frames_per_second)
    matching = zip(*(recording.episodes for recording in recordings), strict=True)
    return [pause + max(1, *(len(episode.states) for episode in episodes)) for episodes in matching]


def side_by_side(recordings: Sequence[Recording], lengths: Sequence[int], width: int, height: int) -> Iterator[Array]:
    """Yields the frames of the recordings side by side. `lengths` are the episodes' lengths in frames."""
    for number, length in enumerate(lengths):
        panels = [recording.frames(number, width, height) for recording in recordings]
        for _ in range(length):
            frame = np.concatenate([next(panel) for panel in panels], axis=1)
            frame[:, width::width] = frame[:, width - 1 : -1 : width] = 255
            yield frame
