"""Infer the kind of each column from a table's summary."""

from contextlib import suppress

import numpy as np

from nearkin._utils.errors import Message, Setting, notify, quietly
from nearkin.distances.points import UNSEEN
from nearkin.table.categories import Levels
from nearkin.table.column import Column, to_dates
from nearkin.table.fields import (
    CATEGORIES,
    ONE_HOT,
    Field,
    nested_error,
    notify_placeholders,
    parse_levels,
)
from nearkin.table.identifiers import (
    has_few_values,
    identifier_role,
    is_identifier,
    is_whole,
    sample_of_codes,
)
from nearkin.table.kinds import KINDS, SummarisingKind
from nearkin.table.kinds.duration import holds_durations
from nearkin.table.parsing import comparison_key, is_compact_date, tidy
from nearkin.table.postal_codes import holds_postal_codes
from nearkin.table.specs import ColumnSpec, TableSpec
from nearkin.table.summaries import Moments, Summary, Tally
from nearkin.table.summarising import (
    EARLIEST,
    LATEST,
    NOTHING_ASKED,
    UNUSED,
    possible_identifiers,
    requested_field,
)


def infer_fields(summary: Summary, table_spec: TableSpec) -> tuple[dict[int, Field], Summary]:
    """Return a field for each column that is not a plain number, and an updated summary.

    In the new summary, text that spells numbers or dates is summarised as such, and categories
    are in their final order and spelling.
    """
    moments = Moments(*(field.copy() for field in summary.moments))
    summary = summary._replace(
        moments=moments, tallies=dict(summary.tallies), statistics=dict(summary.statistics)
    )
    special = {
        *table_spec.specs,
        *table_spec.parts,
        *summary.types,
        *possible_identifiers(table_spec),
    }
    special.update(at for at, _ in table_spec.keys)
    special.update(np.flatnonzero(moments.size == 0).tolist())
    if table_spec.header.given:
        special.update(summary.tallies)
    return {at: _infer_field(at, summary, table_spec) for at in sorted(special)}, summary


def _infer_field(at: int, summary: Summary, table_spec: TableSpec) -> Field:
    """Settle one column's kind, and whether it is in the distance."""
    spec, forms = table_spec.specs.get(at, NOTHING_ASKED), table_spec.forms(at)
    name = table_spec.name(at)
    if spec.kind in UNUSED and not table_spec.needs(at):
        field = Field(name, spec.kind, False, "as asked")
        tally = summary.tallies.get(at)
        return _with_role(field, spec, tally) if spec.kind == "identifier" else field
    if summary.types.get(at) in ("nested", "vector") and at not in summary.statistics:
        raise nested_error(name)
    field = requested_field(at, table_spec)
    if spec.sources or at in summary.statistics:
        field = field._replace(kind=spec.kind or "vector")
    else:
        asked = spec._replace(kind=None) if spec.kind in ("ignore", "label") else spec
        sampled = _identifier_by_sample(field, at, asked, summary, table_spec)
        field = sampled or _find_kind(field, at, asked, summary, table_spec)
    tally = summary.tallies.get(at)
    why = None
    if field.kind == "identifier":
        why = field.why or "as asked"
        if not forms:  # a constraint on the column already says how its rows are to be used
            field = _with_role(field, spec, tally)
    elif spec.kind in ("ignore", "label") or "level" in forms:
        why = "used by a constraint" if forms else "as asked"
    elif at in table_spec.parts and at not in table_spec.specs:
        why = f"part of {table_spec.name(table_spec.parts[at])!r}"
    elif not summary.moments.size[at] and not (tally and np.count_nonzero(tally.counts)):
        why = "no values"
        if not (forms or spec.kind):
            field = field._replace(kind="empty")
    elif not spec.weight:
        why = "its weight is 0"
    if why:
        return field._replace(used=False, why=why)
    if isinstance(kind := KINDS[field.kind], SummarisingKind):
        field = kind.fit(field, summary.statistics[at])
    if spec.kind:
        return field._replace(why="as asked")
    if field.kind == "number" and tally and _like_codes(tally):
        return field._replace(like_codes=True)
    return field


def _with_role(field: Field, spec: ColumnSpec, tally: Tally | None) -> Field:
    """Return an identifier's field, marked as naming entities or as counting rows."""
    if spec.entity is not None or tally is None:
        return field._replace(entity=bool(spec.entity))
    role = identifier_role(field.name, tally)
    return field._replace(entity=role == "entity", counter=role == "counter")


def _like_codes(tally: Tally) -> bool:
    """Say whether numbers look like postal codes: five digits, often repeated, seldom round."""
    values = tally.levels.values
    if not 10_000 <= values[0] <= values[-1] < 100_000 or 3 * len(values) > tally.counts.sum():
        return False
    return bool(is_whole(tally.levels) and np.mean(values % 10 == 0) < 0.5)


def _identifier_by_sample(
    field: Field, at: int, spec: ColumnSpec, summary: Summary, table_spec: TableSpec
) -> Field | None:
    """Return the field if a sample shows it to be an identifier, and keep only that as its tally.

    The sample goes through `_find_kind`, so no other kind is overlooked.
    """
    if summary.types.get(at) != "text" or spec.kind or table_spec.forms(at):
        return None
    if sample := sample_of_codes(field.name, summary.tallies[at]):
        moments = Moments.empty(len(summary.moments.size))
        trial = summary._replace(moments=moments, tallies={at: sample}, statistics={})
        with quietly(), suppress(ValueError):  # the whole column will give any notice or error
            found = _find_kind(field, at, spec, trial, table_spec)
            if found.kind == "identifier":
                summary.tallies[at] = sample
                return found
    return None


def _find_kind(
    field: Field, at: int, spec: ColumnSpec, summary: Summary, table_spec: TableSpec
) -> Field:
    """Return the field with its kind: the one asked for, or the one that its values suggest."""
    kind, tally, forms = spec.kind, summary.tallies.get(at), table_spec.forms(at)
    stored = summary.types.get(at, "number")
    if stored == "date" and kind == "number":
        raise ValueError(f"Column {field.name!r} holds dates, so its kind cannot be 'number'.")
    if stored == "date" and kind in (None, "date"):
        return field._replace(kind="date")
    if stored == "date" and kind == "duration":
        raise ValueError(f"Column {field.name!r} holds dates, so its kind cannot be 'duration'.")
    if stored == "number" and kind == "duration":
        return field._replace(kind=kind)
    if tally is None:
        return field._replace(kind=kind) if kind == "identifier" else field
    guessing = kind is None and at not in table_spec.parts
    may_identify = guessing and table_spec.header.given and spec.weight == 1 and not spec.scale
    identifies = may_identify and is_identifier(field.name, tally)
    if identifies and not forms and has_few_values(field.name, tally):
        field = field._replace(why="an identifier with few values", entity=True)
    elif identifies:
        kind, field = "identifier", field._replace(why="named like one")
    elif (
        guessing and forms <= {"level"} and not spec.scale and holds_postal_codes(field.name, tally)
    ):
        field = field._replace(why="named like a postal code")
    elif guessing and stored == "number" and not forms and _are_compact_dates(tally):
        return _read_text(field, at, summary, ["date"], required=True) or field
    elif kind == "date" or (stored == "text" and kind in (None, "number", "duration")):
        tries = [kind] if kind else ["date"] if forms == {"level"} else ["number", "date"]
        if not kind and forms != {"level"} and holds_durations(field.name, tally):
            tries = ["duration"]
        read = _read_text(field, at, summary, tries, required=kind is not None)
        if read:
            return read
        if guessing and not forms and (inferred := _infer_other_kind(field, at, summary)):
            return inferred
        if may_identify and _nearly_all_distinct(tally):
            kind, field = "identifier", field._replace(why="nearly all distinct")
    elif stored == "number" and (kind == "number" or (kind is None and forms != {"level"})):
        return field
    if stored == "date":
        dates = np.datetime_as_string(to_dates(tally.levels.values), "auto")
        tally = Tally(Levels(dates.astype(object)), tally.counts)
    if kind == "identifier":
        field = field._replace(kind=kind, match_case=True)
        return (
            field._replace(levels=tidy_levels(field, tally).levels) if "level" in forms else field
        )
    counted = _recounted(field, tally, spec.levels) if spec.levels else tidy_levels(field, tally)
    if kind == "ordered" and counted.levels.has_digits and not counted.levels.ordered:
        counted = _in_spelled_order(field, counted)
    elif kind == "unordered" and counted.levels.ordered and not spec.levels:
        counted = counted.take(counted.counts > 0)
    summary.tallies[at] = counted
    return _category(field._replace(levels=counted.levels), spec, tally.levels, table_spec)


def _are_compact_dates(tally: Tally) -> bool:
    """Say whether numbers are all dates written as 20141013."""
    values = tally.levels.values
    if len(values) < 3 or not (values.min() > EARLIEST and values.max() < LATEST):
        return False
    return bool(is_whole(tally.levels)) and all(map(is_compact_date, tally.levels.labels))


def _infer_other_kind(field: Field, at: int, summary: Summary) -> Field | None:
    """Offer a column of strings to each `SummarisingKind`, and keep the taker's statistics."""
    for name, kind in KINDS.items():
        if isinstance(kind, SummarisingKind):
            statistics = kind.infer(field, summary.tallies[at])
            if statistics is not None:
                summary.statistics[at] = statistics
                return field._replace(kind=name, why="read from text")
    return None


def _nearly_all_distinct(tally: Tally) -> bool:
    if len(tally.levels) < 19 or tally.levels.ordered or not tally.levels.is_text:
        return False
    if len(tally.levels) > 10_000 and 25 * len(tally.levels) >= 24 * tally.counts.sum():
        return True  # the few words for a missing value cannot change that
    counts = tally.counts[~tally.levels.missing]
    return bool(counts.sum() >= 20 and 20 * len(counts) >= 19 * counts.sum())


def _read_text(
    field: Field, at: int, summary: Summary, kinds: list[str], required: bool
) -> Field | None:
    """Return the field if the text spells one of the kinds, and put its values in the summary."""
    tally = summary.tallies[at]
    levels = tally.levels
    if not required and (levels.ordered or not levels.has_digits):
        return None
    for kind in kinds:
        if kind == "number" and (levels.is_boolean or not levels.is_text):
            values, style = field.numbers(Column("text", np.arange(len(levels)), levels)), None
        elif found := parse_levels(
            levels,
            field.name,
            kind,
            field.style,
            None if required else tally.counts,
            **field._replace(kind=kind).conventions(),
        ):
            values, style = found.values, found.style
            field = field._replace(parameters={**field.parameters, **found.conventions()})
            notify_placeholders(field.name, levels, tally.counts, found.placeholders)
            for notice in found.notices:
                notify(notice)
        else:
            continue
        summary.tallies[at] = tally.renumbered(values)
        summary.moments.put([at], summary.tallies[at].moments())
        return field._replace(kind=kind, style=style, why="read from text" * levels.is_text)
    return None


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
                group = groups.setdefault(text if field.match_case else comparison_key(text), {})
                group[text] = group.get(text, 0) + count
        if merged := next((sorted(group) for group in groups.values() if len(group) > 1), None):
            notify(
                Message(
                    f"Column {field.name!r} has levels that differ only in letter case, such as "
                    f"{merged[0]!r} and {merged[1]!r}, and they count as one. "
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


def _category(field: Field, spec: ColumnSpec, stored: Levels, table_spec: TableSpec) -> Field:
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
    encoding = spec.encoding or getattr(table_spec.defaults, kind)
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
