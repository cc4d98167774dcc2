"""Fill a table's gaps from its most similar rows."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_feature_names_in

from nearkin._utils.errors import listing, notify, unknown
from nearkin._utils.progress import ProgressCallback, tracker
from nearkin._utils.typing import Ints
from nearkin.core.aggregation import TIE_BREAKS
from nearkin.core.training_set import TrainingSet
from nearkin.core.weighting import Kernel, kernel_name
from nearkin.distances import metric_name, takes_columns
from nearkin.models.base import NeighbourModel, check_k
from nearkin.models.impute.audit import audit_table, notices
from nearkin.models.impute.cells import Patch, patched, with_columns
from nearkin.models.impute.donors import Donors, Filling, Settings
from nearkin.table import Column, Field, Levels, Table
from nearkin.table.categories import label

_CHOICES = {
    "strategy": ("mean", "median", "draw"),
    "tie_break": TIE_BREAKS,
    "fallback": ("typical", "keep"),
}
_LABELS = ("identifier", "ignore")


class Imputation(NamedTuple):
    """What `KNNImputer.impute` did.

    Attributes
    ----------
    table : as from ``transform``, without indicators
    audit : frame or None
        A line for each gap, in the library of the input, if that is a frame: ``row``,
        ``column``, ``value``, ``source``, the number of ``donors``, and the nearest k as
        ``donor_1``, ``distance_1`` and so on. Rows count from 0, with ``_id`` beside each where
        the table has an identifier. ``source`` is "neighbours", or for a fallback "class",
        "column" or "none".
    filled : dict
        How many cells of each column got a value.
    notices : list of str
    """

    table: Any
    audit: Any
    filled: dict[str, int]
    notices: list[str]


class KNNImputer(TransformerMixin, NeighbourModel):  # type: ignore[misc]
    """Fill each gap from the nearest training rows that have that column.

    The result is the same type of table, with its dtypes, order and observed cells untouched.
    Identifiers and ignored columns pass through unfilled. Every fallback is reported.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : str or callable, default="uniform"
        As in `KNNClassifier`.
    strategy : {"mean", "median", "draw"}, default="mean"
        Numbers and dates get the donors' weighted mean or median, and categories their weighted
        mode. With "median", ordered levels get the median level, the lower of two. With "draw"
        (hot deck), every gap gets the value of one donor, drawn by weight.
    metric : str, default="minkowski"
        A distance with a rule for gaps: the Minkowski family, "gower" or "hamming".
    p, metric_params, algorithm, scale, columns, n_jobs
        As in `KNNClassifier`. Scaling serves the distance only. A column of weight 0 is filled,
        but not matched on.
    match : column or list of columns, optional
        Donation classes: a donor has the same value there.
    fallback : {"typical", "keep"}, default="typical"
        For a gap with no usable donor: apply the strategy to its whole class, or failing that to
        the whole column; or keep the gap.
    keep_whole : bool, default=True
        Round to whole numbers in a column that holds no others, even if it holds them as floats.
    tie_break : {"lowest", "nearest"}, default="lowest"
        A tied mode goes to the first level, or to the tied level with the nearest donor.
    missing_values : number or str, default=np.nan
        One more value that stands for a gap.
    add_indicator : bool, default=False
        Add a column of flags for each column that had gaps in `fit`.
    random_state : int, RandomState or None, default=0
        Seeds "draw". Each seed gives one of a set of multiple imputations.

    Examples
    --------
    >>> homes = {"area": [70, 72, 150, 71], "street": ["Elm", "Elm", "Oak", None]}
    >>> KNNImputer(2).fit_transform(homes)["street"]
    ['Elm', 'Elm', 'Oak', 'Elm']
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Kernel = "uniform",
        strategy: str = "mean",
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: Any = "auto",
        columns: Any = None,
        match: Any = None,
        fallback: str = "typical",
        keep_whole: bool = True,
        tie_break: str = "lowest",
        missing_values: Any = np.nan,
        add_indicator: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the columns of ``X`` and keep its rows as donors. ``y`` is not used."""
        self._settings()
        metric = "euclidean" if self.metric == "nan_euclidean" else self.metric
        if not takes_columns(metric):
            raise ValueError(
                f"The {metric_name(metric)} distance has no rule for gaps, so it cannot find "
                "donors. Use euclidean, manhattan, minkowski, chebyshev, hamming or gower."
            )
        base = TrainingSet.fit(self, self._with_gaps(X), metric)
        base.table = _sharing_numbers(base)
        self.training_set_ = base
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fill the gaps of ``X`` from its own rows."""
        return self.fit(X)._output(X, self._impute(X, True))

    def transform(self, X: Any) -> Any:
        """Return a copy of ``X`` with its gaps filled from the training rows."""
        return self._output(X, self._impute(X, False))

    def impute(self, X: Any, *, audit: bool = True, progress: ProgressCallback | None = None) -> Imputation:
        """Return the filled table and its audit, from the same searches, and warn of nothing.

        ``progress(done, total)`` is called as gaps are filled.

        Examples
        --------
        >>> X = [[1, 10], [2, 20], [9, 90], [8, None]]
        >>> KNNImputer(1, scale=None).fit(X).impute(X).audit.rows()
        [(3, 'x1', '90', 'neighbours', 1, 2, 1.0)]
        """
        return self._impute(X, False, audit, progress)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Return the names of the training columns, and then those of any indicators."""
        header = self.encoder_.layout_.header
        names = list(_check_feature_names_in(self, input_features))
        flags = [f"missingindicator_{names[header.exact[name]]}" for name in self._indicated()]
        return np.array(names + flags, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _settings(self) -> Settings:
        check_k(self.n_neighbors)
        kernel_name(self.weights)
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown(name, getattr(self, name), choices)
        return Settings(*(getattr(self, name) for name in Settings._fields))

    def _with_gaps(self, X: Any) -> Table:
        """Return the table, with a gap wherever it holds ``missing_values``."""
        table, mark = Table.of(X), self.missing_values
        if table.is_sparse:
            raise TypeError("Sparse input cannot be imputed. Pass X.toarray(), with NaN for gaps.")
        if not isinstance(mark, str | Real) or mark != mark:
            return table
        columns = [_without(table.column(at), mark) for at in range(table.shape[1])]
        return Table(table.header, len(table), columns)

    def _fields(self, table: Table) -> Iterator[tuple[Field, int]]:
        """Yield the columns that may be filled, with their positions in ``table``."""
        layout = self.encoder_.layout_
        for at, position in enumerate(layout.locate(table, type(self).__name__)):
            if position >= 0 and (field := layout.field(at)).kind not in _LABELS:
                yield field, position

    def _impute(
        self,
        X: Any,
        as_fitted: bool,
        audit: bool = False,
        progress: ProgressCallback | None = None,
    ) -> Imputation:
        base, settings, owner = self._base, self._settings(), type(self).__name__
        table = self._with_gaps(X)
        fields = list(self._fields(table))
        cases = base.table if as_fitted else base.encoder.read(table, owner)
        queries = base.points if as_fitted else base.encode(table)
        gaps = [(field, at, _gaps(cases[field.name])) for field, at in fields]
        gaps = [found for found in gaps if len(found[2])]
        random = check_random_state(self.random_state) if self.strategy == "draw" else None
        advance = tracker(progress, sum(len(rows) for *_, rows in gaps))
        fillings: list[Filling] = []
        patches, empty = [], []
        words: dict[str, None] = {}
        for field, position, rows in gaps:
            donors = Donors(base, field, settings)
            chances = None if random is None else random.random_sample(len(rows))
            fillings.append(donors.fill(queries, rows, chances, audit, advance))
            if not donors.allowed.any():
                empty.append(field.name)
            cells = table.column(position)
            spellings = cells.levels.labels if cells.levels.is_text else ()
            example = _held(rows, cases)
            patches.append(Patch(position, *fillings[-1].filled(), field.style, example, spellings))
            if spellings:
                replaced = np.unique(cells.values[patches[-1].rows])
                words |= dict.fromkeys(spellings[code] for code in replaced[replaced >= 0])
        del queries, table
        result = patched(X, [patch for patch in patches if len(patch.rows)])
        lines = None
        if audit:
            after = Table.of(result)
            pairs = zip(patches, fillings, strict=True)
            written = [after.column(patch.position).take(each.rows) for patch, each in pairs]
            k = min(self.n_neighbors, base.n_rows)
            lines = audit_table(base, cases, fillings, written, k).to_frame(_library(X))
        counts = zip(fillings, patches, strict=True)
        filled = {each.field.name: len(patch.rows) for each, patch in counts if len(patch.rows)}
        told = notices(fillings, self.n_neighbors, self.strategy, empty)
        if named := [repr(word) for word in words if word.strip()]:
            told.append(f"Taken as missing, and filled: {listing(named, 10, 'words')}.")
        return Imputation(result, lines, filled, told)

    def _indicated(self) -> list[str]:
        table = self._base.table
        names = table.names if self.add_indicator else ()
        filled = (name for name in names if self.encoder_.field(name).kind not in _LABELS)
        return [name for name in filled if table[name].gaps().any()]

    def _output(self, X: Any, imputation: Imputation) -> Any:
        """Return the filled table as `transform` does: with notices, and any indicators."""
        if imputation.notices:
            advice = "`impute(X).audit` lists each cell."
            notify(" ".join([*imputation.notices, advice]))
        result, encoder = imputation.table, self.encoder_
        if not hasattr(encoder, "feature_names_in_") and Table.of(X).named:
            result = _as_array(Table.of(result))  # its names are not those of the output
        wrapped = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (wrapped or get_config()["transform_output"]) != "default":
            result = _in_fitted_order(result, self)
        if not (indicated := self._indicated()):
            return result
        cases = encoder.read(self._with_gaps(X))
        flags = [
            cases[name].gaps() if name in cases else np.ones(len(cases), bool) for name in indicated
        ]
        if isinstance(result, np.ndarray):
            return np.column_stack([result, *flags])
        named = dict(zip(self.get_feature_names_out()[self.n_features_in_ :], flags, strict=True))
        return with_columns(result, named)


def _gaps(column: Column) -> Ints:
    return np.flatnonzero(column.gaps())


def _held(gaps: Ints, table: Table) -> int | None:
    """Return the first row that is not among the gaps."""
    first = int(np.count_nonzero(gaps == np.arange(len(gaps))))
    return first if first < len(table) else None


def _without(column: Column, mark: Any) -> Column:
    if column.type == "number" and not isinstance(mark, str):
        marked = column.values == mark
        return (
            column._replace(values=np.where(marked, np.nan, column.values))
            if marked.any()
            else column
        )
    if column.type != "text" or column.levels.is_boolean:
        return column
    code = column.levels.find(Levels([label(mark)]), match_case=True)[0]
    return column._replace(values=np.where(column.values == code, -1, column.values))


def _sharing_numbers(base: TrainingSet) -> Table:
    """Return the training table with views of the points where both hold the same numbers."""
    table, numbers = base.table, base.points.numbers
    if table.matrix is not None:
        return table
    slots = {name: slot for slot, name in enumerate(base.sources[: numbers.shape[1]])}
    columns = [table.column(at) for at in range(table.shape[1])]
    for at, name in enumerate(table.names):
        plain = name in slots and base.encoder.field(name).kind in ("number", "date")
        if plain and columns[at].values.dtype == numbers.dtype:
            columns[at] = columns[at]._replace(values=numbers[:, slots[name]])
    return Table(table.header, len(table), columns)


def _in_fitted_order(result: Any, imputer: KNNImputer) -> Any:
    """Return the training columns in order, since `set_output` names them by position."""
    table = Table.of(result)
    where = imputer.encoder_.layout_.locate(table, type(imputer).__name__)
    if min(where) < 0:
        name = imputer.get_feature_names_out()[list(where).index(-1)]
        raise ValueError(f"With set_output, the table needs every training column; add {name!r}.")
    if isinstance(result, dict | list):
        return _as_array(table.pick(where, imputer.encoder_.layout_.header))
    return result if isinstance(where, range) else nw.from_native(result)[:, where].to_native()


def _as_array(table: Table) -> Any:
    if table.matrix is not None:
        return table.matrix
    columns = [table.column(at) for at in range(table.shape[1])]
    if all(column.type == "number" for column in columns):
        return np.column_stack([column.values for column in columns])
    return np.column_stack([np.array(column.display(), object) for column in columns])


def _library(X: Any) -> str | None:
    frame = nw.from_native(X, pass_through=True)
    return str(frame.implementation) if isinstance(frame, nw.DataFrame) else None
