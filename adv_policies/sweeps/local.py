"""Runs jobs in processes on this machine, which divide its cores and keep their imports from one job to the next."""

import os
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path

from loky import ProcessPoolExecutor
from loky.process_executor import BrokenProcessPool

from adv_policies.games.external.registrations import register, registrations
from adv_policies.runs.errors import UserError
from adv_policies.runs.folder import on_claim
from adv_policies.runs.naming import function_of
from adv_policies.runs.processes import worker_setup
from adv_policies.runs.secrets import scrubbed
from adv_policies.sweeps.grid import Job


class LostError(Exception):
    """The job's process or machine was lost, so the job may succeed if it is tried again."""


class _FolderAccepted(BaseException):
    """Ends a job that was only to be checked."""


class Runner(ABC):
    at_once: int

    @abstractmethod
    def attempt(self, job: Job, folder: Path, log: Path) -> str | None:
        """Runs the job, and returns why it failed if it did. Up to `at_once` threads call this together."""

    @abstractmethod
    def close(self) -> None:
        """Ends whatever is still running."""


def thread_limits(cores: int) -> dict[str, str]:
    names = "LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    return dict.fromkeys(names, str(cores))


def execute(job: Job, folder: Path, log: Path) -> str | None:
    """Runs a job in a worker process, whose output goes to `log` from then on. Returns why it failed, if it did."""
    with log.open("a") as file:
        for stream in (sys.__stdout__, sys.__stderr__):
            assert stream is not None
            os.dup2(file.fileno(), stream.fileno())
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.path += [""] * ("" not in sys.path)  # For module:attribute.
    try:
        with on_claim.set(_stop if job.only_check else None):
            function_of(job.command)(**job.keys, out=folder)
    except _FolderAccepted:
        pass
    except UserError as error:
        return scrubbed(str(error), job.keys)
    except Exception as error:
        print(scrubbed(traceback.format_exc(), job.keys), file=sys.stderr, flush=True)
        return scrubbed(f"{type(error).__name__}: {str(error).strip().rpartition('\n')[2]}", job.keys)
    return None


def _stop(_: Path) -> None:
    raise _FolderAccepted


class Local(Runner):
    def __init__(self, at_once: int, cores: int) -> None:
        self.at_once, self._cores, self._is_closed = at_once, cores, False
        self._pools: list[ProcessPoolExecutor] = []
        """Each pool has one process, because a process that dies takes all of its pool's jobs with it."""
        self._idle: list[ProcessPoolExecutor] = []
        self._lock = threading.Lock()

    def attempt(self, job: Job, folder: Path, log: Path) -> str | None:
        with self._lock:
            if self._is_closed:
                raise KeyboardInterrupt
            if not self._idle:
                start = partial(_start_worker, worker_setup(), registrations())
                self._pools.append(ProcessPoolExecutor(1, initializer=start, env=thread_limits(self._cores)))
                self._idle.append(self._pools[-1])
            running = (pool := self._idle.pop()).submit(execute, job, folder, log)
        try:
            failure: str | None = running.result()
        except BrokenProcessPool:
            raise LostError("its process died") from None
        self._idle.append(pool)
        return failure

    def close(self) -> None:
        with self._lock:
            self._is_closed, pools, self._pools = True, self._pools, []
        for pool in pools:
            pool.shutdown(kill_workers=True)


def _start_worker(set_up: Callable[[], None], ids: list[bytes]) -> None:
    set_up()
    register(ids)
