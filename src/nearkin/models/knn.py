"""The plain estimators, which use the distance, the k and the weights that they are given."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from sklearn.utils import Tags

from nearkin._utils.typing import ColumnLike, TableLike
from nearkin.core.aggregation import VoteAggregator
from nearkin.core.checks import TargetReader
from nearkin.core.constraints import ColumnNames, Limits
from nearkin.core.training_rows import Metric
from nearkin.core.weighting import Kernel
from nearkin.models.base import NeighbourModel
from nearkin.models.fitting import adopt, fit_source
from nearkin.models.predictors import Classifier, Regressor
from nearkin.table.specs import ColumnsArgument, ScaleArgument

if TYPE_CHECKING:
    from nearkin.cluster.connection import Client


class NearestNeighbors(NeighbourModel):
    """Find the exact nearest neighbours in an array, a sparse matrix or a raw table.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k.
    metric : str or callable, default="minkowski"
        Any of scikit-learn's names, ``"gower"``, ``"geographic"``, or a function of two rows.
        ``"tangent"`` and ``"distortion"``, for images of ``metric_params={"shape": (28, 28)}``,
        and the classifier's ``"dann"`` do not search every row: they re-rank an exact shortlist.
    p : float, default=2
        The Minkowski power: 1 is Manhattan and 2 is Euclidean. Any number above 0.
    metric_params : dict, optional
        Further arguments of the distance.
    algorithm : str, default="auto"
        The index. It changes the time, never the answer; ``algorithm_`` says what was chosen.
    scale : str, dict or None, default=None
        How numeric columns are scaled, as in `TableEncoder`. ``"auto"`` is z-scores for the
        Minkowski family on dense input. None gives scikit-learn's answers.
    columns : dict, optional
        Overrules what is made of a column, as in ``{"zip": "category", "area": {"weight": 2}}``.
    device : {"cpu", "cuda"}, default="cpu"
        Where to search. A GPU gives the same answers, and needs the extra ``gpu``.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all.
    radius : float, default=1.0
        The default for `radius_neighbors`.
    leaf_size : int, default=30
        Accepted so that scikit-learn's scripts run; the trees choose their own.
    match : column or list of columns, optional
        A neighbour must have the query's value in these.
    before : column, list of columns or dict, optional
        A neighbour must have a strictly earlier value. ``{"t": 6}`` asks for at least 6 earlier,
        and ``{"sold": "7 days"}`` does so for dates.
    exclude_same : column or list of columns, optional
        A neighbour must have a value other than the query's.
    within : dict, optional
        How far a neighbour may be: ``{"sold": "12 months", "area": "20%", "where": "1 km"}``.

    Attributes
    ----------
    encoder_ : TableEncoder
        What was made of each column; see ``encoder_.summary()``.
    effective_metric_ : str
        The name of the distance in use.
    algorithm_ : str
        Which index the search has chosen, and why.
    n_samples_fit_, n_features_in_ : int
        The numbers of rows and columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if they had any.
    metadata_ : dict
        Plain values of your own, which `save` keeps.

    See Also
    --------
    KNNClassifier, KNNRegressor : Predict from the neighbours.

    Notes
    -----
    A table is a pandas, Polars or Arrow frame, a NumPy array, a SciPy sparse matrix, a dict of
    columns or a list of rows. It may hold numbers, categories, dates and missing values.

    Fitted on a Dask frame or array, the estimator keeps its rows on the cluster's workers.

    Examples
    --------
    >>> search = NearestNeighbors(2).fit([[0], [3], [10]])
    >>> search.kneighbors([[4]])
    (array([[1., 4.]]), array([[1, 0]]))
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: Metric = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: ScaleArgument = None,
        columns: ColumnsArgument = None,
        n_jobs: int | None = -1,
        device: str = "cpu",
        radius: float = 1.0,
        leaf_size: int = 30,
        match: ColumnNames = None,
        before: ColumnNames | Limits = None,
        exclude_same: ColumnNames = None,
        within: Limits = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.scale = scale
        self.columns = columns
        self.n_jobs = n_jobs
        self.device = device
        self.radius = radius
        self.leaf_size = leaf_size
        self.match = match
        self.before = before
        self.exclude_same = exclude_same
        self.within = within

    def fit(self, X: TableLike, y: object = None, *, client: "Client" = None) -> Self:
        """Learn the columns of a table, and keep a copy of its rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : ignored
        client : distributed.Client, optional
            The cluster that is to hold a Dask table. By default, the current one.

        Returns
        -------
        self

        See Also
        --------
        add_rows : Add rows without learning the columns again.
        """
        self.training_set_ = fit_source(self, X, client=client)[0]
        return self

    def add_rows(self, X: TableLike) -> Self:
        """Put more rows after the training rows. Column kinds and scales stay as fitted.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        self

        See Also
        --------
        remove_rows : Take rows out.
        fit : Learn the columns again.
        """
        return self._add_rows(X)

    def __sklearn_tags__(self) -> Tags:
        return _plain_tags(self, super().__sklearn_tags__())


class KNNClassifier(Classifier):
    """Predict a class by a vote of the nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k. Rows that tie with the k-th share what is left of k equally.
    metric : str or callable, default="minkowski"
        Any of scikit-learn's names, ``"gower"``, ``"geographic"``, or a function of two rows.
        ``"tangent"`` and ``"distortion"``, for images of ``metric_params={"shape": (28, 28)}``,
        and the classifier's ``"dann"`` do not search every row: they re-rank an exact shortlist.
    p : float, default=2
        The Minkowski power: 1 is Manhattan and 2 is Euclidean. Any number above 0.
    metric_params : dict, optional
        Further arguments of the distance.
    algorithm : str, default="auto"
        The index. It changes the time, never the answer; ``algorithm_`` says what was chosen.
    scale : str, dict or None, default="auto"
        How numeric columns are scaled, as in `TableEncoder`. ``"auto"`` is z-scores for the
        Minkowski family on dense input. None gives scikit-learn's answers.
    columns : dict, optional
        Overrules what is made of a column, as in ``{"zip": "category", "area": {"weight": 2}}``.
    device : {"cpu", "cuda"}, default="cpu"
        Where to search. A GPU gives the same answers, and needs the extra ``gpu``.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all.
    weights : str or callable, default="uniform"
        How a neighbour's weight falls with its distance: ``"uniform"``, ``"distance"`` (1/d),
        ``"triangular"``, ``"epanechnikov"``, ``"biweight"``, ``"triweight"``, ``"cosine"``,
        ``"inverse"``, ``"gaussian"``, ``"steep"``, ``"rank"``, ``"optimal"``, or a function from
        (n_queries, k) distances to weights.
    class_weight : "balanced" or dict, optional
        Multiplies each class's votes. ``"balanced"`` gives every class the same total.
    tie_break : {"lowest", "nearest"}, default="lowest"
        A tied vote goes to the first class, or to the tied class with the nearest row.
    classes : list, optional
        The classes, in the order that settles ties and is displayed. By default, those of ``y``,
        sorted.
    positive : label, optional
        The class that scores treat as the event. By default the second of two.
    leaf_size : int, default=30
        Accepted so that scikit-learn's scripts run; the trees choose their own.
    match : column or list of columns, optional
        A neighbour must have the query's value in these.
    before : column, list of columns or dict, optional
        A neighbour must have a strictly earlier value. ``{"t": 6}`` asks for at least 6 earlier,
        and ``{"sold": "7 days"}`` does so for dates.
    exclude_same : column or list of columns, optional
        A neighbour must have a value other than the query's.
    within : dict, optional
        How far a neighbour may be: ``{"sold": "12 months", "area": "20%", "where": "1 km"}``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted, which is the order of the columns of `predict_proba`.
    class_order_ : ndarray of shape (n_classes,)
        The classes in the order that settles ties.
    positive_ : label or None
        The class that scores treat as the event.
    target_names_ : tuple of str
        The names of the target's columns, if it had any.
    encoder_ : TableEncoder
        What was made of each column; see ``encoder_.summary()``.
    effective_metric_ : str
        The name of the distance in use.
    algorithm_ : str
        Which index the search has chosen, and why.
    n_samples_fit_, n_features_in_ : int
        The numbers of rows and columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if they had any.
    metadata_ : dict
        Plain values of your own, which `save` keeps.

    See Also
    --------
    AutoKNNClassifier : Learns the distance, k and the weights.
    KNNSearchCV : Tunes this estimator.
    KNNRegressor : Predicts values.

    Notes
    -----
    A table is a pandas, Polars or Arrow frame, a NumPy array, a SciPy sparse matrix, a dict of
    columns or a list of rows. It may hold numbers, categories, dates and missing values.

    Fitted on a Dask frame or array, the estimator keeps its rows on the cluster's workers.

    Examples
    --------
    >>> model = KNNClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5]]).tolist()
    ['a']
    >>> model.predict_proba([[0.5]]).round(2)
    array([[0.67, 0.33]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: Metric = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: ScaleArgument = "auto",
        columns: ColumnsArgument = None,
        n_jobs: int | None = -1,
        device: str = "cpu",
        weights: Kernel = "uniform",
        class_weight: str | Mapping[Any, float] | None = None,
        tie_break: str = "lowest",
        classes: ColumnLike | None = None,
        positive: object = None,
        leaf_size: int = 30,
        match: ColumnNames = None,
        before: ColumnNames | Limits = None,
        exclude_same: ColumnNames = None,
        within: Limits = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.scale = scale
        self.columns = columns
        self.n_jobs = n_jobs
        self.device = device
        self.weights = weights
        self.class_weight = class_weight
        self.tie_break = tie_break
        self.classes = classes
        self.positive = positive
        self.leaf_size = leaf_size
        self.match = match
        self.before = before
        self.exclude_same = exclude_same
        self.within = within

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        *,
        client: "Client" = None,
    ) -> Self:
        """Learn the columns of a table, and keep a copy of its rows and their classes.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The classes.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's weight. A row of weight 0 is never a neighbour.
        client : distributed.Client, optional
            The cluster that is to hold a Dask table. By default, the current one.

        Returns
        -------
        self

        See Also
        --------
        add_rows : Add rows without learning the columns again.
        """
        reader = TargetReader(True, self.classes)
        source, targets = fit_source(self, X, y, sample_weight, reader, client)
        assert targets is not None
        vote = targets.aggregator
        assert isinstance(vote, VoteAggregator)
        vote = VoteAggregator.of(self, vote.labels, vote.classes, row_weights=vote.row_weights)
        adopt(self, source, vote)
        self.target_names_ = targets.names
        return self

    def add_rows(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None
    ) -> Self:
        """Put more rows after the training rows. Column kinds and scales stay as fitted.

        The rows may bring new categories and classes. Balanced class weights follow the counts.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The classes.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's weight. A row of weight 0 is never a neighbour.

        Returns
        -------
        self

        See Also
        --------
        remove_rows : Take rows out.
        fit : Learn the columns again.
        """
        return self._add_rows(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        return _plain_tags(self, super().__sklearn_tags__())


class KNNRegressor(Regressor):
    """Predict values as the weighted mean of the nearest training rows' targets.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours, k. Rows that tie with the k-th share what is left of k equally.
    metric : str or callable, default="minkowski"
        Any of scikit-learn's names, ``"gower"``, ``"geographic"``, or a function of two rows.
        ``"tangent"`` and ``"distortion"``, for images of ``metric_params={"shape": (28, 28)}``,
        and the classifier's ``"dann"`` do not search every row: they re-rank an exact shortlist.
    p : float, default=2
        The Minkowski power: 1 is Manhattan and 2 is Euclidean. Any number above 0.
    metric_params : dict, optional
        Further arguments of the distance.
    algorithm : str, default="auto"
        The index. It changes the time, never the answer; ``algorithm_`` says what was chosen.
    scale : str, dict or None, default="auto"
        How numeric columns are scaled, as in `TableEncoder`. ``"auto"`` is z-scores for the
        Minkowski family on dense input. None gives scikit-learn's answers.
    columns : dict, optional
        Overrules what is made of a column, as in ``{"zip": "category", "area": {"weight": 2}}``.
    device : {"cpu", "cuda"}, default="cpu"
        Where to search. A GPU gives the same answers, and needs the extra ``gpu``.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all.
    weights : str or callable, default="uniform"
        How a neighbour's weight falls with its distance: ``"uniform"``, ``"distance"`` (1/d),
        ``"triangular"``, ``"epanechnikov"``, ``"biweight"``, ``"triweight"``, ``"cosine"``,
        ``"inverse"``, ``"gaussian"``, ``"steep"``, ``"rank"``, ``"optimal"``, or a function from
        (n_queries, k) distances to weights.
    leaf_size : int, default=30
        Accepted so that scikit-learn's scripts run; the trees choose their own.
    match : column or list of columns, optional
        A neighbour must have the query's value in these.
    before : column, list of columns or dict, optional
        A neighbour must have a strictly earlier value. ``{"t": 6}`` asks for at least 6 earlier,
        and ``{"sold": "7 days"}`` does so for dates.
    exclude_same : column or list of columns, optional
        A neighbour must have a value other than the query's.
    within : dict, optional
        How far a neighbour may be: ``{"sold": "12 months", "area": "20%", "where": "1 km"}``.

    Attributes
    ----------
    target_names_ : tuple of str
        The names of the target's columns, if it had any.
    encoder_ : TableEncoder
        What was made of each column; see ``encoder_.summary()``.
    effective_metric_ : str
        The name of the distance in use.
    algorithm_ : str
        Which index the search has chosen, and why.
    n_samples_fit_, n_features_in_ : int
        The numbers of rows and columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if they had any.
    metadata_ : dict
        Plain values of your own, which `save` keeps.

    See Also
    --------
    AutoKNNRegressor : Learns the distance, k and the weights, and adjusts each neighbour.
    KNNSearchCV : Tunes this estimator.
    KNNClassifier : Predicts classes.

    Notes
    -----
    A table is a pandas, Polars or Arrow frame, a NumPy array, a SciPy sparse matrix, a dict of
    columns or a list of rows. It may hold numbers, categories, dates and missing values.

    Fitted on a Dask frame or array, the estimator keeps its rows on the cluster's workers.

    Examples
    --------
    >>> homes = {"area": [70, 80, 150], "street": ["Elm", "Elm", "Oak"]}
    >>> model = KNNRegressor(2).fit(homes, [200, 220, 400])
    >>> model.predict({"area": [90], "street": ["Elm"]})
    array([210.])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: Metric = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        scale: ScaleArgument = "auto",
        columns: ColumnsArgument = None,
        n_jobs: int | None = -1,
        device: str = "cpu",
        weights: Kernel = "uniform",
        leaf_size: int = 30,
        match: ColumnNames = None,
        before: ColumnNames | Limits = None,
        exclude_same: ColumnNames = None,
        within: Limits = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.scale = scale
        self.columns = columns
        self.n_jobs = n_jobs
        self.device = device
        self.weights = weights
        self.leaf_size = leaf_size
        self.match = match
        self.before = before
        self.exclude_same = exclude_same
        self.within = within

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        *,
        client: "Client" = None,
    ) -> Self:
        """Learn the columns of a table, and keep a copy of its rows and their targets.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The values.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's weight. A row of weight 0 is never a neighbour.
        client : distributed.Client, optional
            The cluster that is to hold a Dask table. By default, the current one.

        Returns
        -------
        self

        See Also
        --------
        add_rows : Add rows without learning the columns again.
        """
        source, targets = fit_source(self, X, y, sample_weight, TargetReader(False), client)
        assert targets is not None
        adopt(self, source, targets.aggregator)
        self.target_names_, self._flat = targets.names, targets.flat
        return self

    def add_rows(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None
    ) -> Self:
        """Put more rows after the training rows. Column kinds and scales stay as fitted.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The values.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's weight. A row of weight 0 is never a neighbour.

        Returns
        -------
        self

        See Also
        --------
        remove_rows : Take rows out.
        fit : Learn the columns again.
        """
        return self._add_rows(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = _plain_tags(self, super().__sklearn_tags__())
        tags.target_tags.multi_output = True
        return tags


def _plain_tags(model: NearestNeighbors | KNNClassifier | KNNRegressor, tags: Tags) -> Tags:
    tags.input_tags.sparse = True
    tags.input_tags.pairwise = model.metric == "precomputed"
    return tags
