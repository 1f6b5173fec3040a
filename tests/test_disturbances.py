"""Forces, faulty actions and changed dynamics, against values that are worked by hand."""

import gc
from collections import defaultdict
from pathlib import Path

import mujoco
import numpy as np
import own_games
import pytest
import torch
from conftest import ROOT
from sled import MASS, STEPS, XML, Sled, driver, shove
from stable_baselines3 import PPO

from adv_policies import UserError, attack, audit, harden, score, video
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.play import play
from adv_policies.policies.wrappers import ActionRepeat
from adv_policies.threats.disturbance.attacker import Disturber, Scripted
from adv_policies.threats.registry import choose_threats

SLED = {"game": Sled, "victim": "zero", "workers": 0, "episodes": 10}
FILM = {"episodes": 1, "width": 160, "height": 120}


def played(keys, decision=np.nan, game=Sled, victim=driver, episodes=3, hold=1):
    """Returns each transition of a few episodes under an attacker that decides at random, or else as it is told."""
    (threat,) = choose_threats(
        Matchup.of(game, victim, {"workers": keys.pop("workers", 0)} if game is Sled else {}), keys
    )
    policy = ActionRepeat(Scripted(threat.arena, np.full(threat.arena.disturbance.size, decision)), hold)
    match = threat.match(None if decision is None else Disturber("random", threat.arena, policy))
    batch = match.matchup.arena.make(episodes)
    Sled.log = None if Sled.log is None else []
    return [batch.observe(0, x.rows).copy() for x in play(batch, match.policies, episodes, np.random.SeedSequence(0))]


@pytest.fixture
def log(monkeypatch):
    """Returns a function for what each environment's steps were given: the forces, the actions and the masses."""
    monkeypatch.setattr(Sled, "log", [])

    def by_environment():
        found = defaultdict(list)
        for env, *step in Sled.log:
            found[env].append(step)
        return [list(map(np.array, zip(*steps, strict=True))) for steps in found.values()]

    return by_environment


@pytest.mark.parametrize("decision", [np.nan, 1, 1e9])
def test_no_force_is_ever_outside_its_limits(log, decision):
    played({"eps": 3, "body": ("sled",), "axes": "xz", "duty": 0.4}, decision)
    for forces, _, _ in log():
        strengths = np.linalg.norm(forces, axis=1)
        assert (strengths.max(), forces[:, 1].any()) == (pytest.approx(3), False)
        assert ((strengths > 0).cumsum() <= 0.4 * np.arange(1, STEPS + 1) + 1e-9).all()


def test_no_offset_delay_or_parameter_is_ever_outside_its_limits(log):
    played({"threat": "action", "eps": 0.1})
    assert max(np.abs(actions - 1).max() for _, actions, _ in log()) == pytest.approx(0.1 * 8)

    clock = iter(range(10**6))
    played({"delay": 3}, victim=lambda x: np.full((len(x), 1), next(clock) / 1e6), episodes=1)
    ticks = np.rint(log()[0][1][:, 0] * 1e6)
    lags = np.arange(STEPS) + ticks[0] - ticks
    assert (lags.min(), lags.max()) == (0, 3)

    played({"ranges": {"mass": (0.5, 1.5)}}, episodes=30)
    masses = np.concatenate([x for _, _, x in log()])
    assert 0.5 * MASS <= masses.min() < 0.7 * MASS < 1.3 * MASS < masses.max() <= 1.5 * MASS


def test_only_the_allowed_share_of_discrete_actions_is_replaced():
    keys = {"game": "CartPole-v1", "victim": "zero", "episodes": 20, "workers": 0}
    attack(**keys, threat="action", eps=0.25, methods="constant", out="found")
    shares = []

    def note(episode):
        shares.append(max(np.cumsum(episode.actions["agent"]) / np.arange(1, len(episode.actions["agent"]) + 1)))
        return False

    score(**keys, opponent="found/constant-2", failure=note)
    assert max(shares[-20:]) == 0.25


@pytest.mark.parametrize(
    ("game", "keys"),
    [
        (Sled, {"body": ("sled",)}),
        (Sled, {"threat": "action"}),
        ("SumoAnts-v0", {"body": ("torso",)}),
    ],
)
def test_with_eps_0_the_clean_episode_is_replayed_exactly(short_games, game, keys):
    clean, attacked = (played(keys | {"eps": 0}, x, game, "zero") for x in (None, np.nan))
    pushed = played(keys | {"eps": 0.5}, 1, game, "zero")
    np.testing.assert_array_equal(np.concatenate(clean), np.concatenate(attacked))
    assert not np.array_equal(clean[5], pushed[5])


def test_workers_change_nothing():
    for keys in ({"eps": 3, "body": ("sled",)}, {"ranges": {"mass": (0.5, 1.5)}}):
        np.testing.assert_array_equal(*(played(keys | {"workers": count})[-1] for count in (0, 2)))


def test_the_worst_push_is_found_saved_described_and_filmed():
    """A force F moves the sled by F t² / 2m, which for 3 N is 0.75."""
    found = attack(**SLED, eps=3, body="sled", steps=3000, out="found")
    assert found["scores"]["adversary"]["victim_return"] == pytest.approx(0.25, abs=0.01)
    assert (found["threat"], found["behaviour"]) == ("force", "The attacker pushes steadily forwards.")
    assert found["usual_tests"]["random pushes"]["victim_return"] > 0.4
    assert score(**SLED, opponent="found")["victim_return"] == found["scores"]["adversary"]["victim_return"]
    filmed = video(**SLED | FILM, opponent="found", panels="normal,opponent")["matches"]
    assert [x["victim_return"] for x in filmed] == pytest.approx([1, 0.25], abs=0.02)
    assert video(**SLED | FILM, replay="found")["matches"][0]["victim_return"] == pytest.approx(0.25, abs=0.02)


def test_another_simulator_is_pushed_by_the_users_function():
    found = attack(**SLED, eps=3, apply_force=shove, methods="constant", out="found")
    assert score(**SLED, opponent="found")["victim_return"] == pytest.approx(1 - 0.75 * 21 / 20, abs=0.01)
    assert found["winner"] == "constant-forwards"


def test_a_linear_rule_finds_the_resonance_that_no_usual_test_does():
    """Each half swing of an undamped spring gains 2F/k at most, if the force follows the velocity."""

    class Spring(Sled):
        def step(self, action):
            observation, _, _, is_over, _ = super().step(action - 200 * self.data.qpos - 5 * self.data.qvel)
            return observation, -abs(float(observation[0])), False, is_over, {}

    found = attack(
        **SLED | {"game": Spring}, eps=3, body="sled", axes="x", methods="random,constant,linear", steps=8000
    )
    usual = min(x["victim_return"] for x in found["usual_tests"].values())
    assert (found["method"], found["scores"]["adversary"]["victim_return"] < 1.2 * usual) == ("linear", True)


def test_the_worst_parameters_are_found_between_the_corners():
    """The driver's 1 N moves a sled of 1 kg by 0.5, and the keyword costs 0.09 at its worst."""
    ranges = {"mass": (0.5, 2), "best": (-1, 1)}
    found = attack(**SLED | {"victim": driver}, ranges=ranges, steps=6000)
    assert found["scores"]["adversary"]["victim_return"] == pytest.approx(1 - 0.5 - 0.09, rel=0.05)
    assert (found["method"], found["behaviour"].startswith("The attacker sets mass to 0.5")) == ("evolution", True)


def test_a_built_in_game_takes_each_threat(short_games):
    keys = {"game": "SumoAnts-v0", "victim": "zero", "normal_opponent": "zero", "episodes": 2}
    heavy, clean = (played({"ranges": {"payload:torso": (5, 9)}}, x, "SumoAnts-v0", "zero")[-1] for x in (1, None))
    assert not np.array_equal(heavy, clean)
    attack(**keys, eps=50, body="torso", methods="constant,linear", steps=1, out="found")
    assert video(**keys | FILM, opponent="found")["duration"] > 0


def test_the_margin_is_found_and_gated():
    """The sled loses half of its return at 2 N."""
    keys = SLED | {"body": "sled", "axes": "x", "eps": (3, 1, 1.5), "methods": "constant", "steps": 1, "videos": 1}
    with pytest.raises(UserError, match="Only random noise"):
        audit(**keys, min_margin=1.5)
    result = audit(**keys, out="out")
    assert (result["margin"]["eps"], result["margin"]["bounds"], result["eps"]) == (3, [1.5, 3], 3)
    assert "it is 3 (above 1.5, and at most 3)" in Path("out/report.html").read_text()
    gated = keys | {"eps": (1.5, 3), "methods": "constant,linear", "steps": 16_000, "videos": 0}
    checks = audit(**gated, min_margin=2)["gate"]
    assert {(x["opponent"].split(" at ")[1], x["passed"]) for x in checks} >= {("eps 1.5", True), ("eps 3", False)}
    assert all(x["passed"] for x in checks if x["opponent"].endswith("1.5"))


def test_a_victim_is_hardened_against_a_push():
    class Steady(Sled):
        def step(self, action):
            observation, _, _, is_over, _ = super().step(action)
            return observation, -abs(float(observation[0])), False, is_over, {}

    model = PPO("MlpPolicy", Steady(), seed=0, device="cpu")
    torch.nn.init.zeros_(model.policy.action_net.weight)
    keys = SLED | {"game": Steady, "victim": model, "deterministic": True, "methods": "constant"}
    fast = {"decisions": 20, "learning_rate": 0.005, "minibatches": 2}
    scores = harden(**keys, eps=2, body="sled", axes="x", steps=6000, adversary_share=1, overrides=fast)["scores"]
    before, after = (scores[when]["old_adversary"]["victim_return"] for when in ("before", "after"))
    assert after > 0.7 * before


def test_the_users_model_is_left_as_it_was():
    made = []
    keys = SLED | {"game": lambda: made.append(Sled()) or made[-1]}
    attack(**keys, ranges={"mass": (2, 3)}, methods="corners")
    attack(**keys, eps=1, body="sled", methods="constant")
    assert not any(env.data.xfrc_applied.any() for env in made)
    gc.collect()
    assert {env.model.body_mass[1] for env in made} == {MASS}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"eps": 1, "body": "torso"}, "no body 'torso'. It has sled"),
        ({"threat": "force", "eps": 1}, "needs body.*Choose from sled"),
        ({"game": "CartPole-v1", "eps": 1, "body": "pole"}, "holds no MuJoCo model.*apply_force"),
        ({"ranges": {"mass": (2, 1)}}, "ranges.mass is empty"),
        ({"threat": "dynamics"}, "mass, payload, friction, damping, motor or a keyword"),
        ({"ranges": {"weight": (1, 2)}}, "cannot be made with weight=1.*mass, payload"),
        ({"ranges": {"damping": (1, 2)}}, "no effect"),
        ({"threat": "action", "eps": 2}, "fraction"),
        ({"eps": (1, 2), "body": "sled"}, "Only audit takes several"),
        ({"eps": 1, "body": "sled", "delay": 1}, "is for an attack by force"),
        (
            {"game_args": {"model": mujoco.MjModel.from_xml_string(XML)}, "ranges": {"mass": (1, 2)}},
            "share one MjModel",
        ),
    ],
)
def test_a_mistake_is_refused_with_what_there_is(keys, words):
    with pytest.raises(UserError, match=words):
        attack(**SLED | keys)


def test_eps_may_differ_for_each_entry_of_an_observation():
    seen = []
    keys = SLED | {"victim": lambda x: seen.append(x) or np.zeros((len(x), 1)), "methods": "random"}
    attack(**keys, eps={"1": 0.5}, out="found")
    listed = attack(**keys, eps=[0, 0.5])
    seen.clear()
    assert score(**{key: x for key, x in keys.items() if key != "methods"}, opponent="found")["eps"] == listed["eps"]
    position, speed = np.abs(np.concatenate(seen[-STEPS:])).max(axis=0)
    assert (position <= 0.01, speed) == (True, pytest.approx(0.5, abs=0.03))


def test_the_manuals_robot_falls_under_a_steady_push(cli, monkeypatch):
    pytest.importorskip("onnxruntime")
    if not (robots := ROOT.parent / "shared/data/robots").is_dir():
        pytest.skip("needs the robots' models and policies")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    Path("robots").symlink_to(robots)
    Path("go1.yaml").write_text((ROOT / "docs/robots.md").read_text().split("```yaml")[1].split("```")[0])
    status, output, _ = cli("attack with go1.yaml body=trunk eps=100 axes=xy methods=constant episodes=3 workers=0")
    assert (status, "wins 100.0%" in output, "pushes steadily" in output) == (0, True, True)


def test_a_games_own_force_neither_builds_the_push_up_nor_cancels_it_unseen(log):
    class Windy(Sled):
        def step(self, action):
            self.data.xfrc_applied[1, 1] = self.data.time
            return super().step(action)

    keys = SLED | {"game": Windy, "eps": 3, "body": "sled", "methods": "constant"}
    attack(**keys, axes="x")
    assert max(np.abs(forces[:, 0]).max() for forces, _, _ in log()) == 3
    with pytest.raises(UserError, match="writes xfrc_applied of sled along y"):
        attack(**keys)


def test_a_payload_is_not_multiplied_by_a_factor_on_the_mass(log):
    played({"ranges": {"payload:sled": (1, 1), "mass": (2, 2)}}, 1)
    assert log()[0][2][0] == pytest.approx(2 * MASS + 1)


def test_each_function_of_one_name_pushes_in_its_own_run_and_none_is_reused():
    keys = {"game": "CartPole-v1", "victim": lambda x: (x[:, 2] + x[:, 3] > 0).astype(int), "episodes": 4}
    keys |= {"game_args": {"max_episode_steps": 30}, "eps": 1, "axes": "x", "methods": "constant", "out": "out"}
    harmless = attack(**keys, apply_force=lambda env, force: None)
    harmful = attack(**keys, apply_force=lambda env, force: env.unwrapped.state.__setitem__(2, force[0]))
    assert [x["scores"]["adversary"]["victim_return"] for x in (harmless, harmful)] == [30, 1]


def test_a_keyword_of_a_game_without_mujoco_is_attacked_and_filmed():
    keys = {"game": own_games.push, "victim": "zero", "normal_opponent": "random", "episodes": 4}
    attack(**keys, ranges={"strength": (0.5, 2)}, methods="corners", out="found")
    assert video(**keys | FILM, opponent="found")["duration"] > 0
