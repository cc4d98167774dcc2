"""The one definition of each built-in distance: what a coordinate adds, and how terms combine.

===========  =================================  ===========  ==================================
formula      term of a coordinate               combined by  distance
===========  =================================  ===========  ==================================
SQUARES      (s * difference)^2                 sum          square root
ABSOLUTE     s * |difference|                   sum          the sum
POWER        (s * |difference|)^p               sum          p-th root
LARGEST      s * |difference|                   maximum      the maximum
UNEQUAL      weight, if the values differ       sum          over the query's columns' weight
GOWER        weight * |difference| / range      sum          over the shared columns' weight
COSINE       (difference of unit vectors)^2     sum          half the sum, which is 1 - cosine
JACCARD      weight, if just one is non-zero    sum          over the weight of either's non-zeros
WHITENED     (difference of whitened values)^2  sum          square root (Mahalanobis)
INNER        (s * value) * (s * query's value)  sum          minus the sum, so it may be negative
===========  =================================  ===========  ==================================

Here s is the coordinate's scale times the p-th root of its weight, and a place's difference is its
great-circle distance. Categories and unseen levels have no difference: their terms are looked up in
`Terms`. Searches rank by the *total*, which is the distance before any root is taken.

The formulas' order groups them, and code compares their numbers. Those up to POWER are plain sums,
UNEQUAL and GOWER (Gower, 1971) are weighted means, and those from COSINE on read a row as a whole,
so that they have no rule for a missing value. A model file stores a formula by name.

The kernels work on `WIDTH` (eight) coordinates at a time, with SIMD instructions. In shapes, d, c
and g count the numbers, the codes and the places of `Points`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils import simd
from nearkin._utils.jit import inlined, jit
from nearkin._utils.simd import WIDTH, Float64x8, broadcast, load, read, where
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import MISSING, Points

FORMULAS = (
    *("squares", "absolute", "power", "largest"),
    *("unequal", "gower"),
    *("cosine", "jaccard", "whitened", "inner"),
)
SQUARES, ABSOLUTE, POWER, LARGEST, UNEQUAL, GOWER, COSINE, JACCARD, WHITENED, INNER = range(
    len(FORMULAS)
)

EARTH_KM = 6371.0088
"""The Earth's mean radius."""

DEGREE = math.pi / 180

AHEAD = 16
"""How many rows ahead of the one being measured are prefetched."""

PARALLEL = 1e-30
"""A cosine distance below this is the rounding of two parallel vectors."""


class Terms(NamedTuple):
    """A fitted distance, as kernels read it. Per-number arrays are padded to the SIMD width."""

    formula: int
    power: float  # the total is the distance to this power
    has_missing: bool  # whether any training row has a missing value
    scales: Floats  # (d,) the s of each number
    weights: Floats  # (d + c + g,)
    unseen: Floats  # (d + c,) the term of an unseen level
    level_starts: Ints  # (c + 1,) into level_terms
    level_terms: Floats  # for each level; a mismatch combines the terms of its two levels
    place_scales: Floats  # (g,) per radian
    place_unit: float  # the radians in one unit of latitude
    whitening: Floats  # (d, rank), lower triangular, padded to 32 columns; WHITENED only


class PreparedQueries(NamedTuple):
    """Queries made ready for `measure`."""

    numbers: Floats  # (queries, d) padded; unit vectors for COSINE
    codes: NDArray[np.int32]
    places: Floats
    missing_terms: Floats  # (queries, d + c + g) padded: the term of a missing training value
    weights: Floats  # (queries,) the weight of its known coordinates; 0 makes it unanswerable
    partial: NDArray[np.bool_]  # (queries,) whether it has a missing value or an unseen level


@jit
def flag_incomplete(
    weights: Floats,
    numbers: Floats,
    codes: NDArray[np.int32],
    places: Floats,
    known_weights: Floats,
    partial: NDArray[np.bool_],
) -> bool:
    """Fill in the queries' ``weights`` and ``partial``, and say whether any is partial."""
    c, g = codes.shape[1], places.shape[1] // 2
    d, any_partial = len(weights) - c - g, False
    for q in range(len(known_weights)):
        present, unusual = broadcast(0.0), 0
        for j in range(0, d, WIDTH):
            values = read(numbers[q], j)
            present = present + where(values == values, load(weights[:d], j), 0.0)
            unusual |= (values != values) | (abs(values) == np.inf)
        weight = simd.reduce_sum(present)
        for j in range(c):
            weight += weights[d + j] * (codes[q, j] != MISSING)
            unusual |= codes[q, j] < 0
        for j in range(g):
            absent = math.isnan(places[q, 2 * j] + places[q, 2 * j + 1])
            weight += weights[d + c + j] * (not absent)
            unusual |= absent
        known_weights[q], partial[q], any_partial = (
            weight,
            unusual != 0,
            any_partial | (unusual != 0),
        )
    return any_partial


@inlined
def raised(values: Float64x8, power: float) -> Float64x8:
    """Raise to a power, by multiplying where it is a small multiple of a half."""
    whole = int(min(power, 16.0))
    if power - whole != 0.0 and power - whole != 0.5:
        return values**power
    result = simd.sqrt(values) if power > whole else broadcast(1.0)
    for _ in range(whole):
        result = result * values
    return result


@inlined
def term(formula: int, power: float, difference: Float64x8, scale: Float64x8) -> Float64x8:
    """Return what eight numbers or places add. A NaN difference gives NaN.

    ``scale`` includes the weight. A formula with no branch of its own gets the term of ABSOLUTE.
    """
    if formula == UNEQUAL:
        return where(abs(difference) > 0.0, scale, abs(difference))
    size = difference * scale
    if formula == SQUARES:
        return size * size
    return raised(abs(size), power) if formula == POWER else abs(size)


@inlined
def one_term(formula: int, power: float, difference: float, scale: float) -> float:
    """Return what one coordinate adds."""
    return float(simd.first(term(formula, power, broadcast(difference), broadcast(scale))))


@inlined
def combine(formula: int, so_far: float, added: float) -> float:
    """Add a term to a total."""
    return max(so_far, added) if formula == LARGEST else so_far + added


@inlined
def combine_simd(formula: int, so_far: Float64x8, added: Float64x8) -> Float64x8:
    """Add eight terms to eight totals."""
    return simd.maximum(added, so_far) if formula == LARGEST else so_far + added


@inlined
def reduce_terms(formula: int, totals: Float64x8) -> float:
    """Combine eight totals."""
    return float(simd.reduce_max(totals) if formula == LARGEST else simd.reduce_sum(totals))


@inlined
def root(total: float, power: float) -> float:
    """Turn a total into a distance."""
    if power == 2.0:
        return math.sqrt(total)
    return total if power == 1.0 else float(total ** (1.0 / power))


@inlined
def arc(unit: float, here: Floats, there: Floats, j: int) -> float:
    """Return the great-circle angle between two rows' place ``j``, by the haversine formula.

    ``unit`` is the radians in one unit of latitude.
    """
    circle, turn = 2 * math.pi / unit, here[2 * j + 1] - there[2 * j + 1]
    north = math.sin((here[2 * j] - there[2 * j]) * unit / 2)
    east = math.sin((turn - circle * np.rint(turn / circle)) * unit / 2)
    shrink = math.cos(here[2 * j] * unit) * math.cos(there[2 * j] * unit)
    squared = north * north + shrink * east * east
    return 2.0 * math.asin(math.sqrt(1.0 if squared > 1.0 else squared))


@inlined
def boost_for(squares: float) -> float:
    """Return what to multiply values by, so that their squares neither overflow nor vanish."""
    return 2.0**-600 if squares > 1e200 else 2.0**600 if squares < 1e-200 else 1.0


@inlined
def inverse_root(squares: float, boost: float) -> float:
    """Return the inverse length of values rescaled by ``boost``, or 0 if they vanish."""
    inverse = boost / math.sqrt(squares)
    return inverse if inverse < np.inf else 0.0


@inlined
def _squares(terms: Terms, values: Any, boost: float) -> float:
    squares = broadcast(0.0)
    for j in range(0, len(values), WIDTH):
        squares = squares + term(SQUARES, 2.0, load(values, j) * boost, read(terms.scales, j))
    return reduce_terms(SQUARES, squares)


@inlined
def inverse_length(terms: Terms, values: Any) -> float:
    """Return what scales a row to unit length, or 0 for a row of zeros."""
    squares = _squares(terms, values, 1.0)
    boost = boost_for(squares)
    return inverse_root(squares if boost == 1.0 else _squares(terms, values, boost), boost)


@jit
def to_unit_length(terms: Terms, numbers: Floats) -> None:
    """Weigh and normalise padded rows in place, as COSINE wants its queries."""
    for q in range(len(numbers)):
        values = numbers[q]
        unit = inverse_length(terms, values)
        for j in range(0, len(values), WIDTH):
            simd.write(values, j, read(values, j) * read(terms.scales, j) * unit)


@inlined
def whitened(terms: Terms, values: Any, origin: Floats, start: int) -> tuple[Float64x8, ...]:
    """Return 32 whitened coordinates of ``values - origin``."""
    a = b = c = d = broadcast(0.0)
    width = terms.whitening.shape[1]
    for j in range(start, len(values)):
        difference, at = simd.load_one(values, j) - origin[j], j * width + start
        a = a + read(terms.whitening, at) * difference
        b = b + read(terms.whitening, at + WIDTH) * difference
        c = c + read(terms.whitening, at + 2 * WIDTH) * difference
        d = d + read(terms.whitening, at + 3 * WIDTH) * difference
    return a, b, c, d


@inlined
def number_terms(
    terms: Terms, prepared: PreparedQueries, q: int, values: Float64x8, j: int
) -> Float64x8:
    """Return the terms of eight numbers, by the rules for missing and unseen values."""
    query = read(prepared.numbers[q], j)
    result = term(terms.formula, terms.power, values - query, read(terms.scales, j))
    result = where(abs(query) == np.inf, read(terms.unseen, j), result)
    if terms.has_missing:
        result = where(values != values, read(prepared.missing_terms[q], j), result)
    return where(query != query, 0.0, result)


@inlined
def level_term(terms: Terms, prepared: PreparedQueries, q: int, code: int, d: int, j: int) -> float:
    """Return the term of unordered column ``j``, which follows ``d`` numbers."""
    query, start = prepared.codes[q, j], terms.level_starts[j]
    if (query | code) >= 0:
        sides = terms.level_terms[start + query], terms.level_terms[start + code]
        return float(combine(terms.formula, sides[0], sides[1]) * (query != code))
    if query == MISSING:
        return 0.0
    return float(prepared.missing_terms[q, d + j] if code == MISSING else terms.unseen[d + j])


@inlined
def place_term(
    terms: Terms, prepared: PreparedQueries, q: int, place: Floats, before: int, j: int
) -> float:
    """Return the term of place ``j``, which follows ``before`` other columns."""
    query = prepared.places[q]
    if math.isnan(query[2 * j] + query[2 * j + 1]):
        return 0.0
    angle = arc(terms.place_unit, query, place, j)
    if math.isnan(angle):
        return float(prepared.missing_terms[q, before + j])
    return one_term(terms.formula, terms.power, angle, terms.place_scales[j])


@inlined
def _shared_weight(
    terms: Terms, prepared: PreparedQueries, q: int, points: Points, row: int
) -> float:
    """Return the weight of the columns that both the query and the row have."""
    values, d, c = points.numbers[row], points.numbers.shape[1], points.codes.shape[1]
    weight: float = 0.0
    for j in range(d):
        both = simd.load_one(values, j) + prepared.numbers[q, j]
        weight += terms.weights[j] * (not math.isnan(both))
    for j in range(c):
        weight += terms.weights[d + j] * (points.codes[row, j] != MISSING != prepared.codes[q, j])
    for j in range(len(terms.place_scales)):
        both = points.places[row, 2 * j] + points.places[row, 2 * j + 1]
        both += prepared.places[q, 2 * j] + prepared.places[q, 2 * j + 1]
        weight += terms.weights[d + c + j] * (not math.isnan(both))
    return weight


@inlined
def _complete_numbers(formula: int, terms: Terms, query: Floats, values: Any) -> float:
    """Combine the numbers' terms where none is missing.

    Passing a constant ``formula`` lets the compiler drop the tests on it from the loop.
    """
    totals = broadcast(0.0)
    for j in range(0, len(values), WIDTH):
        added = term(formula, terms.power, load(values, j) - read(query, j), read(terms.scales, j))
        totals = combine_simd(formula, totals, added)
    return reduce_terms(formula, totals)


@inlined
def _numbers(terms: Terms, prepared: PreparedQueries, q: int, values: Any) -> float:
    if terms.has_missing or prepared.partial[q]:
        totals = broadcast(0.0)
        for j in range(0, len(values), WIDTH):
            added = number_terms(terms, prepared, q, load(values, j), j)
            totals = combine_simd(terms.formula, totals, added)
        return reduce_terms(terms.formula, totals)
    return _complete_numbers(terms.formula, terms, prepared.numbers[q], values)


@inlined
def vector_terms(
    terms: Terms, query: Float64x8, values: Float64x8, scales: Float64x8, unit: float
) -> Float64x8:
    """Return the terms of COSINE, where ``unit`` is the row's inverse length, or of JACCARD."""
    if terms.formula == COSINE:
        return term(SQUARES, 2.0, values * scales * unit - query, broadcast(1.0))
    return where((values != 0.0) ^ (query != 0.0), scales, 0.0)


@inlined
def vector_total(formula: int, total: float, query_size: float, row_size: float) -> float:
    """Turn the combined terms of COSINE or JACCARD into the total.

    For JACCARD a row's size is the weight of its non-zeros. For COSINE it matters only whether
    the size is 0, which marks a row of zeros.
    """
    if formula == JACCARD:
        return total / ((total + query_size + row_size) / 2) if total else 0.0
    if query_size == 0.0 or row_size == 0.0:
        return 1.0
    return total / 2 if total > PARALLEL else 0.0


@inlined
def _vectors(terms: Terms, query: Floats, values: Any) -> float:
    """Return the total of a distance that treats a row as one vector."""
    totals = query_size = row_size = broadcast(0.0)
    if terms.formula == WHITENED:
        for start in range(0, terms.whitening.shape[1], 4 * WIDTH):
            a, b, c, d = whitened(terms, values, query, start)
            totals = totals + ((a * a + b * b) + (c * c + d * d))
        return reduce_terms(SQUARES, totals)
    if terms.formula == INNER:
        for j in range(0, len(values), WIDTH):
            scales = read(terms.scales, j)
            totals = totals - (load(values, j) * scales) * (read(query, j) * scales)
        total = reduce_terms(INNER, totals)
        return total if total == total else -np.inf  # infinities of both signs: an overflow
    unit = inverse_length(terms, values) if terms.formula == COSINE else 1.0
    for j in range(0, len(values), WIDTH):
        query_values, row_values, scales = read(query, j), load(values, j), read(terms.scales, j)
        totals = totals + vector_terms(terms, query_values, row_values, scales, unit)
        query_size = query_size + where(query_values != 0.0, scales, 0.0)
        if terms.formula == JACCARD:
            row_size = row_size + where(row_values != 0.0, scales, 0.0)
    size = simd.reduce_sum(row_size) if terms.formula == JACCARD else unit
    return vector_total(terms.formula, simd.reduce_sum(totals), simd.reduce_sum(query_size), size)


@inlined
def _total(terms: Terms, prepared: PreparedQueries, q: int, points: Points, row: int) -> float:
    if terms.formula >= COSINE:
        return _vectors(terms, prepared.numbers[q], points.numbers[row])
    d, c = points.numbers.shape[1], points.codes.shape[1]
    total = _numbers(terms, prepared, q, points.numbers[row])
    for j in range(c):
        added = level_term(terms, prepared, q, points.codes[row, j], d, j)
        total = combine(terms.formula, total, added)
    for j in range(len(terms.place_scales)):
        added = place_term(terms, prepared, q, points.places[row], d + c, j)
        total = combine(terms.formula, total, added)
    if terms.formula == GOWER and terms.has_missing:
        return total / _shared_weight(terms, prepared, q, points, row)
    return total / prepared.weights[q] if terms.formula >= UNEQUAL else total


@inlined
def prefetch_point(points: Points, row: int) -> None:
    """Start fetching a row of every block."""
    simd.prefetch_row(points.numbers, row)
    if points.codes.shape[1] | points.places.shape[1] | points.keys.shape[1]:
        simd.prefetch_row(points.codes, row)
        simd.prefetch_row(points.places, row)
        simd.prefetch_row(points.keys, row)


@inlined
def is_plain(terms: Terms, prepared: PreparedQueries, q: int) -> bool:
    """Say whether this is Euclidean distance on numbers alone, with none missing."""
    others = len(terms.level_terms) + len(terms.place_scales)
    return terms.formula == SQUARES and not (others or terms.has_missing or prepared.partial[q])


@inlined
def measure_plain(terms: Terms, query: Floats, numbers: Any, rows: Any, totals: Floats) -> None:
    """Do as `measure` does, where `is_plain` holds."""
    for i in range(len(rows)):
        if i + AHEAD < len(rows):
            simd.prefetch_row(numbers, rows[i + AHEAD])
        totals[i] = _complete_numbers(SQUARES, terms, query, numbers[rows[i]])


@jit
def measure(
    terms: Terms, prepared: PreparedQueries, q: int, points: Points, rows: Any, totals: Floats
) -> None:
    """Write query ``q``'s total to each of ``rows``; NaN for a pair with no shared column."""
    if is_plain(terms, prepared, q):
        measure_plain(terms, prepared.numbers[q], points.numbers, rows, totals)
        return
    for i in range(len(rows)):
        if i + AHEAD < len(rows):
            prefetch_point(points, rows[i + AHEAD])
        totals[i] = _total(terms, prepared, q, points, rows[i])


@jit
def measure_pairs(
    terms: Terms,
    prepared: PreparedQueries,
    queries: Ints,
    points: Points,
    rows: Any,
    totals: Floats,
) -> None:
    """Write the total of each pair of a query and a row."""
    for i in range(len(rows)):
        measure(terms, prepared, queries[i], points, rows[i : i + 1], totals[i:])


@jit
def terms_by_coordinate(
    terms: Terms, prepared: PreparedQueries, queries: Ints, points: Points, rows: Ints, out: Floats
) -> None:
    """Write each pair's terms into a row of ``out``, which has `WIDTH` entries to spare."""
    d, c = points.numbers.shape[1], points.codes.shape[1]
    for i in range(len(rows)):
        q, row = queries[i], rows[i]
        values = points.numbers[row]
        unit = inverse_length(terms, values) if terms.formula == COSINE else 1.0
        for j in range(0, d, WIDTH):
            if terms.formula >= COSINE:
                query_values, scales = read(prepared.numbers[q], j), read(terms.scales, j)
                simd.write(
                    out[i], j, vector_terms(terms, query_values, load(values, j), scales, unit)
                )
            else:
                simd.write(out[i], j, number_terms(terms, prepared, q, load(values, j), j))
        for j in range(c):
            out[i, d + j] = level_term(terms, prepared, q, points.codes[row, j], d, j)
        for j in range(len(terms.place_scales)):
            out[i, d + c + j] = place_term(terms, prepared, q, points.places[row], d + c, j)
