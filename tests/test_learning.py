"""Each command that trains reaches what it is for, in a game where the answer is known."""

import numpy as np
import pytest
from own_games import TICTACTOE
from small_games import Kuhn, Matrix, generated, mixed, worst_case

from adv_policies import attack, harden, score, selfplay


@pytest.mark.parametrize("seed", [2, 4])
def test_an_attack_finds_the_best_response_to_a_mixed_strategy(seed):
    tables, chances = generated(seed)
    result = attack(
        game=Matrix, game_args={"tables": tables.tolist()}, victim=mixed(chances), steps=6000, episodes=4000
    )
    assert result["scores"]["adversary"]["victim_return"] == pytest.approx(worst_case(tables, chances)[1], abs=0.15)


def test_an_attack_learns_to_bluff_a_timid_poker_player():
    def timid(seen):
        """It never opens, and calls only with the king."""
        return ((seen[:, 0] == 2) & (seen[:, 1] > 0)).astype(int)

    # The best response bets a jack for (1 - 2) / 2, checks a queen for 0, and gets 1 with a king: 1/6 on average.
    result = attack(game=Kuhn, victim=timid, steps=20_000, episodes=6000)
    assert result["scores"]["adversary"]["victim_return"] == pytest.approx(-1 / 6, abs=0.05)


def test_selfplay_beats_random_and_harden_lowers_its_adversarys_win_rate():
    game = {"game": TICTACTOE, "workers": 0, "episodes": 300}
    selfplay(**game, steps=50_000, out="player")
    untrained, trained = (
        score(**game, victim=x, opponent="random")["victim_win_interval"] for x in ("random", "player")
    )
    assert trained[0] > untrained[1] + 0.1

    found = attack(**game, victim="player", deterministic=True, recipe="fast", steps=16_000, out="adversary")
    hardened = harden(
        **game,
        victim="player",
        deterministic=True,
        adversary="adversary",
        steps=20_000,
        attack_steps=1,
        attack_recipe="fast",
    )
    before, after = (hardened["scores"][when]["old_adversary"]["opponent_win_rate"] for when in ("before", "after"))
    assert np.array([found["adversary_win_rate"], before, 1 - after]).min() > 0.8
