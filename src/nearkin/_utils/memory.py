"""Refuse a result that cannot fit in memory, before the system kills the process for it."""

from contextlib import suppress

NEIGHBOUR_BYTES = 16
"""What a distance and a row number take."""

ALWAYS_FITS = 2**28
"""A result of up to so many bytes is not checked, so that small calls pay nothing for the check."""

_CGROUP_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def memory() -> float:
    """Return the bytes of memory that the machine has, or its container if that has fewer."""
    import psutil

    sizes = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:  # versions 2 and 1; psutil reports only the host's memory
        with suppress(OSError, ValueError), open(path, "rb") as limit:
            sizes.append(int(limit.read()))
    return float(min(sizes))


def check_memory(count: int, size: int, what: str) -> None:
    """Raise unless ``count`` things of ``size`` bytes fit in `memory`."""
    if count * size > ALWAYS_FITS and count * size > memory():
        raise ValueError(
            f"{count:,} {what} need {count * size / 1e9:,.1f} GB, and this machine has "
            f"{memory() / 1e9:,.1f} GB. Ask for fewer, or pass the queries in batches."
        )
