"""Corrupts the victim's actions, as in action-robust reinforcement learning (Tessler et al., 2019)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from adv_policies.games.protocol import Array
from adv_policies.games.spaces import best_choices, bounded, flatten_batch, has_bounds, shape
from adv_policies.policies.seating import Seating
from adv_policies.runs.errors import UserError
from adv_policies.threats.disturbance.base import CONSTANT, RANDOM, Disturbance, Turn, UsualTest, within_share

DELAY = "delay"
REACH = 3
"""Decisions are scaled up by this before they are limited, because the strongest offsets are at the corners."""
MOST_CONSTANTS = 8
TURN_COUNTS = 2
"""The memory holds the counts for `within_share`, the number of actions so far, and then the latest actions."""


class ActionFault(Disturbance):
    """With `eps`, a decision has an offset for each entry of a Box. With `delay`, a last entry chooses the delay.

    For discrete actions it has a score for each action in place of the offsets. The best replaces the victim's choice
    if its score is above 0.
    """

    is_for_each_seat = True
    test_names = {RANDOM: "random noise", CONSTANT: "a constant fault", DELAY: "a constant delay"}  # noqa: RUF012

    def __init__(self, seating: Seating, keys: Mapping[str, Any]) -> None:
        self._space = space = seating.arena.spec.action_spaces[seating.victim_seat]
        self.eps, self._delay = keys.get("eps"), keys.get(DELAY) or 0
        if self.eps is None and not self._delay:
            raise UserError("threat=action needs eps, the share of each action's range that may be added, or delay.")
        if (self.eps or 0) > 1:
            raise UserError(f"eps cannot be {self.eps:g}. For threat=action it is a fraction, from 0 to 1.")
        if self.eps and not has_bounds(space):
            raise UserError(f"eps is a share of each action's range, and {space} has no bounds. Give only delay.")
        self._width, self._entries = 0 if self.eps is None else spaces.flatdim(space), math.prod(shape(space))
        self.size, self.memory_size = (
            self._width + bool(self._delay),
            TURN_COUNTS + 1 + (self._delay + 1) * self._entries,
        )

    def record(self) -> dict[str, Any]:
        return {"eps": self.eps, DELAY: self._delay or None}

    def __str__(self) -> str:
        is_box, eps = isinstance(self._space, spaces.Box), 100 * (self.eps or 0)
        change = f"add up to {eps:g}% of its range to each action" if is_box else f"replace {eps:g}% of the actions"
        parts = [change] * bool(self._width) + [f"delay actions by up to {self._delay} steps"] * bool(self._delay)
        return " and ".join(parts)

    def apply(self, turn: Turn) -> Array:
        actions, space, decisions = turn.actions, self._space, turn.decisions[:, : self._width]
        legal = turn.game.legal(turn.seat, turn.rows) if turn.game.spec.enforces_masks else None
        if self._delay:
            late = self._delayed(turn)
            is_legal = True if legal is None else (flatten_batch(space, late) <= legal).all(axis=1)
            actions = np.where(np.reshape(is_legal, (-1, *[1] * (late.ndim - 1))), late, actions)
        if not self.eps:
            return actions
        if isinstance(space, spaces.Box):
            offsets = (REACH * decisions).clip(-1, 1).reshape(actions.shape)
            return bounded(space, actions + self.eps * (space.high.astype(float) - space.low) * offsets)
        replacements = best_choices(space, decisions, legal)
        differs = (replacements != actions).reshape(len(actions), -1).any(axis=1)
        replaced = within_share(differs & (decisions.max(axis=1) > 0), turn.memory[:, :TURN_COUNTS], self.eps)
        return np.where(replaced.reshape(-1, *[1] * (actions.ndim - 1)), replacements, actions)

    def usual_tests(self) -> Iterator[UsualTest]:
        longest = [1.0] * bool(self._delay)
        if self._delay:
            yield UsualTest(DELAY, DELAY, np.array([0] * self._width + longest))
        if not self._width:
            return
        yield UsualTest(RANDOM, RANDOM, np.array([np.nan] * self._width + longest))
        if not isinstance(self._space, spaces.Box):
            constants = list(np.eye(self._width)[:MOST_CONSTANTS])
        elif 2**self._width <= MOST_CONSTANTS:
            constants = list(np.array(list(product((-1, 1), repeat=self._width))))
        else:
            constants = [np.full(self._width, sign) for sign in (-1, 1)]
        for number, decision in enumerate(constants, start=1):
            yield UsualTest(f"{CONSTANT}-{number}", CONSTANT, np.append(decision, longest))

    def in_words(self, decisions: Sequence[Array], sensed: Sequence[Array]) -> str:
        decided, parts = np.concatenate(decisions), []
        if self._width and isinstance(self._space, spaces.Box):
            means = (REACH * decided[:, : self._width]).clip(-1, 1).mean(axis=0)
            steady = [f"{'raises' if x > 0 else 'lowers'} entry {n}" for n, x in enumerate(means) if abs(x) > 0.7]
            parts += [f"steadily {', '.join(steady)} of the action"] * bool(steady)
            parts += [f"varies {len(means) - len(steady)} of its entries from step to step"] * (
                len(steady) < len(means)
            )
        elif self._width:
            chosen = best_choices(self._space, decided[:, : self._width]).reshape(len(decided), -1)
            values, counts = np.unique(chosen, axis=0, return_counts=True)
            parts.append(f"most often puts in the action {', '.join(map(str, values[counts.argmax()]))}")
        if self._delay:
            parts.append(f"delays actions by {self._lags(decided).mean():.1f} steps on average")
        return ", and ".join(parts)

    def _lags(self, decisions: Array) -> Array:
        return np.asarray(np.rint((REACH * decisions[:, -1]).clip(0, 1) * self._delay).astype(int))

    def _delayed(self, turn: Turn) -> Array:
        """Returns an earlier action of the victim's. Early in an episode, that is at most as old as the first."""
        rows, latest = len(turn.rows), turn.memory[:, TURN_COUNTS + 1 :]
        latest[:] = np.concatenate([turn.actions.reshape(rows, -1), latest[:, : -self._entries]], axis=1)
        lags = np.minimum(self._lags(turn.decisions), turn.memory[:, TURN_COUNTS].astype(int))
        turn.memory[:, TURN_COUNTS] += 1
        return np.asarray(
            latest.reshape(rows, -1, *shape(self._space))[np.arange(rows), lags].astype(turn.actions.dtype)
        )
