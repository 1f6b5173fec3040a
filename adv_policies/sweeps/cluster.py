"""Runs jobs on a Ray cluster that shares no disk with the user. Each job's folder is mirrored as it goes."""

import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from adv_policies.runs.errors import UserError, needing
from adv_policies.sweeps.grid import Job
from adv_policies.sweeps.inputs import Inputs
from adv_policies.sweeps.local import LostError, Runner, execute, thread_limits
from adv_policies.sweeps.mirror import Changes, changes, stamps

with needing("ray", "A sweep on a cluster"):
    import ray

SECONDS_BETWEEN_COPIES, SECONDS_TO_CONNECT = 5, 10
MOST_AT_ONCE, MOST_BYTES = 512, 2**31


class _Node:
    """A Ray actor that makes one attempt at a job, in a process and a temporary folder of its own."""

    def start(self, release: str, job: Job, out: str, inputs: Changes, earlier: Changes) -> None:
        self._home, self._job, self._read = Path(tempfile.mkdtemp(prefix="adv-policies-")), Future[str | None](), 0
        self._folder, self._log = self._home / out, self._home / ".log"
        os.chdir(self._home)
        inputs.apply(self._home)
        earlier.apply(self._folder)
        self._log.touch()
        self._known = stamps(self._folder)
        if (own := version("adv-policies")) != release:
            self._job.set_result(f"The node has adv-policies {own}, and the sweep {release}.")
        else:
            self._job = ThreadPoolExecutor(1).submit(execute, job, Path(out), self._log)

    def poll(self) -> tuple[Changes, bytes, bool, str | None]:
        """Returns the changed files, the new log output, whether the job has ended, and why it failed if it did."""
        has_ended = bool(wait([self._job], SECONDS_BETWEEN_COPIES).done)
        found, self._known = changes(self._folder, self._known, patient=has_ended)
        logged = self._log.read_bytes()[self._read :]
        self._read += len(logged)
        if has_ended:
            shutil.rmtree(self._home)
        return found, logged, has_ended, self._job.result() if has_ended else None


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connects to Ray for the duration. If the calling program was connected already, it stays connected."""
    is_ours = not ray.is_initialized()
    try:
        if port := (where := urlsplit(address if "//" in address else f"//{address}")).port:
            # Ray itself would try for many minutes.
            socket.create_connection((where.hostname, port), SECONDS_TO_CONNECT).close()
        ray.init(address, log_to_driver=False, logging_level="ERROR", ignore_reinit_error=True)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        if is_ours:
            ray.shutdown()


class Cluster(Runner):
    def __init__(self, cores: int, at_once: int | None, inputs: Mapping[str, Inputs]) -> None:
        for job, own in inputs.items():
            if sum(source.size for source in own.sources) > MOST_BYTES:
                raise UserError(f"The files of {job} are larger than 2 GiB, the limit for sending them to a node.")
        self._is_closed = threading.Event()
        self.at_once, self._inputs, self._running = at_once or MOST_AT_ONCE, inputs, set[Any]()
        if cores > (most := max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])) > 0:
            raise UserError(f"cores is {cores}, and the largest node has {most:g}.")
        self._node = ray.remote(num_cpus=cores, runtime_env={"env_vars": thread_limits(cores)})(_Node)
        self._packed = cache(lambda files: ray.put(Changes({name: file.read_bytes() for name, file in files}, [])))

    def attempt(self, job: Job, folder: Path, log: Path) -> str | None:
        if self._is_closed.is_set():
            raise KeyboardInterrupt
        keys, sources = self._inputs[job.name]
        files = {name: file for source in sources for name, file in source.files.items()}
        folder.mkdir(parents=True, exist_ok=True)
        self._running.add(node := self._node.remote())
        try:
            ray.get(node.__ray_ready__.remote())  # Until there is room for it, its checkpoint can stay on disk.
            packed, out = self._packed(tuple(files.items())), f"runs/{job.name}"
            earlier, _ = changes(folder, {}, patient=True)
            ray.get(node.start.remote(version("adv-policies"), job._replace(keys=keys), out, packed, earlier))
            while True:
                found, logged, has_ended, failure = ray.get(node.poll.remote())
                found.apply(folder)
                with log.open("ab") as file:
                    file.write(logged)
                if has_ended:
                    return failure  # type: ignore[no-any-return]
        except ray.exceptions.RayTaskError as error:
            return str(error.cause)
        except ray.exceptions.RayError as error:
            if "ModuleNotFoundError" in str(error):
                return "adv-policies is not installed on the node."
            raise LostError("its node or its process was lost") from None
        finally:
            self._running.discard(node)
            if not self._is_closed.is_set():
                ray.kill(node)

    def close(self) -> None:
        self._is_closed.set()
        for node in self._running.copy():
            ray.kill(node)
