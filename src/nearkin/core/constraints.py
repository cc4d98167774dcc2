"""Which rows may be a query's neighbours: from the user's words to the search's rules."""

import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import unknown
from nearkin._utils.typing import TableLike
from nearkin.search import Rule
from nearkin.table import TableEncoder
from nearkin.table.kinds.place import KM_PER_UNIT

ColumnNames = str | int | Iterable[str | int] | None
"""A column's name or position, several of them, or none."""

Limits = Mapping[Any, float | str | timedelta | np.timedelta64] | None
"""From a column, or a (latitude, longitude) pair of them, to an amount such as ``"30 days"``."""


class _Unit(NamedTuple):
    form: str  # how the encoder is to write the column's key
    rule: str
    size: float  # in the key's own unit
    of_time: bool = False


_UNITS = {
    "": _Unit("number", "within", 1),
    "%": _Unit("number", "within_share", 0.01),
    "second": _Unit("number", "within", 1 / 86400, True),
    "minute": _Unit("number", "within", 1 / 1440, True),
    "hour": _Unit("number", "within", 1 / 24, True),
    "day": _Unit("number", "within", 1, True),
    "week": _Unit("number", "within", 7, True),
    "month": _Unit("month", "within", 1, True),
    "year": _Unit("month", "within", 12, True),
    "km": _Unit("place", "within_km", 1),
    "m": _Unit("place", "within_km", 0.001),
    "mile": _Unit("place", "within_km", KM_PER_UNIT["miles"]),
}
_UNIT_ALIASES = {
    **dict.fromkeys(["kilometre", "kilometer", "kms"], "km"),
    **dict.fromkeys(["metre", "meter"], "m"),
    "mi": "mile",
    "percent": "%",
}
_ENDLESS = 1e150  # in place of an infinite limit, with which bounds could not be computed
_LIMIT = re.compile(r"((?:\d++\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z%]*)")
_EXAMPLES = "such as 50, '20%', '30 days', '12 months' or '1 km'"
_LAGS = "such as 6, '7 days' or '3 months'"


class Constraints(NamedTuple):
    """The constraints as a user gives them.

    Attributes
    ----------
    match, before, exclude_same : a column or a list of columns
        A neighbour has the query's value, a strictly earlier one, or another one. ``before`` may
        also be a dict from a column to how much earlier a neighbour is, at least.
    within : dict
        From a column, or a (latitude, longitude) pair of them, to how far a neighbour may be.
    """

    match: ColumnNames = None
    before: ColumnNames | Limits = None
    exclude_same: ColumnNames = None
    within: Limits = None

    @classmethod
    def of(cls, estimator: object) -> Self:
        """Return the constraints among an estimator's parameters."""
        return cls(*(getattr(estimator, name, None) for name in cls._fields))

    def keys(self) -> list[tuple[Any, str]]:
        """Return the key columns to ask of the encoder: a name and a form for each rule."""
        return [(name, unit.form) for name, unit, _ in self._terms()]

    def rules(self, encoder: TableEncoder) -> tuple[Rule, ...]:
        """Return the search's rules, having checked each limit's unit against its column."""
        for argument in "match", "exclude_same":
            if isinstance(given := getattr(self, argument), Mapping):
                raise TypeError(
                    f"{argument} takes a column or a list of columns, and compares each neighbour "
                    f"with the query; got {given!r}."
                )
        limits = [("within", *pair) for pair in self._limits()]
        lags = [("before", *pair) for pair in self._lags() if pair[1] is not None]
        for argument, name, limit in limits + lags:
            unit, _ = read_limit(name, limit, argument)
            if unit.form == "place" or unit.of_time == (encoder.field(name).kind == "date"):
                continue
            advice = (
                "is not a date. Give a plain number in the column's own units"
                if unit.of_time
                else "is a date. Give a time, such as '30 days' or '12 months'"
            )
            raise ValueError(f"{argument}={{{name!r}: {limit!r}}}: the column {name!r} {advice}.")
        return tuple(Rule(unit.rule, amount) for _, unit, amount in self._terms())

    def blanks(self, encoder: TableEncoder, X: TableLike) -> dict[str, NDArray[np.bool_]]:
        """Return, by column, the queries whose missing value there leaves no row eligible."""
        missing, by_column = iter(np.isnan(encoder.points(X, notify=False).keys).T), {}
        for name, form in self.keys():
            parts = name if isinstance(name, tuple | list) else [name]
            title = " and ".join(encoder.field(part).name for part in parts)
            by_column[title] = next(missing) | next(missing) if form == "place" else next(missing)
        return by_column

    def _limits(self) -> list[tuple[Any, Any]]:
        if self.within is not None and not isinstance(self.within, Mapping):
            raise TypeError(
                f"within must be a dict from a column to a limit {_EXAMPLES}; got {self.within!r}."
            )
        return list((self.within or {}).items())

    def _lags(self) -> list[tuple[Any, Any]]:
        """Return each column of ``before``, with how much earlier a neighbour is, or None."""
        if isinstance(self.before, Mapping):
            return list(self.before.items())
        return [(name, None) for name in several(self.before)]

    def _terms(self) -> list[tuple[Any, _Unit, float]]:
        if all(argument is None for argument in self):
            return []
        same, different = several(self.match), several(self.exclude_same)
        for name in same:
            if name in different:
                raise ValueError(f"{name!r} is in both match and exclude_same: no row can be both.")
        return [
            *((name, _Unit("level", "same", 1), 0.0) for name in same),
            *((name, _Unit("level", "different", 1), 0.0) for name in different),
            *((name, *_read_lag(name, lag)) for name, lag in self._lags()),
            *((name, *read_limit(name, limit)) for name, limit in self._limits()),
        ]


def several(names: Any) -> list[Any]:
    """Return an argument that may be None, one name or many, as a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)


def _read_lag(name: Any, lag: Any) -> tuple[_Unit, float]:
    """Return the unit of a lag of ``before``, and its amount in the key's own unit."""
    unit, amount = read_limit(name, 0 if lag is None else lag, "before")
    if unit.rule != "within":
        raise ValueError(f"before[{name!r}] must be a number or a time, {_LAGS}; got {lag!r}.")
    return unit._replace(rule="before"), amount


def read_limit(name: Any, limit: Any, argument: str = "within") -> tuple[_Unit, float]:
    """Return the unit of a limit, and its amount in the key's own unit."""
    amount, word = -1.0, ""
    if isinstance(limit, timedelta):
        amount, word = limit / timedelta(days=1), "day"
    elif isinstance(limit, np.timedelta64):
        calendar = np.datetime_data(limit.dtype)[0] in "YM"
        amount = float(limit / np.timedelta64(1, "M" if calendar else "D"))
        word = "month" if calendar else "day"
    elif isinstance(limit, Real) and not isinstance(limit, bool):
        amount = float(limit)
    elif isinstance(limit, str) and (parts := _LIMIT.fullmatch(limit.strip().lower())):
        amount, word = float(parts[1]), parts[2]
        word = word[:-1] if word.endswith("s") and len(word) > 3 else word
        word = _UNIT_ALIASES.get(word, word)
    if not amount >= 0:
        examples = _EXAMPLES if argument == "within" else _LAGS
        raise ValueError(
            f"{argument}[{name!r}] must be a limit of zero or more, {examples}; got {limit!r}."
        )
    if word not in _UNITS:
        raise unknown(f"unit in {argument}[{name!r}]:", word, filter(None, _UNITS))
    return _UNITS[word], min(amount, _ENDLESS) * _UNITS[word].size
