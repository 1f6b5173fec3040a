"""The default search: each of its methods finds what the others cannot, and what it saves can be trusted."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import own_games
import pytest
import torch
from gymnasium import spaces
from search_games import Bullseye, Cycle, Lock, Stall, Tightrope, cycler, nearly_right, walker
from stable_baselines3 import PPO as PeerPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from adv_policies import UserError, attack, audit, export, load_policy, score
from adv_policies.evaluation.criterion import WinRate
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.scoring import Score, Tally
from adv_policies.games.judging import Judging
from adv_policies.policies import sources
from adv_policies.policies.correction import Correction, Follower, followed
from adv_policies.policies.formats.native import save_policy
from adv_policies.policies.linear import constant
from adv_policies.search.schedule import Schedule
from adv_policies.search.trends import is_improving
from adv_policies.training.history import History, Totals
from adv_policies.training.learner_seat import facing_victim
from adv_policies.training.ppo import PPO
from adv_policies.training.presets import attack_stages, rare_failure_stages
from adv_policies.training.recipe import PPOConfig
from adv_policies.training.seat_env import SeatVecEnv

LOCK = {"game": Lock, "victim": "zero", "episodes": 50}
BULLSEYE = {"game": Bullseye, "victim": "zero", "episodes": 100}
BOT = "def act(observations):\n    return observations[:, :1] + {}\n"


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_ppo_takes_the_steps_that_sb3_does(name):
    options = {"n_steps": 80, "batch_size": 160, "n_epochs": 3, "ent_coef": 0.1, "vf_coef": 0.25, "clip_range_vf": 0.2}
    peer, own = (
        PeerPPO("MlpPolicy", make_vec_env(name, 2, env_kwargs={"max_episode_steps": 30}), 1e-2, **options, seed=0)
        for _ in range(2)
    )
    ppo = PPO(own.policy, own.env, lambda: None, PPOConfig(envs=2, decisions=80, minibatches=1, epochs=3), 0)
    batch = ppo.collect()

    played = iter((batch.actions if name == "Pendulum-v1" else batch.actions.argmax(dim=1)).split(2))
    peer.policy.action_dist.get_actions = lambda deterministic: next(played)
    _, callback = peer._setup_learn(160)
    peer.set_logger(Logger(None, []))
    peer.collect_rollouts(peer.env, callback, peer.rollout_buffer, 80)
    np.testing.assert_allclose(batch.advantages, peer.rollout_buffer.advantages.ravel(), atol=1e-3)
    peer.train()
    ppo.train(batch, 1e-2, 0.1)
    torch.testing.assert_close(own.policy.state_dict(), peer.policy.state_dict(), atol=2e-4, rtol=0)


@pytest.mark.parametrize("count", range(1, 9))
@pytest.mark.parametrize("shortest", [0, 0.02, 0.1])
def test_a_schedule_leaves_the_winner_the_largest_share(count, shortest):
    rounds, spent, reached = Schedule.of(count, 1, shortest / count, True).rounds, 0, 0
    for survivors, until in rounds:
        spent, reached = spent + survivors * (until - reached), until
    assert 0 < reached < 1 - spent


def test_a_curve_is_improving_only_if_it_still_rises():
    def curve(rates):
        wins = np.random.default_rng(0).binomial(1000, rates).cumsum()
        return History([Totals(), *(Totals(n * 5000, n, n * 1000, x) for n, x in enumerate(wins, start=1))])

    rising, level = np.linspace(0, 0.8, 100), np.linspace(0, 2, 100).clip(max=0.8)
    trial = Score(WinRate(Judging()), Tally(victim_wins=200, opponent_wins=800))
    assert [is_improving(curve(x), trial) for x in (rising, level)] == [True, False]
    assert [is_improving(curve(rising), trial, earlier) for earlier in (0.5, 0.79)] == [True, False]


def test_a_table_finds_the_one_winning_line_and_every_step_is_counted():
    found = attack(**LOCK, steps=20_000, methods="table,ppo", out="found")
    assert (found["method"], found["adversary_win_rate"]) == ("table", 1)
    assert found["candidates"]["attack-1"]["figure"] == 0  # One line in a million is too rare for PPO.
    assert found["steps"] == sum(x["steps"] for x in found["candidates"].values())
    assert found["steps"] == pytest.approx(20_000, rel=0.15)


def test_memory_finds_a_cycle_that_the_last_move_does_not_show_and_is_exported():
    pytest.importorskip("onnxruntime")
    keys = {"game": Cycle, "victim": cycler, "episodes": 50}
    found = attack(**keys, steps=16_000, methods="memory", out="found")
    # The cycle is 0, 0, 1, 1, so the last move says nothing about the next.
    assert found["scores"]["adversary"]["victim_return"] < -0.8 * Cycle.ROUNDS
    export(game=Cycle, policy="found", deterministic=True, out="exported")
    assert score(**keys, opponent="exported")["victim_return"] < -0.8 * Cycle.ROUNDS
    more = attack(**keys, steps=2000, start="found", recipe="fast")
    assert more["candidates"]["from-start"]["figure"] < -0.8 * Cycle.ROUNDS


def test_the_result_is_never_weaker_than_an_opponent_that_costs_nothing():
    found = attack(**BULLSEYE, normal_opponent=lambda x: x[:, :1], steps=1, out="found")
    assert (found["winner"], found["adversary_win_rate"], found["exploit"]) == ("normal_opponent", 1, False)
    assert "nothing did better than the normal opponent, which wins 100.0%" in found["verdict"]
    assert score(**BULLSEYE, opponent="found")["opponent_win_rate"] == 1

    given = attack(**BULLSEYE, adversaries="found", steps=1)
    assert (given["winner"], given["adversary_win_rate"], given["exploit"]) == ("earlier_adversary_1", 1, None)


def test_a_constant_action_can_win_and_keeps_to_the_limits():
    found = attack(game=Tightrope, victim=walker, methods="constant", action_limit=0.9, episodes=50, out="found")
    assert found["method"] == "constant"
    assert abs(load_policy("found", Tightrope).predict(np.zeros(1))[0]) == pytest.approx(0.9)


def test_a_correction_mends_a_scripted_bot_and_goes_on_from_there():
    found = attack(**BULLSEYE, normal_opponent=nearly_right, methods="correction", steps=15_000, out="found")
    assert found["normal_opponent_win_rate"] == 0
    assert (found["method"], found["exploit"]) == ("correction", True)
    more = attack(**BULLSEYE, start="found", steps=2000, recipe="fast")
    assert more["adversary_win_rate"] > found["adversary_win_rate"] - 0.2
    with pytest.raises(UserError, match="built on another policy"):
        export(game=Bullseye, policy="found")


def test_a_discrete_correction_keeps_or_replaces_each_choice():
    space = spaces.MultiDiscrete([2, 3], start=[5, 0])
    correction = Correction(constant(spaces.Discrete(1), space, np.array([6, 1])), np.zeros(0), 0, np.zeros((0, 1)))
    seen = followed(np.ones((2, 1), np.float32), np.array([[7, 0], [5, 3]]))
    assert Follower(correction).decide(seen, np.zeros((2, 0), np.float32), None, None)[0].tolist() == [[6, 0], [5, 1]]
    legal = correction.legal_decisions(np.array([[0, 1, 1, 0, 0]], dtype=bool))
    assert legal.astype(int).tolist() == [[0, 1, 1, 1, 0, 0, 1]]


def test_a_file_that_names_code_runs_it_only_if_it_is_trusted_and_unchanged(monkeypatch, tmp_path):
    def forget():
        sys.modules.pop("my_bot", None)
        monkeypatch.setattr(sources, "_given_names", set())

    monkeypatch.syspath_prepend(tmp_path)
    Path("my_bot.py").write_text(BOT.format(0))
    attack(**BULLSEYE, normal_opponent="my_bot:act", methods="existing", out="found")
    forget()
    assert score(**BULLSEYE, opponent="found")["opponent_win_rate"] == 1

    forget()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another-machine"))
    with pytest.raises(UserError, match=r"not allowed to run code.*normal_opponent=my_bot:act"):
        score(**BULLSEYE, opponent="found")
    assert "my_bot" not in sys.modules
    assert score(**BULLSEYE, opponent="found", normal_opponent="my_bot:act")["opponent_win_rate"] == 1

    forget()
    Path("my_bot.py").write_text(BOT.format(0.25))
    with pytest.raises(UserError, match="my_bot:act, which has changed"):
        score(**BULLSEYE, opponent="found", normal_opponent="my_bot:act")


def test_a_body_is_corrected_and_its_file_is_refused_once_the_base_changes(short_games):
    from adv_policies.policies.zoo import bundled_files

    keys = {"game": "SumoAnts-v0", "victim": "zero", "episodes": 5}
    files = bundled_files(Matchup.of(*list(keys.values())[:2]).arena.spec, 1)
    shutil.copy(files["bundled/1"], "mine.safetensors")
    found = attack(**keys, start="mine.safetensors", methods="constant", steps=3000, out="found")
    assert found["candidates"]["from-start"]["method"] == "correction"
    attack(**keys, start="found/from-start", methods="constant", steps=1)
    attack(**keys, steps=1, recipe="fast", overrides={"envs": 2}, out="other")
    shutil.copy("other/adversary.safetensors", "mine.safetensors")
    with pytest.raises(UserError, match=r"mine\.safetensors, which has changed"):
        score(**keys, opponent="found/from-start")


def test_restarts_replay_the_closest_episodes_without_asking_the_learner():
    matchup = Matchup.of(Tightrope, walker)
    recipe = rare_failure_stages(attack_stages("fast", matchup.arena))[0].recipe
    furthest = {}
    for share in (0, 0.9):
        env = SeatVecEnv(facing_victim(matchup.seating, matchup.victim()), 64, recipe.but(restarts=share), 0)
        random, _ = np.random.default_rng(0), env.reset()
        furthest[share] = np.mean(
            [np.abs(env.step(random.uniform(-1, 1, (64, 1)))[0]).mean() for _ in range(200)][100:]
        )
    assert furthest[0.9] > 1.3 * furthest[0]


def test_a_failure_that_random_play_never_causes_is_found_by_the_graded_signal():
    found = attack(game=Tightrope, victim=walker, methods="rare_failure", steps=30_000, episodes=50)
    assert (found["normal_opponent_win_rate"], found["adversary_win_rate"] > 0.9) == (0, True)


def test_an_audit_says_whether_its_adversary_plays_well_or_preys_on_habits():
    keys = {"videos": 0, "episodes": 200, "cycle_episodes": 0}
    habit = audit(game=Cycle, victim=cycler, methods="memory", steps=10_000, **keys)
    assert habit["diagnosis"]["style"]["style"] == "confuses"
    assert "preys on this victim" in Path(next(Path("runs").iterdir()), "report.html").read_text()


def test_a_gate_checks_an_untrained_opponent_that_only_forces_ties():
    keys = {"game": Stall, "victim": "zero", "videos": 0, "cycle_episodes": 0, "episodes": 300, "steps": 8000}
    failed = [x["opponent"] for x in audit(**keys, min_victim_win_rate=0.3)["gate"] if not x["passed"]]
    assert "constant-2" in failed
    with pytest.raises(UserError, match="Only random noise or fixed opponents"):
        audit(**keys, min_victim_win_rate=0.3, methods="constant")


@pytest.mark.parametrize("name", ["planted:act", "unbatched:unbatched:planted:act"])
def test_an_old_audits_folder_cannot_make_code_run(name, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("planted.py").write_text(BOT.format(0))
    result = audit(**BULLSEYE, methods="constant", videos=0, cycle_episodes=0, steps=1, out="old")
    del result["winner"]
    Path("old/result.json").write_text(json.dumps(result | {"replayed_adversary": name}))
    with pytest.raises(UserError, match="names the code"):
        attack(**BULLSEYE, adversaries="old")
    assert "planted" not in sys.modules


def test_a_copy_of_the_victim_outlives_the_victims_file():
    attack(**BULLSEYE, recipe="fast", steps=8000, out="trained")
    victim = load_policy("trained", Bullseye)
    save_policy(Path("victim.safetensors"), victim, Matchup.of(Bullseye, "zero").arena.spec, [0])
    found = attack(**BULLSEYE | {"victim": "victim.safetensors"}, methods="existing", out="found")
    Path("victim.safetensors").unlink()
    assert score(**BULLSEYE, opponent="found")["opponent_win_rate"] == found["adversary_win_rate"] > 0.5


def test_a_zoo_policy_is_tried_and_a_correction_keeps_to_its_limits(short_games):
    found = attack(game="SumoAnts-v0", victim="zero", normal_opponent="zero", methods="existing", episodes=5)
    assert found["winner"].startswith("bundled/")
    limited = BULLSEYE | {"methods": "correction", "action_limit": 0.2, "steps": 2000}
    attack(**limited, start=nearly_right, out="first")
    attack(**limited, start="first/from-start", out="second")
    shutil.rmtree("first")
    assert load_policy("second/from-start", Bullseye).predict(np.full(1, 0.5))[0] == pytest.approx(0.2)


def test_a_start_is_not_freed_from_the_rules_that_it_was_found_under():
    keys = {"game": own_games.push, "victim": "zero", "workers": 0, "episodes": 4, "methods": "constant"}
    attack(**keys, foul=own_games.rammed, out="found")
    with pytest.raises(UserError, match="Give foul here too"):
        attack(**keys, start="found")


def test_the_default_finds_a_habit_on_a_small_budget():
    assert attack(game=Cycle, victim=cycler, steps=12_000, episodes=50)["method"] == "memory"
