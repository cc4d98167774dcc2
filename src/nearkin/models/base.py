"""`NeighbourModel`, the base of every estimator: find neighbours, explain, be saved."""

import os
from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from nearkin._utils.typing import ColumnLike, Floats, Ints, TableLike
from nearkin.core.aggregation import Aggregator
from nearkin.core.checks import check_some_weight
from nearkin.core.filters import Among, Within
from nearkin.core.fitted import FittedModel
from nearkin.core.radius import lists_within, rows_within
from nearkin.core.source import NeighborSource
from nearkin.core.training_set import TrainingSet, in_memory
from nearkin.explain.builder import explain
from nearkin.explain.overrides import Choice
from nearkin.explain.request import ExplanationRequest
from nearkin.models.graphs import Graph, check_mode, neighbour_graph
from nearkin.models.persistence.saving import Saved, pack, unpack
from nearkin.models.updating import (
    UPDATING,
    identifiers_of,
    rows_to_remove,
    with_targets,
    without_targets,
)
from nearkin.search import Progress, Visit
from nearkin.table import Table, TableEncoder
from nearkin.table.frames import is_dask

if TYPE_CHECKING:
    from nearkin.explain import Explanation

_FOR_NEARKIN = {"aggregator_", "each", "from_state", "snapshot", "state", "training_set_"}
"""Names that other packages of nearkin use, and that users need not see."""


class NeighbourModel(Saved, BaseEstimator):  # type: ignore[misc]
    """An estimator whose `fit` sets ``training_set_``. Its methods ask a `snapshot` of that."""

    training_set_: NeighborSource
    n_jobs: int | None
    _excludes_entities = False

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in _FOR_NEARKIN]

    def __sklearn_is_fitted__(self) -> bool:
        return "training_set_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    @property
    def _k(self) -> int:
        """The number of neighbours that an answer uses."""
        return self.n_neighbors  # type: ignore[no-any-return]

    @property
    def _base(self) -> NeighborSource:
        """``training_set_``, or scikit-learn's error if there is none yet."""
        try:
            return self.training_set_
        except AttributeError:
            name = type(self).__name__
            raise NotFittedError(f"This {name} is not fitted yet. Call `fit` first.") from None

    def snapshot(self) -> FittedModel:
        """Return the fitted state with the present parameters. For nearkin's own use."""
        return FittedModel(self._base, None, self._k, self.n_jobs, self._excludes_entities)

    def _filtered(self, model: FittedModel, among: Among, within: Within) -> FittedModel:
        """Return a snapshot under a question's filters, which may name a target too."""
        return model.filtered(among, within, getattr(self, "target_names_", ()))

    @property
    def encoder_(self) -> TableEncoder:
        """What was made of each column; see ``encoder_.summary()``."""
        return self._base.encoder

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return self.encoder_.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns seen in `fit`, if they had any."""
        return self.encoder_.feature_names_in_

    @property
    def n_samples_fit_(self) -> int:
        """The number of training rows."""
        return self._base.n_rows

    @property
    def effective_metric_(self) -> str:
        """The name of the distance in use."""
        return self._base.metric

    @property
    def algorithm_(self) -> str:
        """Which index the search has chosen, and why."""
        return self._base.choice

    @property
    def metadata_(self) -> dict[str, Any]:
        """Plain values of the caller's own, which `save` keeps and `fit` forgets."""
        return self._base.metadata

    @metadata_.setter
    def metadata_(self, values: dict[str, Any]) -> None:
        self._base.metadata = values

    def own_rows(self, X: TableLike) -> Ints:
        """Find which training row, if any, each row of a table is.

        That is the row with the same identifier and values. Without an identifier, equal values
        count only when most of ``X`` is training rows.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
            The number of the training row, or -1. Pass it as ``leave_out``, so that no row is its
            own neighbour.

        See Also
        --------
        excluding_entities : Leave out every row that has the query's identifier.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> search = NearestNeighbors(1).fit([[0], [3], [10]])
        >>> search.own_rows([[10], [4], [0]])
        array([ 2, -1,  0])
        """
        source = self._base
        own = source.own_rows(X)
        if source.encoder.counters_:
            own = np.where(own < 0, source.rows_by_counter(X), own)
        return own

    def excluding_entities(self) -> Self:
        """Return a copy that leaves out the training rows that carry a query's identifier.

        Auto models always do. ``encoder_.entities_`` lists the identifiers that count.

        Returns
        -------
        estimator
            A copy that shares the fitted rows.

        See Also
        --------
        entity_rows : Count the rows that are left out.
        """
        model = copy(self)
        model._excludes_entities = True
        return model

    def entity_rows(self, X: TableLike) -> Ints:
        """Count the training rows that share an identifier with each row of a table.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, len(encoder_.entities_))

        See Also
        --------
        excluding_entities : Leave those rows out of the answers.
        """
        return self._base.entity_rows(self.encoder_.entity_keys(Table.of(X), "nearkin"))

    def remove_rows(self, rows: object = (), *, identifiers: object = ()) -> Self:
        """Take out some training rows. The numbers of the others close up, in the same order.

        Column kinds and scales stay as fitted, and so does all that an Auto model has learned.
        The next saved file or pickle does not hold the rows. Other threads may query meanwhile.

        Parameters
        ----------
        rows : int, list of int or boolean mask, optional
            Training row numbers, as `kneighbors` gives them. Text is taken for an identifier.
        identifiers : value, list of values or dict, optional
            Every row that carries one of these goes. Where there are several identifier columns,
            name the one that is meant: ``{"parcel": [17, 18]}``.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a row is unknown, or if none would be left. Nothing is then changed.

        See Also
        --------
        explain : Strike out rows for one question, with ``without``.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> search = NearestNeighbors(1).fit([[0], [3], [10]])
        >>> search.remove_rows([1]).kneighbors([[4], [9]])
        (array([[4.],
               [1.]]), array([[0],
               [1]]))
        """
        with UPDATING:
            source, aggregator = self._base, vars(self).get("aggregator_")
            removed = rows_to_remove(source, rows, identifiers)
            if len(removed) == source.n_rows:
                raise ValueError("That would remove the last training row, and a model needs one.")
            if len(removed):
                source = self._source_without(removed)
                self._replace_rows(
                    source, aggregator and without_targets(aggregator, removed, self)
                )
        return self

    def _source_without(self, rows: Ints) -> NeighborSource:
        """Return the source without some distinct, rising rows."""
        return self._base.without(rows)

    def _add_rows(
        self, X: TableLike, y: ColumnLike = (), sample_weight: ColumnLike | None = None
    ) -> Self:
        """Do the work of ``add_rows``, whose arguments differ from one estimator to the next."""
        with UPDATING:
            source, aggregator = self._base.extended(X), vars(self).get("aggregator_")
            if aggregator is not None:
                n_added, order = source.n_rows - self._base.n_rows, getattr(self, "classes", None)
                aggregator = with_targets(
                    aggregator, y, sample_weight, n_added, order, self.target_names_
                )
            self._replace_rows(source, aggregator)
        return self

    def _replace_rows(self, source: NeighborSource, aggregator: Aggregator | None) -> None:
        """Adopt other rows and their targets, or raise and change nothing."""
        if aggregator is None:
            self.training_set_ = source
            return
        check_some_weight(aggregator)
        source.learn(aggregator)
        # One update, so that a query on another thread never pairs new rows with old targets.
        self.__dict__.update(training_set_=source, aggregator_=aggregator)

    def each(
        self,
        X: TableLike | None,
        visit: Visit,
        k: int | None = None,
        *,
        beyond: bool = False,
        leave_out: ColumnLike | None = None,
        progress: Progress = None,
    ) -> None:
        """Call ``visit(positions, neighbours)`` on blocks of rows of ``X``, from several threads.

        For nearkin's own use. The training rows must be in memory, where ``visit`` can read them.
        """
        model = self.snapshot()
        request = model.request(X, leave_out, k, progress)._replace(next_distance=beyond)
        in_memory(model.source).search_blocks(request, visit)

    def kneighbors(
        self,
        X: TableLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        leave_out: ColumnLike | None = None,
        among: Among = None,
        within: Within = None,
        identifiers: bool | str = False,
    ) -> tuple[Floats, Ints] | Ints:
        """Find the nearest training rows to each row of a table.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), optional
            By default the training rows, each without itself. A Dask table gets Dask arrays.
        n_neighbors : int, optional
            By default the model's own.
        return_distance : bool, default=True
            Whether to return the distances as well as the rows.
        leave_out : array-like of shape (n_queries,), optional
            For each query, a training row that may not be its neighbour, or -1; see `own_rows`.
        among, within : optional
            Filters on the training rows, for this call alone; see `explain`.
        identifiers : bool or str, default=False
            Whether to give each row's identifier in place of its number, in an array of objects
            with None where there is no row. A name chooses among several identifier columns.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            In rising order. Only if ``return_distance`` is true.
        rows : ndarray of shape (n_queries, n_neighbors)
            Training row numbers; among ties the lowest comes first. Where too few rows are
            eligible, the rest is infinity and the number of training rows, and a notice says so.

        See Also
        --------
        radius_neighbors : All the rows within a distance.
        explain : The neighbours with their values, and why each is near.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> NearestNeighbors(2).fit([[0], [3], [10]]).kneighbors([[4]])
        (array([[1., 4.]]), array([[1, 0]]))
        """
        if X is not None and is_dask(X):
            from nearkin.cluster.queries import kneighbors_lazily

            refuse_beside_dask(leave_out=leave_out, among=among, within=within)
            refuse_beside_dask(identifiers=identifiers or None)
            distances, rows = kneighbors_lazily(self.snapshot(), X, n_neighbors)
        else:
            model = self._filtered(self.snapshot(), among, within)
            distances, rows = model.kneighbors(X, n_neighbors, leave_out)
            if identifiers:
                rows = identifiers_of(model.source, rows, identifiers)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: TableLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Graph:
        """Return the nearest training rows to each row of a table as a sparse matrix.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), optional
            By default the training rows, each without itself.
        n_neighbors : int, optional
            By default the model's own.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether a neighbour is marked by 1 or by its distance.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)

        See Also
        --------
        kneighbors : The same as two arrays.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> NearestNeighbors(2).fit([[0], [3], [10]]).kneighbors_graph([[4]]).toarray()
        array([[1., 1., 0.]])
        """
        check_mode(mode)
        model = self.snapshot()
        distances, rows = model.kneighbors(X, n_neighbors)
        filled = rows < model.source.n_rows
        return neighbour_graph(
            distances[filled], rows[filled], filled.sum(1), model.source.n_rows, mode
        )

    def radius_neighbors(
        self,
        X: TableLike | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[NDArray[np.object_], NDArray[np.object_]] | NDArray[np.object_]:
        """Find the training rows no farther than a radius from each row of a table.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), optional
            By default the training rows, each without itself.
        radius : float, optional
            In the units of the distance, after scaling. `NearestNeighbors` has a default.
        return_distance : bool, default=True
            Whether to return the distances as well as the rows.
        sort_results : bool, default=False
            Accepted for scikit-learn's sake. The nearest row always comes first.

        Returns
        -------
        distances : object ndarray of shape (n_queries,)
            One array per query, which may be empty. Only if ``return_distance`` is true.
        rows : object ndarray of shape (n_queries,)
            One array of training row numbers per query.

        See Also
        --------
        kneighbors : A fixed number of rows.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> distances, rows = NearestNeighbors().fit([[0], [3], [10]]).radius_neighbors([[4]], 5)
        >>> distances[0], rows[0]
        (array([1., 4.]), array([1, 0]))
        """
        radius = getattr(self, "radius", None) if radius is None else radius
        return lists_within(self.snapshot(), X, radius, return_distance)

    def radius_neighbors_graph(
        self,
        X: TableLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Graph:
        """Return the training rows within a radius of each row of a table as a sparse matrix.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), optional
            By default the training rows, each without itself.
        radius : float, optional
            In the units of the distance, after scaling. `NearestNeighbors` has a default.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether a neighbour is marked by 1 or by its distance.
        sort_results : bool, default=False
            Accepted for scikit-learn's sake. The nearest row always comes first.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)

        See Also
        --------
        radius_neighbors : The same as arrays.

        Examples
        --------
        >>> from nearkin import NearestNeighbors
        >>> search = NearestNeighbors().fit([[0], [3], [10]])
        >>> search.radius_neighbors_graph([[4]], 5, mode="distance").toarray()
        array([[4., 1., 0.]])
        """
        check_mode(mode)
        model = self.snapshot()
        radius = getattr(self, "radius", None) if radius is None else radius
        return neighbour_graph(*rows_within(model, X, radius), model.source.n_rows, mode)

    def explain(
        self,
        X: TableLike,
        *,
        top: int | None = 10,
        leave_out: ColumnLike | None = None,
        without: object = (),
        include: object = (),
        weights: Mapping[Any, float | str] | None = None,
        n_neighbors: int | None = None,
        among: Among = None,
        within: Within = None,
        max_gross: float | str | None = None,
        one_per_entity: bool | None = None,
        rates: Mapping[Any, object] | None = None,
    ) -> "Explanation":
        """Show the training rows behind the answer for each row of a table, and why each is near.

        The arguments from ``without`` on override the model for this question, with no refit. The
        explanation lists them as the user's, and its lines still add up to its answer.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        top : int or None, default=10
            The most rows to list per query, nearest first; one more line stands for the rest.
        leave_out : array-like of shape (n_queries,), optional
            For each query, a training row that may not be its neighbour, or -1; see `own_rows`.
        without : identifier or list of identifiers, optional
            Comparables to strike out; row numbers if the table has no identifier. The next
            nearest rows are used instead. ``"row:7"`` always names training row 7.
        include : identifier or list of identifiers, optional
            Comparables to force in, whatever their distance, the filters and the constraints. Each
            replaces the farthest of the others, and gets at least the weight of a typical one.
        weights : dict, optional
            From an identifier to its share of the weight, such as 0.4 or ``"40%"``, which also
            forces it in. The other comparables share the rest.
        n_neighbors : int, optional
            The number of comparables, counting the forced ones. By default the model's k.
        among : dict, str, list of str or bool array of shape (n_samples_fit_,), optional
            Use only the training rows that pass: ``{"terms": "Normal", "beds": [3, 4]}``,
            ``{"sold": ">=2024-06-01"}``, ``"terms!=Family"`` or ``"area=1200..1600"``.
        within : dict or str, optional
            How far a comparable may be from the case, as in the estimators' ``within``. A bare
            ``"1 km"`` or ``"6 months"`` is for the model's only place or date.
        max_gross : float or str, optional
            Use only rows whose gross adjustment is at most this share of their target, such as
            0.25 or ``"25%"``. It needs an `AutoKNNRegressor`.
        one_per_entity : bool, optional
            Whether only the nearest row of each entity, such as a house that was sold twice, may
            be a comparable. An Auto model has a parameter for the default. For a plain one it is
            so only with ``include``, ``weights``, ``n_neighbors`` or ``max_gross``.
        rates : dict, optional
            Your own adjustments for an Auto model, such as ``{"area": 45}``; see ``with_rates``.

        Returns
        -------
        Explanation
            Print it, or call its ``to_frame`` or ``to_json``.

        Raises
        ------
        ValueError
            If no training row has an identifier that is named, or the filters leave no row.

        See Also
        --------
        kneighbors : Only the row numbers and the distances.

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> model = KNNRegressor(2).fit({"area": [70, 80, 150]}, [200, 220, 400])
        >>> explanation = model.explain({"area": [90]})
        >>> explanation.rows, explanation.weights
        (array([1, 0]), array([0.5, 0.5]))
        >>> model.explain({"area": [90]}, weights={2: 0.25}).predictions
        array([265.])
        """
        estimator = copy(self)  # another thread may add or remove rows
        estimator = estimator.with_rates(rates) if rates else estimator
        usual = estimator
        if one_per_entity is False:
            estimator = estimator._with_every_row()
        elif one_per_entity is None and not getattr(self, "one_per_entity", True):
            one_per_entity = False
        model = estimator.snapshot()
        source = model.source
        choice = Choice.of(source, include, weights, n_neighbors, max_gross, one_per_entity)
        request = ExplanationRequest.of(model, X, top, leave_out).striking(source, without)
        request = request.controlled(choice, self._filtered(model, among, within).filters)
        return explain(estimator, request._replace(repeats=estimator is not usual))

    def _with_every_row(self) -> Self:
        """Return a copy in which an entity may be several neighbours; itself if it may already."""
        return self

    def with_rates(self, rates: Mapping[Any, object]) -> Self:
        """Refuse rates, as only an Auto model makes adjustments. For nearkin's own use."""
        raise ValueError("A plain k-NN makes no adjustments, so it takes no rates.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its training rows and its built index, to a file.

        The file appears whole or not at all, and holds no pickle. For a model in shards, the
        workers also write the folder ``path + ".shards"``.

        Parameters
        ----------
        path : str or path-like

        Raises
        ------
        TypeError
            If a parameter holds code, such as a distance function.

        See Also
        --------
        nearkin.load : Read it back.
        """
        if isinstance(self._base, TrainingSet):
            return Saved.save(copy(self), path)  # another thread may add or remove rows
        from nearkin.models.persistence.sharded import save_sharded

        return save_sharded(self._base, self.state(), path)

    def _state(self) -> dict[str, Any]:
        return {"training_set": self._base.state(), "metadata": pack(self.metadata_, "metadata_")}

    def _restore(self, state: dict[str, Any]) -> None:
        self.training_set_ = self._restore_training_set(state["training_set"])
        self.metadata_ = unpack(state["metadata"])

    def _restore_training_set(self, state: dict[str, Any]) -> TrainingSet:
        if "reranking" in state:
            from nearkin.core.reranking import RerankedTrainingSet  # has compiled kernels

            return RerankedTrainingSet.from_state(state)
        return TrainingSet.from_state(state)


def refuse_beside_dask(**arguments: object) -> None:
    """Refuse those of these arguments that were given, as the queries are a Dask table."""
    for name, value in arguments.items():
        if value is not None:
            raise TypeError(f"{name} needs the queries in memory. Pass X.compute().")
