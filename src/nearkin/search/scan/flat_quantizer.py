"""Scalar quantization for the flat scan: every vector in 8 bits, with a step of its own.

A vector v is centred, perhaps rotated, and rounded to multiples of its *step*, which is its largest
coordinate over ``levels - 1`` (see `FlatBasis`). The results are its *codes*. With L its length and
E the length of what rounding changed, its *size* is ``hypot(L + E, E * levels)``. By the
Cauchy-Schwarz inequality, used twice, any two vectors then satisfy

    v . w  <=  step(v) step(w) (codes(v) . codes(w))  +  size(v) size(w) / levels.

That is tightest where E / L is near 1 / levels, as it usually is, and true wherever it is not.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils import simd
from nearkin._utils.jit import aligned, frozen_record, inlined, jit
from nearkin._utils.parallel import balanced_spans, run_tasks
from nearkin._utils.simd import WIDTH, broadcast, read, write
from nearkin._utils.typing import Floats
from nearkin.distances.lower_bounds import LowerBound, bound_coordinates
from nearkin.distances.points import Points
from nearkin.distances.terms import Terms, prefetch_point
from nearkin.search.scan.int8_kernel import QUICKER_IN_7_BITS, ROWS
from nearkin.search.scan.quantizer import Words
from nearkin.search.searcher import Rows

STEP, SIZE, BIAS = range(3)
"""What `FlatCodes.factors` holds for a row. The bias is minus half its squared length."""

_RANGE = 2.0**30  # coordinates are clipped to this, and steps are at least its inverse
_ROTATIONS = 4  # rounds, which spread one coordinate over 16
_WIDEST_IN_7_BITS = 1024
_BATCH = 4  # rows whose coordinates fit the first-level cache


class FlatBasis(NamedTuple):
    """The coordinates in which vectors are rounded. No distance is longer in them.

    Attributes
    ----------
    centre : ndarray of shape (coordinates,)
    unit : float
        A typical coordinate, so that all factors and scores fit a float32.
    multipliers : ndarray of shape (coordinates,)
        ``1 / unit``, with random signs.
    rotations : int
        Rounds of `_rotate`. They keep a few large coordinates from making every step coarse.
    levels : int
        Every code is smaller in size, and a row's bytes are its codes plus this. It is 128, or 64
        where the CPU is quicker with 7 bits and the coarser filter lets few more rows pass.
    """

    centre: Floats
    unit: float
    multipliers: Floats
    rotations: int
    levels: int

    @classmethod
    def of(cls, sample: Floats) -> Self:
        """Fit to the coordinates of some rows."""
        sample = np.nan_to_num(sample[:: len(sample) // 128 + 1])
        peaks = abs(sample - sample[len(sample) // 2]).max(axis=1)
        centre = sample[peaks <= 3 * np.median(peaks)].mean(axis=0)  # without outliers
        offsets = abs(sample - centre)
        unit = max(float(np.median(offsets.max(axis=1))), 1e-150)
        offsets = (offsets / unit).clip(max=_RANGE)
        # Normal coordinates peak at about this many times their root mean square.
        normal_peak = math.sqrt(2 * math.log(max(len(centre), 2)))
        uneven = 1.1 * normal_peak * np.median(np.sqrt((offsets**2).mean(axis=1))) < 1
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(centre))
        levels = 64 if QUICKER_IN_7_BITS and len(centre) <= _WIDEST_IN_7_BITS else 128
        return frozen_record(cls(centre, unit, signs / unit, _ROTATIONS if uneven else 0, levels))


class FlatCodes(NamedTuple):
    """The rows' codes, in the panels that the int8 kernel reads, and in the order of ``rows``."""

    basis: FlatBasis
    rows: Rows
    codes: Words  # (panels, depth, 64)
    factors: NDArray[np.float32]  # (panels, 3, 64) STEP, SIZE and BIAS

    @classmethod
    def build(
        cls,
        basis: FlatBasis,
        terms: Terms,
        lower_bound: LowerBound,
        points: Points,
        rows: Rows,
        n_jobs: int | None,
    ) -> Self:
        """Encode ``rows``, reading each once."""
        panels, width = -(-len(rows) // ROWS), len(basis.centre)
        # Rotations fill the padding, and 7-bit codes are read two words at a time.
        depth = -(-(width if basis.rotations or basis.levels == 64 else lower_bound.width) // 4)
        codes = aligned((panels, depth, ROWS), np.int32, np.empty)
        flat = cls(basis, rows, codes, aligned((panels, 3, ROWS), np.float32))

        def work(span: slice) -> None:
            scratch = aligned((_BATCH, width)), aligned((ROWS, width), np.uint8)
            _encode_panels(flat, terms, lower_bound, points, span.start, span.stop, *scratch)

        run_tasks(work, balanced_spans(panels, ROWS * (width + 16) * 6e-10, n_jobs), n_jobs)
        return frozen_record(flat)


@inlined
def _rotate(vector: Floats, rounds: int) -> float:
    """Apply rounds of a Walsh-Hadamard transform in place, and return the largest coordinate.

    A round turns pairs of coordinates by 45 degrees. The pairs are half the vector apart in the
    first round, a quarter in the second, and so on.
    """
    for level in range(rounds):
        apart = (len(vector) // WIDTH >> level + 1) * WIDTH
        for start in range(0, len(vector) - 2 * apart + 1 if apart else 0, max(2 * apart, 1)):
            for j in range(start, start + apart, WIDTH):
                one, other = read(vector, j) * 0.5**0.5, read(vector, j + apart) * 0.5**0.5
                write(vector, j, one + other)
                write(vector, j + apart, one - other)
    peaks = broadcast(0.0)
    for j in range(0, len(vector), WIDTH):
        peaks = simd.maximum(abs(read(vector, j)), peaks)
    return float(simd.reduce_max(peaks))


@inlined
def encode_vector(basis: FlatBasis, vector: Floats, offset: float, out: Any) -> tuple[float, ...]:
    """Write a vector's codes as bytes, adding ``offset``. The vector is overwritten.

    Returns its step, its size, its squared length and the sum of its codes. If it has a NaN, the
    squared length is NaN and all the codes are 0.
    """
    squares = peaks = broadcast(0.0)
    for j in range(0, len(vector), WIDTH):
        values = (read(vector, j) - read(basis.centre, j)) * read(basis.multipliers, j)
        values = simd.clipped(values, -_RANGE, _RANGE)
        squares, peaks = squares + values * values, simd.maximum(abs(values), peaks)
        write(vector, j, values)
    squared = simd.reduce_sum(squares)
    if math.isnan(squared):
        for j in range(0, len(vector), WIDTH):
            write(out, j, broadcast(offset))
        return 1.0, 0.0, squared, 0.0
    peak = _rotate(vector, basis.rotations) if basis.rotations else simd.reduce_max(peaks)
    step = max(peak / (basis.levels - 1), 1 / _RANGE)
    inverse, errors, sums = 1 / step, broadcast(0.0), broadcast(0.0)
    for j in range(0, len(vector), WIDTH):
        exact = read(vector, j) * inverse
        code = simd.rounded(exact)
        errors, sums = errors + (exact - code) * (exact - code), sums + code
        write(out, j, code + offset)
    error = step * math.sqrt(simd.reduce_sum(errors))
    size = math.sqrt((math.sqrt(squared) + error) ** 2 + (error * basis.levels) ** 2)
    return step, size, squared, simd.reduce_sum(sums)


@jit
def _encode_panels(
    flat: FlatCodes,
    terms: Terms,
    lower_bound: LowerBound,
    points: Points,
    first_panel: int,
    last_panel: int,
    coordinates: Floats,
    encoded: Any,
) -> None:
    """Fill in some panels. The margins on size and bias cover the kernel's float32 rounding."""
    words = encoded.view(np.int32)
    for panel in range(first_panel, last_panel):
        rows, factors = flat.rows[panel * ROWS : (panel + 1) * ROWS], flat.factors[panel]
        for lane in range(len(rows)):
            if lane % _BATCH == 0:
                batch = rows[lane : lane + _BATCH]
                bound_coordinates(terms, lower_bound, points, batch, False, coordinates)
            if panel * ROWS + lane + _BATCH < len(flat.rows):
                prefetch_point(points, flat.rows[panel * ROWS + lane + _BATCH])
            step, size, squared, _ = encode_vector(
                flat.basis, coordinates[lane % _BATCH], float(flat.basis.levels), encoded[lane]
            )
            factors[STEP, lane], factors[SIZE, lane] = step, size * (1 + 1e-3)
            factors[BIAS, lane] = np.inf if math.isnan(squared) else -squared / 2 * (1 - 1e-6)
        for j in range(flat.codes.shape[1]):
            for lane in range(ROWS):
                flat.codes[panel, j, lane] = words[lane, j]
