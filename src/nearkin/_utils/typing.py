"""Names for the types that every layer uses."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

Seed = int | np.random.RandomState | None
"""What scikit-learn takes as ``random_state``."""


class Shaped(Protocol):
    """An array, a sparse matrix, a series, a frame or a `nearkin.table.Table`."""

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each dimension."""


TableLike: TypeAlias = Shaped | Mapping[Any, Any] | Sequence[Any]
"""What a user may give as ``X``: a frame, an array, a dict of columns or a list of rows."""

ColumnLike: TypeAlias = Shaped | ArrayLike | Sequence[Any]
"""What a user may give as ``y``, ``groups`` or ``sample_weight``: a value for each row."""

Frame: TypeAlias = Any
"""A pandas, Polars or Arrow frame. Which one depends on the input, so it cannot be checked."""
