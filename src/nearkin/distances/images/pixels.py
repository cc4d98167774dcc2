"""The loops behind the image distances.

Eight training images are handled at once, one in each SIMD lane, so the loops read as if for one
image, suit any shape and need no shuffles. A *map* is an image after filtering: its blurred value
and gradient on a grid of samples. Images are filtered afresh each time they are met: that costs
about what fetching stored maps would, and a model holds nothing but the pixels.

Images come one under another, as (images * height, width * channels).
Every buffer is flat and is indexed in groups of eight, through `_get` and `_put`.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._utils import simd
from nearkin._utils.jit import aligned, inlined, jit
from nearkin._utils.simd import WIDTH, Float64x8, broadcast, fma, minimum, sqrt, where
from nearkin._utils.typing import Floats, Ints

TANGENTS = 7
VECTORS = 2 * TANGENTS + 1  # those of both images, then the images' difference


class ImageGeometry(NamedTuple):
    """The shape of the images, and how they are turned into maps.

    A map has ``rows x columns`` samples, ``step`` pixels apart. With ``edges``, a sample holds for
    each channel the gradient over the root of its length; without, the gradient and the value.
    """

    height: int
    width: int
    channels: int
    step: int
    rows: int
    columns: int
    margin: int  # samples of zero round a map
    edges: bool
    smooth: Floats  # the taps of an even filter, from the centre outward
    slope: Floats  # those of an odd one

    @property
    def depth(self) -> int:
        """The number of values in a sample."""
        return self.channels * (2 if self.edges else 3)

    @property
    def size(self) -> int:
        """The number of values in a map."""
        return (self.rows + 2 * self.margin) * (self.columns + 2 * self.margin) * self.depth


class ImageBuffers(NamedTuple):
    """The working memory of one thread."""

    line: Floats  # one row of pixels, with its ends repeated
    across: Floats  # the image filtered along its rows: smoothed, and its slope
    maps: Floats
    work: Floats

    @classmethod
    def of(cls, geometry: ImageGeometry) -> "ImageBuffers":
        """Allocate the buffers for images of this geometry."""
        counts = (
            (geometry.width + 2 * len(geometry.smooth)) * geometry.channels,
            geometry.height * geometry.columns * geometry.channels * 2,
            geometry.size,
            VECTORS * (VECTORS + 1),
        )
        return cls(*(aligned((count * WIDTH,)) for count in counts))


@inlined
def _get(values: Floats, at: int) -> Float64x8:
    return simd.read(values, at * WIDTH)


@inlined
def _put(values: Floats, at: int, value: Float64x8) -> None:
    simd.write(values, at * WIDTH, value)


@inlined
def _filter_across(
    geometry: ImageGeometry, images: Any, rows: Ints, coming: Ints, buffers: ImageBuffers
) -> None:
    """Filter up to eight images along their rows. Past its border an image repeats its edge."""
    line, channels, radius = buffers.line, geometry.channels, len(geometry.smooth) - 1
    length, start, out = geometry.width * channels, radius * channels, 0
    first = radius + (geometry.width - 1) % geometry.step // 2
    for i in range(geometry.height):
        for row in coming:
            simd.prefetch_row(images, row * geometry.height + i)
        for lane in range(len(rows)):
            pixels, into = images[rows[lane] * geometry.height + i], line[start * WIDTH + lane :]
            for j in range(length):
                into[j * WIDTH] = pixels[j]
        for j in range(start):
            _put(line, start - 1 - j, _get(line, start - 1 - j + channels))
            _put(line, start + length + j, _get(line, start + length + j - channels))
        for channel in range(channels):
            for j in range(geometry.columns):
                at = (first + j * geometry.step) * channels + channel
                smooth, slope = _get(line, at) * geometry.smooth[0], broadcast(0.0)
                for tap in range(1, radius + 1):
                    left, right = _get(line, at - tap * channels), _get(line, at + tap * channels)
                    smooth = fma(left + right, geometry.smooth[tap], smooth)
                    slope = fma(right - left, geometry.slope[tap], slope)
                _put(buffers.across, out, smooth)
                _put(buffers.across, out + 1, slope)
                out += 2


@inlined
def _filter_down(geometry: ImageGeometry, buffers: ImageBuffers) -> None:
    """Finish the maps that `_filter_across` began."""
    across, maps, channels, margin = (
        buffers.across,
        buffers.maps,
        geometry.channels,
        geometry.margin,
    )
    stride, size = geometry.columns * channels * 2, 2 if geometry.edges else 3
    for i in range(geometry.rows):
        y = (geometry.height - 1) % geometry.step // 2 + i * geometry.step
        corner = (i + margin) * (geometry.columns + 2 * margin) + margin
        for channel in range(channels):
            for j in range(geometry.columns):
                at = (channel * geometry.columns + j) * 2
                value, down = _get(across, y * stride + at) * geometry.smooth[0], broadcast(0.0)
                right = _get(across, y * stride + at + 1) * geometry.smooth[0]
                for tap in range(1, len(geometry.smooth)):
                    above = max(y - tap, 0) * stride + at
                    below = min(y + tap, geometry.height - 1) * stride + at
                    top, bottom = _get(across, above), _get(across, below)
                    slopes = _get(across, above + 1) + _get(across, below + 1)
                    value = fma(top + bottom, geometry.smooth[tap], value)
                    down = fma(bottom - top, geometry.slope[tap], down)
                    right = fma(slopes, geometry.smooth[tap], right)
                out = ((corner + j) * channels + channel) * size
                if geometry.edges:
                    square = right * right + down * down
                    if square > 0.0:  # in some lane: a plain background needs no roots
                        factor = where(square > 0.0, 1.0 / sqrt(sqrt(square)), 0.0)
                        right, down = right * factor, down * factor
                else:
                    _put(maps, out + 2, value)
                _put(maps, out, right)
                _put(maps, out + 1, down)


@inlined
def _normalise(geometry: ImageGeometry, maps: Floats) -> None:
    """Scale maps of gradients and values so that the values have a length of 1, unless it is 0."""
    size, square = geometry.rows * geometry.columns * geometry.channels * 3, broadcast(0.0)
    for at in range(2, size, 3):
        square = fma(_get(maps, at), _get(maps, at), square)
    factor = where(square > 0.0, 1.0 / sqrt(square), 0.0)
    for at in range(size):
        _put(maps, at, _get(maps, at) * factor)


@jit
def _map(geometry: ImageGeometry, images: Any, rows: Ints, buffers: ImageBuffers) -> None:
    """Put the maps of the first eight ``rows`` in ``buffers``, and start fetching the next."""
    _filter_across(geometry, images, rows[:WIDTH], rows[WIDTH : 2 * WIDTH], buffers)
    _filter_down(geometry, buffers)
    if not geometry.edges:
        _normalise(geometry, buffers.maps)


@jit
def write_maps(
    geometry: ImageGeometry, images: Any, rows: Ints, buffers: ImageBuffers, out: Floats
) -> None:
    """Write (rows, geometry.size), the maps of some images."""
    for start in range(0, len(rows), WIDTH):
        _map(geometry, images, rows[start:], buffers)
        for lane in range(min(WIDTH, len(rows) - start)):
            for at in range(out.shape[1]):
                out[start + lane, at] = buffers.maps[at * WIDTH + lane]


@inlined
def _distortion(geometry: ImageGeometry, depth: int, query: Floats, maps: Floats) -> Float64x8:
    """Return the distortion distances from a query's map to the eight in ``maps``.

    The margin is one more than the warp, for the last patches, which overhang the map.
    """
    warp, stride = geometry.margin - 1, (geometry.columns + 2 * geometry.margin) * depth
    total = broadcast(0.0)
    for i in range(geometry.margin, geometry.margin + geometry.rows, 2):
        for j in range(geometry.margin, geometry.margin + geometry.columns, 2):
            corner, best = i * stride + j * depth, broadcast(np.inf)
            for down in range(-warp, warp + 1):
                for right in range(-warp, warp + 1):
                    shift = down * stride + right * depth
                    top = _squares(query, maps, corner, shift, 3 * depth)
                    middle = _squares(query, maps, corner + stride, shift, 3 * depth)
                    bottom = _squares(query, maps, corner + 2 * stride, shift, 3 * depth)
                    best = minimum(top + middle + bottom, best)
            total = total + best
    return sqrt(total)


@inlined
def _squares(query: Floats, maps: Floats, start: int, shift: int, count: int) -> Float64x8:
    total = broadcast(0.0)
    for at in range(count):
        apart = _get(maps, start + shift + at) - query[np.uint64(start + at)]
        total = fma(apart, apart, total)
    return total


@inlined
def _put_tangents(
    work: Floats, at: int, right: Float64x8, down: Float64x8, x: float, y: float
) -> None:
    """Write how a sample changes as its image is moved, stretched, sheared and thickened."""
    _put(work, at, right)
    _put(work, at + 1, down)
    _put(work, at + 2, right * x)
    _put(work, at + 3, down * y)
    _put(work, at + 4, right * y)
    _put(work, at + 5, down * x)
    _put(work, at + 6, sqrt(right * right + down * down))


@inlined
def _tangent(
    geometry: ImageGeometry, stiffness: float, query: Floats, buffers: ImageBuffers
) -> Float64x8:
    """Return the tangent distances from a query's map to the eight in ``buffers``.

    ``work`` holds the lower triangle of the vectors' products, then one sample of each vector.
    Eliminating the tangents leaves the least sum of squares in the last corner.
    """
    maps, work, sample, at = buffers.maps, buffers.work, VECTORS * VECTORS, 0
    for cell in range(sample):
        _put(work, cell, broadcast(0.0))
    for i in range(geometry.rows):
        for j in range(geometry.columns):
            x, y = j - (geometry.columns - 1) / 2, i - (geometry.rows - 1) / 2
            for _ in range(geometry.channels):
                _put_tangents(work, sample, broadcast(query[at]), broadcast(query[at + 1]), x, y)
                _put_tangents(work, sample + TANGENTS, _get(maps, at), _get(maps, at + 1), x, y)
                _put(work, sample + VECTORS - 1, _get(maps, at + 2) - query[at + 2])
                at += 3
                for a in range(VECTORS):
                    factor = _get(work, sample + a)
                    if factor != 0.0:  # in some lane
                        for b in range(a + 1):
                            cell = a * VECTORS + b
                            _put(work, cell, fma(factor, _get(work, sample + b), _get(work, cell)))
    for a in range(VECTORS - 1):
        _put(work, a * VECTORS + a, _get(work, a * VECTORS + a) * (1 + stiffness))
    for a in range(VECTORS - 1):
        pivot = _get(work, a * VECTORS + a)
        inverse = where(pivot > 0.0, 1.0 / pivot, 0.0)  # a flat image has no tangents
        for b in range(a + 1, VECTORS):
            factor = _get(work, b * VECTORS + a) * inverse
            for c in range(a + 1, b + 1):
                cell = b * VECTORS + c
                _put(work, cell, _get(work, cell) - factor * _get(work, c * VECTORS + a))
    return sqrt(_get(work, sample - 1))


@jit
def measure(
    geometry: ImageGeometry,
    stiffness: float,
    queries: Floats,
    starts: Ints,
    images: Any,
    rows: Ints,
    buffers: ImageBuffers,
    out: Floats,
) -> None:
    """Write the distance from each query's map to the images ``rows[starts[q] : starts[q + 1]]``.

    A geometry with ``edges`` asks for the distortion distance. ``out`` has room for eight to spare.
    """
    for q in range(len(queries)):
        for start in range(starts[q], starts[q + 1], WIDTH):
            _map(geometry, images, rows[start : starts[q + 1]], buffers)
            if not geometry.edges:
                distances = _tangent(geometry, stiffness, queries[q], buffers)
            elif geometry.channels == 1:  # as a constant, the depth unrolls the innermost loops
                distances = _distortion(geometry, 2, queries[q], buffers.maps)
            else:
                distances = _distortion(geometry, 2 * geometry.channels, queries[q], buffers.maps)
            simd.write(out, start, distances)
