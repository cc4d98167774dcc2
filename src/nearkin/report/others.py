"""List, a line each, the comparables that carry weight but have no column in a grid."""

import numpy as np

from nearkin._utils.errors import quietly
from nearkin.explain import Explanation
from nearkin.explain.amounts import PERCENT
from nearkin.explain.export import Record, line_records
from nearkin.report.features import Feature, feature_cells
from nearkin.report.grid_model import Cell, OtherComparable
from nearkin.report.grid_wording import AdjustedFigure, GridWording

_MOST_LINES = 200_000  # for all the cases of a file together
_WEIGHT = PERCENT._replace(decimals=2)


def with_others(explanation: Explanation, most: int) -> Explanation | None:
    """Return the explanation with up to ``most`` more lines a case; None if none are left out."""
    if not most or not explanation.rest.rows.any():
        return None
    top = int(np.diff(explanation.starts).max()) + min(most, _MOST_LINES // len(explanation))
    with quietly():  # the first answer has raised the notices
        return explanation.answering(explanation.request._replace(top=top))


def other_comparables(
    words: GridWording,
    longer: Explanation,
    listed: list[Record],
    outcome: AdjustedFigure,
    date: Feature | None,
) -> list[OtherComparable]:
    """Return those lines of one case's ``longer`` explanation that are not ``listed`` already."""
    lines = np.flatnonzero(~np.isin(longer.rows, [line["row"] for line in listed]))
    every = line_records(longer)
    records = [words.privacy.record(every[at]) for at in lines]
    dates = feature_cells(date, records, words.metadata) if date else [Cell()] * len(lines)
    grosses = longer.gross_adjustment[:, outcome.position] / 100
    amount, others = outcome.amount, []
    for number, (at, record, day) in enumerate(
        zip(lines, records, dates, strict=True), len(listed)
    ):
        own, adjusted = longer.targets[at, outcome.position], longer.adjusted[at, outcome.position]
        own_cell = Cell.of(amount, own)
        if longer.classes is not None:
            own_cell = own_cell._replace(text=words.class_name(record["target"]))
        net = adjusted - own
        others.append(
            OtherComparable(
                number + 1,
                words.comparable_name(record),
                words.reference(record) if words.heading(record) else "",
                day.text,
                own_cell,
                Cell(outcome.change.signed(net), net, outcome.change.excel(signed=True)),
                Cell.of(PERCENT, grosses[at]) if longer.classes is None else Cell(),
                Cell.of(amount, adjusted),
                Cell.of(_WEIGHT, longer.weights[at]),
                record["large_adjustment"],
            )
        )
    return others
