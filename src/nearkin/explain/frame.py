"""An explanation as a frame, with one row for each of its lines."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin._utils.typing import Floats, Frame, Ints
from nearkin.distances.points import MISSING
from nearkin.explain.notes import overrides
from nearkin.table.export import LIBRARIES, Cells, build_frame

if TYPE_CHECKING:
    from nearkin.explain.explanation import Explanation

_LINES = np.array(["neighbour", "rest", "base_rate", "none"], object)


def to_frame(explanation: "Explanation", library: str | None) -> Frame:
    """Return one row per neighbour, rest line and base-rate line, grouped by query."""
    rest, found = explanation.rest, explanation.found
    cut = np.flatnonzero(rest.rows)
    blended = np.zeros(0, np.intp)
    weights = [explanation.weights, rest.weights[cut]]
    contributions = [explanation.contributions, rest.contributions[cut]]
    if explanation.base_weights is not None and explanation.base_rate is not None:
        blended = np.flatnonzero(found)
        weights.append(explanation.base_weights[blended])
        contributions.append(np.outer(weights[-1], explanation.base_rate))
    counts = np.concatenate([np.ones(len(explanation.rows), np.int64), rest.rows[cut]])
    columns = _neighbour_columns(
        explanation, counts, np.concatenate(weights), np.concatenate(contributions)
    )

    # Lines are numbered in the order of `_LINES`. A column is missing past its own length.
    queries = [explanation.query_indices, cut, blended, np.flatnonzero(found == 0)]
    kinds = np.repeat(np.arange(len(_LINES)), list(map(len, queries)))
    query_of_line = np.concatenate(queries)
    order = np.argsort(query_of_line, kind="stable")
    heads = _query_columns(explanation)
    lines = {name: cells.take(query_of_line[order]) for name, cells in heads.items()}
    lines["line"] = Cells(_LINES, kinds[order])
    for name, cells in columns.items():
        length = len(cells.values if cells.rows is None else cells.rows)
        lines[name] = cells.take(np.where(order < length, order, MISSING))
    given = explanation.request.library
    return build_frame(lines, library or (given if given in LIBRARIES else None))


def _query_columns(explanation: "Explanation") -> dict[str, Cells]:
    """Return each query's position, identifiers, answer and flags."""
    cases, flags = explanation.cases, explanation.flags
    columns = {"query": Cells(explanation.query_numbers)}
    for name in explanation.model.encoder_.identifiers_:
        if name in cases.names:
            columns[f"query_{name}"] = Cells.of(cases[name])
    if explanation.classes is not None and explanation.predictions is not None:
        columns["prediction"] = Cells(explanation.predictions)
        columns |= _by_output(explanation, "probability", explanation.answers)
    else:
        columns |= _by_output(explanation, "prediction", explanation.answers)
    if explanation.intervals is not None:
        columns["lower"], columns["upper"] = map(Cells, explanation.intervals.T)
    raised = np.column_stack(list(flags.values())).tolist()
    names = [" ".join(name for name, up in zip(flags, row, strict=True) if up) for row in raised]
    columns["flags"] = Cells(np.array(names, object))
    if any(overridden := overrides(explanation)):
        columns["overrides"] = Cells(np.array(list(map(" ".join, overridden)), object))
    return columns


def _neighbour_columns(
    explanation: "Explanation", counts: Ints, weights: Floats, contributions: Floats
) -> dict[str, Cells]:
    """Return what is shown of each neighbour. The three arrays go on with the other lines."""
    identifiers = explanation.model.encoder_.identifiers_
    rows, repeats = np.unique(explanation.rows, return_inverse=True)
    table = explanation.model.training_set_.take(rows)
    shown = () if table.is_sparse else table.names
    values = {name: Cells.of(table.column(at)).take(repeats) for at, name in enumerate(shown)}

    columns = {"row": Cells(explanation.rows), "count": Cells(counts)}
    columns |= {f"neighbour_{name}": values.pop(name) for name in identifiers}
    columns |= {"distance": Cells(explanation.distances), "weight": Cells(weights)}
    if explanation.request.choice and explanation.request.choice.forced:
        columns |= {
            "forced": Cells(explanation.forced),
            "reweighted": Cells(explanation.reweighted),
        }
    if explanation.classes is not None:
        columns["target"] = Cells(explanation.classes, explanation.targets.argmax(1))
    else:
        columns |= _by_output(explanation, "target", explanation.targets)
    if explanation.adjustments is not None:
        columns |= _by_output(explanation, "adjusted_target", explanation.adjusted)
        if explanation.classes is None:
            net, gross = explanation.net_adjustment, explanation.gross_adjustment
            columns |= _by_output(explanation, "net_adjustment_percent", net)
            columns |= _by_output(explanation, "gross_adjustment_percent", gross)
            columns["large_adjustment"] = Cells(explanation.large_adjustment)
    columns |= _by_output(explanation, "contribution", contributions)
    columns |= {f"value_{name}": cells for name, cells in values.items()}
    if explanation.shares is not None:
        for at, name in enumerate(explanation.columns):
            columns[f"share_{name}"] = Cells(explanation.shares[:, at])
    if explanation.adjustments is not None:
        for at, name in enumerate(explanation.adjustment_names):
            columns |= _by_output(explanation, f"adjustment_{name}", explanation.adjustments[:, at])
    return columns


def _by_output(explanation: "Explanation", stem: str, values: Floats) -> dict[str, Cells]:
    """Return a column called ``stem``, or one for each class or output."""
    one = explanation.classes is None and values.shape[1] == 1
    names = [stem] if one else [f"{stem}_{output}" for output in explanation.outputs]
    return dict(zip(names, map(Cells, values.T), strict=True))
