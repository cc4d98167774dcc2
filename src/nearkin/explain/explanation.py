"""The result of ``model.explain``: flat arrays that add up to the predictions."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import divide
from nearkin.search.neighbourhood import ranges
from nearkin.table import Table

if TYPE_CHECKING:
    from nearkin.explain.builder import Request
    from nearkin.models.base import NeighbourModel

_PER_QUERY = (
    *("predictions", "answers", "found", "base_weights", "intervals", "class_sets"),
    *("votes", "class_counts"),
)
_PER_LINE = ("rows", "distances", "weights", "targets", "adjustments")


class Rest(NamedTuple):
    """Per query, the rows that a cut list leaves out: how many, and what they add together."""

    rows: Ints
    weights: Floats
    contributions: Floats


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation:
    """The comparables behind each prediction.

    Print it, show it in a notebook, or call `to_frame` or `to_json`. ``explanation[i]`` is the
    part about one query. With q queries, L listed lines and t outputs or classes, a query's
    answer is the sum of its lines' `contributions`, its `rest` and its base-rate line.

    Attributes
    ----------
    predictions : as from ``predict``; None for a model with no target
    answers : (q, t)
        The weighted means, or the probabilities.
    found : (q,)
        How many rows have a say, listed or not.
    starts : (q + 1,)
        Query i has the lines ``starts[i]:starts[i + 1]``, nearest first.
    rows, distances, weights : (L,)
        Each line's training row, its distance, and its share of the answer.
    targets : (L, t)
        The rows' targets; for classes, 1 in the row's own class.
    adjustments : (L, a, t) or None
        What is added to a target for the row's difference in each of ``adjustment_names``.
    votes, class_counts : (q, t) or None
        For classes: each one's share of the weighted vote before any adjustment, and its rows.
    base_weights : (q,) or None
        The weight of the line that smooths towards ``base_rate``, (t,).
    intervals : (q, 2) or None; class_sets : (q, t) bool or None
        What should hold the truth in a share ``coverage`` of cases.
    flags : dict of (q,) bool
        ``tied_vote``, ``unseen_level``, ``gaps``, ``too_few_rows`` and ``no_good_neighbour``.

    Examples
    --------
    >>> from nearkin import KNNRegressor
    >>> homes = {"id": [11, 12, 13], "area": [70, 80, 150]}
    >>> model = KNNRegressor(2).fit(homes, [200, 220, 400])
    >>> explanation = model.explain({"area": [90]})
    >>> explanation.rows, explanation.weights, explanation.predictions
    (array([1, 0]), array([0.5, 0.5]), array([210.]))
    >>> explanation.without(11).predictions
    array([310.])
    """

    model: "NeighbourModel"
    request: "Request"
    predictions: NDArray[Any] | None
    answers: Floats
    found: Ints
    starts: Ints
    rows: Ints
    distances: Floats
    weights: Floats
    targets: Floats
    flags: dict[str, NDArray[np.bool_]]
    adjustments: Floats | None = None
    adjustment_names: tuple[str, ...] = ()
    votes: Floats | None = None
    class_counts: Floats | None = None
    base_weights: Floats | None = None
    base_rate: Floats | None = None
    intervals: Floats | None = None
    class_sets: NDArray[np.bool_] | None = None
    coverage: float | None = None
    positions: Ints | None = None  # where the queries stood, if this is a part

    def __len__(self) -> int:
        return len(self.found)

    def __iter__(self) -> Iterator["Explanation"]:
        return (self[query] for query in range(len(self)))

    def __getitem__(self, queries: Any) -> "Explanation":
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

    def without(self, *identifiers: Any, rows: Any = ()) -> "Explanation":
        """Strike out comparables and answer again; the next nearest rows take their places.

        Name them by identifier, or by training row number in ``rows``. Where the table has no
        identifier, the row number serves as one.
        """
        from nearkin.explain.builder import explain

        named = [one for given in identifiers for one in np.atleast_1d(given).tolist()]
        request = self.request.striking(self.model.training_set_, named, rows)
        return replace(explain(self.model, request), positions=self.positions)

    @cached_property
    def query_numbers(self) -> Ints:
        """(q,) where each query stood in the table that was explained."""
        return np.arange(len(self)) if self.positions is None else self.positions

    @cached_property
    def owners(self) -> Ints:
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
        return self.model.training_set_.shares(self.request.queries, self.owners, self.rows)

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

    def to_dict(self) -> list[dict[str, Any]]:
        """Return one record of plain values per query; gaps are None."""
        from nearkin.explain.export import records

        return records(self)

    def to_json(self, indent: int | None = None) -> str:
        """Return `to_dict` as JSON."""
        return json.dumps(self.to_dict(), indent=indent, allow_nan=False, check_circular=False)

    def to_frame(self, library: str | None = None) -> Any:
        """Return a frame with one row per line; a query's contributions add up to its prediction.

        ``library`` is ``"pandas"``, ``"polars"`` or ``"pyarrow"``: by default that of the
        queries. For an array it is pandas, if that is installed and Polars is not imported.
        """
        from nearkin.explain.frame import frame

        return frame(self, library)

    def to_text(
        self, queries: int | None = None, columns: int | None = 12, width: int = 100
    ) -> str:
        """Lay out the first ``queries``, with the ``columns`` that matter most; None is all."""
        from nearkin.explain.render import as_text

        return as_text(self, queries, columns, width)

    def __repr__(self) -> str:
        return self.to_text(queries=5)

    def _repr_html_(self) -> str:
        from nearkin.explain.render import as_html

        return as_html(self, queries=5, columns=12)
