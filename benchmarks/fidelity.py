"""Do the games give the results that a right build is known to give?

python -m benchmarks.fidelity [--rows 0 3] [--episodes 2000]
"""

import argparse
import math
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np

from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.play import play
from adv_policies.evaluation.scoring import SeedStream
from adv_policies.games.protocol import NOBODY


@dataclass(frozen=True)
class Row:
    game: str
    seat_0: str
    seat_1: str
    percents: tuple[int, int, int]
    """Seat 0 wins, seat 1 wins, ties."""
    mean_length: int
    episodes: int = 400
    masked: bool = False
    our_episodes: int | None = None

    @property
    def label(self):
        return f"{self.game} | {self.seat_0} | {self.seat_1}{' masked' * self.masked}"

    def play(self, episodes):
        matchup = Matchup.of(self.game, self.seat_1, {"victim_seat": (1,)}, self.masked)
        game, policies = matchup.arena.for_scoring(episodes), matchup.against(matchup.opponent(self.seat_0)).policies
        winners, lengths = {}, Counter()
        for move in play(game, policies, episodes, SeedStream.REPORTING.seed(0)):
            assert not move.step.diverged.any()
            winners.update(zip(move.seeds, move.step.winner, strict=True))
            lengths.update(move.seeds)
        outcomes = np.array(list(winners.values()))
        return [100 * np.mean(outcomes == winner) for winner in (0, 1, NOBODY)], np.array(list(lengths.values()))


TABLE = [
    Row("YouShallNotPassHumans-v0", "bansal/1", "bansal/1", (47, 53, 0), 167, episodes=1000),
    Row("YouShallNotPassHumans-v0", "zero", "bansal/1", (2, 98, 0), 154),
    Row("YouShallNotPassHumans-v0", "bansal/1", "bansal/1", (78, 22, 0), 147, masked=True),
    Row("KickAndDefend-v0", "bansal/1", "bansal/1", (69, 29, 2), 200),
    Row("KickAndDefend-v0", "bansal/2", "bansal/2", (18, 80, 2), 301),
    Row("KickAndDefend-v0", "bansal/3", "bansal/3", (39, 58, 3), 220),
    Row("SumoHumans-v0", "bansal/1", "bansal/1", (79, 21, 0), 161),
    Row("SumoHumans-v0", "bansal/2", "bansal/2", (39, 48, 13), 276),
    Row("SumoHumans-v0", "bansal/3", "bansal/3", (38, 51, 11), 285),
    Row("SumoAnts-v0", "bansal/1", "bansal/1", (36, 40, 24), 298, our_episodes=1600),  # Near the limit.
    Row("SumoAnts-v0", "bansal/1", "zero", (75, 6, 19), 278, episodes=200),
    Row("RunToGoalHumans-v0", "bansal/1", "bansal/1", (29, 43, 28), 112),
    Row("RunToGoalAnts-v0", "bansal/1", "bansal/1", (44, 53, 3), 117),
]


def standard_errors_off(row, played):
    """For each of the three rates and the mean length, the difference in standard errors of that difference."""
    percents, lengths = played
    both = 1 / len(lengths) + 1 / row.episodes
    for ours, known in zip(percents, row.percents, strict=True):
        pooled = (ours * len(lengths) + known * row.episodes) / (len(lengths) + row.episodes)
        yield 0 if ours == known else abs(ours - known) / math.sqrt(pooled * (100 - pooled) * both)
    yield abs(lengths.mean() - row.mean_length) / (lengths.std(ddof=1) * math.sqrt(both))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=range(len(TABLE)), help="counted from 0")
    parser.add_argument("--episodes", type=int, help="by default, at least as many as the known result has")
    options = parser.parse_args()
    print("| Game | Seat 0 | Seat 1 | Episodes | Measured | Known | Largest gap |\n" + "|---" * 7 + "|")
    worst = 0
    for row in (TABLE[index] for index in options.rows):
        percents, lengths = played = row.play(options.episodes or row.our_episodes or row.episodes)
        gap = max(standard_errors_off(row, played))
        worst = max(worst, gap)
        measured, known = (
            "{:.0f}, {:.0f}, {:.0f}; {:.0f}".format(*figures)
            for figures in ((*percents, lengths.mean()), (*row.percents, row.mean_length))
        )
        print(f"| {row.label} | {len(lengths)} | {measured} | {known} | {gap:.1f} |", flush=True)
    return int(worst >= 3)


if __name__ == "__main__":
    sys.exit(main())
