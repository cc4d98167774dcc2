"""What plain and Auto predictors share: one search, then a voter's answer, block by block."""

from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from nearkin._utils.memory import check_memory
from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import Aggregator, MeanAggregator, VoteAggregator
from nearkin.core.targets import (
    positive_code,
    read_labels,
    read_values,
    read_weights,
    target_names,
)
from nearkin.core.training_set import TrainingSet
from nearkin.core.weighting import needs_beyond
from nearkin.distances.points import Points
from nearkin.models.base import NeighbourModel
from nearkin.models.persistence.saving import pack_aggregator, unpack_aggregator
from nearkin.search import Neighbourhood, Progress, SearchRequest
from nearkin.table import Column, Table, TableEncoder
from nearkin.table.frames import is_dask

if TYPE_CHECKING:
    from nearkin.explain import Explanation

_NO_VALUES = np.empty((0, 0))
_COMPARED = 1000


class Answers(NamedTuple):
    """Everything that one search says about some queries.

    Attributes
    ----------
    predictions : (queries,) or (queries, outputs)
        As from ``predict``.
    values : (queries, outputs or classes) float64
        The weighted means, or the probabilities in the order of ``classes_``.
    found : (queries,) int64
        How many rows had a say: fewer than k if few are eligible, more if they tie.
    """

    predictions: NDArray[Any]
    values: Floats
    found: Ints


class Predictor(NeighbourModel):
    """An estimator whose `fit` has set ``training_set_`` and ``aggregator_``."""

    aggregator_: Aggregator
    target_names_: tuple[str, ...] = ()

    @property
    def _aggregator(self) -> Aggregator:
        return self.aggregator_

    @property
    def _allowed(self) -> NDArray[np.bool_] | None:
        return self.aggregator_.allowed

    def answer(self, X: Any, *, leave_out: Any = None, progress: Progress = None) -> Answers:
        """Return predictions, probabilities and neighbour counts from one search.

        ``progress(count)`` is called as queries finish. For ``leave_out``, see `own_rows`.
        """
        return self._answers(X, leave_out, progress, True)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict each row of ``X``; with None, each training row from the others.

        A query with no eligible neighbour gets NaN, or None for a label, and is reported.
        """
        return self._answers(X, None, None, False).predictions

    def _answers(self, X: Any, leave_out: Any, progress: Progress, probabilities: bool) -> Answers:
        """Search and vote. Probabilities that nobody wants are not kept: classes may be many."""
        if self._base.sharded or is_dask(X):
            ask = partial(type(self)._answers, leave_out=None, progress=None)
            ask = partial(ask, probabilities=probabilities)
            return self._on_cluster(ask, X, leave_out, progress)  # type: ignore[no-any-return]
        queries, leave_out = self._queries(X, leave_out)
        k, aggregator, n_queries = (
            self._checked_k(None, X is None),
            self._aggregator,
            queries.n_rows,
        )
        decide = aggregator.decide if isinstance(aggregator, VoteAggregator) else None
        kept = probabilities or decide is None
        check_memory(
            n_queries * aggregator.width * kept, 8, "answers (queries x classes or outputs)"
        )
        values = np.empty((n_queries, aggregator.width)) if kept else _NO_VALUES
        found, codes = np.empty(n_queries, np.int64), np.empty(n_queries, np.int64)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            found[positions] = neighbours.row_counts()
            if not kept:
                codes[positions] = self._winners(queries, positions, neighbours)
                return
            answers = values[positions] = self._answer(queries, positions, neighbours)
            if decide:
                codes[positions] = decide(answers, neighbours)

        beyond = needs_beyond(aggregator.weights)
        self._search_blocks(
            SearchRequest(
                queries, k=k, next_distance=beyond, leave_out=leave_out, progress=progress
            ),
            visit,
        )
        if n_queries and found[found.argmin()] < k:  # argmin costs a fraction of min
            self._report_shortage(found, k, "Their predictions are missing")
        predictions = self._predictions(values, codes)
        return Answers(predictions, self._sort_classes(values) if kept else values, found)

    def _sort_classes(self, columns: NDArray[Any]) -> NDArray[Any]:
        """Put a column for each class in the order of ``classes_``. Outputs stay as they are."""
        return columns

    def _answer(self, queries: Points, positions: Ints, neighbours: Neighbourhood) -> Floats:
        """Return (block, outputs or classes) for the queries at ``positions``."""
        return self._aggregator.answer(neighbours)

    def _winners(self, queries: Points, positions: Ints, neighbours: Neighbourhood) -> Ints:
        """Return the code of the class that `_answer` favours for each query."""
        return cast(VoteAggregator, self._aggregator).decide(
            self._answer(queries, positions, neighbours), neighbours
        )

    def _among(self, aggregator: Aggregator, points: Points, whole: Aggregator) -> Self:
        """Return a copy that votes among some rows; ``whole`` has the totals of all the targets."""
        model = copy(self)
        model.aggregator_ = aggregator
        return model

    def _amend(self, explanation: "Explanation", queries: Points) -> "Explanation":
        """Add to an explanation whatever `_answer` does beyond the voter."""
        return explanation

    def _predictions(self, values: Floats, codes: Ints) -> NDArray[Any]:
        raise NotImplementedError

    def _scored(self, X: Any, n_targets: int, weights: Any) -> tuple[Any, Any, Floats | None]:
        """Return the predictions that can be scored, which rows they are, and their weights."""
        answers = self.answer(X)
        if is_dask(X):
            from nearkin.cluster.partitions import computed

            answers = computed(answers)
        check_lengths(len(answers.found), n_targets)
        kept = ~np.isnan(answers.values[:, 0])
        if not kept.any():
            raise ValueError(f"None of the {len(kept)} rows has a prediction to score.")
        weights = read_weights(weights, len(kept))
        return answers.predictions[kept], kept, None if weights is None else weights[kept]

    def _state(self) -> dict[str, Any]:
        aggregator = pack_aggregator(self._aggregator)
        return {**super()._state(), "aggregator": aggregator, "target_names": self.target_names_}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.aggregator_ = unpack_aggregator(state["aggregator"])
        self.target_names_ = tuple(state["target_names"])


class Classifier(ClassifierMixin, Predictor):  # type: ignore[misc]
    """A predictor of classes."""

    aggregator_: VoteAggregator

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes, sorted. The columns of `predict_proba` are in this order."""
        return self.aggregator_.classes[self.aggregator_.sorting]

    @property
    def class_order_(self) -> NDArray[Any]:
        """The classes in the order given by ``classes``, which settles ties and is displayed."""
        return self.aggregator_.classes

    def _sort_classes(self, columns: NDArray[Any]) -> NDArray[Any]:
        return columns[:, self.aggregator_.sorting]

    @property
    def positive_(self) -> Any:
        """The class named as ``positive``, else the second of two in `class_order_`, else None."""
        classes = self.class_order_
        if self.positive is None and len(classes) != 2:
            return None
        return classes[positive_code(self.positive, self.classes, classes)]

    def predict_proba(self, X: Any) -> Floats:
        """Return (queries, classes), each class's share of the vote; NaN with no neighbour."""
        return self.answer(X).values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. Rows with no prediction are left out, and counted in a notice."""
        codes, classes = read_labels(y, strict=False)
        predictions, kept, weights = self._scored(X, len(codes), sample_weight)
        return float(np.average(predictions == classes[codes[kept]], weights=weights))

    def _predictions(self, values: Floats, codes: Ints) -> NDArray[Any]:
        return self.aggregator_.name(codes)


class Regressor(RegressorMixin, Predictor):  # type: ignore[misc]
    """A predictor of values. With ``_flat``, one output comes as a 1-D array."""

    aggregator_: MeanAggregator
    _flat = True

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R^2. Rows with no prediction are left out, and counted in a notice."""
        from sklearn.metrics import r2_score

        actual = read_values(y)
        predictions, kept, weights = self._scored(X, len(actual), sample_weight)
        return float(r2_score(actual[kept], predictions, sample_weight=weights))

    def _predictions(self, values: Floats, codes: Ints) -> NDArray[Any]:
        return values[:, 0] if self._flat else values

    def _state(self) -> dict[str, Any]:
        return {**super()._state(), "single_output": self._flat}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._flat = state["single_output"]


def check_target_apart(base: TrainingSet, y: Any) -> None:
    """Refuse a fitted table whose distance would look at the target; see `refuse_target`."""
    refuse_target(base.encoder, base.table, y)


def refuse_target(encoder: TableEncoder, table: Table, y: Any) -> None:
    """Refuse a table whose distance would look at the target, unless ``columns`` asks for that."""
    names = target_names(y) if table.named else ()
    for at, name in enumerate(names):
        if name not in encoder.names_ or name in (encoder.columns or ()):
            continue
        given = Column.of(np.asarray(y).reshape(-1, len(names))[:_COMPARED, at])
        if given.display() == table[name].take(slice(_COMPARED)).display():
            raise target_in_table(name)


def target_in_table(name: str) -> ValueError:
    """Return the error for a target that the distance would look at."""
    return ValueError(
        f"The target {name!r} is also a column of X, so each row's own target would choose its "
        "neighbours. Drop that column from X."
    )


def check_lengths(n_rows: int, n_targets: int) -> None:
    """Refuse a table and a target that do not line up."""
    if n_rows != n_targets:
        raise ValueError(f"X has {n_rows} rows but y has {n_targets}; they must be the same rows.")
