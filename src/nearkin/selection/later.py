"""Hold out the latest rows, to show how cases that come after the training rows will fare."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import ColumnLike, Floats, Ints, TableLike
from nearkin.models.predictors import Predictor
from nearkin.selection.predictions import Predictions, out_of_fold

_LATER = 0.2  # of the rows
_FEWEST_EARLIER, _FEWEST_LATER = 50, 10
_SIGNIFICANT = 3.0  # standard errors of a correlation


def split_by_date(times: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]] | None:
    """Mark the earlier rows and about the latest fifth; None if the dates cannot be split so."""
    cutoff = np.nanquantile(times, 1 - _LATER, method="lower")
    later = times > cutoff if (times > cutoff).any() else times == cutoff
    earlier = ~later & ~np.isnan(times)
    if earlier.sum() < max(_FEWEST_EARLIER, later.sum()) or later.sum() < _FEWEST_LATER:
        return None
    return earlier, later


def later_source(date: str) -> str:
    """Return the `Predictions.source` of the latest rows by a date column."""
    return f"latest rows by {date!r}, from earlier ones alone"


def predict_later_rows(
    model: Predictor, X: TableLike, y: ColumnLike, groups: Ints | None = None
) -> Predictions | None:
    """Predict the latest of a plain model's training rows by a copy fitted on the earlier ones.

    The result is None unless the model has one target, which rises or falls with a date in its
    distance. Earlier rows in one of the later rows' ``groups`` are not used.
    """
    encoder, aggregator = model.encoder_, model.aggregator_
    names = [field.name for field in encoder.fields_ if field.kind == "date"]
    names = [name for name in names if name in encoder.names_]
    if not names or (not aggregator.is_classifier and aggregator.width > 1):
        return None
    numbers = encoder.points(model.training_set_.table, notify=False).numbers
    outcomes = aggregator.outcomes(np.arange(len(numbers)))
    dates = {name: numbers[:, encoder.column_map_.span(name).in_block.start] for name in names}
    drifting = [name for name, times in dates.items() if _drifts(times, outcomes)]
    date = max(drifting, key=lambda name: np.nanmedian(dates[name]), default=None)
    if date is None or not (split := split_by_date(dates[date])):
        return None
    earlier, later = split
    if groups is not None:
        earlier &= ~np.isin(groups, groups[later])
    if earlier.sum() < max(_FEWEST_EARLIER, model.n_neighbors):
        return None
    folds = [(np.flatnonzero(earlier), np.flatnonzero(later))]
    predictions = out_of_fold(model, X, y, cv=folds, sample_weight=aggregator.row_weights)
    return replace(predictions, source=later_source(date))


def _drifts(times: Floats, outcomes: Floats) -> bool:
    """Say whether any outcome is correlated with time beyond chance."""
    known = ~np.isnan(times)
    times, outcomes = times[known] - times[known].mean(), outcomes[known]
    errors = outcomes.std(0) * np.sqrt(times @ times)
    return bool(((abs(times @ outcomes) > _SIGNIFICANT * errors) & (errors > 0)).any())
