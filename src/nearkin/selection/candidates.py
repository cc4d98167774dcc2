"""Predict the validation rows of one fold by every candidate, with as few searches as possible.

A candidate is one combination of parameters. Those that differ only in `VOTE_PARAMETERS` share a
fit and a search. Any other estimator is fitted once for each candidate.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, clone

from nearkin._utils.errors import Message, Setting, counted, notify
from nearkin._utils.parallel import spans
from nearkin._utils.typing import Ints
from nearkin.core.aggregation import Aggregator
from nearkin.core.checks import check_k
from nearkin.core.multi_k import answers_by_k, slice_queries, winners_by_k
from nearkin.core.weighting import needs_bandwidth
from nearkin.models.knn import KNNClassifier, KNNRegressor
from nearkin.search import Neighbourhood, SearchRequest
from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.metrics import CandidateOutputs
from nearkin.selection.pipelines import last_step, prefix, resamples, transformed

VOTE_PARAMETERS = ("n_neighbors", "weights", "class_weight", "tie_break")

_CELLS = 1 << 17
"""The size of a sweep's arrays, chosen so that they stay in the cache."""

OutputsCallback = Callable[[int, Ints, CandidateOutputs], object]
"""Takes the number of a sweep, some validation rows, and the sweep's answers for them."""


class KSweep(NamedTuple):
    """Candidates that differ only in k: their positions in the grid, each k, the other settings."""

    positions: list[int]
    ks: list[int]
    settings: dict[str, Any]


class CandidateGroup(NamedTuple):
    """Candidates that share a fit of ``estimator`` and, if ``shares_search``, one search."""

    estimator: BaseEstimator
    sweeps: list[KSweep]
    shares_search: bool

    @property
    def largest_k(self) -> int:
        """The k of the one search; 0 if there is none."""
        return max((k for sweep in self.sweeps for k in sweep.ks), default=0)


def is_plain(estimator: BaseEstimator) -> bool:
    """Say whether an estimator learns nothing from the targets, but only lets them vote."""
    return isinstance(estimator, KNNClassifier | KNNRegressor)


def configured(estimator: BaseEstimator, settings: dict[str, Any]) -> BaseEstimator:
    """Return an unfitted copy of the estimator with these settings."""
    return clone(estimator).set_params(**clone(settings, safe=False))


def group_candidates(
    estimator: BaseEstimator, candidates: Sequence[dict[str, Any]], share_search: bool = True
) -> list[CandidateGroup]:
    """Group the candidates by the fit that they need, and within that by their aggregator."""
    by_fit: dict[Hashable, tuple[Any, dict[Hashable, KSweep]]] = {}
    alone = []
    step_prefix = prefix(estimator)
    for position, candidate in enumerate(candidates):
        fixed = {
            name: value
            for name, value in candidate.items()
            if not _is_vote_parameter(name, step_prefix)
        }
        key = _key(fixed)
        if key not in by_fit:
            by_fit[key] = configured(estimator, fixed), {}
        last, sweeps = last_step(by_fit[key][0]), by_fit[key][1]
        if not (share_search and is_plain(last) and all(map(_takes(last, step_prefix), candidate))):
            own = configured(estimator, candidate)
            alone.append(CandidateGroup(own, [KSweep([position], [], {})], shares_search=False))
            continue
        settings = {
            name: candidate.get(step_prefix + name, getattr(last, name))
            for name in VOTE_PARAMETERS
            if hasattr(last, name)
        }
        k = check_k(settings.pop("n_neighbors"))
        # A function may give no row a vote at one k only, so its candidates are scored apart.
        apart = position if callable(settings["weights"]) else None
        sweep = sweeps.setdefault((_key(settings), apart), KSweep([], [], settings))
        sweep.positions.append(position)
        sweep.ks.append(k)
    return [
        CandidateGroup(model, list(sweeps.values()), True)
        for model, sweeps in by_fit.values()
        if sweeps
    ] + alone


def _is_vote_parameter(name: str, step_prefix: str) -> bool:
    return name.startswith(step_prefix) and name.removeprefix(step_prefix) in VOTE_PARAMETERS


def _takes(last: BaseEstimator, step_prefix: str) -> Callable[[str], bool]:
    return lambda name: (
        not _is_vote_parameter(name, step_prefix) or hasattr(last, name.removeprefix(step_prefix))
    )


def _key(settings: dict[str, Any]) -> Hashable:
    def same(value: Any) -> Hashable:
        return value if isinstance(value, str | int | float | np.generic) else (id(value),)

    return tuple((name, same(value)) for name, value in settings.items())


def fit(estimator: BaseEstimator, data: LabelledData, rows: Ints) -> BaseEstimator:
    """Return a fresh copy of the estimator, fitted on some rows."""
    if data.sharded:
        return data.sharded.fit(estimator)
    model, params = clone(estimator), data.fit_params
    if params is None:
        params = weight_params(estimator, data.weights)
    return model.fit(
        data.rows_for(model, rows, rows), data.targets(rows), **data.params_for(params, rows)
    )


def routing_enabled() -> bool:
    """Say whether scikit-learn's metadata routing is on."""
    return bool(get_config()["enable_metadata_routing"])


def weight_params(estimator: BaseEstimator, weights: Any) -> dict[str, Any]:
    """Return the keyword arguments of ``fit`` that give the last step these sample weights."""
    name = ("" if routing_enabled() else prefix(estimator)) + "sample_weight"
    return {} if weights is None else {name: weights}


class FoldFit:
    """A group of candidates, fitted on the training rows of one fold."""

    def __init__(self, group: CandidateGroup, data: LabelledData, train: Ints) -> None:
        self.group, self.data, self.train = group, data, train
        estimator = group.estimator
        if group.shares_search:  # its own vote parameters need not be any candidate's
            first = {**group.sweeps[0].settings, "n_neighbors": group.largest_k}
            vars(last_step(estimator)).update(first)
        self.model = fit(estimator, data, train)

    def run(self, rows: Ints, visit: OutputsCallback, leave_out: Ints | None = None) -> None:
        """Answer the rows for every sweep, block by block and from several threads."""
        queries = self.data.rows_for(self.model, rows, self.train)
        if not self.group.shares_search:
            visit(0, rows, self.data.predict(self.model, queries, rows))
            return
        last = last_step(self.model)
        queries = transformed(self.model, queries)
        sharded = self.data.sharded
        points = None if sharded else last.training_set_.encode(queries, notify=False)
        # A class of weight 0 is no neighbour, so it changes the search.
        searches: dict[bytes | None, dict[int, Aggregator]] = {}
        for number, sweep in enumerate(self.group.sweeps):
            aggregator = last.aggregator_.using(**sweep.settings) if number else last.aggregator_
            allowed = None if aggregator.allowed is None else aggregator.allowed.tobytes()
            searches.setdefault(allowed, {})[number] = aggregator
        for aggregators in searches.values():
            if sharded:
                for loaded, block, neighbours in sharded.searched(
                    last, aggregators, rows, leave_out is not None
                ):
                    self._sweep(loaded, block, neighbours, visit)
                continue
            assert points is not None
            request = SearchRequest(
                points,
                self.group.largest_k,
                leave_out=leave_out,
                allowed=next(iter(aggregators.values())).allowed,
                next_distance=any(needs_bandwidth(each.weights) for each in aggregators.values()),
                n_jobs=last.n_jobs,
            )
            last.training_set_.search_blocks(
                request,
                lambda at, block, each=aggregators: self._sweep(each, rows[at], block, visit),
            )

    def _sweep(
        self,
        aggregators: dict[int, Aggregator],
        rows: Ints,
        block: Neighbourhood,
        visit: OutputsCallback,
    ) -> None:
        ks = [self.group.sweeps[number].ks for number in aggregators]
        for span in spans(len(rows), max(64, _CELLS // (block.k * (self.data.width + 1)))):
            neighbours = slice_queries(block, span)
            by_sweep = answers_by_k(neighbours, list(aggregators.values()), ks)
            for (number, aggregator), outputs in zip(aggregators.items(), by_sweep, strict=True):
                codes = winners_by_k(aggregator, outputs, neighbours)
                answers = self.data.answers(rows[span], outputs, codes, aggregator.classes)
                visit(number, rows[span], answers)


def check_folds(
    data: LabelledData,
    folds: Sequence[tuple[Ints, Ints]] | None,
    groups: Sequence[CandidateGroup],
    may_fail: bool = False,
) -> None:
    """Refuse folds that cannot be run, and point out those that lack a class to learn from.

    With ``may_fail``, a k that is too large is left to fail in its own fit.
    """
    k, n_rows = 1 if may_fail else max(group.largest_k for group in groups), len(data.actual)
    if folds is None:
        if not all(group.shares_search and is_plain(group.estimator) for group in groups):
            raise ValueError(
                "Leave-one-out from a single search needs a KNNClassifier or KNNRegressor outside "
                "a pipeline, and scores given by name or by make_scorer. Use cv=5, say."
            )
        check_k(k, n_rows, without_self=True)
        return
    for number, (train, test) in enumerate(folds):
        if not len(train) or not len(test):
            side = "validation" if len(train) else "training"
            raise ValueError(f"Fold {number} has no {side} rows. Use fewer folds.")
    smallest = min(range(len(folds)), key=lambda number: len(folds[number][0]))
    resampled = any(resamples(group.estimator) for group in groups)
    if not resampled and k > (size := len(folds[smallest][0])):
        raise ValueError(
            Message(
                Setting("n_neighbors", k),
                f" is more than the {counted(size, 'training row')} of fold {smallest} (",
                Setting("n_samples", n_rows),
                f"). Keep k to {size} or less, or use folds that train on more rows.",
            )
        )
    if data.classes is None:
        return
    lacking = np.array([np.bincount(data.actual[t], None, data.width) == 0 for t, _ in folds])
    lacking &= np.bincount(data.actual, minlength=data.width) > 0
    if lacking.any():
        number, code = np.argwhere(lacking)[0]
        notify(
            f"The training rows of {lacking.any(1).sum()} of {counted(len(folds), 'fold')} lack a "
            f"class, as fold {number} lacks {data.classes.item(code)!r}. "
            "It has probability 0 there."
        )
