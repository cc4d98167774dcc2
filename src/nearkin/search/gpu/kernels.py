# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls
"""Two Triton kernels. Each stores a lower bound on Euclidean distances, proven against rounding.

With u the unit roundoff, rounding a vector x moves it by at most u|x|. A row at distance d from a
query q has |x| <= |q| + d, so rounding both changes d by at most u(d + 2|q|). The bounds therefore
need only the query's length, and one far row loosens nothing for the others.

Arguments are pointers and whole numbers. Triton reads annotations, so only constants have them.
"""

import triton
import triton.language as tl

GROUP = 16
"""The rows that share one stored bound."""

LANES = 128
"""The groups in one tile. The number of rows is padded to a multiple of ``GROUP * LANES``."""

QUERIES = 128
"""The queries in one tile."""


def sum_error(width: int) -> float:
    """Return a bound on the error of a float32 sum of ``width`` products, over their size.

    It allows four times what rounding to nearest needs, since tensor cores truncate.
    """
    return (width + 16) * 2.0**-21


@triton.jit
def group_bounds(
    queries,
    squared_lengths,
    rows,
    offsets,
    out,
    n_queries,
    n_groups,
    SUM_ERROR: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    QUERIES: tl.constexpr,
    LANES: tl.constexpr,
    GROUP: tl.constexpr,
):
    """For each query and group of rows, store a distance that no row of the group is within.

    ``queries`` and ``rows`` are float16, ``WIDTH`` columns wide. ``offsets`` holds half of each
    row's squared length, less the allowance for sums, or infinity for a row that is not allowed.
    The rows of a group take the same lane in turn, so its least score is an elementwise minimum,
    and no matrix of scores reaches memory.
    """
    query = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    valid = tl.minimum(query, n_queries - 1)
    group = tl.program_id(1).to(tl.int64) * LANES + tl.arange(0, LANES)
    depth = tl.arange(0, DEPTH)
    query_cells = queries + valid[:, None] * WIDTH + depth[None, :]
    least = tl.full((QUERIES, LANES), float("inf"), tl.float32)
    if WIDTH == DEPTH:
        query_tile = tl.load(query_cells)
    for member in range(GROUP):
        row = group * GROUP + member
        row_cells = rows + row[None, :] * WIDTH + depth[:, None]
        if WIDTH == DEPTH:
            products = tl.dot(query_tile, tl.load(row_cells))
        else:
            products = tl.zeros((QUERIES, LANES), tl.float32)
            for start in range(0, WIDTH, DEPTH):
                left, right = tl.load(query_cells + start), tl.load(row_cells + start)
                products = tl.dot(left, right, products)
        least = tl.minimum(least, tl.load(offsets + row)[None, :] - products)
    squared = tl.load(squared_lengths + valid)[:, None]
    rounded = tl.sqrt(tl.maximum(2.0 * least + squared * (1.0 - SUM_ERROR), 0.0))
    # float16 has u = 2**-11, and loses at most 2**-14 of a coordinate that is smaller than that.
    bound = rounded * (1.0 - 1.02 * 2.0**-11) - tl.sqrt(squared) * (1.02 * 2.0**-10)
    bound -= WIDTH**0.5 * 2.0**-13
    cells = out + query.to(tl.int64)[:, None] * n_groups + group[None, :]
    tl.store(cells, bound, mask=query[:, None] < n_queries)


@triton.jit
def row_bounds(
    queries,
    squared_lengths,
    rows,
    pair_queries,
    pair_groups,
    out,
    SUM_ERROR: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
):
    """For each (query, group) pair, store a tight bound for each row, from float32 differences."""
    pair = tl.program_id(0).to(tl.int64)
    query = tl.load(pair_queries + pair)
    row = tl.load(pair_groups + pair) * GROUP + tl.arange(0, GROUP)
    totals = tl.zeros((GROUP, DEPTH), tl.float32)
    for start in range(0, WIDTH, DEPTH):
        column = start + tl.arange(0, DEPTH)
        values = tl.load(rows + row[:, None] * WIDTH + column[None, :])
        differences = values - tl.load(queries + query * WIDTH + column)[None, :]
        totals += differences * differences
    length = tl.sqrt(tl.load(squared_lengths + query))
    bound = tl.sqrt(tl.sum(totals, 1)) * (1.0 - SUM_ERROR) - length * 2.0**-22 - 1e-9
    tl.store(out + pair * GROUP + tl.arange(0, GROUP), bound)


def group_constants(width: int) -> dict[str, float]:
    """Return the constants of `group_bounds` for rows of a `padded_width`."""
    tile = {"QUERIES": QUERIES, "LANES": LANES, "DEPTH": width if width <= 128 else 64}
    return row_constants(width) | tile


def row_constants(width: int) -> dict[str, float]:
    """Return the constants of `row_bounds` for rows of a `padded_width`."""
    return {"SUM_ERROR": sum_error(width), "WIDTH": width, "DEPTH": min(width, 64), "GROUP": GROUP}


def padded_width(width: int) -> int:
    """Return the width to which rows are padded with zeros, so that they fill whole tiles."""
    return max(16, 1 << (width - 1).bit_length()) if width <= 128 else -(-width // 64) * 64
