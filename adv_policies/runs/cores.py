"""How many threads to run, and who gets them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count


def usable_cores() -> int:
    """The cores that this process may use, after its affinity mask and its container's quota."""
    return int(cpu_count())


@contextmanager
def borrowed_torch() -> Iterator[None]:
    """Run torch on one thread, and give the caller back its thread count and random state afterwards.

    Torch's idle threads spin, which slows the simulations, and its sums depend on how many threads share them.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)
