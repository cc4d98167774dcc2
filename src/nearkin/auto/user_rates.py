"""`UserRate`: what the user says a difference in one column is worth, in place of what was learned.

A model is always learned as if the user had said nothing, so one column's rate never changes the
others'. `Parameters.with_user_rates` then removes or bends that column's curve, and the adjuster
adds the user's amounts last, where no shrinking or clipping reaches them. The score and the
intervals are measured with them in place.
"""

from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Floats, Ints
from nearkin.auto.basis import SplineBasis
from nearkin.auto.piecewise import monotonic
from nearkin.distances.points import Points

_STORED = StoredFields(
    column="name",
    wording="wording",
    sources="sources",
    code_column="code_column",
    code_values="code_values",
    amount="amount",
    share="share",
    mean="mean",
    direction="direction",
    positive_class="output",
)


class UserRate(NamedTuple):
    """A rate, a fixed direction, or no adjustment at all, for one of the user's columns.

    Attributes
    ----------
    name : str
    wording : str
        What the user asked for, such as "+0.5% a month" or "switched off".
    sources : int64 array
        The column's entries, numbered as in `SplineBasis.sources`. A rate reads the first.
    code_column : int
        Where the column is in the block of codes, or -1.
    code_values : float64 array
        The number that each of those codes stands for.
    amount, share : float
        What one unit adds: an amount of the target, and a share of the comparable's own target.
    mean : float
        The column's mean in the training rows, from which reasons are measured.
    direction : int
        1 or -1 keeps the learned curve, and makes it only rise or only fall. 0 removes it.
    output : int
        The class whose probability the direction is for; 0 for values.
    """

    name: str
    wording: str
    sources: Ints
    code_column: int = -1
    code_values: Floats = np.empty(0)
    amount: float = 0.0
    share: float = 0.0
    mean: float = 0.0
    direction: int = 0
    output: int = 0

    @property
    def adds(self) -> bool:
        """Whether it is a rate other than 0."""
        return bool(self.amount or self.share)

    def values(self, points: Points, rows: Ints | slice = slice(None)) -> Floats:
        """Return the column as numbers, which are not finite where it is missing or unseen."""
        if self.code_column < 0:
            return np.asarray(points.numbers[rows, self.sources[0]], float)
        lookup = np.append(self.code_values, [np.nan, np.nan])
        return np.asarray(lookup[points.codes[rows, self.code_column]])

    def adjustments(self, to: Floats, own: Floats | float, targets: Floats | float) -> Floats:
        """Return what is added to ``targets`` for going from their ``own`` values ``to`` others.

        Where either value is missing, nothing is.
        """
        with np.errstate(invalid="ignore"):
            differences = to - own
        known = np.where(np.isfinite(differences), differences, 0)
        return np.asarray(known * (self.amount + self.share * targets))

    def terms(self, basis: SplineBasis) -> Ints:
        """Return the columns of a basis that read this one. The plain curve is the first."""
        terms = np.flatnonzero(np.isin(basis.sources[basis.parents], self.sources).any(1))
        return terms[np.argsort(basis.is_derived[terms], kind="stable")]

    def constrain(self, basis: SplineBasis, curves: Floats, frequencies: Floats) -> None:
        """Remove the column's curves in place; with a direction, keep the nearest monotonic one."""
        terms = self.terms(basis)
        curves[:-1][np.isin(basis.column_of, terms[abs(self.direction) :])] = 0
        if not self.direction or not len(terms):
            return
        span = basis.span(terms[0])
        functions = np.arange(span.start, span.stop)
        if self.code_column >= 0:
            by_code = basis.categories[terms[0] - len(basis.knots)]
            functions = span.start + by_code[np.argsort(self.code_values[: len(by_code)])]
        weights = frequencies[functions]
        for output, sign in enumerate(self.signs(curves.shape[1])):
            curves[functions, output] = monotonic(curves[functions, output], weights, sign > 0)

    def signs(self, width: int) -> Ints:
        """Return (width,), the direction of each output: of two classes, one falls as one rises."""
        return np.where(np.arange(width) == self.output, self.direction, -self.direction)

    def state(self) -> State:
        """Return the rate as a model file holds it."""
        return _STORED.of(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild what `state` described."""
        return cls(**_STORED.arguments(state))
