"""A table and its targets, read once and then sliced for each fold."""

from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from narwhals.dependencies import is_pyarrow_table
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import _check_method_params

from nearkin._utils.errors import counted, quietly
from nearkin._utils.typing import ColumnLike, Floats, Ints, TableLike
from nearkin.core.checks import check_lengths
from nearkin.core.constraints import Constraints
from nearkin.core.grouping import Grouping, group_rows
from nearkin.core.splitters import CV, Fold, count_folds, make_folds
from nearkin.core.targets import (
    label_array,
    label_encoded,
    positive_code,
    read_groups,
    read_labels,
    read_values,
    read_weights,
)
from nearkin.core.training_rows import read_rows
from nearkin.models.base import NeighbourModel
from nearkin.selection.metrics import CandidateOutputs
from nearkin.selection.pipelines import first_step, last_step
from nearkin.table import Table, TableEncoder

if TYPE_CHECKING:
    from nearkin.selection.sharded import ClusterTuning


@dataclass(frozen=True, eq=False)
class LabelledData:
    """A table of n rows and its targets, of t classes or outputs.

    Attributes
    ----------
    X : as the user gave it
    actual : (n,) class codes, or (n, t) values
    classes : (t,) or None
    positive : int
        The code of the positive class.
    flat : bool
        Whether the target came as one plain column.
    weights : (n,) or None
        The rows' weights in the scores.
    sharded : nearkin.selection.sharded.ClusterTuning or None
        The Dask table of which these rows are a sample.
    fit_params : dict or None
        Keyword arguments for an estimator's ``fit`` on all the rows. By default, the weights.
    """

    X: TableLike
    actual: NDArray[Any]
    classes: NDArray[Any] | None = None
    positive: int = -1
    flat: bool = True
    weights: Floats | None = None
    sharded: "ClusterTuning | None" = None
    fit_params: dict[str, Any] | None = None

    @classmethod
    def of(
        cls,
        estimator: BaseEstimator,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
    ) -> Self:
        """Read ``y`` as this estimator would. A fitted one's classes come first."""
        if not is_classifier(estimator):
            values = read_values(y)
            weights = read_weights(sample_weight, len(values))
            data = cls(X, np.column_stack([values]), flat=values.ndim == 1, weights=weights)
        else:
            last = last_step(estimator)
            fitted = getattr(last, "class_order_", getattr(last, "classes_", None))
            order = getattr(last, "classes", None) if fitted is None else fitted
            codes, classes = read_labels(y, strict=order is None)
            if fitted is None and order is not None and label_encoded(classes, order):
                codes, classes = read_labels(y, order)
            elif order is not None:
                classes, found = with_classes(order, classes), classes
                codes = recode(found, classes).astype(codes.dtype)[codes]
            named = getattr(last, "positive", None), getattr(last, "classes", None)
            positive = positive_code(*named, classes)
            data = cls(X, codes, classes, positive, True, read_weights(sample_weight, len(codes)))
        check_lengths(len(data.table), len(data.actual))
        return data

    @cached_property
    def table(self) -> Table:
        """The rows, in the form that nearkin's estimators read quickest."""
        return Table.of(self.X)

    @property
    def width(self) -> int:
        """The number of classes or outputs."""
        return int(self.actual.shape[1] if self.classes is None else len(self.classes))

    def split(
        self, cv: CV, estimator: BaseEstimator, groups: ColumnLike | None = None
    ) -> tuple[list[Fold] | None, Grouping]:
        """Return the folds of ``cv``, None for leave-one-out, and the rows kept together.

        The default folds keep together ``groups``, the rows of one entity, and copies.
        """
        n_rows = len(self.actual)
        grouping = Grouping(None if groups is None else read_groups(groups, n_rows))
        if count_folds(cv, n_rows):
            grouping = self._find_groups(estimator, grouping.codes)
        stratify = self.classes is not None
        return make_folds(cv, self.X, self.actual, grouping.codes, stratify), grouping

    def _find_groups(self, estimator: BaseEstimator, groups: Ints | None) -> Grouping:
        """Find entities and copies, reading the columns as a nearkin estimator would."""
        first = first_step(estimator)
        ours = isinstance(first, NeighbourModel | TableEncoder)
        try:
            with quietly():
                rows = read_rows(
                    self.table,
                    columns=first.columns if ours else None,
                    constraints=Constraints.of(first if ours else None),
                )
        except (TypeError, ValueError):
            if ours:
                raise
            return Grouping(groups)  # another estimator may take input that is no table of ours
        return group_rows(rows.encoder, rows.table, rows.points, self.actual, groups)

    def rows_for(self, estimator: BaseEstimator, rows: Ints, train: Ints | None = None) -> Any:
        """Return some of the rows, in a form that the estimator takes.

        Of precomputed distances, only those to the rows ``train`` are kept.
        """
        if estimator is not None and train is not None and get_tags(estimator).input_tags.pairwise:
            return self.table.matrix[np.ix_(rows, train)]
        first = first_step(estimator)
        if isinstance(first, NeighbourModel | TableEncoder):
            return self.table.take(rows)
        if isinstance(self.X, dict | Table):
            taken = self.table.take(rows)
            return taken.to_frame() if taken.named else taken.matrix
        if is_pyarrow_table(self.X):  # which scikit-learn indexes only from 1.7
            return self.X.take(rows)
        return _safe_indexing(self.table.matrix if self.table.is_sparse else self.X, rows)

    def params_for(self, params: dict[str, Any], rows: Ints) -> dict[str, Any]:
        """Return keyword arguments, with those that have a value for each row cut to these rows."""
        return dict(_check_method_params(self.actual, params, rows))

    def targets(self, rows: Ints | slice = slice(None)) -> NDArray[Any]:
        """Return some rows' targets as the user gave them."""
        return self.decode(self.actual[rows])

    def decode(self, encoded: NDArray[Any]) -> NDArray[Any]:
        """Turn class codes into labels, and a single column of values into a flat array."""
        if self.classes is not None:
            return np.asarray(self.classes[encoded])
        return encoded[:, 0] if self.flat else encoded

    def answers(
        self, rows: Ints, outputs: Floats, predicted_codes: NDArray[Any], classes: Any = None
    ) -> CandidateOutputs:
        """Put outputs beside the actual targets. ``classes`` are the model's own."""
        if self.classes is not None and not np.array_equal(classes, self.classes):
            codes = recode(classes, self.classes)
            given, outputs = outputs, np.zeros((*outputs.shape[:2], self.width))
            outputs[:, :, codes] = given
            outputs[np.isnan(given[:, :, 0])] = np.nan
            predicted_codes = codes[predicted_codes]
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        return CandidateOutputs(self.actual[rows], outputs, predicted_codes, weights)

    def predict(
        self, model: BaseEstimator, queries: TableLike, rows: Ints, leave_out: Ints | None = None
    ) -> CandidateOutputs:
        """Return any fitted model's outputs for ``queries``, which stand for these rows."""
        outputs = None
        if isinstance(model, NeighbourModel):
            predicted, outputs, _ = model.answer(queries, leave_out=leave_out)
        else:
            predicted = np.asarray(model.predict(queries))
        if self.classes is None:
            values = predicted.astype(float).reshape(1, len(rows), -1)
            if values.shape[2] != self.width:
                raise ValueError(
                    f"y has {counted(self.width, 'column')}; the model has {values.shape[2]}."
                )
            return self.answers(rows, values, np.empty((1, 0), int))
        predicted_codes = recode(predicted, model.classes_)
        if outputs is None:
            certain = predicted_codes[:, None] == np.arange(len(model.classes_))
            outputs = model.predict_proba(queries) if hasattr(model, "predict_proba") else certain
        return self.answers(
            rows, np.asarray(outputs, float)[None], predicted_codes[None], model.classes_
        )


def recode(labels: ArrayLike, classes: NDArray[Any]) -> Ints:
    """Return each label's position among the classes, or -1."""
    position = {label: code for code, label in enumerate(classes.tolist())}
    cells = np.asarray(labels).tolist()
    return np.fromiter((position.get(cell, -1) for cell in cells), np.int64, len(cells))


def with_classes(first: ArrayLike, others: NDArray[Any]) -> NDArray[Any]:
    """Return the classes ``first``, then those of ``others`` that are not among them."""
    known = np.asarray(first, object).tolist()
    new = list(filterfalse(set(known).__contains__, others.tolist()))
    if len(new) == len(others):
        raise ValueError(
            f"None of the labels, such as {new[0]!r}, is among the classes {known[:10]}. "
            "Check that they are the right column, spelt in the same way."
        )
    return label_array([*known, *new])
