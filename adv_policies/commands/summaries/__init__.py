"""Formats the summary that each command prints when it is done. Each command has a function that yields its lines."""

from importlib import import_module
from pathlib import Path

from adv_policies.commands.summaries.tables import Given, Result

SUMMARIES = {
    "audit": "games.report",
    "analyze": "games.report",
    "perturb images": "perturbations.images",
    "perturb table": "perturbations.edits",
    "perturb text": "perturbations.edits",
    "perturb audio": "perturbations.audio",
    "sweep": "sweep.sweep",
}
"""The module and function of each summary. Any other command has a function of its own name in `games`."""


def summary(command: str, result: Result, out: Path, given: Given) -> str:
    where = "perturbations.unfinished" if "parts_left" in result else SUMMARIES.get(command, f"games.{command}")
    module, function = where.split(".")
    # Imported here, so that a command on tables does not wait for the games and their libraries.
    return "\n".join(getattr(import_module(f"{__name__}.{module}"), function)(result, out, given))
