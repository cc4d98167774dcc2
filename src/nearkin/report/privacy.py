"""Keep personal details off a page: it shows one identifier, and e-mail addresses only if asked."""

import re
from typing import NamedTuple, Self, TypeVar

import numpy as np

from nearkin.core.fitted import HasSnapshot
from nearkin.explain.export import Record
from nearkin.table import Table

Cell = TypeVar("Cell")

_ADDRESS = re.compile(r"(?<![\w.%+'-])[\w.%+'-]+@[\w-]+(?:\.[\w-]*)+")
_HEADINGS = [
    re.compile(pattern, re.I)
    for pattern in (r"^(?!.*(mail|\bip\b|ip_)).*(address|adresse|situs|street)", r"name|title")
]
_HIDDEN = "(e-mail hidden)"
_SAMPLED_ROWS = 500


class Privacy(NamedTuple):
    """What a page may show of a model's rows.

    Attributes
    ----------
    identifier : str or None
        The one identifier that labels the rows.
    hidden : frozenset of str
        The other identifiers.
    show_emails : bool
    heading : str or None
        The column of street addresses or names that heads each row, if one may be shown.
    """

    identifier: str | None
    hidden: frozenset[str]
    show_emails: bool
    heading: str | None = None

    @classmethod
    def of(cls, model: HasSnapshot, show_emails: bool, with_heading: bool = False) -> Self:
        """Choose the first identifier that may be shown and, ``with_heading``, an address or name.

        E-mail addresses count as asked for if their column was listed by name on the command line.
        """
        count = model.training_set_.n_rows
        rows = model.training_set_.take(np.arange(0, count, count // _SAMPLED_ROWS + 1))
        listed = getattr(model, "metadata_", {}).get("listed", ())
        identifiers = model.encoder_.identifiers_
        with_addresses = {name for name in (*identifiers, *listed) if _has_addresses(rows, name)}
        asked = with_addresses.intersection(listed)
        withheld = set() if show_emails else with_addresses - asked
        usable = [name for name in identifiers if name not in withheld]
        shown = min(usable, key=lambda name: name not in listed, default=None)
        heading = None
        if with_heading:
            names = [*usable, *getattr(model.encoder_, "labels_", ())]
            matches = (name for pattern in _HEADINGS for name in names if pattern.search(name))
            heading = next((name for name in matches if _tells_rows_apart(rows, name)), None)
        hidden = frozenset(identifiers) - {shown, heading}
        return cls(shown, hidden, show_emails or bool(asked), heading)

    def text(self, value: Cell) -> Cell | str:
        """Return a value with any address in it hidden, unless addresses are to be shown."""
        if self.show_emails or not isinstance(value, str) or "@" not in value:
            return value
        return _ADDRESS.sub(_HIDDEN, value)

    def record(self, record: Record) -> Record:
        """Return the record of an explained case, or of a neighbour, as a page may show it."""
        values = record["values"]
        shown = {name: self.text(cell) for name, cell in values.items() if name not in self.hidden}
        record = record | {"values": shown, "identifier": shown.get(self.identifier or "")}
        if "neighbours" in record:
            record["neighbours"] = list(map(self.record, record["neighbours"]))
        return record


def _tells_rows_apart(rows: Table, name: str) -> bool:
    """Say whether a column is mostly distinct, as an address is and a manager's name is not."""
    return name in rows.names and 2 * len(set(rows[name].display())) > len(rows)


def _has_addresses(rows: Table, name: str) -> bool:
    if rows.matrix is not None or name not in rows.names or rows[name].type != "text":
        return False
    return any(_ADDRESS.search(str(cell)) for cell in rows[name].display())
