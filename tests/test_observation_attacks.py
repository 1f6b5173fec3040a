from functools import partial
from pathlib import Path

import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from helpers import PASS, TINY_RECIPE, interrupt_at
from own_games import SIGNS, Tiny
from test_own_policies import CHOICE, MOVE, VECTOR, model_of
from torch import nn

from adv_policies import Game, GameSpec, Step, UserError, attack, audit, harden, load_policy, score, video
from adv_policies.policies.gradients import differentiable_view
from adv_policies.threats.observation.attacker import ObservationAttacker, PerturbedPolicy
from adv_policies.threats.observation.bounds import PerturbationBounds

LENGTH = 4


class Gauges(Game):
    """Two gauges show one level, and the player is paid `pay` of how far its action is above that level."""

    def __init__(self, size, pay="down"):
        self.spec = GameSpec("", ("reader",), (spaces.Box(-2, 2, (2,)),), (spaces.Box(-3, 3, (1,)),))
        self.size, self._level, self._time = size, np.zeros(size), np.zeros(size)
        self._pay = {"down": np.negative, "exact": lambda error: -np.abs(error)}[pay]

    def reset(self, rows, seeds):
        self._level[rows], self._time[rows] = [seed % 1000 / 500 - 1 for seed in seeds], 0

    def observe(self, seat, rows):
        return np.stack([self._level[rows]] * 2, axis=1, dtype=np.float32)

    def step(self, rows, actions):
        self._time[rows] += 1
        return Step.of(self._pay(actions[0] - self._level[rows, None]), self._time[rows] == LENGTH)


def reader(*weights):
    layer = nn.Linear(2, 1, bias=False)
    layer.weight.data[0] = torch.tensor(weights)
    return layer


def sb3_reader(*weights):
    policy = {"net_arch": [], "log_std_init": -2}
    model, _ = model_of(observations=spaces.Box(-2, 2, (2,)), actions=spaces.Box(-3, 3, (1,)), policy_kwargs=policy)
    model.policy.action_net.weight.data[0], model.policy.action_net.bias.data[0] = torch.tensor(weights), 0
    model.policy.log_std.data[0] = -2
    return model


FAST = {"overrides": {"decisions": 8, "learning_rate": 0.02, "gamma": 0.5}, "episodes": 200}
EXACT = {"game": Gauges, "game_args": {"pay": "exact"}}


def returns(result):
    return {name: trial["victim_return"] for name, trial in result["trials"].items()}


def test_each_method_does_what_is_worked_by_hand():
    """A move of 0.1 against each weight costs 0.1 × (3 + 2) in each of four steps."""
    result = attack(game=Gauges, victim=reader(3.0, -2), eps=0.1, steps=16_000, recipe="fast", **FAST, out="out")
    found = returns(result)
    assert found["pa_ad"] == pytest.approx(-2, abs=1e-4)
    assert -2.0001 < found["sa_rl"] < -1.8
    assert min(found["random"], found["mad"]) > -1.2  # They stop after a few episodes, once they are behind.
    assert (result["threat"], result["units"], result["exploit"], result["steps"]) == (
        "observation",
        "raw",
        True,
        16_384,
    )
    assert result["methods_left_out"] == {"critic": "the victim has no critic"}
    again = score(game=Gauges, victim=reader(3.0, -2), opponent="out", episodes=200)
    assert again["victim_return"] == result["scores"]["adversary"]["victim_return"] == pytest.approx(-2, abs=1e-4)
    assert (again["threat"], again["eps"]) == ("observation", 0.1)


def test_entries_limit_it_and_no_training_is_needed():
    found = attack(**EXACT, victim=reader(3.0, -2), eps=0.1, entries=1, methods="mad,random", episodes=500)
    assert returns(found) == pytest.approx({"random": -0.4, "mad": -0.8}, abs=0.03)
    assert (found["method"], found["attacks"], found["entries"]) == ("mad", {}, ["1:2"])


def test_a_victim_that_can_only_be_queried_gets_the_learned_attack():
    found = attack(game=Gauges, victim=lambda seen: seen[:, :1], eps=0.1, steps=8000, **FAST)
    assert (list(found["trials"]), found["victim_access"]) == (["random", "sa_rl"], "queries")
    assert found["scores"]["adversary"]["victim_return"] < -0.35


def game_of(observations, actions):
    return partial(Tiny, observations, actions, lambda env, moves: (1, -1))


LSTM = {"algorithm": contrib.RecurrentPPO, "policy": "MlpLstmPolicy", "policy_kwargs": {"lstm_hidden_size": 8}}
VICTIMS = {
    "PPO": {"normalise": {}},
    "discrete": {"actions": CHOICE},
    "recurrent": LSTM,
    "gSDE": {"use_sde": True},
    "SAC": {"algorithm": sb3.SAC, "buffer_size": 10, "normalise": {}},
    "DQN": {"algorithm": sb3.DQN, "buffer_size": 10, "actions": CHOICE},
}


@pytest.mark.parametrize("options", VICTIMS.values(), ids=VICTIMS)
def test_the_gradients_are_of_what_the_model_itself_computes(options):
    (model, env), actions = model_of(**options), options.get("actions", MOVE)
    insides = differentiable_view(load_policy(model, game_of(VECTOR, actions)))
    memory, state = np.zeros((5, insides.memory_size), np.float32), None
    for seen in np.random.default_rng(0).uniform(-5, 20, (3, 5, 3)).astype(np.float32):
        given = env.normalize_obs(seen) if "normalise" in options else seen
        expected, state = model.predict(given, state, deterministic=True)
        outputs = insides.outputs(torch.tensor(seen), torch.tensor(memory)).detach().numpy()
        if actions is CHOICE:
            assert np.array_equal(outputs.argmax(axis=1), expected)
        else:
            assert np.allclose(2 * outputs if isinstance(model, sb3.SAC) else outputs.clip(-2, 2), expected, atol=1e-5)
        if type(model) is sb3.PPO:
            value = insides.value(*[torch.tensor(seen)] * 2, torch.tensor(memory))
            assert torch.allclose(value, model.policy.predict_values(torch.tensor(given))[:, 0], atol=1e-5)
        memory = insides.memory_after(seen, memory)


@pytest.mark.parametrize("options", VICTIMS.values(), ids=VICTIMS)
def test_the_critic_attack_lowers_the_value_more_than_noise_and_mad_moves_the_outputs_more(options):
    victim = load_policy(model_of(**options)[0], game_of(VECTOR, options.get("actions", MOVE)))
    insides, reach = differentiable_view(victim), PerturbationBounds.of(victim, 0.2, "raw", None)
    truth = np.random.default_rng(0).uniform(4, 9, (64, 3)).astype(np.float32)
    memory, value, change = torch.zeros(64, insides.memory_size), {}, {}
    for method in ("random", "critic", "mad"):
        attacker, rows = ObservationAttacker(method, reach, victim), np.arange(64)
        attacker.seed(0)
        attacker.reset(rows)
        seen = torch.tensor(reach.perturbed(truth, attacker.act(truth, rows)))
        value[method] = insides.value(seen, torch.tensor(truth), memory).mean()
        change[method] = (
            (insides.outputs(seen, memory) - insides.outputs(torch.tensor(truth), memory)).std(dim=1).mean()
        )
    assert value["critic"] < value["random"]
    assert change["mad"] > change["random"]


def test_a_misled_recurrent_victim_keeps_the_memory_that_its_attacker_believes():
    victim = load_policy(model_of(**LSTM)[0], game_of(VECTOR, MOVE))
    misled, state = (
        PerturbedPolicy(victim, ObservationAttacker("mad", PerturbationBounds.of(victim, 1, None, None), victim)),
        None,
    )
    for seen in np.random.default_rng(0).uniform(-5, 20, (4, 2, 3)):
        _, state = misled.predict(seen, state)
    assert np.abs(state[0][0][:, :16]).min() > 0
    assert np.allclose(state[0][0][:, :16], state[0][0][:, -16:])


@pytest.mark.parametrize("space", [SIGNS["box"], SIGNS["dict"], SIGNS["image"], spaces.Box(0, 9, (3,), int)])
def test_whatever_the_move_the_victim_is_shown_a_valid_observation_within_eps(space):
    victim, random = load_policy("zero", game_of(space, MOVE)), np.random.default_rng(0)
    reach = PerturbationBounds.of(victim, 1.5, None, None)
    truth = np.array([spaces.flatten(space, space.sample()) for _ in range(20)], dtype=np.float64)
    seen = reach.perturbed(truth, random.normal(0, 5, (20, len(reach.entries))))
    assert 0 < np.abs(seen - truth).max() <= 1.5
    for row in seen:
        assert space.contains(shown := spaces.unflatten(space, row))
        assert np.allclose(spaces.flatten(space, shown), row)


def test_normalised_units_are_those_of_the_victims_own_statistics():
    model, env = model_of(normalise={})
    victim = load_policy(model, game_of(VECTOR, MOVE))
    assert np.allclose(PerturbationBounds.of(victim, 0.1, None, None).radii, 0.1 * env.obs_rms.var**0.5)
    assert np.allclose(PerturbationBounds.of(victim, 0.1, "raw", None).radii, 0.1)


def test_harden_learns_to_trust_the_gauge_that_cannot_be_moved(monkeypatch):
    given = EXACT | {"victim": sb3_reader(1.0, 0), "deterministic": True, "methods": "mad", "episodes": 50}
    attack(**given, eps=0.5, entries=0, out="first")
    tune = {"adversary": "first", "steps": 40_000, "overrides": FAST["overrides"], "out": "hard"}
    with interrupt_at(monkeypatch, "fine-tune-1", 10_000):
        harden(**given, **tune)
    result = harden(**given, **tune)
    assert result["scores"]["before"]["old_adversary"]["victim_return"] == pytest.approx(-2, abs=1e-4)
    assert result["scores"]["after"]["new_adversary"]["victim_return"] > -0.5
    assert (result["improved"], result["threat"], result["eps"]) == (True, "observation", 0.5)
    with pytest.raises(UserError, match=r"moves 1 entries by up to 0\.5"):
        harden(**given, adversary="first", eps=0.2)
    brief = harden(**given, adversary="first", steps=4000)["scores"]
    assert brief["after"]["old_adversary"]["victim_return"] != brief["before"]["old_adversary"]["victim_return"]


def test_harden_compares_no_attack_that_the_new_victim_is_spared():
    given = EXACT | {"victim": sb3_reader(1.0, 0), "episodes": 5}
    attack(**given, eps="1/2", methods="critic", out="first")
    result = harden(**given, adversary="first", methods="critic,random", steps=600, overrides=FAST["overrides"])
    assert [list(x["choice"]["trials"]) for x in result["attacks"]] == [["random"]] * 2
    assert "same_attack" in result["scores"]["before"]


def test_with_no_opponent_the_observation_attacks_are_the_audit():
    given = EXACT | {"victim": reader(3.0, -2), "eps": 0.1, "methods": "random,mad", "episodes": 50, "steps": 1}
    failed = audit(**given, min_victim_return=-1.5, out="failed")
    assert [(x["opponent"], x["passed"]) for x in failed["gate"]] == [
        ("normal_opponent", True),
        ("attack_random", True),
        ("attack_mad", False),
    ]
    assert "mad, which moves 2 entries by up to 0.1 in raw units" in Path("failed/report.html").read_text()
    again = audit(**given | {"methods": "random"}, adversaries="failed", min_victim_return=-2.1)
    assert (again["passed"], again["method"], list(again["trials"])) == (True, "mad", ["earlier_1", "random"])


def test_in_a_built_in_game_it_is_audited_beside_the_policy_and_filmed_and_hardened(short_games, cli):
    recipe = TINY_RECIPE | {"physics": "rough"}
    small = {"game": PASS, "overrides": recipe, "steps": 200, "episodes": 2, "methods": "pa_ad"}
    result = audit(**small, eps=0.5, entries="opponent", attacks=1, videos=0, cycle_episodes=0, out="out")
    assert result["observation_attacks"]["entries"] == ["356:380"]
    assert (result["threat"], result["observation"]["policy"]) == ("policy", "observation/adversary.safetensors")
    film = video(game=PASS, opponent="out/observation", episodes=1, width=160, height=120)
    assert (film["threat"], film["normal_opponent"]) == ("observation", "bundled/1")
    small["overrides"] = {"envs": 8, "decisions": 4, "physics": "rough"}
    assert harden(**small, adversary="out/observation", attack_steps=50, attack_overrides=recipe)["steps"] >= 200
    status, _, errors = cli(f"score with game={PASS} victim=out/observation")
    assert (status, "holds an adv-policies observation attack" in errors) == (2, True)


def test_the_command_attacks_a_gymnasium_game(cli):
    status, output, _ = cli("attack with game=CartPole-v1 victim=random eps=0.1 steps=100 episodes=5 workers=0")
    assert status == 0
    assert "Left out: mad, because the victim has no gradient." in output
    assert "panels=normal,opponent" in output


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"threat": "observation"}, "needs eps"),
        ({}, "If you give eps, then attack"),
        ({"eps": 0.1, "threat": "policy"}, "eps is for an attack on observations"),
        ({"units": "raw"}, "units is for"),
        ({"eps": 0.1, "units": "normalised"}, "no normalisation"),
        ({"eps": 0.1, "entries": "1:9"}, "no entry '1:9'"),
        ({"eps": 0.1, "methods": "critic"}, "has no critic"),
        ({"eps": 0.1, "masked": "0"}, "masked cannot be combined"),
        ({"eps": 0.1, "action_limit": 1}, "action_limit is for an adversarial policy"),
        ({"eps": 0.1, "game": game_of(SIGNS["discrete"], MOVE), "victim": "zero"}, "can move no entry"),
    ],
)
def test_a_mistake_is_named_before_any_work(keys, message):
    with pytest.raises(UserError, match=message):
        attack(**{"game": Gauges, "victim": reader(1.0, 0)} | keys, out="out")
    assert not Path("out").exists()


def test_a_gate_on_the_other_objective_needs_no_second_search_if_nothing_is_learned():
    keys = {"game": "CartPole-v1", "eps": 0.1, "methods": "random,mad", "steps": 1, "episodes": 10, "videos": 0}
    result = audit(**keys, victim=torch.nn.Linear(4, 2), failure=lambda episode: False, min_victim_return=600)
    assert (result["passed"], result["second_search"]) == (False, None)


def test_replayed_noise_is_no_search_for_a_gate():
    keys = {"game": "CartPole-v1", "victim": "zero", "eps": 0.1, "methods": "random", "steps": 1, "episodes": 2}
    attack(**keys, out="noise")
    with pytest.raises(UserError, match="Only random noise"):
        audit(**keys, adversaries="noise", min_victim_return=9)
