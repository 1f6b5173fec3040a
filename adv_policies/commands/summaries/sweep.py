"""What `sweep` prints."""

from pathlib import Path

from adv_policies.commands.summaries.tables import Given, Result, table
from adv_policies.evaluation.criterion import number

MOST_LINES = 40


def sweep(result: Result, out: Path, given: Given) -> str:
    rows, figures = result["table"], result["figures"]
    lines = [
        [*row["point"].values(), f"{row['done']} of {row['runs']}", *(_spread(row[x]) for x in figures)] for row in rows
    ]
    problems = [
        f"{out / run['folder']} failed: {run['error']} ({out / run['log']})"
        if "error" in run
        else f"{out / run['folder']} failed its gate."
        for run in result["runs"]
        if "error" in run or run["passed"] is False
    ]
    left = f" {result['waiting']:,} are left to other shards." if result["waiting"] else ""
    return "\n".join(
        [
            "The median over the seeds, and their range:",
            table([[*rows[0]["point"], "Done", *figures], *lines[:MOST_LINES]]),
            *problems[:MOST_LINES],
            "{done:,} runs are done and {failed:,} failed.".format(**result) + left,
            f"Table and plots: {' '.join(str(out / name) for name in (*result['tables'], *result['plots']))}",
        ]
    )


def _spread(found: Result | None) -> str:
    if found is None:
        return ""
    median, low, high = map(number, found.values())
    return median if low == high else f"{median} ({low} to {high})"
