"""Describe a saved model: what it is, its options, its score, its rates and its columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

import nearkin
from nearkin._utils.display import printable
from nearkin._utils.errors import counted, listing
from nearkin.app.repeating import fit_command
from nearkin.app.summary import ModelSummary, summarise_model
from nearkin.table.identifiers import FILE_ROW

if TYPE_CHECKING:
    from nearkin.auto import Rates
    from nearkin.models.predictors import Predictor
    from nearkin.selection import Evaluation


class ModelDescription(NamedTuple):
    """All that ``nearkin show`` says of a model.

    Attributes
    ----------
    summary : ModelSummary
    targets : tuple of str
    classes : list of str or None
    options : str
        The command that fits its like, or else the arguments that differ from their defaults.
    evaluation : Evaluation or None
        Its score on held-out rows, if it holds one.
    rates : Rates or None
        None for a plain model.
    """

    summary: ModelSummary
    targets: tuple[str, ...]
    classes: list[str] | None
    options: str
    evaluation: Evaluation | None
    rates: Rates | None

    @property
    def headline(self) -> str:
        """What the model predicts, and from what."""
        model, target = self.summary, listing(self.targets) or "a target"
        classes = f" ({listing(self.classes, 8)})" if self.classes else ""
        rows = counted(model.n_rows, "training row")
        return printable(
            f"{model.name}: predicts {target}{classes} from the {model.k} nearest of {rows}, with "
            f"a {model.kernel} kernel and a {model.distance} distance."
        )

    def rates_table(self) -> pl.DataFrame:
        """Return a row for each rate."""
        if self.rates is None:
            raise ValueError("A plain k-NN makes no adjustments, so it has no rates to write.")
        frame: pl.DataFrame = self.rates.to_frame("polars")
        return frame

    def to_dict(self) -> dict[str, Any]:
        """Return the description as plain values."""
        rates = self.rates
        return self.summary.to_dict() | {
            "targets": list(self.targets),
            "classes": self.classes,
            "options": self.options,
            "evaluation": self.evaluation and self.evaluation.to_dict(),
            "rates": None if rates is None else rates.to_dict(),
            "rate_notes": [] if rates is None else rates.notes,
        }


def describe_model(model: Predictor) -> ModelDescription:
    """Return what a fitted model says of itself. No file of rows is needed."""
    held_out, classes = getattr(model, "held_out_", None), getattr(model, "class_order_", None)
    return ModelDescription(
        summarise_model(model),
        model.target_names_,
        None if classes is None else list(map(str, classes)),
        printable(fit_command(model) or _arguments(model)),
        None if held_out is None else nearkin.evaluate(held_out),
        model.rates_ if hasattr(type(model), "rates_") else None,
    )


def _arguments(model: Predictor) -> str:
    """Return the estimator's arguments that differ from their defaults."""
    given, defaults = model.get_params(deep=False), type(model)().get_params(deep=False)
    given["columns"] = {
        name: one for name, one in (model.columns or {}).items() if name != FILE_ROW
    } or None
    return ", ".join(
        f"{name}={value!r}"
        for name, value in given.items()
        if name != "n_jobs" and repr(value) != repr(defaults[name])
    )
