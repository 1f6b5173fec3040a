"""How many threads to run."""

from joblib import cpu_count


def usable_cores() -> int:
    """The cores that this process may use, after its affinity mask and its container's quota."""
    return int(cpu_count())
