"""Time and peak memory for reading a table of a million rows, beside `pandas.read_csv` of the same file.

    python -m benchmarks.reading [ROWS]

Each reading is in a fresh process, and the best of five is given. pandas reads on several threads, so CPU time is
given beside elapsed time. Memory is the rise in the peak resident size, which is read from /proc and so needs Linux.
The exit status is 1 if any ratio is above 2.
"""

import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from adv_policies.perturb.tables.reading import read_table

REPEATS, LARGEST_RATIO = 5, 2
FILES = {
    "plain": {},
    "quoted": {},
    "semicolons, cp1252": {"sep": ";", "decimal": ",", "encoding": "cp1252"},
    "gzip": {},
}


def loans(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": 10**18 + np.arange(rows),
            "town": random.choice(["Montréal", "Eastfield", "Westbury", "Zürich"], rows),
            "income": random.lognormal(4, 0.5, rows).round(1),
            "debt": np.where(random.random(rows) < 0.02, np.nan, random.lognormal(2, 1, rows).round(2)),
            "age": random.integers(18, 90, rows),
            "term": random.choice([15, 30], rows),
            "home": random.choice(["rent", "own", "other"], rows),
            "insured": random.random(rows) < 0.5,
            "score": random.normal(size=rows).round(4),
            "label": random.choice(["yes", "no"], rows),
        }
    )


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(path: Path, options: dict[str, str], is_ours: bool) -> tuple[float, float, float]:
    """Returns the elapsed seconds, the CPU seconds and the mebibytes."""
    before, start, cpu_start = megabytes("VmRSS"), time.perf_counter(), time.process_time()
    read_table(path, "label") if is_ours else pd.read_csv(path, **options)
    return time.perf_counter() - start, time.process_time() - cpu_start, megabytes("VmHWM") - before


def best(*arguments: object) -> np.ndarray:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([read_table.__module__])
    with context.OpponentPool(1, maxtasksperchild=1) as pool:
        return np.min([pool.apply(measure, arguments) for _ in range(REPEATS)], axis=0)


def main(rows: int = 1_000_000) -> bool:
    frame, ratios = loans(rows), []
    print("| File | pandas | Ours | Elapsed | CPU | Memory |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, options in FILES.items():
            path = Path(folder, "loans.csv.gz" if name == "gzip" else "loans.csv")
            (frame.replace("other", "other, or unknown") if name == "quoted" else frame).to_csv(
                path, index=False, **options
            )
            theirs, ours = best(path, options, False), best(path, options, True)
            ratios.extend(ours / theirs)
            figures = ["{:.2f} s, {:.2f} s of CPU, {:.0f} MiB".format(*found) for found in (theirs, ours)]
            figures += [f"{ratio:.2f}×" for ratio in ours / theirs]
            print(f"| {name} | {' | '.join(figures)} |", flush=True)
    return max(ratios) <= LARGEST_RATIO


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
