"""Makes work repeatable, without disturbing the program that asked for it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from adv_policies.runs.devices import seeded


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Torch's idle threads spin, which slows the simulations, and its sums depend on how many threads share them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Seed the global generators, which SB3 and users' policies draw from, and put them back afterwards."""
    with one_torch_thread(), seeded(seed):
        yield


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """In training mode, a module's dropout would change its outputs and its batch normalisation the user's weights."""
    training = [part for part in model.modules() if part.training] if isinstance(model, torch.nn.Module) else []
    for part in training:  # A module from `torch.export` refuses `eval`.
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
