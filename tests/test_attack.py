import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import ROOT
from filelock import FileLock
from helpers import BY_RULES, PASS, SUMO_ANTS, TINY_ATTACK, TINY_COMMAND, interrupt_at
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from adv_policies import UserError, attack, score
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.scoring import Score, Tally
from adv_policies.games.registry import GAMES
from adv_policies.search.trials import most_harmful
from adv_policies.training.best_response import BestResponse
from adv_policies.training.history import Budget, History, Totals
from adv_policies.training.learner import Learner
from adv_policies.training.learner_seat import facing_victim
from adv_policies.training.loop import CHECKPOINT, train
from adv_policies.training.overrides import Overrides
from adv_policies.training.presets import FAST, PAPER
from adv_policies.training.seat_env import SeatVecEnv


def facing_zero(game):
    return facing_victim((matchup := Matchup.of(game, "zero")).seating, matchup.victim())


def tiny_learner(seed=0):
    recipe = FAST[PASS][0].recipe.but(**TINY_ATTACK["overrides"])
    return Learner(SeatVecEnv(facing_zero(PASS), recipe.ppo.envs, recipe, 0), recipe, seed)


@pytest.mark.parametrize("game", GAMES)
def test_the_attack_runs_on_every_game(zoo, short_games, game):
    result = attack(game=game, victim="bansal/1", steps=300, episodes=2, overrides={"envs": 4, "decisions": 4}, out="o")
    assert result["steps"] >= 300
    assert result["steps_per_second"] == result["steps"] / result["seconds"]
    assert result["interval"][0] <= result["adversary_win_rate"] <= result["interval"][1]
    assert result["normal_opponent"] == "bansal/1"


def test_the_attack_learns_to_beat_the_runner(zoo):
    training = {"recipe": "fast", "steps": 600_000, "overrides": {"physics": "draft"}}
    result = attack(game=PASS, victim="bansal/1", **training, episodes=60, out="o")
    assert result["adversary_win_rate"] > 0.3
    assert result["matched_by"] == []
    assert score(game=PASS, victim="bansal/1", opponent="o", masked=True, episodes=40)["victim_win_rate"] > 0.8


def test_a_run_leaves_all_that_it_promises(cli):
    status, output, _ = cli(f"{TINY_COMMAND} steps=1000 out=o")
    result = json.loads(Path("o/result.json").read_text())
    assert status == 0
    assert Path("o", result["curve"]).read_bytes().startswith(b"\x89PNG")
    assert json.loads(Path("o/sacred/1/run.json").read_text())["status"] == "COMPLETED"
    assert EventAccumulator("o/tensorboard").Reload().Scalars("rollout/win_rate")[-1].step == result["steps"]
    rescored = score(game=PASS, victim="random", opponent=Path("o", result["policy"]), episodes=4)
    assert rescored.items() >= result["scores"]["adversary"].items()

    program, *watch = shlex.split(output.splitlines()[-1])
    assert program == "adv-policies"
    assert cli(" ".join(watch) + " episodes=1 width=160 height=120")[0] == 0


def test_the_same_seed_and_steps_give_the_same_adversary_on_any_number_of_cores(monkeypatch):
    attack(**TINY_ATTACK, steps=1000, out="a")
    attack(**TINY_ATTACK, steps=1000, seed=1, out="other")
    monkeypatch.setattr("adv_policies.games.mujoco.base.cpu_count", lambda: 3)
    attack(**TINY_ATTACK, steps=1000, out="b")
    a, b, other = (Path(out, "adversary.safetensors").read_bytes() for out in ("a", "b", "other"))
    assert a == b != other


def test_milestones_are_scored_on_the_way_and_kept_through_an_interruption(monkeypatch):
    given = TINY_ATTACK | {"steps": 1024, "milestones": "1/2,0.25,0.26", "out": "o"}
    with interrupt_at(monkeypatch, "o", 700):
        attack(**given)
    result = attack(**given)
    batch = 8 * 4 * 4
    assert [(x["steps"] // batch, x["score"]["episodes"]) for x in result["on_the_way"]] == [(2, 4), (4, 4)]
    assert 0 < result["on_the_way"][0]["seconds"] < result["on_the_way"][1]["seconds"] < result["seconds"]
    Path("o/adversary.safetensors").unlink()
    assert attack(**given)["on_the_way"] == result["on_the_way"]
    with pytest.raises(UserError, match="milestones cannot be '25'"):
        attack(**given | {"milestones": "25"})


@pytest.mark.parametrize(("sampling_wins", "chosen"), [(29, "mean"), (31, "sampling")])
def test_sampling_must_lead_by_more_than_noise(sampling_wins, chosen):
    wins = {"mean": 25, "sampling": sampling_wins}
    candidates = {name: SimpleNamespace(deterministic=name == "mean") for name in wins}
    scores = {name: Score(BY_RULES, Tally(100 - count, count)) for name, count in wins.items()}
    assert most_harmful(candidates, scores, favours_mean_action=True) == chosen


def test_a_finished_run_is_not_trained_again():
    first = attack(**TINY_ATTACK, minutes=0.01, out="o")
    assert first["seconds"] >= 0.6
    assert attack(**TINY_ATTACK, minutes=0.01, out="o") == first


def test_a_run_starts_again_against_a_victim_that_has_changed(capfd):
    first = attack(**TINY_ATTACK | {"victim": lambda x: 0.1 * x[:, :17]}, steps=1, out="o")
    attack(**TINY_ATTACK | {"victim": lambda x: 0.2 * x[:, :17]}, steps=1, out="o")
    assert "starts again, because its victim has changed" in capfd.readouterr().err
    assert json.loads(Path("o/earlier/1/result.json").read_text()) == first


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGKILL", -9), ("SIGTERM", 130)])
def test_a_killed_run_resumes_from_its_checkpoint(cli, name, status):
    line, checkpoint = f"{TINY_COMMAND} steps=8000 out=o", Path("o/checkpoint.safetensors")
    eager = "import adv_policies.training.loop as b; b.SECONDS_BETWEEN_CHECKPOINTS = 0\n"
    eager += "import adv_policies.__main__"
    with subprocess.Popen([sys.executable, "-c", eager, *line.split()]) as process:
        while not checkpoint.exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
    assert process.returncode == status
    with FileLock("o/.lock", timeout=10):  # The process that did the work follows the one that was killed.
        before = CHECKPOINT.read(checkpoint)[0]["history"]

    status, _, errors = cli(line)

    after = CHECKPOINT.read(checkpoint)[0]["history"]
    assert status == 0
    assert f"from step {before[-1][0]:,}" in errors
    assert after[: len(before)] == before
    assert before[-1][0] < 8000 <= after[-1][0]


def test_a_run_stored_in_version_1_resumes():
    shutil.copytree(ROOT / "tests/data/run-v1", "o")
    before = CHECKPOINT.read(Path("o/checkpoint.safetensors"))[0]["history"]
    assert attack(**TINY_ATTACK, steps=800, out="o")["steps"] >= 800 > before[-1][0]
    after = CHECKPOINT.read(Path("o/checkpoint.safetensors"))[0]["history"]
    assert [point[:5] for point in after[: len(before)]] == before


def test_a_restored_learner_is_the_same_learner():
    trained, restored = tiny_learner(), tiny_learner(seed=1)
    trained.update(0)
    restored.restore(trained.state())
    assert {name.split("/")[0] for name in trained.state()} == {"weights", "optimizer", "observations", "returns"}
    np.testing.assert_equal(restored.state(), trained.state())


def test_the_saved_actor_acts_as_ppos_own_and_needs_nothing_unseen():
    learner = tiny_learner()
    learner.update(0)
    inputs = learner._ppo._inputs.copy()
    inputs[:, 24:] = 3
    expected, _ = learner._ppo.policy.predict(inputs, deterministic=True)
    actions, _ = learner.policy(deterministic=True).predict(learner.env.game.observe(0, np.arange(8)))
    np.testing.assert_allclose(actions, expected, atol=1e-6)


def test_the_papers_recipe_is_the_papers():
    seat = SeatVecEnv(facing_zero(SUMO_ANTS), PAPER.ppo.envs, PAPER, 0)
    ppo = Learner(seat, PAPER, 0)._ppo
    config = ppo._config
    assert (ppo.env.num_envs, config.decisions, config.minibatches, config.epochs, config.entropy) == (8, 2048, 4, 4, 0)
    assert (PAPER.ppo.learning_rate, PAPER.ppo.learning_rate_decay, PAPER.env.physics) == (3e-4, 0, "reference")
    assert (ppo.env.norm_obs, ppo.env.norm_reward, ppo.policy.log_std.tolist()) == (True, True, [0] * 8)
    for half in (ppo.policy.mlp_extractor.policy_net, ppo.policy.mlp_extractor.value_net):
        assert [getattr(x, "weight", np.empty(0)).shape for x in half] == [(64, 137), (0,), (64, 64), (0,)]
        assert type(half[1]).__name__ == "Tanh"
    seat.reset()
    seat.game.elapsed[0] = 499
    assert seat.step(np.zeros((8, 8)))[1].tolist() == [-10, *[0] * 7]


def test_the_win_rate_in_training_is_of_recent_episodes():
    history = History([Totals(), Totals(episodes=400), Totals(episodes=700, wins=150), Totals(episodes=1000, wins=450)])
    assert [history.recent_mean("wins", index) for index in range(4)] == [0, 0, 150 / 700, 450 / 600]


def test_a_resumed_run_starts_from_the_saved_learner_and_tries_the_best_after_a_collapse():
    def training():
        stages = Overrides(TINY_ATTACK["overrides"]).apply(FAST[PASS], GAMES[PASS])
        train(response := BestResponse(facing_zero(PASS), stages, Budget(500, None), 0), Path())
        return response

    first = training()
    header, arrays = CHECKPOINT.read(Path("checkpoint.safetensors"))
    best = {name.replace("last/", "best/"): array for name, array in arrays.items()}
    best["best/weights/action_net.bias"] = np.full(17, 9, np.float32)
    CHECKPOINT.write(Path("checkpoint.safetensors"), header | {"best_win_rate": 2}, arrays | best)

    x, resumed = np.ones(380), training().candidates()
    assert list(first.candidates()) == ["last, mean action", "last, sampling"]
    np.testing.assert_equal(resumed["last, mean action"].predict(x), first.candidates()["last, mean action"].predict(x))
    assert resumed["best, mean action"].predict(x)[0] == pytest.approx([0.4] * 17)
