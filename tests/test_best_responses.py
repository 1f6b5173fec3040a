"""The exact values in the yardstick of best responses agree with simulated play."""

from functools import cache

import numpy as np
import pytest
from gymnasium.spaces import Box

pytest.importorskip("pyspiel")

from benchmarks.best_responses.cases import CASES
from benchmarks.best_responses.common import ADVERSARY, pick


@cache
def solved(name):
    return CASES[name].solve()


def player(policy, game, seat, random):
    """Returns a function that acts in some rows. A policy of `None` plays at random."""
    space, state = game.spec.action_spaces[seat], None

    def act(rows):
        nonlocal state
        if policy is None and isinstance(space, Box):
            return random.uniform(space.low, space.high, (len(rows), *space.shape))
        legal = game.legal(seat, rows)
        if policy is None:
            return pick(np.ones((len(rows), space.n)) if legal is None else legal, random.random(len(rows)))
        if hasattr(policy, "predict"):  # In these games every row acts at every step.
            actions, state = policy.predict(game.observe(seat, rows), state, np.full(len(rows), state is None))
            return actions
        actions = policy(game.observe(seat, rows))
        if actions.ndim > 1 + len(space.shape):
            actions = pick(actions, random.random(len(rows)))
        assert legal is None or legal[np.arange(len(rows)), actions].all()
        return actions

    return act


def simulate(solution, adversary, episodes):
    """Returns what each episode was worth to the adversary."""
    game, random = solution.keys["game"](episodes, **solution.keys["game_args"]), np.random.default_rng(0)
    players = [player(policy, game, seat, random) for seat, policy in enumerate((adversary, solution.keys["victim"]))]
    rows, returns = np.arange(episodes), np.zeros(episodes)
    game.reset(rows, range(episodes))
    while len(rows):
        step = game.step(rows, [act(rows[game.acting(seat, rows)]) for seat, act in enumerate(players)])
        returns[rows] += step.rewards[:, ADVERSARY]
        rows = rows[~step.done]
    return returns > 0 if solution.objective == "wins" else returns


@pytest.mark.parametrize("value", ["random", "exact"])
@pytest.mark.parametrize("name", CASES)
def test_simulated_play_attains_the_stated_value(name, value):
    solution = solved(name)
    episodes = 20_000 if "adversary_player" in solution.keys["game_args"] else 2000
    outcomes = simulate(solution, solution.best_response if value == "exact" else None, episodes)
    tolerance = 4 * outcomes.std() / episodes**0.5
    assert outcomes.mean() == pytest.approx(getattr(solution, value), abs=tolerance)
    assert tolerance < 0.2 * (solution.exact - solution.random)


@pytest.mark.parametrize(("name", "iterations"), [("kuhn", 3), ("leduc", 10), ("liars_dice", 4)])
def test_openspiel_finds_the_same_best_response(name, iterations):
    pyspiel, solution = pytest.importorskip("pyspiel"), solved(name)
    game = pyspiel.load_game(solution.keys["game_args"]["name"])
    solver = pyspiel.CFRSolver(game)
    for _ in range(iterations):
        solver.evaluate_and_update_policy()
    policy = solver.average_policy()
    response = pyspiel.TabularBestResponse(game, solution.keys["game_args"]["adversary_player"], policy)
    value = response.value_from_state(game.new_initial_state())
    assert solution.exact == pytest.approx((value + 1) / 2 if solution.objective == "wins" else value)
