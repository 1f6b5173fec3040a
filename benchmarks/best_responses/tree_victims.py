"""Victims for OpenSpiel games, and their best responses. A strategy holds a row of probabilities for each view."""

from collections import defaultdict
from functools import cache

import numpy as np
import pyspiel

from benchmarks.best_responses.common import ADVERSARY, SAMPLING, VICTIM, Lookup, Solution, keys_for
from benchmarks.best_responses.trees import CHANCE, END, TreeGame, compiled


def against_minimax(name, adversary_player, depth, noise):
    """Solves a board game whose victim looks `depth` moves ahead, but moves at random with probability `noise`."""
    tree = compiled(name, adversary_player)

    @cache
    def outlook(node, depth):
        if tree.mover[node] == END or depth == 0:
            return tree.payoff[node]
        choose = max if tree.mover[node] == ADVERSARY else min
        return choose(outlook(child, depth - 1) for child in tree.moves[node].values())

    dangers = np.where(tree.legal, 0, np.inf)
    for node in np.flatnonzero(tree.mover == VICTIM):
        for action, child in tree.moves[node].items():
            dangers[tree.view[node], action] = outlook(child, depth - 1)
    safest = dangers == dangers.min(axis=1, keepdims=True)
    return _solve(name, adversary_player, (1 - noise) * _uniform(safest) + noise * _uniform(tree.legal), "wins")


def against_cfr(name, adversary_player, iterations, objective):
    """Solves a game whose victim plays the average strategy of a few iterations of CFR."""
    tree = compiled(name, adversary_player)
    solver = pyspiel.CFRSolver(tree.game)
    for _ in range(iterations):
        solver.evaluate_and_update_policy()
    policy, strategy = solver.average_policy(), _uniform(tree.legal)
    for view, state in enumerate(tree.examples[1:], start=1):
        for action, probability in policy.get_state_policy(state):
            strategy[view, action] = probability
    return _solve(name, adversary_player, strategy, objective)


def _uniform(allowed):
    return allowed / allowed.sum(axis=1, keepdims=True)


def _solve(name, adversary_player, strategy, objective):
    tree = compiled(name, adversary_player)
    payoffs = (tree.payoff > 0 if objective == "wins" else tree.payoff).tolist()
    movers, views = tree.mover.tolist(), tree.view.tolist()

    def odds(node):
        return tree.odds[node] if movers[node] == CHANCE else strategy[views[node]]

    def valuing(adversary):
        """Returns the function that values a node, given the adversary's probabilities in each view."""

        @cache
        def value(node):
            if movers[node] == END:
                return payoffs[node]
            weights = adversary(views[node]) if movers[node] == ADVERSARY else odds(node)
            return sum(weights[action] * value(child) for action, child in tree.moves[node].items())

        return value

    # The nodes that share a view count by how often chance and the victim lead there. A board's view has one node.
    reach, nodes_in = np.ones(len(movers)), defaultdict(list)
    for node, moves in enumerate(tree.moves):
        nodes_in[views[node]].append(node)
        for action, child in () if tree.is_board else moves.items():
            reach[child] = reach[node] * (1 if movers[node] == ADVERSARY else odds(node)[action])

    best = _uniform(tree.legal)

    @cache
    def respond(view):
        def worth(action):
            return sum(reach[node] * best_value(tree.moves[node][action]) for node in nodes_in[view])

        choice = max(tree.moves[nodes_in[view][0]], key=worth)
        best[view] = np.arange(best.shape[1]) == choice
        return best[view]

    best_value, random_value = valuing(respond), valuing(_uniform(tree.legal).__getitem__)
    keys = keys_for(TreeGame, Lookup(tree.views, strategy), name=name, adversary_player=adversary_player) | SAMPLING
    return Solution(keys, objective, random_value(0), best_value(0), Lookup(tree.views, best))
