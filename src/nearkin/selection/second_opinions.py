"""A second opinion: another kind of model on the same columns, and where the two disagree."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline

from nearkin._utils.display import DisplayTable, page_html, page_text, printable
from nearkin._utils.errors import counted, quietly
from nearkin._utils.typing import ColumnLike, Floats, Frame, Ints, Mask, TableLike
from nearkin.core.output_columns import output_columns
from nearkin.core.splitters import CV, is_loo
from nearkin.models.base import NeighbourModel
from nearkin.models.predictors import Predictor
from nearkin.selection.candidates import fit
from nearkin.selection.evaluation import evaluate
from nearkin.selection.held_out import fitted_model, predict_held_out
from nearkin.selection.labelled_data import LabelledData, recode
from nearkin.selection.predictions import Predictions, out_of_fold
from nearkin.selection.results import Evaluation, title, with_margin
from nearkin.table import Table, TableEncoder


@dataclass(frozen=True, eq=False, repr=False)
class Opinion:
    """The neighbours and another model on the same rows. It prints where they disagree most.

    Attributes
    ----------
    name : str
        What the other model is.
    neighbours, other : Evaluation
        Their ``predictions`` are of the same rows, in the same order.
    disagreement : (rows,)
        The absolute difference of the values, or the share of probability that would have to move.

    See Also
    --------
    second_opinion : Makes one.

    Examples
    --------
    >>> from nearkin import KNNRegressor
    >>> X, y = [[x] for x in range(20)], [10.0 * x for x in range(20)]
    >>> second_opinion(KNNRegressor(2).fit(X, y), X, y).name
    'a linear regression'
    """

    name: str
    neighbours: Evaluation
    other: Evaluation
    disagreement: Floats

    def order(self) -> Ints:
        """Return the predictions' positions: other classes first, then by disagreement.

        Returns
        -------
        ndarray of int
        """
        return np.lexsort((-self.disagreement, ~self._differ))

    @property
    def _differ(self) -> Mask:
        ours, theirs = self.neighbours.predictions, self.other.predictions
        if ours.classes is None:
            return np.zeros(len(ours.actual), bool)
        return np.asarray(ours.predicted != theirs.predicted)

    @property
    def summary(self) -> str:
        """The comparison in plain words."""
        ours, theirs, count = self.neighbours.scores, self.other.scores, len(self.disagreement)
        start = f"On the same {counted(count, 'row')}, {self.name}"
        if "accuracy" in ours:
            return (
                f"{start} is right {theirs['accuracy']:.1%} of the "
                f"time and the neighbours {ours['accuracy']:.1%}. They name different classes for "
                f"{self._differ.sum():,}."
            )
        return (
            f"{start} is off by {printable(theirs['mae'])} on "
            f"average and the neighbours by {printable(ours['mae'])}. For half of the rows, their "
            f"answers are within {printable(float(np.median(self.disagreement)))} of each other."
        )

    def table(self, count: int | None = None) -> Table:
        """Return the rows that they disagree on most, with the truth and both answers.

        Parameters
        ----------
        count : int, optional
            How many rows; by default all.

        Returns
        -------
        Table
        """
        ours = self.neighbours.predictions
        columns = {
            "row": ours.row_numbers,
            **output_columns("actual", ours.actual),
            **output_columns("neighbours", ours.predicted),
            **output_columns("other", self.other.predictions.predicted),
            "disagreement": self.disagreement,
        }
        return Table.of(columns).take(self.order()[:count])

    def to_frame(self, library: str | None = None) -> Frame:
        """Return every row, the largest disagreement first.

        Parameters
        ----------
        library : {"polars", "pandas", "pyarrow"}, optional
            By default pandas, unless it is absent or the program has imported Polars.

        Returns
        -------
        frame
        """
        return self.table().to_frame(library)

    def grids(self, count: int = 10) -> dict[str, DisplayTable]:
        """Return the tables for people to read, by heading.

        Parameters
        ----------
        count : int, default=10
            How many of the largest disagreements to list.

        Returns
        -------
        dict of DisplayTable
        """
        both = self.neighbours, self.other
        scores = [
            [title(name), *(with_margin(e.scores[name], e.margins[name], name) for e in both)]
            for name in self.other.scores
        ]
        rows = self.table(count).to_dict()
        return {
            "Scores": DisplayTable(["", "neighbours", "other"], scores),
            "Largest disagreements": DisplayTable(
                list(rows), list(zip(*rows.values(), strict=True))
            ),
        }

    def __repr__(self) -> str:
        return page_text([self.summary], self.grids())

    def _repr_html_(self) -> str:
        return page_html([self.summary], self.grids())


def second_opinion(
    model: BaseEstimator,
    X: TableLike,
    y: ColumnLike,
    *,
    other: BaseEstimator | None = None,
    test: tuple[TableLike, ColumnLike] | None = None,
    cv: CV = None,
    groups: ColumnLike | None = None,
    predictions: Predictions | None = None,
    max_rows: int | None = None,
) -> Opinion:
    """Fit another kind of model on the same columns, and find where it and the neighbours differ.

    Parameters
    ----------
    model : estimator
        A fitted nearkin classifier or regressor, or a `KNNSearchCV` of one.
    X : table
        The training rows.
    y : array-like of shape (rows,) or (rows, outputs)
        Their targets.
    other : estimator, optional
        By default a logistic or a ridge regression. It is given the columns z-scored and one-hot,
        with means for missing values. A pipeline or a nearkin estimator is given the raw table.
    test : (X, y), optional
        The rows to compare on. Without them, both predict training rows that they did not
        learn from.
    cv : int, splitter, list of folds or "loo", optional
        By default five shuffled folds, stratified for classes, which keep together the rows of one
        entity, and copies. A number gives that many such folds.
    groups : array-like of shape (rows,), optional
        Rows with the same label stay in the same fold.
    predictions : Predictions, optional
        The neighbours' predictions of those rows, if they are already known.
    max_rows : int, optional
        The other model learns from a random sample of at most so many rows.

    Returns
    -------
    Opinion

    See Also
    --------
    nearkin.evaluate : Score one model.

    Examples
    --------
    >>> from nearkin import KNNRegressor
    >>> X, y = [[x] for x in range(20)], [10.0 * x for x in range(20)]
    >>> opinion = second_opinion(KNNRegressor(2).fit(X, y), X, y, test=([[9], [40]], [90, 400]))
    >>> opinion.table(1).to_dict()["row"]  # neighbours cannot follow a trend beyond the data
    [1]
    """
    model = fitted_model(model)
    if not isinstance(model, Predictor):
        raise TypeError(f"A nearkin classifier or regressor is needed; got {type(model).__name__}.")
    name, other = _other(model, other)
    data, random = LabelledData.of(model, X, y), np.random.default_rng(0)
    everything = np.arange(len(data.actual))

    def some(rows: Ints) -> Ints:
        return np.sort(random.permutation(rows)[:max_rows])

    if test is not None:
        ours = predictions or predict_held_out(model, *test)
        with quietly():
            theirs = predict_held_out(fit(other, data, some(everything)), *test)
    else:
        # The other model has no quick leave-one-out.
        folds = data.split(None if is_loo(cv) else cv, model, groups)[0] or []
        if predictions is None and (cv is not None or groups is not None):
            predictions = out_of_fold(model, X, y, cv=cv if is_loo(cv) else folds)
        ours = predictions or predict_held_out(model, X, y)
        rest = np.setdiff1d(everything, ours.row_numbers)
        if len(rest) >= len(ours.actual) and cv is None:  # hold the same rows out from both
            folds = [(rest, np.unique(ours.row_numbers))]
        theirs = out_of_fold(other, X, y, cv=[(some(train), held) for train, held in folds])

    ours, theirs = evaluate(ours).predictions, evaluate(theirs).predictions
    _, here, there = np.intersect1d(ours.row_numbers, theirs.row_numbers, return_indices=True)
    ours = replace(ours.take(here), later=None)
    theirs = replace(theirs.take(there), groups=ours.groups)
    if ours.classes is None or theirs.classes is None:
        apart = np.column_stack([np.abs(ours.predicted - theirs.predicted)]).mean(1)
    elif ours.probabilities is None or theirs.probabilities is None:
        apart = np.asarray(ours.predicted != theirs.predicted, float)
    else:
        codes = recode(theirs.classes, ours.classes)
        shared = np.minimum(ours.probabilities[:, codes], theirs.probabilities)
        apart = 1 - shared[:, codes >= 0].sum(1)
    return Opinion(name, evaluate(ours), evaluate(theirs), apart)


def _other(model: Predictor, other: BaseEstimator | None) -> tuple[str, BaseEstimator]:
    """Return what to call the other model, and the model ready for a raw table."""
    name = type(other).__name__
    if other is None and is_classifier(model):
        name, other = "a logistic regression", LogisticRegression(max_iter=1000)
    elif other is None:
        name, other = "a linear regression", Ridge()
    elif is_classifier(other) != is_classifier(model):
        kind = "classifier" if is_classifier(model) else "regressor"
        raise TypeError(f"The second opinion must be a {kind}, as the model is; got {name}.")
    if isinstance(other, Pipeline | NeighbourModel):
        return name, other
    encoder = TableEncoder(model.encoder_.columns)
    return name, make_pipeline(encoder, SimpleImputer(keep_empty_features=True), other)
