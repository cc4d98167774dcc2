"""What a gap in a training row costs: the mean of its column's term over the rows that have it."""

from typing import Any, NamedTuple, Self

import numpy as np

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Floats, Ints
from nearkin.distances import statistics
from nearkin.distances.points import GAP, UNSEEN, Points
from nearkin.distances.terms import GOWER, LARGEST, POWER, SQUARES, UNEQUAL, Terms, arc, one_term


class Gaps(NamedTuple):
    """How the values are spread in the columns that have gaps.

    Attributes
    ----------
    columns : the numbers with gaps
    moments : (3, columns) the count, mean and variance of their scaled values, from the origin
    listed : the columns whose distinct values are needed too, among all d + c + g
    values, shares : for each of those, the distinct values and the share of the rows with each
    """

    columns: Ints
    moments: Floats
    listed: Ints
    values: list[Any]
    shares: list[Floats]

    @classmethod
    def learn(cls, terms: Terms, columns: Ints, origin: Floats, over: statistics.Over) -> Self:
        """Summarise the ``columns`` that have gaps."""
        if terms.kind == GOWER:  # its own rule: the column is left out for that pair
            columns = columns[:0]
        numbers = columns[columns < len(origin)]
        moments = np.empty((3, 0))
        if len(numbers):
            moments = statistics.moments(over, numbers, origin[numbers], terms.scales[numbers])
        listed = columns[len(numbers) :] if terms.kind == SQUARES else columns
        found = [statistics.distribution(over, column) for column in listed]
        values = [values.view(float) for values, _ in found]
        return cls(numbers, moments, listed, values, [shares for _, shares in found])

    def fill(self, terms: Terms, origin: Floats, queries: Points, out: Floats) -> None:
        """Write, for each query and column, the term of a training row that has a gap there."""
        d, c = queries.numbers.shape[1], queries.codes.shape[1]
        columns = self.columns
        asked = queries.numbers[:, columns]
        unseen = np.isinf(asked)
        if terms.kind == SQUARES:
            count, mean, variance = self.moments
            offset = np.where(unseen, 0, asked - origin[columns]) * terms.scales[columns] - mean
            out[:, columns] = np.where(count > 0, offset * offset + variance, 0)
        for j, values, shares in zip(self.listed, self.values, self.shares, strict=True):
            if not len(shares):
                continue
            if j < d:
                asked = np.nan_to_num(queries.numbers[:, j].astype(float), posinf=0)
                out[:, j] = _mean_number_term(terms, j, values, shares, asked)
            elif j < d + c:
                codes = queries.codes[:, j - d]
                known = _mean_level_term(terms, j - d, values.astype(int), shares, codes)
                out[:, j] = np.where(codes == UNSEEN, terms.unseen[j], known * (codes != GAP))
            else:
                places = frozen(queries.places[:, 2 * (j - d - c) :][:, :2])
                values = frozen(values).reshape(-1, 2)
                _mean_arc_term(terms, j - d - c, values, frozen(shares), places, out[:, j])
        if unseen.any():
            out[:, columns] = np.where(unseen, terms.unseen[columns], out[:, columns])


def _mean_gap(values: Floats, shares: Floats, asked: Floats) -> Floats:
    """Return the mean of ``|asked - values|`` from running sums over the sorted values."""
    middle = values[np.searchsorted(np.cumsum(shares), 0.5).clip(max=len(values) - 1)]
    below = np.searchsorted(values, asked)
    mass, moment = (np.append(0, np.cumsum(x)) for x in (shares, shares * (values - middle)))
    return np.asarray((asked - middle) * (2 * mass[below] - 1) + moment[-1] - 2 * moment[below])


def _share_of(values: Any, shares: Floats, asked: Any) -> Floats:
    at = np.searchsorted(values, asked).clip(max=len(values) - 1)
    return np.where(values[at] == asked, shares[at], 0)


def _mean_number_term(terms: Terms, j: int, values: Floats, shares: Floats, asked: Floats) -> Any:
    if terms.kind == UNEQUAL:
        return terms.scales[j] * (1 - _share_of(values, shares, asked))
    if terms.kind != POWER:
        return terms.scales[j] * _mean_gap(values, shares, asked)
    distinct, which = np.unique(asked, return_inverse=True)
    means = np.empty(len(distinct))
    _mean_power_term(terms, j, frozen(values), frozen(shares), distinct, means)
    return means[which]


def _mean_level_term(terms: Terms, j: int, held: Ints, shares: Floats, codes: Any) -> Floats:
    sides = terms.level_terms[terms.level_starts[j] : terms.level_starts[j + 1]]
    own, same = sides[codes.clip(0)], _share_of(held, shares, codes)
    if terms.kind != LARGEST:
        return np.asarray(own * (1 - same) + (shares @ sides[held] - own * same))
    order = np.argsort(sides[held])  # max(a, b) = (a + b + |a - b|) / 2
    spread = _mean_gap(sides[held][order], shares[order], own)
    return np.asarray((own + shares @ sides[held] + spread) / 2 - own * same)


@jit
def _mean_power_term(
    terms: Terms, j: int, values: Floats, shares: Floats, asked: Floats, out: Floats
) -> None:
    for q in range(len(asked)):
        out[q] = 0.0
        for i in range(len(shares)):
            out[q] += shares[i] * one_term(
                POWER, terms.power, values[i] - asked[q], terms.scales[j]
            )


@jit
def _mean_arc_term(
    terms: Terms, j: int, values: Floats, shares: Floats, asked: Floats, out: Floats
) -> None:
    for q in range(len(asked)):
        for i in range(len(shares)):
            angle = arc(terms.place_unit, asked[q], values[i], 0)
            out[q] += shares[i] * one_term(terms.kind, terms.power, angle, terms.place_scales[j])
