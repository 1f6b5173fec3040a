"""Wraps a model of tables or texts: works out its classes, and queries it in batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from adv_policies.perturb.class_order import class_order
from adv_policies.perturb.discrete.kinds import Text
from adv_policies.perturb.discrete.labels import class_name, respelled, spelling_groups
from adv_policies.perturb.discrete.models import ModelAdapter, dense_tensor
from adv_policies.perturb.discrete.records import Array, Records, Rows
from adv_policies.runs.errors import UserError

OTHER = "another class"
EXAMPLES = 16
LARGEST_BATCH = 2**14


@dataclass(frozen=True)
class Classifier:
    adapter: ModelAdapter
    extractor: Callable[[Any], Any]
    """Turns a batch of inputs into the features that the model takes."""
    classes: Sequence[str]
    gives_classes: bool
    """Whether the model answers with its chosen class, and not with scores."""
    batch_size: int

    @classmethod
    def of(
        cls,
        model: Any,
        records: Records,
        labels: Any,
        extractor: Callable[[Any], Any] | None,
        classes: Sequence[Any] | None,
        batch_size: int | None,
        device: str,
    ) -> Classifier:
        """Queries the model on a few records to find its classes. `labels` are the labels of the whole data set."""
        table = records.frame if isinstance(records, Rows) and extractor is None else None
        extractor = extractor or (lambda inputs: inputs)
        example = extractor(records.inputs(np.arange(min(len(records), batch_size or EXAMPLES, EXAMPLES)), {}))
        adapter = ModelAdapter.of(model, device, example, table)
        answers = adapter.answers(example)
        names = list(map(class_name, pd.Series(np.asarray(labels, dtype=object)).value_counts().index))
        gives_classes = _are_classes(answers, names)

        known = adapter.classes if classes is None else classes
        if known is None and gives_classes:
            both = ["0", "1"] if set(names) <= {"0", "1"} else []
            known = sorted(group[0] for group in spelling_groups([*map(class_name, answers.ravel()), *names, *both]))
        elif known is None and len(own := adapter.output_names or ()) > 1:
            is_named = any(respelled(name, own) in own for name in names)
            known = own if is_named or not (own[0] == "LABEL_0" or all(map(str.isdecimal, names))) else None
        given = None if known is None else list(map(class_name, known))
        spellings = given or [group[0] for group in spelling_groups(names)]
        count = len(spellings) if gives_classes else max(answers[0].size, 2)
        order = class_order([respelled(name, spellings) for name in names], given, count, are_folders=False)
        # If the model returns only classes, an edit may lead to a class that is not in the data.
        order += [OTHER] if gives_classes and classes is None and adapter.classes is None else []
        return cls(adapter, extractor, order, gives_classes, batch_size or _default_batch_size(adapter, records))

    @property
    def listed(self) -> str:
        return ", ".join(name for name in self.classes[:20] if name != OTHER)

    def names(self, numbers: Tensor, inputs: Any) -> list[str]:
        """Returns the names of the predicted classes. The model is queried again for a class that has no name yet."""
        names = [self.classes[number] for number in numbers.tolist()]
        if OTHER not in names:
            return names
        answers = (x for batch in self._batches(inputs) for x in self.adapter.answers(self.extractor(batch)).ravel())
        return [class_name(answer) if name == OTHER else name for name, answer in zip(names, answers, strict=True)]

    def numbers(self, labels: Any, other: str | None = None) -> Tensor:
        """Returns the output index of each label. An unknown label is taken as `other`, or refused without that."""
        codes, distinct = pd.factorize(np.asarray(labels, dtype=object).ravel(), use_na_sentinel=False)
        names = [respelled(class_name(label), self.classes) for label in distinct]
        for name in (name for name in names if name not in self.classes and other not in self.classes):
            raise UserError(f"Unknown class {name!r}. It is not among {self.listed}: give classes.")
        return torch.tensor([self.classes.index(x if x in self.classes else str(other)) for x in names])[codes]

    def features(self, inputs: Any) -> Tensor:
        return torch.cat([dense_tensor(self.extractor(batch)) for batch in self._batches(inputs)])

    def outputs(self, inputs: Any) -> Tensor:
        """Returns the model's scores, which are one-hot if the model gives only its chosen class."""
        return torch.cat(list(map(self._outputs, self._batches(inputs))))

    def _batches(self, inputs: Any) -> Iterator[Any]:
        for first in range(0, len(inputs), self.batch_size):
            batch = inputs[first : first + self.batch_size]
            yield batch.reset_index(drop=True) if isinstance(batch, pd.DataFrame) else batch

    def _outputs(self, batch: Any) -> Tensor:
        if len(answers := self.adapter.answers(self.extractor(batch))) != len(batch):
            raise UserError(f"For {len(batch)} inputs the model returned {len(answers)} rows.")
        if self.gives_classes:
            return nn.functional.one_hot(self.numbers(answers, OTHER), len(self.classes)).double()
        if answers.dtype.kind not in "biuf":
            raise UserError(f"The model must return probabilities, scores or classes, not {answers.dtype} values.")
        return torch.tensor(answers, dtype=torch.float64)


def _are_classes(answers: Array, labels: Sequence[str]) -> bool:
    """Returns whether a model's answers are classes. Floats count as scores, unless all of them are labels."""
    if answers.size != len(answers):
        return False
    is_binary = set(labels) <= {"0", "1"}
    return answers.dtype.kind != "f" or (not is_binary and set(map(class_name, answers.ravel())) <= set(labels))


def _default_batch_size(adapter: ModelAdapter, records: Records) -> int:
    """Returns a batch size that is small for texts, since a transformer can need tens of megabytes for each."""
    has_texts = not isinstance(records, Rows) or any(isinstance(kind, Text) for kind in records.kinds.values())
    if has_texts or adapter.output_names:
        return 32 if adapter.uses_torch else 1024 if adapter.is_estimator else 128
    return 1024 if adapter.uses_torch else LARGEST_BATCH
