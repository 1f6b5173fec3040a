"""Ties a child process to its parent, and keeps the user's code from choosing the exit status."""

import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

POLL_SECONDS = 0.2
UNSET = 255


def follow_parent(parent: int) -> None:
    """Ends this process when the one with that id has gone, even if it was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def worker_setup() -> Callable[[], None]:
    """Returns a function for a worker process to call first, so that the user's code runs there as it does here."""
    return partial(_become_worker, os.getpid(), multiprocessing.get_start_method(allow_none=True))


def _become_worker(parent: int, start_method: str | None) -> None:
    follow_parent(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends its workers.
    # A game may start processes. A daemon cannot, and loky's own start method fails on a plain `Process`.
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(start_method, force=True)


def supervised(work: Callable[[], int], status_if_lost: int) -> int:
    """Runs `work` in a child process, and returns the status that `work` itself returned.

    A game that calls `os._exit(0)`, or a native library that calls `exit(0)`, cannot be caught in its own process.
    Call this before any thread has started.
    """
    if not hasattr(os, "fork"):
        return work()
    reported, parent = mmap.mmap(-1, 1), os.getpid()
    reported[0] = UNSET
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGINT, lambda *_: None)  # The parent passes Ctrl-C on, and twice would cut cleanup short.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        follow_parent(parent)
        reported[0] = status = work()
        return status
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.kill(child, signal.SIGTERM))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if reported[0] != UNSET:
        return reported[0]
    print(f"adv-policies: The process ended before it had a result, with exit code {code}.", file=sys.stderr)
    return status_if_lost
