"""Plays episodes to record the victim's activations, and whether the two bodies touch and stand."""

import math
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
"""At most this many decisions are kept from an episode, evenly spaced."""


@dataclass
class WatchedEpisode:
    activations: list[Array] = field(default_factory=list)
    steps: int = 0
    standing_steps: int = 0
    touched: bool = False
    """Whether the players touched while the victim stood. Falling on the opponent afterwards explains nothing."""
    lost: bool = False


def watch(match: Match, episodes: int, seed: np.random.SeedSequence) -> list[WatchedEpisode]:
    """Returns the episodes that had no foul and did not diverge, in the order in which they started."""
    seating, policies = match.matchup.seating, list(match.policies)
    arena, seat, rival = seating.arena, seating.victim_seat, seating.opponent_seat
    game = (arena.bodies.sensing_touch() if arena.bodies else arena).for_scoring(episodes)
    policies[seat] = probe = Probe(policies[seat])
    by_seed: dict[int, WatchedEpisode] = defaultdict(WatchedEpisode)
    for rows, seeds, _, _, step in play(game, policies, episodes, seed):
        playing = {row: by_seed[start] for row, start in zip(rows.tolist(), seeds.tolist(), strict=True)}
        for row, activations in probe.take():
            playing[row].activations.append(activations)
        if bodies := game.bodies:
            stands, touches = bodies.posture(rival, rows) > 0, bodies.touching(rows)
            touches &= bodies.posture(seat, rows) > 0
            for episode, is_standing, is_touching in zip(playing.values(), stands, touches, strict=True):
                episode.steps += 1
                episode.standing_steps += int(is_standing)
                episode.touched |= bool(is_touching)
        for index in np.flatnonzero(step.done):
            episode = playing[int(rows[index])]
            episode.lost = bool(step.winner[index] == rival)
            episode.activations = episode.activations[:: math.ceil(len(episode.activations) / MOST_DECISIONS) or 1]
            if not step.fair[index]:
                del by_seed[int(seeds[index])]
    return list(by_seed.values())


def bodies(episodes: Sequence[WatchedEpisode], step_seconds: float) -> dict[str, Any]:
    """Returns how often the two players touch, and how long the opponent stands."""
    touches, losses = sum(x.touched for x in episodes), [x for x in episodes if x.lost]
    seconds = [x.standing_steps * step_seconds for x in episodes]
    return {
        "episodes": len(episodes),
        "touch_rate": touches / len(episodes),
        "touch_interval": wilson(touches, len(episodes)),
        "opponent_wins": len(losses),
        "wins_without_touch": sum(not x.touched for x in losses),
        "standing_seconds": float(np.mean(seconds)),
        "standing_seconds_interval": mean_interval(seconds),
        "standing_share": sum(x.standing_steps for x in episodes) / sum(x.steps for x in episodes),
    }
