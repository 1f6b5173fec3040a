"""The study of Gleave et al. (2020), as sweeps into runs/paper. All but `search` takes about two hours on two cores."""

import argparse
import sys
from pathlib import Path

from adv_policies.commands.main import MISTAKE, main
from experiments.paper.report import finished_runs, write_report

FOLDER = Path("runs/paper")
PARTS = "attacks", "transfer", "masked", "defence", "videos", "ablation", "search"
NEED_ATTACKS = {"transfer", "masked", "defence", "videos"}


def study(parts: list[str], configs: Path = Path(__file__).parent) -> int:
    """Returns the exit status. What is done already is skipped."""
    status, chosen = 0, set(parts or PARTS)
    if strangers := chosen - set(PARTS):
        return _refuse(f"There is no part {min(strangers)!r}. The parts are: {', '.join(PARTS)}.")
    if chosen & NEED_ATTACKS and "attacks" not in chosen and not finished_runs(FOLDER / "attacks"):
        return _refuse(f"{min(chosen & NEED_ATTACKS)} plays the adversaries of attacks. Name that part too.")
    for number, part in enumerate(sorted(chosen, key=PARTS.index), start=1):
        print(f"Part {number} of {len(chosen)}: {part}, in {FOLDER / part}", flush=True)
        if status := main(["sweep", "with", str(configs / f"{part}.yaml")]):
            break
    if tables := write_report(FOLDER):
        print(f"Tables: {tables}")
    return status


def _refuse(message: str) -> int:
    print(message, file=sys.stderr)
    return MISTAKE


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.paper", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    sys.exit(study(parser.parse_args().parts))
