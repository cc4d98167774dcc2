"""Describe a model, and what was made of each column."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from nearkin._utils.errors import counted
from nearkin.report.columns import describe_columns
from nearkin.table.describing import Description

if TYPE_CHECKING:
    from nearkin.models.predictors import Predictor


class ModelSummary(NamedTuple):
    """What a model is.

    Attributes
    ----------
    name : str
        Its class.
    n_rows, k : int
    kernel, distance : str
    column_weights : dict
        Each column's share of a learned distance, largest first; empty for a plain model.
    columns : Description
    """

    name: str
    n_rows: int
    k: int
    kernel: str
    distance: str
    column_weights: dict[str, float]
    columns: Description

    def to_dict(self) -> dict[str, object]:
        """Return the summary as plain values."""
        return {
            "model": self.name,
            "rows": self.n_rows,
            "k": self.k,
            "kernel": self.kernel,
            "distance": self.distance,
            "column_weights": self.column_weights,
            "columns": self.columns.rows,
        }

    def columns_text(self, most: int | None, option: str) -> str:
        """Return the first columns as a table without hints. The ``option`` lists all of them."""
        rows = self.columns.rows
        shown = [row | {"hint": ""} for row in rows[:most]]
        text = str(replace(self.columns, rows=shown))
        if n_more := len(rows) - len(shown):
            return f"{text}\nand {counted(n_more, 'more column')}, which {option} lists"
        return text


def summarise_model(model: Predictor) -> ModelSummary:
    """Return what a fitted model is, with the treatment that it gives each column."""
    name, n_rows, columns = type(model).__name__, model.n_samples_fit_, describe_columns(model)
    k = neighbour_count(model)
    if not hasattr(model, "settings_"):
        return ModelSummary(name, n_rows, k, model.weights, model.effective_metric_, {}, columns)
    shares = model.column_weights_
    return ModelSummary(name, n_rows, k, model.settings_["kernel"], "learned", shares, columns)


def neighbour_count(model: Predictor) -> int:
    """Return the model's k, whether it was learned or given."""
    return int(getattr(model, "n_neighbors_", None) or model.n_neighbors)
