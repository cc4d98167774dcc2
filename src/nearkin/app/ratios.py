"""Study a table's values, or a model's, against sale prices."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin._utils.errors import Setting, counted, numbering_rows, quietly
from nearkin.app.column_options import resolve_one
from nearkin.app.option_groups import RequestError
from nearkin.app.requests import RatiosRequest
from nearkin.app.targets import read_labelled
from nearkin.app.training_file import fitted_names
from nearkin.files.reading import open_table
from nearkin.files.values import Form, pick
from nearkin.selection.ratio_studies import RatioStudy, ratio_study, values_out_of_fold

if TYPE_CHECKING:
    from nearkin.models.predictors import Predictor


def ratios(request: RatiosRequest, model: Predictor | None = None) -> RatioStudy:
    """Study two columns of the request's table or, with a model, its values of the sales.

    Those are the table's sales if there is one, and else the model's training rows. A training row
    is valued by a fit that did not see it.
    """
    options: dict[str, Any] = {
        "trim": request.trim,
        "standard": request.standard,
        "min_sales": request.min_sales,
    }
    if model is None:
        return _study_columns(request, options)
    if request.value:
        raise RequestError(
            "A model gives the values, so it does not go with ", Setting("value"), "."
        )
    if hasattr(model, "classes_") or len(model.target_names_) > 1:
        raise ValueError("A ratio study needs a model that predicts one value.")
    if request.table is None:
        if request.price:
            raise RequestError(Setting("price"), " names a column of a TABLE. Give one.")
        return ratio_study(model, by=_kept_column(model, request.by), **options)
    price = [request.price] if request.price else []
    (X, prices), numbers = read_labelled(model, request.table, request.reading, price)
    by = X[resolve_one("by", request.by, X.columns)] if request.by else None
    with numbering_rows(numbers):
        own, values = model.own_rows(X), np.full(len(X), np.nan)
    if (own >= 0).any():
        values[own >= 0] = values_out_of_fold(model)[own[own >= 0]]
    if (own < 0).any():
        with quietly("known entity"), numbering_rows(numbers.filter(own < 0)):
            values[own < 0] = model.predict(X.filter(own < 0))
    study = ratio_study(values, prices, by=by, **options)
    if not (own >= 0).any():
        return study
    note = f"Valued {counted(int((own >= 0).sum()), 'training row')} by fits that did not see them."
    return replace(study, notes=[note, *study.notes])


def _study_columns(request: RatiosRequest, options: dict[str, Any]) -> RatioStudy:
    if not (request.table and request.value and request.price):
        value, price = Setting("value", "COL"), Setting("price", "COL")
        raise RequestError("Name the table's columns with ", value, " and ", price, ".")
    with open_table(request.table, request.reading) as table:
        value_name = resolve_one("value", request.value, table.names)
        price_name = resolve_one("price", request.price, table.names)
        by = [resolve_one("by", request.by, table.names)] if request.by else []
        if value_name == price_name:
            raise RequestError(
                Setting("value"), " and ", Setting("price"), " name the same column."
            )
        forms: dict[str, Form] = {value_name: "number", price_name: "number"}
        cells = table.all_cells
        frame = table.values.read(pick(cells, forms), forms, cells)
        groups = table.values.read(pick(cells, by), {}, cells)[by[0]] if by else None
    return ratio_study(frame[value_name], frame[price_name], by=groups, **options)


def _kept_column(model: Predictor, given: str | None) -> str | None:
    """Return the training column of this name, if the model holds it."""
    if given is None:
        return None
    name = resolve_one("by", given, fitted_names(model))
    if model.encoder_.field(name).kind == "ignore":
        raise ValueError(f"The model does not hold {name!r}. Give the TABLE of sales too.")
    return name
