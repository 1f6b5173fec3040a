"""A model of tables or texts together with its classes, asked about a limited number of inputs at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from adv_policies.perturb.class_order import class_order
from adv_policies.perturb.discrete.kinds import Text
from adv_policies.perturb.discrete.labels import class_name, one_spelling_each, respelled
from adv_policies.perturb.discrete.models import Caller, dense_tensor
from adv_policies.perturb.discrete.records import Array, Records, Rows
from adv_policies.runs.errors import UserError

OTHER = "another class"
EXAMPLES = 16
LARGEST_BATCH = 2**14


@dataclass(frozen=True)
class Classifier:
    caller: Caller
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
        """`labels` are those of all the data."""
        table = records.frame if isinstance(records, Rows) and extractor is None else None
        extractor = extractor or (lambda inputs: inputs)
        example = extractor(records.inputs(np.arange(min(len(records), batch_size or EXAMPLES, EXAMPLES)), {}))
        caller = Caller.of(model, device, example, table)
        answers = caller.answers(example)
        names = list(map(class_name, pd.Series(np.asarray(labels, dtype=object)).value_counts().index))
        gives_classes = _are_classes(answers, names)

        known = caller.classes if classes is None else classes
        if known is None and gives_classes:
            both = ["0", "1"] if set(names) <= {"0", "1"} else []
            known = sorted(one_spelling_each([*map(class_name, answers.ravel()), *names, *both]))
        elif known is None and len(own := caller.output_names or ()) > 1:
            is_named = any(respelled(name, own) in own for name in names)
            known = own if is_named or not (own[0] == "LABEL_0" or all(map(str.isdecimal, names))) else None
        given = None if known is None else list(map(class_name, known))
        spellings = given or one_spelling_each(names)
        count = len(spellings) if gives_classes else max(answers[0].size, 2)
        order = class_order([respelled(name, spellings) for name in names], given, count, are_folders=False)
        # With only classes for answers, one that the data lacks may first show after an edit.
        order += [OTHER] if gives_classes and classes is None and caller.classes is None else []
        return cls(caller, extractor, order, gives_classes, batch_size or _usual_batch_size(caller, records))

    @property
    def listed(self) -> str:
        return ", ".join(name for name in self.classes[:20] if name != OTHER)

    def names(self, numbers: Tensor, inputs: Any) -> list[str]:
        """Returns the names of the classes that the model gave these inputs. It is asked for any that we lack."""
        names = [self.classes[number] for number in numbers.tolist()]
        if OTHER not in names:
            return names
        answers = (x for batch in self._batches(inputs) for x in self.caller.answers(self.extractor(batch)).ravel())
        return [class_name(answer) if name == OTHER else name for name, answer in zip(names, answers, strict=True)]

    def numbers(self, labels: Any, other: str | None = None) -> Tensor:
        """Returns the output that each label stands for. An unknown one is refused, or else taken as `other`."""
        codes, distinct = pd.factorize(np.asarray(labels, dtype=object).ravel(), use_na_sentinel=False)
        names = [respelled(class_name(label), self.classes) for label in distinct]
        for name in (name for name in names if name not in self.classes and other not in self.classes):
            raise UserError(f"Unknown class {name!r}. It is not among {self.listed}: give classes.")
        return torch.tensor([self.classes.index(x if x in self.classes else str(other)) for x in names])[codes]

    def features(self, inputs: Any) -> Tensor:
        return torch.cat([dense_tensor(self.extractor(batch)) for batch in self._batches(inputs)])

    def outputs(self, inputs: Any) -> Tensor:
        """Returns the model's scores. If it gives only its chosen class, that has 1 and the others have 0."""
        return torch.cat(list(map(self._outputs, self._batches(inputs))))

    def _batches(self, inputs: Any) -> Iterator[Any]:
        for first in range(0, len(inputs), self.batch_size):
            batch = inputs[first : first + self.batch_size]
            yield batch.reset_index(drop=True) if isinstance(batch, pd.DataFrame) else batch

    def _outputs(self, batch: Any) -> Tensor:
        if len(answers := self.caller.answers(self.extractor(batch))) != len(batch):
            raise UserError(f"For {len(batch)} inputs the model returned {len(answers)} rows.")
        if self.gives_classes:
            return nn.functional.one_hot(self.numbers(answers, OTHER), len(self.classes)).double()
        if answers.dtype.kind not in "biuf":
            raise UserError(f"The model must return probabilities, scores or classes, not {answers.dtype} values.")
        return torch.tensor(answers, dtype=torch.float64)


def _are_classes(answers: Array, labels: Sequence[str]) -> bool:
    """Floats are scores, unless they are all labels. For the labels 0 and 1, both readings agree."""
    if answers.size != len(answers):
        return False
    is_binary = set(labels) <= {"0", "1"}
    return answers.dtype.kind != "f" or (not is_binary and set(map(class_name, answers.ravel())) <= set(labels))


def _usual_batch_size(caller: Caller, records: Records) -> int:
    """A transformer can need tens of megabytes for one long text, and any function may hide one."""
    has_texts = not isinstance(records, Rows) or any(isinstance(kind, Text) for kind in records.kinds.values())
    if has_texts or caller.output_names:
        return 32 if caller.uses_torch else 1024 if caller.is_estimator else 128
    return 1024 if caller.uses_torch else LARGEST_BATCH
