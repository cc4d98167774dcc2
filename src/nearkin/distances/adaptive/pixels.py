"""The loops behind the image distances.

Eight training images are handled at once, one in each lane, so the loops read as if for one image,
suit any shape and need no shuffles. Images are filtered afresh each time they are met: that costs
about what fetching stored maps would, and a model holds nothing but the pixels.

Every scratch array is flat and is indexed in lanes, through `_get` and `_put`.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.compiling import aligned, inlined, kernel
from nearkin.distances import lanes
from nearkin.distances.lanes import WIDTH, Lanes, fused, smaller, spread, sqrt, where
from nearkin.distances.points import Floats, Ints

TANGENTS = 7
VECTORS = 2 * TANGENTS + 1  # those of both images, then the images' difference


class Frame(NamedTuple):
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
    margin: int  # samples of zero round a map in `Scratch`
    edges: bool
    smooth: Floats  # the taps of an even filter, from the centre outward
    slope: Floats  # those of an odd one

    @property
    def depth(self) -> int:
        """The number of values in a sample."""
        return self.channels * (2 if self.edges else 3)


class Scratch(NamedTuple):
    """What one thread works in."""

    line: Floats  # one row of pixels, with its ends repeated
    across: Floats  # the image filtered along its rows: smoothed, and its slope
    maps: Floats
    work: Floats

    @classmethod
    def of(cls, frame: Frame) -> "Scratch":
        """Allocate room for images of this frame."""
        rows, columns, margin = frame.rows, frame.columns, 2 * frame.margin
        counts = (
            (frame.width + 2 * len(frame.smooth)) * frame.channels,
            frame.height * columns * frame.channels * 2,
            (rows + margin) * (columns + margin) * frame.depth,
            max((rows + 2 * margin + 3) * columns, VECTORS * (VECTORS + 1)),
        )
        return cls(*(aligned((count * WIDTH,)) for count in counts))


@inlined
def _get(values: Floats, at: int) -> Lanes:
    return lanes.read(values, at * WIDTH)


@inlined
def _put(values: Floats, at: int, value: Lanes) -> None:
    lanes.write(values, at * WIDTH, value)


@inlined
def _filter_across(frame: Frame, images: Any, rows: Ints, scratch: Scratch) -> None:
    """Filter up to eight images along their rows. Past its border an image repeats its edge."""
    line, channels, reach = scratch.line, frame.channels, len(frame.smooth) - 1
    length, start, out = frame.width * channels, reach * channels, 0
    first = reach + (frame.width - 1) % frame.step // 2
    for i in range(frame.height):
        for lane in range(len(rows)):
            pixels, into = images[rows[lane], i * length :], line[start * WIDTH + lane :]
            for j in range(length):
                into[j * WIDTH] = pixels[j]
        for j in range(start):
            _put(line, start - 1 - j, _get(line, start - 1 - j + channels))
            _put(line, start + length + j, _get(line, start + length + j - channels))
        for channel in range(channels):
            for j in range(frame.columns):
                at = (first + j * frame.step) * channels + channel
                smooth, slope = _get(line, at) * frame.smooth[0], spread(0.0)
                for tap in range(1, reach + 1):
                    left, right = _get(line, at - tap * channels), _get(line, at + tap * channels)
                    smooth = fused(left + right, frame.smooth[tap], smooth)
                    slope = fused(right - left, frame.slope[tap], slope)
                _put(scratch.across, out, smooth)
                _put(scratch.across, out + 1, slope)
                out += 2


@inlined
def _filter_down(frame: Frame, scratch: Scratch) -> None:
    """Finish the maps that `_filter_across` began."""
    across, maps, channels, margin = scratch.across, scratch.maps, frame.channels, frame.margin
    stride, size = frame.columns * channels * 2, 2 if frame.edges else 3
    for i in range(frame.rows):
        y = (frame.height - 1) % frame.step // 2 + i * frame.step
        corner = (i + margin) * (frame.columns + 2 * margin) + margin
        for channel in range(channels):
            for j in range(frame.columns):
                at = (channel * frame.columns + j) * 2
                value, down = _get(across, y * stride + at) * frame.smooth[0], spread(0.0)
                right = _get(across, y * stride + at + 1) * frame.smooth[0]
                for tap in range(1, len(frame.smooth)):
                    above = max(y - tap, 0) * stride + at
                    below = min(y + tap, frame.height - 1) * stride + at
                    top, bottom = _get(across, above), _get(across, below)
                    slopes = _get(across, above + 1) + _get(across, below + 1)
                    value = fused(top + bottom, frame.smooth[tap], value)
                    down = fused(bottom - top, frame.slope[tap], down)
                    right = fused(slopes, frame.smooth[tap], right)
                out = ((corner + j) * channels + channel) * size
                if frame.edges:
                    square = right * right + down * down
                    if square > 0.0:  # in some lane: a plain background needs no roots
                        factor = where(square > 0.0, 1.0 / sqrt(sqrt(square)), 0.0)
                        right, down = right * factor, down * factor
                else:
                    _put(maps, out + 2, value)
                _put(maps, out, right)
                _put(maps, out + 1, down)


@inlined
def _normalise(frame: Frame, maps: Floats) -> None:
    """Scale maps of gradients and values so that the values have a length of 1, unless it is 0."""
    size, square = frame.rows * frame.columns * frame.channels * 3, spread(0.0)
    for at in range(2, size, 3):
        square = fused(_get(maps, at), _get(maps, at), square)
    factor = where(square > 0.0, 1.0 / sqrt(square), 0.0)
    for at in range(size):
        _put(maps, at, _get(maps, at) * factor)


@kernel
def _map(frame: Frame, images: Any, rows: Ints, scratch: Scratch) -> None:
    """Put the maps of the first eight ``rows`` in ``scratch``, and start fetching the next."""
    for row in rows[WIDTH : 2 * WIDTH]:
        lanes.prefetch_row(images, row)
    _filter_across(frame, images, rows[:WIDTH], scratch)
    _filter_down(frame, scratch)
    if not frame.edges:
        _normalise(frame, scratch.maps)


@kernel
def write_maps(frame: Frame, images: Any, rows: Ints, scratch: Scratch, out: Floats) -> None:
    """Write (rows, samples * depth), the maps of some images. The frame has no margin."""
    for start in range(0, len(rows), WIDTH):
        _map(frame, images, rows[start:], scratch)
        for lane in range(min(WIDTH, len(rows) - start)):
            for at in range(out.shape[1]):
                out[start + lane, at] = scratch.maps[at * WIDTH + lane]


@inlined
def _add_down(work: Floats, sums: int, best: int, across: Lanes) -> None:
    """Take in a sum of three costs across, which completes the patch of the sample above."""
    patch, pair = _get(work, sums + 1) + across, _get(work, sums) + across
    _put(work, best, smaller(patch, _get(work, best)))
    _put(work, sums, across)
    _put(work, sums + 1, pair)


@inlined
def _try_shifts(frame: Frame, depth: int, query: Floats, scratch: Scratch, down: int) -> None:
    """Lower each sample's best cost to that of its 3 x 3 patch at each shift to the side.

    ``work`` holds the best costs, after a spare row that saves a test for the top. Then, for each
    shift and column, come the last row's sum across and that of the last two rows. All the shifts
    pass over a row before the next is begun, while it is in the nearest cache.
    """
    columns, maps, work, shifts = frame.columns, scratch.maps, scratch.work, 2 * frame.margin + 1
    first, zero = (frame.rows + 1) * columns, spread(0.0)
    for at in range(first, first + 2 * shifts * columns):
        _put(work, at, zero)
    for i in range(frame.rows):
        best, ours = i * columns, query[i * columns * depth :]
        for shift in range(shifts):
            theirs = ((i + down) * (columns + shifts - 1) + shift) * depth
            sums = first + 2 * shift * columns
            last = pair = _cost(ours, maps, theirs, 0, depth)
            for j in range(columns - 1):
                cost = _cost(ours, maps, theirs, (j + 1) * depth, depth)
                _add_down(work, sums + 2 * j, best + j, pair + cost)
                last, pair = cost, last + cost
            _add_down(work, sums + 2 * (columns - 1), best + columns - 1, pair)
    for shift in range(shifts):
        for j in range(columns):
            _add_down(work, first + 2 * (shift * columns + j), first - columns + j, zero)


@inlined
def _cost(ours: Floats, maps: Floats, theirs: int, start: int, depth: int) -> Lanes:
    apart = _get(maps, theirs + start) - ours[np.uint64(start)]
    cost = apart * apart
    for at in range(1, depth):
        apart = _get(maps, theirs + start + at) - ours[np.uint64(start + at)]
        cost = fused(apart, apart, cost)
    return cost


@inlined
def _distortion(frame: Frame, query: Floats, scratch: Scratch) -> Lanes:
    """Return the distortion distances from a query's map to the eight in ``scratch``."""
    start, stop = frame.columns, (frame.rows + 1) * frame.columns
    for at in range(start, stop):
        _put(scratch.work, at, spread(np.inf))
    for down in range(2 * frame.margin + 1):
        if frame.channels == 1:  # as a constant, the depth unrolls the innermost loop
            _try_shifts(frame, 2, query, scratch, down)
        else:
            _try_shifts(frame, 2 * frame.channels, query, scratch, down)
    total = spread(0.0)
    for at in range(start, stop):
        total = fused(_get(scratch.work, at), _get(scratch.work, at), total)
    return sqrt(total)


@inlined
def _put_tangents(work: Floats, at: int, right: Lanes, down: Lanes, x: float, y: float) -> None:
    """Write how a sample changes as its image is moved, stretched, sheared and thickened."""
    _put(work, at, right)
    _put(work, at + 1, down)
    _put(work, at + 2, right * x)
    _put(work, at + 3, down * y)
    _put(work, at + 4, right * y)
    _put(work, at + 5, down * x)
    _put(work, at + 6, sqrt(right * right + down * down))


@inlined
def _tangent(frame: Frame, stiffness: float, query: Floats, scratch: Scratch) -> Lanes:
    """Return the tangent distances from a query's map to the eight in ``scratch``.

    ``work`` holds the lower triangle of the vectors' products, then one sample of each vector.
    Eliminating the tangents leaves the least sum of squares in the last corner.
    """
    maps, work, sample, at = scratch.maps, scratch.work, VECTORS * VECTORS, 0
    for cell in range(sample):
        _put(work, cell, spread(0.0))
    for i in range(frame.rows):
        for j in range(frame.columns):
            x, y = j - (frame.columns - 1) / 2, i - (frame.rows - 1) / 2
            for _ in range(frame.channels):
                _put_tangents(work, sample, spread(query[at]), spread(query[at + 1]), x, y)
                _put_tangents(work, sample + TANGENTS, _get(maps, at), _get(maps, at + 1), x, y)
                _put(work, sample + VECTORS - 1, _get(maps, at + 2) - query[at + 2])
                at += 3
                for a in range(VECTORS):
                    factor = _get(work, sample + a)
                    if factor != 0.0:  # in some lane
                        for b in range(a + 1):
                            cell = a * VECTORS + b
                            _put(
                                work, cell, fused(factor, _get(work, sample + b), _get(work, cell))
                            )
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


@kernel
def measure(
    frame: Frame,
    stiffness: float,
    queries: Floats,
    starts: Ints,
    images: Any,
    rows: Ints,
    scratch: Scratch,
    out: Floats,
) -> None:
    """Write the distance from each query's map to the images ``rows[starts[q] : starts[q + 1]]``.

    A frame with ``edges`` asks for the distortion distance. ``out`` has room for eight to spare.
    """
    for q in range(len(queries)):
        for start in range(starts[q], starts[q + 1], WIDTH):
            _map(frame, images, rows[start : starts[q + 1]], scratch)
            if frame.edges:
                lanes.write(out, start, _distortion(frame, queries[q], scratch))
            else:
                lanes.write(out, start, _tangent(frame, stiffness, queries[q], scratch))
