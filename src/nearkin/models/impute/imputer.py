"""Fill a table's missing values from its most similar rows."""

from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in

from nearkin._utils.errors import notify, unknown
from nearkin._utils.progress import ProgressCallback
from nearkin._utils.typing import Frame, Seed, TableLike
from nearkin.core.aggregation import TIE_BREAKS, Aggregator
from nearkin.core.checks import check_k
from nearkin.core.constraints import ColumnNames
from nearkin.core.shared_numbers import sharing_numbers
from nearkin.core.source import NeighborSource
from nearkin.core.training_set import TrainingSet, in_memory
from nearkin.core.weighting import Kernel, kernel_name
from nearkin.distances import metric_name, takes_columns
from nearkin.distances.shortlist import reranks
from nearkin.models.base import NeighbourModel
from nearkin.models.impute.cells import with_columns
from nearkin.models.impute.donors import ImputerSettings
from nearkin.models.impute.filling import FILLED_KINDS, Imputation, fill_table, with_missing
from nearkin.table import Table
from nearkin.table.specs import ColumnsArgument, ScaleArgument

_CHOICES = {
    "strategy": ("mean", "median", "draw"),
    "tie_break": TIE_BREAKS,
    "fallback": ("typical", "keep"),
}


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
        scale: ScaleArgument = "auto",
        columns: ColumnsArgument = None,
        match: ColumnNames = None,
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
        if reranks(metric) or not takes_columns(metric):
            name = metric if reranks(metric) else metric_name(metric)
            raise ValueError(
                f"The {name} distance has no rule for missing values, so it cannot find donors. "
                "Use euclidean, manhattan, minkowski, chebyshev, hamming or gower."
            )
        training_set = TrainingSet.fit(self, with_missing(X, self.missing_values), metric)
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
        return self._add_rows(with_missing(X, self.missing_values))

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
        training_set = in_memory(self.fit(X)._base)
        imputation = fill_table(training_set, self._settings(), X, is_training_table=True)
        return self._output(X, imputation)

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
        return self._output(X, self.impute(X, audit=False))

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
        return fill_table(in_memory(self._base), self._settings(), X, False, audit, progress)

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

    def _indicated(self) -> list[str]:
        return self._incomplete_columns() if self.add_indicator else []

    def _incomplete_columns(self) -> list[str]:
        """Return the columns that had missing values in `fit`."""
        if self._incomplete is not None:
            return self._incomplete
        table = self._base.table
        filled = (name for name in table.names if self.encoder_.field(name).kind in FILLED_KINDS)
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
        cases = encoder.read(with_missing(X, self.missing_values))
        flags = [
            cases[name].missing() if name in cases else np.ones(len(cases), bool)
            for name in indicated
        ]
        if isinstance(result, np.ndarray):
            return np.column_stack([result, *flags])
        named = dict(zip(self.get_feature_names_out()[self.n_features_in_ :], flags, strict=True))
        return with_columns(result, named)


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
