"""What every layer uses to tell the user that something is wrong."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral

_MOST_CHOICES = 20


class NearkinWarning(UserWarning):
    """Something about the data that the user should know, and what was done about it."""


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back notices, such as of unseen levels, that every fold would repeat."""
    with warnings.catch_warnings(action="ignore", category=NearkinWarning):
        yield


def listing(words: Iterable[str], most: int = 5, noun: str = "") -> str:
    """Join the first words with commas, and count the rest.

    >>> listing("abcd", 2), listing("abcd", 2, "columns")
    ('a, b and 2 more', 'a, b and 2 more columns')
    """
    words = list(words)
    rest = f" and {len(words) - most:,} more {noun}".rstrip() if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def unknown(what: str, name: object, choices: Iterable[object]) -> ValueError:
    """Return the error for a name that is not among the choices, offering the nearest.

    >>> print(unknown("column", "prise", ["price", "area"]))
    Unknown column 'prise'. Did you mean 'price'? Choose from: 'price', 'area'.
    """
    names = [str(choice) for choice in choices]
    folded = {choice.casefold(): choice for choice in names}
    close = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
    listed = listing(map(repr, names), _MOST_CHOICES)
    return ValueError(f"Unknown {what} {name!r}.{hint} Choose from: {listed}.")


def check_count(name: str, count: object) -> int:
    """Return an argument that must be a whole number, 1 or more."""
    if isinstance(count, bool) or not isinstance(count, int | Integral) or int(count) < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more; got {count!r}.")
    return int(count)
