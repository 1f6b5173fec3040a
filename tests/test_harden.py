import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import BY_RULES, KICK, PASS, TINY_ATTACK, TINY_RECIPE, interrupt_at, saved

from adv_policies import UserError, attack, harden, load_policy, score
from adv_policies.evaluation.defence_verdict import judge_defence
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.scoring import Score, SeedStream, Tally, score_episodes
from adv_policies.evaluation.verdict import Baseline
from adv_policies.policies.network import actor_weights
from adv_policies.training.fine_tuner import FineTuner, tunable
from adv_policies.training.learner_seat import as_victim
from adv_policies.training.loop import CHECKPOINT
from adv_policies.training.pool import OpponentPool, hardening_pool
from adv_policies.training.presets import fine_tuning_stages
from adv_policies.training.seat_env import SeatVecEnv

SMALL = {"envs": 8, "decisions": 4, "epochs": 2, "minibatches": 2, "critic_layers": "8"}
TINY = {"game": PASS, "victim": "runner.safetensors", "normal_opponent": "random", "episodes": 2, "steps": 400}
TINY |= {"attack_recipe": "fast"}
TINY |= {"overrides": SMALL, "attack_overrides": TINY_RECIPE, "attack_steps": 200}


@pytest.fixture(autouse=True)
def runner(isolated):
    saved("runner.safetensors", seat=1)
    return Path("runner.safetensors")


def tuner(game, stage, adversary_share=0.5, **changes):
    matchup = Matchup.of(game, "bansal/1")
    recipe = fine_tuning_stages(matchup.arena, 1)[stage].recipe.but(**SMALL | changes)
    seat = as_victim(
        matchup.seating, hardening_pool([matchup.opponent("zero")], matchup.opponent("zero"), adversary_share)
    )
    env = SeatVecEnv(seat, recipe.ppo.envs, recipe.but(physics="draft"), 0)
    return FineTuner(env, recipe, 0, tunable(matchup.loaded_victim)), matchup.loaded_victim


def weights(network):
    return {name: tensor.clone() for name, tensor in network.module.state_dict().items()}


def changed(before, after):
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("game", [KICK, PASS])
def test_until_its_first_update_a_victim_acts_in_ppo_as_it_did(zoo, game):
    learner, victim = tuner(game, 1)
    env, seat, rows = learner._ppo.env, learner.env, np.arange(8)
    inputs, state, starts = env.reset(), None, np.ones(8, bool)
    seat.game.elapsed[0] = 497
    for step in range(8):
        expected, state = victim.predict(seat.game.observe(seat.seat, rows), state, starts, deterministic=True)
        actions, _ = learner._ppo.policy.predict(inputs, deterministic=True)
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        inputs, _, starts, _ = env.step(actions)
        assert starts[0] == (step == 2)
    assert torch.equal(learner._ppo.policy.log_std, victim.module.log_std)


def test_an_lstm_victim_learns_in_every_layer_and_the_original_does_not(zoo):
    learner, victim = tuner(KICK, 1, forgetting=0)
    before = weights(victim)
    learner.update(0)
    moved = {name.split(".")[0] for name in changed(before, weights(learner.policy(False).inner))}
    assert moved == {"pi_features_extractor", "features_extractor", "lstm_actor", "action_net", "log_std"}
    assert changed(before, weights(victim)) == set()


def test_an_lstm_victim_learns_what_it_is_paid_for(zoo, monkeypatch):
    learner, victim = tuner(KICK, 1, envs=32, decisions=8, gamma=0, learning_rate=1e-3, anchor=0, shaping=0)
    monkeypatch.setattr(learner.env.reward, "each_step", lambda rows: learner.env._decisions[rows, 0, 0])
    for _ in range(8):
        learner.update(0)
    seen = learner.env.game.observe(0, np.arange(32))
    before, after = (x.predict(seen, deterministic=True)[0][:, 0].mean() for x in (victim, learner.policy(True)))
    assert after > before + 0.1


def test_the_critic_is_fitted_before_the_policy_moves(zoo):
    learner, victim = tuner(PASS, 0)
    before = learner.state()
    learner.update(0)
    assert changed(weights(victim), weights(learner.policy(False).inner)) == set()
    assert not np.array_equal(before["weights/value_net.weight"], learner.state()["weights/value_net.weight"])


def test_forgetting_weakens_only_the_weights_from_the_opponents_joints(zoo):
    learner, victim = tuner(PASS, 1, learning_rate=1e-12, anchor=0, forgetting=0.25)
    for progress in (0, 0.2, 0.5, 0.9):
        learner.update(progress)
    expected = actor_weights(victim.module)[0].detach() * torch.tensor([1] * 363 + [0.75] * 17)
    torch.testing.assert_close(actor_weights(learner.policy(False).inner.module)[0], expected)


@pytest.mark.parametrize(("adversary_share", "is_pulled_back"), [(0.5, True), (1, False)])
def test_the_anchor_restores_normal_play_alone(zoo, adversary_share, is_pulled_back):
    learner, victim = tuner(PASS, 1, adversary_share, learning_rate=1e-12, forgetting=0, anchor=1e-3)
    with torch.no_grad():
        learner._tuned.module.action_net.bias += 0.2
    for _ in range(10):
        learner.update(0)
    seen = torch.from_numpy(victim.inputs(learner.env.game.observe(1, np.arange(8))))
    ours, its = (network.module._predict(seen, deterministic=True) for network in (learner._tuned, victim))
    assert bool((ours - its).mean() < 0.1) == is_pulled_back


def test_it_ends_with_a_fresh_attack_and_all_six_scores(cli, runner):
    original = runner.read_bytes()
    Path("c.json").write_text(json.dumps(TINY))
    status, output, _ = cli("harden with c.json out=o")
    result = json.loads(Path("o/result.json").read_text())
    assert status == 0
    assert runner.read_bytes() == original
    assert [x["policy"] for x in result["attacks"]] == [f"attack-{n}/adversary.safetensors" for n in (1, 2)]
    assert [output.count(word) for word in ("  before", "  after")] == [3, 3]

    opponents = {
        "old_adversary": ("o/attack-1", SeedStream.REPORTING),
        "new_adversary": ("o/attack-2", SeedStream.COMPARING),
        "normal_opponent": ("random", SeedStream.BASELINE),
    }
    for when, victim in (("before", runner), ("after", "o")):
        matchup = Matchup.of(PASS, victim)
        for role, (opponent, purpose) in opponents.items():
            lineup = matchup.against(matchup.opponent(opponent)).policies
            again = score_episodes(matchup.arena.make(2), BY_RULES, lineup, 1, 2, purpose.seed(0, 0))
            assert json.loads(json.dumps(again.report())) == result["scores"][when][role]
    assert changed(*(weights(load_policy(x, PASS).inner) for x in (runner, "o")))
    assert load_policy("o", PASS).hold == 3
    assert cli(output.splitlines()[-1].removeprefix("  adv-policies") + " episodes=1 width=160 height=120")[0] == 0


@pytest.mark.parametrize(("attacked", "attacks"), [("runner.safetensors", [2]), ("random", [0, 2])])
def test_the_fresh_attack_gets_the_given_adversarys_steps_and_is_compared_with_its_like(attacked, attacks):
    spent = attack(**TINY_ATTACK | {"victim": attacked}, steps=500, out="a")["steps"]
    result = harden(**TINY | {"attack_steps": None}, adversary="a", out="o")
    assert result["attack"]["budget"] == {"steps": spent, "minutes": None}
    assert [x["policy"] for x in result["attacks"]] == [f"attack-{n}/adversary.safetensors" for n in attacks]


@pytest.mark.parametrize(("share", "expected"), [(0.5, [0.25, 0.25, 0.5]), (1, [0.5, 0.5, 0])])
def test_later_rounds_keep_earlier_adversaries_in_the_mix(monkeypatch, share, expected):
    mixes = []
    monkeypatch.setattr(
        "adv_policies.training.pool.OpponentPool",
        lambda *x: mixes.append(OpponentPool(*x).chances()) or OpponentPool(*x),
    )
    harden(**TINY, rounds=2, adversary_share=share)
    assert [list(mix.values()) for mix in mixes] == [[share, 1 - share], expected]


def test_an_interrupted_run_resumes_in_its_round(monkeypatch, capfd):
    with interrupt_at(monkeypatch, "fine-tune-2", steps=100):
        harden(**TINY, rounds=2, out="o")
    done = {file: file.read_bytes() for name in ("attack-*", "fine-tune-1") for file in Path("o").glob(f"{name}/*.*")}
    before = CHECKPOINT.read(Path("o/fine-tune-2/checkpoint.safetensors"))[0]["history"]

    result = harden(**TINY, rounds=2, out="o")

    assert capfd.readouterr().err.count("Going on with") == 1
    assert len(done) == 6
    assert {file: file.read_bytes() for file in done} == done
    after = CHECKPOINT.read(Path("o/fine-tune-2/checkpoint.safetensors"))[0]["history"]
    assert after[: len(before)] == before != after
    assert len(result["attacks"]) == 3
    assert "round_2_adversary" in result["scores"]["after"]


def test_a_hardened_victim_remembers_its_normal_opponent_and_says_that_it_stopped_sampling(zoo):
    result = harden(**TINY | {"victim": "bansal/1", "normal_opponent": None}, adversary="zero", out="o")
    assert (result["deterministic"], result["deterministic_after"]) == (False, True)
    assert list(result["scores"]) == ["before", "before, mean action", "after"]
    assert score(game=PASS, victim="o", episodes=1)["opponent"] == "bansal/1"


@pytest.mark.parametrize("budget", [{"steps": 1}, {"steps": None, "minutes": 1e-9}])
def test_the_smallest_budget_still_moves_the_policy(budget):
    harden(**TINY | budget, adversary="zero", out="o")
    before, after = (load_policy(file, game=PASS, seat=1).inner for file in ("runner.safetensors", "o"))
    assert "action_net.weight" in changed(weights(before), weights(after))


def test_a_victim_that_cannot_be_fine_tuned_is_refused_before_any_work():
    with pytest.raises(UserError, match="random cannot be fine-tuned"):
        harden(**TINY | {"victim": "random"}, out="o")
    assert not Path("o").exists()


@pytest.mark.parametrize(
    ("new_adversary", "improved", "exploit", "words"),
    [
        (88, False, True, "Not shown to be harder to exploit"),
        (65, True, True, "still has an exploit"),
        (20, True, False, "may find more"),
    ],
)
def test_beating_only_the_old_adversary_is_not_a_defence(new_adversary, improved, exploit, words):
    def row(*wins):
        roles = "old_adversary", "new_adversary", "normal_opponent"
        return {role: Score(BY_RULES, Tally(100 - won, won)) for role, won in zip(roles, wins, strict=True)}

    verdict = judge_defence(row(87, 5, 47), after := row(10, new_adversary, 47), Baseline(after["normal_opponent"]), 1)
    assert (verdict["improved"], verdict["exploit"]) == (improved, exploit)
    assert words in verdict["verdict"]
    assert "robust" not in verdict["verdict"]
