"""Runs a `Training` to the end of its budget, with a progress bar, TensorBoard logs and checkpoints."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from adv_policies.runs.archive import Arrays, Format
from adv_policies.runs.isolation import isolated
from adv_policies.runs.progress import progress, say
from adv_policies.training.history import Totals

CHECKPOINT = Format("checkpoint", 1)
SECONDS_BETWEEN_CHECKPOINTS = 10

Lap = Callable[[], float]
"""Returns the seconds since it was last called."""


class Training(ABC):
    seed: int

    @property
    @abstractmethod
    def spent(self) -> Totals: ...

    @property
    @abstractmethod
    def fraction_spent(self) -> float: ...

    @abstractmethod
    def update(self, lap: Lap) -> dict[str, float]:
        """Learns from one more batch, and counts the seconds from `lap`. Returns the scalars to log."""

    @abstractmethod
    def describe(self) -> str:
        """Returns a few words for the progress bar."""

    @abstractmethod
    def state(self) -> tuple[dict[str, Any], Arrays]: ...

    @abstractmethod
    def restore(self, header: dict[str, Any], arrays: Arrays) -> None: ...


def train(
    training: Training, folder: Path, title: str = "Training", until: float = 1, is_next_round: bool = False
) -> None:
    """Trains until a fraction of the budget is spent, resuming from the checkpoint in `folder` if there is one."""
    checkpoint = folder / "checkpoint.safetensors"
    with isolated(training.seed):
        if checkpoint.exists():
            training.restore(*CHECKPOINT.read(checkpoint))
            if training.fraction_spent >= until:
                return
            if not is_next_round:
                say(f"Going on with {folder} from step {training.spent.steps:,}.")
        # `purge_step` hides what a killed run logged after its last checkpoint.
        writer = SummaryWriter(folder / "tensorboard", purge_step=training.spent.steps + 1, flush_secs=10)
        with writer, progress(title) as report:
            lap, saved_at = _stopwatch(), training.spent.seconds
            while training.fraction_spent < until:
                scalars = training.update(lap)
                now, fraction = training.spent, min(training.fraction_spent / until, 1)
                if now.seconds - saved_at >= SECONDS_BETWEEN_CHECKPOINTS or fraction == 1:
                    CHECKPOINT.write(checkpoint, *training.state())
                    saved_at = now.seconds
                for name, value in (scalars | {"rollout/diverged": now.diverged, "time/seconds": now.seconds}).items():
                    writer.add_scalar(name, value, now.steps)
                speed = f"{now.steps:,} steps at {now.steps / now.seconds:,.0f} a second"
                report(fraction, f"{training.describe()}, {speed}")


def _stopwatch() -> Lap:
    last = time.perf_counter()

    def lap() -> float:
        nonlocal last
        before, last = last, time.perf_counter()
        return last - before

    return lap
