"""Predict a table that may hold a model's training rows, so that none is its own evidence."""

from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin._utils.typing import Ints
from nearkin.core.aggregation import MeanAggregator, VoteAggregator
from nearkin.core.copies import find_copies, many_ties, repeats
from nearkin.core.default_folds import FOLDS, shuffled_folds
from nearkin.core.grouping import Grouping, group_rows
from nearkin.distances.points import Points
from nearkin.models.predictors import Predictor
from nearkin.selection.metrics import Answers
from nearkin.selection.predictions import Predictions, out_of_fold
from nearkin.selection.study import Study
from nearkin.table import Table


def fitted_model(model: Any) -> Any:
    """Return the fitted model, or the one that a search has chosen."""
    check_is_fitted(model)
    return getattr(model, "best_estimator_", model)


def predict_fairly(model: Any, X: Any, y: Any) -> Predictions:
    """Return a fitted model's predictions, without letting a training row speak for itself."""
    chooser, model = model, fitted_model(model)
    queries = X
    if isinstance(model, Pipeline) and isinstance(model[-1], Predictor):
        queries, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    study = Study.of(model, queries, y)
    rows = np.arange(len(study.actual))
    if not isinstance(model, Predictor):
        return Predictions.of(study, rows, study.ask(model, X, rows), model, "rows")
    own, source = model.own_rows(study.table), "rows that it has not seen"
    notes: tuple[str, ...] = ()
    if model._excludes_entities and (own < 0).any():
        own = np.where(own < 0, _originals(model, study), own)
        notes = _known_entities(model, study.table.take(np.flatnonzero(own < 0)))
    seen = int((own >= 0).sum())
    if not seen:
        told = Predictions.of(study, rows, study.ask(model, study.table, rows, own), model, source)
    elif hasattr(type(chooser), "held_out_"):
        # It learnt from these targets, so leaving a row out of the search is not enough.
        if seen == len(rows):
            return _held_out(chooser, study, own) or out_of_fold(chooser, X, y)
        rows = np.flatnonzero(own < 0)
        answers = study.ask(model, study.table.take(rows), rows, own[rows])
        source += f" ({seen:,} training rows or copies of them are left out)"
        told = Predictions.of(study, rows, answers, model, source)
    else:
        source = "training rows, each predicted without itself"
        if seen < len(rows):
            source = f"rows ({seen:,} are training rows, each predicted without itself)"
        told = _without_themselves(model, study, own, source)
    aggregator, told = model.aggregator_, replace(told, notes=told.notes + notes)
    if isinstance(aggregator, VoteAggregator):
        counts = np.bincount(aggregator.labels, aggregator.row_weights, study.width)
        return replace(told, baseline=counts / counts.sum())
    assert isinstance(aggregator, MeanAggregator)
    return replace(told, baseline=np.average(aggregator.targets, 0, aggregator.row_weights))


def _originals(model: Predictor, study: Study) -> Ints:
    """Return the training row of which each row is a copy, target included, or -1."""
    base, aggregator, originals = (
        model.training_set_,
        model.aggregator_,
        np.full(len(study.actual), -1),
    )
    if base.sharded:
        return originals
    assert isinstance(aggregator, VoteAggregator | MeanAggregator)
    known = aggregator.labels if isinstance(aggregator, VoteAggregator) else aggregator.targets
    if known.shape[1:] != study.actual.shape[1:]:
        return originals
    parts = [base.encoder.points(table, notify=False) for table in (base.table, study.table)]
    targets = np.concatenate([known, study.actual])
    codes = find_copies(Points.stack(parts), targets)
    firsts = np.unique(codes, return_index=True)[1][codes[base.n_rows :]]
    same = (targets[firsts] == study.actual).reshape(len(firsts), -1).all(1)
    return np.where(same & (firsts < base.n_rows), firsts, originals)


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


def _without_themselves(model: Predictor, study: Study, own: Ints, source: str) -> Predictions:
    """Predict each row by a plain model, without the training row that it is, or that row's group.

    Among tied rows, leaving one out would move its probability away from its own class. So where
    many rows tie, a classifier leaves out a whole fold at a time.
    """
    base, aggregator, rows = model.training_set_, model.aggregator_, np.arange(len(own))
    assert isinstance(aggregator, VoteAggregator | MeanAggregator)
    labels = aggregator.labels if isinstance(aggregator, VoteAggregator) else None
    (groups, notes), tied = Grouping(), False
    if not base.sharded:
        targets = (
            aggregator.labels if isinstance(aggregator, VoteAggregator) else aggregator.targets
        )
        groups, notes = group_rows(base.encoder, base.table, base.points, targets)
        tied = labels is not None and many_ties(base.points)
    if groups is None and not tied:
        return Predictions.of(study, rows, study.ask(model, study.table, rows, own), model, source)

    hidden = np.ones(base.n_rows, bool) if tied or groups is None else repeats(groups)
    homes = np.full(base.n_rows + 1, -1)  # the last is for the rows that are not training rows
    for number, (_, test) in enumerate(shuffled_folds(base.n_rows, FOLDS, groups, labels)):
        homes[test[hidden[test]]] = number
    folds, parts = homes[own], []
    for number in np.unique(folds):
        asked, others = rows[folds == number], copy(model)
        if number >= 0:
            weights = 1.0 if aggregator.row_weights is None else aggregator.row_weights
            others.aggregator_ = aggregator.using(row_weights=weights * (homes[:-1] != number))
        parts.append(study.ask(others, study.table.take(asked), asked, own[asked]))
    answers = Answers.join(parts).take(np.argsort(np.argsort(folds, kind="stable")))
    return replace(
        Predictions.of(study, rows, answers, model, source),
        folds=folds + 1 if tied else None,
        groups=None if groups is None else np.where(own < 0, base.n_rows + rows, groups[own]),
        notes=notes,
    )


def _held_out(chooser: Any, study: Study, own: Ints) -> Predictions | None:
    """Return the held-out predictions among these training rows; None if their targets differ."""
    held: Predictions = chooser.held_out_
    asked = np.full(fitted_model(chooser).n_samples_fit_, -1)
    asked[own] = np.arange(len(own))
    held = held.take(asked[held.row_numbers] >= 0)
    if not len(held.actual):
        raise ValueError(
            f"The model learnt from all {len(own)} of these rows, so a score on them would flatter "
            "it. Evaluate it on new rows, or on its whole training table."
        )
    rows = asked[held.row_numbers]
    if not np.array_equal(study.targets(rows), held.actual):
        return None
    note = f"All {len(own):,} rows are training rows, so their held-out predictions are scored."
    if rest := len(own) - len(np.unique(rows)):
        note += f" The other {rest:,} were never held out, and are left out of the score."
    later = held.later if len(own) == len(asked) else None
    notes = (note, *held.notes) if rest or len(own) < len(asked) else held.notes
    return replace(held, rows=rows, notes=notes, later=later)
