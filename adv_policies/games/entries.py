"""How a user names some entries of an observation."""

import re
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator, Field, StrictBool

from adv_policies.games.spaces import Array, Space, entries_of, keys
from adv_policies.runs.errors import UserError
from adv_policies.runs.settings import CommaSeparated, split_commas

TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

Entries = Annotated[tuple[int | str, ...], Field(min_length=1), CommaSeparated]
"""Numbers, ranges such as 4:8, keys of a Dict, or in a built-in game parts of the opponent's body."""
Mask = Annotated[
    StrictBool | tuple[int | str, ...],
    BeforeValidator(lambda given: TRUTHS.get(str(given).lower(), split_commas(given))),
]
"""True for a built-in game's own mask, or the `Entries` to freeze."""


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
            otherwise = f" Or all are among: {', '.join(other_names)}." if other_names else ""
            raise UserError(f"There is no entry {entry!r}. Each entry is one of: {choices}.{otherwise}")
        found.append(every[start:stop])
    return np.unique(np.concatenate(found))
