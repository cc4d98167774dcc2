"""Explain cases by the training rows behind their predictions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from nearkin._utils.errors import Message, Setting, numbering_rows
from nearkin.app.cases import CaseBlock, open_cases
from nearkin.app.column_options import filter_arguments
from nearkin.app.formats import as_in_training
from nearkin.app.refusals import unless_all_refused
from nearkin.app.requests import ExplainRequest
from nearkin.app.training_file import fitted_names
from nearkin.core.filters import collecting_refusals

if TYPE_CHECKING:
    from nearkin.explain import Explanation
    from nearkin.explain.what_if import WhatIf
    from nearkin.models.base import NeighbourModel

_BLOCK_CASES = 1000


@contextmanager
def explain(
    model: NeighbourModel, request: ExplainRequest, table: pl.DataFrame | None = None
) -> Iterator[Iterator[Explanation]]:
    """Open the cases, and yield an iterator over their explanations, a block of cases at a time.

    Cases are numbered as in their file, from 1. A ``table`` in memory replaces the request's file.
    """
    arguments = control_arguments(model, request)
    if request.rates:
        model = model.with_rates(dict(request.rates))
    source = request.table if table is None else table

    def explained(block: CaseBlock) -> tuple[Explanation, list[ValueError]]:
        with numbering_rows(block.numbers), collecting_refusals() as refusals:
            explanation = model.explain(block.queries, leave_out=block.own, **arguments)
        return replace(explanation, positions=block.numbers), refusals

    with open_cases(model, source, request.reading, request.cases) as cases:
        yield unless_all_refused(map(explained, cases.blocks(_BLOCK_CASES)))


def what_if(blocks: Iterator[Explanation], changes: dict[str, str]) -> Iterator[WhatIf]:
    """Yield each block's answers before and after the changes."""

    def changed(block: Explanation) -> tuple[WhatIf, list[ValueError]]:
        with collecting_refusals() as refusals:
            return block.what_if(changes), refusals

    return unless_all_refused(map(changed, blocks))


def control_arguments(model: NeighbourModel, request: ExplainRequest) -> dict[str, Any]:
    """Return the keywords of ``model.explain`` that a request asks for."""
    top = request.top
    if request.comps and top == ExplainRequest.top:
        top = max(top, request.comps)
    return filter_arguments(request, fitted_names(model)) | {
        "top": top or None,
        "without": request.without,
        "include": request.include,
        "weights": dict(request.comp_weights),
        "n_neighbors": request.comps,
        "max_gross": request.max_gross,
        "one_per_entity": False if request.repeats else None,
    }


def write_explanation_report(
    path: str, explanations: Iterator[Explanation], all_columns: bool = False
) -> Explanation:
    """Write the web page of at most one block of cases, and return that block."""
    from nearkin.report.html import write_explanations  # loads matplotlib

    block = _only_block(explanations, "A report")
    write_explanations(path, block, all_columns=all_columns)
    return block


def write_explanation_workbook(path: str, explanations: Iterator[Explanation]) -> None:
    """Write the grids of at most one block of cases as a workbook."""
    from nearkin.report.workbook import write_workbook  # loads XlsxWriter

    write_workbook(path, _only_block(explanations, "A workbook of grids"))


def _only_block(explanations: Iterator[Explanation], output: str) -> Explanation:
    first = next(explanations)
    if next(explanations, None) is not None:
        limit = f"{output} takes at most {_BLOCK_CASES:,} cases. Pick some with "
        raise ValueError(Message(limit, Setting("row"), " or ", Setting("id"), ", or write CSV."))
    return first


def comparables_table(
    model: NeighbourModel, explanation: Explanation, as_text: bool
) -> pl.DataFrame:
    """Return a row for each comparable; ``as_text``, spelled as in the training file."""
    formats = model.metadata_.get("formats", {}) if as_text else {}
    return as_in_training(explanation.to_frame("polars"), formats)
