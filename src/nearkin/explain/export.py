"""An explanation as plain data: one record per query."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin._utils.errors import listing
from nearkin._utils.typing import Floats, Ints
from nearkin.core.constraints import Constraints
from nearkin.distances.shortlist import reranks
from nearkin.table import Column, Table
from nearkin.table.column import for_json

if TYPE_CHECKING:
    from nearkin.explain.explanation import Explanation

Record = dict[str, Any]


def records(told: "Explanation") -> list[Record]:
    """Return, per query, its values, answer, flags and lines."""
    lines, cases, sentences = _lines(told), _values(told, told.cases), notes(told)
    answers, rest = _by_output(told, told.answers), told.rest
    rest_adds = _by_output(told, rest.contributions)
    result, votes = [], _votes(told)
    for at, (identifier, values) in enumerate(cases):
        record: Record = {"query": int(told.query_numbers[at]), "identifier": identifier}
        if told.classes is not None and told.predictions is not None:
            record |= {"prediction": for_json(told.predictions[at]), "probabilities": answers[at]}
        elif told.predictions is not None:
            record["prediction"] = answers[at]
        record |= votes[at]
        if told.intervals is not None:
            record["interval"] = list(map(for_json, told.intervals[at]))
        if told.class_sets is not None and told.classes is not None:
            record["class_set"] = list(map(for_json, told.classes[told.class_sets[at]]))
        if told.coverage is not None:
            record["coverage"] = told.coverage
        record |= {
            "flags": [name for name, raised in told.flags.items() if raised[at]],
            "notes": sentences[at],
            "values": values,
            "neighbours": lines[told.starts[at] : told.starts[at + 1]],
            "rest": None,
            "base_rate": None,
        }
        if rest.rows[at]:
            record["rest"] = {"rows": int(rest.rows[at]), "weight": for_json(rest.weights[at])}
            if told.predictions is not None:
                record["rest"]["contribution"] = rest_adds[at]
        if told.base_weights is not None and told.base_rate is not None and told.found[at]:
            weight = float(told.base_weights[at])
            target, adds = _by_output(told, np.outer([1, weight], told.base_rate))
            record["base_rate"] = {"weight": weight, "target": target, "contribution": adds}
        result.append(record)
    return result


def _votes(told: "Explanation") -> list[Record]:
    """Return, per query, the vote before its adjustments, if it has any.

    ``signed_class`` is the class that a display should give them for: the positive one if there is
    one, else the predicted one.
    """
    if told.votes is None or told.class_counts is None or told.adjustments is None:
        return [{}] * len(told)
    assert told.classes is not None and told.predictions is not None
    names, positive = dict(zip(told.classes, told.outputs, strict=True)), told.model.positive_
    shares, counts = _by_output(told, told.votes), _by_output(told, told.class_counts.astype(int))
    return [
        {
            "unadjusted_votes": share,
            "class_counts": count,
            "signed_class": names.get(predicted if positive is None else positive),
        }
        for share, count, predicted in zip(shares, counts, told.predictions, strict=True)
    ]


def notes(told: "Explanation") -> list[list[str]]:
    """Return, per query, what its flags mean, in sentences."""
    base, k = told.model.training_set_, told.model._k
    gaps, unseen = base.notes(told.cases)
    names, leave_out = np.array(base.encoder.names_, object), told.request.leave_out
    struck = _names(told, np.array(told.request.struck, np.int64))
    own = iter([] if leave_out is None else _names(told, leave_out[leave_out >= 0]))
    shared = told.request.entity_rows
    unmet = base.rules and not told.found.all()
    blanks = Constraints.of(told.model).blanks(base.encoder, told.cases) if unmet else {}
    result = []
    for at, found in enumerate(told.found):
        said = []
        if is_own := leave_out is not None and leave_out[at] >= 0:
            said.append(f"Left out, as it is this case itself: {next(own)}.")
        if shared is not None and shared[at].max(initial=0) > is_own:
            said.append(_entities_left_out(base.encoder.entities_, shared[at]))
        if reranks(base.metric):
            said.append(f"The {base.metric} distance re-ranks a Euclidean shortlist, not all rows.")
        if struck:
            said.append(f"Struck out: {_some(struck)}.")
        if not found and gaps.size and gaps[at].all():
            said.append("No answer: the case has no value in any column of the distance.")
        elif not found and (blank := [name for name, rows in blanks.items() if rows[at]]):
            said.append(f"No answer: the constraints need the case's {_some(blank)}.")
        elif not found and base.rules:
            said.append("No answer: no training row meets the constraints for this case.")
        elif not found:
            said.append("No answer: no training row is left that this case can be compared with.")
        elif told.flags["too_few_rows"][at]:
            said.append(f"Only {found} of the {k} rows asked for are eligible.")
        if told.flags["tied_vote"][at]:
            nearest = told.model.aggregator_.tie_break == "nearest"
            winner = "tied class with the nearest voter" if nearest else "first tied class"
            said.append(f"The vote is tied; it goes to the {winner}.")
        if gaps[at].any():
            said.append(f"Not given, so left out of the distance: {_some(names[gaps[at]])}.")
        if unseen[at].any():
            said.append(f"A level that no training row has, in: {_some(names[unseen[at]])}.")
        if found and told.flags["no_good_neighbour"][at]:
            said.append("No good neighbour: even the nearest row is unusually far.")
        result.append(said)
    return result


def _entities_left_out(names: list[str], counts: Ints) -> str:
    """Say how many training rows were left out for sharing each of a case's identifiers."""
    parts = [
        f"{count:,} training row{'s' * int(count > 1)} with the same {name}"
        for name, count in zip(names, counts, strict=True)
        if count
    ]
    return f"Left out, as a case is not its own evidence: {'; '.join(parts)}."


def _comparables(told: "Explanation") -> tuple[Table, Ints]:
    """Return each training row that is listed, once, and which of them each line shows."""
    rows, repeats = np.unique(told.rows, return_inverse=True)
    return told.model.training_set_.take(rows), repeats


def _lines(told: "Explanation") -> list[Record]:
    distinct, repeats = _comparables(told)
    cells = list(map(_values(told, distinct).__getitem__, repeats.tolist()))
    fields: dict[str, list[Any]] = {
        "row": told.rows.tolist(),
        "identifier": [identifier for identifier, _ in cells],
        "distance": _listed(told.distances),
        "weight": _listed(told.weights),
    }
    if told.classes is not None:
        fields["target"] = list(map(for_json, told.classes[told.targets.argmax(1)]))
    elif told.predictions is not None:
        fields["target"] = _by_output(told, told.targets)
    if told.adjustments is not None:
        names = told.adjustment_names
        each = iter(_by_output(told, told.adjustments.reshape(-1, told.adjustments.shape[2])))
        fields["adjustments"] = [dict(zip(names, each, strict=False)) for _ in told.rows]
        fields["adjusted_target"] = _by_output(told, told.adjusted)
        if told.classes is None:
            fields["net_adjustment_percent"] = _by_output(told, told.net_adjustment)
            fields["gross_adjustment_percent"] = _by_output(told, told.gross_adjustment)
    if told.predictions is not None:
        fields["contribution"] = _by_output(told, told.contributions)
    fields["values"] = [values.copy() for _, values in cells]
    if told.shares is not None:
        columns = told.columns
        fields["shares"] = [dict(zip(columns, line, strict=True)) for line in _listed(told.shares)]
    return [dict(zip(fields, line, strict=True)) for line in zip(*fields.values(), strict=True)]


def _values(told: "Explanation", table: Table) -> list[tuple[Any, Record]]:
    """Return each row's identifier, and its values by column: of a sparse row, those stored."""
    if table.is_sparse:
        matrix = table.matrix
        named = [table.names[at] for at in matrix.indices]
        stored = list(zip(named, matrix.data.tolist(), strict=True))
        return [(None, dict(stored[start:end])) for start, end in pairwise(matrix.indptr)]
    columns = {name: _cells(table.column(at)) for at, name in enumerate(table.names)}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return list(zip(_labels(told, table), rows, strict=True))


def _labels(told: "Explanation", table: Table) -> list[Any]:
    """Return each row's value in the first identifier column, or None."""
    names = told.model.encoder_.identifiers_
    if not names or names[0] not in table.names:
        return [None] * len(table)
    return _cells(table[names[0]])


def _cells(column: Column) -> list[Any]:
    """Return a column's values as JSON can hold them."""
    cells = column.display()
    plain = column.levels.is_text if column.type == "text" else column.values.dtype.kind in "iu"
    return cells if plain else list(map(for_json, cells))


def _names(told: "Explanation", rows: Ints) -> list[str]:
    """Name training rows by their identifier, or else by number."""
    labels = _labels(told, told.model.training_set_.take(rows)) if len(rows) else []
    return [
        f"row {row}" if label is None else f"{told.model.encoder_.identifiers_[0]} {label}"
        for label, row in zip(labels, rows, strict=True)
    ]


def _by_output(told: "Explanation", values: Floats) -> list[Any]:
    """Return each row as a number if there is one output, else as a dict by output or class."""
    if told.classes is None and values.shape[1] == 1:
        return _listed(values[:, 0])
    outputs = told.outputs
    return [dict(zip(outputs, row, strict=True)) for row in _listed(values)]


def _listed(values: Floats) -> list[Any]:
    finite = np.isfinite(values)
    return (values if finite.all() else np.where(finite, values, None)).tolist()  # type: ignore[no-any-return,call-overload]


def _some(names: Any) -> str:
    return listing(dict.fromkeys(map(str, names)), 12)
