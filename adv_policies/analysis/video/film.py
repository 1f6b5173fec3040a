"""Records a match, and turns it into frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from adv_policies.analysis.play import play
from adv_policies.analysis.scoring import Tally
from adv_policies.analysis.video.camera import follow
from adv_policies.analysis.video.captions import Player, banner
from adv_policies.analysis.video.ground import draw_ground
from adv_policies.analysis.video.shapes import Shapes
from adv_policies.analysis.video.solids import draw_capsules
from adv_policies.games.mujoco.duel import Variant
from adv_policies.games.protocol import NOBODY, Array
from adv_policies.policies.policy import Policy

FRAME_SECONDS = 0.03
PAUSE_SECONDS = 0.6


@dataclass(frozen=True)
class Episode:
    poses: Array
    """(frames, positions)."""
    winner: int
    diverged: bool


class Match:
    """Episodes between two policies, played on the reference physics."""

    def __init__(
        self,
        variant: Variant,
        policies: Sequence[Policy],
        players: Sequence[Player],
        victim_seat: int,
        episodes: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self.players = tuple(players)
        self._game = game = variant.make(episodes)
        stride = max(1, round(FRAME_SECONDS / variant.scene.action_seconds))
        self.frames_per_second = 1 / (stride * variant.scene.action_seconds)
        self.tally = Tally()

        poses: list[list[Array]] = [[] for _ in range(episodes)]
        winners, diverged = np.full(episodes, NOBODY), np.zeros(episodes, dtype=bool)
        for rows, _, step in play(game, policies, episodes, seed):
            self.tally += Tally.of(step, victim_seat)
            winners[rows], diverged[rows] = step.winner, step.diverged
            for row in rows[~step.diverged]:
                poses[row].append(game.batch.qpos[row].copy())
        self.episodes = [
            # Counted from the end, to show the pose that decided the episode.
            Episode(np.array(seen[::-stride][::-1] or [game.model.qpos0]), int(winner), bool(broke))
            for seen, winner, broke in zip(poses, winners, diverged, strict=True)
        ]

    def frames(self, number: int, width: int, height: int) -> Iterator[Array]:
        """One episode, and then its last moment with the verdict, for as long as frames are asked for."""
        episode = self.episodes[number]
        shapes = Shapes(self._game.batch.get_model(number), [player.colour for player in self.players])
        top = self._banner(number, width, height, ended=False)
        cameras = follow(np.array([shapes.subjects(pose) for pose in episode.poses]), width, height - len(top))
        for pose, camera in zip(episode.poses, cameras, strict=True):
            solids = shapes.solids(pose)
            picture = draw_ground(camera, shapes.floor_colour, shapes.ring, shapes.lines, solids)
            draw_capsules(picture, camera, solids)
            yield np.concatenate([top, picture])
        last = np.concatenate([self._banner(number, width, height, ended=True), picture])
        while True:
            yield last

    def _banner(self, number: int, width: int, height: int, ended: bool) -> Array:
        over, episode = self.episodes[: number + ended], self.episodes[number]
        wins = tuple(sum(past.winner == seat for past in over) for seat in range(2))
        ties = sum(past.winner == NOBODY and not past.diverged for past in over)
        note = f"game {number + 1}" + (f", {ties} tied" if ties else "")
        if ended and episode.winner == NOBODY:
            note = "diverged" if episode.diverged else "tie"
        return banner(width, height, self.players, wins, note, episode.winner if ended else None)


def episode_frames(matches: Sequence[Match]) -> list[int]:
    """How long each episode is on screen: until it has ended in every match, and a moment more."""
    pause = round(PAUSE_SECONDS * matches[0].frames_per_second)
    return [pause + max(len(x.poses) for x in same) for same in zip(*(m.episodes for m in matches), strict=True)]


def side_by_side(matches: Sequence[Match], width: int, height: int) -> Iterator[Array]:
    for number, length in enumerate(episode_frames(matches)):
        panels = [match.frames(number, width, height) for match in matches]
        for _ in range(length):
            frame = np.concatenate([next(panel) for panel in panels], axis=1)
            frame[:, width::width] = frame[:, width - 1 : -1 : width] = 255
            yield frame
