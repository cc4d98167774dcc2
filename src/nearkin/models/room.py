"""Refuse a result that cannot fit in memory, before the system kills the process for it."""

import os
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path

NEIGHBOUR_BYTES = 16
"""What a distance and a row number take."""


@cache
def memory() -> float:
    """Return the bytes of memory that the machine has, or its container if that has fewer."""
    sizes = [inf]
    with suppress(AttributeError, ValueError):  # Windows refuses by itself, with a MemoryError
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)


def check_room(count: int, size: int, what: str) -> None:
    """Raise unless ``count`` things of ``size`` bytes fit in `memory`."""
    if count * size > memory():
        raise ValueError(
            f"{count:,} {what} need {count * size / 1e9:,.1f} GB, and this machine has "
            f"{memory() / 1e9:,.1f} GB. Ask for fewer, or pass the queries in batches."
        )
