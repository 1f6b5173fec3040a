"""Attacks a table a part at a time, and writes the edited rows and what they have in common."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from adv_policies.perturb.discrete.problem import Problem
from adv_policies.perturb.discrete.records import Array
from adv_policies.perturb.tables.reading import Table
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import RunFolder
from adv_policies.runs.progress import Report
from adv_policies.runs.shards import Parts, Shard

ROWS_FILE, RECORDS_FILE = "adversarial.csv", "rows.jsonl"
MOST_EDITS_LISTED = 20


def new_cells(edited: Any, originals: Any) -> dict[str, tuple[Array, list[Any]]]:
    """For each column with any, the rows that have changed and what they hold. A list is one column with no name."""
    if not isinstance(edited, pd.DataFrame):
        edited, originals = (pd.DataFrame({"": texts}, dtype=object) for texts in (edited, originals))
    rows, columns = np.nonzero(~((edited == originals) | (edited.isna() & originals.isna())).to_numpy(dtype=bool))
    return {
        str(edited.columns[n]): (rows[columns == n], edited.iloc[rows[columns == n], n].tolist()) for n in set(columns)
    }


@dataclass(frozen=True)
class Findings:
    run: RunFolder
    table: Table
    problem: Problem
    columns: Mapping[str, int]
    """Where each of the model's columns is in the table."""

    def work(self, shard: Shard | None, settings: Mapping[str, Any]) -> dict[str, Any]:
        size, count = self.problem.part_size, len(self.problem.records)
        parts = Parts(self.run, [f"rows from {first}" for first in range(0, count, size)])
        parts.work(shard, (slice(first, first + size) for first in range(0, count, size)), self._attack_part)
        return parts.finish(lambda found: {**self._gathered(found), **settings})

    def _attack_part(self, part: slice, report: Report) -> dict[str, Any]:
        problem, table = self.problem, self.table
        (inputs, found), rows = problem.attack(part, report), np.arange(len(problem.records))[part]
        labels, attacked = problem.goal.labels[part].tolist(), problem.goal.worth_attacking[part].tolist()
        records = [
            {"row": row, "line": table.lines[row], "label": problem.classifier.classes[label], "attacked": is_attacked}
            | own._asdict()
            for row, label, is_attacked, own in zip(rows.tolist(), labels, attacked, found, strict=True)
        ]
        cells = [
            (int(row), self.columns[column], table.text(value, self.columns[column]))
            for column, (where, values) in new_cells(inputs, problem.records.inputs(rows, {})).items()
            for row, value in zip(rows[where], values, strict=True)
        ]
        return {"records": records, "cells": cells, "ranker_queries": problem.ranker_queries}

    def _gathered(self, parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        table, goal, path = self.table, self.problem.goal, self.run.path
        cells, queries, ranker_queries = table.cells[: len(goal.labels)].copy(), 0, 0
        samples, successes, lengths, gists, fields = (Counter[Any]() for _ in range(5))
        with replacing(path / RECORDS_FILE) as partial, partial.open("w", encoding="utf-8") as file:
            for part in parts:
                ranker_queries = part["ranker_queries"]
                for row, column, text in part["cells"]:
                    cells[row, column] = text
                for record in part["records"]:
                    gists.update(dict.fromkeys(record.pop("gists"), 1))
                    fields.update(dict.fromkeys(filter(None, record.pop("fields")), 1))
                    samples[record["label"]] += record["attacked"]
                    successes[record["label"]] += record["success"]
                    lengths[len(record["edits"])] += 1
                    queries += record["queries"]
                    print(json.dumps(record, ensure_ascii=False), file=file)
        with replacing(path / ROWS_FILE) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=table.separator).writerows([table.header, *cells.tolist()])
        return {
            "rows": len(cells),
            "clean_accuracy": float(goal.correct.double().mean()),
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
