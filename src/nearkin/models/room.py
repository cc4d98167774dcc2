"""Refuse a result that cannot fit in memory, before the system kills the process for it."""

NEIGHBOUR_BYTES = 16
"""What a distance and a row number take."""

ALWAYS_FITS = 2**28
"""A result of up to so many bytes is not checked: finding the limit would take longer."""


def memory() -> float:
    """Return the bytes of memory that the machine has, or its container if that has fewer."""
    from distributed.system import memory_limit  # slow to import; reads cgroups v1 and v2

    return memory_limit()


def check_room(count: int, size: int, what: str) -> None:
    """Raise unless ``count`` things of ``size`` bytes fit in `memory`."""
    if count * size > ALWAYS_FITS and count * size > memory():
        raise ValueError(
            f"{count:,} {what} need {count * size / 1e9:,.1f} GB, and this machine has "
            f"{memory() / 1e9:,.1f} GB. Ask for fewer, or pass the queries in batches."
        )
