"""`GridSearchCV` at one search per fold."""

import time
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, GroupKFold, ParameterGrid, check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from nearkin._utils.errors import notify, unknown
from nearkin._utils.progress import ProgressCallback
from nearkin._utils.typing import ColumnLike, Floats, Mask, TableLike
from nearkin.core.grouping import Grouping
from nearkin.core.reranking import most_neighbours
from nearkin.core.splitters import CV, Fold, countable
from nearkin.core.targets import target_names
from nearkin.models.base import NeighbourModel
from nearkin.selection.candidates import configured, routing_enabled, weight_params
from nearkin.selection.cross_validation import CrossValidation, cv_results, mean_and_deviation
from nearkin.selection.curve import Curve, candidates_by_k, check_edge
from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.pipelines import last_step, prefix
from nearkin.selection.predictions import Predictions
from nearkin.selection.routing import Routed, make_router, route
from nearkin.selection.scorers import (
    BINARY_SCORES,
    ScorerCall,
    Scoring,
    as_scorer,
    name_scorers,
    read_score,
    score_once,
)
from nearkin.selection.search_record import SearchRecord
from nearkin.table.frames import is_dask

if TYPE_CHECKING:
    from distributed import Client

_LARGEST_DEFAULT_K = 301


class KNNSearchCV(GridSearchCV):  # type: ignore[misc]
    """Tune a nearest-neighbour model by cross-validation, searching once per fold and distance.

    The scores are those of fitting each candidate on each fold, encoder included. But candidates
    that differ only in ``n_neighbors``, ``weights``, ``class_weight`` or ``tie_break`` share a
    search.

    Parameters
    ----------
    estimator : KNNClassifier or KNNRegressor, or a pipeline that ends in one
        Any other estimator works too, at one fit per candidate.
    param_grid : dict or list of dicts, optional
        By default a range of k that suits the number of rows, odd for two classes.
    scoring : str, scorer, list or dict, optional
        scikit-learn's, or ``"kappa"``. By default accuracy or R².
    n_jobs : int, optional
        Threads. By default, the estimator's own.
    refit : bool, str or callable, default=True
        Whether to fit the chosen candidate on all the rows. With several scores, the name of the
        one that chooses; by default the first. ``"one_se"`` takes the largest k within one standard
        error of the best. A callable is given ``cv_results_`` and returns a candidate's position.
    cv : int, splitter, list of folds or "loo", optional
        By default five shuffled folds, stratified for classes, which keep together the rows of
        one entity, and copies. A number means unshuffled folds, as in scikit-learn. Both keep the
        ``groups`` given to `fit` whole. ``"loo"`` and ``LeaveOneOut()`` fit once and leave each row
        out of its own search: the rows share their scales, levels and balanced class weights, and
        are scored together as one split.
    return_train_score : bool, default=False
        Whether to score the training rows too, each of which is its own nearest neighbour.
    progress : bool or callable, optional
        By default a long run shows a bar in a terminal or a notebook. A callable is given
        ``(done, total)``.
    error_score : "raise" or float, default="raise"
        A number is the score of a candidate that fails on a fold, as in `GridSearchCV`.
    verbose : int, default=0
        Above 0, turns the progress bar on.
    pre_dispatch : int or str, default="2*n_jobs"
        Not used. Accepted so that scripts written for `GridSearchCV` run.

    Attributes
    ----------
    cv_results_ : dict of arrays
        Every candidate's parameters, scores and times, under `GridSearchCV`'s keys.
    best_estimator_ : estimator
        The chosen candidate, fitted on all the rows; absent with ``refit=False``. This is the model
        to explain or to save.
    best_params_ : dict
        The chosen candidate's parameters.
    best_score_ : float
        Its mean validation score. Having won by that score, it is flattered; see ``held_out_``.
    best_index_ : int
        Its position in ``cv_results_``.
    n_splits_ : int
        The number of folds; 1 for leave-one-out.
    scorer_ : callable or dict of callables
        The scores, as scikit-learn's scorers.
    refit_time_ : float
        Seconds spent on the last fit.
    curve_ : Curve or None
        The score against k, with the other settings at their best; None if k is not in the grid.
    folds_ : list of (ndarray, ndarray) or None
        Each fold's training and validation rows; None for leave-one-out.
    out_of_fold_, held_out_ : Predictions
        Of each fold's validation rows, by the chosen candidate and by the one that the other folds
        would choose. They are found on first use.

    See Also
    --------
    nearkin.evaluate : Score a model, with margins of error and a baseline.
    nearkin.AutoKNNRegressor, nearkin.AutoKNNClassifier : Learn the distance as well as k.
    sklearn.model_selection.GridSearchCV : The same results, at one fit per candidate.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearkin import KNNClassifier
    >>> grid = {"n_neighbors": [1, 11, 71], "weights": ["uniform", "triangular"]}
    >>> search = KNNSearchCV(KNNClassifier(), grid, cv=5).fit(*load_iris(return_X_y=True))
    >>> search.best_params_["n_neighbors"]
    11
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        scoring: Scoring = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        cv: CV = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = "raise",
        return_train_score: bool = False,
        progress: ProgressCallback | bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score
        self.return_train_score = return_train_score
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.target_tags = deepcopy((inner.input_tags, inner.target_tags))
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how `fit` and `score` pass on their keyword arguments, if routing is on.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter
        """
        return make_router(self, self._sklearn_scorers())

    def _sklearn_scorers(self) -> dict[str, Any]:
        if self.scoring is None:
            return {"score": check_scoring(self.estimator)}
        named = name_scorers(self.scoring, is_classifier(self.estimator))
        return {name: as_scorer(scorer) for name, scorer in named.items()}

    def _route(self, method: str, **params: Any) -> Routed:
        """Divide the keyword arguments of `fit` or `score` among their destinations."""
        for name in "groups", "sample_weight":
            if name in params and params[name] is None:
                del params[name]
        if params and routing_enabled():
            return route(self, method, self._sklearn_scorers(), params)
        groups, weights = params.pop("groups", None), params.pop("sample_weight", None)
        if params and method == "score":
            raise TypeError(f"score takes {', '.join(params)} only with metadata routing on.")
        for_fit = weight_params(self.estimator, weights) | params
        return Routed(for_fit, {"groups": groups}, weights, {})

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        groups: ColumnLike | None = None,
        sample_weight: ColumnLike | None = None,
        *,
        client: "Client | None" = None,
        **params: Any,
    ) -> Self:
        """Score every candidate, then fit the chosen one on all the rows.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.
        y : array-like of shape (rows,) or (rows, outputs)
            The targets.
        groups : array-like of shape (rows,), optional
            Rows with the same label stay in the same fold.
        sample_weight : array-like of shape (rows,), optional
            Weighs each row's vote, and its part in the scores.
        client : distributed.Client, optional
            The cluster on which to shard the table. There, and for any Dask table, a sample of the
            rows is scored by leave-one-out against all of them.
        **params
            Passed to the estimator's ``fit``. With scikit-learn's metadata routing on, each
            argument goes where it is requested.

        Returns
        -------
        self
        """
        if not (isinstance(self.error_score, Real) or self.error_score == "raise"):
            raise ValueError(f"error_score must be 'raise' or a number; got {self.error_score!r}.")
        estimator = clone(self.estimator)
        if self.n_jobs is not None and hasattr(last_step(estimator), "n_jobs"):
            last_step(estimator).set_params(n_jobs=self.n_jobs)
        routed = self._route("fit", groups=groups, sample_weight=sample_weight, **params)
        cv, sharded = self.cv, None
        if client or is_dask(X):
            from nearkin.selection.sharded import ClusterTuning

            if params:
                raise TypeError(f"On a cluster, fit does not take {', '.join(params)}.")
            sharded = ClusterTuning(X, y, sample_weight, client)
            data = sharded.sample(estimator, cv, routed.splitter.get("groups"))
            cv = "loo" if data.sharded else None
        else:
            data = replace(
                LabelledData.of(estimator, X, y, routed.weights), fit_params=routed.estimator
            )
        scorers = name_scorers(self.scoring, data.classes is not None)
        scored = _with_positive_class(data, estimator, scorers)
        several = not (isinstance(self.scoring, str | None) or callable(self.scoring))
        if not callable(self.scoring):  # a function's scores are known once it has been called
            self._refit_score(list(scorers), several)
        folds, grouping = _split(data, estimator, cv, X, y, routed.splitter)
        grid = _default_grid(estimator, data, folds) if self.param_grid is None else self.param_grid
        candidates = list(ParameterGrid(grid))
        if not candidates:
            raise ValueError("param_grid holds no candidate. Leave it out for a range of k.")
        progress = True if self.verbose and self.progress is None else self.progress
        options = self.return_train_score, progress, self.error_score
        validation = CrossValidation(
            estimator, candidates, scored, folds, scorers | routed.scorers, *options
        )
        several = several or validation.names != ["score"]
        deciding = self._refit_score(validation.names, several)
        results = cv_results(validation, candidates)
        samples = validation.samples[:, validation.names.index(deciding)]
        samples = np.where(validation.failed, np.nan, samples)
        best, curve = self._choose(results, deciding, samples, validation.failed, estimator)
        if curve and isinstance(scorers.get(deciding), str):
            curve = replace(curve, name=scorers[deciding])

        chosen = configured(estimator, candidates[best])
        fitted: dict[str, Any] = {}
        if self.refit:
            start = time.perf_counter()
            model = sharded.fit(chosen) if sharded else chosen.fit(X, y, **routed.estimator)
            fitted["best_estimator_"] = model
            fitted["refit_time_"] = time.perf_counter() - start
            if hasattr(model, "feature_names_in_"):
                fitted["feature_names_in_"] = model.feature_names_in_
        for name in "best_estimator_", "refit_time_", "feature_names_in_":
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted)
        self.cv_results_, self.curve_, self.n_splits_ = results, curve, len(validation.test)
        self.best_index_, self.best_params_ = best, candidates[best]
        self.best_score_ = float(results[f"mean_test_{deciding}"][best])
        named = {name: as_scorer(scorer, scored) for name, scorer in scorers.items()}
        single = callable(self.scoring) or not several
        self.multimetric_, self.scorer_ = several, named["score"] if single else named
        self._refit_name = deciding
        rows = data.table.copy() if isinstance(chosen, NeighbourModel) else deepcopy(X)
        self.folds_, everything = folds, np.arange(len(data.actual))
        splits = folds or [(everything, part) for part in validation.parts]
        data = replace(data, X=rows, fit_params=deepcopy(data.fit_params))
        names = sharded.target_names if sharded else target_names(y)
        self._record = SearchRecord(
            estimator, candidates, data, splits, folds is None, samples, grouping, names
        )
        return self

    def _choose(
        self,
        results: dict[str, Any],
        deciding: str,
        samples: Floats,
        failed: Mask,
        estimator: BaseEstimator,
    ) -> tuple[int, Curve | None]:
        """Return the candidate that ``refit`` chooses, and the score against k if k was tuned."""
        candidates, key = results["params"], prefix(estimator) + "n_neighbors"
        best = int(results[f"rank_test_{deciding}"].argmin())
        if callable(self.refit):
            best = range(len(candidates))[self.refit(results)]
        if not (by_k := candidates_by_k(candidates, best, key, failed)):
            return best, None
        at, train = list(by_k.values()), results.get(f"mean_train_{deciding}")
        curve = Curve(
            np.array(list(by_k)),
            results[f"mean_test_{deciding}"][at],
            mean_and_deviation(samples)[2][at],
            deciding,
            int(candidates[best][key]),
            None if train is None else train[at],
        )
        check_edge(curve)
        if self.refit == "one_se":
            return by_k[curve.one_se], replace(curve, chosen=curve.one_se)
        return best, curve

    @property
    def out_of_fold_(self) -> Predictions:
        """The chosen candidate's predictions for each fold's validation rows."""
        check_is_fitted(self)
        return self._record.predict((self.best_index_,) * len(self._record.splits), self.progress)

    @property
    def held_out_(self) -> Predictions:
        """Each fold's predictions by the candidate that scores best on the other folds.

        The winner's own score flatters it, as it was chosen for that score. This one does not,
        unless there is only one fold.
        """
        check_is_fitted(self)
        record = self._record
        if len(record.splits) == 1:
            return replace(self.out_of_fold_, source="rows that also chose the settings")
        splits, one_se = range(len(record.splits)), self.refit == "one_se"
        chosen = tuple(record.chosen_without(split, one_se) for split in splits)
        return record.predict(chosen, self.progress)

    def score(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None, **params: Any
    ) -> float:
        """Return the refitted model's score on other rows, by the score that chose it.

        Parameters
        ----------
        X : table
            A frame, an array, a dict of columns or a list of rows.
        y : array-like of shape (rows,) or (rows, outputs)
            The targets.
        sample_weight : array-like of shape (rows,), optional
            Each row's weight in the score.
        **params
            Passed to the scorer, with scikit-learn's metadata routing on.

        Returns
        -------
        float
            Larger is better. Rows with no prediction are left out.
        """
        check_is_fitted(self)
        if not self.refit:
            raise AttributeError("There is no model to score, as refit=False.")
        model, deciding = self.best_estimator_, self._refit_name
        routed = self._route("score", sample_weight=sample_weight, **params)
        scorers = name_scorers(self.scoring, is_classifier(model))
        data = _with_positive_class(LabelledData.of(model, X, y, routed.weights), model, scorers)
        name = deciding if deciding in scorers else "score"
        score = None if routed.scorers else read_score(scorers[name], data)
        if score is None:
            call = routed.scorers.get(name) or ScorerCall.of(scorers[name], data.weights)
            result = call.function(model, X, y, **call.params)
            return float(result[deciding] if isinstance(result, Mapping) else result)
        value = score_once(score, data.predict(model, X, np.arange(len(data.actual))))
        if np.isnan(value):
            raise ValueError(
                "The score is undefined on the rows that have a prediction: they are too few, or "
                "lack a class."
            )
        return value

    def _refit_score(self, names: list[str], several: bool) -> str:
        """Return the name of the score that chooses."""
        if several and isinstance(self.refit, str) and self.refit != "one_se":
            if self.refit not in names:
                raise unknown("refit", self.refit, [*names, "one_se"])
            return self.refit
        if isinstance(self.refit, str) and self.refit not in ("one_se", self.scoring):
            raise unknown("refit", self.refit, ["one_se"])
        return names[0]


def _split(
    data: LabelledData,
    estimator: BaseEstimator,
    cv: CV,
    X: TableLike,
    y: ColumnLike,
    split_params: dict[str, Any],
) -> tuple[list[Fold] | None, Grouping]:
    """Return the folds, with a number of them and any routed arguments read as in scikit-learn."""
    groups = split_params.get("groups")
    if split_params.keys() - {"groups"}:
        rows = countable(X, len(data.actual))
        cv, groups = list(check_cv(cv).split(rows, y, **split_params)), None
    if isinstance(cv, Integral):  # unshuffled
        folds = cv if groups is None else GroupKFold(cv)
        cv = check_cv(folds, data.actual, classifier=data.classes is not None)
    return data.split(cv, estimator, groups)


def _with_positive_class(
    data: LabelledData, estimator: BaseEstimator, scorers: dict[str, Any]
) -> LabelledData:
    """Return the data with the positive class that scikit-learn's scores would take: label 1.

    A ``positive`` class named in the estimator comes first.
    """
    last = last_step(estimator)
    named = getattr(last, "positive", None)
    if data.classes is None or 1 not in (classes := data.classes.tolist()):
        return data
    if named is None:
        return replace(data, positive=classes.index(1))
    binary = any(isinstance(scorer, str) and scorer in BINARY_SCORES for scorer in scorers.values())
    if binary and named not in classes and getattr(last, "classes", None) is None:
        notify(
            f"positive={named!r} is not among the labels {classes}, which a meta-estimator may "
            f"have numbered, so class {classes[data.positive]} is scored. List the labels in "
            "`classes`."
        )
    return data


def _default_grid(
    estimator: BaseEstimator, data: LabelledData, folds: list[Fold] | None
) -> dict[str, list[int]]:
    """Return about 25 values of k, evenly spaced in their logarithm."""
    rows = min(len(train) for train, _ in folds) if folds else len(data.actual) - 1
    limits = rows // 2, 10 * rows**0.5, _LARGEST_DEFAULT_K, most_neighbours(last_step(estimator))
    largest = max(1, int(min(limits)))
    ks = np.geomspace(1, largest, 30).round().astype(int)
    if data.classes is not None and data.width == 2:
        ks -= 1 - ks % 2
    return {prefix(estimator) + "n_neighbors": np.unique(ks).tolist()}
