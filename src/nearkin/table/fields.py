"""A column as fitting settled it, and how any later column is read in that way."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.stored import StoredFields
from nearkin._utils.typing import Floats
from nearkin.distances.points import GAP, UNSEEN
from nearkin.distances.statistics import on_sphere
from nearkin.distances.terms import EARTH_KM
from nearkin.table import parsing as spelling
from nearkin.table.categories import TRUTH, Codes, Levels, label
from nearkin.table.column import Column, to_days
from nearkin.table.specs import CATEGORIES, ONE_HOT, Method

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
)
_NO_LEVELS = Levels([])


class Field(NamedTuple):
    """What was decided about one column.

    Attributes
    ----------
    name : str
    kind : str
        "number", "two_level", "ordered", "unordered", "date", "place", "identifier", "ignore",
        or "empty" for a column with no values.
    used : bool
        Whether it is in the distance.
    why : str
        The reason for leaving it out, or for a kind that its type does not show.
    sources : tuple of str
        The columns that a date or a place is built from.
    levels : Levels
    encoding : str or None
    scale : str or float
    weight : float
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
    """

    name: str
    kind: str = "number"
    used: bool = True
    why: str = ""
    sources: tuple[str, ...] = ()
    levels: Levels = _NO_LEVELS
    encoding: str | None = None
    scale: Method = "none"
    weight: float = 1.0
    match_case: bool = False
    style: str | None = None
    like_codes: bool = False
    entity: bool = False
    counter: bool = False

    @property
    def block(self) -> str:
        """The block of `Points` that holds it: "numbers", "codes" or "places"."""
        if self.kind == "place":
            return "places"
        return "codes" if self.encoding in ONE_HOT else "numbers"

    def steps(self) -> Floats:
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
        """Return the number of each row's level, `GAP` or `UNSEEN`."""
        text = self._text(column)
        codes: Codes = self.levels.find(text.levels, self.match_case).take(text.values)
        return codes

    def numbers(self, column: Column) -> NDArray[Any]:
        """Return the column as numbers or days: NaN for a gap, infinity for an unseen level."""
        if column.type == self.kind:
            return column.values
        if self.kind in CATEGORIES:
            steps: Floats = np.append(self.steps(), [np.inf, np.nan]).take(self.codes(column))
            return steps
        wanted = "date" if self.kind == "date" else "number"
        if column.type == wanted:
            return column.values
        text = self._text(column).compact()
        values: Floats = np.append(spelled(text.levels, self.name, wanted, self.style), np.nan)
        return values.take(text.values)

    def read(self, column: Column) -> Column:
        """Return the column with its text read as this kind, and its gap words as gaps."""
        if self.kind in ("number", "date"):
            return Column("date" if self.kind == "date" else "number", self.numbers(column))
        if column.type != "text":
            return column
        column = self._text(column)
        levels = column.levels
        if not levels.is_text or not (self.kind in CATEGORIES or levels.gaps.any()):
            return column
        if self.kind not in CATEGORIES:
            cells = np.where(levels.gaps, np.array(None), levels.values)
        else:
            found = self.levels.find(levels, self.match_case)[:-1]
            cells = np.where((found == GAP) & levels.gaps, np.array(None), levels.values)
            cells[found >= 0] = self.levels.values[found[found >= 0]]
        if cells.tolist() == levels.labels:
            return column
        return Column.coded(column.values, Column.of(cells), levels.ordered)

    def level_keys(self, column: Column) -> Floats:
        """Return a number for each row that is equal only for equal values."""
        if self.kind in ("number", "date"):
            return self.numbers(column).astype(float)
        text = self._text(column)
        found = self.levels.find(text.levels, self.match_case)
        keys = np.where(found == GAP, np.nan, found)
        # Rows may join the training rows later, so unseen values must differ from each other too.
        spell = spelling.tidy if self.match_case else spelling.fold
        for at in np.flatnonzero(found == UNSEEN):
            word = spell(label(text.levels.values[at])).encode(errors="replace")
            keys[at] = len(self.levels) + int.from_bytes(blake2b(word, digest_size=6).digest())
        return keys.take(text.values)

    def _text(self, column: Column) -> Column:
        if column.type == "nested":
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
        f"Column {name!r} holds lists or records, not single values. Spread it over several "
        f"columns, or leave it out with columns={{{name!r}: 'ignore'}}."
    )


def infinity_error(name: str, value: float) -> ValueError:
    """Return the error for an infinite value."""
    return ValueError(
        f"Column {name!r} contains infinity ({value}), from which no distance can be measured. "
        "Replace it with a number, or with a gap (NaN)."
    )


def spell(
    levels: Levels, name: str, kind: str, style: str | None, counts: Any = None
) -> spelling.Reading | None:
    """Read text as numbers or days. With counts, the kind is only a guess and may give None."""
    options = {"counts": counts, "required": counts is None}
    if kind == "date":
        order = style if style in ("dmy", "mdy") else None
        reading = spelling.read_dates(levels.labels, name, date_order=order, **options)
        reading = reading and reading._replace(values=to_days(reading.values))
    else:
        decimal = style if style in (".", ",") else None
        reading = spelling.read_numbers(levels.labels, name, decimal=decimal, **options)
    if reading:
        levels.readings[kind, reading.style] = reading.values
    return reading


def spelled(levels: Levels, name: str, kind: str, style: str | None) -> Floats:
    """Return levels that are known to be numbers or dates as such."""
    if kind == "number" and not levels.is_text:
        return levels.values.astype(float)
    if kind == "number" and levels.is_boolean:
        return _truths(levels)
    if (kind, style) not in levels.readings:
        reading = spell(levels, name, kind, style)
        assert reading is not None
        levels.readings[kind, style] = reading.values
    return levels.readings[kind, style]


def _truths(levels: Levels) -> Floats:
    return np.array([TRUTH[spelling.fold(text)] for text in levels.labels], float)


def build(field: Field, parts: Sequence[tuple[Field, Column]]) -> Floats:
    """Return a built column: (rows,) days for a date, or (rows, 2) degrees for a place."""
    if field.kind == "place":
        latitude = _part(*parts[0], "latitude", -90, 90)
        place = np.column_stack([latitude, _part(*parts[1], "longitude", -180, 360)])
        place[np.isnan(place[:, 0] + place[:, 1])] = np.nan
        return place
    year = _part(*parts[0], "year", 1, 9999, whole=True)
    month = _part(parts[1][0], _month_numbers(parts[1][1]), "month", 1, 12, whole=True)
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    if len(parts) == 2:
        return to_days(months)
    day = _part(*parts[2], "day", 1, 31, whole=True)
    days = to_days(months) + day - 1
    late = np.flatnonzero(days >= to_days(months + np.timedelta64(1, "M")))
    if len(late):
        raise ValueError(
            f"Column {parts[2][0].name!r} holds {day[late[0]]:g}, but {months[late[0]]} has no "
            "such day. Correct it, or empty the cell."
        )
    return days


def _part(
    field: Field, column: Column, what: str, low: int, high: int, whole: bool = False
) -> Floats:
    values = field._replace(kind="number").numbers(column).astype(float)
    wrong = (values < low) | (values > high) | (whole & (values > np.floor(values)))
    if wrong.any():
        order = "year, month, day" if whole else "latitude then longitude, in degrees"
        raise ValueError(
            f"Column {field.name!r} holds {label(values[wrong][0])}, which is no {what} ({low} to "
            f"{high}). Correct it, or check the order of the columns: {order}."
        )
    return values


def _month_numbers(column: Column) -> Column:
    """Put numbers in the place of months' names."""
    if not column.levels.is_text or column.type != "text":
        return column
    cells = [str(spelling.MONTHS.get(spelling.fold(text), text)) for text in column.levels.labels]
    return Column.coded(column.values, Column.of(cells))


def in_space(places: Floats) -> Floats:
    """Return (rows, 2) degrees as (rows, 3) kilometres from the Earth's centre."""
    return EARTH_KM * on_sphere(places)


def in_months(days: Floats) -> Floats:
    """Return dates on a scale where the same day and time of the next month is exactly 1 more."""
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]")
    seconds = np.rint((days - to_days(months)) * 86_400)
    # No month has 2 ** 22 seconds, and dividing by a power of two rounds nothing.
    scale: Floats = months.astype(float) + seconds / 2**22
    return scale
