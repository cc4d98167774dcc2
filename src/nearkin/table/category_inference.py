"""Settle a category's levels, their order and its encoding, once `inference` has found one."""

import numpy as np

from nearkin._utils.errors import Message, Setting, notify
from nearkin.distances.points import UNSEEN
from nearkin.table.categories import Levels
from nearkin.table.fields import CATEGORIES, ONE_HOT, Field, parse_levels
from nearkin.table.parsing import tidy
from nearkin.table.specs import ColumnSpec, Defaults
from nearkin.table.summaries import Tally


def fit_category(
    field: Field, tally: Tally, spec: ColumnSpec, defaults: Defaults
) -> tuple[Field, Tally]:
    """Return a category's field, and its tally with the levels in their final order."""
    counted = _recounted(field, tally, spec.levels) if spec.levels else tidy_levels(field, tally)
    if spec.kind == "ordered" and counted.levels.has_digits and not counted.levels.ordered:
        counted = _in_spelled_order(field, counted)
    elif spec.kind == "unordered" and counted.levels.ordered and not spec.levels:
        counted = counted.take(counted.counts > 0)
    field = field._replace(levels=counted.levels)
    return _with_encoding(field, spec, tally.levels, defaults), counted


def tidy_levels(field: Field, tally: Tally) -> Tally:
    """Return the levels in order, each in its commonest spelling, without missing values."""
    levels = tally.levels
    if not levels.is_clean:
        groups: dict[str, dict[str, int]] = {}
        for text, count, missing in zip(
            levels.labels, tally.counts.tolist(), levels.missing, strict=True
        ):
            if not missing:
                text = tidy(text)
                group = groups.setdefault(text if field.match_case else levels.key(text), {})
                group[text] = group.get(text, 0) + count
        if merged := next((sorted(group) for group in groups.values() if len(group) > 1), None):
            how = "letter case" if len(set(map(str.casefold, merged))) == 1 else "spelling"
            notify(
                Message(
                    f"Column {field.name!r} has levels that differ only in {how}, such as "
                    f"{merged[0]!r} and {merged[-1]!r}, and they count as one. "
                    "To keep them apart, pass ",
                    Setting("columns", {field.name: {"match_case": True}}),
                    ".",
                )
            )
        names = [max(sorted(group), key=group.__getitem__) for group in groups.values()]
        counts = np.array([sum(group.values()) for group in groups.values()], np.int64)
        tally = Tally(Levels(names, levels.ordered), counts)
    in_order, order = tally.levels.sorting
    return Tally(in_order, tally.counts[order])


def _in_spelled_order(field: Field, tally: Tally) -> Tally:
    """Order levels by the numbers or dates that they spell, if they do."""
    for kind in ("number", "date"):
        if reading := parse_levels(tally.levels, field.name, kind, field.style, tally.counts):
            order = np.argsort(reading.values, kind="stable")
            return Tally(Levels(tally.levels.values[order], ordered=True), tally.counts[order])
    return tally


def _recounted(field: Field, tally: Tally, levels: Levels) -> Tally:
    """Return the counts of the levels that the user listed."""
    found = levels.find(tally.levels, field.match_case)[:-1]
    unlisted = np.flatnonzero((found == UNSEEN) & (tally.counts > 0))
    if len(unlisted):
        raise ValueError(
            f"Column {field.name!r} holds {tally.levels.labels[unlisted[0]]!r}, which is not among "
            f"its levels {levels.labels!s:.200}. Add it to them, or correct the value."
        )
    counts = np.bincount(found[found >= 0], tally.counts[found >= 0], len(levels))
    return Tally(levels, counts.astype(np.int64))


def _with_encoding(field: Field, spec: ColumnSpec, stored: Levels, defaults: Defaults) -> Field:
    """Settle a category's kind, encoding and scale. ``stored`` is its levels in the table."""
    name, levels, kind = field.name, field.levels, spec.kind
    if kind not in CATEGORIES:
        in_order = stored.ordered or spec.encoding in ("integer", "equal_interval")
        kind = "two_level" if len(levels) == 2 or levels.is_boolean else "unordered"
        kind = "ordered" if in_order and (stored.ordered or len(levels) > 2) else kind
    if kind == "ordered" and levels.is_text and not levels.ordered and len(levels) > 2:
        remedy = Setting("columns", {name: {"kind": "ordered", "levels": levels.labels[:20]}})
        problem = f"Column {name!r} is ordered, but text does not show the order."
        raise ValueError(Message(f"{problem} List it, lowest first: ", remedy, "."))
    encoding = spec.encoding or getattr(defaults, kind)
    if not spec.encoding and encoding == "one_hot":
        if spec.scale == "zscore":
            encoding = "zscored_one_hot"
        elif levels.is_boolean and field.scale == "none":
            encoding = "integer"
    if len(levels) > 2 and (kind == "two_level" or encoding in ("half", "thirds")):
        what = "kind 'two_level'" if kind == "two_level" else f"encoding {encoding!r}"
        raise ValueError(
            f"Column {name!r} has {len(levels)} levels, too many for the {what}: "
            f"{levels.labels!s:.200}. Make it 'ordered' or 'unordered', or correct the values."
        )
    if encoding == "integer":
        scale = "none" if field.scale == "power_of_ten" and not spec.scale else field.scale
    else:
        scale = spec.scale if spec.scale and encoding != "zscored_one_hot" else "none"
    field = field._replace(kind=kind, levels=levels, encoding=encoding, scale=scale)
    if encoding in ONE_HOT and scale not in ("none", "auto") and isinstance(scale, str):
        raise ValueError(
            f"Column {name!r} is one-hot encoded, so its scale can be 'zscore', a number or None, "
            f"not {scale!r}."
        )
    return field
