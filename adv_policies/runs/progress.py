"""Shows progress on standard error, as a bar in a terminal and as an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 15

Report = Callable[[float, str], None]
"""A callback that takes the fraction done and a few words on the state of the work."""


def say(message: str) -> None:
    Console(stderr=True).print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


def within(report: Report, start: float, share: float, words: str) -> Report:
    """Returns a callback for the piece of the work that begins at the fraction `start` and makes up `share` of it."""
    return lambda fraction, state: report(start + share * fraction, f"{words}, {state}")


@contextmanager
def progress(title: str) -> Iterator[Report]:
    console = Console(stderr=True)
    title_column, state_column = (TextColumn(f"{{task.{x}}}", markup=False) for x in ("description", "fields[state]"))
    columns = title_column, BarColumn(20), TaskProgressColumn(), TimeRemainingColumn(), state_column
    live = console.is_interactive or console.is_jupyter
    with Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not live) as bar:
        task = bar.add_task(title, total=1, state="")
        last_line = time.monotonic()

        def report(fraction: float, state: str) -> None:
            nonlocal last_line
            bar.update(task, completed=fraction, state=state)
            if not live and time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                say(f"{title}: {fraction:.0%}, {state}")

        yield report
