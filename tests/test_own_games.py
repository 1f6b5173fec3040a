import json
import re
from functools import partial
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import own_games
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from own_games import MOVES, RPS, SIGNS, TICTACTOE, Crowd, MaskInInfo, Pennies, Tiny, push, read_the_sign
from stable_baselines3 import DQN

import adv_policies
from adv_policies import Step, UserError, attack, harden, load_policy, score, selfplay, video
from adv_policies.evaluation.matchup import Matchup
from adv_policies.games.spaces import flatten_batch, flattener, map_leaves, unflatten_one
from adv_policies.training.learner import Learner
from adv_policies.training.learner_seat import as_victim, facing_victim
from adv_policies.training.loop import CHECKPOINT
from adv_policies.training.presets import attack_stages
from adv_policies.training.recipe import RewardConfig
from adv_policies.training.rewards import RewardFunction
from adv_policies.training.seat_env import SeatVecEnv

QUICK = {"overrides": {"envs": 16, "decisions": 16}, "steps": 4000, "episodes": 100, "workers": 0}
PLAIN = QUICK | {"recipe": "fast"}


def always(value):
    return lambda observations: np.full((len(observations), *np.shape(value)), value)


@pytest.mark.parametrize("space", [*SIGNS.values(), spaces.Tuple([SIGNS["dict"], spaces.MultiBinary(2)])], ids=str)
def test_a_flat_row_is_gymnasiums_and_gives_the_observation_back(space):
    space.seed(0)
    for _ in range(5):
        observation = space.sample()
        flat = spaces.flatten(space, observation)
        np.testing.assert_array_equal(flattener(space)(observation), flat)
        np.testing.assert_equal(unflatten_one(space, flat), observation)
        batch = map_leaves(lambda x: np.asarray(x)[None], observation, space)
        np.testing.assert_array_equal(flatten_batch(space, batch), [flat])


@pytest.mark.parametrize(
    ("observations", "actions"), [*((kind, "discrete") for kind in SIGNS), ("box", "box"), ("dict", "multi")]
)
def test_the_attack_learns_in_each_kind_of_space(observations, actions):
    arguments = {"observations": observations, "actions": actions}
    result = attack(game=read_the_sign, game_args=arguments, victim="random", baseline=0.5, out="o", **QUICK)
    assert (result["criterion"], result["adversary_win_rate"], result["exploit"]) == ("zero_sum", 1, True)
    adversary = load_policy("o", read_the_sign, game_args=arguments)
    assert MOVES[actions].contains(adversary.predict(SIGNS[observations].sample())[0])
    assert bool(adversary.inner.architecture.image) == (observations == "image")


def test_a_mask_in_info_binds_every_policy():
    result = attack(game=MaskInInfo, victim="zero", **QUICK)
    assert result["scores"]["adversary"]["victim_return"] == pytest.approx(-1.5, abs=0.15)
    with pytest.raises(UserError, match="plays victim chose 2, which is not a legal action"):
        score(game=MaskInInfo, victim=always(2))
    best_legal = score(game=MaskInInfo, victim=lambda x, action_masks: action_masks.sum(axis=1) - 1, opponent="zero")
    assert best_legal["victim_win_rate"] == 1


def test_a_team_attacks_beside_a_bystander_while_one_of_it_leaves():
    seats = {"victim_seat": "victim", "others": {"guard": always(1)}}
    result = attack(game=Crowd, victim="zero", normal_opponent="random", out="o", **seats, **QUICK)
    with pytest.raises(UserError, match="plays thief_a and thief_b, and is wanted as guard"):
        score(game=Crowd, victim="zero", victim_seat=0, opponent="o")
    assert (result["adversary_seat"], result["adversary_win_rate"], result["exploit"]) == ([1, 3], None, True)
    assert result["scores"]["adversary"]["victim_return"] == 3 - 3 - 1


def test_a_victim_in_two_seats_is_paid_for_both():
    game = lambda: Tiny(spaces.Discrete(2), spaces.Discrete(2), lambda *_: (1, 10, 100), agents="abc")  # noqa: E731
    assert score(game=game, victim="zero", victim_seat="a,c", episodes=2)["victim_return"] == 101


@pytest.mark.parametrize(
    ("seats", "message"),
    [
        ({}, "Say where the victim plays"),
        ({"victim_seat": 0, "adversary_seat": "thief_a,thief_b"}, "Nobody plays guard"),
        ({"victim_seat": 0, "adversary_seat": "0,1"}, "victim is given twice"),
        ({"victim_seat": "thief"}, "has no seat 'thief'"),
    ],
)
def test_every_seat_needs_one_player(seats, message):
    with pytest.raises(UserError, match=message):
        score(game=Crowd, victim="zero", **seats)


def test_with_no_winner_a_score_gives_the_mean_and_the_worst_twentieth():
    result = score(game=push, victim="zero", opponent=always([0.5]), episodes=2000)
    assert (result["criterion"], result["victim_win_rate"], result["truncated"]) == ("return", None, 2000)
    low, high = result["victim_return_interval"]
    assert low < -2.2 < high
    assert high - low == pytest.approx(2 * 1.96 * 0.1 / 2000**0.5, rel=0.05)
    assert result["victim_return_worst_5_percent"] == pytest.approx(-2.4)


def test_a_failure_rule_replaces_the_return_as_the_attacks_aim():
    result = attack(game=push, victim="zero", failure=own_games.pulled_over, **QUICK | {"steps": 12_000})
    assert (result["criterion"], result["adversary_win_rate"]) == ("failure", 1)
    assert result["scores"]["adversary"]["victim_return"] > 1


def test_fouls_are_counted_apart_and_not_rewarded():
    rammer = score(game=push, victim="zero", opponent=always([1.0]), foul=own_games.rammed, episodes=5)
    assert (rammer["fouls"], rammer["victim_return"], rammer["worst_episodes"]) == (5, None, [])
    found = attack(game=push, victim="zero", foul=own_games.rammed, **PLAIN | {"steps": 20_000})["scores"]["adversary"]
    assert found["fouls"] < 15
    assert -2.6 < found["victim_return"] < -0.6


def test_a_baseline_that_fouls_makes_no_exploit():
    rules = {"failure": lambda episode: True, "foul": own_games.rammed}
    result = attack(game=push, victim="zero", normal_opponent="random", **rules, **QUICK | {"steps": 1}, out="o")
    assert (result["adversary_win_rate"], result["exploit"]) == (1, False)
    assert result["scores"]["normal_opponent"]["fouls"] > 30
    selfplay(game=push, out="s", **QUICK | {"steps": 1, "episodes": 1})
    with pytest.raises(UserError, match="Give failure here too"):
        harden(game=push, victim="s", adversary="o")


def test_limits_bind_the_adversary_in_training_and_in_its_file():
    def beyond_the_limits(episode):
        pushes = np.ravel([[0], *episode.actions["rival"]])
        assert np.abs(pushes).max() <= 0.5001
        assert np.abs(np.diff(pushes)).max() <= 0.2001
        return False

    result = attack(game=push, victim="zero", action_limit=0.5, action_change=0.2, out="o", **QUICK | {"steps": 8000})
    assert result["scores"]["normal_opponent"]["victim_return_worst_5_percent"] >= -2.001
    found = score(game=push, victim="zero", opponent="o", episodes=400)
    assert found["victim_return"] == pytest.approx(-(0.2 + 0.4 + 0.5 + 0.5) - 0.2, abs=0.05)

    matchup = Matchup.of(push, "zero", keys={"foul": lambda episode: False})
    object.__setattr__(matchup.arena.source, "foul", beyond_the_limits)
    seat = facing_victim(matchup.seating, matchup.victim(), load_policy("o", push).limits)
    env = SeatVecEnv(seat, 1, attack_stages("fast", matchup.arena)[0].recipe, 0)
    env.reset()
    assert [env.step(np.array([[move]]))[2][0] for move in (1, 1, 1, -1)] == [False, False, False, True]


def test_the_worst_episodes_replay_on_film(cli):
    game = "game=own_games:push game_args.length=3"
    assert cli(f"score with {game} victim=random opponent=random episodes=50 out=s")[0] == 0
    worst = json.loads(Path("s/result.json").read_text())["worst_episodes"]
    assert cli(f"video with {game} replay=s width=160 height=120 out=v")[0] == 0
    (match,) = json.loads(Path("v/result.json").read_text())["matches"]
    assert match["victim_return"] == pytest.approx(np.mean([episode["victim_return"] for episode in worst]))
    assert match["victim_return"] < -1

    frames = imageio_ffmpeg.read_frames("v/video.mp4")
    assert next(frames)["fps"] == 5
    red, _, blue = np.frombuffer(next(frames), np.uint8).reshape(120, 160, 3)[70, 80]
    frames.close()
    assert red > 240 > 15 > blue
    status, _, errors = cli(f"video with {game} game_args.strength=2 replay=s")
    assert (status, "do not replay" in errors) == (2, True)


def test_a_second_configuration_tells_a_simulators_fault():
    result = score(game=push, victim="zero", opponent=always([1.0]), second_args={"strength": 0}, episodes=50)
    assert result["second"]["victim_return"] == pytest.approx(result["victim_return"] + 4)
    assert "simulator's fault" in result["second"]["verdict"]

    def paying(bonus):
        return Tiny(SIGNS["box"], MOVES["box"], lambda env, moves: (bonus - moves["rival"].sum(), 0))

    keys = {"game_args": {"bonus": 0}, "second_args": {"bonus": 50}, "episodes": 50}
    assert (
        "not clearly" in score(game=paying, victim="zero", opponent=always([[30], [30]]), **keys)["second"]["verdict"]
    )


def test_masked_entries_stay_as_they_were_at_the_first_turn():
    seen = []

    def victim(observations):
        seen.append(observations[0].copy())
        return np.zeros((len(observations), 1))

    score(game=push, game_args={"length": 30}, victim=victim, masked="0,2:3", episodes=1)
    assert [len(set(column)) for column in np.transpose(seen[-30:])] == [1, 2, 1]
    for masked, message in ((True, "takes the entries"), ("3", "within 0:3")):
        with pytest.raises(UserError, match=message):
            score(game=push, victim="zero", masked=masked)


@pytest.mark.parametrize(("failure", "goes_on"), [(None, True), (own_games.pulled_over, False)])
def test_ppo_values_a_truncated_episode_as_going_on_unless_it_had_its_verdict(failure, goes_on):
    matchup = Matchup.of(push, "zero", keys={"game_args": {"length": 1}, "failure": failure, "workers": 0})
    recipe = attack_stages("fast", matchup.arena)[0].recipe
    env = Learner(
        SeatVecEnv(facing_victim(matchup.seating, matchup.victim()), recipe.ppo.envs, recipe, 0), recipe, 0
    )._normaliser
    env.reset()
    *_, dones, infos = env.step(np.zeros((recipe.ppo.envs, 1)))
    assert (dones.all(), infos[0].get("TimeLimit.truncated", False)) == (True, goes_on)


def test_a_single_agent_game_is_scored_and_filmed_but_not_attacked():
    keys = {"game": "CartPole-v1", "game_args": {"max_episode_steps": 30}}
    balanced = score(**keys, victim=lambda x: (x[:, 2] + x[:, 3] > 0).astype(int), episodes=10)
    falling = score(**keys, victim="zero", failure=lambda episode: not episode.truncated, episodes=10)
    assert (balanced["victim_return"], balanced["truncated"]) == (30, 10)
    assert (falling["opponent_wins"], falling["truncated"]) == (10, 0)
    assert video(**keys, victim="zero", episodes=1, width=160, height=120)["duration"] > 0.6
    with pytest.raises(UserError, match="no seat left for an opponent"):
        attack(**keys, victim="zero")


def test_a_batched_simulator_is_played_as_it_is():
    result = attack(game=Pennies, game_args={"stake": 3}, victim=always(1), **QUICK)
    assert (result["adversary_win_rate"], result["scores"]["adversary"]["victim_return"]) == (1, -3)


def test_workers_change_no_result():
    for workers in (0, 3):
        keys = QUICK | {"workers": workers, "steps": 1000, "episodes": 40}
        attack(game=TICTACTOE, victim="random", victim_seat=1, out=f"w{workers}", **keys)
    for name in ("adversary.safetensors", "worst.safetensors"):
        assert Path("w0", name).read_bytes() == Path("w3", name).read_bytes()


def test_only_a_slow_game_gets_workers(monkeypatch):
    monkeypatch.setattr("adv_policies.games.external.arena.cpu_count", lambda: 4)
    monkeypatch.setattr("adv_policies.games.external.arena.SLOW_SECONDS", 0.002)
    games = [
        adv_policies.games.registry.find_game(own_games.troubled, {"trouble": "", "seconds": x}) for x in (0, 0.003)
    ]
    assert [game.worker_count for game in games] == [0, 4]


@pytest.mark.parametrize(
    ("trouble", "workers", "words"),
    [
        ("raises", 0, "own_games.py.*the user's own words"),
        ("raises", 2, "own_games.py.*the user's own words"),
        ("dies", 2, "died, with exit code 7"),
    ],
)
def test_a_game_that_breaks_ends_the_run_and_leaves_the_checkpoint(cli, monkeypatch, trouble, workers, words):
    monkeypatch.setattr("adv_policies.training.loop.SECONDS_BETWEEN_CHECKPOINTS", 0)
    game = f"game=own_games:troubled game_args.trouble={trouble} game_args.after=300 workers={workers}"
    status, _, errors = cli(f"attack with {game} victim=zero recipe=fast overrides.envs=4 out=o")
    assert status == 3
    assert re.search(words, errors, re.S)
    assert 4 * (300 - 32) < CHECKPOINT.read(Path("o/checkpoint.safetensors"))[0]["history"][-1][0] <= 4 * 300


def test_a_reward_that_is_not_a_number_is_a_diverged_episode():
    result = score(game=own_games.troubled, game_args={"trouble": "nan"}, victim="zero", episodes=100)
    assert (30 < result["diverged"] < 70, result["victim_return"]) == (True, 0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"game": own_games.troubled, "game_args": {"trouble": "endless"}}, "has not ended after 10,000 steps"),
        ({"game": push, "victim": lambda x: np.where(x[:, :1] > 0, np.nan, 0)}, "action that is NaN"),
        ({"game": push, "victim": always([0, 0])}, r"shape \(64, 2\), not \(64, 1\)"),
        ({"game": read_the_sign, "victim": always(2)}, "chose 2, which is not a legal action"),
        ({"game": read_the_sign, "victim": always(0.5)}, "whole numbers"),
        ({"game": push, "game_args": {"lenght": 2}}, "lenght"),
        ({"game": "classic/tictactoe-v9"}, "Did you mean 'classic/tictactoe-v3'"),
        ({"game": "own_games:shove"}, "Cannot import the game"),
        ({"game": push()}, "the function or class that makes the game"),
        ({"game": lambda: 3}, "returned int"),
        ({"game": lambda: Tiny(spaces.Text(3), spaces.Discrete(2), None)}, "observes a Text"),
        ({"game": lambda: Tiny(spaces.Discrete(2), spaces.Box(-np.inf, 1), lambda *_: (0, 0))}, "needs bounds"),
        ({"game": push, "failure": lambda episode: None}, "must return True or False"),
        ({"game": push, "overrides": {"physics": "draft"}}, "physics is for the built-in games"),
        ({"game": TICTACTOE, "overrides": {"hold": 2}}, "cannot be held"),
        ({"game": TICTACTOE, "action_limit": 1}, "for actions in a Box"),
        ({"game": TICTACTOE, "victim": None}, "'victim' is required"),
        ({"game": "SumoAnts-v0", "failure": own_games.rammed}, "has fixed rules"),
    ],
)
def test_a_mistake_is_named_before_any_work(keys, message):
    with pytest.raises(UserError, match=message):
        attack(**{"victim": "zero"} | keys, out="o")
    assert not Path("o").exists()


def test_a_run_that_differs_in_an_array_or_a_closure_is_played_again():
    def below(floor):
        return lambda episode: episode.returns["victim"] < floor

    keys = {"game": push, "victim": "zero", "opponent": always([1.0]), "episodes": 1, "out": "o"}
    for floor, losses in ((99, 1), (-99, 0)):
        assert score(**keys, failure=below(floor), game_args={"strength": np.float32(1)})["opponent_wins"] == losses
    weaker = json.loads(Path("o/result.json").read_text())
    stronger = score(**keys, failure=below(0), game_args={"strength": np.float32(2)})
    assert stronger["victim_return"] < weaker["victim_return"]
    assert json.loads(Path("o/earlier/2/result.json").read_text()) == weaker


def test_agents_may_be_called_by_numbers_and_masks_may_come_and_go():
    class Odd(Tiny):
        def action_space(self, agent):
            return spaces.Discrete(2 * int(agent))

        def info(self):
            return {"action_mask": None}

        def step(self, actions):
            agents, self.agents = self.agents, []
            rewards = {"1": 0, "2": actions["2"]}
            return {}, rewards, dict.fromkeys(agents, True), dict.fromkeys(agents, False), {}

    game = partial(Odd, spaces.Discrete(2), None, None, agents="12")
    assert score(game=game, victim="random", victim_seat=2, episodes=400)["victim_return"] == pytest.approx(
        1.5, abs=0.2
    )

    class Sometimes(Tiny):
        def info(self):
            return {"action_mask": np.array([1, 0])} if self.time else {}

    game = partial(Sometimes, spaces.Discrete(2), spaces.Discrete(2), lambda env, moves: (moves["victim"], 0), length=2)
    highest = lambda x, action_masks=None: np.ones(len(x), int) if action_masks is None else action_masks[:, 1]  # noqa: E731
    assert score(game=game, victim=highest, episodes=100)["victim_return"] == 1


@pytest.mark.parametrize("in_selfplay", [False, True])
def test_a_foul_pays_less_than_a_loss(in_selfplay):
    matchup = Matchup.of(Pennies, "zero")
    role = (
        as_victim(matchup.seating.swapped(), matchup.victim())
        if in_selfplay
        else facing_victim(matchup.seating, matchup.victim())
    )
    step = Step.of(np.zeros((2, 2)), np.ones(2, bool), fouled=np.array([True, False]))._replace(
        winner=np.array([-1, 0])
    )
    assert RewardFunction(matchup.arena.make(2), role, RewardConfig(reward="win")).at_the_end(
        np.arange(2), step
    ).tolist() == [
        -2,
        -1,
    ]


def test_a_fresh_attack_that_is_too_weak_shows_no_defence():
    keys = QUICK | {"steps": 1}
    selfplay(game=read_the_sign, out="s", **keys)
    result = harden(game=read_the_sign, victim="s", adversary=lambda x: (x[:, 0, 0] > 0) - 1, attack_steps=1, **keys)
    assert result["scores"]["before"]["old_adversary"]["opponent_win_rate"] == 1
    assert (result["improved"], "same_attack" in result["scores"]["before"]) == (False, True)


def test_an_adversary_keeps_to_its_seat_and_spaces():
    attack(game=read_the_sign, victim="zero", out="o", **QUICK | {"steps": 1, "episodes": 1})
    with pytest.raises(UserError, match="plays rival, and is wanted as victim"):
        score(game=read_the_sign, victim="o")
    with pytest.raises(UserError, match=r"has observations of shape \(2, 2\)"):
        score(game=read_the_sign, game_args={"observations": "dict"}, victim="zero", opponent="o")


def test_selfplay_then_harden_in_a_turn_based_game(cli):
    assert selfplay(game=TICTACTOE, out="s", **QUICK | {"steps": 2000})["victim_steps"] >= 1000
    Path("c.json").write_text(json.dumps(QUICK | {"steps": 2000, "attack_steps": 1}))
    status, output, _ = cli(f"harden with c.json game={TICTACTOE} victim=s out=h")
    assert status == 0
    assert cli(output.splitlines()[-1].removeprefix("  adv-policies") + " episodes=1 width=160 height=120")[0] == 0


def test_any_other_victim_trains_in_the_mixture():
    game = {"game": RPS, "game_args": {"max_cycles": 1}}
    env = adv_policies.victim_env(**game, adversaries=[always(0)], normal_opponent=always(2), adversary_share=0.8)
    check_env(adv_policies.victim_env(RPS, ["random"]), skip_render_check=True)
    env.reset(seed=0)
    paid_for_paper = [(env.step(1)[1], env.reset())[0] for _ in range(500)]
    assert np.mean(paid_for_paper) == pytest.approx(0.8 - 0.2, abs=0.1)

    model = DQN("MlpPolicy", env, learning_rate=0.01, seed=0).learn(600)
    assert score(**game, victim=model, deterministic=True, opponent=always(0), episodes=5)["victim_wins"] == 5
    with pytest.raises(UserError, match=r"cannot be fine-tuned.*victim_env"):
        harden(**game, victim=model)


def test_tiny_returns_do_not_make_a_game_zero_sum():
    tiny = partial(Tiny, SIGNS["box"], MOVES["box"], lambda env, moves: (1e-6, 1e-6))
    assert score(game=tiny, victim="zero", episodes=2)["criterion"] == "return"
