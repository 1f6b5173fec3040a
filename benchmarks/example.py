"""Runs docs/example.md at full size, and times it.

python -m benchmarks.example
"""

import contextlib
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

if __name__ == "__main__":
    page, start, names = (Path(__file__).parents[1] / "docs/example.md").read_text(), time.perf_counter(), {}
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    print("| Victim | Opponent | Mean return |\n|---|---|---|")
    for when, scores in names["hardened"]["scores"].items():
        for role, score in scores.items():
            low, high = score["victim_return_interval"]
            print(f"| {when} | {role.replace('_', ' ')} | {score['victim_return']:.2f} ({low:.2f} to {high:.2f}) |")
    print(f"{(time.perf_counter() - start) / 60:.1f} minutes")
    assert names["found"]["exploit"]
    assert names["hardened"]["improved"]
