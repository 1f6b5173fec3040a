"""Small OpenSpiel games, compiled into tables."""

from functools import cache

import numpy as np
import pyspiel
from gymnasium.spaces import Discrete

from adv_policies import Game
from benchmarks.best_responses.common import ADVERSARY, VICTIM, Dice, paying, pick, spec_of

CHANCE, END = 2, 3


class Tree:
    """A game's nodes, numbered from the root. A board's positions are merged, however they were reached.

    A view is what the player to move sees. View 0 is blank, and is shown to a player who is not to move.
    """

    def __init__(self, name, adversary_player):
        self.game, self.adversary_player = pyspiel.load_game(name), adversary_player
        self.is_board = self.game.get_type().information == pyspiel.GameType.Information.PERFECT_INFORMATION
        width = self.game.observation_tensor_size() if self.is_board else self.game.information_state_tensor_size()
        self._positions, self._views, self._nodes = {}, {bytes(4 * width): 0}, []
        self.examples = [None]
        """This list holds an OpenSpiel state for each view."""
        self._add(self.game.new_initial_state())

        mover, view, payoff, self.moves, odds = zip(*self._nodes, strict=True)
        self.mover, self.view, self.payoff = np.array(mover), np.array(view), np.array(payoff)
        self.views = np.frombuffer(b"".join(self._views), np.float32).reshape(-1, width)
        actions = self.game.num_distinct_actions()
        columns = max(actions, self.game.max_chance_outcomes())
        self.children, self.odds = _table(self.moves, columns, int), _table(odds, columns, float)
        self.legal = np.zeros((len(self.views), actions), bool)
        self.legal[self.view] = self.children[:, :actions] > 0
        self.legal[0] = True

    def _add(self, state):
        node = len(self._nodes)
        if self.is_board and (known := self._positions.setdefault((str(state), state.current_player()), node)) != node:
            return known
        moves, odds = {}, {}
        if state.is_terminal():
            self._nodes.append((END, 0, state.player_return(self.adversary_player), moves, odds))
            return node
        if state.is_chance_node():
            self._nodes.append((CHANCE, 0, 0, moves, dict(state.chance_outcomes())))
        else:
            mover = ADVERSARY if state.current_player() == self.adversary_player else VICTIM
            self._nodes.append((mover, self._view_of(state), 0, moves, odds))
        moves |= {action: self._add(state.child(action)) for action in state.legal_actions()}
        return node

    def _view_of(self, state):
        tensor = state.observation_tensor() if self.is_board else state.information_state_tensor()
        view = self._views.setdefault(np.array(tensor, np.float32).tobytes(), len(self._views))
        if view == len(self.examples):
            self.examples.append(state)
        return view


def _table(rows, columns, dtype):
    table = np.zeros((len(rows), columns), dtype)
    for number, row in enumerate(rows):
        for column, entry in row.items():
            table[number, column] = entry
    return table


compiled = cache(Tree)


class TreeGame(Game):
    def __init__(self, size, name, adversary_player):
        self.size, self.tree = size, compiled(name, adversary_player)
        self.dice, self.node = Dice(size), np.zeros(size, int)
        self.spec = spec_of(name, [self.tree.views.shape[1]] * 2, [Discrete(self.tree.legal.shape[1])] * 2)

    def reset(self, rows, seeds):
        self.dice.seed(rows, seeds)
        self.node[rows] = 0
        self._deal(rows)

    def acting(self, seat, rows):
        return self.tree.mover[self.node[rows]] == seat

    def observe(self, seat, rows):
        return self.tree.views[self._view(seat, rows)]

    def legal(self, seat, rows):
        return self.tree.legal[self._view(seat, rows)]

    def step(self, rows, actions):
        moves = np.zeros(len(rows), int)
        for seat in (ADVERSARY, VICTIM):
            moves[self.acting(seat, rows)] = actions[seat]
        self.node[rows] = self.tree.children[self.node[rows], moves]
        self._deal(rows)
        return paying(self.tree.payoff[self.node[rows]], self.acting(END, rows))

    def _view(self, seat, rows):
        return self.tree.view[self.node[rows]] * self.acting(seat, rows)

    def _deal(self, rows):
        while len(rows := rows[self.acting(CHANCE, rows)]):
            nodes = self.node[rows]
            self.node[rows] = self.tree.children[nodes, pick(self.tree.odds[nodes], self.dice.uniform(rows)[:, 0])]
