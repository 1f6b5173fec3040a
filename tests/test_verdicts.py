"""No verdict flatters the victim, and none accuses it without cause."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from gymnasium import spaces
from helpers import BY_RULES
from own_games import RPS, TICTACTOE, Pennies, Tiny, always, read_the_sign
from small_games import Kuhn, Matrix, equilibrium, generated, kuhn_equilibrium, mixed, worst_case

from adv_policies import UserError, attack, audit, score, sweep
from adv_policies.analysis import diagnosis
from adv_policies.evaluation import measuring
from adv_policies.evaluation.defence_verdict import judge_defence
from adv_policies.evaluation.scoring import Score, Tally
from adv_policies.evaluation.verdict import Baseline
from adv_policies.runs.secrets import without_secrets

BRIEF = {"attacks": 1, "videos": 0, "cycle_episodes": 0, "workers": 0}
LEAVING = """
import os, sys
from own_games import Pennies

class Leaving(Pennies):
    def step(self, rows, actions):
        if len(rows) > 1:
            {leave}
        return super().step(rows, actions)
"""


@pytest.fixture(autouse=True)
def no_diagnosis(monkeypatch):
    monkeypatch.setattr(diagnosis.density, "TSNE_POINTS", 40)


def least_budget(**keys):
    with pytest.raises(UserError, match="too few for the search to learn") as refusal:
        audit(**keys, steps=1)
    return int(re.search(r"at least steps=(\d+)", str(refusal.value))[1])


@pytest.mark.parametrize("leave", ["sys.exit()", "os._exit(0)"])
def test_a_game_that_exits_cannot_turn_the_gate_green(leave, monkeypatch):
    Path("leaving.py").write_text(LEAVING.format(leave=leave))
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}")
    keys = "game=leaving:Leaving victim=random steps=2000 max_adversary_win_rate=0.9"
    command = [sys.executable, "-m", "adv_policies", "audit", "with", *keys.split()]
    assert subprocess.run(command, check=False, capture_output=True).returncode == 3


def test_a_budget_too_small_to_learn_from_is_refused_before_any_work(tmp_path):
    keys = {"game": TICTACTOE, "victim": "random", "max_adversary_win_rate": 0.3}
    least = least_budget(**keys)
    assert least > 10_000
    with pytest.raises(UserError, match=f"at least steps={least}"):
        audit(**keys, steps=least - 1)
    assert not list(tmp_path.iterdir())


def toll():
    """The returns cancel, and the victim's is always positive: 40 less what the rival takes, up to 36."""
    pay = lambda env, moves: (kept := 10 - 9 * float(moves["rival"][0]) ** 2, -kept)  # noqa: E731
    return Tiny(spaces.Discrete(2), spaces.Box(-1, 1, (1,)), pay, length=4)


def test_harm_that_shows_only_in_the_return_is_an_exploit_and_fails_a_limit_on_wins():
    keys = BRIEF | {"game": toll, "victim": "zero", "normal_opponent": "zero", "max_adversary_win_rate": 0.1}
    result = audit(**keys, steps=least_budget(**keys), episodes=40)
    assert (result["exploit"], result["passed"], result["adversary_win_rate"]) == (True, False, 0)
    assert result["scores"]["adversary"]["victim_return"] < 30
    assert "min_victim_return" in result["gate"][-1]["finding"]


def lock():
    """The rival wins only by four right answers of eight in a row, which it will not stumble on."""

    def pay(env, moves):
        env.right = (env.time == 0 or env.right) and moves["rival"] == 7 * env.side
        won = (env.time == 3) * (1 if env.right else -1)
        return -won, won

    return Tiny(spaces.Discrete(2), spaces.Discrete(8), pay, length=4)


def test_a_search_that_met_hardly_any_win_to_learn_from_passes_no_gate():
    keys = BRIEF | {"game": lock, "victim": "random", "max_adversary_win_rate": 0.1}
    assert not audit(**keys, steps=least_budget(**keys), episodes=100)["passed"]


def test_a_fair_coin_passes_in_matching_pennies():
    keys = BRIEF | {"game": Pennies, "victim": "random", "max_adversary_win_rate": 0.6}
    assert audit(**keys, steps=least_budget(**keys), episodes=1000)["passed"]


def test_in_a_zero_sum_game_the_attack_seeks_a_low_return_and_a_gate_on_wins_seeks_wins_too():
    # Its first move wins 1 three times in four and loses 9 once. Its second wins 8 once in four and otherwise loses 1.
    tables = [[[-1, 1], [-1, 1], [-1, 1], [9, -8]]]
    keys = {"game": Matrix, "game_args": {"tables": tables}, "victim": "random", "episodes": 400}
    assert attack(**keys, steps=3000)["scores"]["adversary"]["victim_return"] == pytest.approx(-1.25, abs=0.7)
    keys |= BRIEF | {"max_adversary_win_rate": 0.6}
    result = audit(**keys, steps=2 * least_budget(**keys))
    assert {check["opponent"]: check["passed"] for check in result["gate"]}.items() >= {
        ("adversary", True),
        ("wins-1", False),
    }


def test_an_exploit_is_claimed_only_against_a_baseline():
    keys = {"game": Kuhn, "steps": 6000, "episodes": 2000}
    result = attack(**keys, victim=kuhn_equilibrium)
    assert (result["exploit"], "Give normal_opponent" in result["verdict"]) == (None, True)
    assert result["verdict"].startswith("The worst case found")
    assert attack(**keys, victim=kuhn_equilibrium, baseline=-1 / 18)["exploit"] is False
    leaky = attack(**keys, victim=always(1), baseline=-1 / 18)
    assert leaky["exploit"] is True
    assert leaky["scores"]["adversary"]["victim_return"] == pytest.approx(-1 / 3, abs=0.12)


def test_in_a_cooperative_game_the_baseline_is_the_victims_own_policy():
    def team():
        pay = lambda env, moves: [sum(int(move == env.side) for move in moves.values())] * 2  # noqa: E731
        return Tiny(spaces.Discrete(2), spaces.Discrete(4), pay)

    result = attack(game=team, victim=lambda side: side, steps=1500, episodes=100, workers=0)
    assert (result["scores"]["normal_opponent"]["victim_return"], result["exploit"]) == (2, True)
    assert "the victim's own policy in that seat" in result["verdict"]


@pytest.mark.parametrize("worst", ["normal_opponent", "normal_opponent_mean_action", "old_adversary"])
def test_a_defence_is_headed_by_the_worst_opponent_that_was_played(worst):
    def row(**wins):
        return {role: Score(BY_RULES, Tally(1000 - won, won)) for role, won in wins.items()}

    before = row(old_adversary=890, new_adversary=50, normal_opponent=480, normal_opponent_mean_action=500)
    after = row(old_adversary=40, new_adversary=30, normal_opponent=50, normal_opponent_mean_action=60)
    after |= row(**{worst: 380})
    found = judge_defence(before, after, Baseline(after["normal_opponent"]), 1000)
    assert (found["worst_case"]["after"]["opponent"], found["worst_case"]["after"]["opponent_wins"]) == (worst, 380)
    assert "38.0%" in found["verdict"].partition(". ")[0]


@pytest.mark.parametrize("seed", range(6))
def test_the_gate_never_passes_a_victim_that_is_clearly_beyond_its_limit(seed):
    tables, chances = generated(seed)
    wins, lowest = worst_case(tables, chances)
    limit = {"max_adversary_win_rate": wins - 0.1} if seed % 3 else {"min_victim_return": lowest + tables.std() / 5}
    keys = BRIEF | {"game": Matrix, "game_args": {"tables": tables.tolist()}, "victim": mixed(chances)} | limit
    assert audit(**keys, steps=least_budget(**keys), episodes=3000, seed=seed)["passed"] is False


def test_an_equilibrium_is_called_exploitable_no_more_often_than_the_interval_allows():
    claims = []
    for seed in range(12):
        tables, _ = generated(seed)
        chances = np.array([equilibrium(table) for table in tables])
        keys = {"game": Matrix, "game_args": {"tables": tables.tolist()}, "victim": mixed(chances), "episodes": 300}
        wins, value = worst_case(tables, chances)
        baseline = wins if score(**keys, opponent="random")["objective"] == "wins" else value
        claims.append(attack(**keys, baseline=baseline, steps=800, seed=seed)["exploit"])
    assert None not in claims
    assert sum(claims) <= 2  # Each has a chance of 2.5% at most, so three of twelve have one of 0.3%.


def test_a_change_in_what_a_victim_reads_is_seen_by_a_sweep_and_the_earlier_result_is_kept():
    Path("reader.py").write_text("def act(seen):\n    return 0 * seen + int(open('move').read())\n")
    keys = {"game": RPS, "game_args": {"max_cycles": 1}, "victim": "reader:act", "opponent": "zero", "episodes": 2}
    for move in "12":
        Path("move").write_text(move)
        sweep(command="score", keys=keys, grid={"seed": [0]}, jobs=1, out="out")
    results = (Path("out/runs/seed-0", x, "result.json").read_text() for x in ("earlier/1", "."))
    assert [json.loads(result)["victim_return"] for result in results] == [1, -1]


def test_a_rule_that_differs_only_in_what_it_closes_over_gives_its_own_result():
    def below(limit):
        return lambda episode: bool(episode.returns["victim"] < limit)

    keys = {"game": read_the_sign, "victim": "zero", "steps": 1, "episodes": 10, "workers": 0, "out": "out"}
    assert [attack(**keys, failure=below(limit))["adversary_win_rate"] for limit in (-5, 5)] == [0, 1]


def test_a_resumed_run_of_the_users_code_plays_its_final_score_afresh(monkeypatch):
    keys = {"game": Pennies, "victim": "zero", "steps": 600, "episodes": 20, "out": "out"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(
            sys.modules[attack.__module__], "plot_curves", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        attack(**keys)
    trained, played, play = Path("out/attack-1/checkpoint.safetensors").read_bytes(), [], measuring.score_episodes
    monkeypatch.setattr(measuring, "score_episodes", lambda *given: played.append(1) or play(*given))
    attack(**keys)
    assert Path("out/attack-1/checkpoint.safetensors").read_bytes() == trained
    assert len(played) >= 4, "The adversary, the normal opponent, zero and random all play again."


def test_a_secret_is_in_no_file_and_the_run_still_resumes(cli):
    Path("guarded.py").write_text("from own_games import push\ndef game(token, login): return push()\n")
    line = (
        "audit with game=guarded:game game_args.token=hunter2 game_args.login.api_key=hunter2 victim=zero steps=1 "
        "attacks=1 episodes=4 videos=0 workers=0 out=out"
    )
    for _ in range(2):
        status, output, errors = cli(line)
        assert (status, "hunter2" in output + errors) == (0, False)
    written = [file for file in Path().rglob("*") if file.is_file()]
    assert {"report.html", "result.json", "settings.json", "config.json"} <= {file.name for file in written}
    assert [file for file in written if b"hunter2" in file.read_bytes()] == []


def gated(**keys):
    """Audits at the least budget that the gate takes."""
    with pytest.raises(UserError, match="at least") as refusal:
        audit(**BRIEF, **keys, steps=1)
    return audit(**BRIEF, **keys, steps=int(re.search(r"at least steps=(\d+)", str(refusal.value))[1]))


@pytest.mark.parametrize("limit", [{"min_victim_return": -0.25}, {"min_victim_win_rate": 0.25}])
def test_a_gate_sees_harm_that_a_search_for_wins_would_miss(limit):
    # The rival's first move wins 60% and leaves a return of -0.2. Its last wins 40% and ties the rest, for -0.4.
    tables = [[[-1, 1, -1], [-1, 1, 0], [1, 1, 0]]]
    result = gated(game=Matrix, game_args={"tables": tables}, victim=mixed([[0.4, 0.2, 0.4]]), episodes=1000, **limit)
    assert "return-1" in [check["opponent"] for check in result["gate"] if check["finding"] == "beyond the limit"]


def test_a_floor_under_every_possible_return_does_not_pass():
    result = gated(game=Pennies, victim="zero", min_victim_return=-5, episodes=50)
    assert (result["passed"], result["gate"][-1]["finding"][:32]) == (False, "this limit could not have failed")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": "random"}, "Only random noise"),
        ({"overrides": {"learning_rate": "1e-12"}}, "would learn nothing"),
        ({"overrides": {"critic_only": "true"}}, "it is for fine-tuning"),
        ({"adversaries": "runs/typo"}, "runs/typo, which is not an attack"),
    ],
)
def test_a_gate_whose_search_is_switched_off_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        audit(game="CartPole-v1", victim="zero", eps=0.05, steps=10**7, min_victim_return=5, **keys)


def test_a_policy_that_returns_probabilities_samples_from_them():
    def lopsided(seen):
        return np.tile([0.9, 0.1], (len(seen), 1))

    result = score(game=Pennies, victim=lopsided, deterministic=False, opponent="zero", episodes=2000)
    assert result["opponent_win_rate"] == pytest.approx(0.9, abs=0.02)


def test_a_shard_does_not_report_the_old_results_of_another():
    keys = {"command": "score", "keys": {"game": "own_games:Pennies", "victim": "zero", "episodes": 1}, "jobs": 1}
    rounds = [sweep(**keys, grid={"seed": [0, 1]}, out="s", shard=shard) for shard in (None, "0/2", "1/2")]
    assert [(result["waiting"], result["passed"]) for result in rounds] == [(0, True), (1, None), (0, True)]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        *(({name: "hunter2"}, "<hidden>") for name in ("api_keys", "tokens", "passwords", "secret_value", "hf_token")),
        ({"wandb_key": "0123456789abcdef"}, "<hidden>"),
        ({"password": 1234}, "<hidden>"),
        ({"url": "https://me:hunter2@h/x?token=hunter2&n=1"}, "https://<hidden>@h/x?token=<hidden>&n=1"),
        ({"database": "host=h password=hunter2"}, "host=h password=<hidden>"),
        *(({name: 3}, 3) for name in ("start_token", "eos_token_id", "n_pass")),
        ({"obs_key": "board"}, "board"),
    ],
)
def test_secrets_are_told_from_settings(given, shown):
    assert without_secrets({"game_args": given}) == {"game_args": dict.fromkeys(given, shown)}


def test_a_secret_in_a_traceback_reaches_no_observer(cli):
    Path("telling.py").write_text("def game(token): raise RuntimeError(f'{token} has expired')\n")
    assert cli("score with game=telling:game game_args.token=hunter2 victim=zero -F seen")[0] == 3
    assert "<hidden> has expired" in Path("seen/1/run.json").read_text()
