"""The methods and the fitted attributes that the two Auto estimators share."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, cast

from nearkin._utils.errors import check_count
from nearkin._utils.parallel import count_threads, one_blas_thread, spare_threads
from nearkin._utils.progress import ProgressCallback
from nearkin._utils.stored import State
from nearkin._utils.typing import ColumnLike, Frame, Ints, Seed, TableLike
from nearkin.auto.calibration import check_coverage
from nearkin.auto.entity_training_set import EntityTrainingSet
from nearkin.auto.fit import FitResult
from nearkin.auto.head import Assessment, AutoHead, assess_batch
from nearkin.auto.rate_estimation import estimate_rates
from nearkin.auto.rate_settings import RateReader, as_settings
from nearkin.auto.rates import Rates
from nearkin.auto.scoring import HeldOutRows
from nearkin.auto.table_fitting import TableFitter
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.auto.updating import (
    check_targets,
    forget_rows,
    is_refit_due,
    report_new_categories,
    report_refit,
)
from nearkin.core.aggregation import Aggregator
from nearkin.core.checks import Targets, check_some_weight
from nearkin.core.conformal import COVERAGE
from nearkin.core.filters import Among, Within
from nearkin.core.fitted import answer_batch
from nearkin.core.source import NeighborSource
from nearkin.core.splitters import CV
from nearkin.explain.reasons import explained_outputs, reasons_for_answers, reasons_frame
from nearkin.models.predictors import Predictor
from nearkin.search import Progress
from nearkin.selection.curve import Curve
from nearkin.selection.later import later_source
from nearkin.selection.predictions import Predictions
from nearkin.table.frames import is_dask
from nearkin.table.specs import ColumnsArgument, without_adjustment_settings

if TYPE_CHECKING:
    from nearkin.cluster.connection import Client
    from nearkin.cluster.training_set import ShardedTrainingSet

_RATES_CHANGED = "Rates were changed after fitting. The score is from before that."


class AutoPredictor(Predictor):
    """A predictor that learns its own distance, hyperparameters and adjustments."""

    max_neighbors: int
    device: str
    columns: ColumnsArgument
    one_per_entity: bool
    cv: CV
    random_state: Seed
    _head: AutoHead
    _result: FitResult
    _excludes_entities = True

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        groups: ColumnLike | None = None,
        *,
        client: "Client" = None,
        progress: ProgressCallback | None = None,
    ) -> Self:
        """Learn the distance, k, the kernel and the adjustments, and index the rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A frame, an array or a dict of columns, as it is: with text, dates and missing values.
            Of a Dask table a sample is learned from, and all the rows are searched in shards.
        y : array-like of shape (n_samples,)
            The target.
        groups : array-like of shape (n_samples,), optional
            Rows of one group, such as one patient's visits, are never used to check each other.
        client : distributed.Client, optional
            The cluster for a Dask table. By default, the current one.
        progress : callable, optional
            Called as ``progress(done, total)`` after each step. An exception that it raises cancels
            the fit, and leaves the estimator as it was.

        Returns
        -------
        self

        Warns
        -----
        NearkinWarning
            If a column by itself all but gives the target away.

        See Also
        --------
        held_out_ : How well the fitted model predicts rows that it has not learned from.

        Examples
        --------
        >>> import numpy as np
        >>> from nearkin import AutoKNNRegressor
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> model = AutoKNNRegressor().fit(X[:, :2], 3 * X[:, 1] + X[:, 2])
        >>> list(model.column_weights_)
        ['x1', 'x0']
        """
        check_count("max_neighbors", self.max_neighbors)
        count_threads(self.n_jobs)
        fitter = TableFitter(self, self._make_aggregator, progress)
        with spare_threads(self.n_jobs):
            if client or is_dask(X):
                fitted = fitter.in_shards(X, y, groups, client)
            else:
                fitted = fitter.in_memory(X, y, groups)
        self._adopt(fitted.local, fitted.aggregator, fitted.source)
        self.target_names_ = fitted.target_names
        self._finish_fit()
        return self

    def _make_aggregator(self, targets: Targets) -> Aggregator:
        """Check the targets, and return their aggregator under the estimator's parameters."""
        raise NotImplementedError

    def _finish_fit(self) -> None:
        """Learn whatever a subclass chooses from the held-out rows."""

    @property
    def rates_(self) -> Rates:
        """What a difference in each column is worth, with its margin and range; see `Rates`.

        For classes it is the effect on the positive class, or else on the commonest.
        """
        model = self.snapshot()
        head = cast(AutoHead, model.head)
        [output] = explained_outputs(self, head.adjuster.totals.baseline()[None])
        with one_blas_thread():
            return estimate_rates(head, model.source, int(output))

    def reasons(self, X: TableLike, *, leave_out: ColumnLike | None = None) -> Frame:
        """Say how each column takes each case from the typical answer to its own.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
        leave_out : array-like of shape (n_queries,), optional
            For each query, a training row that may not be its neighbour, or -1; see `own_rows`.

        Returns
        -------
        DataFrame
            A row for each case: ``base``, a column for each of the model's, and ``similar_cases``,
            which is what the comparables add. A row adds up to the prediction, or to the
            probability of the positive class; if there is none, of the likeliest. A missing value
            adds 0. The frame is of the library that ``X`` is from, with its index if it has one.

        See Also
        --------
        rates_ : What each difference is worth.
        explain : The comparables too.

        Examples
        --------
        >>> import numpy as np
        >>> from nearkin import AutoKNNRegressor
        >>> area, age = np.random.default_rng(0).uniform(50, 150, (2, 300))
        >>> model = AutoKNNRegressor().fit({"area": area, "age": age}, 3 * area - age)
        >>> reasons = model.reasons({"area": [100, 110], "age": [100, 100]})
        >>> np.diff(reasons["area"]).round()
        array([30.])
        """
        model = self.snapshot()
        request = model.request(X, leave_out)
        values = model.finish(model.gather(answer_batch, request)).values
        reasons = reasons_for_answers(self, request.queries, values)
        return reasons_frame(reasons, self.encoder_.names_, X)

    def with_rates(self, rates: Mapping[Any, object]) -> Self:
        """Return a copy that makes some adjustments your way. Nothing is refitted or changed.

        The copy shares the rows and the index, finds the same comparables, and predicts as if the
        rates had been in ``columns``. Its score and its intervals' calibration are still this
        model's; fit with the rates to measure them.

        Parameters
        ----------
        rates : dict
            By column: an amount for each unit, such as ``45``; a text such as ``"0.5%/month"``;
            ``"up"`` or ``"down"`` for a direction; or ``"off"``.

        Returns
        -------
        estimator

        Raises
        ------
        ValueError
            If a column is unknown, or a rate's unit does not suit its column.

        See Also
        --------
        rates_ : What each difference is worth now.

        Examples
        --------
        >>> import numpy as np
        >>> from nearkin import AutoKNNRegressor
        >>> area, age = np.random.default_rng(0).uniform(50, 150, (2, 300))
        >>> model = AutoKNNRegressor().fit({"area": area, "age": age}, 3 * area - age)
        >>> model.with_rates({"area": 2.5}).rates_["area"].amount
        2.5
        """
        result, encoder, source = self._fit_result, self.encoder_, self.training_set_
        if not isinstance(rates, Mapping):
            raise TypeError(f"rates must be a dict such as {{'area': 45}}, not {rates!r}.")
        settings = {encoder.field(key).name: as_settings(rate) for key, rate in rates.items()}
        given = RateReader.of(self, encoder, source.as_queries(), self.aggregator_).read(settings)
        changed = copy(self)
        if not given:
            return changed
        replaced = {rate.name for rate in result.parameters.user_rates if not rate.direction}
        for rate in given:
            if rate.direction and rate.name in replaced:
                raise ValueError(
                    f"This model has no learned rate for {rate.name!r} to give a direction to, as "
                    "it was replaced. Start from a model that has one."
                )
        notes = dict.fromkeys([*result.notes, _RATES_CHANGED])
        result = result._replace(
            parameters=result.parameters.with_user_rates(given), notes=tuple(notes)
        )
        local = cast(EmbeddedTrainingSet, self._head.adjuster.rows).with_curves(result)
        shards = None
        if not isinstance(source, EmbeddedTrainingSet):
            shards = copy(cast("ShardedTrainingSet", source))
            shards.local = local
        changed._adopt(local, self.aggregator_, shards)
        columns = {encoder.field(key).name: old for key, old in (self.columns or {}).items()}
        for name, new in settings.items():
            columns[name] = without_adjustment_settings(columns.get(name, {})) | dict(new)
        changed.columns = columns
        return changed

    def _adopt(
        self,
        rows: EmbeddedTrainingSet,
        aggregator: Aggregator,
        source: NeighborSource | None = None,
    ) -> None:
        """Make the `AutoHead` for these rows and targets, and set the fitted attributes.

        ``source`` is what is searched in place of ``rows``, if the model is in shards.
        """
        result = rows.fit_result
        aggregator = aggregator.weighted(result.parameters.hyperparameters.kernel)
        rows.learn(aggregator)
        head = AutoHead(result.parameters, result.calibrator, rows, aggregator, rows.basis_names)
        # One update, so that a query on another thread never pairs new rows with an old head.
        self.__dict__.update(
            _head=head, _result=result, training_set_=source or rows, aggregator_=aggregator
        )

    def add_rows(self, X: TableLike, y: ColumnLike) -> Self:
        """Put more rows after the training rows, and keep all that was learned.

        The rows are embedded and adjusted like the others. A category that the model has not seen
        counts as a missing value.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The target. A new class is refused.

        Returns
        -------
        self

        Warns
        -----
        NearkinWarning
            If the rows bring new categories, or `refit_due_` is true.

        See Also
        --------
        remove_rows : Take rows out.
        fit : Learn from all the rows.

        Examples
        --------
        >>> import numpy as np
        >>> from nearkin import AutoKNNRegressor
        >>> X = np.random.default_rng(0).normal(size=(210, 2))
        >>> model = AutoKNNRegressor().fit(X[:200], X[:200, 0]).add_rows(X[200:], X[200:, 0])
        >>> model.n_samples_fit_, model.refit_due_
        (210, False)
        """
        return self._add_rows(X, y)

    def _source_without(self, rows: Ints) -> NeighborSource:
        source = cast(EmbeddedTrainingSet, super()._source_without(rows))
        source.fit_result = forget_rows(source.fit_result, rows, self.aggregator_)
        return source

    def _replace_rows(self, source: NeighborSource, aggregator: Aggregator | None) -> None:
        assert isinstance(source, EmbeddedTrainingSet)
        assert aggregator is not None
        check_targets(source, self.aggregator_, aggregator)
        check_some_weight(aggregator)
        report_new_categories(source, self._base.n_rows)
        report_refit(source)
        self._adopt(source, aggregator)

    @property
    def refit_due_(self) -> bool:
        """Whether the rows added and removed come to a quarter of those that `fit` was given."""
        rows = self._base
        return isinstance(rows, EmbeddedTrainingSet) and is_refit_due(rows)

    def _with_every_row(self) -> Self:
        if getattr(self._base, "one_per", None) is None:
            return self
        changed, source = copy(self), copy(cast(EntityTrainingSet, self._base))
        source.one_per, changed.training_set_ = None, source
        return changed

    def _prediction_head(self) -> AutoHead:
        return self._head

    @property
    def _fit_result(self) -> FitResult:
        self.snapshot()  # raises NotFittedError
        return self._result

    @property
    def _k(self) -> int:
        return min(self._result.parameters.hyperparameters.k, self._base.n_rows)

    @property
    def n_neighbors_(self) -> int:
        """The k that was chosen."""
        return self._fit_result.parameters.hyperparameters.k

    @property
    def settings_(self) -> dict[str, int | float | str]:
        """What was chosen: ``k``, ``kernel``, ``strength``, ``ridge``, ``smoothing`` and ``link``.

        ``strength`` is the share of the additive model's adjustments that is made. ``ridge`` is the
        penalty on local slopes, infinite for none. ``smoothing`` is how many neighbours the base
        rate of the classes counts as. ``link`` is ``"log"`` if adjustments are percentages.
        """
        parameters = self._fit_result.parameters
        return {**parameters.hyperparameters._asdict(), "link": parameters.gam.link}

    @property
    def tuning_(self) -> Curve | None:
        """The out-of-fold score for each k; None if the table could support no choice."""
        return self._fit_result.tuning

    @property
    def held_out_(self) -> Predictions:
        """The training rows as predicted out of fold; pass them to `evaluate`."""
        result, later = self._fit_result, None
        if result.latest_rows is not None and result.date is not None:
            columns = self.encoder_.column_map_
            source = later_source(columns.names[columns.column_of[result.date]])
            later = replace(self._as_predictions(result.latest_rows), source=source)
        return replace(
            self._as_predictions(result.held_out),
            source="held-out rows",
            folds=result.held_out.folds,
            groups=result.held_out.groups,
            notes=result.notes,
            later=later,
        )

    def _as_predictions(self, held_out: HeldOutRows) -> Predictions:
        """Set what was predicted for some training rows beside their targets."""
        raise NotImplementedError

    @property
    def giveaways_(self) -> list[str]:
        """The columns that by themselves all but give the target away."""
        return [self.encoder_.names_[at] for at in self._fit_result.giveaways]

    @property
    def column_weights_(self) -> dict[str, float]:
        """Each column's share of the squared distance between two random rows, largest first."""
        weights = self._fit_result.parameters.embedding.weights + 1e-300
        shares = dict.fromkeys(self.encoder_.names_, 0.0)
        for name, share in zip(self._head.column_names, weights / weights.sum(), strict=True):
            shares[name] += float(share)
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    @property
    def columns_(self) -> dict[str, dict[str, Any]]:
        """The ``columns`` argument with the learned weights in it, for a plain estimator."""
        columns: dict[str, dict[str, Any]] = {}
        for key, given in (self.encoder_.columns or {}).items():
            columns[self.encoder_.field(key).name] = without_adjustment_settings(given)
        for name, weight in self.column_weights_.items():
            if (field := self.encoder_.field(name)).kind == "text" and field.sources:
                columns.setdefault(name, {"kind": "text", "from": list(field.sources)})
            if name in columns or not field.sources:
                columns[name] = {**columns.get(name, {}), "weight": weight}
        return columns

    def assess(
        self,
        X: TableLike | None,
        coverage: float = COVERAGE,
        *,
        leave_out: ColumnLike | None = None,
        progress: Progress = None,
        among: Among = None,
        within: Within = None,
    ) -> Assessment:
        """Return predictions with their intervals or class sets, and flags, from one search.

        Parameters
        ----------
        X : table of shape (n_queries, n_features) or None
            None is the training rows, each without itself. A Dask table gets Dask arrays.
        coverage : float, default=0.9
            The share of cases in which an interval or a set is to hold the truth.
        leave_out : array-like of shape (n_queries,), optional
            For each query, a training row that may not be its neighbour, or -1; see `own_rows`.
        progress : callable, optional
            Called with the number of queries that have just been finished.
        among, within : optional
            Filters on the training rows, for this call alone; see `explain`.

        Returns
        -------
        Assessment
            A named tuple of ``predictions``, ``values``, ``found``, ``intervals``, ``class_sets``
            and ``no_good_neighbour``.

        See Also
        --------
        explain : The rows and the adjustments behind each prediction.

        Examples
        --------
        >>> import numpy as np
        >>> from nearkin import AutoKNNRegressor
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> model = AutoKNNRegressor().fit(X[:, :2], X.sum(1))
        >>> model.assess([[0, 0], [50, 0]]).no_good_neighbour.tolist()
        [False, True]
        """
        function = partial(assess_batch, check_coverage(coverage))
        return self._ask(function, X, leave_out, progress, among, within)

    def _saved_params(self) -> dict[str, Any]:
        """Leave out a splitter or a generator: it has done its work, and a file cannot hold it."""
        params = super()._saved_params()
        return params | {
            name: None for name in ("cv", "random_state") if not isinstance(params[name], Integral)
        }

    def _restore(self, state: State) -> None:
        super()._restore(state)
        assert isinstance(self.training_set_, EmbeddedTrainingSet)
        self._adopt(self.training_set_, self.aggregator_)

    def _restore_training_set(self, state: State) -> EmbeddedTrainingSet:
        kind = EntityTrainingSet if "one_per_entity" in state else EmbeddedTrainingSet
        return kind.from_state(state)
