"""Beam search and simulated annealing over sequences of edits. Both need only the model's outputs."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adv_policies.perturb.discrete.edits import NONE, EditSpace
from adv_policies.perturb.discrete.records import Array
from adv_policies.perturb.driver import Reading, Search, State, Task
from adv_policies.runs.errors import UserError

Ranker = Callable[[EditSpace, Array, Array], Array]
"""A function that estimates the gains of points from their parents' gains, without querying the model."""

MIN_WIDTH, IGNORED = 5, -1e300


def neighbours(space: EditSpace, points: Array, most: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Returns the new points one edit away, with their parents' indices. It samples if a record has over `most`."""
    counts = space.option_counts(points).ravel()
    ends, records = counts.cumsum(), points[:, 0].repeat(len(space.records.kinds))
    totals = np.bincount(records, counts).astype(int)  # The points are in the order of their records.
    picks = [
        first + (np.arange(total) if total <= most else np.sort(random.choice(total, most, replace=False)))
        for first, total in zip((totals.cumsum() - totals).tolist(), totals.tolist(), strict=True)
    ]
    slots = np.searchsorted(ends, chosen := np.concatenate(picks), side="right")
    parents, fields = np.divmod(slots, len(space.records.kinds))
    found, is_valid = space.edited(points[parents], fields, chosen - (ends - counts)[slots])
    known = space.keys(np.concatenate([space.origins, points]))
    is_new = ~pd.Index(np.concatenate([known, space.keys(found)[is_valid]])).duplicated()[len(known) :]
    kept = np.flatnonzero(is_valid)[is_new]
    return found[kept], parents[kept]


def _ranked(records: Array, scores: Array) -> tuple[Array, Array]:
    """Returns the order that sorts by record and then by falling score, and each entry's rank within its record."""
    order = np.lexsort((-scores, records))
    return order, np.arange(len(order)) - np.searchsorted(records[order], records[order])


@dataclass(frozen=True)
class Beam(Search[EditSpace]):
    """Beam search. Each step adds one edit to each of a record's best points, so the first success has the fewest."""

    steps: int
    width: int | None
    """The points kept for each record. If `None`, as many are kept as `budget` allows."""
    budget: int
    """The most candidates for one record in one step."""
    ranker: Ranker | None = None
    shortlist: int = MIN_WIDTH
    """The number of top-ranked candidates on which the model is queried, if there is a ranker."""
    is_exhaustive: bool = False
    needs_gradient = False

    def start(self, origins: Tensor, rows: Tensor, task: Task[EditSpace]) -> State:
        return {"x": origins, "beam": origins[:, None]}

    def step(self, number: int, state: State, reading: Reading, task: Task[EditSpace]) -> State | None:
        space, beam, random = task.space, state["beam"].numpy(), np.random.default_rng([task.seed, number])
        is_used = (beam[..., 0] != NONE) & ~reading.success.numpy()[:, None]
        gains = state.get("gains", reading.gain[:, None]).numpy()[is_used]
        points = beam[is_used]
        if self.is_exhaustive:
            counts = np.bincount(points[:, 0], space.option_counts(points).sum(axis=1))
            if counts.max() > self.budget:
                raise UserError(f"{number + 1} edits give an input over {self.budget:,} candidates, too many to try.")
        points, parents = neighbours(space, points, self.budget, random)
        if not len(points):
            return None
        if self.ranker:
            order, places = _ranked(points[:, 0], self.ranker(space, points, gains[parents]))
            points, parents = (x[order[places < self.shortlist]] for x in (points, parents))
        found = task.objective.read(torch.from_numpy(points), torch.from_numpy(points[:, 0]))
        # A tree ignores most edits. An edit that changes the gain, even for the worse, reaches a new leaf to explore.
        priority = found.gain.where(found.gain != torch.from_numpy(gains[parents]), IGNORED)
        order, places = _ranked(points[:, 0], priority.where(~found.success, torch.inf).numpy())
        points, gains = points[order], found.gain.numpy()[order]

        kept = places == 0
        if number + 1 < self.steps:
            contenders = np.flatnonzero(places < (self.width or self.budget))
            kept[contenders] = self.width is not None or self._affordable(space, points[contenders], places[contenders])
        where = np.searchsorted(state["rows"].numpy(), points[kept, 0]), places[kept]
        beam = np.full((len(beam), places[kept].max() + 1, beam.shape[2]), NONE)
        beam[where], (beam_gains := np.zeros(beam.shape[:2]))[where] = points[kept], gains[kept]
        leaders = torch.from_numpy(beam[:, 0])
        x = leaders.where(leaders[:, :1] != NONE, state["x"])
        return {"x": x, "beam": torch.from_numpy(beam), "gains": torch.from_numpy(beam_gains)}

    def _affordable(self, space: EditSpace, points: Array, places: Array) -> Array:
        """Returns which ranked points the budget can expand. Counting options is slow, so it goes in growing chunks."""
        spent, kept, start = np.zeros(len(space.records)), places < MIN_WIDTH, 0
        while (chosen := (start <= places) & (places <= 4 * start) & (spent[points[:, 0]] <= self.budget)).any():
            records, costs = points[chosen, 0], pd.Series(space.option_counts(points[chosen]).sum(axis=1))
            kept[chosen] |= spent[records] + costs.groupby(records).cumsum().to_numpy() <= self.budget
            spent += np.bincount(records, costs, len(spent))
            start = 4 * start + 1
        return np.asarray(kept)


@dataclass(frozen=True)
class Annealing(Search[EditSpace]):
    """Simulated annealing. Each step swaps an edit for a random edit, and accepts a worse point less and less often."""

    steps: int
    seconds: float
    """The time limit for the whole batch."""
    needs_gradient = False

    def start(self, origins: Tensor, rows: Tensor, task: Task[EditSpace]) -> State:
        zeros = torch.zeros(len(origins), dtype=torch.float64)
        start = zeros + time.monotonic()
        return {"x": origins, "held": origins, "gain": zeros - torch.inf, "scale": zeros, "start": start}

    def step(self, number: int, state: State, reading: Reading, task: Task[EditSpace]) -> State | None:
        space, random, count = task.space, np.random.default_rng([task.seed, number]), len(reading.gain)
        if (spent := max(number / self.steps, (time.monotonic() - float(state["start"][0])) / self.seconds)) >= 1:
            return None
        # The temperature follows the usual size of a change, because models' scores have no common scale.
        change = (reading.gain - state["gain"]).nan_to_num(0, torch.inf, -torch.inf)
        scale = state["scale"].lerp(change.abs().nan_to_num(posinf=0), max(1 / (number + 1), 0.05))
        is_taken = change >= (1 - spent) * scale * torch.from_numpy(random.random(count)).log()
        held = state["x"].where(is_taken[:, None], state["held"])

        points = space.undone(held.numpy(), random.integers(space.max_edits, size=count))
        ends = (counts := space.option_counts(points)).cumsum(axis=1)
        rows = np.flatnonzero(ends[:, -1])
        picks = random.integers(ends[rows, -1])
        fields = (ends[rows] <= picks[:, None]).sum(axis=1)
        found, is_valid = space.edited(points[rows], fields, picks - (ends - counts)[rows, fields])
        points[rows[is_valid]] = found[is_valid]
        gain = reading.gain.where(is_taken, state["gain"])
        return {"x": torch.from_numpy(points), "held": held, "gain": gain, "scale": scale}
