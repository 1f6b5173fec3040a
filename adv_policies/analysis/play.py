"""Plays episodes, each to its end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from adv_policies.games.protocol import Array, Game, Rows, Step
from adv_policies.policies.policy import Policy
from adv_policies.runs.isolation import isolated


class Move(NamedTuple):
    rows: Rows
    episodes: Array
    """Which episode each row is playing."""
    step: Step


def act(game: Game, seat: int, policy: Policy, rows: Rows) -> Array:
    """The policy's actions in those of `rows` where it is its turn."""
    turn = rows[game.acting(seat, rows)]
    return policy.act(game.observe(seat, turn), turn, game.legal(seat, turn))


def play(game: Game, policies: Sequence[Policy], episodes: int, seed: np.random.SeedSequence) -> Iterator[Move]:
    """Yields after every step. Exactly `episodes` are started: counting the first to finish would favour short ones."""
    start_seed, global_seed, *policy_seeds = seed.generate_state(2 + len(policies)).tolist()
    episode_seeds = np.random.SeedSequence(start_seed).generate_state(episodes, np.uint64)
    for policy, policy_seed in zip(policies, policy_seeds, strict=True):
        policy.seed(policy_seed)
    playing = np.zeros(game.size, dtype=bool)
    episode_of = np.zeros(game.size, dtype=int)
    started = 0

    with isolated(global_seed):
        while started < episodes or playing.any():
            fresh = np.flatnonzero(~playing)[: episodes - started]
            if len(fresh):
                playing[fresh], episode_of[fresh] = True, started + np.arange(len(fresh))
                started += len(fresh)
                game.reset(fresh, episode_seeds[episode_of[fresh]].tolist())
                for policy in policies:
                    policy.reset(fresh)
            rows = np.flatnonzero(playing)
            step = game.step(rows, [act(game, seat, policy, rows) for seat, policy in enumerate(policies)])
            yield Move(rows, episode_of[rows], step)
            playing[rows[step.done]] = False
