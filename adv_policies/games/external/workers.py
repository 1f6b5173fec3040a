"""Runs copies of a slow environment in worker processes, like SB3's `SubprocVecEnv`. Results equal `SerialEnvs`'s."""

import faulthandler
import traceback
import weakref
from collections.abc import Callable, Sequence
from itertools import compress
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import numpy as np
from loky.backend import get_context

from adv_policies.games.external.env_batch import EnvBatch, EnvFactory, SerialEnvs
from adv_policies.games.external.registrations import register, registrations
from adv_policies.games.protocol import Array, Rows, Step
from adv_policies.runs.errors import UserError
from adv_policies.runs.processes import worker_setup

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
SECONDS_TO_CLOSE = 2


class WorkerError(RuntimeError):
    """The user's environment raised an exception, or crashed its process."""


class SubprocessEnvs(EnvBatch):
    """Worker `k` of `n` runs the rows `k`, `k + n`, `k + 2n` and so on."""

    def __init__(self, factory: EnvFactory, size: int, workers: int) -> None:
        super().__init__(factory.spec, size)
        try:
            packed = cloudpickle.dumps(factory)
        except Exception as error:  # Pickling runs the user's own methods, which may raise anything.
            raise UserError(f"The game cannot be sent to a worker process ({error}). Set workers=0.") from error
        sizes, ids = [len(range(first, size, workers)) for first in range(min(workers, size))], registrations()
        self._workers = [_Worker(packed, ids, share) for share in sizes]

    def reset(self, rows: Rows, seeds: Sequence[int]) -> None:
        masks = self._worker_masks(rows)
        self._call("reset", rows, masks, [list(compress(seeds, mask)) for mask in masks])

    def step(self, rows: Rows, actions: Sequence[Array]) -> Step:
        masks, turns = self._worker_masks(rows), self._acting[rows].T
        worker_actions = [[moves[mask[turn]] for moves, turn in zip(actions, turns, strict=True)] for mask in masks]
        steps = self._call("step", rows, masks, worker_actions)
        return Step._make(None if x[0] is None else _in_order(x, masks) for x in zip(*steps, strict=True))

    def push(self, rows: Rows, forces: Array) -> None:
        self._call("push", rows, masks := self._worker_masks(rows), [forces[mask] for mask in masks])

    def read_bodies(self, rows: Rows) -> Array:
        return _in_order(self._call("read_bodies", rows, masks := self._worker_masks(rows), [None] * len(masks)), masks)

    def set_parameters(self, rows: Rows, values: Array) -> None:
        self._call("set_parameters", rows, masks := self._worker_masks(rows), [values[mask] for mask in masks])

    def _worker_masks(self, rows: Rows) -> list[Array]:
        return [rows % len(self._workers) == number for number in range(len(self._workers))]

    def _call(self, method: str, rows: Rows, masks: Sequence[Array], arguments: Sequence[Any]) -> list[Any]:
        jobs = [job for job in zip(self._workers, masks, arguments, strict=True) if job[1].any()]
        for worker, mask, argument in jobs:
            worker.send((method, rows[mask] // len(self._workers), argument))
        # Every reply is read before an error is raised, or the next call would be given this one's.
        replies, results = [worker.receive() for worker, *_ in jobs], []
        for reply, (_, mask, _) in zip(replies, jobs, strict=True):
            if isinstance(reply, Exception):
                raise reply
            result, arrays = reply
            results.append(result)
            for whole, part in zip(self.arrays, arrays, strict=True):
                whole[rows[mask]] = part
        return results


def _in_order(parts: Sequence[Array], masks: Sequence[Array]) -> Array:
    """Joins the workers' results in the order of the rows."""
    return np.asarray(np.concatenate(parts)[np.concatenate([np.flatnonzero(mask) for mask in masks]).argsort()])


class _Worker:
    def __init__(self, factory: bytes, ids: list[bytes], size: int) -> None:
        # Loky starts a clean interpreter without running the user's script again. A fork could copy a held lock.
        context = get_context("loky")
        self._pipe, child_pipe = context.Pipe()
        given = child_pipe, worker_setup(), factory, ids, size
        self._process = context.Process(target=_serve, args=given, daemon=True, env=ONE_THREAD)
        self._process.start()
        child_pipe.close()
        # When its pipe closes, a worker closes its environments and ends. At exit, it is given time for that.
        Finalize(self, self._pipe.close, exitpriority=1)
        Finalize(self._process, _wait_for, (weakref.ref(self._process),), exitpriority=0)

    def send(self, message: Any) -> None:
        try:
            self._pipe.send(message)
        except OSError:
            raise self._death_error() from None

    def receive(self) -> Any:
        try:
            # A child of the worker may hold the pipe open after the worker has died.
            while not self._pipe.poll(1):
                if not self._process.is_alive():
                    raise EOFError
            return self._pipe.recv()
        except EOFError, OSError:
            raise self._death_error() from None

    def _death_error(self) -> WorkerError:
        self._process.join(SECONDS_TO_CLOSE)
        return WorkerError(f"A worker process that ran the game has died, with exit code {self._process.exitcode}.")


def _wait_for(process: Callable[[], Any]) -> None:
    if running := process():
        running.join(SECONDS_TO_CLOSE)


def _serve(pipe: Connection, set_up: Callable[[], None], factory: bytes, ids: list[bytes], size: int) -> None:
    set_up()
    faulthandler.enable()  # A crash in native code still shows the user's line.
    game = None
    try:
        while True:
            method, rows, argument = pipe.recv()
            try:
                if game is None:
                    game = SerialEnvs(cloudpickle.loads(factory), size)
                    register(ids)
                arguments = (rows,) if argument is None else (rows, argument)
                reply: Any = getattr(game, method)(*arguments), [array[rows] for array in game.arrays]
            except UserError as error:
                reply = error
            except Exception:
                reply = WorkerError(f"The game raised in a worker process:\n\n{traceback.format_exc()}")
            pipe.send(reply)
    except EOFError, ConnectionError:
        return
