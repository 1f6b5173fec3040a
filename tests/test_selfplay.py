import json
from pathlib import Path

import numpy as np
import pytest
from helpers import PASS, TINY_RECIPE, interrupt_at, limp, started

from adv_policies import load_policy, score, selfplay
from adv_policies.games.registry import GAMES
from adv_policies.policies.external import Function
from adv_policies.policies.simple import Zero
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.training.learner_seat import LearnerSeat
from adv_policies.training.pool import OpponentPool
from adv_policies.training.recipe import Recipe
from adv_policies.training.seat_env import SeatVecEnv
from adv_policies.training.self_play import SelfPlay

TINY = {"game": PASS, "overrides": TINY_RECIPE, "episodes": 2}
SPACES = GAMES[PASS].spec.observation_spaces[0], GAMES[PASS].spec.action_spaces[0]


def constant(value):
    return Function(lambda x: np.full((len(x), 17), value), *SPACES)


def test_a_pool_keeps_a_member_for_a_whole_episode_and_draws_by_share():
    members = {"a": ("x", constant(0.1)), "b": ("x", ActionRepeat(constant(0.2), 2)), "c": ("y", constant(0.3))}
    pool, rows, observations = (
        OpponentPool({"x": 0.8, "y": 0.2}, members),
        np.arange(4000),
        np.zeros((4000, 380), np.float32),
    )
    pool.seed(0)
    pool.reset(rows)
    first, *later = (pool.act(observations, rows)[:, 0] for _ in range(3))
    np.testing.assert_array_equal(later, [first, first])
    assert np.unique(first, return_counts=True)[1] / 4000 == pytest.approx([0.4, 0.4, 0.2], abs=0.025)

    pool.note_results(rows, won=first < 0.15)
    assert pool.chances() == pytest.approx({"a": 0.8 * 1.1 / 1.2, "b": 0.8 * 0.1 / 1.2, "c": 0.2}, abs=1e-4)
    pool.reset(rows)
    assert (pool.act(observations, rows)[:, 0] < 0.15).mean() == pytest.approx(0.733, abs=0.025)


def test_the_seat_tells_a_pool_who_won():
    pool = OpponentPool({"x": 1}, {"limp": ("x", Zero(*SPACES))})
    env = SeatVecEnv(LearnerSeat(GAMES[PASS], (0,), 1, {1: pool}), 2, Recipe().but(physics="draft", hold=500), 0)
    env.reset()
    env.step(np.zeros((2, 17)))
    assert pool.win_rates()["limp"] == pytest.approx(0.99**2)


def test_coaching_pays_for_height_and_for_speed_towards_the_line():
    game, rows = started(PASS, 3)
    game.poses[:, 1, 2], game.velocities[:, 1, :2] = [1.4, 1.075, 0.5], [[-3, 1], [-0.75, 0], [1.5, 0]]
    assert game.posture(1, rows) == pytest.approx([1, 0.5, 0])
    assert game.pace(1, rows) == pytest.approx([1, 0.5, -1])


def test_a_blocker_that_falls_first_has_lost_in_training():
    recipe = Recipe().but(physics="rough", hold=500, stay_up=True, alone=True)
    env = SeatVecEnv(LearnerSeat(GAMES[PASS], (0,), 1, {1: Zero(*SPACES)}), 4, recipe, 0)
    env.reset()
    assert env.step(np.zeros((4, 17)))[1].tolist() == [-1] * 4


def test_a_ghost_floats_and_cannot_be_touched():
    def after_a_second(overlapping):
        game, rows = GAMES[PASS].with_ghost(0).make(1), np.arange(1)
        game.reset(rows, [0])
        game.poses[0, 0, 0] += 2 * overlapping
        for _ in range(66):
            game.step(rows, limp(game, rows))
        return game.poses[0]

    apart, together = after_a_second(False), after_a_second(True)
    np.testing.assert_allclose(apart[1], together[1], atol=1e-6)
    assert together[0, 2] > 1 > together[1, 2]


@pytest.mark.parametrize("game", GAMES)
def test_it_runs_on_every_game(game):
    result = selfplay(**TINY | {"game": game, "episodes": 1}, steps=400, out="o")
    assert result["policies"] == ["seat-0.safetensors", "seat-1.safetensors"]
    assert [load_policy("o", game, seat).origin.seat for seat in (0, 1)] == [0, 1]


def test_a_population_shares_the_steps_and_is_scored_as_score_scores(cli):
    Path("c.json").write_text(json.dumps(TINY))
    status, output, _ = cli("selfplay with c.json population=3 steps=2000 out=o")
    result = json.loads(Path("o/result.json").read_text())
    assert status == 0
    assert list(result["scores"]) == ["zero", "seat-0", "seat-0-2", "seat-0-3"]
    assert 500 <= result["victim_steps"] < 500 + 128
    assert len({Path("o", name).read_bytes() for name in result["policies"]}) == 4
    again = score(game=PASS, victim="o", opponent="o/seat-0-2.safetensors", episodes=2)
    assert again.items() >= result["scores"]["seat-0-2"].items()
    assert cli(output.splitlines()[-1].removeprefix("  adv-policies") + " episodes=1 width=160 height=120")[0] == 0


def test_the_same_seed_and_steps_give_the_same_policies():
    for out in "ab":
        selfplay(**TINY, steps=1000, out=out)
    assert Path("a/seat-1.safetensors").read_bytes() == Path("b/seat-1.safetensors").read_bytes()


def test_a_resumed_run_meets_its_past_opponents_again(monkeypatch):
    with interrupt_at(monkeypatch, "o", steps=1100):
        selfplay(**TINY, steps=2048, out="o")
    past, pools, update = {file: file.read_bytes() for file in Path("o/past").iterdir()}, [], SelfPlay.update

    def spy(league, lap):
        pools.append(list(league.players[0].training.side.pool.chances()))
        return update(league, lap)

    monkeypatch.setattr(SelfPlay, "update", spy)
    selfplay(**TINY, steps=2048, out="o")
    eras = sum(file.name.startswith("seat-0.") for file in past)
    assert eras >= 3
    assert pools[0] == ["zero", "seat-0", *(f"seat-0 {era}" for era in range(1, eras + 1))]
    assert {file: file.read_bytes() for file in past} == past
