"""Everything that a report says about a model, gathered as result objects."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from nearkin._utils.typing import ColumnLike, Ints, TableLike
from nearkin.core.reranking import most_neighbours
from nearkin.core.splitters import CV, ShuffledFolds
from nearkin.explain import Explanation
from nearkin.models.outliers import (
    Contradictions,
    OutlierScores,
    contradicted_labels,
    outlier_scores,
)
from nearkin.models.predictors import Predictor
from nearkin.selection.candidates import is_plain
from nearkin.selection.curve import Curve
from nearkin.selection.evaluation import evaluate
from nearkin.selection.held_out import fitted_model, predict_held_out
from nearkin.selection.importance import Importance, filter_importance, permutation_importance
from nearkin.selection.labelled_data import LabelledData, recode
from nearkin.selection.predictions import Predictions, out_of_fold
from nearkin.selection.search_cv import KNNSearchCV
from nearkin.selection.second_opinions import Opinion, second_opinion
from nearkin.table import Table

Result = TypeVar("Result")

_MOST_TUNED_ROWS = 100_000
_MOST_SHUFFLED_COLUMNS = 150
_SHUFFLED_CELLS = 12_000
_MOST_OUTLIER_ROWS = 200_000
_MOST_COLUMNS = 5000
_MOST_OPINION_CLASSES = 100
_SAMPLED_CELLS = 2_000_000
_COMPARABLES = 6


class ExampleCase(NamedTuple):
    """A scored row: why it is shown, its target, its scored prediction and its comparables."""

    heading: str
    actual: object
    scored: object
    explanation: Explanation


class Findings:
    """The parts of a report, each found when first asked for. The arguments are `write_report`'s.

    Attributes
    ----------
    missing : dict
        By the name of each part that is None, the reason.
    scored : LabelledData
        The rows that are scored: the test rows, or else the training rows.
    numbers, scored_numbers : ndarray of int
        What the page calls each training row, and each scored row.
    predictions : Predictions
        Their held-out predictions.
    evaluation : Evaluation
    """

    def __init__(
        self,
        model: Predictor | KNNSearchCV,
        X: TableLike,
        y: ColumnLike,
        test: tuple[TableLike, ColumnLike] | None,
        predictions: Predictions | None,
        cv: CV,
        groups: ColumnLike | None,
        other: BaseEstimator | None,
        ratios: bool,
        by: str | ColumnLike | None,
        row_numbers: tuple[ColumnLike, ColumnLike] | None = None,
    ) -> None:
        self.search = model if isinstance(model, KNNSearchCV) else None
        self.model = fitted_model(model)
        if not isinstance(self.model, Predictor):
            kind = type(self.model).__name__
            raise TypeError(f"A report needs a nearkin classifier or regressor; got {kind}.")
        self.X, self.y, self.test, self.groups, self.other = X, y, test, groups, other
        self.cv: CV = list(cv) if isinstance(cv, Iterator) else cv  # it is read several times
        self.table = Table.of(X)
        self.scored = LabelledData.of(self.model, *(test or (self.table, y)))
        self.numbered_as_file = row_numbers is not None
        positions = np.arange(self.model.n_samples_fit_), np.arange(len(self.scored.table))
        self.numbers, self.scored_numbers = map(np.asarray, row_numbers or positions)
        self.missing: dict[str, str] = {}
        if predictions is None and test is not None:
            predictions = predict_held_out(model, *test)
        elif predictions is None and self.search is not None:
            predictions = self.search.held_out_
        elif predictions is None and (cv is not None or groups is not None):
            predictions = out_of_fold(model, X, y, cv=self.cv, groups=groups)
        self.evaluation = evaluate(
            predictions or predict_held_out(model, self.table, y),
            ratios=ratios,
            by=self.scored.table[by] if isinstance(by, str) else by,
        )
        self.predictions = self.evaluation.predictions

    def _attempt(self, part: str, find: Callable[[], Result]) -> Result | None:
        """Find one part, or note why the table does not allow it: the rest is still useful."""
        try:
            return find()
        except ValueError as error:
            self.missing[part] = str(error)
            return None

    @cached_property
    def curve(self) -> Curve | None:
        """The score against k: the model's own, or else one found now."""
        own = self.search.curve_ if self.search else getattr(self.model, "tuning_", None)
        if own is not None or not is_plain(self.model) or len(self.table) > _MOST_TUNED_ROWS:
            self.missing["curve"] = "The number of neighbours was not tuned."
            return own
        return self._attempt("curve", self._tune_k)

    def _tune_k(self) -> Curve:
        k = self.model.n_neighbors
        largest = max(1, min(max(30, 2 * k), len(self.table) // 3, most_neighbours(self.model)))
        grid = {"n_neighbors": np.union1d(np.geomspace(1, largest, 15).round().astype(int), k)}
        scoring = "neg_root_mean_squared_error" if self.predictions.classes is None else "accuracy"
        cv = ShuffledFolds(self.cv) if isinstance(self.cv, int) else self.cv
        alone = (
            self.groups is None
            and self.predictions.groups is None
            and self.predictions.folds is None
        )
        cv = "loo" if cv is None and alone and self.test is None else cv
        search = KNNSearchCV(self.model, grid, scoring=scoring, cv=cv, refit=False, progress=False)
        search.fit(self.table, self.y, self.groups, self.model.aggregator_.row_weights)
        assert search.curve_ is not None
        return replace(search.curve_, chosen=k)

    @cached_property
    def importance(self) -> Importance | None:
        """Permutation importance; for a wide table, filter importance."""
        return self._attempt("importance", self._measure_importance)

    def _measure_importance(self) -> Importance:
        width, classes = len(self.model.encoder_.names_), self.predictions.classes
        if width > _MOST_COLUMNS:
            raise ValueError(f"With {width:,} columns, no single one is measured.")
        if width > _MOST_SHUFFLED_COLUMNS or self.table.is_sparse:
            rows = _sample(np.arange(len(self.scored.actual)), max(2000, _SAMPLED_CELLS // width))
            X, y = self.scored.table.take(rows), self.scored.targets(rows)
            task = "regression" if classes is None else "classification"
            return filter_importance(X, y, task=task, columns=self.model.encoder_.columns)
        rows = _sample(np.unique(self.predictions.row_numbers), min(1000, _SHUFFLED_CELLS // width))
        return permutation_importance(
            self.model,
            self.scored.table.take(rows),
            self.scored.targets(rows),
            scoring="neg_mean_absolute_error" if classes is None else "neg_brier_score",
            n_repeats=2,
            leave_out=self._own_rows[rows],
            progress=False,
        )

    @cached_property
    def opinion(self) -> Opinion | None:
        """The second opinion, on the rows that were scored."""
        return self._attempt("opinion", self._fit_second_opinion)

    def _fit_second_opinion(self) -> Opinion:
        if self.other is None and len(self.evaluation.classes) > _MOST_OPINION_CLASSES:
            raise ValueError(f"No second model is fitted for over {_MOST_OPINION_CLASSES} classes.")
        cv = self.cv
        if cv is None and self.groups is None and self.search is not None:
            cv = self.search.folds_
        return second_opinion(
            self.model,
            self.X,
            self.y,
            other=self.other,
            test=self.test,
            cv=cv,
            groups=self.groups,
            predictions=self.predictions,
            max_rows=int(np.clip(_SAMPLED_CELLS // self.table.shape[1], 2000, 50_000)),
        )

    @cached_property
    def outliers(self) -> tuple[OutlierScores, Contradictions] | None:
        """The outlier scores, and the training rows whose target their neighbours contradict."""
        return self._attempt("outliers", self._find_outliers)

    def _find_outliers(self) -> tuple[OutlierScores, Contradictions]:
        if len(self.table) > _MOST_OUTLIER_ROWS:
            raise ValueError(
                f"They are not looked for among more than {_MOST_OUTLIER_ROWS:,} rows. Call "
                "outlier_scores and contradicted_labels for them."
            )
        return outlier_scores(self.model), contradicted_labels(self.model)

    @cached_property
    def worst(self) -> Ints:
        """The positions of the predictions from the worst to the best, each row once."""
        held_out = self.predictions
        if held_out.classes is None:
            errors = np.column_stack([np.abs(held_out.predicted - held_out.actual)]).mean(1)
        else:
            errors = 1.0 * (held_out.predicted != held_out.actual)
            if held_out.probabilities is not None:
                errors -= held_out.probabilities[
                    np.arange(len(errors)), recode(held_out.actual, held_out.classes)
                ]
        firsts = np.unique(held_out.row_numbers, return_index=True)[1]
        return np.asarray(firsts[np.argsort(-errors[firsts], kind="stable")])

    @cached_property
    def cases(self) -> list[ExampleCase]:
        """A typical row, the worst, and the one that the second opinion disputes most."""
        ranked = self.predictions.row_numbers[self.worst].tolist()
        chosen = {ranked[0]: "The hardest case"}
        chosen = {ranked[len(ranked) // 2]: "A typical case"} | chosen
        if self.opinion is not None:
            disputed = self.opinion.neighbours.predictions.row_numbers[self.opinion.order()[0]]
            chosen.setdefault(int(disputed), "The case that the second opinion disputes most")
        rows = np.array(list(chosen))
        queries = self.scored.table.take(rows)
        explanation = self.model.explain(queries, top=_COMPARABLES, leave_out=self._own_rows[rows])
        held_out = self.predictions.take(self.worst[list(map(ranked.index, chosen))])
        parts = (
            chosen.values(),
            held_out.actual.tolist(),
            held_out.predicted.tolist(),
            replace(explanation, positions=self.scored_numbers[rows]),
        )
        return [ExampleCase(*case) for case in zip(*parts, strict=True)]

    @cached_property
    def _own_rows(self) -> Ints:
        return self.model.own_rows(self.scored.table)  # type: ignore[no-any-return]


def _sample(rows: Ints, most: int) -> Ints:
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])
