"""Counts the processor cores, to decide how many threads or processes to run."""

from joblib import cpu_count


def usable_cores() -> int:
    """Returns the number of cores that this process may use, given its affinity mask and its container's quota."""
    return int(cpu_count())
