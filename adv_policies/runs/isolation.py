"""Makes work repeatable, without disturbing the program that asked for it."""

# ruff: noqa: NPY002
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np
import torch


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
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        # Asking for a GPU's generator would start CUDA, which takes seconds. A model that is on one has started it.
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
        with one_torch_thread(), torch.random.fork_rng(devices=gpus):
            for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """In training mode, a module's dropout would change its outputs and its batch normalisation the user's weights."""
    training = [part for part in model.modules() if part.training] if isinstance(model, torch.nn.Module) else []
    if training:
        cast(torch.nn.Module, model).eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True
