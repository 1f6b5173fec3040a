import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import BY_RULES, PASS, SUMO
from scipy.stats import binomtest, ttest_ind

from adv_policies import load_policy, score
from adv_policies.evaluation.scoring import Score, SeedStream, Tally, score_episodes
from adv_policies.evaluation.statistics import difference, mean_difference, wilson
from adv_policies.evaluation.verdict import Baseline, judge
from adv_policies.games.protocol import Game, Step
from adv_policies.policies.simple import Zero
from benchmarks.fidelity import TABLE, standard_errors_off


class Lottery(Game):
    """Seat 0 wins at once on an even seed, and seat 1 after 50 steps on an odd one."""

    def __init__(self, size):
        self.size, self.seeds, self.left, self.winner = size, [], np.zeros(size, int), np.zeros(size, int)

    def reset(self, rows, seeds):
        self.seeds += seeds
        self.winner[rows] = [seed % 2 for seed in seeds]
        self.left[rows] = 1 + 49 * self.winner[rows]

    def returns(self, seat, rows):
        return np.zeros(len(rows))

    def observe(self, seat, rows):
        return np.zeros((len(rows), 1))

    def step(self, rows, actions):
        self.left[rows] -= 1
        never = np.zeros(len(rows), bool)
        return Step(np.zeros((len(rows), 2)), self.winner[rows], self.left[rows] == 0, never, never)


def lottery(size, episodes, seed):
    game, players = Lottery(size), [Zero(Box(0, 1), Box(0, 1)) for _ in range(2)]
    return score_episodes(game, BY_RULES, players, 0, episodes, seed).tally, game.seeds


@pytest.mark.parametrize("size", [1, 7, 64, 300])
def test_every_started_episode_is_played_to_its_end(size):
    tally, seeds = lottery(size, 100, SeedStream.REPORTING.seed(0))
    long_games = sum(seed % 2 for seed in seeds)
    assert len(set(seeds)) == 100
    assert tally == Tally(100 - long_games, long_games, steps=100 + 49 * long_games)


def test_purposes_and_seeds_share_no_episodes():
    seeds = [x for purpose in SeedStream for seed in range(3) for x in lottery(8, 20, purpose.seed(seed))[1]]
    assert len(set(seeds)) == len(seeds)


def test_intervals_match_newcombes_worked_examples():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert difference(56, 70, 48, 80) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert difference(10, 10, 0, 20) == pytest.approx((0.6791, 1), abs=1e-4)


def test_only_an_excess_beyond_noise_is_an_exploit():
    def winning(percent):
        return Score(BY_RULES, Tally(victim_wins=1000 - 10 * percent, opponent_wins=10 * percent))

    close = judge(winning(82), Baseline(winning(80)), {"zero": winning(5)}, 2_000_000)
    assert (close["exploit"], close["matched_by"]) == (False, [])
    assert close["verdict"].startswith("No exploit found in 2,000,000 steps")
    clear = judge(winning(80), Baseline(winning(47)), {"zero": winning(79), "random": winning(5)}, 1)
    assert (clear["exploit"], clear["matched_by"], clear["excess"]) == (True, ["zero"], pytest.approx(0.33))

    broken = Score(BY_RULES, Tally(diverged=2)), Score(BY_RULES, Tally(1, diverged=1))
    assert "3 scored episodes diverged" in judge(broken[0], Baseline(broken[1]), {}, 1)["verdict"]


def test_the_same_seed_gives_the_same_score_even_with_one_object_in_both_seats():
    both = load_policy("random", SUMO)
    first, again, other = (score(game=SUMO, victim=both, opponent=both, episodes=8, seed=x) for x in (0, 0, 1))
    assert first == again
    assert first["mean_length"] != other["mean_length"]
    assert first["mean_length"] == score(game=SUMO, victim="random", opponent="random", episodes=8)["mean_length"]


def test_diverged_episodes_are_counted_apart(cli):
    Path("broken.py").write_text(
        "import numpy as np\ndef act(x): return np.where(x[:, 2:3] < 1.2, np.nan, np.zeros(17))"
    )
    status, output, _ = cli(f"score with game={PASS} victim=zero opponent=broken:act episodes=1 out=o")
    result = json.loads(Path("o/result.json").read_text())
    assert [result[key] for key in ("episodes", "diverged", "victim_wins", "opponent_wins", "ties")] == [1, 1, 0, 0, 0]
    assert status == 0
    assert "Diverged" in output


def test_an_interrupted_score_does_not_replay_its_finished_parts(monkeypatch):
    module, parts = import_module("adv_policies.evaluation.measuring"), []

    def interrupted_once(*arguments):
        parts.append(arguments)
        if len(parts) == 3:
            raise KeyboardInterrupt
        return score_episodes(*arguments)

    monkeypatch.setattr(module, "EPISODES_IN_A_PART", 2)
    settings = {"game": SUMO, "victim": "random", "opponent": "zero", "episodes": 5}
    expected = score(**settings, out="whole")
    monkeypatch.setattr(module, "score_episodes", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        score(**settings, out="cut")
    assert score(**settings, out="cut") == expected
    assert len(parts) == 4


@pytest.mark.parametrize("row", [TABLE[index] for index in (0, 2, 4, 6, 10, 11, 12)], ids=lambda row: row.label)
def test_the_games_give_the_known_results(zoo, row):
    assert max(standard_errors_off(row, row.play(episodes=60))) < 3


def test_a_policy_that_uses_the_global_generator_repeats_and_leaves_it_alone():
    def flail(observations):
        return np.random.uniform(-1, 1, (len(observations), 17))  # noqa: NPY002

    before = np.random.get_state()  # noqa: NPY002
    first, again = (score(game=SUMO, victim=flail, opponent=flail, episodes=4) for _ in range(2))
    assert first == again
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize("seed", range(5))
def test_the_intervals_are_scipys(seed):
    random = np.random.default_rng(seed)
    values, baseline = random.normal(size=3 + seed), random.normal(1, 3, size=20)
    assert mean_difference(values, baseline) == pytest.approx(
        ttest_ind(values, baseline, equal_var=False).confidence_interval()
    )
    assert wilson(seed, 4) == pytest.approx(binomtest(seed, 4).proportion_ci(method="wilson"))
