"""Matches the labels in a data set to the outputs of a model."""

import re
from collections.abc import Iterable, Sequence

from adv_policies.runs.errors import UserError


def label_name(label: object) -> str:
    """Returns the same name for 1, 1.0 and True, and the text of a label that is stored as bytes."""
    if isinstance(label, float | bool):
        return f"{label:.15g}"
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


def class_order(found: Iterable[str], given: Sequence[object] | None, count: int, are_folders: bool) -> list[str]:
    """Returns the label of each of the model's `count` outputs: the `given` names, or else the `found` ones sorted."""
    labels, numbers = sorted(set(found)), [str(number) for number in range(count)]
    if not are_folders and all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in labels):
        labels.sort(key=float)
    if given is not None:
        if len(set(names := [str(name) for name in given])) != count or len(names) != count:
            raise UserError(f"The model has {count} classes, and classes has {len(set(names))} different names.")
        if unknown := sorted(set(labels) - set(names)):
            raise UserError(f"The label {unknown[0]!r} is not among the model's classes: {', '.join(names[:20])}.")
        return names
    if set(labels) <= set(numbers):
        # torchvision's ImageFolder sorts folders as text, which puts 10 before 2.
        if are_folders and count > 10:
            raise UserError("The folders may be the model's classes by number, or sorted as text. Give classes.")
        return numbers
    if len(labels) != count:
        raise UserError(f"The model has {count} classes, and the data {len(labels)}. Give classes, in its order.")
    return labels
