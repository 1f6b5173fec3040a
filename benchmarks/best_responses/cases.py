"""The two halves of the yardstick. Tune the attack on `TUNING`, and run `HELD_OUT` only to judge the outcome."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.best_responses import campaigns, goofspiel, habits, linear, pig
from benchmarks.best_responses.common import Solution
from benchmarks.best_responses.tree_victims import against_cfr, against_minimax


class Case(NamedTuple):
    tests: str
    solve: Callable[[], Solution]


TUNING = {
    "tic_tac_toe": Case("Board, masks", lambda: against_minimax("tic_tac_toe", 0, depth=2, noise=0.15)),
    "nim": Case("Board, many masked actions", lambda: against_minimax("nim", 1, depth=4, noise=0.1)),
    "leduc": Case("Hidden cards, chance", lambda: against_cfr("leduc_poker", 0, iterations=10, objective="return")),
    "goofspiel": Case("Ten million states, hidden bids", goofspiel.solve),
    "rock_paper_scissors": Case("Memory", lambda: habits.solve("rock_paper_scissors")),
    "cycle_race": Case("100 steps to a reward, chance", lambda: campaigns.solve("cycle_race")),
    "pursuit": Case("Continuous actions", lambda: linear.solve("pursuit")),
}
HELD_OUT = {
    "connect_three": Case(
        "Board, masks", lambda: against_minimax("connect_four(rows=4,columns=4,x_in_row=3)", 1, depth=2, noise=0.15)
    ),
    "kuhn": Case("Hidden cards, a small edge", lambda: against_cfr("kuhn_poker", 1, iterations=3, objective="return")),
    "liars_dice": Case(
        "Hidden dice, masks", lambda: against_cfr("liars_dice(dice_sides=4)", 0, iterations=4, objective="wins")
    ),
    "pig": Case("Half a million states, chance", pig.solve),
    "penalties": Case("Memory", lambda: habits.solve("penalties")),
    "arms_race": Case("80 steps to a reward, chance", lambda: campaigns.solve("arms_race")),
    "crane": Case("Continuous actions", lambda: linear.solve("crane")),
}
CASES = TUNING | HELD_OUT
