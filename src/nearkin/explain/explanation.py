"""The result of ``model.explain``: flat arrays that add up to the predictions."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import check_count
from nearkin._utils.typing import ColumnLike, Floats, Frame, Ints, Mask
from nearkin.core.aggregation import divide
from nearkin.core.fitted import HasSnapshot
from nearkin.explain import export, frame, render
from nearkin.explain.overrides import MOST_GROSS_PERCENT, MOST_NET_PERCENT, Choice
from nearkin.explain.request import ExplanationRequest
from nearkin.explain.what_if import WhatIf, what_if
from nearkin.search.neighbourhood import ranges
from nearkin.table import Table

# `Explanation.__getitem__` slices these fields, so a new array must be listed in one of them.
_PER_QUERY = (
    *("predictions", "answers", "found", "base_weights", "intervals", "class_sets"),
    *("votes", "class_counts"),
)
_PER_LINE = ("rows", "distances", "weights", "targets", "adjustments", "forced", "reweighted")


class Rest(NamedTuple):
    """For each query, the neighbours beyond ``top``: their number, weight and contribution."""

    rows: Ints
    weights: Floats
    contributions: Floats


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation:
    """The comparables behind each prediction, as ``model.explain`` returns them.

    Print it, show it in a notebook, or call `to_frame` or `to_json`. ``explanation[i]`` is the part
    about query i, and iterating gives each query's part in turn.

    The arrays are flat, with a *line* for each neighbour that is listed. Below, q is the number of
    queries, L that of lines, and t that of outputs or classes. A query's answer is the sum of its
    lines' `contributions`, its `rest`, and its base weight times the base rate.

    Attributes
    ----------
    predictions : ndarray or None
        As from ``predict``. None for a model with no target.
    answers : ndarray of shape (q, t)
        The weighted means, or the probabilities of the `classes`.
    found : ndarray of shape (q,)
        How many neighbours make up each answer, listed or not.
    starts : ndarray of shape (q + 1,)
        Query i has the lines ``starts[i]:starts[i + 1]``, nearest first.
    rows, distances, weights : ndarray of shape (L,)
        Each line's training row, its distance, and its share of the answer.
    targets : ndarray of shape (L, t)
        The rows' targets. For classes, 1 in the row's own class and 0 in the others.
    forced, reweighted : bool ndarray of shape (L,)
        Whether the user forced the row in, and whether the user set its weight.
    flags : dict of ndarray of shape (q,)
        Whether each query has a ``tied_vote``, an ``unseen_level``, missing values (``gaps``),
        ``too_few_rows`` or ``no_good_neighbour``.
    adjustments : ndarray of shape (L, len(adjustment_names), t) or None
        What an Auto model adds to a target for each way in which the row differs from the query.
    adjustment_names : tuple of str
        The column that each adjustment is for.
    votes, class_counts : ndarray of shape (q, t) or None
        Each class's share of the weighted vote before any adjustment, and its number of neighbours.
    base_rate : ndarray of shape (t,) or None
        The class frequencies towards which an Auto classifier smooths its probabilities.
    base_weights : ndarray of shape (q,) or None
        The base rate's share of each answer.
    intervals : ndarray of shape (q, 2) or None
        The lower and upper end of each prediction interval.
    class_sets : bool ndarray of shape (q, t) or None
        The classes in each prediction set.
    coverage : float or None
        The share of cases in which the interval or the set should hold the truth.

    See Also
    --------
    nearkin.report.write_explanations : Write a printable page for each query.
    nearkin.report.plot_map : Plot a query and its comparables on a map.

    Examples
    --------
    >>> from nearkin import KNNRegressor
    >>> homes = {"id": [11, 12, 13], "area": [70, 80, 150]}
    >>> model = KNNRegressor(2).fit(homes, [200, 220, 400])
    >>> explanation = model.explain({"area": [90]})
    >>> explanation.rows, explanation.weights, explanation.predictions
    (array([1, 0]), array([0.5, 0.5]), array([210.]))
    """

    model: HasSnapshot
    request: ExplanationRequest
    rebuild: Callable[[HasSnapshot, ExplanationRequest], "Explanation"]  # `builder.explain`
    predictions: NDArray[Any] | None
    answers: Floats
    found: Ints
    starts: Ints
    rows: Ints
    distances: Floats
    weights: Floats
    targets: Floats
    forced: Mask
    reweighted: Mask
    flags: dict[str, Mask]
    adjustments: Floats | None = None
    adjustment_names: tuple[str, ...] = ()
    votes: Floats | None = None
    class_counts: Floats | None = None
    base_weights: Floats | None = None
    base_rate: Floats | None = None
    intervals: Floats | None = None
    class_sets: Mask | None = None
    coverage: float | None = None
    positions: Ints | None = None  # where the queries stood, if this is a part

    def __len__(self) -> int:
        return len(self.found)

    def __iter__(self) -> Iterator["Explanation"]:
        return (self[query] for query in range(len(self)))

    def __getitem__(self, queries: int | slice | Sequence[int] | NDArray[Any]) -> "Explanation":
        chosen = np.atleast_1d(np.arange(len(self))[queries])
        counts = self.starts[chosen + 1] - self.starts[chosen]
        starts = np.concatenate([[0], np.cumsum(counts)])
        lines = ranges(self.starts[chosen], counts)
        parts = {
            name: values[picked]
            for names, picked in ((_PER_QUERY, chosen), (_PER_LINE, lines))
            for name in names
            if (values := getattr(self, name)) is not None
        }
        return replace(
            self,
            request=self.request.take(chosen),
            starts=starts,
            flags={name: raised[chosen] for name, raised in self.flags.items()},
            positions=self.query_numbers[chosen],
            **parts,
        )

    def without(self, *identifiers: ColumnLike, rows: ColumnLike = ()) -> "Explanation":
        """Strike out comparables and answer again. The next nearest rows replace them.

        Parameters
        ----------
        *identifiers : scalar or array-like
            Values of an identifier column. If the table has none, training row numbers.
        rows : int or array-like of int, default=()
            Training row numbers, counted from 0.

        Returns
        -------
        Explanation
            Of the same queries. Rows that were already struck out stay so.

        Raises
        ------
        ValueError
            If no training row has one of the identifiers or numbers.

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> homes = {"id": [11, 12, 13], "area": [70, 80, 150]}
        >>> explanation = KNNRegressor(2).fit(homes, [200, 220, 400]).explain({"area": [90]})
        >>> explanation.without(11).predictions
        array([310.])
        """
        named = [one for given in identifiers for one in np.asarray(given).ravel().tolist()]
        return self.answering(self.request.striking(self.model.training_set_, named, rows))

    def answering(self, request: ExplanationRequest) -> "Explanation":
        """Explain a changed request for the same cases. For nearkin's own use."""
        return replace(self.rebuild(self.model, request), positions=self.positions)

    def what_if(self, changes: Mapping[Any, object]) -> WhatIf:
        """Change the cases, and answer again: with the same comparables, and with new ones.

        Parameters
        ----------
        changes : dict
            By column, a new value, or one for each case. For a number or a date, text with a sign
            is a difference: ``"+250"``, ``"-10%"`` or ``"+6 months"``. ``"=-5"`` is a new value.

        Returns
        -------
        WhatIf
            The three explanations, all under this one's overrides.

        See Also
        --------
        without : Strike out comparables.

        Examples
        --------
        >>> from nearkin import AutoKNNRegressor
        >>> area, age = np.random.default_rng(0).uniform(50, 150, (2, 300))
        >>> model = AutoKNNRegressor().fit({"area": area, "age": age}, 3 * area - age)
        >>> changed = model.explain({"area": [100], "age": [100]}).what_if({"area": "+10"})
        >>> changed.before.predictions.round(), changed.same_comparables.predictions.round()
        (array([200.]), array([230.]))
        """
        return what_if(self, changes)

    def next_nearest(self, count: int = 10) -> list[list[export.Record]]:
        """Return the nearest eligible rows that are not comparables, as candidates to force in.

        Parameters
        ----------
        count : int, default=10
            The most rows for each query.

        Returns
        -------
        list of list of dict
            For each query, records like the ``neighbours`` of `to_dict`, with no weight. They pass
            the filters, and are not struck out; they may exceed ``max_gross``.

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> homes = {"id": [11, 12, 13], "area": [70, 80, 150]}
        >>> explanation = KNNRegressor(2).fit(homes, [200, 220, 400]).explain({"area": [90]})
        >>> [line["identifier"] for line in explanation.next_nearest()[0]]
        [13]
        """
        check_count("count", count)
        used = self
        if self.rest.rows.any():
            used = self.rebuild(self.model, self.request._replace(top=None))
        most, choice = int(self.found.max(initial=0)) + count, self.request.choice
        wider = Choice(n_neighbors=most, one_per_entity=bool(choice and choice.one_per_entity))
        nearby = self.rebuild(self.model, self.request._replace(top=most, choice=wider))
        result = []
        for own, candidates in zip(used, nearby, strict=True):
            lines = np.flatnonzero(~np.isin(candidates.rows, own.rows))[:count]
            arrays = {name: getattr(candidates, name) for name in _PER_LINE}
            arrays = {name: array[lines] for name, array in arrays.items() if array is not None}
            arrays |= {"weights": np.zeros(len(lines)), "starts": np.array([0, len(lines)])}
            result.append(export.line_records(replace(candidates, **arrays)))
        return result

    @cached_property
    def query_numbers(self) -> Ints:
        """(q,) where each query stood in the table that was explained."""
        return np.arange(len(self)) if self.positions is None else self.positions

    @cached_property
    def query_indices(self) -> Ints:
        """(L,) the query of each line."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def cases(self) -> Table:
        """The queries' own values."""
        return self.request.cases

    @cached_property
    def comparables(self) -> Table:
        """The identifiers and original values of each line's training row."""
        return self.model.training_set_.take(self.rows)

    @property
    def classes(self) -> NDArray[Any] | None:
        """A classifier's ``class_order_``, which is the order of the t classes in every array."""
        return getattr(self.model, "class_order_", None)

    @property
    def outputs(self) -> list[str]:
        """The names of the t outputs or classes."""
        if self.classes is not None:
            spelt = list(map(str, self.classes))
            return spelt if len(set(spelt)) == len(spelt) else list(map(repr, self.classes))
        names, width = getattr(self.model, "target_names_", ()), self.answers.shape[1]
        return list(names) or (["target"] if width == 1 else [f"y{at}" for at in range(width)])

    @property
    def columns(self) -> list[str]:
        """The columns that the distance is made of."""
        return self.model.training_set_.columns

    @cached_property
    def shares(self) -> Floats | None:
        """(L, `columns`) each column's share of each distance; None if it has no parts.

        A line's shares add up to 1, or to 0 where the distance is 0.
        """
        return self.model.training_set_.shares(self.request.queries, self.query_indices, self.rows)

    @cached_property
    def adjusted(self) -> Floats:
        """(L, t) the targets after their adjustments."""
        return self.targets if self.adjustments is None else self.targets + self.adjustments.sum(1)

    @cached_property
    def contributions(self) -> Floats:
        """(L, t) what each line adds to the answer."""
        return self.weights[:, None] * self.adjusted

    @property
    def net_adjustment(self) -> Floats:
        """(L, t) the sum of the adjustments, in percent of the target; NaN for a target of 0."""
        return divide(100 * (self.adjusted - self.targets), abs(self.targets))

    @property
    def gross_adjustment(self) -> Floats:
        """(L, t) the sum of the adjustments' sizes, in percent of the target."""
        sizes = 0 * self.targets if self.adjustments is None else abs(self.adjustments).sum(1)
        return divide(100 * sizes, abs(self.targets))

    @property
    def large_adjustment(self) -> Mask:
        """(L,) whether a value is adjusted by over 15% net or 25% gross, as appraisers mark."""
        if self.classes is not None:
            return np.zeros(len(self.rows), bool)
        net, gross = abs(self.net_adjustment), self.gross_adjustment
        return np.asarray(((net > MOST_NET_PERCENT) | (gross > MOST_GROSS_PERCENT)).any(1))

    @cached_property
    def rest(self) -> Rest:
        """The line that stands for the rows beyond ``top``; all zero where there are none."""
        unlisted = self.found - np.diff(self.starts)
        left = np.column_stack([np.ones(len(self)), self.answers])
        listed = np.flatnonzero(np.diff(self.starts))
        parts = np.column_stack([self.weights, self.contributions])
        left[listed] -= np.add.reduceat(parts, self.starts[listed])
        if self.base_weights is not None and self.base_rate is not None:
            left -= np.outer(self.base_weights, [1, *self.base_rate])
        left[unlisted == 0] = 0
        return Rest(unlisted, np.maximum(left[:, 0], 0), left[:, 1:])

    def to_dict(self) -> list[export.Record]:
        """Return the explanation as plain Python values.

        Returns
        -------
        list of dict
            A record for each query, with its ``prediction``, ``flags``, ``notes``, ``values`` and
            ``neighbours``. Missing values are None.

        See Also
        --------
        to_json : The same records as text.

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> homes = {"id": [11, 12, 13], "area": [70, 80, 150]}
        >>> explanation = KNNRegressor(2).fit(homes, [200, 220, 400]).explain({"area": [90]})
        >>> [line["identifier"] for line in explanation.to_dict()[0]["neighbours"]]
        [12, 11]
        """
        return export.records(self)

    def to_json(self, indent: int | None = None) -> str:
        """Return the records of `to_dict` as JSON.

        Parameters
        ----------
        indent : int, optional
            The spaces for each level of nesting. By default all is on one line.

        Returns
        -------
        str

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> homes = {"id": [11, 12, 13], "area": [70, 80, 150]}
        >>> explanation = KNNRegressor(2).fit(homes, [200, 220, 400]).explain({"area": [90]})
        >>> json.loads(explanation.to_json())[0]["prediction"]
        210.0
        """
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False, check_circular=False)

    def to_frame(self, library: str | None = None) -> Frame:
        """Return a frame with a row for each line, including those of the rest and the base rate.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, optional
            By default that of the queries. For an array it is pandas, if that is installed and
            Polars is not imported.

        Returns
        -------
        DataFrame
            Each query's ``contribution`` column adds up to its prediction.

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> homes = {"id": [11, 12, 13], "area": [70, 80, 150]}
        >>> explanation = KNNRegressor(2).fit(homes, [200, 220, 400]).explain({"area": [90]})
        >>> explanation.to_frame("polars")["contribution"].to_list()
        [110.0, 100.0]
        """
        return frame.to_frame(self, library)

    def to_text(
        self, queries: int | None = None, columns: int | None = 12, width: int = 100
    ) -> str:
        """Lay the explanation out for a terminal.

        Parameters
        ----------
        queries : int, optional
            How many queries to show. By default all.
        columns : int or None, default=12
            How many of the table's columns to show, those that matter most first. None is all.
        width : int, default=100
            The characters in a line. A wider table continues below.

        Returns
        -------
        str

        Examples
        --------
        >>> from nearkin import KNNRegressor
        >>> homes = {"id": [11, 12, 13], "area": [70, 80, 150]}
        >>> explanation = KNNRegressor(2).fit(homes, [200, 220, 400]).explain({"area": [90]})
        >>> explanation.to_text().splitlines()[0]
        'Case 0: 210'
        """
        return render.as_text(self, queries, columns, width)

    def __repr__(self) -> str:
        return self.to_text(queries=5)

    def _repr_html_(self) -> str:
        return render.as_html(self, queries=5, columns=12)
