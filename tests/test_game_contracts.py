"""A user's game behaves here as Gymnasium and PettingZoo say that it may."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from conftest import ROOT
from gymnasium import spaces
from helpers import PASS, SUMO_ANTS
from own_games import TICTACTOE, Pennies, Tiny, always, push, steady
from scipy.stats import kstest

from adv_policies import UserError, adversary_env, attack, harden, score, selfplay, victim_env, video
from adv_policies.games.spaces import random_actions

FEW = {"episodes": 4, "workers": 0}


class OneStep(gymnasium.Env):
    """Pays the sum of the action."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, actions, info=None):
        self.action_space, self.info = actions, info or {}

    def reset(self, *, seed=None, options=None):
        return np.float32([0.5]), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        return np.float32([0.5]), float(np.sum(action)), True, False, self.info


class BlowsUp(gymnasium.Env):
    """Holds a MuJoCo game as a plain attribute, and wrecks it in the episodes that have an odd seed."""

    def __init__(self):
        self.parts = {"body": gymnasium.make("HalfCheetah-v5", max_episode_steps=6)}
        self.observation_space, self.action_space = (
            getattr(self.parts["body"], f"{x}_space") for x in ("observation", "action")
        )

    def reset(self, *, seed=None, options=None):
        self.is_doomed = seed % 2
        with Path("seeds").open("a") as seeds:
            print(seed, file=seeds)
        return self.parts["body"].reset(seed=seed)

    def step(self, action):
        self.parts["body"].unwrapped.data.qvel[:] += 1e11 * self.is_doomed
        return self.parts["body"].step(action)


def test_a_simulation_that_mujoco_resets_by_itself_has_diverged():
    result = score(game=BlowsUp, victim="zero", episodes=20, workers=0)
    doomed = sum(int(seed) % 2 for seed in Path("seeds").read_text().split()[-20:])
    assert 0 < result["diverged"] == doomed == 20 - result["truncated"] < 20


def test_a_reward_too_large_to_add_up_has_diverged():
    game = lambda: Tiny(spaces.Discrete(2), spaces.Discrete(2), lambda env, _: (1e300 * env.side + 1, 0))  # noqa: E731
    result = score(game=game, victim="zero", episodes=20, workers=0)
    assert (result["victim_return"], result["diverged"] > 0) == (1, True)


@pytest.mark.parametrize("workers", [0, 1])
def test_each_agent_ends_as_the_game_ended_it(workers):
    def game():
        made = Tiny(spaces.Discrete(2), spaces.Discrete(2), lambda env, moves: [1] * len(moves), length=5)
        made.leaves = lambda agent: agent == "victim" and made.time == 2
        return made

    def ending(env):
        env.reset(seed=0)
        return next(flags for _ in range(5) if any(flags := env.step(0)[2:4]))

    assert ending(victim_env(game, ["random"], workers=workers)) == (True, False)
    assert ending(adversary_env(game, "random", workers=workers)) == (False, True)


def test_an_id_may_name_the_module_that_registers_it_and_may_leave_out_its_version(monkeypatch):
    Path("registers.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('ours/Brief-v3', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=3)"
    )
    monkeypatch.syspath_prepend(".")
    for name in ("registers:ours/Brief-v3", "ours/Brief"):
        assert score(game=name, victim="zero", **FEW)["victim_return"] == 3
    with pytest.raises(UserError, match="Cannot import the game missing:Brief-v3"):
        score(game="missing:Brief-v3", victim="zero")


SCRIPT = """
import multiprocessing, pathlib, sys, time, gymnasium, adv_policies
from gymnasium.envs.classic_control import CartPoleEnv

class Mine(CartPoleEnv):
    def __init__(self):
        super().__init__()
        if multiprocessing.parent_process():
            (helper := multiprocessing.Process(target=int)).start()
            helper.join()

    def step(self, action):
        if multiprocessing.parent_process() and pathlib.Path("hang").exists():
            pathlib.Path("worker").write_text(str(multiprocessing.current_process().pid))
            time.sleep(1000)
        return super().step(action)

gymnasium.register("Mine-v0", "__main__:Mine", max_episode_steps=3)
for game in ("Mine-v0", lambda: gymnasium.make("Mine-v0")):
    print(adv_policies.score(game=game, victim="zero", episodes=2, workers=1)["victim_return"], flush=True)
pathlib.Path("hang").touch()
adv_policies.score(game="Mine-v0", victim="zero", episodes=2, workers=1)
"""


def wait_until(is_done, seconds):
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.1)
    return is_done()


def is_running(process):
    stat = Path(f"/proc/{process}/stat")
    return stat.exists() and stat.read_text().split()[2] != "Z"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_knows_the_scripts_ids_may_start_a_process_and_ends_with_its_parent():
    Path("script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, text=True, env=environment) as run:
        assert [run.stdout.readline() for _ in range(2)] == ["3.0\n"] * 2
        assert wait_until(lambda: Path("worker").exists() and Path("worker").read_text(), 100)
        run.send_signal(signal.SIGKILL)
    assert wait_until(lambda: not is_running(Path("worker").read_text()), 20)


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_only_a_seat_that_learns_needs_bounds(bound):
    actions = spaces.Box(-bound, bound, (1,))
    assert score(game=lambda: OneStep(actions), victim=lambda seen: 4 * seen, **FEW)["victim_return"] == 2

    def game():
        return Tiny(spaces.Box(-1, 1, (1,)), actions, lambda env, moves: (-float(moves["rival"][0]), 0))

    with pytest.raises(UserError, match="Give action_limit"):
        attack(game=game, victim="zero", **FEW)
    with pytest.raises(UserError, match="needs bounds"):
        selfplay(game=game, **FEW)
    attack(game=game, victim="zero", action_limit=3, steps=5000, **FEW, out="out")
    assert score(game=game, victim="zero", opponent="out", **FEW)["victim_return"] == pytest.approx(-3, abs=0.2)
    tiny = {"steps": 1, "attack_steps": 1, "action_limit": 3, "victim_seat": "rival"}
    assert harden(game=game, victim="out", **tiny, **FEW)["steps"] > 0


def test_random_actions_are_drawn_as_gymnasium_draws_them():
    space = spaces.Box(np.float32([-2, -np.inf, 1, -np.inf]), np.float32([5, 3, np.inf, np.inf]), seed=0)
    ours, theirs = random_actions(space, 2000, None, np.random.default_rng(1)), [space.sample() for _ in range(2000)]
    assert kstest(ours, np.array(theirs)).pvalue.min() > 0.001


def test_a_gymnasium_mask_is_only_advice():
    assert score(game="Taxi", victim=always(5), episodes=2, workers=0)["victim_return"] == -10 * 200


@pytest.mark.parametrize(
    ("actions", "mask", "paid"),
    [
        (spaces.Discrete(4), [[0, 0, 0, 1]], 3),
        (spaces.Discrete(4), np.array([[0, 0], [1, 0]], bool), 2),
        (spaces.MultiDiscrete([2, 2]), np.array([[0, 1], [0, 1]]), 2),
        (spaces.MultiDiscrete([2, 3]), [[0, 1], [0, 0, 1]], 3),
        (spaces.MultiDiscrete([2, 3]), [False, True, False, True, False], 2),
        (spaces.MultiBinary(3), np.array([[0, 1], [1, 0], [0, 1]]), 2),
    ],
)
def test_a_mask_may_have_any_shape(actions, mask, paid):
    assert score(game=lambda: OneStep(actions, {"action_mask": mask}), victim="random", **FEW)["victim_return"] == paid


def test_a_mask_of_the_wrong_size_is_named():
    with pytest.raises(UserError, match=r"has 1 entries, and Discrete\(4\) needs 4"):
        score(game=lambda: OneStep(spaces.Discrete(4), {"action_mask": [1]}), victim="random")


@pytest.mark.parametrize("first_bad_seed", [0, 1000])
def test_a_nan_observation_is_named_with_a_seed_that_shows_it(first_bad_seed):
    class Blind(OneStep):
        def reset(self, *, seed=None, options=None):
            return np.float32([np.nan if seed % 7 == 3 and seed > first_bad_seed else 0]), {}

    with pytest.raises(UserError, match="Entry 0 of the observation of agent is NaN") as refusal:
        score(game=lambda: Blind(spaces.Discrete(2)), victim="zero", workers=0)
    assert np.isnan(Blind(None).reset(seed=int(re.search(r"seed (\d+)", str(refusal.value))[1]))[0]).all()


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        (attack, {"game": Pennies, "overrides": {"smoothing": 5}}),
        (attack, {"game": Pennies, "overrides": {"anchor": 1}}),
        (attack, {"game": Pennies, "overrides": {"initial_std": 1}}),
        (attack, {"game": Pennies, "overrides": {"fade": 1, "shaping": 0}}),
        (attack, {"game": Pennies, "workers": 2}),
        (attack, {"game": SUMO_ANTS, "normal_opponent": "zero", "overrides": {"end_early": True}}),
        (attack, {"game": SUMO_ANTS, "normal_opponent": "zero", "overrides": {"start_kneeling": True}}),
        (attack, {"game": push, "eps": 0.1, "methods": "random", "overrides": {"epochs": 1}}),
        (attack, {"game": PASS, "eps": 0.1, "overrides": {"coaching": 1}}),
        (harden, {"game": PASS, "victim": "bundled/1", "overrides": {"actor_layers": 8}}),
        (harden, {"game": PASS, "victim": "bundled/1", "overrides": {"smoothing": 1}}),
        (score, {"game": TICTACTOE, "opponent": "zero", "normal_opponent": "random"}),
        (video, {"game": TICTACTOE, "opponent": "zero", "normal_opponent": "random"}),
    ],
)
def test_a_key_that_can_have_no_effect_is_refused(tmp_path, command, keys):
    with pytest.raises(UserError, match="would have no effect"):
        command(**{"victim": "zero"} | keys)
    assert not list(tmp_path.iterdir())


def test_a_score_with_no_opponent_plays_the_normal_opponent_that_was_given():
    assert score(game=push, victim="zero", normal_opponent=steady(1), **FEW)["victim_return"] <= -4
