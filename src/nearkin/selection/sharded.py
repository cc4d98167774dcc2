"""Tune on a Dask table: each of a sample of its rows is predicted from all the other rows.

Folds would each need shards and indexes of their own. Leave-one-out needs one set, which the
chosen model then keeps. Where it would mislead, the sample alone is tuned on the default folds.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np
from dask.tokenize import tokenize
from distributed import Client
from sklearn.base import BaseEstimator, clone

from nearkin._utils.typing import ColumnLike, Ints, TableLike
from nearkin.cluster.shards import aggregator_of
from nearkin.core.aggregation import Aggregator
from nearkin.core.checks import check_k
from nearkin.core.copies import many_ties, repeats
from nearkin.core.grouping import group_rows
from nearkin.core.head import PredictionHead
from nearkin.core.splitters import CV, is_loo
from nearkin.core.weighting import needs_bandwidth
from nearkin.models.predictors import Predictor
from nearkin.search import Neighbourhood, SearchRequest
from nearkin.selection.candidates import VOTE_PARAMETERS, is_plain
from nearkin.selection.labelled_data import LabelledData
from nearkin.table import Table, TableEncoder

MOST_ROWS = 20_000
"""So many rows know an accuracy to within 0.4%, one standard error."""

_MANY_GROUPED = 0.02  # of the rows


class ClusterTuning:
    """The Dask table of which a `LabelledData` holds a sample, and its latest shards."""

    def __init__(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None, client: Client | None
    ) -> None:
        self._data, self._client = (X, y, sample_weight), client
        self._model: BaseEstimator | None = None
        self._settings = ""

    def sample(self, estimator: BaseEstimator, cv: CV, groups: ColumnLike | None) -> LabelledData:
        """Fit the estimator, and return the sample that is to be scored."""
        loo = cv is None or is_loo(cv)
        if not (is_plain(estimator) and loo and groups is None):
            raise ValueError(
                "On a cluster, a KNNClassifier or KNNRegressor outside a pipeline is tuned by "
                f"leave-one-out; got a {type(estimator).__name__} and cv={cv!r:.60}. Leave out cv "
                "and groups: exclude_same= and before= keep a row's group and future from it."
            )
        model = self.fit(clone(estimator).set_params(n_neighbors=1))
        self._rows, sample = model.training_set_.shards.sample(MOST_ROWS)
        aggregator = aggregator_of(model.aggregator_, sample.payload)
        if aggregator.classes is not None:
            y = aggregator.classes[aggregator.y]
        else:
            y = aggregator.y[:, 0] if model.snapshot().head.flat else aggregator.y
        self.target_names: tuple[str, ...] = model.target_names_
        table = _with_ignored(sample.table, model.encoder_)
        data = LabelledData.of(model, table, y, aggregator.row_weights)
        local = cv is None and _needs_folds(model, sample.table, data)
        return data if local else replace(data, sharded=self)

    def fit(self, estimator: BaseEstimator) -> BaseEstimator:
        """Return the estimator fitted on all the rows: on the last one's shards, if they suit."""
        settings = estimator.get_params()
        vote_params = {name: settings.pop(name) for name in VOTE_PARAMETERS if name in settings}
        if self._model is None or tokenize(settings) != self._settings:
            self._model = None  # let the workers free those shards first
            self._model = clone(estimator).fit(*self._data, client=self._client)
            self._settings = tokenize(settings)
            return self._model
        model, source = copy(self._model).set_params(**vote_params), copy(self._model.training_set_)
        check_k(vote_params.pop("n_neighbors"), source.n_rows)
        model.training_set_ = source
        model.aggregator_ = source.target_summary = source.target_summary.using(**vote_params)
        return model

    def searched(
        self, model: BaseEstimator, summaries: dict[int, Aggregator], rows: Ints, own: bool
    ) -> Iterator[tuple[dict[int, Aggregator], Ints, Neighbourhood]]:
        """Yield ordinary aggregators, a block of the sampled rows, and their neighbourhood."""
        source = copy(model.training_set_)
        numbers = self._rows[rows]
        first = next(iter(summaries.values()))
        source.learn(first)  # its class weights say which rows may vote
        request = SearchRequest(
            source.as_queries().take(numbers),
            model.n_neighbors,
            leave_out=numbers if own else None,
            next_distance=any(needs_bandwidth(summary.weights) for summary in summaries.values()),
        )
        for positions, result in source.results(request, PredictionHead(first)):
            aggregators = {
                number: aggregator_of(summary, result.payload)
                for number, summary in summaries.items()
            }
            yield aggregators, rows[positions], result.renumbered()


def _needs_folds(model: Predictor, sample: Table, data: LabelledData) -> bool:
    """Say whether a row's entity, its copies or its ties would spoil leave-one-out."""
    points = model.encoder_.points(sample, notify=False)
    groups = group_rows(model.encoder_, sample, points, data.actual).codes
    sampled = len(sample) / model.n_samples_fit_  # the chance that a row's copy is sampled too
    if groups is not None and repeats(groups).mean() > _MANY_GROUPED * sampled:
        return True
    return data.classes is not None and many_ties(points)


def _with_ignored(sample: Table, encoder: TableEncoder) -> Table:
    """Put back blanks for the columns that shards do not keep, as ``columns`` may name them."""
    names = list(getattr(encoder, "feature_names_in_", ()))
    if set(names) <= set(sample.names):
        return sample
    blank = np.full(len(sample), np.nan)
    return Table.of({name: sample[name] if name in sample.names else blank for name in names})
