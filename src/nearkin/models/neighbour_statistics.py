"""Measures of a neighbourhood that features and outlier scores share."""

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.core.aggregation import Aggregator
from nearkin.core.training_set import TrainingSet
from nearkin.distances.points import Points


def with_powers(aggregator: Aggregator) -> Aggregator:
    """Return an aggregator that also averages the squares, for `moments` to read."""
    targets = aggregator.y
    centred = targets - np.median(targets, axis=0)  # or a large offset would drown the spread
    return aggregator.using(targets=np.hstack([targets, centred, centred**2]))


def moments(answers: Floats) -> tuple[Floats, Floats]:
    """Return the neighbours' mean and standard deviation, with outputs in the last axis."""
    means, centred, squares = np.split(answers, 3, axis=-1)
    variances = squares - centred**2
    return means, np.sqrt(np.where(variances < 1e-14 * squares, 0, variances))


def distance_inflation(training_set: TrainingSet, queries: Points) -> Floats:
    """Return what scales each query's distances up from the columns that it has to all of them."""
    if training_set.expanded or queries.is_sparse:  # neither can hold a missing value
        return np.ones(queries.n_rows)
    return training_set.missing_value_factors(training_set.encoder.notes(queries)[0])
