"""What every layer uses to tell the user that something is wrong."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 20


class NearkinWarning(UserWarning):
    """Something about the data that the user should know, and what was done about it."""


def unknown(what: str, name: object, choices: Iterable[object]) -> ValueError:
    """Return the error for a name that is not among the choices, offering the nearest.

    >>> print(unknown("column", "prise", ["price", "area"]))
    Unknown column 'prise'. Did you mean 'price'? Choose from: 'price', 'area'.
    """
    names = [str(choice) for choice in choices]
    folded = {choice.casefold(): choice for choice in names}
    close = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[close[0]]!r}?" if close else ""
    listed = ", ".join(map(repr, names[:_MOST_LISTED]))
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ValueError(f"Unknown {what} {name!r}.{hint} Choose from: {listed}{more}.")
