"""Read the settings ``rate``, ``direction`` and ``adjust`` of a column, and check their units."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.display import printable
from nearkin._utils.errors import Message, Setting, listing, notify
from nearkin._utils.typing import Floats, Ints
from nearkin.auto.user_rates import UserRate
from nearkin.core.aggregation import Aggregator
from nearkin.core.targets import positive_code
from nearkin.distances.points import Points
from nearkin.table import TableEncoder
from nearkin.table.column_map import ColumnMap, ColumnSpan
from nearkin.table.differences import DAYS, read_amount
from nearkin.table.fields import Field
from nearkin.table.specs import ColumnsArgument, adjustment_settings
from nearkin.table.units import find_unit, is_known_unit, unit_in_name, words_of

KINDS_WITH_RATES = ("number", "date", "duration", "ordered", "two_level")
"""The kinds of column that can be given a rate. Any other can only be switched off."""

_SAMPLE_ROWS = 5000
_DIRECTIONS = {"up": 1, "rises": 1, "down": -1, "falls": -1}
_PER = re.compile(r"\s*/\s*|\s+(?:per|an?|each)\s+", re.IGNORECASE)
_NAMES_OF_YEARS = re.compile(r"year|yr|\bage\b|^age|age$", re.IGNORECASE)
_NAMES_OF_QUANTITIES = {
    "area": re.compile(r"area|\bgla\b|size|\blot\b|living|floor|surface|land|basement|bsmt|space"),
    "length": re.compile(r"dist|length|width|height|depth|frontage|mileage|odometer"),
    "weight": re.compile(r"weight|mass"),
}
_MOST_COUNTED = 50  # a column of whole numbers up to this may count anything, such as garage bays
_MOST_RANGES = 5  # a usual difference may be worth this many times the target's whole range
_MOST_SHARE = 1.0


def sample_rows(n_rows: int) -> Ints:
    """Return a few thousand evenly spaced rows, or all if there are no more."""
    return np.linspace(0, n_rows - 1, min(n_rows, _SAMPLE_ROWS)).round().astype(np.int64)


def as_settings(rate: object) -> Mapping[str, object]:
    """Return the settings that a short form stands for.

    >>> as_settings(45), as_settings("off"), as_settings("up")
    ({'rate': 45}, {'adjust': False}, {'direction': 'up'})
    """
    word = rate.strip().lower() if isinstance(rate, str) else None
    if isinstance(rate, Mapping):
        return rate
    if word in _DIRECTIONS:
        return {"direction": word}
    return {"adjust": False} if word == "off" or rate is False else {"rate": rate}


def column_sources(columns: ColumnMap, span: ColumnSpan) -> Ints:
    """Return a column's entries as `SplineBasis.sources` numbers them."""
    start, stop = span.in_block.start, span.in_block.stop
    if span.block == "places":
        return columns.n_numbers + np.arange(2 * start, 2 * stop)
    n_places = columns.n_coordinates - columns.n_numbers - columns.n_codes
    return np.arange(start, stop) + (span.block == "codes") * (columns.n_numbers + 2 * n_places)


class RateReader(NamedTuple):
    """Makes `UserRate` records of what the user wrote.

    Attributes
    ----------
    encoder : TableEncoder
    sample : Points
        The training rows at `sample_rows`.
    targets : Aggregator
    positive : int or None
        The code of the positive class, if there is one.
    """

    encoder: TableEncoder
    sample: Points
    targets: Aggregator
    positive: int | None

    @classmethod
    def of(cls, model: object, encoder: TableEncoder, points: Points, targets: Aggregator) -> Self:
        """Return the reader for some training rows. A classifier names the positive class."""
        given, positive = getattr(model, "positive", None), None
        if targets.classes is not None and (given is not None or targets.width == 2):
            positive = positive_code(given, getattr(model, "classes", None), targets.classes)
        return cls(encoder, points.take(sample_rows(points.n_rows)), targets, positive)

    def read(self, columns: ColumnsArgument) -> tuple[UserRate, ...]:
        """Return a record for each column of which a ``columns`` argument says how to adjust.

        A column that is built from that one alone, such as its words, is switched off.
        """
        rates = [
            self._read(self.encoder.field(key), settings)
            for key, settings in adjustment_settings(columns).items()
        ]
        named = {rate.name for rate in rates}
        for field in self.encoder.fields_ if named else ():
            is_copy = len(field.sources) == 1 and field.sources[0] in named
            if is_copy and field.used and field.name not in named:
                rates.append(self._read(field, {"adjust": False}))
        return tuple(rates)

    def _read(self, field: Field, settings: Mapping[str, object]) -> UserRate:
        name, columns = field.name, self.encoder.column_map_
        if name not in columns.names:
            raise ValueError(
                f"Column {name!r} is left out of the model ({field.why or field.kind}), so no "
                f"adjustment is made for it. The model's columns: {listing(columns.names, 12)}."
            )
        if len(settings) > 1:
            raise ValueError(
                f"Column {name!r} has the settings {' and '.join(map(repr, settings))}. Give it a "
                "rate, or a direction, or no adjustment."
            )
        span = columns.span(name)
        rate = UserRate(name, "switched off", column_sources(columns, span))
        [(setting, value)] = settings.items()
        if setting == "adjust":
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"'adjust' of column {name!r} is True or False, not {value!r}.")
            return rate
        if field.kind not in KINDS_WITH_RATES:
            levels = Setting("columns", {name: {"levels": ["lowest", "...", "highest"]}})
            remedy = (" If its values are grades, give their order: ", levels, ".")
            problem = f"Column {name!r} is of the kind {field.kind!r}, which has no {setting}."
            raise ValueError(Message(problem, *(remedy if field.kind == "unordered" else ())))
        if span.block == "codes":
            rate = rate._replace(code_column=span.in_block.start, code_values=field.level_numbers())
        if setting == "direction":
            return self._with_direction(rate, value)
        return self._with_rate(rate, field, value)

    def _with_direction(self, rate: UserRate, word: object) -> UserRate:
        if (direction := _DIRECTIONS.get(str(word).lower())) is None:
            raise ValueError(f"The direction of {rate.name!r} is 'up' or 'down', not {word!r}.")
        if self.targets.width > 2:
            raise ValueError(
                f"Column {rate.name!r} cannot have a direction: that needs a value or two classes "
                f"to predict, and there are {self.targets.width} classes."
            )
        wording = "only rises" if direction > 0 else "only falls"
        return rate._replace(wording=wording, direction=direction, output=self.positive or 0)

    def _with_rate(self, rate: UserRate, field: Field, given: object) -> UserRate:
        where = f"The rate {given!r} for column {field.name!r}"
        if self.targets.is_classifier:
            raise ValueError(
                f"{where} is an amount of the target, but the target is a class. Fix a direction "
                "instead, or switch the adjustment off."
            )
        size, is_percent, unit = _split(given, where)
        values = rate.values(self.sample)
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        step, unit_wording = _unit(field, unit, values, where)
        per_unit, targets = size / step / (100 if is_percent else 1), self.targets.y
        if is_percent and targets.min() <= 0:
            raise ValueError(f"{where} is a percentage, which needs a target above 0 in every row.")
        _refuse_absurd(where, per_unit, is_percent, values, float(np.ptp(targets)))
        return rate._replace(
            wording=f"{'+' * (size > 0)}{printable(size, 10)}{'%' * is_percent} {unit_wording}",
            amount=0.0 if is_percent else per_unit,
            share=per_unit if is_percent else 0.0,
            mean=float(values.mean()),
        )


def _split(given: object, where: str) -> tuple[float, bool, str]:
    """Return a rate's size, whether that is a percentage, and what it is for each of."""
    if isinstance(given, Real) and not isinstance(given, bool) and math.isfinite(given):
        return float(given), False, ""
    amount, *unit = _PER.split(given.strip(), maxsplit=1) if isinstance(given, str) else [""]
    if (size := read_amount(amount.removesuffix("%"))) is None:
        raise ValueError(f"{where} cannot be read. Write it as in 45, 4500/100 or 0.5%/month.")
    return size, amount.endswith("%"), "".join(unit).strip()


def _unit(field: Field, unit: str, values: Floats, where: str) -> tuple[float, str]:
    """Return how many of the column's own numbers a rate is for, and that in words."""
    word, named = unit.lower().removesuffix("s"), find_unit(unit)
    word = next((full for full in DAYS if find_unit(full) == named), word)  # as for "mo" or "yr"
    if field.kind in ("date", "duration"):
        if word not in DAYS:
            raise ValueError(
                f"{where} needs a unit of time, as the column is a {field.kind}. Write it as in "
                f"0.5%/month or 3000/year; the units are {', '.join(DAYS)}."
            )
        return DAYS[word], f"per {word}"
    if field.kind != "number":
        numbers = field.level_numbers()
        if word not in ("", "step", "level", "grade"):
            raise ValueError(f"{where} is per {unit!r}, but the column has categories. Omit that.")
        low, high = (field.levels.labels[at] for at in (numbers.argmin(), numbers.argmax()))
        wording = f"for {high} in place of {low}" if len(numbers) == 2 else "per step"
        return float(np.ptp(numbers)) / max(len(numbers) - 1, 1) or 1.0, wording
    if (count := read_amount(unit)) is not None and count > 0:
        return count, f"per {printable(count)} {field.parameters.get('unit') or ''}".rstrip()
    own = field.parameters.get("unit") or unit_in_name(field.name, values)
    if unit and own != "unit" and find_unit(own).quantity == named.quantity:
        return named.size / find_unit(own).size, f"per {unit}"
    words = set(re.findall(r"[^\W_]{2,}", field.name.lower())) - {named.quantity}
    if unit and named in map(find_unit, words):
        return 1.0, f"per {unit}"
    letters = [re.sub(r"[\W_]", "", text.lower()) for text in (word, field.name)]
    if letters[0] in ("", "unit") and unit[:1].isalpha() == bool(unit):
        return 1.0, f"per {own}"
    if (len(letters[0]) > 1 and letters[0] in letters[1]) or (
        word == "year" and _NAMES_OF_YEARS.search(field.name)
    ):
        return 1.0, f"per {unit}"
    if own == "unit" and _could_be_in(field.name, unit, values):
        if is_known_unit(unit):
            notify(f"Column {field.name!r} shows no unit, so it is taken to be in {unit}.")
        return 1.0, f"per {unit}"
    reason = "is not a date" if word in DAYS else f"is not known to be in {unit!r}"
    raise ValueError(
        f"{where} is per {unit!r}, but the column {reason}. Give the amount for 1 in the column's "
        "own unit, with nothing after it."
    )


def _could_be_in(name: str, unit: str, values: Floats) -> bool:
    """Say whether a column that shows no unit is, by its name or values, one that may have this."""
    if not is_known_unit(unit):
        return unit[:1].isalpha() and not (values % 1).any() and values.max() <= _MOST_COUNTED
    quantity, words = find_unit(unit).quantity, words_of(name)
    if any(find_unit(word).quantity == quantity for word in words):  # it names another such unit
        return False
    names = _NAMES_OF_QUANTITIES.get(quantity)
    return bool(names and names.search(" ".join(words)))


def _refuse_absurd(
    where: str, per_unit: float, is_percent: bool, values: Floats, target_range: float
) -> None:
    """Refuse a rate that is so large that its unit must be wrong."""
    low, high = np.quantile(values, [0.25, 0.75])
    worth = abs(per_unit) * float(high - low)
    if is_percent and worth > _MOST_SHARE:
        effect = f"{worth:,.0%}"
    elif not is_percent and target_range and worth > _MOST_RANGES * target_range:
        effect = f"{printable(worth)}, where all the targets lie within {printable(target_range)}"
    else:
        return
    raise ValueError(
        f"{where} seems to be in the wrong unit: an ordinary difference between two rows would be "
        f"worth {effect}."
    )
