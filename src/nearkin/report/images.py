"""Plots for tables whose columns are pixels."""

from math import isqrt, prod
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from nearkin._utils.errors import counted
from nearkin.report.style import INK, ORANGE, axes, label
from nearkin.selection.importance import Importance
from nearkin.selection.results import Evaluation

Shape = tuple[int, ...]


def plot_image(
    values: Importance | ArrayLike, ax: Axes | None = None, *, shape: Shape | None = None
) -> Axes:
    """Plot one value for each column as an image, where the columns are pixels.

    Parameters
    ----------
    values : Importance or array-like of shape (pixels,)
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.
    shape : (height, width), optional
        By default the image is square.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_gallery : Show the images that were predicted rightly and wrongly.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> plot_image(range(9), Figure().subplots()).images[0].get_array().shape
    (3, 3)
    """
    measure = None
    if isinstance(values, Importance):
        measure, values = values.measure, values.values
    pixels = _shaped(np.asarray(values, float)[None], shape)[0]
    ax = axes(ax)
    ax.figure.colorbar(ax.imshow(pixels, interpolation="nearest"), ax=ax, label=measure)
    ax.set_axis_off()
    return ax


def plot_gallery(
    images: ArrayLike,
    evaluation: Evaluation,
    ax: Axes | None = None,
    *,
    shape: Shape | None = None,
    count: int = 8,
) -> Axes:
    """Plot a row of images that were predicted rightly, and a row of those that were not.

    Parameters
    ----------
    images : array-like
        One for each row that was evaluated: (rows, pixels) or (rows, height, width[, 3]).
    evaluation : Evaluation
        What `nearkin.evaluate` returns for a classifier.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default on a new pyplot figure.
    shape : (height, width), optional
        The shape of flat images. By default they are square.
    count : int, default=8
        The most images in a row.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_confusion : Count the errors by class.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNNClassifier, evaluate
    >>> X, y = np.arange(40.0).reshape(10, 4), ["a"] * 5 + ["b"] * 5
    >>> evaluation = evaluate(KNNClassifier(3).fit(X, y), X, y)
    >>> ax = plot_gallery(X, evaluation, Figure().subplots())
    >>> [tick.get_text() for tick in ax.get_yticklabels()]
    ['right', 'wrong']
    """
    predictions, images = evaluation.predictions, _shaped(np.asarray(images), shape)
    if predictions.classes is None:
        raise ValueError("A gallery of right and wrong answers needs classes.")
    if (last := predictions.row_numbers.max()) >= len(images):
        raise ValueError(f"Got {counted(len(images), 'image')}, but row {last} was evaluated.")
    ax, right = axes(ax), predictions.actual == predictions.predicted
    rows = np.flatnonzero(right)[:count], np.flatnonzero(~right)[:count]
    drawn = images[predictions.row_numbers[np.concatenate(rows)]].astype(float)
    low, span = np.nanmin(drawn), np.nanmax(drawn) - np.nanmin(drawn) or 1
    height = images.shape[1] / images.shape[2]
    pitch = height + 0.7
    for line, positions in enumerate(rows):
        for slot, at in enumerate(positions):
            left, top = 1.1 * slot, line * pitch
            pixels = (images[predictions.row_numbers[at]] - low) / span
            ax.imshow(pixels, "gray_r", vmin=0, vmax=1, extent=(left, left + 1, top + height, top))
            caption = (
                label(predictions.predicted[at], 8)
                + f"\nis {label(predictions.actual[at], 8)}" * line
            )
            colour = ORANGE if line else INK
            ax.text(left + 0.5, top + height + 0.05, caption, ha="center", va="top", color=colour)
    ax.set(xlim=(-0.1, 1.1 * max(map(len, rows))), ylim=(2 * pitch, -0.1), xticks=[])
    ax.set_yticks([height / 2, pitch + height / 2], ["right", "wrong"])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _shaped(images: NDArray[Any], shape: Shape | None) -> NDArray[Any]:
    if images.ndim > 2 and shape is None:
        return images
    pixels = prod(images.shape[1:])
    shape = shape or (isqrt(pixels), isqrt(pixels))
    if prod(shape) != pixels:
        raise ValueError(
            f"{pixels} values do not fill an image of shape {shape}. Pass shape=(height, width)."
        )
    return images.reshape(len(images), *shape)
