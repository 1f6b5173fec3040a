"""The types and the plain-text table that all summaries use."""

from collections.abc import Mapping, Sequence
from typing import Any

Result = dict[str, Any]
Given = Mapping[str, Any]
"""The keys that the command was given."""


def table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, map(str, row), widths, strict=False)).rstrip() for row in rows)
