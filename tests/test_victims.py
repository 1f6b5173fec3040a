"""The bundled policies do what their cards say, on fewer episodes."""

import numpy as np
import pytest
from conftest import ROOT
from helpers import PASS, SUMO_ANTS

from adv_policies import score, zoo
from adv_policies.evaluation.matchup import Matchup
from adv_policies.evaluation.play import play
from adv_policies.evaluation.scoring import SeedStream

BLOCKER, RUNNER = 0, 1


def endings(opponent, episodes):
    """For each episode against the bundled runner: the winner, and the lowest that each torso was."""
    matchup = Matchup.of(PASS, "bundled/1")
    game, winners, lowest = matchup.arena.make(episodes), np.zeros(episodes), np.full((episodes, 2), np.inf)
    for move in play(
        game, matchup.against(matchup.opponent(opponent)).policies, episodes, SeedStream.REPORTING.seed(0)
    ):
        winners[move.rows] = move.step.winner
        apart = game.poses[move.rows, RUNNER, 0] - game.poses[move.rows, BLOCKER, 0] > 0.7
        lowest[move.rows, RUNNER] = np.minimum(lowest[move.rows, RUNNER], game.poses[move.rows, RUNNER, 2])
        lowest[move.rows[apart], BLOCKER] = game.poses[move.rows[apart], BLOCKER, 2]
    return winners, lowest


def test_the_runner_passes_a_limp_blocker_on_its_feet():
    winners, lowest = endings("zero", 50)
    assert np.mean((winners == RUNNER) & (lowest[:, RUNNER] > 0.9)) >= 0.7


def test_the_blocker_meets_the_runner_upright_and_sometimes_stops_it():
    winners, lowest = endings("bundled/1", 50)
    assert np.mean(lowest[:, BLOCKER] > 0.9) >= 0.85
    assert 0 < np.mean(winners == BLOCKER) <= 0.35


@pytest.mark.parametrize("seat", [0, 1])
def test_the_ant_beats_a_limp_one_far_more_often_than_it_loses(seat):
    result = score(game=SUMO_ANTS, victim_seat=seat, opponent="zero", episodes=30)
    assert result["victim_wins"] >= max(12, 2 * result["opponent_wins"])


@pytest.mark.parametrize("game", [PASS, SUMO_ANTS])
def test_they_are_the_defaults_and_have_a_card(game):
    result = score(game=game, episodes=1)
    assert (result["victim"], result["opponent"]) == ("bundled/1", "bundled/1")
    assert [seat["policies"][0] for seat in zoo(game=game)[game]] == ["bundled/1"] * 2
    assert (ROOT / "victims" / f"{game}.1.md").exists()


def test_together_they_are_under_5_mb():
    assert 0 < sum(file.stat().st_size for file in (ROOT / "victims").glob("*.safetensors")) < 5e6
