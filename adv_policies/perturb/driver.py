"""Runs any search for any objective in any space, and reports only what holds for the stored result."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adv_policies.perturb.arrays import Array, as_tensor, same_kind
from adv_policies.runs.devices import full_precision

State = dict[str, Tensor]
"""What a search keeps for each row. The driver adds `origin` and `rows`, and tries whatever is under `x`.

A step may also say which rows are `hopeless`, and the driver drops those.
"""

ENTRIES_IN_A_BATCH = 2**20
LARGEST_BATCH = 128


@dataclass(frozen=True)
class Reading:
    """What an objective makes of some inputs."""

    inputs: Tensor
    gain: Tensor
    """For each row, what the search should raise."""
    success: Tensor
    leads: Tensor | None = None
    """(rows, ways to succeed): each is above 0 where that way has succeeded."""
    enough: Tensor | None = None
    """Where a row needs no more search, though its objective never `finishes`."""

    def gradient(self, of: Tensor, weights: Tensor | None = None) -> Tensor:
        """Of a weighted sum, for the inputs alone. It is finite, and 0 if there is none."""
        if not of.requires_grad:
            return torch.zeros_like(self.inputs)
        weights = torch.ones_like(of) if weights is None else weights
        (found,) = torch.autograd.grad(of, self.inputs, weights, retain_graph=True, materialize_grads=True)
        return found.nan_to_num(0, 1, -1)  # Not in place: after a sum or a mean, its entries share their memory.


class Objective(ABC):
    finishes = True
    """Whether a row that has succeeded needs no more search."""

    @abstractmethod
    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        """`rows` says which of the attack's inputs these stand for."""

    def succeeds(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """Returns the verdict that is reported, which may take more care than a reading during the search."""
        return self.read(inputs, rows).success


class Space(ABC):
    """Which inputs are allowed. Tensors have a row for each input on their first axis."""

    def check(self, origins: Tensor) -> None:  # noqa: B027
        """Raises `UserError` if the originals are not in the space."""

    @abstractmethod
    def allows(self, inputs: Tensor, origins: Tensor) -> Tensor: ...

    @abstractmethod
    def distance(self, inputs: Tensor, origins: Tensor) -> Tensor: ...

    def stored(self, inputs: Tensor, origins: Tensor) -> Tensor:
        """As a file will hold them."""
        return inputs


@dataclass(frozen=True)
class Task[S: Space]:
    objective: Objective
    space: S
    seed: int

    def generators(self, rows: Tensor) -> list[torch.Generator]:
        """One for each row, so that a row's draws do not depend on its batch."""
        return [torch.Generator().manual_seed(self.seed + row) for row in rows.tolist()]


class Search[S: Space](ABC):
    steps: int
    needs_gradient = True
    start_is_a_try = False
    """Whether a start that fails may be the best try. If so for the original, one bad step would return that."""

    @abstractmethod
    def start(self, origins: Tensor, rows: Tensor, task: Task[S]) -> State: ...

    @abstractmethod
    def step(self, number: int, state: State, reading: Reading, task: Task[S]) -> State | None:
        """What changes in the state, after a reading of its `x`. `None` ends the search."""


class Result(NamedTuple):
    """Row for row. Where the inputs were a numpy array, so are these."""

    adversarial: Tensor
    """The success, or else the best try. It is the original in a row that was not attacked."""
    success: Tensor
    attacked: Tensor
    distance: Tensor

    @property
    def survivors(self) -> Tensor:
        return self.attacked & ~self.success

    def then(self, later: Result) -> Result:
        """With the successes of a later attack on its survivors."""
        adversarial, distance, new = self.adversarial.clone(), self.distance.clone(), later.success
        adversarial[new], distance[new] = later.adversarial[new], later.distance[new]
        return Result(adversarial, self.success | new, self.attacked, distance)

    def like(self, x: Array) -> Result:
        """Returns the result in the same kind of array as `x`, and on its device."""
        return Result(*(same_kind(values, x) for values in self))


@full_precision()
def attack[S: Space](
    x: Array,
    objective: Objective,
    space: S,
    search: Search[S],
    *,
    among: Array | None = None,
    restarts: int = 1,
    seed: int = 0,
    batch_size: int | None = None,
) -> Result:
    """Attack the rows of `x` for which `among` is true, or all. Each restart takes those that are left."""
    space.check(origins := as_tensor("x", x))
    chosen = torch.ones(len(origins), dtype=torch.bool) if among is None else as_tensor("among", among)
    result = None
    for restart in range(restarts):
        rows = chosen.to(origins.device) if result is None else result.survivors
        tried = explore(origins, objective, space, search, rows, mixed_seed(seed, restart), batch_size)
        found = verify(origins, tried, objective, space, rows, batch_size)
        result = found if result is None else result.then(found)
    assert result is not None
    return result.like(x)


def explore[S: Space](
    x: Tensor, objective: Objective, space: S, search: Search[S], among: Tensor, seed: int, batch_size: int | None
) -> Tensor:
    """Each row's best try, unchecked."""
    with torch.inference_mode(False), torch.no_grad():
        best = x.detach().clone()
        for rows in batches(x, among, batch_size):
            _search(best, rows, search, Task(objective, space, seed))
    return best


@torch.no_grad()
@full_precision()
def verify(
    x: Tensor, tried: Tensor, objective: Objective, space: Space, among: Tensor, batch_size: int | None
) -> Result:
    success = torch.zeros_like(among)
    for rows in batches(x, among, batch_size):
        success[rows] = space.allows(tried[rows], x[rows]) & objective.succeeds(tried[rows], rows)
    return Result(tried, success, among, space.distance(tried, x))


def batches(x: Tensor, among: Tensor, size: int | None) -> Sequence[Tensor]:
    rows = among.nonzero().ravel()
    return rows.split(size or usual_batch_size(x)) if len(rows) else []  # type: ignore[no-untyped-call]


def usual_batch_size(x: Tensor, copies: int = 1) -> int:
    """Returns how many rows of `x` to take at once, if memory must hold so many `copies` of each."""
    return max(min(ENTRIES_IN_A_BATCH // (copies * math.prod(x.shape[1:])), LARGEST_BATCH), 1)


def _search(best: Tensor, rows: Tensor, search: Search[Any], task: Task[Any]) -> None:
    """`best` holds the originals, and is given the best try in each of `rows`. Any success beats any failure."""
    origins, record = best[rows], torch.full((len(rows),), -math.inf, device=best.device)
    state = search.start(origins, rows, task) | {"origin": origins, "rows": rows, "record": record, "won": record > 0}
    for number in range(search.steps + 1):
        # The search moves freely, but what is tried is what would be stored. So no success is lost to rounding.
        tried, rows = task.space.stored(state["x"], state["origin"]), state["rows"]
        with torch.set_grad_enabled(differentiate := search.needs_gradient and number < search.steps):
            reading = task.objective.read(tried.detach().requires_grad_(differentiate), rows)
        success, finished = reading.success, reading.success & task.objective.finishes
        finished = finished if reading.enough is None else finished | reading.enough
        is_a_try = success | (number > 0 or search.start_is_a_try)
        gains_ground = (reading.gain > state["record"]) & (success == state["won"]) & is_a_try
        better = gains_ground | (success & ~state["won"]) | finished
        best[rows[better]] = tried[better]
        state |= {"record": reading.gain.where(better, state["record"]), "won": state["won"] | success}
        if number == search.steps or finished.all() or (changes := search.step(number, state, reading, task)) is None:
            return
        finished, state = finished | changes.pop("hopeless", False), state | changes
        if finished.all():
            return
        if finished.any():
            state = {name: values[~finished] for name, values in state.items()}


def mixed_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
