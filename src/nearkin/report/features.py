"""Choose the rows of a comparison grid from the table's columns, and format their values."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from nearkin._utils.display import printable, shorten
from nearkin._utils.typing import Floats
from nearkin.explain import Explanation
from nearkin.explain.amounts import FigureFormat
from nearkin.explain.export import Record
from nearkin.report.grid_model import Cell
from nearkin.table.fields import Field
from nearkin.table.formatting import DateFormat

_LONGEST_VALUE = 44
_MOST_WORDS = 2
_MOST_DECIMALS = 4
_NOT_A_QUANTITY = re.compile(r"year|(\b|_)yr|built|zip|post|code|(\b|_)(no|id)(\b|_)", re.I)


class Feature(NamedTuple):
    """One row of the grid.

    Attributes
    ----------
    label : str
    sources : tuple of str
        The table's columns whose values it shows.
    adjusts : tuple of str
        The names of the adjustments that it adds up.
    kind : str
        The column's kind. The rows ``increases`` and ``decreases`` add up only adjustments of that
        sign, so that the grid's gross adjustment is the true one.
    """

    label: str
    sources: tuple[str, ...]
    adjusts: tuple[str, ...]
    kind: str


def choose_features(
    explanation: Explanation, hidden: Collection[str], coordinates: Sequence[str], most: int | None
) -> list[Feature]:
    """Return the rows that all of an explanation's grids have: dates first, then in table order.

    If there are more than ``most``, those that matter least share two last rows.
    """
    table = explanation.comparables
    if table.is_sparse:
        stored = np.unique(table.matrix.indices)[:most]
        return [Feature(name, (name,), (), "number") for name in (table.names[at] for at in stored)]
    encoder = explanation.model.encoder_
    built = [field for field in encoder.schema_.fields.values() if field.sources]
    joined = {field.sources[0]: field for field in built if len(field.sources) > 1}
    parts = {*coordinates, *(name for field in joined.values() for name in field.sources)}
    features = []
    for name in table.names:
        field = joined.get(name) or encoder.field(name)
        is_location = bool(coordinates) and name == coordinates[0]
        sources = tuple(coordinates) if is_location else field.sources or (name,)
        derived = [one.name for one in built if set(one.sources) <= set(sources)]
        adjusts = tuple(dict.fromkeys([*derived, *sources]))
        if is_location:
            features.append(Feature("Location", sources, adjusts, "place"))
        elif name in joined or (name not in hidden and name not in parts and _is_shown(field)):
            features.append(Feature(field.name, sources, adjusts, field.kind))
    features.sort(key=lambda feature: {"date": 0, "place": 1}.get(feature.kind, 2))
    kept = features
    if most is not None and len(features) > most:
        relevance = _relevance(explanation)
        ranked = sorted(
            features,
            key=lambda one: (
                one.kind not in ("label", "place", "date"),
                -sum(relevance[name] for name in one.adjusts),
            ),
        )
        chosen = set(ranked[: most - 2])
        kept = [feature for feature in features if feature in chosen]
    covered = {name for feature in kept for name in feature.adjusts}
    if others := tuple(name for name in explanation.adjustment_names if name not in covered):
        moved = [explanation.adjustment_names.index(name) for name in others]
        if explanation.adjustments is not None and explanation.adjustments[:, moved].any():
            rest = [
                Feature(f"Other {kind}", (), others, kind) for kind in ("increases", "decreases")
            ]
            return [*kept, *rest]
    return kept


def _is_shown(field: Field) -> bool:
    """Say whether a column describes the rows: it is no identifier, and not always the same."""
    telling = field.kind not in ("identifier", "ignore", "empty") and len(field.levels) != 1
    return telling or field.kind == "label"


def feature_adjustments(
    features: Sequence[Feature], names: Sequence[str], amounts: Floats
) -> Floats:
    """Return (lines, features) adjustments, from (lines, names) ones."""
    result = np.zeros((len(amounts), len(features)))
    for at, feature in enumerate(features):
        parts = amounts[:, np.isin(names, feature.adjusts)]
        bounds = {"increases": (0, np.inf), "decreases": (-np.inf, 0)}.get(feature.kind)
        result[:, at] = (parts.clip(*bounds) if bounds else parts).sum(1)
    return result


def _relevance(explanation: Explanation) -> Counter[str]:
    """Add up each column's learned weight, and its shares of the distances and the adjustments."""
    relevance: Counter[str] = Counter(getattr(explanation.model, "column_weights_", {}))
    changes = None if explanation.adjustments is None else explanation.adjustments[:, :, -1]
    for names, parts in (
        (explanation.columns, explanation.shares),
        (explanation.adjustment_names, changes),
    ):
        if parts is not None:
            sizes = np.nansum(np.abs(parts), axis=0)
            relevance.update(dict(zip(names, (sizes / (sizes.sum() or 1)).tolist(), strict=True)))
    return relevance


def feature_cells(
    feature: Feature, records: Sequence[Record], metadata: Mapping[str, Any]
) -> list[Cell]:
    """Return a feature's value in each record, all in one format."""
    if len(feature.sources) != 1:
        values = ([record["values"].get(name) for name in feature.sources] for record in records)
        spell = (lambda part: f"{part:.3f}") if feature.kind == "place" else str
        return [
            Cell(", ".join(spell(part) if isinstance(part, float) else str(part) for part in parts))
            if None not in parts
            else Cell()
            for parts in values
        ]
    (name,) = feature.sources
    cells = [record["values"].get(name) for record in records]
    numbers = [cell for cell in cells if type(cell) in (int, float)]
    form = _number_format(name, numbers, metadata)
    date = metadata.get("formats", {}).get(name, {}).get("date")

    def cell_of(value: object) -> Cell:
        if isinstance(value, int | float) and not isinstance(value, bool):
            if value and not 10**-_MOST_DECIMALS <= abs(value) < 1e15:
                return Cell(printable(value), value)
            return Cell(form.text(value), value, form.excel() if form.thousands else "General")
        if date and isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d[ T\d:.]*", value):
            return Cell(DateFormat(*date).write(datetime.fromisoformat(value)))
        return Cell("" if value is None else shorten(value, _LONGEST_VALUE))

    if feature.kind == "text":
        compared = (record.get("words", {}).get(name) for record in records)
        pairs = zip(compared, cells, strict=True)
        return [
            Cell(_in_words(words)) if words and any(words.values()) else cell_of(cell)
            for words, cell in pairs
        ]
    return list(map(cell_of, cells))


def _in_words(words: Mapping[str, list[str]]) -> str:
    """Say which words make a comparable's text differ from the case's, or else which they share."""
    parts = {"Has": words["row_only"], "Lacks": words["case_only"]}
    parts = parts if any(parts.values()) else {"Both": words["shared"]}
    phrases = (
        f"{label}: {', '.join(some[:_MOST_WORDS])}." for label, some in parts.items() if some
    )
    return shorten(" ".join(phrases), 2 * _LONGEST_VALUE)


def _number_format(name: str, numbers: list[float], metadata: Mapping[str, Any]) -> FigureFormat:
    """Return a format with the decimals that these numbers need. Years and codes stay ungrouped."""
    form = FigureFormat.of(metadata, name)
    most = max(form.sized_for(numbers).decimals, 2)
    shown = np.array(numbers, float) * (100 if "%" in form.after else 1)
    enough = (
        at for at in range(most) if np.allclose(shown, shown.round(at), 0, 10.0 ** -(most + 3))
    )
    form = form._replace(decimals=next(enough, most))
    return form._replace(thousands="") if _NOT_A_QUANTITY.search(name) else form
