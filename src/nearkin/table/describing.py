"""`TableEncoder.summary`: what was decided about each column, with hints at other readings."""

import re
from dataclasses import dataclass
from html import escape
from textwrap import shorten
from typing import Any

from nearkin._utils.display import DisplayTable
from nearkin._utils.errors import Message, Setting
from nearkin.table.fields import Field
from nearkin.table.kinds import KINDS
from nearkin.table.schema import Schema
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
_MOST_CHARACTERS = 40


def _hint(field: Field) -> str:
    """Suggest another kind for a column that looks like postal codes or like ordered grades."""
    if field.kind == "number" and (field.like_codes or _POSTAL.search(field.name)):
        remedy = Setting("columns", {field.name: "unordered"})
        return Message("looks like postal codes: if so, pass ", remedy)
    if field.kind != "unordered" or len(field.levels) > _MOST_GRADES:
        return ""
    words = {re.sub(r"[_-]", " ", text.casefold()): text for text in field.levels.labels}
    for ranks in _RANKS:
        if sum(word in ranks for word in words) >= max(3, len(words) - 1):
            levels = [words[word] for word in sorted(words, key=lambda word: ranks.get(word, -1))]
            remedy = Setting("columns", {field.name: {"kind": "ordered", "levels": levels}})
            return Message("looks like grades: if so, check their order and pass ", remedy)
    return ""


@dataclass(frozen=True)
class Description:
    """What was decided about each column. It prints as a table.

    Attributes
    ----------
    rows : list of dict
        For each column: ``column``, ``kind``, ``used``, ``treatment``, ``weight``, ``levels``
        (a list), ``note`` and ``hint``.

    See Also
    --------
    TableEncoder.summary : Makes one.
    """

    rows: list[dict[str, Any]]

    @property
    def hints(self) -> list[str]:
        """A sentence for each column that may be of another kind than was guessed."""
        return [Message(f"{row['column']!r} ", row["hint"]) for row in self.rows if row["hint"]]

    def to_frame(self, library: str | None = None) -> Any:
        """Return the rows as a frame of ``"polars"``, ``"pandas"`` or ``"pyarrow"``."""
        rows = [
            row | {"levels": _shown(row["levels"]), "hint": str(row["hint"])} for row in self.rows
        ]
        return Table.of(rows).to_frame(library)

    def display_table(self) -> DisplayTable:
        """Return the table that is printed, with a row for each column."""
        lines = []
        for row in self.rows:
            weight = f", weight {row['weight']:g}" if row["used"] and row["weight"] != 1 else ""
            asked = row["used"] and row["levels"] and row["note"] == "as asked"
            detail = _shown(row["levels"]) if asked or not row["note"] else row["note"]
            lines.append([row["column"], row["kind"], row["treatment"] + weight, detail])
        return DisplayTable(["column", "kind", "treatment", "detail"], lines, left=range(4))

    def __repr__(self) -> str:
        return "\n".join([self.display_table().text(), *(f"Hint: {hint}" for hint in self.hints)])

    def _repr_html_(self) -> str:
        return self.display_table().html() + "".join(
            f"<p>Hint: {escape(hint)}</p>" for hint in self.hints
        )


def describe(schema: Schema) -> Description:
    """Return a row for each column of the training table, then for each built one."""
    scalings = {span.position: schema.scaling(span) for span in schema.column_map}
    rows = []
    for at in range(max(schema.header.width, max(schema.fields, default=0) + 1)):
        field = schema.field(at)
        source = "from " + ", ".join(map(repr, field.sources)) if field.sources else ""
        guessed = schema.header.given and field.used and field.why != "as asked"
        rows.append(
            {
                "column": field.name,
                "kind": field.kind,
                "used": field.used,
                "treatment": KINDS[field.kind].treatment(field, scalings[at])
                if field.used
                else "left out",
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


def _shown(levels: list[str]) -> str:
    """List the levels, or as many as there is room for."""
    whole = ", ".join(levels[:_MOST_CHARACTERS])
    if len(whole) <= _MOST_CHARACTERS:
        return whole
    return shorten(f"{len(levels):,} levels: {whole}", _MOST_CHARACTERS, placeholder=" ...")
