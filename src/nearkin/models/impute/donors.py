"""Fill one column's missing values from the nearest rows that have it, or else by a fallback."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints, Seed
from nearkin.core.training_set import TrainingSet
from nearkin.core.weighting import Kernel, needs_bandwidth, weigh
from nearkin.distances.points import Points
from nearkin.models.impute.strategies import DonorPools
from nearkin.search import Neighbourhood, Progress, SearchRequest
from nearkin.search.duplicates import DuplicateGroups
from nearkin.search.equidistant.levels import MANY_LEVELS
from nearkin.search.neighbourhood import ranges
from nearkin.table import Column, Field
from nearkin.table.fields import CATEGORIES
from nearkin.table.kinds.cyclic import positions_in_period

SOURCES = ("neighbours", "class", "column", "none")
"""Where a value came from: near donors, all those of its class, all there are, or nowhere."""

NEIGHBOURS, CLASS, COLUMN, NONE = range(4)

_MOST_TALLIED = 64  # levels, for each of which an entry's donors are counted
_FEW_PAIRS = 2**15  # of a query and a row, for which looking for equal queries does not pay


class ImputerSettings(NamedTuple):
    """How values are chosen; see `KNNImputer`."""

    n_neighbors: int
    weights: Kernel
    strategy: str
    tie_break: str
    fallback: str
    keep_whole: bool
    missing_values: float | str
    random_state: Seed
    n_jobs: int | None


@dataclass
class ImputedColumn:
    """The result for one column. Each array has a row for every missing value.

    Attributes
    ----------
    field : Field
    rows : the rows whose value is missing
    values : numbers, days, vectors, or positions in the field's levels
    sources : positions in `SOURCES`
    counts : how many donors were used
    drawn : the donor whose value was drawn, or -1; None unless the strategy is to draw
    donors, distances : (rows, k) the nearest donors, padded with -1; None unless audited
    """

    field: Field
    rows: Ints
    values: Floats
    sources: NDArray[np.int8]
    counts: NDArray[np.int32]
    drawn: Ints | None = None
    donors: Ints | None = None
    distances: Floats | None = None

    def filled(self) -> tuple[Ints, Column]:
        """Return the rows that got a value, and their values."""
        got = self.sources != NONE if (self.sources == NONE).any() else slice(None)
        rows, values = self.rows[got], self.values[got]
        if self.field.kind in CATEGORIES:
            return rows, Column("text", values.astype(np.int32), self.field.levels)
        if self.field.kind == "vector":
            return rows, Column("vector", values)
        return rows, Column("date" if self.field.kind == "date" else "number", values)


class Donors:
    """The training rows that have a value in one column."""

    def __init__(self, training_set: TrainingSet, field: Field, settings: ImputerSettings) -> None:
        self.training_set, self.field, self.settings = training_set, field, settings
        column, self.is_level = training_set.table[field.name], field.kind in CATEGORIES
        self.values = field.codes(column) if self.is_level else column.values
        if field.kind == "duration":
            self.values = field.numbers(column)
        elif field.kind == "cyclic":
            self.values = positions_in_period(field, column)
        self.allowed = self.values >= 0 if self.is_level else ~column.missing()

    def fill(
        self, queries: Points, rows: Ints, draws: Floats | None, audit: bool, progress: Progress
    ) -> ImputedColumn:
        """Find values for the queries at ``rows``. ``draws`` are uniform numbers, for hot deck."""
        count, settings = len(rows), self.settings
        sources, counts = np.full(count, NONE, np.int8), np.zeros(count, np.int32)
        values = np.full((count, *self.values.shape[1:]), np.nan)
        imputed = ImputedColumn(self.field, rows, values, sources, counts)
        if draws is not None:
            imputed.drawn = np.full(count, -1)
        if audit:
            shape = count, min(settings.n_neighbors, self.training_set.n_rows)
            imputed.donors, imputed.distances = np.full(shape, -1), np.full(shape, np.inf)
        if not self.allowed.any():
            return imputed
        self._fill_from_neighbours(imputed, queries.take(rows), draws, progress)
        if settings.fallback == "typical":
            for source in (CLASS, COLUMN) if self.training_set.rules else (COLUMN,):
                if len(cells := np.flatnonzero(sources == NONE)):
                    self._fill_from_all(imputed, cells, queries.keys[rows[cells]], draws, source)
        if draws is None and not self.is_level and self._stays_whole():
            np.rint(imputed.values, out=imputed.values)
        return imputed

    @property
    def _period(self) -> float | None:
        return self.field.parameters.get("period") if self.field.kind == "cyclic" else None

    def _wrapped(self, values: Floats, period: float) -> Floats:
        """Bring cyclic values into the donors' own span, such as 1 to 12 or -180 to 180."""
        low, high = np.nanmin(self.values), np.nanmax(self.values)
        start = (low + high - period) / 2
        return np.asarray((values - start) % period + start)

    def _stays_whole(self) -> bool:
        wanted = self.settings.keep_whole or self.field.kind == "date"
        parts = self.values[:64], self.values  # the first few values settle most columns
        return wanted and not any((part > np.floor(part)).any() for part in parts)

    def _fill_from_neighbours(
        self, imputed: ImputedColumn, queries: Points, draws: Floats | None, progress: Progress
    ) -> None:
        training_set, settings = self.training_set, self.settings
        # In a table of categories, each of many equal queries would tie with a share of all rows.
        few = queries.n_rows * training_set.n_rows <= _FEW_PAIRS
        duplicates = DuplicateGroups.none() if few else DuplicateGroups.find(queries)
        if len(duplicates.representatives):
            queries = queries.take(duplicates.representatives)
            starts, members = duplicates.starts, duplicates.members
        else:
            starts = members = np.arange(queries.n_rows + 1)
        k = min(settings.n_neighbors, training_set.n_rows)
        identical = draws is not None or not self._gains_from_groups()
        dimensions = max(1, training_set.n_coordinates - self.field.used)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            if progress is not None:
                progress(int((starts[positions + 1] - starts[positions]).sum()))
            comparable = self._comparable(queries, positions, neighbours)
            if not len(comparable):
                return
            if len(comparable) < len(neighbours):
                positions, neighbours = positions[comparable], neighbours.take(comparable)
            if identical and not self.field.used:  # the search's copies may differ in it
                neighbours = neighbours.expand()
            sizes = starts[positions + 1] - starts[positions]
            cells, pools = members[ranges(starts[positions], sizes)], np.arange(len(neighbours))
            pools = np.repeat(pools, sizes)
            weights = weigh(neighbours, settings.weights, dimensions)
            self._choose(imputed, self._pools(neighbours, weights, identical), cells, pools, draws)
            imputed.sources[cells] = NEIGHBOURS
            if imputed.donors is not None and imputed.distances is not None:
                distances, donors = neighbours.nearest(-1)
                imputed.distances[cells], imputed.donors[cells] = distances[pools], donors[pools]

        request = SearchRequest(
            queries,
            k,
            allowed=self.allowed,
            next_distance=needs_bandwidth(settings.weights),
            identical=identical,
            n_jobs=settings.n_jobs,
        )
        training_set.search_blocks(request, visit)

    def _gains_from_groups(self) -> bool:
        """Say whether the search should group donors of different values.

        Asking once for equal queries keeps other ties cheap, but a category of many levels makes
        many different queries. Only a mean, or the mode of a few levels, can be summed by group.
        """
        if self.field.kind in ("cyclic", "vector"):
            return False
        if self.settings.strategy == "median" and (
            self.field.kind == "ordered" or not self.is_level
        ):
            return False
        summable = not self.is_level or len(self.field.levels) <= _MOST_TALLIED
        return summable and self.training_set.points.codes.max(initial=0) >= MANY_LEVELS

    def _pools(self, neighbours: Neighbourhood, weights: Floats, identical: bool) -> DonorPools:
        """Gather a neighbourhood's donors; with ``identical``, an entry's rows have one value."""
        if identical:
            return DonorPools.of(neighbours, weights, self.values)
        if self.is_level:
            return DonorPools.for_mode(neighbours, weights, self.values, len(self.field.levels))
        return DonorPools.for_mean(neighbours, weights, np.asarray(self.values, float))

    def _comparable(self, queries: Points, positions: Ints, neighbours: Neighbourhood) -> Ints:
        """Return the queries of ``neighbours`` that share an observed column with a donor.

        A donor that shares none is only as near as an average row, which is no sign of likeness.
        """
        missing, donors = self.training_set.encoder.schema_.missing, neighbours.rows()

        def share(indices: Ints, entries: Ints) -> NDArray[np.bool_]:
            pair = queries.take(positions[indices]), self.training_set.points.take(donors[entries])
            return np.asarray(~(missing(pair[0]) | missing(pair[1])).all(1))

        starts = neighbours.starts
        sizes, comparable = starts[1:] - starts[:-1], np.zeros(len(neighbours), bool)
        with_donors = sizes.nonzero()[0]
        comparable[with_donors] = share(with_donors, starts[with_donors])
        if len(rest := with_donors[~comparable[with_donors]]):  # the nearest settles nearly all
            indices = np.repeat(rest, sizes[rest])
            comparable[indices[share(indices, ranges(starts[rest], sizes[rest]))]] = True
        return comparable.nonzero()[0]

    def _fill_from_all(
        self, imputed: ImputedColumn, cells: Ints, keys: Floats, draws: Floats | None, source: int
    ) -> None:
        """Pool all the donors of each cell's class, or of the whole column, with equal weights."""
        donors = np.flatnonzero(self.allowed)
        classes = np.zeros(len(cells) + len(donors), np.int64)
        if source == CLASS:
            for key in np.concatenate([keys, self.training_set.points.keys[donors]]).T:
                levels = np.unique(key, return_inverse=True, equal_nan=False)[1]
                classes = np.unique(classes * len(key) + levels, return_inverse=True)[1]
        asked, given = classes[: len(cells)], classes[len(cells) :]
        served, serving = np.isin(asked, given), np.isin(given, asked)
        if not served.any():
            return
        cells, pools = cells[served], np.unique(asked[served], return_inverse=True)[1]
        members = donors[serving][np.argsort(given[serving], kind="stable")]
        sizes, count = np.unique(given[serving], return_counts=True)[1], len(members)
        entries = np.zeros(count), np.arange(count), np.ones(count, np.int64)
        starts, next_distances = np.append(0, np.cumsum(sizes)), np.full(len(sizes), np.inf)
        neighbours = Neighbourhood(count, starts, *entries, members, next_distances)
        self._choose(
            imputed, DonorPools.of(neighbours, np.ones(count), self.values), cells, pools, draws
        )
        imputed.sources[cells] = source

    def _choose(
        self,
        imputed: ImputedColumn,
        pools: DonorPools,
        cells: Ints,
        which: Ints,
        draws: Floats | None,
    ) -> None:
        """Give each of the ``cells`` a value from the pool that ``which`` names."""
        values: NDArray[Any]
        if draws is not None and imputed.drawn is not None:
            imputed.drawn[cells] = drawn = pools.draw(which, draws[cells])
            values = self.values[drawn]
        elif self.field.kind == "vector":
            values = pools.mean_vectors()[which]
        elif self.field.kind == "ordered" and self.settings.strategy == "median":
            values = pools.median_bounds()[0, which]
        elif self.is_level:
            values = pools.mode(self.settings.tie_break)[which]
        else:
            period = self._period
            pools = pools.unwrapped(period) if period else pools
            values = (pools.median() if self.settings.strategy == "median" else pools.mean())[which]
            values = self._wrapped(values, period) if period else values
        imputed.values[cells], imputed.counts[cells] = values, pools.neighbours.row_counts()[which]
