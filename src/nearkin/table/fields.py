"""`Field`, the record of what fitting decided about one column, and the reading of its cells."""

from collections import Counter
from collections.abc import Collection, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import Message, Setting, notify
from nearkin._utils.stored import StoredFields
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import MISSING, UNSEEN
from nearkin.table import parsing
from nearkin.table.categories import TRUTH, Codes, Levels, label
from nearkin.table.column import Column, Durations, to_days
from nearkin.table.units import find_unit

CATEGORIES = ("two_level", "ordered", "unordered")
"""The kinds of column that have levels."""

ONE_HOT = ("one_hot", "one_over_n_hot", "zscored_one_hot")
"""The encodings that give each level a column. The others give each level a number."""

ScaleMethod = str | float
"""The name of a scaling method, or a number to divide by."""

_STORED = StoredFields(
    name="name",
    kind="kind",
    used="used",
    reason="why",
    encoding="encoding",
    scale="scale",
    weight="weight",
    match_case="match_case",
    text_format="style",
    like_postal_codes="like_codes",
    names_entities="entity",
    counts_rows="counter",
    parameters="parameters",
)
_NO_LEVELS = Levels([])


class Field(NamedTuple):
    """What was decided about one column.

    Attributes
    ----------
    name : str
    kind : str
        A key of `nearkin.table.kinds.KINDS`, such as "number", "unordered" or "identifier".
        A column with no values is "empty".
    used : bool
        Whether it is in the distance.
    why : str
        The reason for leaving it out, or for a kind that its type does not show.
    sources : tuple of str
        The columns that a date or a place is built from.
    levels : Levels
        A category's distinct values, in order.
    encoding : str or None
        How a category's levels become numbers, such as "one_hot" or "integer".
    scale : str or float
        The scaling method, or a number to divide by.
    weight : float
        What the column's term in the distance is multiplied by.
    match_case : bool
        Whether levels that differ only in letter case are different.
    style : str or None
        The decimal mark or date order of its text.
    like_codes : bool
        Whether it holds five-digit whole numbers that repeat, as postal codes do.
    entity : bool
        Whether its values name entities, such as patients: true of an identifier that does more
        than count the rows, and of one that became a category because it has few values.
    counter : bool
        Whether it is an identifier that counts the rows, so that another file may reuse its values.
    parameters : mapping
        What belongs to its kind alone: the kind's own settings, and what it learned in fitting.
        The values are JSON values and arrays, which a model file stores as they are.
    """

    name: str
    kind: str = "number"
    used: bool = True
    why: str = ""
    sources: tuple[str, ...] = ()
    levels: Levels = _NO_LEVELS
    encoding: str | None = None
    scale: ScaleMethod = "none"
    weight: float = 1.0
    match_case: bool = False
    style: str | None = None
    like_codes: bool = False
    entity: bool = False
    counter: bool = False
    parameters: Mapping[str, Any] = {}

    def level_numbers(self) -> Floats:
        """Return the number that stands for each level."""
        ranks = np.arange(1.0, len(self.levels) + 1)
        if self.encoding == "equal_interval":
            return ranks / (len(ranks) + 1)
        if self.encoding == "thirds":
            return ranks / 3
        if self.encoding == "half":
            return (ranks - 1) / 2
        if self.levels.is_boolean and self.kind == "two_level":
            return _truths(self.levels)
        return ranks - (self.kind == "two_level")

    def codes(self, column: Column) -> Codes:
        """Return the number of each row's level, `MISSING` or `UNSEEN`."""
        text = self.as_text(column)
        codes: Codes = self.levels.find(text.levels, self.match_case).take(text.values)
        return codes

    def numbers(self, column: Column) -> NDArray[Any]:
        """Return the column as numbers or days: NaN if missing, infinity for an unseen level."""
        if type(column) is Durations and self.kind == "number":
            unit = find_unit(self.parameters.get("unit") or "days")
            if unit.quantity == "time":
                return np.asarray(column.values * (find_unit("days").size / unit.size))
        if column.type == self.kind:
            return column.values
        if self.kind in CATEGORIES:
            numbers: Floats = np.append(self.level_numbers(), [np.inf, np.nan]).take(
                self.codes(column)
            )
            return numbers
        wanted = self.kind if self.kind in ("date", "duration") else "number"
        if column.type == ("date" if wanted == "date" else "number"):
            return column.values
        text = self.as_text(column).compact()
        values: Floats = np.append(_parsed(text, self, wanted), np.nan)
        return values.take(text.values)

    def conventions(self) -> dict[str, Any]:
        """Return the unit and the words for a missing value with which its text is read."""
        names = ("unit", "placeholders") if self.kind == "number" else ("placeholders",)
        return {name: self.parameters[name] for name in names if name in self.parameters}

    def level_keys(self, column: Column) -> Floats:
        """Return a number for each row that is equal only for equal values."""
        if self.kind in ("number", "date", "duration"):
            return self.numbers(column).astype(float)
        text = self.as_text(column)
        found = self.levels.find(text.levels, self.match_case)
        keys = np.where(found == MISSING, np.nan, found)
        # Rows may join the training rows later, so unseen values must differ from each other too.
        normalise = parsing.tidy if self.match_case else parsing.comparison_key
        for at in np.flatnonzero(found == UNSEEN):
            word = normalise(label(text.levels.values[at])).encode(errors="replace")
            keys[at] = len(self.levels) + int.from_bytes(blake2b(word, digest_size=6).digest())
        return keys.take(text.values)

    def as_text(self, column: Column) -> Column:
        """Return the column as codes and levels, refusing one whose cells are lists."""
        if column.type in ("nested", "vector"):
            raise nested_error(self.name)
        if column.type == "text" and len(column.levels) > 2 * len(column.values) + 64:
            return column.compact()
        return column.as_text()

    def state(self) -> dict[str, Any]:
        """Return the field as JSON values and arrays."""
        return _STORED.of(self) | {"sources": list(self.sources), "levels": self.levels.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Field":
        """Rebuild what `state` described."""
        levels = Levels.from_state(state["levels"])
        return cls(sources=tuple(state["sources"]), levels=levels, **_STORED.arguments(state))


def nested_error(name: str) -> TypeError:
    """Return the error for a column of lists or dicts."""
    return TypeError(
        Message(
            f"Column {name!r} holds lists or records, not single values. Only the kind 'vector' "
            "takes lists, of numbers. Spread it over several columns, or leave it out with ",
            Setting("columns", {name: "ignore"}),
            ".",
        )
    )


def infinity_error(name: str, value: float) -> ValueError:
    """Return the error for an infinite value."""
    return ValueError(
        f"Column {name!r} contains infinity ({value}), from which no distance can be measured. "
        "Replace it with a number, or with NaN for a missing value."
    )


def parse_levels(
    levels: Levels,
    name: str,
    kind: str,
    style: str | None,
    counts: Ints | None = None,
    **conventions: Any,
) -> parsing.Reading | None:
    """Parse the levels as numbers, or as the days of dates or durations, as ``kind`` says.

    Without ``counts``, text that does not parse is an error. With them (the number of rows that
    hold each level) the kind is only a guess, and None says that it was wrong.
    """
    arguments: dict[str, Any] = {"counts": counts, "required": counts is None} | conventions
    if kind == "date":
        order = style if style in ("dmy", "mdy") else None
        reading = parsing.read_dates(levels.labels, name, date_order=order, **arguments)
        reading = reading and reading._replace(values=to_days(reading.values))
    elif kind == "duration":
        reading = parsing.read_durations(levels.labels, name, **arguments)
    else:
        decimal = style if style in (".", ",") else None
        reading = parsing.read_numbers(levels.labels, name, decimal=decimal, **arguments)
    if reading:
        levels.readings[f"{kind} {reading.unit}", reading.style] = reading.values
    return reading


def notify_placeholders(name: str, levels: Levels, counts: Ints, words: Collection[str]) -> None:
    """Say in how many cells of a column each of these words was taken as a missing value."""
    rows: Counter[str] = Counter()
    for text, count in zip(levels.labels, counts.tolist(), strict=True) if words else ():
        if text.strip() in words:
            rows[text.strip()] += count
    if rows:
        notify(parsing.placeholder_notice(name, rows))


def _parsed(column: Column, field: Field, kind: str) -> Floats:
    """Return the value of each level of a column that is known to be of this kind."""
    levels, conventions = column.levels, field.conventions()
    if kind == "number" and not levels.is_text:
        return levels.values.astype(float)
    if kind == "number" and levels.is_boolean:
        return _truths(levels)
    key = f"{kind} {conventions.get('unit')}", field.style
    if key not in levels.readings:
        reading = parse_levels(levels, field.name, kind, field.style, **conventions)
        assert reading is not None
        levels.readings[key] = reading.values
        new = set(reading.placeholders).difference(conventions.get("placeholders", ()))
        notify_placeholders(field.name, levels, column.counts(), new)
        if reading.has_stray_units:
            notify(reading.notices[-1])
    return levels.readings[key]


def _truths(levels: Levels) -> Floats:
    return np.array([TRUTH[parsing.comparison_key(text)] for text in levels.labels], float)
