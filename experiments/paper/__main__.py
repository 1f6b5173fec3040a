"""The study of Gleave et al. (2020): every sweep in this folder, and then its tables and its figure.

python -m experiments.paper [PART ...]
"""

import sys
from pathlib import Path

from adv_policies.commands.main import main
from experiments.paper.report import write_report

PARTS = "attacks", "transfer", "masked", "defence", "videos", "ablation"
"""The four in the middle play the adversaries of the first."""


def study(parts: list[str], configs: Path = Path(__file__).parent) -> int:
    """Returns the exit status. What is done already is skipped."""
    for part in (part for part in parts if part not in PARTS):
        print(f"There is no part {part!r}. The parts are: {', '.join(PARTS)}.", file=sys.stderr)
        return 2
    statuses = (main(["sweep", "with", str(configs / f"{part}.yaml")]) for part in PARTS if part in parts or not parts)
    first_failure = next(filter(None, statuses), 0)
    print(f"Tables: {write_report(Path('runs/paper'))}")
    return first_failure


if __name__ == "__main__":
    sys.exit(study(sys.argv[1:]))
