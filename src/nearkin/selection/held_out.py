"""Predict a table that may hold a model's training rows, so that none is its own evidence."""

from copy import copy
from dataclasses import replace
from itertools import compress

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin._utils.typing import ColumnLike, Ints, TableLike
from nearkin.core.copies import find_copies, many_ties, repeats
from nearkin.core.grouping import Grouping, group_rows
from nearkin.core.splitters import FOLDS, shuffled_folds
from nearkin.core.training_set import TrainingSet
from nearkin.distances.points import Points
from nearkin.models.predictors import Predictor
from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.metrics import CandidateOutputs
from nearkin.selection.overlap import holds_training_rows
from nearkin.selection.pipelines import has_supervised_step, layers, resamples, transformed
from nearkin.selection.predictions import Predictions, out_of_fold
from nearkin.table import Table


def fitted_model(model: BaseEstimator) -> BaseEstimator:
    """Return the fitted model, or the one that a search has chosen."""
    check_is_fitted(model)
    return getattr(model, "best_estimator_", model)


def predict_held_out(model: BaseEstimator, X: TableLike, y: ColumnLike) -> Predictions:
    """Return a fitted model's predictions, with each training row predicted without itself.

    The nearkin model may be inside pipelines and searches. Any other is taken to know none of X.
    """
    outer, inside = fitted_model(model), layers(model)
    if not isinstance(inside[-1], Predictor):
        data = LabelledData.of(outer, X, y)
        rows = np.arange(len(data.actual))
        return Predictions.of(data, rows, data.predict(outer, X, rows), outer, "rows")
    queries, model = X, inside[-1]
    for layer in inside:
        queries = transformed(layer, queries)
    learners = [one for one in inside if _keeps_held_out(one) or has_supervised_step(one)]
    data = LabelledData.of(model, queries, y)
    rows = np.arange(len(data.actual))
    own_rows, source = model.own_rows(data.table), "rows that it has not seen"
    notes: tuple[str, ...] = ()
    if model.snapshot().excludes_entities and (own_rows < 0).any():
        own_rows = np.where(own_rows < 0, _originals(model, data), own_rows)
        notes = _known_entities(model, data.table.take(np.flatnonzero(own_rows < 0)))
    n_seen = int((own_rows >= 0).sum())
    if n_seen and any(map(resamples, inside)):  # a sampler's output matches only some of its input
        return out_of_fold(inside[0], X, y)
    if n_seen < len(rows) and any(resamples(one) or has_supervised_step(one) for one in inside):
        others = np.flatnonzero(own_rows < 0)
        if holds_training_rows(model, data.table.take(others), data.actual[others]):
            return out_of_fold(inside[0], X, y)
    if not n_seen:
        predictions = Predictions.of(
            data, rows, data.predict(model, data.table, rows, own_rows), model, source
        )
    elif learners:
        # It learnt from these targets, so leaving a row out of the search is not enough.
        if n_seen == len(rows):
            stored = None
            if _keeps_held_out(learners[0]):
                stored = _held_out(learners[0].held_out_, model.n_samples_fit_, data, own_rows)
            return stored or out_of_fold(inside[0], X, y)
        rows = np.flatnonzero(own_rows < 0)
        answers = data.predict(model, data.table.take(rows), rows, own_rows[rows])
        source += (
            " (1 training row or a copy of it is left out)"
            if n_seen == 1
            else f" ({n_seen:,} training rows or copies of them are left out)"
        )
        predictions = Predictions.of(data, rows, answers, model, source)
    else:
        source = "training rows, each predicted without itself"
        if n_seen < len(rows):
            source = (
                "rows (1 is a training row, predicted without itself)"
                if n_seen == 1
                else f"rows ({n_seen:,} are training rows, each predicted without itself)"
            )
        predictions = _without_themselves(model, data, own_rows, source)
    baseline = model.aggregator_.baseline()
    if data.classes is not None:  # these rows may have classes that the model lacks
        baseline = np.pad(baseline, (0, data.width - len(baseline)))
    return replace(predictions, notes=predictions.notes + notes, baseline=baseline)


def _keeps_held_out(model: BaseEstimator) -> bool:
    """Say whether it is an Auto model or a `KNNSearchCV`, without making the predictions."""
    return hasattr(type(model), "held_out_")


def _originals(model: Predictor, data: LabelledData) -> Ints:
    """Return the training row of which each row is a copy, target included, or -1."""
    training_set = model.training_set_
    aggregator = model.aggregator_
    originals = np.full(len(data.actual), -1)
    if not isinstance(training_set, TrainingSet):
        return originals
    known = aggregator.y
    if known.shape[1:] != data.actual.shape[1:]:
        return originals
    parts = [
        training_set.encoder.points(table, notify=False)
        for table in (training_set.table, data.table)
    ]
    targets = np.concatenate([known, data.actual])
    codes = find_copies(Points.stack(parts), targets)
    firsts = np.unique(codes, return_index=True)[1][codes[training_set.n_rows :]]
    same = (targets[firsts] == data.actual).reshape(len(firsts), -1).all(1)
    return np.where(same & (firsts < training_set.n_rows), firsts, originals)


def _known_entities(model: Predictor, table: Table) -> tuple[str, ...]:
    """Return a note if some of these new rows belong to an entity of the training rows."""
    encoder = model.encoder_
    if not encoder.entities_ or not len(table):
        return ()
    shared = model.training_set_.entity_rows(encoder.entity_keys(table)) > 0
    names = " or ".join(map(repr, compress(encoder.entities_, shared.sum(0))))
    note = (
        f"{shared.any(1).sum():,} of the new rows have the {names} of training rows, which were "
        "left out of their neighbours."
    )
    return (note,) if names else ()


def _without_themselves(
    model: Predictor, data: LabelledData, own_rows: Ints, source: str
) -> Predictions:
    """Predict each row by a plain model, without the training row that it is, or that row's group.

    Among tied rows, leaving one out would move its probability away from its own class. So where
    many rows tie, a classifier leaves out a whole fold at a time.
    """
    training_set = model.training_set_
    aggregator = model.aggregator_
    rows = np.arange(len(own_rows))
    labels = aggregator.y if aggregator.is_classifier else None
    (groups, notes), tied = Grouping(), False
    if isinstance(training_set, TrainingSet):
        groups, notes = group_rows(
            training_set.encoder, training_set.table, training_set.points, aggregator.y
        )
        tied = labels is not None and many_ties(training_set.points)
    if groups is None and not tied:
        return Predictions.of(
            data, rows, data.predict(model, data.table, rows, own_rows), model, source
        )

    hidden = np.ones(training_set.n_rows, bool) if tied or groups is None else repeats(groups)
    fold_of = np.full(training_set.n_rows + 1, -1)  # the last is for rows that are new
    for number, (_, test) in enumerate(shuffled_folds(training_set.n_rows, FOLDS, groups, labels)):
        fold_of[test[hidden[test]]] = number
    folds, parts = fold_of[own_rows], []
    for number in np.unique(folds):
        selected, others = rows[folds == number], copy(model)
        if number >= 0:
            weights = 1.0 if aggregator.row_weights is None else aggregator.row_weights
            others.aggregator_ = aggregator.using(row_weights=weights * (fold_of[:-1] != number))
        parts.append(data.predict(others, data.table.take(selected), selected, own_rows[selected]))
    answers = CandidateOutputs.join(parts).take(np.argsort(np.argsort(folds, kind="stable")))
    return replace(
        Predictions.of(data, rows, answers, model, source),
        folds=folds + 1 if tied else None,
        groups=None
        if groups is None
        else np.where(own_rows < 0, training_set.n_rows + rows, groups[own_rows]),
        notes=notes,
    )


def _held_out(
    stored: Predictions, n_training_rows: int, data: LabelledData, own_rows: Ints
) -> Predictions | None:
    """Return the stored held-out predictions of these rows; None if their targets differ."""
    selected = np.full(n_training_rows, -1)
    selected[own_rows] = np.arange(len(own_rows))
    stored = stored.take(selected[stored.row_numbers] >= 0)
    if not len(stored.actual):
        raise ValueError(
            "The model learnt from every one of these rows, so a score on them would flatter it. "
            "Evaluate it on new rows, or on its whole training table."
        )
    rows = selected[stored.row_numbers]
    if not np.array_equal(data.targets(rows), stored.actual):
        return None
    note = (
        f"All {len(own_rows):,} rows are training rows, so their held-out predictions are scored."
        if len(own_rows) > 1
        else "The row is a training row, so its held-out prediction is scored."
    )
    if rest := len(own_rows) - len(np.unique(rows)):
        note += (
            " One was never held out, and is left out of the score."
            if rest == 1
            else f" The other {rest:,} were never held out, and are left out of the score."
        )
    later = stored.later if len(own_rows) == len(selected) else None
    notes = (note, *stored.notes) if rest or len(own_rows) < len(selected) else stored.notes
    return replace(stored, rows=rows, notes=notes, later=later)
