"""What a missing value in a training row costs.

It costs the expected term: the mean of the query's term over the training rows that have a value
there. So a row is neither favoured nor penalised for what it lacks. (A value that is missing from
the query adds nothing to any row; ``terms`` sees to that.)
"""

from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Floats, Ints
from nearkin.distances import statistics
from nearkin.distances.points import MISSING, UNSEEN, Points
from nearkin.distances.terms import ABSOLUTE, GOWER, LARGEST, SQUARES, UNEQUAL, Terms, arc, one_term


class MissingValues(NamedTuple):
    """The distribution of the training values in each coordinate where some are missing.

    Attributes
    ----------
    columns : int64 array
        The numbers that have missing values.
    moments : (3, columns) float64
        The count, mean and variance of their scaled values, measured from the origin. These are
        enough for squared terms.
    listed : int64 array
        The coordinates whose whole distribution is needed.
    values, frequencies : list of arrays
        For each of those, its distinct values and their relative frequencies.
    """

    columns: Ints
    moments: Floats
    listed: Ints
    values: list[Any]
    frequencies: list[Floats]

    @classmethod
    def learn(cls, terms: Terms, columns: Ints, origin: Floats, over: statistics.Over) -> Self:
        """Summarise the coordinates (``columns``) that have missing values."""
        if terms.formula == GOWER:  # its own rule: the column is left out for that pair
            columns = columns[:0]
        numbers = columns[columns < len(origin)]
        moments = np.empty((3, 0))
        if len(numbers):
            moments = statistics.moments(over, numbers, origin[numbers], terms.scales[numbers])
        listed = columns[len(numbers) :] if terms.formula == SQUARES else columns
        distributions = [statistics.distribution(over, column) for column in listed]
        values = [values.view(float) for values, _ in distributions]
        return cls(
            numbers, moments, listed, values, [frequencies for _, frequencies in distributions]
        )

    def fill(self, terms: Terms, origin: Floats, queries: Points, out: Floats) -> None:
        """Write, for each query and coordinate, the term of a training row with no value there."""
        d, c = queries.numbers.shape[1], queries.codes.shape[1]
        columns = self.columns
        query_values = queries.numbers[:, columns]
        unseen = np.isinf(query_values)
        if terms.formula == SQUARES:
            count, mean, variance = self.moments
            offset = (
                np.where(unseen, 0, query_values - origin[columns]) * terms.scales[columns] - mean
            )
            out[:, columns] = np.where(count > 0, offset * offset + variance, 0)
        for j, values, frequencies in zip(self.listed, self.values, self.frequencies, strict=True):
            if not len(frequencies):
                continue
            if j < d:
                query_values = np.nan_to_num(queries.numbers[:, j].astype(float), posinf=0)
                out[:, j] = _mean_number_term(terms, j, values, frequencies, query_values)
            elif j < d + c:
                codes = queries.codes[:, j - d]
                known = _mean_level_term(terms, j - d, values.astype(int), frequencies, codes)
                out[:, j] = np.where(codes == UNSEEN, terms.unseen[j], known * (codes != MISSING))
            else:
                places = frozen(queries.places[:, 2 * (j - d - c) :][:, :2])
                values = frozen(values).reshape(-1, 2)
                _mean_arc_term(terms, j - d - c, values, frozen(frequencies), places, out[:, j])
        if unseen.any():
            out[:, columns] = np.where(unseen, terms.unseen[columns], out[:, columns])


def _mean_absolute_difference(values: Floats, frequencies: Floats, query_values: Floats) -> Floats:
    """Return the mean of ``|query_values - values|`` from running sums over the sorted values."""
    middle = values[np.searchsorted(np.cumsum(frequencies), 0.5).clip(max=len(values) - 1)]
    below = np.searchsorted(values, query_values)
    mass, moment = (
        np.append(0, np.cumsum(x)) for x in (frequencies, frequencies * (values - middle))
    )
    return np.asarray(
        (query_values - middle) * (2 * mass[below] - 1) + moment[-1] - 2 * moment[below]
    )


def _frequency_of(values: Any, frequencies: Floats, query_values: Any) -> Floats:
    at = np.searchsorted(values, query_values).clip(max=len(values) - 1)
    return np.where(values[at] == query_values, frequencies[at], 0)


def _mean_number_term(
    terms: Terms, j: int, values: Floats, frequencies: Floats, query_values: Floats
) -> Floats:
    """Return each query's mean term in number ``j``, in closed form where there is one."""
    if terms.formula == UNEQUAL:
        return np.asarray(terms.scales[j] * (1 - _frequency_of(values, frequencies, query_values)))
    if terms.formula in (ABSOLUTE, LARGEST):
        return np.asarray(
            terms.scales[j] * _mean_absolute_difference(values, frequencies, query_values)
        )
    distinct, which = np.unique(query_values, return_inverse=True)
    means = np.empty(len(distinct))
    _mean_any_term(terms, j, frozen(values), frozen(frequencies), distinct, means)
    return means[which]


def _mean_level_term(
    terms: Terms, j: int, present: Ints, frequencies: Floats, codes: Any
) -> Floats:
    """Return each query's mean term in category ``j``, whose levels are ``present``."""
    level_terms = terms.level_terms[terms.level_starts[j] : terms.level_starts[j + 1]]
    own, same = level_terms[codes.clip(0)], _frequency_of(present, frequencies, codes)
    if terms.formula != LARGEST:
        return np.asarray(own * (1 - same) + (frequencies @ level_terms[present] - own * same))
    order = np.argsort(level_terms[present])  # max(a, b) = (a + b + |a - b|) / 2
    difference = _mean_absolute_difference(level_terms[present][order], frequencies[order], own)
    return np.asarray((own + frequencies @ level_terms[present] + difference) / 2 - own * same)


@jit
def _mean_any_term(
    terms: Terms, j: int, values: Floats, frequencies: Floats, query_values: Floats, out: Floats
) -> None:
    for q in range(len(query_values)):
        out[q] = 0.0
        for i in range(len(frequencies)):
            out[q] += frequencies[i] * one_term(
                terms.formula, terms.power, values[i] - query_values[q], terms.scales[j]
            )


@jit
def _mean_arc_term(
    terms: Terms, j: int, values: Floats, frequencies: Floats, query_values: Floats, out: Floats
) -> None:
    for q in range(len(query_values)):
        for i in range(len(frequencies)):
            angle = arc(terms.place_unit, query_values[q], values[i], 0)
            out[q] += frequencies[i] * one_term(
                terms.formula, terms.power, angle, terms.place_scales[j]
            )
