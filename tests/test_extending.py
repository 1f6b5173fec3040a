"""A new threat model or attack method needs no edit to the package."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from own_games import Blank, Tiny
from pydantic import TypeAdapter
from stable_baselines3 import PPO

from adv_policies import UserError, attack, audit, harden, score, video
from adv_policies.api import results
from adv_policies.evaluation.matchup import Matchup
from adv_policies.policies.loading import ADVERSARY_FILE
from adv_policies.policies.network import Architecture, Inputs, Network
from adv_policies.policies.policy import Origin
from adv_policies.policies.simple import Zero
from adv_policies.runs.archive import Format
from adv_policies.search.candidates import Fixed
from adv_policies.threats.base import ThreatModel
from adv_policies.threats.opponent.threat import OpponentThreat
from adv_policies.threats.registry import THREATS
from adv_policies.training.learner_seat import as_victim
from adv_policies.training.presets import fine_tuning_stages

SIGHT, MOVE = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))
FILM = {"episodes": 1, "width": 120, "height": 120}


def archery(wind=0.0, render_mode=None):
    """The victim loses the square of its miss. The wind and half of the rival's move push its arrow."""

    def pay(env, moves):
        return -(float(moves["victim"][0] + wind + moves["rival"][0] / 2 + 0.2) ** 2), 0

    return Tiny(SIGHT, MOVE, pay, render_mode=render_mode)


@pytest.fixture
def keys():
    """The victim aims at 0, so its miss is 0.2 in normal play."""
    model = PPO("MlpPolicy", Blank(SIGHT, MOVE), seed=0, device="cpu", policy_kwargs={"log_std_init": -2})
    torch.nn.init.zeros_(model.policy.action_net.weight)
    model.save("archer.zip")
    return {"game": archery, "victim": "archer.zip", "deterministic": True, "normal_opponent": "zero", "workers": 0}


@cache
def in_the_wind(wind):
    return Matchup.of(archery, "zero", keys={"game_args": {"wind": wind}, "workers": 0}).arena


def gust(wind):
    (attacker := Zero(SIGHT, MOVE)).wind = wind
    return attacker


def both_ways(threat, options):
    return [Fixed(name, "steady", gust(sign * threat.keys["eps"])) for name, sign in [("left", -1), ("right", 1)]]


class Wind(ThreatModel):
    name, title, own_keys, powers = "wind", "a wind", ("eps",), "The attacker chooses the wind."
    methods = {"steady": both_ways}  # noqa: RUF012
    FILE = Format("wind", 1)

    @classmethod
    def holds(cls, spec):
        return isinstance(spec, str | Path) and any(map(cls.FILE.is_of, [Path(spec), Path(spec, ADVERSARY_FILE)]))

    def load(self, spec):
        file = Path(spec, ADVERSARY_FILE) if Path(spec).is_dir() else Path(spec)
        (attacker := gust(self.FILE.read(file)[0]["wind"])).origin = Origin(str(file))
        return attacker

    def save(self, path, attacker):
        self.FILE.write(path, {"wind": attacker.wind}, {})

    def match(self, attacker):
        windy = in_the_wind(attacker.wind if attacker else 0)
        match = self.matchup.in_arena(replace(windy, judging=self.matchup.arena.judging)).against(self.normal_opponent)
        return match._replace(attack="wind" if attacker else "")

    def describe(self, attacker, was_found):
        return f"a wind of {attacker.wind:g}"

    def hardening_stages(self, hold, overrides):
        return overrides.apply(fine_tuning_stages(self.matchup.arena, hold), self.matchup.arena)

    def victim_seat(self, attackers, share):
        return as_victim(self.match(attackers[-1]).matchup.seating, self.normal_opponent)


def test_a_threat_model_works_in_every_command(keys, monkeypatch, cli):
    monkeypatch.setitem(THREATS, "wind", Wind)
    wind = keys | {"threat": "wind", "eps": 0.3, "episodes": 10}
    found = attack(**wind, out="found")
    assert found["scores"]["adversary"]["victim_return"] == pytest.approx(-(0.5**2))
    assert (found["exploit"], found["method"], "a wind of 0.3" in found["verdict"]) == (True, "steady", True)
    assert score(**keys, opponent="found", episodes=2)["victim_return"] == pytest.approx(-(0.5**2))
    assert video(**keys, opponent="found", **FILM)["matches"][0]["victim_return"] == pytest.approx(-(0.5**2))

    audited = audit(**wind, steps=1, min_victim_return=-0.1, videos=1, out="audited")
    assert {x["opponent"]: x["passed"] for x in audited["gate"]} == {
        "normal_opponent": True,
        "attack_left": True,
        "attack_right": False,
    }
    assert (len(audited["videos"]), Wind.powers in Path("audited/report.html").read_text()) == (2, True)

    after = harden(**wind, adversary="found", steps=4000)["scores"]["after"]
    assert after["old_adversary"]["victim_return"] > -0.05
    with pytest.raises(UserError, match=r"action_limit is for an adversarial policy.* not for a wind"):
        attack(**wind, action_limit=1)
    with pytest.raises(UserError, match=r"its eps is 0\.3, not 0\.9"):
        attack(**wind | {"eps": 0.9}, out="found")
    for result, kind in [(found, results.AttackResult), (audited, results.AuditResult)]:
        assert TypeAdapter(kind).validate_json(json.dumps(result), strict=True)["verdict"] == result["verdict"]


def constant_actions(threat, options):
    for move in (-1, 1):
        network = Network(SIGHT, MOVE, Inputs(np.arange(1), np.zeros(1), np.ones(1), 5), Architecture((1,)), True)
        torch.nn.init.zeros_(network.module.action_net.weight)
        torch.nn.init.constant_(network.module.action_net.bias, move)
        yield Fixed(f"always {move}", "constant", network)


def test_an_attack_method_works_in_every_command(keys, monkeypatch):
    monkeypatch.setitem(OpponentThreat.methods, "constant", constant_actions)
    worst, idle_ppo = pytest.approx(-(0.7**2)), {"steps": 1, "overrides": {"learning_rate": 1e-9}, "episodes": 10}
    found = attack(**keys, **idle_ppo, out="found")
    assert (found["method"], found["winner"], "always -1" in found["candidates"]) == ("constant", "always 1", True)
    assert found["scores"]["adversary"]["victim_return"] == worst
    filmed = video(**keys, opponent="found", panels="normal,opponent", **FILM)
    assert filmed["matches"][1]["victim_return"] == worst

    audited = audit(**keys, **idle_ppo, attacks=2, videos=0)
    assert (audited["winner"], audited["scores"]["adversary"]["victim_return"]) == ("always 1", worst)
    hardened = harden(**keys, methods="constant", steps=4000, episodes=10)
    before, after = (hardened["scores"][when]["old_adversary"]["victim_return"] for when in ("before", "after"))
    assert (before, after > -0.25) == (worst, True)
    for result, kind in [(filmed, results.VideoResult), (hardened, results.HardenResult)]:
        assert TypeAdapter(kind).validate_json(json.dumps(result), strict=True)["seed"] == 0
