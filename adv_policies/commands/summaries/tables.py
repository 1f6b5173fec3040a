"""What all summaries are made of."""

from collections.abc import Mapping, Sequence
from typing import Any

Result = dict[str, Any]
Given = Mapping[str, Any]
"""The command's keys."""


def table(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, map(str, row), widths, strict=False)).rstrip() for row in rows)
