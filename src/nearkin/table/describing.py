"""Telling the user what was made of each column, and what they might want to overrule."""

import re
from dataclasses import dataclass
from html import escape
from textwrap import shorten
from typing import Any

from nearkin._utils.text_tables import Grid
from nearkin.table.fields import Field
from nearkin.table.schema import Layout
from nearkin.table.table import Table

_POSTAL = re.compile(r"zip|post(?:al)?[\W_]?code|postal|\bplz\b", re.I)
_GRADES = (
    ("none", "very low", "low", "medium", "moderate", "high", "very high"),
    ("tiny", "very small", "small", "medium", "large", "big", "very large", "huge"),
    ("short", "medium", "tall", "long"),
    ("xs", "s", "m", "l", "xl", "xxl"),
    ("never", "rarely", "seldom", "sometimes", "often", "usually", "always"),
    ("strongly disagree", "disagree", "neutral", "agree", "strongly agree"),
    ("none", "mild", "moderate", "severe"),
    ("po", "fa", "ta", "gd", "ex"),
    (
        *("worst", "very poor", "very bad", "poor", "bad", "fair", "below average", "average"),
        *("typical", "above average", "good", "better", "very good", "premium", "excellent"),
        *("very excellent", "outstanding", "ideal", "best"),
    ),
)
_RANKS = [{word: rank for rank, word in enumerate(words)} for words in _GRADES]
_MOST_GRADES = 12
_ROOM = 40


def _hint(field: Field) -> str:
    """Return what the column may be, which a file could not have said."""
    if field.kind == "number" and (field.like_codes or _POSTAL.search(field.name)):
        return f"looks like postal codes: if so, pass columns={{{field.name!r}: 'unordered'}}"
    if field.kind != "unordered" or len(field.levels) > _MOST_GRADES:
        return ""
    words = {re.sub(r"[_-]", " ", text.casefold()): text for text in field.levels.labels}
    for ranks in _RANKS:
        if sum(word in ranks for word in words) >= max(3, len(words) - 1):
            levels = [words[word] for word in sorted(words, key=lambda word: ranks.get(word, -1))]
            spec = {field.name: {"kind": "ordered", "levels": levels}}
            return f"looks like grades: if so, check their order and pass columns={spec}"
    return ""


@dataclass(frozen=True)
class Description:
    """What was decided about each column. It prints as a table.

    Attributes
    ----------
    rows : list of dict
        For each column: ``column``, ``kind``, ``used``, ``treatment``, ``weight``, ``levels``
        (a list), ``note`` and ``hint``.
    """

    rows: list[dict[str, Any]]

    @property
    def hints(self) -> list[str]:
        """A sentence for each column that may be of another kind than was guessed."""
        return [f"{row['column']!r} {row['hint']}" for row in self.rows if row["hint"]]

    def to_frame(self, library: str | None = None) -> Any:
        """Return the rows as a frame of ``"polars"``, ``"pandas"`` or ``"pyarrow"``."""
        rows = [row | {"levels": _shown(row["levels"])} for row in self.rows]
        return Table.of(rows).to_frame(library)

    def _grid(self) -> Grid:
        lines = []
        for row in self.rows:
            weight = f", weight {row['weight']:g}" if row["used"] and row["weight"] != 1 else ""
            asked = row["used"] and row["levels"] and row["note"] == "as asked"
            detail = _shown(row["levels"]) if asked or not row["note"] else row["note"]
            lines.append([row["column"], row["kind"], row["treatment"] + weight, detail])
        return Grid(["column", "kind", "treatment", "detail"], lines, left=range(4))

    def __repr__(self) -> str:
        return "\n".join([self._grid().text(), *(f"Hint: {hint}" for hint in self.hints)])

    def _repr_html_(self) -> str:
        return self._grid().html() + "".join(f"<p>Hint: {escape(hint)}</p>" for hint in self.hints)


def describe(layout: Layout) -> Description:
    """Return a row for each column of the training table, then for each built one."""
    slots = {at: slot for slot, at in enumerate(layout.order.tolist())}
    rows = []
    for at in range(max(layout.header.width, max(layout.fields, default=0) + 1)):
        field = layout.field(at)
        source = "from " + ", ".join(map(repr, field.sources)) if field.sources else ""
        guessed = layout.header.given and field.used and field.why != "as asked"
        rows.append(
            {
                "column": field.name,
                "kind": field.kind,
                "used": field.used,
                "treatment": _treatment(field, layout, slots[at]) if field.used else "left out",
                "weight": field.weight,
                "levels": [] if field.kind == "identifier" else field.levels.labels,
                "note": source if source and field.used else _note(field),
                "hint": _hint(field) if guessed else "",
            }
        )
    return Description(rows)


def _note(field: Field) -> str:
    """Return the reason for a column's kind, with an identifier's role."""
    if field.counter:
        return f"{field.why}; counts the rows"
    return f"{field.why}; names an entity" if field.entity and not field.used else field.why


def _treatment(field: Field, layout: Layout, slot: int) -> str:
    if field.block == "places":
        scale = layout.scales.places[slot - len(layout.centres) - len(layout.shares)]
        return f"{1 / scale:.3g} km counts as 1"
    words = {"auto": "z-score", "zscore": "z-score", "minmax": "min-max", "robust": "robust"}
    if field.scale == "none" or (field.block == "codes" and isinstance(field.scale, str)):
        scaling = "" if field.encoding else "as it is"
    elif isinstance(field.scale, str) and field.scale in words:
        scaling = words[field.scale]
    else:
        divisor = 1 / layout.scales.numbers[slot] if field.block == "numbers" else field.scale
        scaling = f"divided by {divisor:g}"
    return ", ".join(filter(None, [(field.encoding or "").replace("_", "-"), scaling]))


def _shown(levels: list[str]) -> str:
    """List the levels, or as many as there is room for."""
    whole = ", ".join(levels[:_ROOM])
    if len(whole) <= _ROOM:
        return whole
    return shorten(f"{len(levels):,} levels: {whole}", _ROOM, placeholder=" ...")
