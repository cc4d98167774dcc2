"""The linear spline basis in which every learned function of a column is stored.

A number column has one hat-shaped basis function per knot, so its curve is straight between knots.
A category column has one indicator per common category and one for all the rare ones. The last
basis function of each column indicates a missing value. A curve is then one coefficient per basis
function, and the curves of all the columns lie end to end in one array.

A value's *position* is the index of the basis function at or below it, plus the fraction of the
way to the next. `interpolate` evaluates a curve at positions, whatever the kind of column.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.jit import frozen, jit
from nearkin._utils.parallel import map_tasks, share_out
from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.derived import Derivation
from nearkin.auto.piecewise import piecewise_linear
from nearkin.distances.points import Points

_MOST_KNOTS = 160
_SKEWED = 0.5
_DERIVED_KNOTS = {"cycle": 48, "weekday": 7, "angle": 32, "direction": 20, "product": 8}
_TAIL_DENSITY = 0.6  # how much closer, in rank, knots lie in the sparse tails

_STORED = StoredFields(
    sources="sources", knots="knots", category_functions="categories", meridians="meridians"
)


@dataclass(frozen=True, eq=False)
class SplineBasis:
    """The basis functions of some columns: first the number columns, then the categories.

    A latitude and a longitude count as two number columns. Derived columns are the last of them.

    Attributes
    ----------
    sources : (columns,) int64
        Where each column is in the encoder's `Points`, counting through the numbers, then the
        latitudes and longitudes, then the codes. A derived column has its first source.
    knots : list of (knots,) float64
        The knots of each number column, in the user's units.
    categories : list of (codes,) int64
        For each category column, the basis function of each code, counted from the column's first.
    meridians : (places,) float64
        Longitudes are measured from these, so that a region may span the date line.
    derivations : tuple of Derivation
        How each derived column is computed.
    """

    sources: Ints
    knots: list[Floats]
    categories: list[Ints]
    meridians: Floats
    derivations: tuple[Derivation, ...] = ()

    @classmethod
    def fit(cls, points: Points, n_codes: list[int], budget: float) -> Self:
        """Return a basis for all the columns of ``points``.

        Continuous columns share about ``budget`` knots. So do the columns of few distinct values,
        where single values can matter. ``n_codes`` is the size of each category column.
        """
        meridians = np.angle(np.nansum(np.exp(1j * np.radians(points.places[:, 1::2])), 0), True)
        n_numbers = points.numbers.shape[1] + points.places.shape[1]
        reader = cls(np.arange(n_numbers + len(n_codes)), [], [], meridians)
        tallies = map_tasks(
            lambda at: _tally(reader.values(points, at)), range(n_numbers), points.n_rows * 2e-8
        )
        few = np.array([len(distinct) <= _MOST_KNOTS for distinct, _ in tallies], bool)
        shares = budget / np.where(few, few.sum(), (~few).sum())
        most = np.minimum(shares, 0.75 * points.n_rows**0.5).clip(4, np.where(few, _MOST_KNOTS, 48))
        knots = [_knots(*tally, int(count)) for tally, count in zip(tallies, most, strict=True)]
        most_categories = int(np.clip(2 * budget / max(len(n_codes), 1), 8, 255))
        categories = [
            _category_functions(codes, count, most_categories)
            for codes, count in zip(points.codes.T, n_codes, strict=True)
        ]
        return cls(reader.sources, knots, categories, meridians)

    def take(self, kept: Mask) -> Self:
        """Return the basis of some columns. Its functions are those where ``kept[column_of]``."""
        knots = [knots for knots, keep in zip(self.knots, kept, strict=False) if keep]
        categories = [self.categories[at] for at in np.flatnonzero(kept[len(self.knots) :])]
        derivations = tuple(derivation for at, derivation in self.derived.items() if kept[at])
        return type(self)(self.sources[kept], knots, categories, self.meridians, derivations)

    def with_derived(self, points: Points, derivations: Sequence[Derivation]) -> Self:
        """Return the basis with more derived columns, whose knots are laid by ``points``."""
        knots = list(self.knots)
        for derivation in derivations:
            values = derivation.values(partial(self.source_values, points)).round(12)
            most = min(_DERIVED_KNOTS[derivation.form], max(7, int(0.75 * points.n_rows**0.5)))
            knots.append(_knots(*_tally(values), most))
        sources = np.insert(self.sources, len(self.knots), [each.source for each in derivations])
        derived = (*self.derivations, *derivations)
        return replace(self, sources=sources, knots=knots, derivations=derived)

    @cached_property
    def derived(self) -> dict[int, Derivation]:
        """The derivations, by their column."""
        return dict(enumerate(self.derivations, len(self.knots) - len(self.derivations)))

    @cached_property
    def is_derived(self) -> Mask:
        """(columns,) which columns are derived."""
        return np.isin(np.arange(len(self)), list(self.derived))

    @cached_property
    def in_distance(self) -> Mask:
        """(columns,) which columns the embedding gives a coordinate."""
        outside = [at for at, derivation in self.derived.items() if not derivation.in_distance]
        return ~np.isin(np.arange(len(self)), outside)

    @cached_property
    def parents(self) -> Ints:
        """(columns, 2) the columns that each is derived from. Any other is its own parent."""
        parents = np.repeat(np.arange(len(self))[:, None], 2, 1)
        plain = {source: at for at, source in enumerate(self.sources) if at not in self.derived}
        for column, derivation in self.derived.items():
            parents[column] = plain[derivation.source], plain[derivation.partner]
        return parents

    def with_parents(self, kept: Mask) -> Mask:
        """Mark these columns, and those that they are derived from."""
        return np.isin(np.arange(len(self)), self.parents[kept]) | kept

    def credit_parents(self, sizes: Floats) -> Floats:
        """Move the (columns,) sizes of the columns outside the distance to their parents."""
        moved = np.repeat(sizes * ~self.in_distance / 2, 2)
        return sizes * self.in_distance + np.bincount(self.parents.ravel(), moved, len(self))

    def __len__(self) -> int:
        """Return the number of columns."""
        return len(self.sources)

    @cached_property
    def starts(self) -> Ints:
        """(columns + 1,) the index of each column's first basis function, then their number."""
        sizes = [*map(len, self.knots), *(functions.max() + 1 for functions in self.categories)]
        return np.concatenate([[0], np.cumsum(np.add(sizes, 1))]).astype(np.int64)

    @cached_property
    def column_of(self) -> Ints:
        """(functions,) the column of each basis function."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def missing_positions(self) -> Ints:
        """(columns,) the position that a missing value or an unseen category gets."""
        return self.starts[1:] - 1

    @cached_property
    def knot_keys(self) -> NDArray[np.complex128]:
        """Each knot's column plus 1j times its value: rising, so one search serves all columns."""
        keys = [column + 1j * knots for column, knots in enumerate(self.knots)]
        return np.concatenate([np.empty(0, complex), *keys])

    def span(self, column: int) -> slice:
        """Return a column's basis functions, without the one for missing values."""
        return slice(self.starts[column], self.missing_positions[column])

    def encoder_coordinates(self, n_numbers: int, n_codes: int) -> Ints:
        """Return (columns,), the coordinate of the encoder's `ColumnMap` that each one reads."""
        places = n_numbers + n_codes + np.arange(2 * len(self.meridians)) // 2
        coordinates: Ints = np.r_[:n_numbers, places, n_numbers : n_numbers + n_codes]
        return coordinates[self.sources]

    def values(self, points: Points, column: int, rows: Ints | slice = slice(None)) -> NDArray[Any]:
        """Return one column of the encoder's points: floats, or category codes."""
        if column in self.derived:
            return self.derived[column].values(partial(self.source_values, points, rows=rows))
        return self.source_values(points, self.sources[column], rows)

    def source_values(
        self, points: Points, source: int, rows: Ints | slice = slice(None)
    ) -> NDArray[Any]:
        """Return the values at one of the `sources`."""
        at = source - points.numbers.shape[1]
        if at < 0:
            return np.asarray(points.numbers[rows, at], float)
        if at >= points.places.shape[1]:
            return points.codes[rows, at - points.places.shape[1]]
        degrees = points.places[rows, at]
        return (degrees - self.meridians[at // 2] + 180) % 360 if at % 2 else degrees

    @cached_property
    def _lookups(self) -> list[Floats]:
        """For each column, the position of each knot, or of each code (negative ones too)."""
        lookups = [np.arange(*self.starts[at : at + 2] - [0, 1]) for at in range(len(self.knots))]
        for column, functions in enumerate(self.categories, len(self.knots)):
            missing = [self.missing_positions[column]] * 2
            lookups.append(np.append(self.starts[column] + functions, missing))
        return [frozen(lookup, float) for lookup in lookups]

    def locate(self, points: Points, column: int, rows: Ints | slice = slice(None)) -> Floats:
        """Return the positions of one column's values. Those past an end knot stop there."""
        return self.locate_values(self.values(points, column, rows), column)

    def locate_values(self, values: NDArray[Any], column: int) -> Floats:
        """Do as `locate` does, given the column's values."""
        lookup = self._lookups[column]
        if column >= len(self.knots):
            return np.asarray(lookup[values])
        missing = self.missing_positions[column]
        return piecewise_linear(values, self.knots[column], lookup, missing=missing)

    def positions(self, points: Points) -> Floats:
        """Return (rows, columns), the positions of the encoder's points."""
        positions = np.empty((points.n_rows, len(self)))

        def work(rows: slice, some: Points) -> None:
            for column in range(len(self)):
                positions[rows, column] = self.locate(some, column)

        share_out_rows(work, points, len(self))
        return positions

    def design_matrix(self, positions: Floats) -> sparse.csr_array:
        """Return (rows, functions), the value of every basis function at each row."""
        starts = np.zeros(len(positions) + 1, np.int32)
        functions, heights = np.empty(2 * positions.size, np.int32), np.empty(2 * positions.size)
        _fill_design(frozen(positions), starts, functions, heights)
        layout = heights[: starts[-1]], functions[: starts[-1]], starts
        return sparse.csr_array(layout, (len(positions), len(self.column_of)))

    def sum_by_column(self, values: Floats) -> Floats:
        """Add up (functions,) values to (columns,)."""
        return np.add.reduceat(values, self.starts[:-1])

    def variance(self, coefficients: Floats, frequencies: Floats) -> Floats:
        """Return the variance of each column's curve, given each function's share of the rows."""
        means = self.sum_by_column(frequencies * coefficients)
        return self.sum_by_column(frequencies * (coefficients - means[self.column_of]) ** 2)

    def total_variance(self, curves: Floats, frequencies: Floats) -> Floats:
        """Return each column's `variance`, summed over the outputs of (functions, t) curves."""
        return np.asarray(np.sum([self.variance(curve, frequencies) for curve in curves.T], 0))

    def state(self) -> State:
        """Return the basis as a model file holds it."""
        return _STORED.of(self) | {"derivations": [each.state() for each in self.derivations]}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild what `state` described."""
        derivations = tuple(map(Derivation.from_state, state["derivations"]))
        return cls(derivations=derivations, **_STORED.arguments(state))


def share_out_rows(work: Callable[[slice, Points], None], points: Points, n_columns: int) -> None:
    """Call ``work(span, its points)`` for all the rows, on spare threads if there are many."""
    if points.n_rows < 20_000:  # NumPy's calls on each column would be too short
        work(slice(None), points)
    else:
        share_out(lambda rows: work(rows, points.take(rows)), points.n_rows, n_columns * 1e-8)


def interpolate(coefficients: Floats, positions: Floats) -> Floats:
    """Evaluate (functions, t) curves at some positions, as (*positions.shape, t)."""
    below = positions.astype(np.int64)
    low, high = coefficients.take(below, 0), coefficients.take(below + 1, 0, mode="clip")
    return np.asarray(low + (positions - below)[..., None] * (high - low))


def standardise(values: Floats, share: Floats) -> Floats:
    """Return z-scores, given each value's share of the rows; zeros if all are equal."""
    values = (values - values[0]) / (np.ptp(values) or 1)
    values = values - share @ values
    return np.asarray(values / (np.sqrt(share @ values**2) or np.inf))


def is_skewed(values: Floats) -> bool:
    """Say whether values have so long an upper tail that their logarithms may serve better."""
    share = np.full(len(values), 1 / len(values))
    return bool(share @ standardise(values, share) ** 3 > _SKEWED)


@jit
def _fill_design(
    positions: Floats, starts: NDArray[np.int32], functions: NDArray[np.int32], heights: Floats
) -> None:
    """Write the arrays of a CSR matrix. A position between two functions is shared by them."""
    at = np.uint32(0)
    for row in range(len(positions)):
        for column in range(positions.shape[1]):
            below = np.int32(positions[row, column])
            fraction = positions[row, column] - below
            functions[at], heights[at] = below, 1 - fraction
            functions[at + 1], heights[at + 1] = below + 1, fraction
            at = np.uint32(at + 1 + (fraction > 0))
        starts[row + 1] = at


def _tally(values: Floats) -> tuple[Floats, Ints]:
    """Return the distinct finite values, and how often each occurs."""
    return np.unique(values[np.isfinite(values)], return_counts=True)


def _knots(distinct: Floats, counts: Ints, most: int) -> Floats:
    """Choose knots at quantiles. Counts enter by their root, or one common value would get all."""
    if len(distinct) <= most:
        return distinct if len(distinct) else np.zeros(1)
    cumulative = np.cumsum(np.sqrt(counts))
    even = np.linspace(0, 1, most)
    quantiles = even - _TAIL_DENSITY * np.sin(2 * np.pi * even) / (2 * np.pi)
    if most > 8:  # the end knots may be outliers, which are not to bend much of a curve
        quantiles[[1, -2]] = min(quantiles[1], 0.01), max(quantiles[-2], 0.99)
    picks = cumulative.searchsorted(cumulative[0] + quantiles * (cumulative[-1] - cumulative[0]))
    picks = np.unique(picks.clip(max=len(distinct) - 1))
    # An inner knot goes just past a value that only one row has, so as not to record that row.
    lone = np.flatnonzero(counts[picks[1:-1]] == 1) + 1
    knots, following = distinct[picks], distinct[picks[lone] + 1]
    steps = np.ldexp(0.25, np.frexp(following - knots[lone])[1])  # at most half the gap
    knots[lone] = (np.floor(knots[lone] / steps) + 1) * steps
    return np.unique(knots)


def _category_functions(codes: NDArray[np.int32], n_codes: int, most: int) -> Ints:
    """Give the ``most`` commonest categories a basis function each, and the rest one together."""
    counts = np.bincount(codes[codes >= 0], minlength=max(n_codes, 1))
    common = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
    functions = np.full(len(counts), len(common))
    functions[common] = np.arange(len(common))
    return functions
