"""The one definition of each built-in distance: what a column adds, and how the terms combine.

===========  =================================  ===========  ==================================
kind         term of a column                   combined by  distance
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
===========  =================================  ===========  ==================================

A place's difference is its great-circle distance. Searches rank by the *total*, which is the
distance before any root is taken.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils import simd as lanes
from nearkin._utils.jit import inlined, jit
from nearkin._utils.simd import WIDTH, Lanes, load, read, spread, where
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import GAP, Points

SQUARES, ABSOLUTE, POWER, LARGEST, UNEQUAL, GOWER, COSINE, JACCARD, WHITENED = range(9)

EARTH_KM = 6371.0088
"""The Earth's mean radius."""

DEGREE = math.pi / 180

AHEAD = 16
"""How many rows are fetched before they are measured."""

PARALLEL = 1e-30
"""A cosine distance below this is the rounding of two parallel vectors."""


class Terms(NamedTuple):
    """A fitted distance, as kernels read it. Per-number arrays are padded to whole lanes."""

    kind: int
    power: float  # the total is the distance to this power
    gaps: bool  # whether any training row has one
    scales: Floats  # (d,), with the weight folded in
    weights: Floats  # (d + c + g,)
    unseen: Floats  # (d + c,) the term of an unseen level
    level_starts: Ints  # (c + 1,) into level_terms
    level_terms: Floats  # each level's side of a mismatch
    place_scales: Floats  # (g,) per radian
    place_unit: float  # the radians in one unit of latitude
    whitening: Floats  # (d, rank), lower triangular, padded to 32 columns; WHITENED only


class Probes(NamedTuple):
    """Queries made ready for `measure`."""

    numbers: Floats  # (queries, d) padded; unit vectors for COSINE
    codes: NDArray[np.int32]
    places: Floats
    gap_terms: Floats  # (queries, d + c + g) padded: the term of a training gap; empty without any
    weights: Floats  # (queries,) the weight of the columns it has; 0 makes it unanswerable
    partial: NDArray[np.bool_]  # (queries,) whether it has a gap or an unseen level


@jit
def note_gaps(
    weights: Floats, numbers: Floats, codes: Any, places: Floats, held: Floats, partial: Any
) -> bool:
    """Fill in `Probes.weights` and `Probes.partial`, and say whether any query is partial."""
    c, g = codes.shape[1], places.shape[1] // 2
    d, found = len(weights) - c - g, False
    for q in range(len(held)):
        present, unusual = spread(0.0), 0
        for j in range(0, d, WIDTH):
            values = read(numbers[q], j)
            present = present + where(values == values, load(weights[:d], j), 0.0)
            unusual |= (values != values) | (abs(values) == np.inf)
        weight = lanes.total(present)
        for j in range(c):
            weight += weights[d + j] * (codes[q, j] != GAP)
            unusual |= codes[q, j] < 0
        for j in range(g):
            absent = math.isnan(places[q, 2 * j] + places[q, 2 * j + 1])
            weight += weights[d + c + j] * (not absent)
            unusual |= absent
        held[q], partial[q], found = weight, unusual != 0, found | (unusual != 0)
    return found


@inlined
def raised(values: Lanes, power: float) -> Lanes:
    """Raise to a power, by multiplying where it is a small multiple of a half."""
    whole = int(min(power, 16.0))
    if power - whole != 0.0 and power - whole != 0.5:
        return values**power
    result = lanes.sqrt(values) if power > whole else spread(1.0)
    for _ in range(whole):
        result = result * values
    return result


@inlined
def term(kind: int, power: float, difference: Lanes, scale: Lanes) -> Lanes:
    """Return what eight columns add. A NaN difference gives NaN."""
    if kind == UNEQUAL:
        return where(abs(difference) > 0.0, scale, abs(difference))
    size = difference * scale
    if kind == SQUARES:
        return size * size
    return raised(abs(size), power) if kind == POWER else abs(size)


@inlined
def one_term(kind: int, power: float, difference: float, scale: float) -> float:
    """Return what one column adds."""
    return float(lanes.first(term(kind, power, spread(difference), spread(scale))))


@inlined
def combine(kind: int, so_far: float, added: float) -> float:
    """Add a term to a total."""
    return max(so_far, added) if kind == LARGEST else so_far + added


@inlined
def combine_lanes(kind: int, so_far: Lanes, added: Lanes) -> Lanes:
    """Add eight terms to eight totals."""
    return lanes.larger(added, so_far) if kind == LARGEST else so_far + added


@inlined
def fold(kind: int, totals: Lanes) -> float:
    """Combine eight totals."""
    return float(lanes.largest(totals) if kind == LARGEST else lanes.total(totals))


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
    """Return what to multiply values by, if their squares add up to near a float's limits."""
    return 2.0**-600 if squares > 1e200 else 2.0**600 if squares < 1e-200 else 1.0


@inlined
def inverse_root(squares: float, boost: float) -> float:
    """Return the inverse length of boosted values, or 0 if they are as good as zero."""
    inverse = boost / math.sqrt(squares)
    return inverse if inverse < np.inf else 0.0


@inlined
def _squares(terms: Terms, values: Any, boost: float) -> float:
    squares = spread(0.0)
    for j in range(0, len(values), WIDTH):
        squares = squares + term(SQUARES, 2.0, load(values, j) * boost, read(terms.scales, j))
    return fold(SQUARES, squares)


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
            lanes.write(values, j, read(values, j) * read(terms.scales, j) * unit)


@inlined
def whitened(terms: Terms, values: Any, origin: Floats, start: int) -> tuple[Lanes, ...]:
    """Return 32 whitened coordinates of ``values - origin``."""
    a = b = c = d = spread(0.0)
    width = terms.whitening.shape[1]
    for j in range(start, len(values)):
        difference, at = values[j] - origin[j], j * width + start
        a = a + read(terms.whitening, at) * difference
        b = b + read(terms.whitening, at + WIDTH) * difference
        c = c + read(terms.whitening, at + 2 * WIDTH) * difference
        d = d + read(terms.whitening, at + 3 * WIDTH) * difference
    return a, b, c, d


@inlined
def number_terms(terms: Terms, probes: Probes, q: int, values: Lanes, j: int) -> Lanes:
    """Return the terms of eight numbers, by the rules for gaps and unseen levels."""
    query = read(probes.numbers[q], j)
    result = term(terms.kind, terms.power, values - query, read(terms.scales, j))
    result = where(abs(query) == np.inf, read(terms.unseen, j), result)
    if terms.gaps:
        result = where(values != values, read(probes.gap_terms[q], j), result)
    return where(query != query, 0.0, result)


@inlined
def level_term(terms: Terms, probes: Probes, q: int, code: int, d: int, j: int) -> float:
    """Return the term of unordered column ``j``, which follows ``d`` numbers."""
    query, start = probes.codes[q, j], terms.level_starts[j]
    if (query | code) >= 0:
        sides = terms.level_terms[start + query], terms.level_terms[start + code]
        return float(combine(terms.kind, sides[0], sides[1]) * (query != code))
    if query == GAP:
        return 0.0
    return float(probes.gap_terms[q, d + j] if code == GAP else terms.unseen[d + j])


@inlined
def place_term(terms: Terms, probes: Probes, q: int, place: Floats, before: int, j: int) -> float:
    """Return the term of place ``j``, which follows ``before`` other columns."""
    query = probes.places[q]
    if math.isnan(query[2 * j] + query[2 * j + 1]):
        return 0.0
    angle = arc(terms.place_unit, query, place, j)
    if math.isnan(angle):
        return float(probes.gap_terms[q, before + j])
    return one_term(terms.kind, terms.power, angle, terms.place_scales[j])


@inlined
def _shared_weight(terms: Terms, probes: Probes, q: int, points: Points, row: int) -> float:
    """Return the weight of the columns that both the query and the row have."""
    values, d, c = points.numbers[row], points.numbers.shape[1], points.codes.shape[1]
    weight: float = 0.0
    for j in range(d):
        weight += terms.weights[j] * (not math.isnan(values[j] + probes.numbers[q, j]))
    for j in range(c):
        weight += terms.weights[d + j] * (points.codes[row, j] != GAP != probes.codes[q, j])
    for j in range(len(terms.place_scales)):
        both = points.places[row, 2 * j] + points.places[row, 2 * j + 1]
        both += probes.places[q, 2 * j] + probes.places[q, 2 * j + 1]
        weight += terms.weights[d + c + j] * (not math.isnan(both))
    return weight


@inlined
def _whole_numbers(kind: int, terms: Terms, query: Floats, values: Any) -> float:
    """Combine the numbers' terms where neither side has a gap. A constant kind unswitches this."""
    totals = spread(0.0)
    for j in range(0, len(values), WIDTH):
        added = term(kind, terms.power, load(values, j) - read(query, j), read(terms.scales, j))
        totals = combine_lanes(kind, totals, added)
    return fold(kind, totals)


@inlined
def _numbers(terms: Terms, probes: Probes, q: int, values: Any) -> float:
    if terms.gaps or probes.partial[q]:
        totals = spread(0.0)
        for j in range(0, len(values), WIDTH):
            added = number_terms(terms, probes, q, load(values, j), j)
            totals = combine_lanes(terms.kind, totals, added)
        return fold(terms.kind, totals)
    return _whole_numbers(terms.kind, terms, probes.numbers[q], values)


@inlined
def vector_terms(terms: Terms, query: Lanes, values: Lanes, scales: Lanes, unit: float) -> Lanes:
    """Return the terms of COSINE, where ``unit`` is the row's inverse length, or of JACCARD."""
    if terms.kind == COSINE:
        return term(SQUARES, 2.0, values * scales * unit - query, spread(1.0))
    return where((values != 0.0) ^ (query != 0.0), scales, 0.0)


@inlined
def vector_total(kind: int, total: float, query_size: float, row_size: float) -> float:
    """Finish COSINE or JACCARD. A size is a weight of non-zeros, or positive unless all zero."""
    if kind == JACCARD:
        return total / ((total + query_size + row_size) / 2) if total else 0.0
    if query_size == 0.0 or row_size == 0.0:
        return 1.0
    return total / 2 if total > PARALLEL else 0.0


@inlined
def _vectors(terms: Terms, query: Floats, values: Any) -> float:
    """Return the total of a distance that treats a row as one vector."""
    totals = query_size = row_size = spread(0.0)
    if terms.kind == WHITENED:
        for start in range(0, terms.whitening.shape[1], 4 * WIDTH):
            a, b, c, d = whitened(terms, values, query, start)
            totals = totals + ((a * a + b * b) + (c * c + d * d))
        return fold(SQUARES, totals)
    unit = inverse_length(terms, values) if terms.kind == COSINE else 1.0
    for j in range(0, len(values), WIDTH):
        asked, held, scales = read(query, j), load(values, j), read(terms.scales, j)
        totals = totals + vector_terms(terms, asked, held, scales, unit)
        query_size = query_size + where(asked != 0.0, scales, 0.0)
        if terms.kind == JACCARD:
            row_size = row_size + where(held != 0.0, scales, 0.0)
    size = lanes.total(row_size) if terms.kind == JACCARD else unit
    return vector_total(terms.kind, lanes.total(totals), lanes.total(query_size), size)


@inlined
def _total(terms: Terms, probes: Probes, q: int, points: Points, row: int) -> float:
    if terms.kind >= COSINE:
        return _vectors(terms, probes.numbers[q], points.numbers[row])
    d, c = points.numbers.shape[1], points.codes.shape[1]
    total = _numbers(terms, probes, q, points.numbers[row])
    for j in range(c):
        added = level_term(terms, probes, q, points.codes[row, j], d, j)
        total = combine(terms.kind, total, added)
    for j in range(len(terms.place_scales)):
        added = place_term(terms, probes, q, points.places[row], d + c, j)
        total = combine(terms.kind, total, added)
    if terms.kind == GOWER and terms.gaps:
        return total / _shared_weight(terms, probes, q, points, row)
    return total / probes.weights[q] if terms.kind >= UNEQUAL else total


@inlined
def prefetch_point(points: Points, row: int) -> None:
    """Start fetching a row of every block."""
    lanes.prefetch_row(points.numbers, row)
    if points.codes.shape[1] | points.places.shape[1] | points.keys.shape[1]:
        lanes.prefetch_row(points.codes, row)
        lanes.prefetch_row(points.places, row)
        lanes.prefetch_row(points.keys, row)


@inlined
def is_plain(terms: Terms, probes: Probes, q: int) -> bool:
    """Say whether this is Euclidean distance on numbers alone, with no gap."""
    others = len(terms.level_terms) + len(terms.place_scales)
    return terms.kind == SQUARES and not (others or terms.gaps or probes.partial[q])


@inlined
def measure_plain(terms: Terms, query: Floats, numbers: Any, rows: Any, totals: Floats) -> None:
    """Do as `measure` does, where `is_plain` holds."""
    for i in range(len(rows)):
        if i + AHEAD < len(rows):
            lanes.prefetch_row(numbers, rows[i + AHEAD])
        totals[i] = _whole_numbers(SQUARES, terms, query, numbers[rows[i]])


@jit
def measure(
    terms: Terms, probes: Probes, q: int, points: Points, rows: Any, totals: Floats
) -> None:
    """Write query ``q``'s total to each of ``rows``; NaN for a pair with no shared column."""
    if is_plain(terms, probes, q):
        measure_plain(terms, probes.numbers[q], points.numbers, rows, totals)
        return
    for i in range(len(rows)):
        if i + AHEAD < len(rows):
            prefetch_point(points, rows[i + AHEAD])
        totals[i] = _total(terms, probes, q, points, rows[i])


@jit
def measure_pairs(
    terms: Terms, probes: Probes, queries: Ints, points: Points, rows: Any, totals: Floats
) -> None:
    """Write the total of each pair of a query and a row."""
    for i in range(len(rows)):
        measure(terms, probes, queries[i], points, rows[i : i + 1], totals[i:])


@jit
def itemise(
    terms: Terms, probes: Probes, queries: Ints, points: Points, rows: Ints, out: Floats
) -> None:
    """Write every column's term for each pair into ``out``, which has a lane to spare."""
    d, c = points.numbers.shape[1], points.codes.shape[1]
    for i in range(len(rows)):
        q, row = queries[i], rows[i]
        values = points.numbers[row]
        unit = inverse_length(terms, values) if terms.kind == COSINE else 1.0
        for j in range(0, d, WIDTH):
            if terms.kind >= COSINE:
                asked, scales = read(probes.numbers[q], j), read(terms.scales, j)
                lanes.write(out[i], j, vector_terms(terms, asked, load(values, j), scales, unit))
            else:
                lanes.write(out[i], j, number_terms(terms, probes, q, load(values, j), j))
        for j in range(c):
            out[i, d + j] = level_term(terms, probes, q, points.codes[row, j], d, j)
        for j in range(len(terms.place_scales)):
            out[i, d + c + j] = place_term(terms, probes, q, points.places[row], d + c, j)
