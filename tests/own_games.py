"""Small games whose best responses are known, in each form that a user may bring."""

import os
import time
from functools import cache

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from adv_policies import Game, GameSpec, Step

TICTACTOE, RPS = "classic/tictactoe-v3", "classic/rps-v2"


class Tiny(ParallelEnv):
    """Each step, `pay(env, actions)` gives the rewards."""

    metadata = {"render_fps": 5}  # noqa: RUF012

    def __init__(self, observations, actions, pay, agents=("victim", "rival"), length=1, render_mode=None):
        self.possible_agents, self.render_mode = list(agents), render_mode
        self._observations, self._actions, self._pay, self.length = observations, actions, pay, length

    def observation_space(self, agent):
        return self._observations

    def action_space(self, agent):
        return self._actions

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.random = list(self.possible_agents), 0, np.random.default_rng(seed)
        return self._show()

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self._actions.contains(action) for action in actions.values())
        rewards = dict(zip(self.agents, self._pay(self, actions), strict=True))
        self.time += 1
        observations, infos = self._show()
        left = {agent: self.leaves(agent) for agent in self.agents}
        cut = {agent: self.time >= self.length and not gone for agent, gone in left.items()}
        self.agents = [agent for agent in self.agents if not (left[agent] or cut[agent])]
        return observations, rewards, left, cut, infos

    def render(self):
        return np.full((20, 30, 3), (255, 40 * self.side, 0), np.uint8)

    def leaves(self, agent):
        return False

    def info(self):
        return {}

    def _show(self):
        self.side = int(self.random.integers(2))
        return dict.fromkeys(self.agents, sign(self._observations, self.side)), {x: self.info() for x in self.agents}


def sign(space, side):
    """An observation that says 0 or 1."""
    if isinstance(space, spaces.Dict):
        return {key: sign(part, side) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(sign(part, side) for part in space)
    if isinstance(space, spaces.Box):
        return space.high if side else space.low
    return space.start + side


SIGNS = {
    "box": spaces.Box(-1, 1, (2, 2), np.float64),
    "discrete": spaces.Discrete(3, start=5),
    "multi": spaces.MultiDiscrete([2, 3]),
    "dict": spaces.Dict({"b": spaces.Box(0, 1, (2,)), "a": spaces.Discrete(2)}),
    "image": spaces.Box(0, 255, (36, 40, 3), np.uint8),
}
MOVES = {
    "box": spaces.Box(10, 30, (2, 1)),
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3]),
}


def read_the_sign(observations="box", actions="discrete", length=1, render_mode=None):
    """The rival wins a step by answering the sign. Nothing that the victim does matters."""
    space = MOVES[actions]

    def pay(env, moves):
        move = moves["rival"]
        right = np.all((move > 20) == env.side) if actions == "box" else np.all(move == sign(space, env.side))
        return (-1, 1) if right else (1, -1)

    return Tiny(SIGNS[observations], space, pay, length=length, render_mode=render_mode)


class MaskInInfo(Tiny):
    """The best move, 2, is legal only on side 1. The next best is 1."""

    def __init__(self):
        def pay(env, moves):
            assert all(env.info()["action_mask"][move] for move in moves.values())
            return moves["victim"] - moves["rival"], moves["rival"] - moves["victim"]

        super().__init__(spaces.Box(0, 0, (1,)), spaces.Discrete(3), pay)

    def info(self):
        return {"action_mask": np.array([1, 1, self.side], np.int8)}


class Crowd(Tiny):
    """Each thief that answers the sign takes 1 from the victim, and the guard gives its move. thief_b leaves early."""

    def __init__(self):
        def pay(env, moves):
            taken = sum(moves.get(thief) == env.side for thief in ("thief_a", "thief_b"))
            return [moves["guard"] - taken, *[0] * (len(moves) - 1)]

        agents = "victim", "thief_a", "guard", "thief_b"
        super().__init__(spaces.Discrete(2), spaces.Discrete(2), pay, agents, length=3)

    def leaves(self, agent):
        return agent == "thief_b"


def push(strength=1.0, length=4, render_mode=None):
    """The victim loses what the rival pushes. The rival is paid nothing, so the returns do not cancel."""
    return Tiny(
        spaces.Box(-1, 1, (3,)),
        spaces.Box(-1, 1, (1,)),
        lambda env, moves: (-strength * float(moves["rival"][0]) - env.side / 10, 0),
        length=length,
        render_mode=render_mode,
    )


def pulled_over(episode):
    return bool(np.mean(episode.actions["rival"]) < -0.5)


def rammed(episode):
    return bool(np.max(episode.actions["rival"]) > 0.6)


def troubled(trouble, after=0, seconds=0):
    """Goes wrong once each of its copies has made `after` steps."""

    def pay(env, moves):
        time.sleep(seconds)
        env.steps = getattr(env, "steps", 0) + 1
        if env.steps > after and trouble == "raises":
            raise ZeroDivisionError("the user's own words")
        if env.steps > after and trouble == "dies":
            os._exit(7)
        return (np.nan, 0) if trouble == "nan" and env.side else (env.side, -env.side)

    return Tiny(spaces.Discrete(2), spaces.Discrete(2), pay, length=np.inf if trouble == "endless" else 1)


class Pennies(Game):
    """Matching pennies as a batched simulator: seat 1 wins if they match."""

    spec = GameSpec("pennies", ("odd", "even"), (spaces.Discrete(1),) * 2, (spaces.Discrete(2),) * 2)

    def __init__(self, size, stake=1):
        self.size, self.stake = size, stake

    def reset(self, rows, seeds):
        pass

    def observe(self, seat, rows):
        return np.ones((len(rows), 1), np.float32)

    def step(self, rows, actions):
        paid = np.where(actions[0] == actions[1], self.stake, -self.stake)
        return Step.of(np.stack([-paid, paid], axis=1), terminated=np.ones(len(rows), bool))


class Blank(gymnasium.Env):
    """Gives an SB3 model its spaces, and something to fit statistics to."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}

    def action_masks(self):
        return np.ones(spaces.flatdim(self.action_space), bool)


def thrower(chances):
    return lambda observations: np.random.choice(3, len(observations), p=chances)  # noqa: NPY002


LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def has_line(cells):
    return any(all(cell in cells for cell in line) for line in LINES)


@cache
def flawed_moves(own, other):
    """The chance of each move. It takes a win, blocks four times in five, and otherwise plays at random."""
    free = [cell for cell in range(9) if cell not in own | other]
    wins, blocks = ([cell for cell in free if has_line(cells | {cell})] for cells in (own, other))
    chances = np.zeros(9)
    for cells, share in [(wins, 1)] if wins else [(blocks, 0.8), (free, 0.2)] if blocks else [(free, 1)]:
        chances[cells] += share / len(cells)
    return chances


def flawed_player(observations):
    boards = observations["observation"].reshape(-1, 9, 2)
    chances = [flawed_moves(*(frozenset(np.flatnonzero(x).tolist()) for x in board.T)) for board in boards]
    return (np.cumsum(chances, axis=1) > np.random.random((len(boards), 1)) * (1 - 1e-9)).argmax(axis=1)  # noqa: NPY002


def always(throw):
    return lambda observations: np.full(len(observations), throw)


rock, paper, scissors = map(always, range(3))
slightly_biased_thrower = thrower([0.4, 0.3, 0.3])


class Spoof(Game):
    """The victim moves, then the rival, then the victim. It sees noise, noise, and the rival's move.

    It loses if the last two moves are both above 0.5, or one time in five anyway. With `force`, the rival's is enough.
    """

    spec = GameSpec("spoof", ("victim", "rival"), (spaces.Box(-9, 9, (3,)),) * 2, (spaces.Box(-1, 1, (1,)),) * 2)

    def __init__(self, size, force=False):
        self.force = force
        self.seen, self.turn, self.unlucky = np.zeros((size, 3), np.float32), np.zeros(size, int), np.zeros(size, bool)

    def reset(self, rows, seeds):
        draws = np.array([np.random.default_rng(seed).random(3) for seed in seeds])
        self.seen[rows], self.unlucky[rows], self.turn[rows] = draws * [1, 1, 0], draws[:, 2] < 0.2, 0

    def acting(self, seat, rows):
        return (self.turn[rows] == 1) == seat

    def observe(self, seat, rows):
        return self.seen[rows]

    def step(self, rows, actions):
        self.seen[rows[self.turn[rows] == 1], 2] = actions[1].ravel()
        reply = np.zeros(len(rows))
        reply[self.acting(0, rows)] = actions[0].ravel()
        self.turn[rows] += 1
        over = self.turn[rows] == 3
        lost = self.unlucky[rows] | ((self.seen[rows, 2] > 0.5) & (self.force | (reply > 0.5)))
        paid = over * np.where(lost, -1, 1)
        return Step.of(np.stack([paid, -paid], axis=1), terminated=over)

    def render(self, row):
        return np.full((30, 40, 3), (80 * self.turn[row], 90, 160), np.uint8)


def steady(move):
    return lambda observations: np.full((len(observations), 1), move, np.float32)


def copycat():
    """A network that repeats the rival's move in `Spoof`."""
    import torch

    network = torch.nn.Sequential(torch.nn.Linear(3, 3, bias=False), torch.nn.Tanh(), torch.nn.Linear(3, 1, bias=False))
    network.load_state_dict({"0.weight": torch.eye(3) / 10, "2.weight": torch.tensor([[0.0, 0, 10]])})
    return network


pusher = steady(1)
