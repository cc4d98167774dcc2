"""Infer the kind of each column from a table's summary."""

from contextlib import suppress

import numpy as np

from nearkin._utils.errors import notify, quietly
from nearkin.table.categories import Levels
from nearkin.table.category_inference import fit_category, tidy_levels
from nearkin.table.column import Column, to_dates
from nearkin.table.entity_names import follows_identifier, names_entities
from nearkin.table.fields import Field, nested_error, notify_placeholders, parse_levels
from nearkin.table.identifiers import (
    has_few_values,
    identifier_role,
    is_identifier,
    is_whole,
    sample_of_codes,
)
from nearkin.table.kinds import KINDS, SummarisingKind
from nearkin.table.kinds.duration import holds_durations
from nearkin.table.parsing import is_compact_date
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
        *summary.durations,
        *possible_identifiers(table_spec),
    }
    special.update(at for at, _ in table_spec.keys)
    special.update(np.flatnonzero(moments.size == 0).tolist())
    if table_spec.header.given:
        special.update(summary.tallies)
    fields = {at: _infer_field(at, summary, table_spec) for at in sorted(special)}
    return fields | _entity_names(fields, summary, table_spec), summary


def _entity_names(
    fields: dict[int, Field], summary: Summary, table_spec: TableSpec
) -> dict[int, Field]:
    """Return as identifiers the inferred categories that name entities, if other columns remain."""
    identifiers = {
        field.name: summary.tallies[at]
        for at, field in fields.items()
        if field.kind == "identifier" and field.entity and at in summary.tallies
    }
    found = {}
    for at, field in fields.items() if table_spec.header.given else ():
        is_guess = field.used and not field.why and at not in table_spec.specs
        if field.kind != "unordered" or not is_guess or table_spec.forms(at):
            continue
        name, tally = field.name, summary.tallies[at]
        label = Field(name, "identifier", used=False, match_case=True)
        followed = (key for key, one in identifiers.items() if follows_identifier(name, tally, one))
        if other := next(followed, None):
            found[at] = label._replace(why=f"one for each {other!r}")
        elif names_entities(name, tally):
            found[at] = label._replace(why="a name, code or address", entity=True)
    n_columns = len(summary.moments.size)
    n_used = n_columns - sum(not field.used for field in fields.values())
    return found if len(found) < n_used else {}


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
    if field.kind == "number" and at in summary.durations:  # for a later "2h 50m" to convert into
        field = field._replace(parameters={**field.parameters, "unit": "day"})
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
    if stored == "date" and kind in ("number", "duration"):
        raise ValueError(f"Column {field.name!r} holds dates, so its kind cannot be {kind!r}.")
    if stored == "date" and kind in (None, "date"):
        return field._replace(kind="date")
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
        tries = [kind] if kind else _kinds_to_try(field.name, tally, forms)
        if read := _read_text(field, at, summary, tries, required=kind is not None):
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
    field, summary.tallies[at] = fit_category(field, tally, spec, table_spec.defaults)
    return field


def _kinds_to_try(name: str, tally: Tally, forms: set[str]) -> list[str]:
    """Return what a column of strings may spell. Digits that must only be equal stay text."""
    if forms == {"level"}:
        return ["date"]
    return ["duration"] if holds_durations(name, tally) else ["number", "date"]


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
    """Say whether at least 20 rows hold strings, and 95% of those differ."""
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
