"""Context managers that make a run repeatable, and then restore the caller's threads, seeds and training modes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from adv_policies.runs.devices import seeded


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Limits torch to one thread. Its idle threads slow the simulations, and its sums vary with the thread count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Uses one torch thread and seeds the global generators, which SB3 and users' policies draw from."""
    with one_torch_thread(), seeded(seed):
        yield


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Puts a module in evaluation mode, so that dropout is off and batch normalisation keeps the user's statistics."""
    training = [part for part in model.modules() if part.training] if isinstance(model, torch.nn.Module) else []
    for part in training:  # A module from `torch.export` refuses `eval`.
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
