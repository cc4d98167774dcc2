"""Two distances between images that forgive small deformations.

Both deskew an image, blur it with a Gaussian and read its value and gradient every ``step``
pixels. Neither obeys the triangle inequality.

**Tangent** (Simard, LeCun and Denker, 1993; two-sided). Each image is scaled to a length of 1. It
has seven tangents: how it changes under the six affine motions, and under thickening. With those of
both images as the columns of T::

    distance^2 = least over c of  |query - image + T c|^2 + stiffness * sum(c_j^2 * |T_j|^2)

**Distortion** (after Keysers, Deselaers, Gollan and Ney, 2007). Gradients are divided by the root
of their length, so that faint edges count too. A 3 x 3 patch of the query's, at every second
sample, finds its best match within ``warp`` samples of the same place in the other image. The
distance is the root of the sum of the matches' squared differences. It is not symmetric.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.errors import Message, Setting
from nearkin._utils.jit import frozen
from nearkin._utils.parallel import run_tasks, spans
from nearkin._utils.simd import WIDTH
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.images import pixels
from nearkin.distances.images.deskew import deskew
from nearkin.distances.shortlist import MetricParams

MOST_VALUES = 2**20
"""The most pixels, times channels, in an image."""

_SIDE = 28  # the size of image that the defaults are stated for; they grow in proportion
_CELLS = 7  # the cells along each side of the grid that the shortlist's features are pooled on
_BRIGHTNESS = 0.25  # the weight of values beside gradients, which blurring makes smaller
_BLOCK = 2**16  # values of the maps that a thread holds at once


@dataclass(frozen=True)
class ImageDistance:
    """The tangent or the distortion distance, with its settings checked.

    Examples
    --------
    >>> images = np.zeros((3, 9, 9))
    >>> images[0, 2:7, 4] = images[1, 2:7, 5] = images[2, 4, 2:7] = 1  # a stroke, moved, turned
    >>> images = images.reshape(3, 81)
    >>> distance = ImageDistance.of("distortion", {"shape": (9, 9)}, 81)
    >>> distance.measure(images[:1], np.array([0, 2]), images, np.array([1, 2])).round() > 0
    array([False,  True])
    """

    name: str
    shape: Sequence[int]
    shortlist: int
    straighten: bool
    blur: float
    step: int
    warp: int
    stiffness: float

    @classmethod
    def of(cls, name: str, params: object, n_columns: int) -> Self:
        """Read a user's ``metric_params`` for rows of ``n_columns`` pixels."""
        own = "stiffness" if name == "tangent" else "warp"
        settings = MetricParams(name, params, ("shape", "straighten", "blur", "step", own))
        shape = _checked_shape(name, settings.given.get("shape"), n_columns)
        size, side = math.sqrt(shape[0] * shape[1]) / _SIDE, max(shape[:2])
        if name == "tangent":
            blur, step = 1.05 * size, int(2 * size)
            warp, stiffness = 0, settings.number("stiffness", 0.03, 1e-6, 1e6)
        else:
            blur, step = 0.9 * size, int(size)
            warp, stiffness = settings.count("warp", 2 if size > 0.5 else 1, 0, side), 0.0
        blur = settings.number("blur", blur, 0, side)
        step = settings.count("step", max(1, step), 1, side)
        upright = settings.flag("straighten", True)
        return cls(name, shape, settings.shortlist, upright, blur, step, warp, stiffness)

    def prepare(self, images: NDArray[Any], n_jobs: int | None) -> NDArray[Any]:
        """Return the images as `shortlist_features` and `measure` take them."""
        if not self.straighten:
            return images
        given = images.reshape(-1, *self.shape)
        out = np.empty(given.shape, np.float32)
        run_tasks(lambda at: deskew(given[at], out[at]), self._blocks(len(out)), n_jobs)
        return out.reshape(images.shape)

    def shortlist_features(self, images: NDArray[Any], n_jobs: int | None) -> NDArray[Any]:
        """Return the rows whose Euclidean distance draws up the shortlist.

        They hold each map and its absolute value, averaged round the points of a coarse grid.
        That forgives small moves as the distance will, where raw pixels would lose its best rows.
        """
        geometry = self._geometry._replace(margin=0)
        down, across = _pooling(geometry.rows), _pooling(geometry.columns).T.copy()
        out = np.empty((len(images), 2, geometry.depth, len(down), across.shape[1]), np.float32)

        def work(span: slice) -> None:
            maps = _maps(geometry, images[span]).reshape(
                -1, geometry.rows, geometry.columns, geometry.depth
            )
            maps = np.ascontiguousarray(maps.transpose(0, 3, 1, 2))
            if not geometry.edges:
                maps[:, 2::3] *= _BRIGHTNESS / max(self.blur, 1)
            out[span, 0], out[span, 1] = down @ maps @ across, down @ np.abs(maps) @ across

        run_tasks(work, self._blocks(len(images)), n_jobs)
        return out.reshape(len(images), math.prod(out.shape[1:]))

    def measure(
        self, queries: NDArray[Any], starts: Ints, images: NDArray[Any], rows: Ints
    ) -> Floats:
        """Return the distance from each query to ``images[rows[starts[q] : starts[q + 1]]]``."""
        geometry, out = self._geometry, np.empty(len(rows) + WIDTH)
        buffers, starts = pixels.ImageBuffers.of(geometry), frozen(starts, np.int64)
        others = _lines(geometry, images), frozen(rows, np.int64)
        for span in self._blocks(len(queries)):
            maps = _maps(geometry, queries[span])
            pixels.measure(
                geometry, self.stiffness, maps, starts[span.start :], *others, buffers, out
            )
        return out[: len(rows)]

    @cached_property
    def _geometry(self) -> pixels.ImageGeometry:
        offsets = np.arange(max(1, round(2.5 * self.blur)) + 1.0)
        bell = np.exp(-0.5 * (offsets / max(self.blur, 0.1)) ** 2)
        # Scaled so that a flat image keeps its value, and a ramp has a slope of 1.
        smooth, slope = bell / (2 * bell.sum() - 1), offsets * bell / (2 * offsets**2 @ bell)
        height, width, channels = self.shape
        samples = -(-height // self.step), -(-width // self.step)
        edges = self.name == "distortion"
        margin = self.warp + 1 if edges else 0
        taps = frozen(smooth), frozen(slope)
        return pixels.ImageGeometry(
            height, width, channels, self.step, *samples, margin, edges, *taps
        )

    def _blocks(self, count: int) -> list[slice]:
        return spans(count, WIDTH * (1 + _BLOCK // (WIDTH * self._geometry.size)))


def _lines(geometry: pixels.ImageGeometry, images: NDArray[Any]) -> NDArray[Any]:
    return frozen(images).reshape(-1, geometry.width * geometry.channels)


def _maps(geometry: pixels.ImageGeometry, images: NDArray[Any]) -> Floats:
    out, rows = np.empty((len(images), geometry.size)), frozen(np.arange(len(images)))
    pixels.write_maps(
        geometry, _lines(geometry, images), rows, pixels.ImageBuffers.of(geometry), out
    )
    return out


def _pooling(length: int) -> Floats:
    """Return (cells, length), the weights of overlapping bells along one side."""
    cell = length / min(length, _CELLS)
    centres = (np.arange(min(length, _CELLS)) + 0.5) * cell - 0.5
    return np.asarray(np.exp(-2 * ((np.arange(length) - centres[:, None]) / cell) ** 2))


def _checked_shape(name: str, shape: object, n_columns: int) -> tuple[int, int, int]:
    """Return (height, width, channels), if that is what rows of ``n_columns`` hold."""
    sides = list(shape) if np.iterable(shape) else []
    if len(sides) not in (2, 3) or not all(isinstance(n, Integral) and int(n) > 0 for n in sides):
        root = math.isqrt(n_columns)
        example = (root, root) if root * root == n_columns else "(height, width)"
        raise ValueError(
            f"The {name} distance needs the images' shape, as in metric_params={{'shape': "
            f"{example}}}, or (height, width, channels) for colour; got {shape!r}."
        )
    height, width, channels = [*map(int, sides), 1][:3]
    if (count := height * width * channels) != n_columns:
        raise ValueError(
            Message(
                f"An image of shape {tuple(map(int, sides))} has {count} values, but X has "
                f"{n_columns} columns in the distance. Give the right shape, and mark any column "
                "that is not a pixel with ",
                Setting("ignore", python="columns={name: 'ignore'}"),
                ".",
            )
        )
    if count > MOST_VALUES:
        raise ValueError(
            f"The {name} distance takes images of up to {MOST_VALUES:,} values; these have "
            f"{count:,}. Scale them down first."
        )
    return height, width, channels
