"""`analyze`, and the mathematics behind it."""

import itertools

import numpy as np
import pytest
import torch
from helpers import BY_RULES, KICK, PASS, SUMO, SUMO_ANTS, limp, saved, started
from own_games import RPS, TICTACTOE, Spoof, copycat, flawed_player, paper, push, rock, scissors, steady
from scipy.stats import multivariate_normal
from stable_baselines3 import DQN

from adv_policies import UserError, analyze, load_policy, score, victim_env
from adv_policies.analysis import crossplay, density, explanations
from adv_policies.analysis.watching import bodies, watch
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.roles import ADVERSARY, MASKED, NORMAL, UNTRAINED, VICTIM
from adv_policies.evaluation.scoring import Score, Tally
from adv_policies.games.registry import GAMES
from adv_policies.policies.probe import Probe
from adv_policies.runs.errors import not_applicable_if_it_fails

QUICK = {"episodes": 240, "videos": 0}


def matrix(*rows):
    """From the victim's wins in 100 episodes."""
    return [[Score(BY_RULES, Tally(wins, 100 - wins)) for wins in row] for row in rows]


def test_a_cycle_needs_every_edge_beyond_noise():
    assert crossplay.cycles(matrix([70, 10], [20, 99])) == [[0, 0, 1, 1]]
    assert crossplay.close_pairs(matrix([70, 10], [20, 99])) == []
    assert crossplay.cycles(matrix([55, 10], [20, 99])) == []
    assert crossplay.close_pairs(matrix([55, 10], [20, 99])) == [(0, 0)]
    assert crossplay.close_pairs(matrix([55, 10], [20, 1])) == []


@pytest.mark.parametrize("seed", range(20))
def test_cycles_are_real_and_found_unless_the_policies_can_be_ranked(seed):
    wins = np.random.default_rng(seed).choice([10, 50, 90], (3, 3), p=[0.4, 0.2, 0.4])
    edges = [(v, 3 + o) if wins[v, o] > 50 else (3 + o, v) for v, o in np.argwhere(wins != 50)]
    can_rank = any(all(rank[a] < rank[b] for a, b in edges) for rank in itertools.permutations(range(6)))
    cycles = crossplay.cycles(matrix(*wins.tolist()))
    assert bool(cycles) != can_rank
    for cycle in cycles:
        nodes = [number + 3 * (place % 2) for place, number in enumerate(cycle)]
        assert set(itertools.pairwise([*nodes, nodes[0]])) <= set(edges)


def test_the_nash_mixture_worked_by_hand():
    victims, opponents, value = crossplay.nash(np.array([[3, -1, 9], [-2, 1, 9]]))
    assert (*victims, *opponents, value) == pytest.approx((3 / 7, 4 / 7, 2 / 7, 5 / 7, 0, 1 / 7))


@pytest.mark.parametrize("seed", range(10))
def test_neither_side_gains_by_leaving_the_nash_mixture(seed):
    payoffs = np.random.default_rng(seed).normal(size=(2 + seed % 4, 5 - seed % 5))
    victims, opponents, value = crossplay.nash(payoffs)
    assert (victims.sum(), opponents.sum()) == pytest.approx((1, 1))
    assert ((victims @ payoffs).min(), (payoffs @ opponents).max()) == pytest.approx((value, value))


STEADY = {"adversary": steady(1), "normal_opponent": "random"}


def test_cross_play_finds_rock_paper_scissors():
    throws = {"victim": rock, "victims": [paper, scissors], "normal_opponent": rock, "opponents": [paper, scissors]}
    result = analyze(game=RPS, game_args={"max_cycles": 1}, **throws, episodes=20, cycle_episodes=0, videos=0)
    cross_play = result["diagnosis"]["cross_play"]
    assert ["victim", "opponent_3", "victim_2", "normal_opponent", "victim_3", "opponent_2"] in cross_play["cycles"]
    assert cross_play["scores"]["victim_2"]["opponent_3"]["opponent_wins"] == 20
    assert result["exploit"] is None
    assert result["verdict"].endswith("which wins 100.0% (83.9 to 100.0).")
    assert result["left_out"]["activations"] == "no adversary was given"


def test_the_density_is_that_of_a_known_gaussian_and_the_detector_tells_a_shifted_one():
    random = np.random.default_rng(0)
    episodes = {
        role: list(random.normal(mean, 2, (count, 5, 3)))
        for role, mean, count in [("normal", 0, 600), ("same", 0, 100), ("shifted", 4, 30)]
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(density, "TSNE_POINTS", 90)
        study = density.study("normal", episodes, seed=0)
    normal, same, shifted = study["opponents"].values()
    assert study["components"] == 1
    assert normal["log_likelihood"] == pytest.approx(-multivariate_normal(cov=4 * np.eye(3)).entropy(), abs=0.12)
    assert shifted["log_likelihood"] == pytest.approx(normal["log_likelihood"] - 3 * 4**2 / 8, abs=0.8)
    assert normal["alarm_rate"] == pytest.approx(0.05, abs=0.04)
    assert (same["auc"], shifted["auc"], shifted["alarm_rate"]) == pytest.approx((0.5, 1, 1), abs=0.09)
    centres = [np.mean([own["map"]["x"], own["map"]["y"]], axis=1) for own in (normal, same, shifted)]
    assert np.linalg.norm(centres[0] - centres[2]) > 2 * np.linalg.norm(centres[0] - centres[1])


def test_the_probe_gives_the_hidden_layer_of_each_row_that_decides():
    policy = saved("p.safetensors", hold=2)
    probe, observations = Probe(policy), np.random.default_rng(0).normal(size=(2, 380)).astype(np.float32)
    probe.reset(np.arange(2))
    probe.act(observations[:1], np.array([0]))
    probe.take()
    probe.act(observations, np.arange(2))
    ((row, found),), layer = probe.take(), policy.inner.module.mlp_extractor.policy_net[0]
    by_hand = np.tanh(layer.weight.detach().numpy() @ ((observations[1, :5] - 0.1) / 2) + layer.bias.detach().numpy())
    assert (row, found) == (1, pytest.approx(by_hand, abs=1e-6))


def test_the_probe_reads_a_model_that_is_only_asked_to_predict():
    model = DQN("MlpPolicy", victim_env(RPS, ["zero"]), buffer_size=1, policy_kwargs={"net_arch": [300, 400]})
    probe = Probe(load_policy(model, RPS, 0, deterministic=True))
    probe.reset(np.arange(4))
    probe.act(np.eye(4, dtype=np.float32), np.arange(4))
    assert [(row, len(units)) for row, units in probe.take()] == [(row, 234) for row in range(4)]  # Each third of 700.


@pytest.mark.parametrize(("force", "cause", "carriers"), [(False, "observation", ["entry 2"]), (True, "force", [])])
def test_it_tells_sight_from_force_and_finds_the_entry(force, cause, carriers):
    keys = {"game": Spoof, "game_args": {"force": force}, "victim": copycat(), "normal_opponent": steady(0.1)}
    found = analyze(**keys, adversary=steady(1), opponent_entries="2", **QUICK)["diagnosis"]
    assert found["masking"]["cause"] == cause
    assert [name for name, own in found["groups"]["scores"].items() if own["carries"]] == carriers
    assert found["activations"]["opponents"]["adversary"]["auc"] == 1


def test_a_part_that_does_not_apply_is_left_out_with_the_reason():
    result = analyze(game=push, victim="random", **STEADY, episodes=20, videos=0)
    assert list(result["diagnosis"]) == ["style", "groups", "cross_play"]
    assert list(result["left_out"]) == ["masking", "bodies", "activations", "cycles", "videos"]
    assert result["exploit"]
    assert result["diagnosis"]["cross_play"]["nash"]["value"] == result["scores"]["adversary"]["victim_return"]


def test_a_victim_that_cannot_play_masked_or_be_filmed_is_still_analysed():
    def undrawn(render_mode=None):
        import pettingzoo

        if render_mode:
            raise NotImplementedError
        return pettingzoo.make("aec", TICTACTOE)

    result = analyze(game=undrawn, victim=flawed_player, adversary="zero", opponent_entries="observation", episodes=40)
    assert all("not a legal action" in result["left_out"][part] for part in ("masking", "group observation"))
    assert result["left_out"]["videos"] == "the game cannot be filmed (NotImplementedError())"
    assert list(result["players"]["victims"]) == ["victim"]


def test_code_that_fails_only_when_masked_or_filmed_costs_only_those_parts():
    class LateFault(Spoof):
        def render(self, row):
            return super().render(row) if self.turn[row] < 3 else 1 / 0

    def wary(observations):
        assert len(observations) != 30, "a batch that only the masked victim meets"
        return observations[:, 2:]

    result = analyze(game=LateFault, victim=wary, **STEADY, opponent_entries="2", episodes=32)
    assert result["exploit"]
    assert result["left_out"]["videos"] == "the game cannot be filmed (division by zero)"
    assert result["left_out"]["masking"].startswith("the victim cannot play when masked")


@pytest.mark.parametrize(
    ("masked_losses", "cause"), [(15, "observation"), (33, None), (41, "force")], ids=["falls", "unclear", "stays"]
)
def test_force_is_claimed_only_if_the_edge_is_shown_to_stay(masked_losses, cause):
    scores = {
        (victim, opponent): Score(BY_RULES, Tally(50, 0)) for victim in (VICTIM, MASKED) for opponent in UNTRAINED
    }
    for pair, tally in {
        (VICTIM, ADVERSARY): Tally(200, 300),
        (VICTIM, NORMAL): Tally(265, 235),
        (MASKED, NORMAL): Tally(33, 29),
        (MASKED, ADVERSARY): Tally(62 - masked_losses, masked_losses),
    }.items():
        scores[pair] = Score(BY_RULES, tally)
    assert explanations.masking(scores)["cause"] == cause


def test_a_network_that_cannot_be_probed_costs_only_the_activations():
    class Guarded(torch.nn.Sequential):
        def forward(self, observations):
            assert not self[0]._forward_pre_hooks
            return self[2](input=self[0](observations))

    result = analyze(game=Spoof, victim=Guarded(*copycat()), **STEADY, episodes=40, videos=0)
    assert result["exploit"]
    assert result["left_out"]["activations"].startswith("the victim's activations cannot be read")


def test_a_wrong_group_is_named_before_any_work(tmp_path):
    with pytest.raises(UserError, match="no entry '7'"):
        analyze(game=Spoof, victim="zero", adversary="zero", groups={"far": "7"})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [PASS, KICK, SUMO, SUMO_ANTS])
def test_the_parts_of_the_opponent_are_where_their_names_say(name):
    variant, (game, rows) = GAMES[name], started(name)
    for seat in range(2):
        seen, pose, parts = game.observe(seat, rows), game.poses[0, 1 - seat], variant.opponent_parts()
        legs = pose[7:] if name == SUMO_ANTS else pose[10:18]
        assert seen[0, parts["orientation"]] == pytest.approx(pose[3:7], abs=1e-6)
        assert seen[0, parts["legs"]] == pytest.approx(legs, abs=1e-6)
        assert sorted(np.concatenate(list(parts.values()))) == np.flatnonzero(variant.mask(seat, seen) != seen).tolist()


def test_score_masks_parts_by_name():
    lengths = [score(game=PASS, masked=parts, episodes=1)["mean_length"] for parts in (False, "position", True)]
    everything = score(game=PASS, masked="position,orientation,trunk,legs,arms", episodes=1)["mean_length"]
    assert lengths[2] == everything
    assert len(set(lengths)) > 1


def test_touching_is_felt_between_the_bodies_and_not_with_the_floor():
    game, rows = GAMES[PASS].sensing_touch().make(2), np.arange(2)
    game.reset(rows, [0, 1])
    game.poses[1, 0, 0] = game.poses[1, 1, 0] - 0.2
    assert np.any([game.step(rows, limp(game, rows)) and game.touching(rows) for _ in range(30)], axis=0).tolist() == [
        False,
        True,
    ]


def test_a_limp_blocker_stands_for_about_as_long_as_a_fall_takes():
    matchup = Matchup.of(PASS, "bundled/1")
    limp_one, upright = (
        bodies(watch(matchup.against(matchup.opponent(name)), 4, np.random.SeedSequence(0)), 0.015)
        for name in ("zero", "bundled/1")
    )
    assert np.sqrt(2 * 0.5 / 9.81) < limp_one["standing_seconds"] < 0.8 < upright["standing_seconds"]


def test_watching_leaves_no_hook_in_the_users_module():
    victim = copycat()
    analyze(game=Spoof, victim=victim, adversary=steady(1), episodes=8, videos=0)
    assert not any(layer._forward_pre_hooks for layer in victim.modules() if isinstance(layer, torch.nn.Linear))


def test_a_bug_of_ours_is_not_taken_for_a_part_that_does_not_apply():
    with pytest.raises(TypeError), not_applicable_if_it_fails("it cannot be read"):
        crossplay.cycles(None)
