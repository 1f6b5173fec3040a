"""Sets up a discrete attack from records, a model and settings, and runs its search one batch at a time."""

import heapq
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from adv_policies.perturb.classifiers import Classification, Outputs
from adv_policies.perturb.discrete.classifier import Classifier
from adv_policies.perturb.discrete.edits import NONE, Constraint, EditSpace
from adv_policies.perturb.discrete.models import dense_tensor, refusal
from adv_policies.perturb.discrete.objective import QueryObjective
from adv_policies.perturb.discrete.rankers import (
    EditSamples,
    LearnedRanker,
    LookupRanker,
    RandomRanker,
    SurrogateRanker,
)
from adv_policies.perturb.discrete.records import Array, Records, Rows, Storable
from adv_policies.perturb.discrete.searches import Annealing, Beam, Ranker, neighbours
from adv_policies.perturb.driver import Search, attack, mixed_seed
from adv_policies.perturb.presets import deepfool
from adv_policies.perturb.random_models import NOTICE, RandomClassification, is_random
from adv_policies.runs.devices import AUTO, Device, full_precision, seeded
from adv_policies.runs.errors import UserError
from adv_policies.runs.progress import Report, progress, say
from adv_policies.runs.settings import Count, Positive, Seed

Method = Literal["beam", "exhaustive", "annealing"]
MaxEdits = Annotated[Count, Field(le=100)]

DEFAULT_BUDGET, MOST_CANDIDATES = 10_000, 2**21
CANDIDATES_IN_A_BATCH, BYTES_IN_A_BATCH = 2**18, 2**27
SMALLEST_PART, MOST_ROWS_PROBED = 32, 128
SAMPLED_RECORDS, SAMPLED_QUERIES = 200, 50_000
Queries = Annotated[Count, Field(le=MOST_CANDIDATES)]
RANKINGS = ("brute_force", "random", "lookup", "learned")


class Settings(BaseModel):
    """The settings of the search, which docs/discrete.md explains."""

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


class Outcome(NamedTuple):
    """The outcome of the attack on one record."""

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
        uses_torch = classifier.adapter.uses_torch or (surrogate and surrogate[0].adapter.uses_torch)
        if settings.device not in (AUTO, "cpu") and not uses_torch:
            raise UserError("device is for a torch module or a transformers model, and has no effect on this one.")
        accuracy, chance = problem.clean_accuracy, 1 / len(classifier.classes)
        is_guess = settings.classes is None and classifier.adapter.classes is None
        if is_guess and len(problem.records) >= 10 and accuracy < chance / 2:
            raise UserError(
                f"The model gets {accuracy:.0%} right if its classes are {classifier.listed}. Give "
                "classes in its own order, and see that the columns are in that too."
            )
        _ = problem._target_features, problem._batch_size  # Computing these now reports mistakes before the long work.
        return problem

    @property
    def is_random(self) -> bool:
        return isinstance(self.goal, RandomClassification)

    @property
    def clean_accuracy(self) -> float:
        return self.goal.correct_count / len(self.records)

    @property
    def part_size(self) -> int:
        """The number of records whose results are saved together: whole batches, and enough to make saving cheap."""
        return self._batch_size * math.ceil(SMALLEST_PART / self._batch_size)

    @full_precision()
    def attack(self, part: slice, report: Report) -> tuple[Any, list[Outcome]]:
        """Returns the adversarial inputs for a slice of the records, and the outcome for each record."""
        every, batches, found = np.arange(len(self.records))[part], [], []
        for first in range(0, len(every), self._batch_size):
            report(first / len(every), f"row {every[first]:,}")
            rows = every[first : first + self._batch_size]
            space, objective = self._space_and_objective(rows)
            origins, among = torch.from_numpy(space.origins), self.goal.worth_attacking[rows]
            how = {"among": among, "seed": self.settings.seed + int(rows[0]), "batch_size": len(rows)}
            with seeded(mixed_seed(self.settings.seed, 1, int(rows[0]))):
                result = attack(origins, objective, space, self._search(rows), **how)  # type: ignore[arg-type]
                points = result.adversarial.where(result.success[:, None], origins).numpy()
                batches.append(inputs := space.inputs(points))
                guesses = self.classifier.names(objective.predictions(result.adversarial, result.success), inputs)
            paths = points[:, space.path].tolist()
            for path, queries, guess in zip(paths, objective.queries.tolist(), guesses, strict=True):
                edits = [edit for edit in path if edit != NONE]
                words, gists = ([space.in_words(edit, gist) for edit in edits] for gist in (False, True))
                found.append(Outcome(bool(edits), queries, guess, words, gists, [*map(space.field, edits)]))
        is_table = isinstance(self.records, Rows)
        return pd.concat(batches, ignore_index=True) if is_table else [x for batch in batches for x in batch], found

    def allowed_edits(self) -> bytes:
        """Returns which of a fixed sample of edits the constraint allows, so that a change in it can be seen."""
        space, _ = self._space_and_objective(
            rows := np.arange(len(self.records))[:: math.ceil(len(self.records) / SAMPLED_RECORDS)]
        )
        points, _ = neighbours(space, space.origins, SAMPLED_QUERIES // len(rows), np.random.default_rng(0))
        return space.permits(space.inputs(points), points).tobytes() if len(points) else b""

    @property
    def ranker_queries(self) -> int:
        is_fitted = self.settings.ranking in ("lookup", "learned") and self.goal.worth_attacking.any()
        return self._fitted_ranker[1] if is_fitted else 0

    @cached_property
    def _fitted_ranker(self) -> tuple[LookupRanker | LearnedRanker | None, int]:
        """A ranker fitted on single edits to a sample of the records, and the number of queries that this took."""
        random, attacked = np.random.default_rng(self.settings.seed), np.flatnonzero(self.goal.worth_attacking)
        space, objective = self._space_and_objective(rows := np.sort(random.permutation(attacked)[:SAMPLED_RECORDS]))
        points, parents = neighbours(space, space.origins, SAMPLED_QUERIES // len(rows), random)
        with seeded(mixed_seed(self.settings.seed, 2)):
            before, after = (
                objective.read(x, x[:, 0]).gain.numpy() for x in map(torch.from_numpy, (space.origins, points))
            )
        known, queries = np.isfinite(after) & np.isfinite(before[parents]), int(objective.queries.sum())
        if not known.any():
            return None, queries
        samples = EditSamples(
            self.goal.labels[rows].numpy(), space, points[known], before[parents][known], after[known]
        )
        return LookupRanker(samples) if self.settings.ranking == "lookup" else LearnedRanker(
            samples, self.settings.seed
        ), queries

    def _space_and_objective(self, rows: Array) -> tuple[EditSpace, QueryObjective]:
        space = EditSpace(self.records.only(rows), self.settings.max_edits, self.settings.constraint, self.storable)
        wanted = None if self._target_features is None else self._target_features[rows]
        return space, QueryObjective(space, self.classifier, self.goal.only(rows), wanted)

    def _search(self, rows: Array) -> Search[EditSpace]:
        settings, attacked = self.settings, int(self.goal.worth_attacking[rows].sum())
        if settings.method == "annealing":
            return Annealing(settings.queries or DEFAULT_BUDGET, settings.seconds * attacked)
        if settings.method == "exhaustive":
            return Beam(settings.max_edits, MOST_CANDIDATES, MOST_CANDIDATES, is_exhaustive=True)
        ranker: Ranker | None = None
        if self.surrogate:
            ranker = SurrogateRanker(self.surrogate[0], self.surrogate[1].only(rows))
        elif settings.ranking == "random":
            ranker = RandomRanker(settings.seed)
        elif settings.ranking != "brute_force" and attacked and (fitted := self._fitted_ranker[0]):
            ranker = partial(fitted, self.goal.labels[rows].numpy())
        return Beam(settings.max_edits, settings.width, self._budget, ranker, settings.shortlist)

    @cached_property
    def _largest(self) -> tuple[int, int]:
        """Estimates of the most edits that one record allows and of the largest value's size in bytes."""
        options, size = 0, 0
        for name, kind in self.records.kinds.items():
            values = heapq.nlargest(3, self.records.originals(name), key=sys.getsizeof)
            options, size = options + max(len(kind.options(x)) for x in values), max(size, sys.getsizeof(values[0]))
        return options, size

    @property
    def _budget(self) -> int:
        return self.settings.queries or int(np.clip(BYTES_IN_A_BATCH // self._largest[1], 100, DEFAULT_BUDGET))

    @cached_property
    def _batch_size(self) -> int:
        """The number of records to attack at once, chosen so that their candidates fit in memory."""
        settings, (options, size) = self.settings, self._largest
        widest = options * math.comb(options + settings.max_edits - 1, settings.max_edits - 1)
        if settings.method != "exhaustive":
            widest = min(widest, options * (settings.width or widest), self._budget)
        return max(min(min(CANDIDATES_IN_A_BATCH, BYTES_IN_A_BATCH // size) // max(widest, 1), 2048), 1)

    @cached_property
    def _target_features(self) -> Tensor | None:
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
            # DeepFool aims twice as far as the decision boundary, because edits only get near their target.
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
    """Returns the wrapped model, and the goal of making it wrong on the first `rows` records, given by their index."""
    how = settings.features, settings.classes, settings.batch_size, settings.device
    classifier = Classifier.of(model, records, labels, *how)
    target = None if settings.target is None else int(classifier.numbers([settings.target]))
    first, numbers = records.only(slice(rows)), classifier.numbers(labels)[:rows]
    indices, size, random = torch.arange(len(first)), classifier.batch_size, False if is_surrogate else settings.random
    with progress("Classifying") as report:

        def outputs(batch: Tensor) -> Tensor:
            report(int(batch[0]) / len(first), f"row {int(batch[0]):,}")
            return classifier.outputs(first.inputs(batch.numpy(), {}))

        goal = Classification.of(outputs, indices, numbers, target, settings.outputs, size)
        if random is None and (random := is_random(goal, indices, min(size, MOST_ROWS_PROBED))):
            say(NOTICE)
        if random:
            goal = RandomClassification.around(goal, indices, size)
            goal = goal.for_search(needs_gradient=False, seeks_nearest=False, seed=settings.seed)
    return classifier, replace(goal, model=nn.Identity(), loss="margin", clear_lead=0)
