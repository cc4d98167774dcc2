"""Which columns matter: each on its own, or to a fitted model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from nearkin._utils.display import DisplayTable
from nearkin._utils.errors import check_count, quietly
from nearkin._utils.parallel import spans
from nearkin._utils.progress import ProgressCallback, tracking
from nearkin._utils.typing import ColumnLike, Floats, Frame, Ints, Seed, TableLike
from nearkin.core.aggregation import read_target
from nearkin.core.checks import check_lengths
from nearkin.core.output_columns import output_columns
from nearkin.models.predictors import Predictor
from nearkin.selection.held_out import fitted_model
from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.metrics import safe_divide
from nearkin.selection.results import title
from nearkin.selection.scorers import Scoring, name_scorers, read_score, score_once
from nearkin.table import Table, TableEncoder

_MOST_SHOWN = 20
_MOST_CLASSES = 1000
_QUERIES = 8192
_CELLS = 1 << 22

Shuffle = tuple[list[int], NDArray[Any]]
"""The positions of some columns, and the order to put their rows in."""


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """A figure for each column. It prints the largest.

    Attributes
    ----------
    names : list of str
        The user's columns, in the table's order.
    values : ndarray of shape (columns,)
        The figure of each.
    measure : str
        What the figure is.
    floor : float
        The figure of a column that does not matter.
    spread : (columns,) or None
        The standard deviation over shuffles.
    per_class : ndarray of shape (columns, classes) or None
        The figure for each of ``classes``.
    classes : ndarray or None
        The classes, for filter importance.

    See Also
    --------
    filter_importance, permutation_importance, column_spread : Make one.
    nearkin.report.plot_importance : Draws one.

    Examples
    --------
    >>> Importance(["age", "area"], np.array([0.1, 0.6]), "fall in R²").top(1)
    ['area']
    """

    names: list[str]
    values: Floats
    measure: str
    floor: float = 0.0
    spread: Floats | None = None
    per_class: Floats | None = None
    classes: NDArray[Any] | None = None

    def order(self) -> Ints:
        """Return the columns' positions, most important first.

        Returns
        -------
        ndarray of int
        """
        return np.argsort(-self.values, kind="stable")

    def top(self, count: int = 5) -> list[str]:
        """Return the names of the most important columns.

        Parameters
        ----------
        count : int, default=5
            How many names.

        Returns
        -------
        list of str
        """
        return [self.names[at] for at in self.order()[:count]]

    def to_frame(self, library: str | None = None) -> Frame:
        """Return a row for each column, most important first.

        Parameters
        ----------
        library : {"polars", "pandas", "pyarrow"}, optional
            By default pandas, unless it is absent or the program has imported Polars.

        Returns
        -------
        frame
        """
        columns: dict[str, Any] = {"column": self.names, "importance": self.values}
        if self.spread is not None:
            columns["spread"] = self.spread
        if self.per_class is not None and self.classes is not None:
            columns |= output_columns("class", self.per_class, self.classes)
        return Table.of(columns).take(self.order()).to_frame(library)

    def _table(self) -> DisplayTable:
        rows = [[self.names[at], float(self.values[at])] for at in self.order()[:_MOST_SHOWN]]
        if more := len(self.names) - len(rows):
            rows.append([f"and {more:,} more", None])
        return DisplayTable(["column", self.measure], rows)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def filter_importance(
    X: TableLike, y: ColumnLike, *, task: str = "auto", columns: Mapping[Any, Any] | None = None
) -> Importance:
    """Measure how much each column, alone and with no model, says about the target.

    For classes it is max(AUC, 1 - AUC) of the column between two classes. Each class takes its
    largest over all the others, and the column its largest over the classes. For values it is |t|
    of the slope of a line. A column's missing values are left out. Unordered levels count as
    the most telling single level, and a place as the better of its two coordinates.

    Parameters
    ----------
    X : table
        A frame, an array, a dict of columns or a list of rows.
    y : array-like of shape (rows,) or (rows, outputs)
        The targets.
    task : {"auto", "classification", "regression"}, default="auto"
        What ``y`` holds. Numbers are taken for classes if they are whole, few and repeated.
    columns : dict, optional
        The kind of any column, by its name, such as ``{"zip": "category", "note": "ignore"}``.

    Returns
    -------
    Importance

    See Also
    --------
    permutation_importance : What a fitted model owes to each column.

    Examples
    --------
    >>> filter_importance({"size": [1, 2, 3, 4], "noise": [1, 2, 2, 1]}, ["a", "a", "b", "b"])
    column  ROC AUC
    size          1
    noise       0.5
    """
    table, aggregator = Table.of(X), read_target(y, task)
    classes, target = aggregator.classes, aggregator.y
    check_lengths(len(table), len(target))
    if target.size != len(target):
        raise ValueError(f"Filter importance takes one target; got {target.shape[1]}.")
    if classes is not None and not 2 <= len(classes) <= _MOST_CLASSES:
        raise ValueError(f"There must be 2 to {_MOST_CLASSES:,} classes; got {len(classes):,}.")

    by_column: dict[str, Any] = {}
    for name, values, by_level in _columns(table, columns):
        known = values >= 0 if by_level else ~np.isnan(values)
        values, known_target = values[known], target.ravel()[known]
        if classes is None:
            figure: Any = _largest_t(values, known_target, by_level)
        else:
            figure = _largest_areas(values, known_target, len(classes), by_level)
        by_column[name] = np.maximum(by_column.get(name, 0), figure)
    names = sorted(by_column, key=lambda name: table.header.exact.get(name, table.shape[1]))
    figures = np.array([by_column[name] for name in names])
    if classes is None:
        return Importance(names, figures, "|t|")
    return Importance(names, figures.max(1), "ROC AUC", 0.5, None, figures, classes)


def column_spread(X: TableLike) -> Importance:
    """Return the standard deviation of each column of numbers; those near 0 can tell little.

    Parameters
    ----------
    X : table
        Columns that do not hold numbers are left out.

    Returns
    -------
    Importance

    See Also
    --------
    nearkin.report.plot_spread : Draws the result.

    Examples
    --------
    >>> column_spread([[0, 1], [0, 3], [0, 5]]).values
    array([0., 2.])
    """
    table = Table.of(X)
    summary = TableEncoder(scale="zscore").summarise(table)
    kept = [at for at in range(table.shape[1]) if summary.types.get(at, "number") == "number"]
    if not kept:
        raise ValueError("The table has no column of numbers.")
    return Importance(
        [table.names[at] for at in kept], summary.moments.sd[kept], "standard deviation"
    )


def _columns(
    table: Table, columns: Mapping[Any, Any] | None
) -> Iterator[tuple[str, NDArray[Any], bool]]:
    """Yield each column's name and values, and whether those are the codes of levels."""
    encoder = TableEncoder(columns, scale=None)
    points = encoder.fit_points(table)
    names = (encoder.names_[column] for column in encoder.column_map_.column_of.tolist())
    numbers = points.numbers.tocsc() if points.is_sparse else points.numbers
    for at in range(numbers.shape[1]):
        values = numbers[:, [at]].toarray()[:, 0] if points.is_sparse else numbers[:, at]
        yield next(names), values.astype(float), False
    for codes in points.codes.T:
        yield next(names), codes, True
    for at, name in enumerate(names):
        yield name, points.places[:, 2 * at], False
        yield name, points.places[:, 2 * at + 1], False


def _largest_areas(
    values: NDArray[Any], labels: NDArray[Any], width: int, by_level: bool
) -> Floats:
    """Return each class's largest area against another, from counts by value and class."""
    distinct, ranks = np.unique(values, return_inverse=True)
    sizes, step = np.bincount(labels, minlength=width), max(1, _CELLS // width)
    pairs, below, largest = np.zeros((width, width)), np.zeros(width), np.full(width, 0.5)
    for start in range(0, len(distinct), step):
        count = min(step, len(distinct) - start)
        inside = (ranks >= start) & (ranks < start + count)
        cells = (ranks[inside] - start) * width + labels[inside]
        counts = np.bincount(cells, minlength=count * width).reshape(count, width)
        if by_level:  # of an indicator, AUC - 1/2 is half the difference of the classes' shares
            shares = safe_divide(counts, sizes)
            least, most = np.fmin.reduce(shares, 1)[:, None], np.fmax.reduce(shares, 1)[:, None]
            apart = np.fmax(shares - least, most - shares).max(0)
            largest = np.fmax(largest, 0.5 + apart / 2)
        else:
            pairs += counts.T @ (below + counts.cumsum(0) - counts / 2)
            below += counts.sum(0)
    if by_level:
        return largest
    return np.asarray(0.5 + np.abs(safe_divide(pairs, np.outer(sizes, sizes), 0.5) - 0.5).max(1))


def _largest_t(values: NDArray[Any], target: NDArray[Any], by_level: bool) -> float:
    count = len(values)
    if count < 3 or np.ptp(values) == 0 or np.ptp(target) == 0:
        return 0.0
    target = target - target.mean()
    if by_level:
        sizes = np.bincount(values)
        products, squares = np.bincount(values, target), sizes * (1 - sizes / count)
    else:
        values = values - values.mean()
        products, squares = values @ target, values @ values
    explained = min(float(safe_divide(products**2, squares * (target @ target), 0).max()), 1.0)
    return float(safe_divide((count - 2) * explained, 1 - explained, np.inf) ** 0.5)


def permutation_importance(
    model: BaseEstimator,
    X: TableLike,
    y: ColumnLike,
    *,
    scoring: Scoring = None,
    n_repeats: int = 5,
    max_rows: int | None = 2000,
    random_state: Seed = 0,
    leave_out: ArrayLike | None = None,
    progress: ProgressCallback | bool | None = None,
) -> Importance:
    """Measure how far a fitted model's score falls when one column is shuffled among the rows.

    The method is that of Breiman (2001), "Random forests".
    A category is one column, and so is a place or a date built from several. A row that the model
    was trained on is left out of its own search, so the training table may be used.

    Parameters
    ----------
    model : estimator
        A fitted nearkin classifier or regressor, or a `KNNSearchCV` of one.
    X : table
        A frame, an array, a dict of columns or a list of rows.
    y : array-like of shape (rows,) or (rows, outputs)
        The targets.
    scoring : str or scorer, optional
        By default accuracy or R².
    n_repeats : int, default=5
        How many times each column is shuffled.
    max_rows : int or None, default=2000
        A random sample of so many rows is scored.
    random_state : int, RandomState or None, default=0
        Seeds the sample and the shuffles.
    leave_out : (rows,) int, optional
        The training row that each row is, or -1. By default ``model.own_rows(X)``.
    progress : bool or callable, optional
        By default a long run shows a bar in a terminal or a notebook. A callable is given
        ``(done, total)``.

    Returns
    -------
    Importance
        The mean fall in the score, and its standard deviation over the shuffles.

    See Also
    --------
    filter_importance : Each column alone, with no model.

    Examples
    --------
    >>> from nearkin import KNNRegressor
    >>> homes = {"area": range(40), "door": ["red", "blue", "blue", "red"] * 10}
    >>> model = KNNRegressor(2).fit(homes, homes["area"])
    >>> permutation_importance(model, homes, homes["area"]).top(1)
    ['area']
    """
    model = fitted_model(model)
    if not isinstance(model, Predictor):
        raise TypeError(
            f"A nearkin classifier or regressor is needed; for a {type(model).__name__}, use "
            "sklearn.inspection.permutation_importance."
        )
    check_count("n_repeats", n_repeats)
    if max_rows is not None:
        check_count("max_rows", max_rows)
    data, random = LabelledData.of(model, X, y), check_random_state(random_state)
    if data.table.is_sparse:
        raise ValueError("Permutation importance needs dense columns; pass X.toarray().")
    scorer, *others = name_scorers(scoring, data.classes is not None).values()
    score = None if others else read_score(scorer, data)
    if score is None:
        raise ValueError("scoring must be one name, or one scorer from make_scorer.")
    rows = np.sort(random.permutation(len(data.actual))[:max_rows])
    own = (model.own_rows(data.table) if leave_out is None else np.asarray(leave_out))[rows]
    table = model.encoder_.read(data.table.take(rows))

    names = [row["column"] for row in model.encoder_.summary().rows if row["used"]]
    orders = [random.permutation(len(rows)) for _ in range(n_repeats)]
    shuffles: list[Shuffle] = [([], orders[0])]
    for name in names:
        moved = [table.position(part) for part in model.encoder_.field(name).sources or [name]]
        shuffles += [(moved, order) for order in orders]

    scores = []
    at_once = min(_QUERIES, _CELLS // table.shape[1]) // len(rows) + 1
    with quietly(), tracking(progress, len(shuffles)) as advance:
        for span in spans(len(shuffles), at_once):
            count, queries = len(shuffles[span]), _shuffled(table, shuffles[span])
            answers = data.predict(model, queries, np.tile(rows, count), np.tile(own, count))
            parts = np.split(np.arange(len(queries)), count)
            scores += [score_once(score, answers.take(part)) for part in parts]
            advance(count)
    if np.isnan(scores).any():
        raise ValueError(f"The score {scorer!r} is undefined on these rows; choose another.")
    falls = scores[0] - np.reshape(scores[1:], (len(names), n_repeats))
    score_name = scorer if isinstance(scorer, str) else "score"
    measure = f"{'rise' if score_name.startswith('neg_') else 'fall'} in {title(score_name)}"
    return Importance(names, falls.mean(1), measure, spread=falls.std(1))


def _shuffled(table: Table, shuffles: list[Shuffle]) -> Table:
    """Return the table once for each shuffle, end to end."""
    sources = np.tile(np.arange(len(table)), (table.shape[1], len(shuffles), 1))
    for copy, (positions, order) in enumerate(shuffles):
        sources[positions, copy] = order
    sources = sources.reshape(table.shape[1], -1)
    if table.matrix is not None:
        matrix = np.take_along_axis(table.matrix, sources.T, 0)
        return Table(table.header, len(matrix), matrix=matrix)
    columns = [table.column(at).take(rows) for at, rows in enumerate(sources)]
    return Table(table.header, sources.shape[1], columns)
