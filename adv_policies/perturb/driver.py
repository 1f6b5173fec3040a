"""The loop that every input attack shares, and its three interfaces: `Objective`, `Space` and `Search`."""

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
"""The tensors that a search keeps, with one row for each input. The candidate inputs are under `x`.

The loop adds `origin` and `rows`. If a step returns a `hopeless` mask, the loop drops those rows.
"""

ENTRIES_PER_BATCH = 2**20
MAX_BATCH_SIZE = 128


@dataclass(frozen=True)
class Reading:
    """An objective's evaluation of a batch of candidate inputs."""

    inputs: Tensor
    gain: Tensor
    """The value that the search maximises in each row."""
    success: Tensor
    leads: Tensor | None = None
    """The margins, of shape (rows, ways to succeed). A margin above 0 is a success."""
    enough: Tensor | None = None
    """A mask of the rows that can stop early, even if the objective's `finishes` is false."""

    def gradient(self, of: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns the gradient of a weighted sum of `of` with respect to the inputs. It is finite, and 0 if absent."""
        if not of.requires_grad:
            return torch.zeros_like(self.inputs)
        weights = torch.ones_like(of) if weights is None else weights
        (found,) = torch.autograd.grad(of, self.inputs, weights, retain_graph=True, materialize_grads=True)
        return found.nan_to_num(0, 1, -1)  # This makes a copy, because the entries may share their memory.


class Objective(ABC):
    finishes = True
    """Whether a row that has succeeded needs no more search."""

    @abstractmethod
    def read(self, inputs: Tensor, rows: Tensor) -> Reading:
        """Evaluates the candidate `inputs`. `rows` holds their indices among the originals."""

    def succeeds(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """Returns the final verdict on each input, which may be more thorough than a reading during the search."""
        return self.read(inputs, rows).success


class Space(ABC):
    """The set of inputs that an attack may produce. Tensors have a row for each input on their first axis."""

    def check(self, origins: Tensor) -> None:  # noqa: B027
        """Raises `UserError` if the originals are not in the space."""

    @abstractmethod
    def allows(self, inputs: Tensor, origins: Tensor) -> Tensor: ...

    @abstractmethod
    def distance(self, inputs: Tensor, origins: Tensor) -> Tensor: ...

    def stored(self, inputs: Tensor, origins: Tensor) -> Tensor:
        """Returns the inputs as a file will store them, for example rounded to 8 bits."""
        return inputs


@dataclass(frozen=True)
class Task[S: Space]:
    objective: Objective
    space: S
    seed: int

    def generators(self, rows: Tensor) -> list[torch.Generator]:
        """Returns a random generator for each row, so that a row's random numbers do not depend on its batch."""
        return [torch.Generator().manual_seed(self.seed + row) for row in rows.tolist()]


class Search[S: Space](ABC):
    steps: int
    needs_gradient = True
    start_is_a_try = False
    """Whether a failed starting point may be returned as the best candidate. It should not if it is the original."""

    @abstractmethod
    def start(self, origins: Tensor, rows: Tensor, task: Task[S]) -> State: ...

    @abstractmethod
    def step(self, number: int, state: State, reading: Reading, task: Task[S]) -> State | None:
        """Returns the updates to the state, given the reading of its `x`, or `None` to end the search."""


class Result(NamedTuple):
    """An attack's outcome for each input. If the inputs were a numpy array, the fields are numpy arrays too."""

    adversarial: Tensor
    """The successful input, or else the best candidate. A row that was not attacked holds the original."""
    success: Tensor
    attacked: Tensor
    distance: Tensor

    @property
    def survivors(self) -> Tensor:
        return self.attacked & ~self.success

    def then(self, later: Result) -> Result:
        """Returns this result updated with the successes of a later attack on its survivors."""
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
    """Attacks the rows of `x` where `among` is true, or all rows. Each restart attacks the rows that survived."""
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
    """Runs the search and returns the best candidate for each row, which `verify` has yet to check."""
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
    """Returns a result in which a row succeeds only if the space allows it and the objective confirms it."""
    success = torch.zeros_like(among)
    for rows in batches(x, among, batch_size):
        success[rows] = space.allows(tried[rows], x[rows]) & objective.succeeds(tried[rows], rows)
    return Result(tried, success, among, space.distance(tried, x))


def batches(x: Tensor, among: Tensor, size: int | None) -> Sequence[Tensor]:
    rows = among.nonzero().ravel()
    return rows.split(size or batch_size_for(x)) if len(rows) else []  # type: ignore[no-untyped-call]


def batch_size_for(x: Tensor, copies: int = 1) -> int:
    """Returns the default number of rows in a batch, if memory must hold this many `copies` of each row."""
    return max(min(ENTRIES_PER_BATCH // (copies * math.prod(x.shape[1:])), MAX_BATCH_SIZE), 1)


def _search(best: Tensor, rows: Tensor, search: Search[Any], task: Task[Any]) -> None:
    """Overwrites these rows of `best`, the originals, with their best candidates. A success beats any failure."""
    origins, record = best[rows], torch.full((len(rows),), -math.inf, device=best.device)
    state = search.start(origins, rows, task) | {"origin": origins, "rows": rows, "record": record, "won": record > 0}
    for number in range(search.steps + 1):
        # Candidates are evaluated as they would be stored, so that rounding cannot undo a success.
        tried, rows = task.space.stored(state["x"], state["origin"]), state["rows"]
        with torch.set_grad_enabled(differentiate := search.needs_gradient and number < search.steps):
            reading = task.objective.read(tried.detach().requires_grad_(differentiate), rows)
        success, finished = reading.success, reading.success & task.objective.finishes
        finished = finished if reading.enough is None else finished | reading.enough
        is_candidate = success | (number > 0 or search.start_is_a_try)
        improves = (reading.gain > state["record"]) & (success == state["won"]) & is_candidate
        better = improves | (success & ~state["won"]) | finished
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
