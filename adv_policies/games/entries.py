"""Parses the names that a user gives to entries of an observation, such as `3`, `4:8` or the key of a Dict."""

import re
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator, Field, StrictBool

from adv_policies.games.spaces import Array, Space, entries_of, keys
from adv_policies.runs.errors import UserError
from adv_policies.runs.settings import CommaSeparated, split_commas

BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

Entries = Annotated[tuple[int | str, ...], Field(min_length=1), CommaSeparated]
"""Each entry is a number, a range such as 4:8, the key of a Dict, or a part of a built-in opponent's body."""
Mask = Annotated[
    StrictBool | tuple[int | str, ...],
    BeforeValidator(lambda given: BOOLEAN_WORDS.get(str(given).lower(), split_commas(given))),
]
"""A mask is True for a built-in game's standard mask, or else lists the `Entries` to freeze."""


def entry_indices(names: Entries, space: Space, other_names: Sequence[str]) -> Array:
    """Returns the indices in a flat observation. `other_names` are only offered in the message for a mistake."""
    every, found = np.arange(spaces.flatdim(space)), []
    for entry in map(str, names):
        if entry in keys(space):
            found.append(every[entries_of(space, entry)])
            continue
        numbers = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", entry)
        start, stop = (int(numbers[1]), int(numbers[2] or int(numbers[1]) + 1)) if numbers else (0, 0)
        if not start < stop <= len(every):
            choices = ", ".join([f"a number or range within 0:{len(every)}", *keys(space)])
            otherwise = f" Or all entries are among: {', '.join(other_names)}." if other_names else ""
            raise UserError(f"There is no entry {entry!r}. Each entry is one of: {choices}.{otherwise}")
        found.append(every[start:stop])
    return np.unique(np.concatenate(found))
