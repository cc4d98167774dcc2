"""Fill a table's missing values from its most similar rows."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import _check_feature_names_in

from nearkin._utils.errors import listing, notify, unknown
from nearkin._utils.progress import ProgressCallback, tracker
from nearkin._utils.typing import Frame, Ints, Seed, TableLike
from nearkin.core.aggregation import TIE_BREAKS, Aggregator
from nearkin.core.checks import check_k
from nearkin.core.shared_numbers import sharing_numbers
from nearkin.core.source import NeighborSource
from nearkin.core.training_set import TrainingSet, in_memory
from nearkin.core.weighting import Kernel, kernel_name
from nearkin.distances import metric_name, takes_columns
from nearkin.models.base import NeighbourModel
from nearkin.models.impute.audit import audit_table, notices
from nearkin.models.impute.cells import ColumnPatch, patched, with_columns
from nearkin.models.impute.donors import Donors, ImputedColumn, ImputerSettings
from nearkin.table import Column, Field, Levels, Table
from nearkin.table.categories import label
from nearkin.table.fields import CATEGORIES
from nearkin.table.formatting import in_unit

_CHOICES = {
    "strategy": ("mean", "median", "draw"),
    "tie_break": TIE_BREAKS,
    "fallback": ("typical", "keep"),
}
_FILLED_KINDS = ("number", "date", "duration", "cyclic", "vector", "empty", *CATEGORIES)


class Imputation(NamedTuple):
    """What `KNNImputer.impute` did.

    Attributes
    ----------
    table : table
        As from ``transform``, without indicators.
    audit : frame or None
        A line for each missing value, in the input's library if that is a frame: ``row``,
        ``column``, ``value``, ``source``, the number of ``donors``, and the nearest k as
        ``donor_1``, ``distance_1`` and so on. Rows count from 0, with ``_id`` beside each where
        the table has an identifier. ``source`` is "neighbours", or for a fallback "class",
        "column" or "none".
    filled : dict
        How many cells of each column got a value.
    notices : list of str
        What ``transform`` would have warned of.
    """

    table: Frame
    audit: Frame | None
    filled: dict[str, int]
    notices: list[str]


class KNNImputer(TransformerMixin, NeighbourModel):  # type: ignore[misc]
    """Fill each missing value from the nearest training rows that have that column.

    The result is the same type of table, with its dtypes, order and observed cells untouched.
    Identifiers and ignored columns pass through unfilled. Every fallback is reported.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of donors. Rows that tie with the last share its weight.
    weights : str or callable, default="uniform"
        How a neighbour's weight falls with its distance: "uniform", "distance" (1/d), "triangular",
        "epanechnikov", "biweight", "triweight", "cosine", "inverse", "gaussian", "steep", "rank",
        "optimal", or a function from (queries, k) distances to weights.
    strategy : {"mean", "median", "draw"}, default="mean"
        Numbers and dates get the donors' weighted mean or median, and categories their weighted
        mode. With "median", ordered levels get the median level, the lower of two. With "draw"
        (hot deck), each gets the value of one donor, drawn by weight.
    metric : str, default="minkowski"
        A distance with a rule for missing values: the Minkowski family, "gower" or "hamming".
    p : float, default=2
        The Minkowski power; any number above 0.
    metric_params : dict, optional
        Further settings of the metric.
    algorithm : str, default="auto"
        The index. It changes the time, never the answer.
    scale : str, float, dict or None, default="auto"
        How numbers are scaled for the distance: "zscore", "minmax", "robust", "power_of_ten", a
        number to divide by, or None. "auto" is z-scores for the Minkowski family on dense input.
    columns : dict, optional
        Overrules what is made of a column, by its name or position, such as
        ``{"zip": "category", "note": "ignore", "area": {"weight": 2}}``.
        A column of weight 0 is filled, but not matched on.
    match : column or list of columns, optional
        Donation classes: a donor has the same value there.
    fallback : {"typical", "keep"}, default="typical"
        Where there is no usable donor: apply the strategy to the whole donation class, or failing
        that to the whole column; or leave the value missing.
    keep_whole : bool, default=True
        Round to whole numbers in a column that holds no others, even if it holds them as floats.
    tie_break : {"lowest", "nearest"}, default="lowest"
        A tied mode goes to the first level, or to the tied level with the nearest donor.
    missing_values : number or str, default=np.nan
        One more value that means missing.
    add_indicator : bool, default=False
        Add a column of flags for each column that had missing values in `fit`.
    random_state : int, RandomState or None, default=0
        Seeds "draw". Each seed gives one of a set of multiple imputations.
    device : {"cpu", "cuda"}, default="cpu"
        Where to search. A GPU gives the same answers, and needs the extra ``gpu``.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all.

    Attributes
    ----------
    encoder_ : TableEncoder
        What was made of each column; see its ``summary()``.
    n_features_in_, n_samples_fit_ : int
        The numbers of training columns and rows.
    feature_names_in_ : ndarray of str
        The training columns' names, if they had any.

    See Also
    --------
    KNNFeatures : Add columns that describe each row's neighbours.
    sklearn.impute.KNNImputer : The same method, for arrays of numbers.

    Examples
    --------
    >>> homes = {"area": [70, 72, 150, 71], "street": ["Elm", "Elm", "Oak", None]}
    >>> KNNImputer(2).fit_transform(homes)["street"]
    ['Elm', 'Elm', 'Oak', 'Elm']
    """

    _incomplete: list[str] | None = None  # kept once the rows change, which then cannot show it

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
        scale: str | float | Mapping[str, Any] | None = "auto",
        columns: Mapping[Any, Any] | None = None,
        match: str | int | Sequence[str | int] | None = None,
        fallback: str = "typical",
        keep_whole: bool = True,
        tie_break: str = "lowest",
        missing_values: float | str = np.nan,
        add_indicator: bool = False,
        random_state: Seed = 0,
        n_jobs: int | None = -1,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.strategy = strategy
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.scale = scale
        self.columns = columns
        self.match = match
        self.fallback = fallback
        self.keep_whole = keep_whole
        self.tie_break = tie_break
        self.missing_values = missing_values
        self.add_indicator = add_indicator
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Learn the columns of ``X``, and keep its rows as donors.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.
        y : ignored

        Returns
        -------
        self
        """
        self._settings()
        metric = "euclidean" if self.metric == "nan_euclidean" else self.metric
        if not takes_columns(metric):
            raise ValueError(
                f"The {metric_name(metric)} distance has no rule for missing values, so it "
                "cannot find donors. Use euclidean, manhattan, minkowski, chebyshev, hamming or "
                "gower."
            )
        training_set = TrainingSet.fit(self, self._with_missing(X), metric)
        encoder, numbers = training_set.encoder, training_set.points.numbers
        training_set.table = sharing_numbers(encoder, training_set.table, numbers)
        self.training_set_, self._incomplete = training_set, None
        return self

    def add_rows(self, X: TableLike) -> Self:
        """Put more donors after the training rows. Kinds, scales and indicators stay as fitted.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.

        Returns
        -------
        self

        See Also
        --------
        remove_rows : Take rows out.
        fit : Learn the columns again.
        """
        return self._add_rows(self._with_missing(X))

    def _replace_rows(self, source: NeighborSource, aggregator: Aggregator | None) -> None:
        self._incomplete = self._incomplete_columns()
        super()._replace_rows(source, aggregator)

    def _state(self) -> dict[str, Any]:
        changed = {} if self._incomplete is None else {"incomplete_columns": self._incomplete}
        return super()._state() | changed

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._incomplete = state.get("incomplete_columns")

    def fit_transform(self, X: TableLike, y: object = None) -> Frame:
        """Fit, and fill the missing values of ``X`` from its own rows.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.
        y : ignored

        Returns
        -------
        table
            Of the same type as ``X``, followed by any indicators. A list of rows gives an array.
        """
        return self.fit(X)._output(X, self._impute(X, True))

    def transform(self, X: TableLike) -> Frame:
        """Return a copy of ``X`` with its missing values filled from the training rows.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.

        Returns
        -------
        table
            Of the same type as ``X``, followed by any indicators. A list of rows gives an array.
        """
        return self._output(X, self._impute(X, False))

    def impute(
        self, X: TableLike, *, audit: bool = True, progress: ProgressCallback | None = None
    ) -> Imputation:
        """Return the filled table and its audit, from the same searches, and warn of nothing.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.
        audit : bool, default=True
            Whether to list each cell with its donors.
        progress : callable, optional
            Called with ``(done, total)`` as cells are filled.

        Returns
        -------
        Imputation
            The ``table``, its ``audit``, the counts ``filled``, and the ``notices``.

        Examples
        --------
        >>> X = [[1, 10], [2, 20], [9, 90], [8, None]]
        >>> KNNImputer(1, scale=None).fit(X).impute(X).audit.rows()
        [(3, 'x1', '90', 'neighbours', 1, 2, 1.0)]
        """
        return self._impute(X, False, audit, progress)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> NDArray[Any]:
        """Return the names of the training columns, and then those of any indicators.

        Parameters
        ----------
        input_features : list of str, optional
            The training columns' names, as scikit-learn's pipelines pass them.

        Returns
        -------
        ndarray of str
        """
        header = self.encoder_.schema_.header
        names = list(_check_feature_names_in(self, input_features))
        flags = [f"missingindicator_{names[header.exact[name]]}" for name in self._indicated()]
        return np.array(names + flags, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _settings(self) -> ImputerSettings:
        check_k(self.n_neighbors)
        kernel_name(self.weights)
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown(name, getattr(self, name), choices)
        return ImputerSettings(*(getattr(self, name) for name in ImputerSettings._fields))

    def _with_missing(self, X: TableLike) -> Table:
        """Return the table, with a missing value wherever it holds ``missing_values``."""
        table, marker = Table.of(X), self.missing_values
        if table.is_sparse:
            raise TypeError(
                "Sparse input cannot be imputed. Pass X.toarray(), with NaN for missing values."
            )
        if not isinstance(marker, str | Real) or marker != marker:
            return table
        columns = [_marked_missing(table.column(at), marker) for at in range(table.shape[1])]
        return Table(table.header, len(table), columns)

    def _fields(self, table: Table) -> Iterator[tuple[Field, int]]:
        """Yield the columns that may be filled, with their positions in ``table``."""
        layout = self.encoder_.schema_
        for at, position in enumerate(layout.locate(table, type(self).__name__)):
            if position >= 0 and (field := layout.field(at)).kind in _FILLED_KINDS:
                yield field, position

    def _impute(
        self,
        X: TableLike,
        as_fitted: bool,
        audit: bool = False,
        progress: ProgressCallback | None = None,
    ) -> Imputation:
        training_set, settings, owner = in_memory(self._base), self._settings(), type(self).__name__
        table = self._with_missing(X)
        fields = list(self._fields(table))
        cases = training_set.table if as_fitted else training_set.encoder.read(table, owner)
        queries = training_set.points if as_fitted else training_set.encode(table)
        missing = [(field, at, _missing_rows(cases[field.name])) for field, at in fields]
        missing = [found for found in missing if len(found[2])]
        random = check_random_state(self.random_state) if self.strategy == "draw" else None
        advance = tracker(progress, sum(len(rows) for *_, rows in missing))
        imputed_columns: list[ImputedColumn] = []
        patches, empty = [], []
        texts: dict[str, None] = {}
        for field, position, rows in missing:
            donors = Donors(training_set, field, settings)
            draws = None if random is None else random.random_sample(len(rows))
            imputed_columns.append(donors.fill(queries, rows, draws, audit, advance))
            if not donors.allowed.any():
                empty.append(field.name)
            cells = table.column(position)
            spellings = cells.levels.labels if cells.levels.is_text else ()
            example = _first_observed(rows, cases)
            models = in_unit(spellings, field.conventions().get("unit"))
            special = field if field.kind in ("duration", "cyclic") else None
            new = imputed_columns[-1].filled()
            patches.append(ColumnPatch(position, *new, field.style, example, models, special))
            if spellings:
                replaced = np.unique(cells.values[patches[-1].rows])
                texts |= dict.fromkeys(spellings[code] for code in replaced[replaced >= 0])
        del queries, table
        result = patched(X, [patch for patch in patches if len(patch.rows)])
        audit_frame = None
        if audit:
            after = Table.of(result)
            pairs = zip(patches, imputed_columns, strict=True)
            written = [after.column(patch.position).take(each.rows) for patch, each in pairs]
            k = min(self.n_neighbors, training_set.n_rows)
            audit_frame = audit_table(training_set, cases, imputed_columns, written, k).to_frame(
                _library(X)
            )
        counts = zip(imputed_columns, patches, strict=True)
        filled = {each.field.name: len(patch.rows) for each, patch in counts if len(patch.rows)}
        messages = notices(imputed_columns, self.n_neighbors, self.strategy, empty)
        if unfilled := _incomplete_texts(training_set, cases):
            named = listing(map(repr, unfilled), noun="columns")
            messages.append(f"Missing text is not made up, so it stays missing in {named}.")
        if words := [repr(word) for word in texts if word.strip()]:
            messages.append(f"Taken as missing, and filled: {listing(words, 10, 'words')}.")
        return Imputation(result, audit_frame, filled, messages)

    def _indicated(self) -> list[str]:
        return self._incomplete_columns() if self.add_indicator else []

    def _incomplete_columns(self) -> list[str]:
        """Return the columns that had missing values in `fit`."""
        if self._incomplete is not None:
            return self._incomplete
        table = self._base.table
        filled = (name for name in table.names if self.encoder_.field(name).kind in _FILLED_KINDS)
        return [name for name in filled if table[name].missing().any()]

    def _output(self, X: TableLike, imputation: Imputation) -> Frame:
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
        cases = encoder.read(self._with_missing(X))
        flags = [
            cases[name].missing() if name in cases else np.ones(len(cases), bool)
            for name in indicated
        ]
        if isinstance(result, np.ndarray):
            return np.column_stack([result, *flags])
        named = dict(zip(self.get_feature_names_out()[self.n_features_in_ :], flags, strict=True))
        return with_columns(result, named)


def _incomplete_texts(training_set: TrainingSet, cases: Table) -> list[str]:
    names = (field.name for field in training_set.encoder.fields_ if field.kind == "text")
    return [name for name in names if name in cases and cases[name].missing().any()]


def _missing_rows(column: Column) -> Ints:
    return np.flatnonzero(column.missing())


def _first_observed(missing: Ints, table: Table) -> int | None:
    """Return the first row that is not among the missing ones."""
    first = int(np.count_nonzero(missing == np.arange(len(missing))))
    return first if first < len(table) else None


def _marked_missing(column: Column, marker: Any) -> Column:
    if column.type == "number" and not isinstance(marker, str):
        marked = column.values == marker
        return (
            column._replace(values=np.where(marked, np.nan, column.values))
            if marked.any()
            else column
        )
    if column.type != "text" or column.levels.is_boolean:
        return column
    code = column.levels.find(Levels([label(marker)]), match_case=True)[0]
    return column._replace(values=np.where(column.values == code, -1, column.values))


def _in_fitted_order(result: Any, imputer: KNNImputer) -> Any:
    """Return the training columns in order, since `set_output` names them by position."""
    table = Table.of(result)
    where = imputer.encoder_.schema_.locate(table, type(imputer).__name__)
    if min(where) < 0:
        name = imputer.get_feature_names_out()[list(where).index(-1)]
        raise ValueError(f"With set_output, the table needs every training column; add {name!r}.")
    if isinstance(result, dict | list):
        return _as_array(table.pick(where, imputer.encoder_.schema_.header))
    return result if isinstance(where, range) else nw.from_native(result)[:, where].to_native()


def _as_array(table: Table) -> Any:
    if table.matrix is not None:
        return table.matrix
    columns = [table.column(at) for at in range(table.shape[1])]
    if all(column.type == "number" for column in columns):
        return np.column_stack([column.values for column in columns])
    return np.column_stack([np.array(column.display(), object) for column in columns])


def _library(X: TableLike) -> str | None:
    frame = nw.from_native(X, pass_through=True)
    return str(frame.implementation) if isinstance(frame, nw.DataFrame) else None
