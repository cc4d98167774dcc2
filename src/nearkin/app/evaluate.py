"""Score a fitted model on a table whose targets are known."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import polars as pl

import nearkin
from nearkin._utils.errors import Setting, numbering_rows
from nearkin.app.folds import requested_folds
from nearkin.app.option_groups import RequestError
from nearkin.app.requests import EvaluateRequest
from nearkin.app.targets import match_classes, read_labelled
from nearkin.app.training_file import class_list

if TYPE_CHECKING:
    from nearkin.models.predictors import Predictor
    from nearkin.selection import Evaluation


class ScoredTable(NamedTuple):
    """The scores on a table.

    Attributes
    ----------
    evaluation : Evaluation
    identifiers : list of Series
        The columns that label the rows that have a target.
    numbers : Series
        Each such row's number in the file, from 1.
    """

    evaluation: Evaluation
    identifiers: list[pl.Series]
    numbers: pl.Series

    def rows(self) -> pl.DataFrame:
        """Return each scored row's identifiers, number, target and prediction."""
        scored = self.evaluation.predictions.to_frame()
        positions = scored["row"]
        labels = [one.gather(positions) for one in self.identifiers if one.name not in scored]
        return pl.DataFrame([*labels, *scored.with_columns(row=self.numbers.gather(positions))])


def evaluate(model: Predictor, request: EvaluateRequest) -> ScoredTable:
    """Score the model, or with ``request.validation`` its refits on folds of the table."""
    classes = class_list(model)
    if request.positive and not classes:
        raise RequestError(Setting("positive"), " is for classes, and this model predicts a value.")
    (X, y), numbers = read_labelled(model, request.table, request.reading, request.targets)
    cv, groups = requested_folds(request.validation, X, model.columns, model.target_names_)
    event = match_classes([request.positive], classes)[0] if request.positive else None
    with numbering_rows(numbers):
        evaluation = nearkin.evaluate(
            model, X, y, cv=cv, groups=groups, positive=event, ratios=request.ratios, by=request.by
        )
    identifiers = [X[name] for name in model.encoder_.identifiers_ if name in X]
    return ScoredTable(evaluation, identifiers, numbers)
