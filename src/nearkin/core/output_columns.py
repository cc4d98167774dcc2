"""Lay predictions out as named columns, in the same way for every frame and file."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from nearkin._utils.typing import Floats


def output_columns(
    name: str, values: NDArray[Any], suffixes: Iterable[object] = ()
) -> dict[str, NDArray[Any]]:
    """Return a flat array as one column, and a matrix as ``name_<suffix>`` for each of its own.

    The suffixes are 0, 1 and so on, unless they are given.
    """
    if values.ndim == 1:
        return {name: values}
    pairs = zip(list(suffixes) or range(values.shape[1]), values.T, strict=True)
    return {f"{name}_{suffix}": column for suffix, column in pairs}


def prediction_columns(
    predicted: NDArray[Any],
    probabilities: Floats | None = None,
    classes: Iterable[object] | None = None,
    target_names: Iterable[str] = (),
) -> dict[str, NDArray[Any]]:
    """Return ``prediction``, or ``prediction_<target>``, and any ``probability_<class>``.

    >>> import numpy as np
    >>> list(prediction_columns(np.array(["no"]), np.array([[0.8, 0.2]]), ["no", "yes"]))
    ['prediction', 'probability_no', 'probability_yes']
    """
    columns = output_columns("prediction", predicted, target_names)
    if probabilities is not None and classes is not None:
        columns |= output_columns("probability", probabilities, classes)
    return columns
