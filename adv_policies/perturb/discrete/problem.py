"""Puts records, a model and a search together, and runs the driver on them a batch at a time."""

import heapq
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from adv_policies.perturb.classifiers import Classification, Outputs
from adv_policies.perturb.discrete.classifier import Classifier
from adv_policies.perturb.discrete.edits import NONE, Constraint, Edits
from adv_policies.perturb.discrete.goals import goal_of
from adv_policies.perturb.discrete.models import dense_tensor, refusal
from adv_policies.perturb.discrete.objective import Queried
from adv_policies.perturb.discrete.rankers import AtRandom, Learned, Lessons, Lookup, Surrogate
from adv_policies.perturb.discrete.records import Array, Records, Rows, Storable
from adv_policies.perturb.discrete.searches import Annealing, Beam, Ranker, neighbours
from adv_policies.perturb.driver import Search, attack, mixed_seed
from adv_policies.perturb.presets import deepfool
from adv_policies.perturb.random_models import RandomClassification
from adv_policies.runs.devices import AUTO, Device, full_precision, seeded
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import Report
from adv_policies.runs.settings import Count, Positive, Seed

Method = Literal["beam", "exhaustive", "annealing"]
MaxEdits = Annotated[Count, Field(le=100)]

USUAL_BUDGET, MOST_CANDIDATES = 10_000, 2**21
CANDIDATES_IN_A_BATCH, BYTES_IN_A_BATCH = 2**18, 2**27
SMALLEST_PART = 32
LESSON_RECORDS, LESSON_QUERIES = 200, 50_000
Queries = Annotated[Count, Field(le=MOST_CANDIDATES)]
RANKINGS = ("brute_force", "random", "lookup", "learned")


class Settings(BaseModel):
    """docs/discrete.md explains each."""

    max_edits: MaxEdits = 2
    method: Method = "beam"
    width: Count | None = None
    ranking: Any = "brute_force"
    shortlist: Count = 5
    queries: Queries | None = None
    seconds: Positive = 0.1
    target: Any = None
    target_features: Any = None
    features: Callable[[Any], Any] | None = None
    constraint: Constraint | None = None
    classes: Sequence[Any] | None = None
    outputs: Outputs = "probabilities"
    random: bool | None = None
    batch_size: Count | None = None
    device: Device = AUTO
    seed: Seed = 0

    def refuse_unused(self) -> None:
        """Refuses a key that was given and can have no effect on this search."""
        if self.method != "beam" and (self.width or self.ranking != "brute_force"):
            raise UserError(f"width and ranking are for method=beam, not {self.method}.")
        uses = {
            "shortlist": (self.ranking != "brute_force", "a ranking other than brute_force"),
            "seconds": (self.method == "annealing", "method=annealing"),
            "queries": (self.method != "exhaustive" or self.queries is None, "method=beam or annealing"),
        }
        for key, (is_used, purpose) in uses.items():
            if key in self.model_fields_set and not is_used:
                raise UserError(f"{key} is for {purpose}, and can have no effect here. Leave it out.")


class Found(NamedTuple):
    """For one record."""

    success: bool
    queries: int
    prediction: str
    edits: list[str]
    gists: list[str]
    fields: list[str]


@dataclass(frozen=True)
class Problem:
    model: Any
    records: Records
    classifier: Classifier
    goal: Classification
    settings: Settings
    storable: Storable
    surrogate: tuple[Classifier, Classification] | None
    """The cheaper model that ranks the candidates, if there is one, and its goal."""

    @classmethod
    @full_precision()
    def of(
        cls,
        model: Any,
        records: Records,
        labels: Any,
        settings: Settings,
        rows: int | None = None,
        storable: Storable = lambda new, old: True,
    ) -> Problem:
        if not len(records) or len(labels) != len(records) or not records.kinds:
            raise UserError(
                f"There are {len(records)} inputs, {len(labels)} labels and {len(records.kinds)} editable fields."
            )
        if isinstance(settings.ranking, str) and settings.ranking not in RANKINGS:
            raise UserError(f"ranking cannot be {settings.ranking!r}. It is {', '.join(RANKINGS)} or a model.")
        settings.refuse_unused()
        with _trying_the_model(), seeded(mixed_seed(settings.seed, 0)):
            classifier, goal = _classified(model, records, labels, rows, settings)
            surrogate = None
            if not isinstance(settings.ranking, str):
                surrogate = _classified(settings.ranking, records, labels, rows, settings, is_surrogate=True)
        problem = cls(model, records.only(slice(rows)), classifier, goal, settings, storable, surrogate)
        uses_torch = classifier.caller.uses_torch or (surrogate and surrogate[0].caller.uses_torch)
        if settings.device not in (AUTO, "cpu") and not uses_torch:
            raise UserError("device is for a torch module or a transformers model, and has no effect on this one.")
        accuracy, chance = problem.clean_accuracy, 1 / len(classifier.classes)
        is_guess = settings.classes is None and classifier.caller.classes is None
        if is_guess and len(problem.records) >= 10 and accuracy < chance / 2:
            raise UserError(
                f"The model gets {accuracy:.0%} right if its classes are {classifier.listed}. Give "
                "classes in its own order, and see that the columns are in that too."
            )
        _ = problem._wanted, problem._batch_size  # Their mistakes are named before long work.
        return problem

    @property
    def is_random(self) -> bool:
        return isinstance(self.goal, RandomClassification)

    @property
    def clean_accuracy(self) -> float:
        return self.goal.correct_count / len(self.records)

    @property
    def part_size(self) -> int:
        """Whole batches, and enough of them that keeping their results costs little."""
        return self._batch_size * math.ceil(SMALLEST_PART / self._batch_size)

    @full_precision()
    def attack(self, part: slice, report: Report) -> tuple[Any, list[Found]]:
        """The adversarial inputs of these records, and what became of each."""
        every, batches, found = np.arange(len(self.records))[part], [], []
        for first in range(0, len(every), self._batch_size):
            report(first / len(every), f"row {every[first]:,}")
            rows = every[first : first + self._batch_size]
            space, objective = self._within(rows)
            origins, among = torch.from_numpy(space.origins), self.goal.worth_attacking[rows]
            how = {"among": among, "seed": self.settings.seed + int(rows[0]), "batch_size": len(rows)}
            with seeded(mixed_seed(self.settings.seed, 1, int(rows[0]))):
                result = attack(origins, objective, space, self._search(rows), **how)  # type: ignore[arg-type]
                points = result.adversarial.where(result.success[:, None], origins).numpy()
                batches.append(inputs := space.inputs(points))
                guesses = self.classifier.names(objective.predictions(result.adversarial, result.success), inputs)
            for path, queries, guess in zip(
                points[:, space.path].tolist(), objective.queries.tolist(), guesses, strict=True
            ):
                edits = [edit for edit in path if edit != NONE]
                words, gists = ([space.in_words(edit, gist) for edit in edits] for gist in (False, True))
                found.append(Found(bool(edits), queries, guess, words, gists, [*map(space.field, edits)]))
        is_table = isinstance(self.records, Rows)
        return pd.concat(batches, ignore_index=True) if is_table else [x for batch in batches for x in batch], found

    def allowed_edits(self) -> bytes:
        """Returns which of a fixed sample of edits the constraint allows, so that a change in it can be seen."""
        space, _ = self._within(rows := np.arange(len(self.records))[:: math.ceil(len(self.records) / LESSON_RECORDS)])
        points, _ = neighbours(space, space.origins, LESSON_QUERIES // len(rows), np.random.default_rng(0))
        return space.permits(space.inputs(points), points).tobytes() if len(points) else b""

    @property
    def ranker_queries(self) -> int:
        is_taught = self.settings.ranking in ("lookup", "learned") and self.goal.worth_attacking.any()
        return self._taught[1] if is_taught else 0

    @cached_property
    def _taught(self) -> tuple[Lookup | Learned | None, int]:
        """A ranker made from single edits to some of the records, and the queries that it took."""
        random, attacked = np.random.default_rng(self.settings.seed), np.flatnonzero(self.goal.worth_attacking)
        space, objective = self._within(rows := np.sort(random.permutation(attacked)[:LESSON_RECORDS]))
        points, parents = neighbours(space, space.origins, LESSON_QUERIES // len(rows), random)
        with seeded(mixed_seed(self.settings.seed, 2)):
            before, after = (
                objective.read(x, x[:, 0]).gain.numpy() for x in map(torch.from_numpy, (space.origins, points))
            )
        known, queries = np.isfinite(after) & np.isfinite(before[parents]), int(objective.queries.sum())
        if not known.any():
            return None, queries
        lessons = Lessons(self.goal.labels[rows].numpy(), space, points[known], before[parents][known], after[known])
        return Lookup(lessons) if self.settings.ranking == "lookup" else Learned(lessons, self.settings.seed), queries

    def _within(self, rows: Array) -> tuple[Edits, Queried]:
        space = Edits(self.records.only(rows), self.settings.max_edits, self.settings.constraint, self.storable)
        wanted = None if self._wanted is None else self._wanted[rows]
        return space, Queried(space, self.classifier, self.goal.only(rows), wanted)

    def _search(self, rows: Array) -> Search[Edits]:
        settings, attacked = self.settings, int(self.goal.worth_attacking[rows].sum())
        if settings.method == "annealing":
            return Annealing(settings.queries or USUAL_BUDGET, settings.seconds * attacked)
        if settings.method == "exhaustive":
            return Beam(settings.max_edits, MOST_CANDIDATES, MOST_CANDIDATES, is_exhaustive=True)
        ranker: Ranker | None = None
        if self.surrogate:
            ranker = Surrogate(self.surrogate[0], self.surrogate[1].only(rows))
        elif settings.ranking == "random":
            ranker = AtRandom(settings.seed)
        elif settings.ranking != "brute_force" and attacked and (taught := self._taught[0]):
            ranker = partial(taught, self.goal.labels[rows].numpy())
        return Beam(settings.max_edits, settings.width, self._budget, ranker, settings.shortlist)

    @cached_property
    def _largest(self) -> tuple[int, int]:
        """The options of a record, and the bytes of a value. The longest values have the most of both."""
        options, size = 0, 0
        for name, kind in self.records.kinds.items():
            values = heapq.nlargest(3, self.records.originals(name), key=sys.getsizeof)
            options, size = options + max(len(kind.options(x)) for x in values), max(size, sys.getsizeof(values[0]))
        return options, size

    @property
    def _budget(self) -> int:
        return self.settings.queries or int(np.clip(BYTES_IN_A_BATCH // self._largest[1], 100, USUAL_BUDGET))

    @cached_property
    def _batch_size(self) -> int:
        """So that a batch's candidates fit in memory."""
        settings, (options, size) = self.settings, self._largest
        widest = options * math.comb(options + settings.max_edits - 1, settings.max_edits - 1)
        if settings.method != "exhaustive":
            widest = min(widest, options * (settings.width or widest), self._budget)
        return max(min(min(CANDIDATES_IN_A_BATCH, BYTES_IN_A_BATCH // size) // max(widest, 1), 2048), 1)

    @cached_property
    def _wanted(self) -> Tensor | None:
        wanted, classifier = self.settings.target_features, self.classifier
        if wanted is None:
            return None
        count = len(self.records)
        features = classifier.features(self.records.inputs(np.arange(count if isinstance(wanted, str) else 1), {}))
        shape = count, *features.shape[1:]
        if isinstance(wanted, str):
            if wanted != "gradient" or not isinstance(self.model, nn.Module):
                raise UserError("target_features is an array, or for a model that is a torch module, gradient.")
            x = features.to(next(self.model.parameters()))
            options: dict[str, Any] = {"box": None, "target": self.goal.targets, "outputs": self.goal.outputs}
            options |= {"device": self.settings.device, "batch_size": classifier.batch_size}
            # Twice as far as the boundary, because edits will only get near.
            wanted = deepfool(self.model, x, self.goal.labels, overshoot=1, **options).adversarial.cpu()
        if (wanted := dense_tensor(wanted)).shape not in (shape, shape[1:]):
            raise UserError(f"target_features has shape {tuple(wanted.shape)}, and the features {shape}.")
        return wanted.expand(shape)


@contextmanager
def _trying_the_model() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, RuntimeError, AttributeError) as error:
        raise refusal(error) from error


def _classified(
    model: Any, records: Records, labels: Any, rows: int | None, settings: Settings, is_surrogate: bool = False
) -> tuple[Classifier, Classification]:
    """The classes come from all the records, and the goal is for the first `rows`."""
    how = settings.features, settings.classes, settings.batch_size, settings.device
    classifier = Classifier.of(model, records, labels, *how)
    target = None if settings.target is None else int(classifier.numbers([settings.target]))
    first, numbers = records.only(slice(rows)), classifier.numbers(labels)[:rows]
    random = False if is_surrogate else settings.random
    return classifier, goal_of(classifier, first, numbers, target, settings.outputs, random, settings.seed)
