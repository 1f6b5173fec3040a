"""Attacks a table in resumable parts, then writes the edited rows, a record for each row and the totals."""

import csv
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from adv_policies.perturb.discrete.problem import Problem
from adv_policies.perturb.discrete.records import Array
from adv_policies.perturb.tables.table import Table
from adv_policies.runs.archive import Format
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import RunFolder
from adv_policies.runs.progress import Report
from adv_policies.runs.shards import Shard, ShardedWork

ROWS_FILE, RECORDS_FILE = "adversarial.csv", "rows.jsonl"
RECORD = Format("row record", 1)
"""A record with no version was written before the format had one, and is version 1."""
MOST_EDITS_LISTED = 20


def new_cells(edited: Any, originals: Any) -> Iterator[tuple[int, str, Any]]:
    """Yields the row, column and value of each cell that has changed. A list is one column with no name."""
    if not isinstance(edited, pd.DataFrame):
        edited, originals = (pd.DataFrame({"": texts}, dtype=object) for texts in (edited, originals))
    for name in (name for name in edited if not edited[name].equals(originals[name])):
        new, old = (frame[name].to_numpy(dtype=object, na_value=None) for frame in (edited, originals))
        yield from ((row, name, new[row]) for row in np.flatnonzero(new != old).tolist())


@dataclass(frozen=True)
class TableAttack:
    run: RunFolder
    table: Table
    problem: Problem
    columns: Mapping[str, int]
    """The index in the table of each of the model's columns."""
    lines: Array
    """The line of the file on which each row starts."""

    def work(self, shard: Shard | None, settings: Mapping[str, Any]) -> dict[str, Any]:
        size, count = self.problem.part_size, len(self.problem.records)
        parts = ShardedWork(self.run, [f"rows from {first}" for first in range(0, count, size)])
        parts.work(shard, (slice(first, first + size) for first in range(0, count, size)), self._attack_part)
        return parts.finish(lambda found: {**self._gathered(found), **settings})

    def _attack_part(self, part: slice, report: Report) -> dict[str, Any]:
        problem, table = self.problem, self.table
        (inputs, found), rows = problem.attack(part, report), np.arange(len(problem.records))[part]
        labels, attacked = problem.goal.labels[part].tolist(), problem.goal.worth_attacking[part].tolist()
        records = [
            {"row": row, "line": int(self.lines[row])}
            | {"label": problem.classifier.classes[label], "attacked": is_attacked}
            | own._asdict()
            for row, label, is_attacked, own in zip(rows.tolist(), labels, attacked, found, strict=True)
        ]
        cells = [
            (int(rows[row]), self.columns[column], table.text(value, self.columns[column]))
            for row, column, value in new_cells(inputs, problem.records.inputs(rows, {}))
        ]
        return {"records": records, "cells": cells, "ranker_queries": problem.ranker_queries}

    def _gathered(self, parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        path = self.run.path
        changes, queries, ranker_queries = defaultdict[int, dict[int, str]](dict), 0, 0
        samples, successes, lengths, gists, fields = (Counter[Any]() for _ in range(5))
        with replacing(path / RECORDS_FILE) as partial, partial.open("w", encoding="utf-8") as file:
            for part in parts:
                ranker_queries = part["ranker_queries"]
                for row, column, text in part["cells"]:
                    changes[row][column] = text
                for record in part["records"]:
                    gists.update(dict.fromkeys(record.pop("gists"), 1))
                    fields.update(dict.fromkeys(filter(None, record.pop("fields")), 1))
                    samples[record["label"]] += record["attacked"]
                    successes[record["label"]] += record["success"]
                    lengths[len(record["edits"])] += 1
                    queries += record["queries"]
                    print(json.dumps({"version": RECORD.version, **record}, ensure_ascii=False), file=file)
        self._write_rows(changes)
        return {
            "rows": len(self.lines),
            "clean_accuracy": self.problem.clean_accuracy,
            "samples": samples.total(),
            "successes": successes.total(),
            "model_queries": queries + ranker_queries,
            "by_class": {name: {"samples": n, "successes": successes[name]} for name, n in sorted(samples.items())},
            "by_edits": {str(number): lengths[number] for number in range(1, self.problem.settings.max_edits + 1)},
            "by_column": dict(fields.most_common()),
            "top_edits": dict(gists.most_common(MOST_EDITS_LISTED)),
            "adversarial": ROWS_FILE,
            "records": RECORDS_FILE,
        }

    def _write_rows(self, changes: Mapping[int, Mapping[int, str]]) -> None:
        with replacing(self.run.path / ROWS_FILE) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, **self.table.style.dialect)
            writer.writerow(self.table.header)
            for number, row in enumerate(islice(self.table.rows(), len(self.lines))):
                for column, text in changes.get(number, {}).items():
                    row.cells[column] = text
                writer.writerow(row.cells)
