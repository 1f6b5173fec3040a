"""Plays policies against each other in a batched game, whose copies are called rows, for a number of episodes."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from adv_policies.games.protocol import Array, Game, Rows, Step
from adv_policies.policies.policy import Policy
from adv_policies.runs.isolation import isolated


class Transition(NamedTuple):
    rows: Rows
    seeds: Array
    """The seed of the episode that each row is playing."""
    turns: list[Rows]
    actions: list[Array]
    """For each seat, the actions that it took in the rows that `turns` lists for it."""
    step: Step


def act(game: Game, seat: int, policy: Policy, turn: Rows) -> Array:
    return policy.act(game.observe(seat, turn), turn, game.legal(seat, turn)) if len(turn) else np.empty(0)


def play(
    game: Game,
    policies: Sequence[Policy],
    episodes: int,
    seed: np.random.SeedSequence,
    starts: Sequence[int] | None = None,
) -> Generator[Transition]:
    """Yields every step of exactly `episodes` episodes. Taking the first to finish would favour short ones.

    `starts` are the seeds of the episodes, if earlier ones are to be played again.
    """
    start_seed, global_seed, *policy_seeds = seed.generate_state(2 + len(policies)).tolist()
    fresh_seeds = np.random.SeedSequence(start_seed).generate_state(episodes, np.uint64)
    episode_seeds = fresh_seeds if starts is None else np.array(starts, dtype=np.uint64)
    for policy, policy_seed in zip(policies, policy_seeds, strict=True):
        policy.seed(policy_seed)
    playing, seeds, started = np.zeros(game.size, dtype=bool), np.zeros(game.size, dtype=np.uint64), 0

    with isolated(global_seed):
        while started < episodes or playing.any():
            fresh = np.flatnonzero(~playing)[: episodes - started]
            if len(fresh):
                playing[fresh], seeds[fresh] = True, episode_seeds[started : started + len(fresh)]
                started += len(fresh)
                game.reset(fresh, seeds[fresh].tolist())
                for policy in policies:
                    policy.reset(fresh)
            rows = np.flatnonzero(playing)
            turns = [rows[game.acting(seat, rows)] for seat in range(len(policies))]
            actions = [act(game, seat, policy, turns[seat]) for seat, policy in enumerate(policies)]
            step = game.step(rows, actions)
            yield Transition(rows, seeds[rows], turns, actions, step)
            playing[rows[step.done]] = False
