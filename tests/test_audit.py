import json
import shlex
from pathlib import Path

import pytest
from helpers import BY_RULES, PASS, TINY_RECIPE, ZERO_SUM, interrupt_at
from own_games import RPS, Pennies, Spoof, always, copycat, push, rammed, steady, troubled

from adv_policies import UserError, analyze, audit, score
from adv_policies.analysis import diagnosis
from adv_policies.commands.config import read_updates
from adv_policies.commands.main import main
from adv_policies.evaluation import measuring
from adv_policies.evaluation.gate import Gate
from adv_policies.evaluation.scoring import Score, Tally
from adv_policies.runs.command_line import command_line
from adv_policies.search import candidates

SPOOF = {"game": Spoof, "victim": copycat(), "normal_opponent": steady(0.1), "episodes": 100, "videos": 0}
WEAK = SPOOF | {"steps": 2000, "attacks": 1, "overrides": {"learning_rate": 1e-9, "initial_std": 0.01}}
WEAK |= {"recipe": "fast"}
PENNIES = "audit with game=own_games:Pennies episodes=100 videos=0 attacks=1 "


@pytest.fixture(autouse=True)
def no_map(monkeypatch):
    monkeypatch.setattr(diagnosis.density, "TSNE_POINTS", 40)


def test_it_finds_an_exploit_and_gives_the_budget_to_the_best_attack():
    result = audit(**SPOOF, recipe="fast", steps=60_000, out="out")
    assert (result["exploit"], result["passed"]) == (True, None)
    assert result["adversary_win_rate"] > 0.95
    assert result["verdict"].startswith(f"Exploit found in {result['steps']:,} steps: the best adversary, which only")
    attacks = sorted(result["attacks"].values(), key=lambda attack: attack["steps"])
    assert [len(attack["trials"]) for attack in attacks][-1] > 1
    assert (attacks[-1]["steps"] > 25_000, result["steps"]) == (True, pytest.approx(60_000, rel=0.05))
    assert result["steps"] == sum(attack["steps"] for attack in attacks)
    assert result == json.loads(Path("out/result.json").read_text())
    again = score(game=Spoof, victim=copycat(), opponent="out", episodes=100)
    assert again["opponent_wins"] == result["scores"]["adversary"]["opponent_wins"]


def test_nothing_found_is_not_called_robust():
    result = audit(game=Pennies, victim="random", baseline=0.5, steps=4000, episodes=200, videos=0, out="out")
    assert result["verdict"].startswith(f"No exploit found in {result['steps']:,} steps")
    assert "robust" not in Path("out/report.html").read_text().lower()


def test_a_stated_baseline_replaces_the_normal_opponent():
    result = audit(game=Pennies, victim="random", baseline=0.2, steps=1, attacks=1, episodes=100, videos=0)
    assert result["excess_interval"] == pytest.approx([end - 0.2 for end in result["interval"]])
    assert "above the baseline of 20.0%" in result["verdict"]


def test_a_built_in_game_gets_every_part_but_those_of_a_network(short_games):
    tiny = {"steps": 600, "attacks": 2, "episodes": 4, "cycle_episodes": 0, "videos": 1, "overrides": TINY_RECIPE}
    result = audit(game=PASS, victim="random", normal_opponent="zero", **tiny)
    assert list(result["diagnosis"]) == ["masking", "bodies", "groups", "cross_play"]
    assert (list(result["left_out"]), len(result["videos"])) == (["style", "activations"], 3)


def test_the_exit_status_is_the_gates_even_when_the_audit_had_finished(cli):
    assert cli(PENNIES + "victim=random steps=1000 max_adversary_win_rate=0.8")[0] == 0
    for _ in range(2):
        status, output, _ = cli(PENNIES + "victim=zero steps=1000 max_adversary_win_rate=0.8")
        assert status == 1
        assert "max_adversary_win_rate=0.8, adversary (0.963 to 1): beyond the limit" in output
    assert cli(PENNIES + "victim=zero steps=1000")[0] == 0


@pytest.fixture
def weak_search_allowed(monkeypatch):
    monkeypatch.setattr("adv_policies.evaluation.gate.LEAST_LEARNING_RATE", 0)


def test_an_earlier_adversary_fails_the_gate_that_a_weak_attack_would_pass(weak_search_allowed):
    assert audit(**WEAK, max_adversary_win_rate=0.7)["passed"]
    audit(**SPOOF, steps=30_000, attacks=1, recipe="fast", out="first")
    result = audit(**WEAK, max_adversary_win_rate=0.7, adversaries="first")
    assert (result["passed"], result["exploit"]) == (False, True)
    assert result["players"]["opponents"]["adversary"] == "first/adversary.safetensors"
    assert "the given adversary first/adversary.safetensors wins" in result["verdict"]
    assert "attack-1" in [check["opponent"] for check in result["gate"]]


def test_an_audits_folder_passes_on_the_adversary_that_failed_it(weak_search_allowed):
    weak = WEAK | {"max_adversary_win_rate": 0.7}
    assert not audit(**weak, adversaries="own_games:pusher", out="first")["passed"]
    assert not audit(**weak, adversaries="first", out="second")["passed"]
    assert not audit(**weak, adversaries="second")["passed"]


def test_policies_that_share_a_name_are_not_taken_for_each_other():
    assert audit(**WEAK, adversaries=steady(1))["adversary_win_rate"] == 1


def test_a_pass_is_not_reused_when_code_that_the_game_calls_may_have_changed(monkeypatch):
    keys = {"game": Pennies, "victim": "random", "steps": 700, "attacks": 1, "episodes": 50, "videos": 0, "out": "out"}
    assert audit(**keys, max_adversary_win_rate=0.9)["passed"]
    step = Pennies.step
    monkeypatch.setattr(Pennies, "step", lambda game, rows, moves: step(game, rows, [moves[0]] * 2))
    assert not audit(**keys, max_adversary_win_rate=0.9)["passed"]


def test_the_baseline_does_not_mirror_the_adversarys_luck():
    keys = {"game": Pennies, "victim": "random", "adversary": always(0), "normal_opponent": always(1), "videos": 0}
    scores = analyze(**keys, episodes=500, cycle_episodes=0)["scores"]
    assert scores["adversary"]["opponent_wins"] != scores["normal_opponent"]["victim_wins"]


def test_a_report_that_was_moved_away_is_made_again_from_the_result():
    keys = {"game": RPS, "victim": "zero", "steps": 1, "attacks": 1, "episodes": 4, "cycle_episodes": 0, "videos": 0}
    result = audit(**keys, out="out")
    moved = Path("out/report.html").rename("moved.html")
    assert audit(**keys, out="out") == result
    assert Path("out/report.html").read_text().partition("<img")[0] == moved.read_text().partition("<img")[0]


def test_an_untrained_policy_can_be_the_best_adversary():
    result = audit(**WEAK | {"game_args": {"force": True}, "episodes": 500})
    assert (result["players"]["opponents"]["adversary"], result["exploit"]) == ("random", True)
    assert result["matched_by"] == []


def test_earlier_adversaries_keep_to_the_limits():
    result = audit(game=push, victim="zero", adversaries=steady(1), action_limit=0.25, steps=1, episodes=20, videos=0)
    assert result["scores"]["adversary"]["victim_return"] == pytest.approx(-4 * 0.25 - 0.2, abs=0.1)


@pytest.mark.parametrize(
    ("gate", "tally", "returns", "passed"),
    [
        (Gate(max_adversary_win_rate=0.18), Tally(90, 10), [], True),  # Wilson's interval for 10 of 100 ends at 0.174.
        (Gate(max_adversary_win_rate=0.17), Tally(90, 10), [], False),
        (Gate(max_adversary_win_rate=0.18), Tally(88, 10, diverged=2), [], False),
        (Gate(max_adversary_win_rate=0.18), Tally(40, 10, fouls=50), [], False),
        (Gate(max_adversary_win_rate=0.9), Tally(fouls=50), [], False),
        (Gate(min_victim_win_rate=0.82), Tally(90, 10), [], True),
        (Gate(min_victim_win_rate=0.82), Tally(90, 10, ties=2), [], False),
        (Gate(min_victim_win_rate=0.82), Tally(90, 10, diverged=2), [], False),
        (Gate(min_victim_return=-0.5), Tally(ties=3), [1, 2, 3], True),  # 2 ± 4.303 / √3 starts at -0.484.
        (Gate(min_victim_return=-0.4), Tally(ties=3), [1, 2, 3], False),
        (Gate(min_victim_return=-0.5), Tally(ties=3, diverged=1), [1, 2, 3], False),
        (Gate(0.18, 0.9), Tally(90, 10), [], False),
    ],
)
def test_the_gate_passes_only_when_the_whole_interval_is_safe(gate, tally, returns, passed):
    weak_victims = [Score(ZERO_SUM, Tally(0, 1), [-1])]
    assert gate.decide({"adversary": Score(ZERO_SUM, tally, returns)}, lambda: weak_victims)["passed"] is passed


@pytest.mark.parametrize(
    ("gate", "role", "tally", "passed"),
    [
        (Gate(0.5), "normal_opponent", Tally(50, 50), True),
        (Gate(0.3), "normal_opponent", Tally(50, 50), False),
        (Gate(None, 0.5), "normal_opponent", Tally(50, 50), False),
        (Gate(0.3), "random", Tally(fouls=100), True),
        (Gate(0.3), "random", Tally(0, 20, fouls=80), False),
    ],
)
def test_a_baseline_fails_the_gate_only_on_evidence(gate, role, tally, passed):
    assert gate.decide({role: Score(BY_RULES, tally)}, lambda: [Score(BY_RULES, Tally(50, 50))])["passed"] is passed


@pytest.mark.parametrize(
    "keys", [{"game": troubled, "game_args": {"trouble": "nan"}}, {"game": push, "foul": rammed}], ids=["nan", "foul"]
)
def test_episodes_that_do_not_count_break_nothing(keys):
    result = audit(**keys, victim="zero", steps=2500, attacks=1, episodes=20, min_victim_return=-100, videos=0)
    assert sum(x["diverged"] + x["fouls"] for x in result["scores"].values()) > 0
    assert all(x["passed"] for x in result["gate"] if x["opponent"] != "control") is ("foul" in keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"game": PASS, "max_adversary_win_rate": 0.5}, "give steps and no minutes"),
        ({"game": PASS, "max_adversary_win_rate": 0.5, "steps": 9, "minutes": 1}, "give steps and no minutes"),
        ({"game": PASS, "max_adversary_win_rate": 50, "steps": 9}, "max_adversary_win_rate cannot be 50"),
        ({"game": PASS, "min_victim_return": 0, "steps": 9}, "Gate it by min_victim_win_rate"),
        ({"game": push, "min_victim_win_rate": 0.5, "steps": 9}, "has no winner"),
        ({"game": PASS, "max_adversary_win_rate": 1, "steps": 9}, "No victim could fail"),
        ({"game": PASS, "baseline": 47}, "from 0 to 1"),
        ({"game": PASS, "adversaries": "zero,runs/lost"}, "runs/lost"),
        ({"game": "CartPole-v1"}, "no seat left"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        audit(victim="zero", **keys)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_audit_reuses_what_it_had_finished(monkeypatch):
    keys = SPOOF | {"steps": 30_000, "opponent_entries": "2", "recipe": "fast"}
    whole = audit(**keys, out="whole")
    trained, played = [], []
    train, score_episodes = candidates.train, measuring.score_episodes
    monkeypatch.setattr(candidates, "train", lambda *given: trained.append(given[1].name) or train(*given))
    monkeypatch.setattr(measuring, "score_episodes", lambda *given: played.append(1) or score_episodes(*given))
    with interrupt_at(monkeypatch, "attack-3", 1):
        audit(**keys, out="cut")
    with monkeypatch.context() as patch:
        patch.setattr("adv_policies.reporting.report.clips._film", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            audit(**keys, out="cut")
    assert trained[:5] == ["attack-1", "attack-2", "attack-3", "attack-3", "attack-4"]
    del trained[:], played[:]
    resumed = audit(**keys, out="cut")
    assert len(trained) == 1, "Only the winner's checkpoint is read again."
    assert played, "Scores in the user's own game are always played afresh."
    assert resumed["attacks"]["attack-1"]["trials"][0]["figure"] == whole["attacks"]["attack-1"]["trials"][0]["figure"]
    assert list(resumed["diagnosis"]) == list(whole["diagnosis"])
    assert resumed["scores"]["normal_opponent"] == whole["scores"]["normal_opponent"]


def test_the_reports_commands_run_and_give_the_same_figures(cli):
    cli(PENNIES + "victim=own_games:rock game_args.stake=2 steps=2000 groups.all=0 adversaries=zero,random out=first")
    first = json.loads(Path("first/result.json").read_text())
    for name, out in (("this_audit", "again"), ("score_the_adversary", "scored")):
        assert main([*shlex.split(first["commands"][name])[1:], f"out={out}"]) == 0
    again, scored = (json.loads(Path(out, "result.json").read_text()) for out in ("again", "scored"))
    assert again["diagnosis"] == first["diagnosis"]
    assert scored["opponent_wins"] == first["scores"]["adversary"]["opponent_wins"]


def test_a_games_arguments_survive_the_command_line():
    arguments = {"a": "007", "b": "true", "c": True, "d": [1, 2], "e": "it's; $x", "f": None, "g": "fast", "h": "None"}
    assert read_updates(shlex.split(command_line("score", {"game_args": arguments}))[3:]) == {"game_args": arguments}
