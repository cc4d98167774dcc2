"""An explanation as plain data: one record for each query.

The records are what `Explanation.to_json` writes, and all that `render` and the templates read.
"""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.explain.notes import notes, overrides
from nearkin.explain.proximity import proximities
from nearkin.explain.reasons import reason_records, reasons_of
from nearkin.explain.words import add_words
from nearkin.table import Column, Table
from nearkin.table.column import for_json
from nearkin.table.vectors import abbreviate

if TYPE_CHECKING:
    from nearkin.explain.explanation import Explanation

Record = dict[str, Any]


def records(explanation: "Explanation", named_by: str | None = None) -> list[Record]:
    """Return a record of each query's values, answer, flags and lines.

    Its sentences name training rows by the identifier ``named_by``; by default the model's first.
    """
    lines, cases = line_records(explanation), _values(explanation, explanation.cases)
    overridden, sentences = overrides(explanation, named_by), notes(explanation, named_by)
    answers, rest = _by_output(explanation, explanation.answers), explanation.rest
    rest_adds = _by_output(explanation, rest.contributions)
    result, votes, reasons = [], _votes(explanation), _reasons(explanation)
    for at, (identifier, values) in enumerate(cases):
        record: Record = {"query": int(explanation.query_numbers[at]), "identifier": identifier}
        if explanation.classes is not None and explanation.predictions is not None:
            record |= {
                "prediction": for_json(explanation.predictions[at]),
                "probabilities": answers[at],
            }
            if (threshold := getattr(explanation.model, "threshold_", None)) is not None:
                record["threshold"] = threshold
        elif explanation.predictions is not None:
            record["prediction"] = answers[at]
        record |= votes[at]
        if explanation.intervals is not None:
            record["interval"] = list(map(for_json, explanation.intervals[at]))
        if explanation.class_sets is not None and explanation.classes is not None:
            record["class_set"] = list(
                map(for_json, explanation.classes[explanation.class_sets[at]])
            )
        if explanation.coverage is not None:
            record["coverage"] = explanation.coverage
        record |= reasons[at]
        record |= {
            "flags": [name for name, raised in explanation.flags.items() if raised[at]],
            "overrides": overridden[at],
            "notes": overridden[at] + sentences[at],
            "values": values,
            "neighbours": lines[explanation.starts[at] : explanation.starts[at + 1]],
            "rest": None,
            "base_rate": None,
        }
        if rest.rows[at]:
            record["rest"] = {"rows": int(rest.rows[at]), "weight": for_json(rest.weights[at])}
            if explanation.predictions is not None:
                record["rest"]["contribution"] = rest_adds[at]
        if (
            explanation.base_weights is not None
            and explanation.base_rate is not None
            and explanation.found[at]
        ):
            weight = float(explanation.base_weights[at])
            target, adds = _by_output(explanation, np.outer([1, weight], explanation.base_rate))
            record["base_rate"] = {"weight": weight, "target": target, "contribution": adds}
        result.append(record)
    add_words(result, explanation.model.encoder_, explanation.outputs)
    return result


def _reasons(explanation: "Explanation") -> list[Record]:
    """Return, per query, its reasons and the user's own rates, if the model has such things."""
    head = explanation.model.snapshot().head
    reasons = reasons_of(explanation.model, explanation.request.queries, explanation.answers)
    if head is None or reasons is None:
        return [{}] * len(explanation)
    classes = None if explanation.classes is None else explanation.outputs
    return [
        {"reasons": record, "user_rates": head.user_rates}
        for record in reason_records(reasons, explanation.cases, classes)
    ]


def _votes(explanation: "Explanation") -> list[Record]:
    """Return, per query, the vote before its adjustments, if it has any.

    ``signed_class`` is the class that a display should give them for: the positive one if there is
    one, else the predicted one.
    """
    if (
        explanation.votes is None
        or explanation.class_counts is None
        or explanation.adjustments is None
    ):
        return [{}] * len(explanation)
    assert explanation.classes is not None
    assert explanation.predictions is not None
    names = dict(zip(explanation.classes, explanation.outputs, strict=True))
    positive = getattr(explanation.model, "positive_", None)
    shares = _by_output(explanation, explanation.votes)
    counts = _by_output(explanation, explanation.class_counts.astype(int))
    return [
        {
            "unadjusted_votes": share,
            "class_counts": count,
            "signed_class": names.get(predicted if positive is None else positive),
        }
        for share, count, predicted in zip(shares, counts, explanation.predictions, strict=True)
    ]


def line_records(explanation: "Explanation") -> list[Record]:
    """Return a record for each line. A training row that recurs is converted only once."""
    rows, repeats = np.unique(explanation.rows, return_inverse=True)
    distinct = explanation.model.training_set_.take(rows)
    cells = list(map(_values(explanation, distinct).__getitem__, repeats.tolist()))
    fields: dict[str, list[Any]] = {
        "row": explanation.rows.tolist(),
        "identifier": [identifier for identifier, _ in cells],
        "distance": _finite_or_none(explanation.distances),
        "weight": _finite_or_none(explanation.weights),
        "forced": explanation.forced.tolist(),
        "reweighted": explanation.reweighted.tolist(),
        "large_adjustment": explanation.large_adjustment.tolist(),
    }
    if explanation.classes is not None:
        fields["target"] = list(map(for_json, explanation.classes[explanation.targets.argmax(1)]))
    elif explanation.predictions is not None:
        fields["target"] = _by_output(explanation, explanation.targets)
    if explanation.adjustments is not None:
        names = explanation.adjustment_names
        each = iter(
            _by_output(
                explanation, explanation.adjustments.reshape(-1, explanation.adjustments.shape[2])
            )
        )
        fields["adjustments"] = [dict(zip(names, each, strict=False)) for _ in explanation.rows]
        fields["adjusted_target"] = _by_output(explanation, explanation.adjusted)
        if explanation.classes is None:
            fields["net_adjustment_percent"] = _by_output(explanation, explanation.net_adjustment)
            fields["gross_adjustment_percent"] = _by_output(
                explanation, explanation.gross_adjustment
            )
    if explanation.predictions is not None:
        fields["contribution"] = _by_output(explanation, explanation.contributions)
    fields["values"] = [values.copy() for _, values in cells]
    if apart := proximities(explanation, distinct, repeats):
        fields["proximity"] = apart
    if explanation.shares is not None:
        columns = explanation.columns
        fields["shares"] = [
            dict(zip(columns, line, strict=True)) for line in _finite_or_none(explanation.shares)
        ]
    return [dict(zip(fields, line, strict=True)) for line in zip(*fields.values(), strict=True)]


def _values(explanation: "Explanation", table: Table) -> list[tuple[Any, Record]]:
    """Return each row's identifier, and its values by column: of a sparse row, those stored."""
    if table.is_sparse:
        matrix = table.matrix
        named = [table.names[at] for at in matrix.indices]
        stored = list(zip(named, matrix.data.tolist(), strict=True))
        return [(None, dict(stored[start:end])) for start, end in pairwise(matrix.indptr)]
    columns = {name: _cells(table.column(at)) for at, name in enumerate(table.names)}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return list(zip(_labels(explanation, table), rows, strict=True))


def _labels(explanation: "Explanation", table: Table) -> list[Any]:
    """Return each row's value in the first identifier column, or None."""
    names = explanation.model.encoder_.identifiers_
    if not names or names[0] not in table.names:
        return [None] * len(table)
    return _cells(table[names[0]])


def _cells(column: Column) -> list[Any]:
    """Return a column's values as JSON can hold them."""
    cells = column.display()
    if column.type == "vector":
        return [cell and abbreviate(cell) for cell in cells]
    plain = column.levels.is_text if column.type == "text" else column.values.dtype.kind in "iu"
    return cells if plain else list(map(for_json, cells))


def _by_output(explanation: "Explanation", values: Floats) -> list[Any]:
    """Return each row as a number if there is one output, else as a dict by output or class."""
    if explanation.classes is None and values.shape[1] == 1:
        return _finite_or_none(values[:, 0])
    outputs = explanation.outputs
    return [dict(zip(outputs, row, strict=True)) for row in _finite_or_none(values)]


def _finite_or_none(values: Floats) -> list[Any]:
    finite = np.isfinite(values)
    return (values if finite.all() else np.where(finite, values, None)).tolist()  # type: ignore[no-any-return,call-overload]
