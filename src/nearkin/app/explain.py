"""Explain cases by the training rows behind their predictions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from nearkin._utils.errors import Message, Setting
from nearkin.app.cases import open_cases
from nearkin.app.formats import as_in_training
from nearkin.app.requests import ExplainRequest

if TYPE_CHECKING:
    from nearkin.explain import Explanation
    from nearkin.models.base import NeighbourModel

_BLOCK_CASES = 1000


@contextmanager
def explain(
    model: NeighbourModel, request: ExplainRequest, table: pl.DataFrame | None = None
) -> Iterator[Iterator[Explanation]]:
    """Open the cases, and yield an iterator over their explanations, a block of cases at a time.

    Cases are numbered as in their file, from 1. A ``table`` in memory replaces the request's file.
    """
    top, without = request.top or None, request.without
    source = request.table if table is None else table
    with open_cases(model, source, request.reading, request.cases) as cases:
        yield (
            replace(
                model.explain(block.queries, top=top, leave_out=block.own, without=without),
                positions=block.numbers,
            )
            for block in cases.blocks(_BLOCK_CASES)
        )


def write_explanation_report(path: str, explanations: Iterator[Explanation]) -> Explanation:
    """Write the web page of at most one block of cases, and return that block."""
    from nearkin.report import write_explanations  # loads matplotlib

    first = next(explanations)
    if next(explanations, None) is not None:
        limit = f"A report takes at most {_BLOCK_CASES:,} cases. Pick some with "
        raise ValueError(Message(limit, Setting("row"), " or ", Setting("id"), "."))
    write_explanations(path, first)
    return first


def comparables_table(
    model: NeighbourModel, explanation: Explanation, as_text: bool
) -> pl.DataFrame:
    """Return a row for each comparable; ``as_text``, spelled as in the training file."""
    formats = model.metadata_.get("formats", {}) if as_text else {}
    return as_in_training(explanation.to_frame("polars"), formats)
