"""Searches of the graph of edits."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adv_policies.perturb.discrete.edits import NONE, Edits
from adv_policies.perturb.discrete.records import Array
from adv_policies.perturb.driver import Reading, Search, State, Task
from adv_policies.runs.errors import UserError

Ranker = Callable[[Edits, Array, Array], Array]
"""Guesses the gains of points, from those of their parents, without asking the model."""

NARROWEST, IGNORED = 5, -1e300


def neighbours(space: Edits, points: Array, most: int, random: np.random.Generator) -> tuple[Array, Array]:
    """The distinct inputs that one more edit makes, and each one's parent. Past `most` for a record, some at random."""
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
    """The order by record and then by falling score, and each one's place among its record's."""
    order = np.lexsort((-scores, records))
    return order, np.arange(len(order)) - np.searchsorted(records[order], records[order])


@dataclass(frozen=True)
class Beam(Search[Edits]):
    """Each step makes one more edit to each of a record's best points. So the first success has the fewest edits."""

    steps: int
    width: int | None
    """With none, as many as `budget` allows, which in a small space is all."""
    budget: int
    """The candidates for a record in one step."""
    ranker: Ranker | None = None
    shortlist: int = NARROWEST
    """How many of a ranker's favourites the model is asked about."""
    is_exhaustive: bool = False
    needs_gradient = False

    def start(self, origins: Tensor, rows: Tensor, task: Task[Edits]) -> State:
        return {"x": origins, "beam": origins[:, None]}

    def step(self, number: int, state: State, reading: Reading, task: Task[Edits]) -> State | None:
        space, beam, random = task.space, state["beam"].numpy(), np.random.default_rng([task.seed, number])
        is_used = (beam[..., 0] != NONE) & ~reading.success.numpy()[:, None]
        gains = state.get("gains", reading.gain[:, None]).numpy()[is_used]
        points = beam[is_used]
        if (
            self.is_exhaustive
            and np.bincount(points[:, 0], space.option_counts(points).sum(axis=1)).max() > self.budget
        ):
            raise UserError(
                f"{number + 1} edits give an input over {self.budget:,} candidates. That is too many to try."
            )
        points, parents = neighbours(space, points, self.budget, random)
        if not len(points):
            return None
        if self.ranker:
            order, places = _ranked(points[:, 0], self.ranker(space, points, gains[parents]))
            points, parents = (x[order[places < self.shortlist]] for x in (points, parents))
        found = task.objective.read(torch.from_numpy(points), torch.from_numpy(points[:, 0]))
        # A tree ignores most edits. One that it feels, even for the worse, leads to another leaf and so to new chances.
        promise = found.gain.where(found.gain != torch.from_numpy(gains[parents]), IGNORED)
        order, places = _ranked(points[:, 0], promise.where(~found.success, torch.inf).numpy())
        points, gains = points[order], found.gain.numpy()[order]

        kept = places == 0
        if number + 1 < self.steps:
            rivals = np.flatnonzero(places < (self.width or self.budget))
            kept[rivals] = self.width is not None or self._affordable(space, points[rivals], places[rivals])
        where = np.searchsorted(state["rows"].numpy(), points[kept, 0]), places[kept]
        beam = np.full((len(beam), places[kept].max() + 1, beam.shape[2]), NONE)
        beam[where], (beam_gains := np.zeros(beam.shape[:2]))[where] = points[kept], gains[kept]
        leaders = torch.from_numpy(beam[:, 0])
        x = leaders.where(leaders[:, :1] != NONE, state["x"])
        return {"x": x, "beam": torch.from_numpy(beam), "gains": torch.from_numpy(beam_gains)}

    def _affordable(self, space: Edits, points: Array, places: Array) -> Array:
        """The points are ranked. Their options are counted in rising numbers, since that can take long for each."""
        spent, kept, start = np.zeros(len(space.records)), places < NARROWEST, 0
        while (chosen := (start <= places) & (places <= 4 * start) & (spent[points[:, 0]] <= self.budget)).any():
            costs = pd.Series(space.option_counts(points[chosen]).sum(axis=1))
            kept[chosen] |= (
                spent[points[chosen, 0]] + costs.groupby(points[chosen, 0]).cumsum().to_numpy() <= self.budget
            )
            spent += np.bincount(points[chosen, 0], costs, len(spent))
            start = 4 * start + 1
        return np.asarray(kept)


@dataclass(frozen=True)
class Annealing(Search[Edits]):
    """Each step swaps one of a record's edits for a random one, and keeps a loss less and less often."""

    steps: int
    seconds: float
    """For the whole batch."""
    needs_gradient = False

    def start(self, origins: Tensor, rows: Tensor, task: Task[Edits]) -> State:
        zeros = torch.zeros(len(origins), dtype=torch.float64)
        return {
            "x": origins,
            "held": origins,
            "gain": zeros - torch.inf,
            "swing": zeros,
            "start": zeros + time.monotonic(),
        }

    def step(self, number: int, state: State, reading: Reading, task: Task[Edits]) -> State | None:
        space, random, count = task.space, np.random.default_rng([task.seed, number]), len(reading.gain)
        if (spent := max(number / self.steps, (time.monotonic() - float(state["start"][0])) / self.seconds)) >= 1:
            return None
        # The temperature follows the usual size of a change, because models' scores have no common scale.
        change = (reading.gain - state["gain"]).nan_to_num(0, torch.inf, -torch.inf)
        swing = state["swing"].lerp(change.abs().nan_to_num(posinf=0), max(1 / (number + 1), 0.05))
        is_taken = change >= (1 - spent) * swing * torch.from_numpy(random.random(count)).log()
        held = state["x"].where(is_taken[:, None], state["held"])

        points = space.undone(held.numpy(), random.integers(space.max_edits, size=count))
        ends = (counts := space.option_counts(points)).cumsum(axis=1)
        rows = np.flatnonzero(ends[:, -1])
        picks = random.integers(ends[rows, -1])
        fields = (ends[rows] <= picks[:, None]).sum(axis=1)
        found, is_valid = space.edited(points[rows], fields, picks - (ends - counts)[rows, fields])
        points[rows[is_valid]] = found[is_valid]
        gain = reading.gain.where(is_taken, state["gain"])
        return {"x": torch.from_numpy(points), "held": held, "gain": gain, "swing": swing}
