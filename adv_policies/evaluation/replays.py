"""Keeps the victim's worst episodes, each as its seed and all its actions, so that they replay exactly."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adv_policies.evaluation.play import Transition
from adv_policies.games.protocol import Array, Bools, GameSpec, Rows
from adv_policies.games.spaces import bounded, shape
from adv_policies.policies.policy import Decision, Policy, Sampler
from adv_policies.runs.archive import Format
from adv_policies.runs.errors import UserError

EPISODES = Format("episodes", 1)
WORST_FILE = "worst.safetensors"
KEPT = 5
DOES_NOT_REPLAY = "The episodes do not replay: the game, seats or rules differ, or the game ignores its seed."


class Replay(NamedTuple):
    seed: int
    lost: bool
    victim_return: float
    length: int
    actions: list[Any]
    """For each seat, the action that it took at each of its turns."""

    def as_lists(self) -> Replay:
        return self._replace(actions=[np.array(actions).tolist() for actions in self.actions])

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "actions"}


def worst(replays: Iterable[Replay]) -> list[Replay]:
    """Returns the worst few episodes: losses first, then those with low returns, and then the shortest."""
    return sorted(replays, key=lambda replay: (not replay.lost, replay.victim_return, replay.length))[:KEPT]


class Recorder:
    def __init__(self, seats: int) -> None:
        self._actions: dict[int, list[list[Any]]] = defaultdict(lambda: [[] for _ in range(seats)])
        self._lengths: dict[int, int] = defaultdict(int)

    def add(self, transition: Transition) -> None:
        for row in transition.rows.tolist():
            self._lengths[row] += 1
        for seat, (turn, actions) in enumerate(zip(transition.turns, transition.actions, strict=True)):
            for row, action in zip(turn.tolist(), actions, strict=True):
                self._actions[row][seat].append(action)

    def take(self, row: int, seed: int, lost: bool, victim_return: float) -> Replay:
        """Returns the episode that has just ended in `row`, and forgets it."""
        return Replay(seed, lost, victim_return, self._lengths.pop(row), self._actions.pop(row))


def save_replays(path: Path, replays: Sequence[Replay]) -> None:
    arrays = {f"{n}/{seat}": np.array(x) for n, replay in enumerate(replays) for seat, x in enumerate(replay.actions)}
    EPISODES.write(path, {"episodes": [replay.summary() for replay in replays]}, arrays)


def read_replays(path: Path, game: GameSpec) -> list[Replay]:
    header, arrays = EPISODES.read(path)
    replays = []
    try:
        for n, summary in enumerate(header["episodes"]):
            actions = [arrays[f"{n}/{seat}"].reshape(-1, *shape(x)) for seat, x in enumerate(game.action_spaces)]
            replays.append(Replay(**summary, actions=actions))
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, or its episodes are not of {game.name}.") from error
    return replays


class Replaying(Policy):
    """Repeats one seat's recorded actions. Replay `n` is played in row `n` of the game."""

    def __init__(self, replays: Sequence[Replay], game: GameSpec, seat: int) -> None:
        super().__init__(game.observation_spaces[seat], game.action_spaces[seat])
        self._remaining = [iter(replay.actions[seat]) for replay in replays]

    def act(self, observations: Array, rows: Rows, legal: Bools | None = None) -> Array:
        actions = [next(self._remaining[row], None) for row in rows]
        if any(action is None for action in actions):
            raise UserError(DOES_NOT_REPLAY)
        return bounded(self.action_space, np.array(actions))

    def decide(self, observations: Array, memory: Array, legal: Bools | None, random: Sampler) -> Decision:
        raise NotImplementedError("A replay belongs to its row.")
