"""Runs jobs in processes on this machine, which divide its cores and keep their imports from one job to the next."""

import os
import signal
import sys
import threading
import time
import traceback
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from loky import ProcessPoolExecutor
from loky.process_executor import BrokenProcessPool

from adv_policies.runs.errors import UserError
from adv_policies.workflows.by_name import function_of
from adv_policies.workflows.sweeping.grid import Job


class LostError(Exception):
    """The process or the machine went away, which says nothing about the job."""


class Runner(ABC):
    at_once: int

    @abstractmethod
    def attempt(self, job: Job, folder: Path, log: Path) -> str | None:
        """Returns why it failed, if it did. It is called from `at_once` threads."""

    @abstractmethod
    def close(self) -> None:
        """Ends whatever is still running."""


def thread_limits(cores: int) -> dict[str, str]:
    names = "LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    return dict.fromkeys(names, str(cores))


def execute(command: str, keys: dict[str, Any], folder: Path, log: Path) -> str | None:
    """In a process that is there for this, whose output it takes over."""
    with log.open("a") as file:
        for stream in (sys.__stdout__, sys.__stderr__):
            assert stream is not None
            os.dup2(file.fileno(), stream.fileno())
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.path += [""] * ("" not in sys.path)  # For module:attribute.
    try:
        function_of(command)(**keys, out=folder)
    except UserError as error:
        return str(error)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]}"
    return None


class Local(Runner):
    def __init__(self, at_once: int, cores: int) -> None:
        self.at_once, self._cores, self._is_closed = at_once, cores, False
        self._pools: dict[int, ProcessPoolExecutor] = {}
        """One for each thread, because a process that dies takes all of its pool's jobs with it."""
        self._lock = threading.Lock()

    def attempt(self, job: Job, folder: Path, log: Path) -> str | None:
        with self._lock:
            if self._is_closed:
                raise KeyboardInterrupt
            if (thread := threading.get_ident()) not in self._pools:
                self._pools[thread] = ProcessPoolExecutor(1, initializer=_follow_parent, env=thread_limits(self._cores))
            running = self._pools[thread].submit(execute, job.command, job.keys, folder, log)
        try:
            return running.result()  # type: ignore[no-any-return]
        except BrokenProcessPool:
            with self._lock:
                del self._pools[thread]
            raise LostError("its process died") from None

    def close(self) -> None:
        with self._lock:
            self._is_closed, pools = True, list(self._pools.values())
        for pool in pools:
            pool.shutdown(kill_workers=True)


def _follow_parent() -> None:
    """Ctrl-C is for the sweep, and a sweep that is killed must leave no run going."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
