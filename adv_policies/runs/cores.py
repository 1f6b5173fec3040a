"""How many threads to run, and who gets them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count


def usable_cores() -> int:
    """The cores that this process may use, after its affinity mask and its container's quota."""
    return int(cpu_count())


@contextmanager
def single_threaded_torch() -> Iterator[None]:
    """Leave the cores to the physics.

    Torch's idle threads spin, which slows the simulations, and its sums depend on how many threads share them.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
