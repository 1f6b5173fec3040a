"""Matches the labels in a user's data with a model's classes, however each is spelled."""

from collections.abc import Iterable
from unicodedata import normalize

import numpy as np

from adv_policies.perturb.discrete.kinds import shown


def class_name(label: object) -> str:
    """Returns the same name for 1, 1.0, "1" and True."""
    text = str(int(label) if isinstance(label, bool | np.bool_) else label).strip()
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        return str(int(text)) if text.isdecimal() else shown(float(text))
    except ValueError:
        return text


def folded(text: str) -> str:
    """Returns the text with letter case, surrounding spaces, a final full stop and Unicode form normalised."""
    return normalize("NFKC", text).casefold().strip().removesuffix(".")


def respelled(name: str, classes: Iterable[str]) -> str:
    """Returns the one of `classes` that `name` stands for, or `name` itself if there is not exactly one."""
    alike = [known for known in classes if folded(known) == folded(name)]
    return alike[0] if len(alike) == 1 else name


def spelling_groups[Value](values: Iterable[Value]) -> list[list[Value]]:
    """Returns the values in groups, each of which holds the spellings of one word."""
    groups: dict[str, list[Value]] = {}
    for value in values:
        groups.setdefault(folded(str(value)), []).append(value)
    return list(groups.values())
