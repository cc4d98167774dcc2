"""The small tables of a report, made from its `Findings`."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from nearkin._utils.display import DisplayTable
from nearkin._utils.typing import Ints
from nearkin.core.row_matching import spelling
from nearkin.models.predictors import Predictor
from nearkin.report.findings import Findings
from nearkin.table import Table
from nearkin.table.identifiers import FILE_ROW

_LISTED = 10


def settings(model: Predictor) -> DisplayTable:
    """List the model's size, distance, weights and constraints."""
    weights = model.aggregator_.weights
    learned = hasattr(model, "column_weights_")
    rows: list[list[object]] = [
        ["training rows", f"{model.n_samples_fit_:,}"],
        ["neighbours", f"{model.snapshot().k:,}"],
        ["distance", "learned from the table" if learned else model.effective_metric_],
        ["neighbours' weights", weights if isinstance(weights, str | None) else "a function"],
    ]
    for name in "class_weight", "match", "before", "exclude_same", "within":
        if (value := getattr(model, name, None)) is not None and value != {}:
            rows.append([name.replace("_", " "), value])
    return DisplayTable(["setting", "value"], rows, (0, 1))


def columns(model: Predictor, treatments: DisplayTable) -> DisplayTable:
    """List the used columns first, with how much each counts if the model has learned that."""
    used = {row["column"] for row in model.encoder_.summary().rows if row["used"]}
    shares = getattr(model, "column_weights_", None)
    rows = sorted(
        treatments.rows, key=lambda row: (row[0] not in used, -(shares or {}).get(row[0], 0))
    )
    if shares is None:
        return treatments._replace(rows=rows)
    rows = [[name, f"{shares.get(name, 0):.1%}", *rest] for name, *rest in rows]
    return DisplayTable(
        [treatments.header[0], "share of distance", *treatments.header[1:]], rows, (0, 2, 3, 4)
    )


def _listing(
    name: str | None, table: Table, numbers: Ints, rows: Ints, columns: Mapping[str, ArrayLike]
) -> DisplayTable:
    """Return some columns about these rows, after each one's identifier ``name`` or number."""
    name = name if name is not None and name in table and name != FILE_ROW else None
    labels = numbers[rows].tolist() if name is None else table[name].take(rows).display()
    cells = ["" if label is None else spelling(label) for label in labels]
    figures = (np.asarray(values).tolist() for values in columns.values())
    return DisplayTable([name or "row", *columns], list(zip(cells, *figures, strict=True)))


def largest_errors(findings: Findings, identifier: str | None) -> DisplayTable:
    """List the scored rows that were predicted worst."""
    worst = findings.predictions.take(findings.worst[:_LISTED])
    if worst.classes is not None:
        worst = worst.take(worst.actual != worst.predicted)
    columns = {"actual": worst.actual, "predicted": worst.predicted}
    if worst.probabilities is not None:
        columns["with probability"] = np.array([f"{p:.0%}" for p in worst.probabilities.max(1)])
    return _listing(
        identifier, findings.scored.table, findings.scored_numbers, worst.row_numbers, columns
    )


def outliers(findings: Findings, identifier: str | None) -> dict[str, DisplayTable]:
    """List the outliers, and the rows whose target their neighbours contradict."""
    if findings.outliers is None:
        return {}
    scores, contradicted = findings.outliers
    listing = partial(_listing, identifier, findings.model.training_set_.table, findings.numbers)
    far = scores.top(_LISTED)
    apart = {"outlier factor": scores.factor[far], "k-th distance": scores.distance[far]}
    targets = {
        "actual": contradicted.actual[:_LISTED],
        "neighbours": contradicted.suggested[:_LISTED],
    }
    return {
        "outliers": listing(far, apart),
        "contradicted": listing(contradicted.rows[:_LISTED], targets),
    }


def disagreements(findings: Findings, identifier: str | None) -> DisplayTable | None:
    """List the rows on which the second opinion differs most."""
    if findings.opinion is None:
        return None
    columns = findings.opinion.table(_LISTED).to_dict()
    rows = np.array(columns.pop("row"))
    return _listing(identifier, findings.scored.table, findings.scored_numbers, rows, columns)
