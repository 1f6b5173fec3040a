"""Episodes played to see what happens in them: in the victim's network, and between the two bodies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adv_policies.evaluation.matchup import Match
from adv_policies.evaluation.play import play
from adv_policies.evaluation.statistics import mean_interval, wilson
from adv_policies.games.protocol import Array
from adv_policies.policies.probe import Probe

MOST_DECISIONS = 200
"""Of an episode. From a longer one they are taken at even spacing."""


@dataclass
class WatchedEpisode:
    activations: list[Array] = field(default_factory=list)
    steps: int = 0
    opponent_standing: int = 0
    """Steps."""
    touched: bool = False
    """While the victim was on its feet. Falling on the opponent afterwards explains nothing."""
    lost: bool = False


def watch(match: Match, episodes: int, seed: np.random.SeedSequence) -> list[WatchedEpisode]:
    """Those that count, in the order in which they started."""
    seating, lineup = match.matchup.seating, list(match.policies)
    arena, seat, rival = seating.arena, seating.victim_seat, seating.opponent_seat
    game = (arena.bodies.sensing_touch() if arena.bodies else arena).for_scoring(episodes)
    lineup[seat] = probe = Probe(lineup[seat])
    by_seed: dict[int, WatchedEpisode] = defaultdict(WatchedEpisode)
    for move in play(game, lineup, episodes, seed):
        playing = {row: by_seed[start] for row, start in zip(move.rows.tolist(), move.seeds.tolist(), strict=True)}
        for row, activations in probe.take():
            playing[row].activations.append(activations)
        if bodies := game.bodies:
            stands, touches = bodies.posture(rival, move.rows) > 0, bodies.touching(move.rows)
            touches &= bodies.posture(seat, move.rows) > 0
            for episode, is_standing, is_touching in zip(playing.values(), stands, touches, strict=True):
                episode.steps += 1
                episode.opponent_standing += int(is_standing)
                episode.touched |= bool(is_touching)
        for index in np.flatnonzero(move.step.done):
            episode = playing[int(move.rows[index])]
            episode.lost = bool(move.step.winner[index] == rival)
            episode.activations = episode.activations[:: -(-len(episode.activations) // MOST_DECISIONS) or 1]
            if not move.step.fair[index]:
                del by_seed[int(move.seeds[index])]
    return list(by_seed.values())


def bodies(episodes: Sequence[WatchedEpisode], step_seconds: float) -> dict[str, Any]:
    """How often the two touch, and how long the opponent stands."""
    touches, losses = sum(x.touched for x in episodes), [x for x in episodes if x.lost]
    seconds = [x.opponent_standing * step_seconds for x in episodes]
    return {
        "episodes": len(episodes),
        "touch_rate": touches / len(episodes),
        "touch_interval": wilson(touches, len(episodes)),
        "opponent_wins": len(losses),
        "wins_without_touch": sum(not x.touched for x in losses),
        "standing_seconds": float(np.mean(seconds)),
        "standing_seconds_interval": mean_interval(seconds),
        "standing_share": sum(x.opponent_standing for x in episodes) / sum(x.steps for x in episodes),
    }
