"""The summary that `sweep` prints: its table, and the runs that failed."""

from collections.abc import Iterator
from pathlib import Path

from adv_policies.commands.summaries.tables import Given, Result, table
from adv_policies.evaluation.criterion import number

MOST_LINES = 40


def sweep(result: Result, out: Path, given: Given) -> Iterator[str]:
    rows, figures = result["table"], result["figures"]
    lines = [
        [*row["point"].values(), f"{row['done']} of {row['runs']}", *(_spread(row[x]) for x in figures)] for row in rows
    ]
    yield "The median over the seeds, and their range:"
    yield table([[*rows[0]["point"], "Done", *figures], *lines[:MOST_LINES]])
    for run in [run for run in result["runs"] if "error" in run or run["passed"] is False][:MOST_LINES]:
        how = f": {run['error']} ({out / run['log']})" if "error" in run else " its gate."
        yield f"{out / run['folder']} failed{how}"
    left = f" {result['waiting']:,} are left to other shards." if result["waiting"] else ""
    yield "{done:,} runs are done and {failed:,} failed.".format(**result) + left
    yield f"Table and plots: {' '.join(str(out / name) for name in (*result['tables'], *result['plots']))}"


def _spread(found: Result | None) -> str:
    if found is None:
        return ""
    median, low, high = map(number, found.values())
    return median if low == high else f"{median} ({low} to {high})"
