"""The few coordinates to which an Auto model reduces a text or a vector.

They are ridge *scores*, which estimate the target, followed by principal *components*. The scores
are cross-fitted: the training cells are dealt into folds, with equal cells together, and a cell is
scored by the ridge regression that left its fold out. A cell that no training row has is scored by
the mean of those regressions. So a row's target never reaches its own coordinates, and the
coordinates depend on the cell alone: on every shard, after loading, and in a query.
"""

from typing import Any, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.errors import counted
from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Ints
from nearkin.table.column import Column
from nearkin.table.fields import Field

Float32s = NDArray[np.float32]
FeatureMatrix: TypeAlias = NDArray[np.floating[Any]] | sparse.csr_array

_STORED = StoredFields(
    components="components", coefficients="coefficients", keys="keys", folds="folds"
)


class Features(NamedTuple):
    """A column's cells as a linear model sees them.

    Attributes
    ----------
    matrix : (cells, features) array or sparse array
    keys : (cells,) uint32
        A checksum of each cell, which is equal for equal cells.
    cell_of : (rows,) int64
        Each row's cell, or -1 for a missing value.
    """

    matrix: FeatureMatrix
    keys: NDArray[np.uint32]
    cell_of: Ints

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Spread (cells, width) values over the rows, with NaN for a missing value."""
        missing = np.full((1, values.shape[1]), np.nan, values.dtype)
        return np.asarray(np.vstack([values, missing])[self.cell_of])


@runtime_checkable
class HasFeatures(Protocol):
    """A kind of column that an Auto model reduces with a `Projection`."""

    def features(self, field: Field, column: Column) -> Features:
        """Return the features of a fitted column's cells."""


class Projection(NamedTuple):
    """A linear map from `Features` to coordinates. `Field.parameters` holds its `state`.

    Attributes
    ----------
    components : (features, components) float32
    coefficients : (folds + 1, features, scores) float32
        The ridge regression without each fold, and then their mean.
    keys, folds : (training cells,) uint32 and int64
        The cells' keys in ascending order, and their folds.
    """

    components: Float32s
    coefficients: Float32s
    keys: NDArray[np.uint32]
    folds: Ints

    @classmethod
    def of(cls, field: Field) -> Self | None:
        """Return a field's projection, if it has one."""
        state = field.parameters.get("projection")
        return None if state is None else cls(**_STORED.arguments(state))

    def state(self) -> State:
        """Return the projection as a model file holds it."""
        return _STORED.of(self)

    @property
    def n_scores(self) -> int:
        """The number of coordinates that estimate the target."""
        return int(self.coefficients.shape[2])

    def folds_of(self, keys: NDArray[np.uint32]) -> Ints:
        """Return which of the `coefficients` score each cell."""
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.folds[at], len(self.coefficients) - 1)

    def scores(self, features: Features) -> NDArray[np.float64]:
        """Return (cells, scores)."""
        folds = self.folds_of(features.keys)
        scores = np.empty((len(folds), self.n_scores))
        for fold in np.unique(folds):
            scores[folds == fold] = features.matrix[folds == fold] @ self.coefficients[fold]
        return scores

    def coordinates(self, features: Features) -> Float32s:
        """Return (rows, scores + components), rounded so that the batch size leaves no trace."""
        both = np.hstack([self.scores(features), features.matrix @ self.components])
        return features.by_row(both.astype(np.float32))

    def describe(self) -> str:
        """Say what the coordinates are."""
        score = "a score of the target and " * (self.n_scores > 0)
        count = self.components.shape[1]
        return score + counted(count, "component") if count else "a score of the target"
