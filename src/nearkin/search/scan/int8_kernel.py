"""The int8 kernel: a tile of six queries against a panel of 64 rows, scored in registers.

A panel holds its rows' bytes four coordinates at a time, as ``[depth][64]`` words, so that one
instruction adds four products to each row's lane. A byte is its code plus 128; 0 is a coordinate
that adds nothing. A higher score is nearer:

* `PRODUCT`: the dot product, less half the row's squared length (Euclidean, at one instruction).
* `SHRUNK`: the same for queries divided by a power of two, because they lie far off the grid.
* `SCALED`: the dot product, combined in float32 with factors of the row's and of the query's.
* `SCALED_7_BIT`: the same where a byte is its code plus 64, and codes are at most 63 in size.
* the four norms: minus the norm of the difference. These also honour the bytes that are 0.

One emitter of LLVM code serves every CPU. A `KernelVariant` names the dot-product instruction, and
the part of a tile that fits the registers.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from nearkin._utils.jit import inlined, intrinsic, jit
from nearkin._utils.numba_internals import cgutils, host_cpu_features
from nearkin._utils.simd import FLOAT64X8, I32, I64, WIDTH, address, call, emit_broadcast
from nearkin.distances.terms import ABSOLUTE, LARGEST, SQUARES, UNEQUAL

QUERIES, ROWS = 6, 64
PRODUCT, SHRUNK, SCALED, SCALED_7_BIT = -1, -2, -3, -4

Dot = Callable[[Any, Any, Any, Any], Any]


def _view(builder: Any, words: Any, bits: int) -> Any:
    size = words.type.count * words.type.element.width
    return builder.bitcast(words, ir.VectorType(ir.IntType(bits), size // bits))


def _fill(like: Any, value: int) -> Any:
    return like.type([value] * like.type.count)


def _halves(builder: Any, values: Any, signed: bool) -> tuple[Any, Any]:
    """Split each lane into its low and its high half, each as wide as the lane."""
    shift = _fill(values, values.type.element.width // 2)
    down = builder.ashr if signed else builder.lshr
    return down(builder.shl(values, shift), shift), down(values, shift)


def _vnni(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    # LLVM upgrades this spelling, on words, to whatever its version expects.
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}"
    return call(builder, name, sums.type, sums, unsigned, signed)


def _avx2(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Multiply in 16 bits; ``signed`` is the two halves that `split_codes` made."""
    rows = _halves(builder, _view(builder, unsigned, 16), signed=False)
    for row, half in zip(rows, signed, strict=True):
        pairs = call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, row, _view(builder, half, 16))
        sums = builder.add(sums, pairs)
    return sums


def _avx2_saturating(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add at most the products, which is all that a lower bound needs."""
    operands = _view(builder, unsigned, 8), _view(builder, signed, 8)
    pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", _view(builder, sums, 16).type, *operands)
    added = call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, _fill(pairs, 1))
    return builder.add(sums, added)


def _avx2_7_bit(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add the products of two words of 7-bit codes, whose sums of four still fit 16 bits."""
    shorts, name = _view(builder, sums, 16).type, "llvm.x86.avx2.pmadd.ub.sw"
    one, other = (
        call(builder, name, shorts, _view(builder, row, 8), _view(builder, query, 8))
        for row, query in zip(unsigned, signed, strict=True)
    )
    fours = builder.add(one, other)
    added = call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, fours, _fill(fours, 1))
    return builder.add(sums, added)


def _arm(signed: bool) -> Dot:
    name = f"llvm.aarch64.neon.{'s' if signed else 'u'}dot.v4i32.v16i8"
    return lambda b, sums, x, y: call(b, name, sums.type, sums, _view(b, x, 8), _view(b, y, 8))


def _generic(signed: bool) -> Dot:
    def dot(builder: Any, sums: Any, left: Any, right: Any) -> Any:
        sides = (_halves(builder, _view(builder, side, 16), signed) for side in (left, right))
        for pair in zip(*sides, strict=True):
            for products in _halves(builder, _view(builder, builder.mul(*pair), 32), signed=True):
                sums = builder.add(sums, products)
        return sums

    return dot


class KernelVariant(NamedTuple):
    """How one family of CPUs scores a tile. A shape is (queries, vectors of rows)."""

    features: tuple[str, ...]
    lanes: int
    product: Dot  # the rows' bytes times the query's signed bytes
    row_offset: int  # what `product` sees added to a row's codes: 128, or 0 if it takes them signed
    product_shape: tuple[int, int]
    small: Dot  # bytes times bytes up to 127
    norm_shape: tuple[int, int]
    split: bool = False  # whether `product` takes the query's even and odd codes apart, in 16 bits
    product_7_bit: Dot | None = None  # of two words at once, if that is quicker than `product`


VARIANTS = {
    "avx512-vnni": KernelVariant(
        ("+avx512vnni", "+avx512bw"), 16, _vnni, 128, (6, 4), _vnni, (6, 2)
    ),
    "avx-vnni": KernelVariant(("+avxvnni",), 8, _vnni, 128, (6, 2), _vnni, (3, 2)),
    "avx2": KernelVariant(
        ("+avx2",), 8, _avx2, 128, (3, 2), _avx2_saturating, (3, 2), True, _avx2_7_bit
    ),
    "arm": KernelVariant(("+dotprod",), 4, _arm(True), 0, (6, 4), _arm(False), (6, 2)),
    "generic": KernelVariant((), 4, _generic(True), 0, (3, 2), _generic(False), (3, 1)),
}


def choose_variant(features: str) -> str:
    """Return the name of the fastest variant for a CPU with these comma-separated features."""
    available = set(features.split(","))
    return next(name for name, variant in VARIANTS.items() if set(variant.features) <= available)


VARIANT_NAME = choose_variant(host_cpu_features())
ROW_OFFSET, _SPLIT = VARIANTS[VARIANT_NAME].row_offset, VARIANTS[VARIANT_NAME].split
QUICKER_IN_7_BITS = VARIANTS[VARIANT_NAME].product_7_bit is not None
_SCALED_MODE = SCALED_7_BIT if QUICKER_IN_7_BITS else SCALED


@inlined
def split_codes(words: Any, depth: int) -> None:
    """Lay out the signed codes in ``words[0]`` as this CPU's product reads them."""
    if _SPLIT:
        even, odd = words[0].view(np.int16), words[1].view(np.int16)
        for j in range(2 * depth):
            even[j], odd[j] = np.int8(even[j]), even[j] >> 8


def _on_bytes(builder: Any, name: str, left: Any, right: Any) -> Any:
    left, right = _view(builder, left, 8), _view(builder, right, 8)
    result = call(builder, f"llvm.{name}.v{left.type.count}i8", left.type, left, right)
    return _view(builder, result, 32)


def _row_operands(builder: Any, variant: KernelVariant, mode: int, words: Any) -> tuple[Any, ...]:
    if mode < 0:
        return (words if variant.row_offset else builder.xor(words, _fill(words, -0x7F7F7F80)),)
    low = _view(builder, words, 8)  # as an interval, which a 0 widens to every code
    high = builder.select(builder.icmp_unsigned("==", low, _fill(low, 0)), _fill(low, -1), low)
    return words, high


def _step(builder: Any, variant: KernelVariant, mode: int, sums: Any, row: Any, query: Any) -> Any:
    """Add a word of coordinates of a vector of rows, or in 7 bits two words."""
    if mode == SCALED_7_BIT and variant.product_7_bit:
        return variant.product_7_bit(builder, sums, row, query)
    if mode < 0:
        return variant.product(builder, sums, row[0], query if variant.split else query[0])
    above = _on_bytes(builder, "usub.sat", row[0], query[1])
    difference = builder.or_(above, _on_bytes(builder, "usub.sat", query[0], row[1]))
    ones = _fill(sums, 0x01010101)
    if mode == LARGEST:
        return _on_bytes(builder, "umax", sums, difference)
    if mode == SQUARES:
        capped = _on_bytes(builder, "umin", difference, _fill(sums, 0x7F7F7F7F))
        return variant.small(builder, sums, difference, capped)
    counted = _on_bytes(builder, "umin", difference, ones) if mode == UNEQUAL else difference
    return variant.small(builder, sums, counted, ones)


def _score(builder: Any, mode: int, sums: Any) -> Any:
    if mode == LARGEST:
        for shift in (16, 8):
            sums = _on_bytes(builder, "umax", sums, builder.lshr(sums, _fill(sums, shift)))
        sums = builder.and_(sums, _fill(sums, 255))
    return sums if mode < 0 else builder.sub(_fill(sums, 0), sums)


def _compare(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    whole_numbers = isinstance(left.type.element, ir.IntType)
    return (builder.icmp_signed if whole_numbers else builder.fcmp_ordered)(symbol, left, right)


def _allow_arm_dot_products(function: Any) -> None:
    """Let a function use them even if LLVM does not know the CPU by name.

    It must then stay a function of its own: in a caller without them, LLVM would abort.
    """
    function.attributes.add("noinline")
    # llvmlite's own `add` refuses attributes that have a value.
    set.add(function.attributes, '"target-features"="+neon,+dotprod"')


def emit_score_panels(
    builder: Any, variant: KernelVariant, mode: int, pointers: Any, sizes: Any
) -> None:
    """Emit the loop of `score_panels`, given pointers to its int32 arrays and its sizes."""
    codes, bias, words, shifts, floors, hits, hit_panels, scores = pointers
    panels, depth, word_stride, hit_stride = sizes
    if "+dotprod" in variant.features:
        _allow_arm_dot_products(builder.function)
    queries, vectors = variant.product_shape if mode < 0 else variant.norm_shape
    vector, strip = ir.VectorType(I32, variant.lanes), vectors * variant.lanes
    real = ir.VectorType(ir.FloatType(), variant.lanes)
    stride = 2 if mode == SCALED_7_BIT else 1  # the words that a step reads
    whole = strip == ROWS and queries == QUERIES  # only then is a miss final for the panel

    def at(pointer: Any, index: Any, stride: Any, offset: Any = 0) -> Any:
        index, stride, offset = (
            I64(n) if isinstance(n, int) else n for n in (index, stride, offset)
        )
        return builder.gep(pointer, [builder.add(builder.mul(index, stride), offset)])

    def wide(pointer: Any, v: int) -> Any:
        return builder.bitcast(at(pointer, v, variant.lanes), vector.as_pointer())

    def load_broadcast(pointer: Any) -> Any:
        return emit_broadcast(builder, builder.load(pointer), variant.lanes)

    def row_operands(pointer: Any, v: int) -> tuple[Any, ...]:
        loaded = [builder.load(wide(at(pointer, j, ROWS), v), align=4) for j in range(stride)]
        return tuple(loaded) if stride == 2 else _row_operands(builder, variant, mode, *loaded)

    def query_operands(pointer: Any) -> list[Any]:
        return [load_broadcast(at(pointer, j, 1 if stride == 2 else word_stride)) for j in (0, 1)]

    def floats(words: Any) -> Any:
        return builder.bitcast(words, real)

    def scaled(panel: Any, lane: Any, i: int, v: int, sums: Any) -> Any:
        def of_rows(j: int) -> Any:
            start = at(at(bias, j, ROWS), panel, 3 * ROWS, lane)
            return floats(builder.load(wide(start, v), align=4))

        score = builder.fmul(builder.sitofp(sums, real), of_rows(0))
        for j in (1, 2):
            of_query = floats(load_broadcast(at(shifts, i, 3, j)))
            name = f"llvm.fmuladd.v{variant.lanes}f32"
            score = call(builder, name, real, of_rows(j), of_query, score)
        return score

    def tile(panel: Any, lane: Any, group: range) -> None:
        sums = {}
        for i in group:
            for v in span:
                first = _fill(vector(None), 0)
                if mode <= SCALED:
                    first = load_broadcast(at(shifts, i, 3))
                elif mode < 0:
                    first = builder.load(wide(at(bias, panel, ROWS, lane), v), align=4)
                if mode == SHRUNK:
                    first = builder.ashr(first, load_broadcast(at(shifts, i, 1)))
                sums[i, v] = cgutils.alloca_once_value(builder, first)
        start = at(codes, panel, builder.mul(depth, I64(ROWS)), lane)
        with cgutils.for_range(builder, builder.udiv(depth, I64(stride))) as step:
            rows = [row_operands(at(start, step.index, stride * ROWS), v) for v in span]
            for i in group:
                query = query_operands(at(at(words, 2 * i, word_stride), step.index, stride))
                for v in span:
                    added = _step(builder, variant, mode, builder.load(sums[i, v]), rows[v], query)
                    builder.store(added, sums[i, v])
        scored = {
            key: _score(builder, mode, builder.load(accumulator))
            for key, accumulator in sums.items()
        }
        if mode <= SCALED:
            scored = {key: scaled(panel, lane, *key, dots) for key, dots in scored.items()}
        passed = {}
        for i in group:
            best = reduce(maximum, (scored[i, v] for v in span))
            floor = builder.bitcast(load_broadcast(at(floors, i, 1)), best.type)
            passed[i] = _compare(builder, ">=", best, floor)
        any_hit = any_of(reduce(builder.or_, passed.values()))
        with builder.if_then(any_hit) if whole else nullcontext():
            for i in group:  # every query's scores are stored, and kept only if its count advances
                slot = builder.add(builder.mul(I64(i), hit_stride), builder.load(counts[i]))
                for v in span:
                    bits = builder.bitcast(scored[i, v], vector)
                    builder.store(bits, wide(at(scores, slot, ROWS, lane), v), align=4)
                hit = builder.zext(any_of(passed[i]), I64)
                builder.store(builder.or_(builder.load(any_passed[i]), hit), any_passed[i])
            if whole:
                record_hits(panel)

    def any_of(flags: Any) -> Any:
        bits = builder.bitcast(flags, ir.IntType(variant.lanes))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    def maximum(left: Any, right: Any) -> Any:
        return builder.select(_compare(builder, ">", left, right), left, right)

    def record_hits(panel: Any) -> None:
        for i in range(QUERIES):
            count = builder.load(counts[i])
            builder.store(builder.trunc(panel, I32), at(hit_panels, i, hit_stride, count))
            builder.store(builder.add(count, builder.load(any_passed[i])), counts[i])

    span = range(vectors)
    counts = [cgutils.alloca_once_value(builder, I64(0)) for _ in range(QUERIES)]
    with cgutils.for_range(builder, panels) as panel:
        any_passed = [cgutils.alloca_once_value(builder, I64(0)) for _ in range(QUERIES)]
        with cgutils.for_range(builder, I64(ROWS // strip)) as part:
            for i in range(0, QUERIES, queries):
                tile(panel.index, builder.mul(part.index, I64(strip)), range(i, i + queries))
        if not whole:
            record_hits(panel.index)
    for i in range(QUERIES):
        builder.store(builder.trunc(builder.load(counts[i]), I32), at(hits, i, 1))


def _score_panels_in_mode(_: Any, mode: Any, arrays: Any, sizes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pairs = zip(arrays, cgutils.unpack_tuple(builder, arguments[1]), strict=True)
        pointers = [address(context, builder, *pair, I64(0), I32) for pair in pairs]
        numbers = cgutils.unpack_tuple(builder, arguments[2])
        emit_score_panels(builder, VARIANTS[VARIANT_NAME], mode.literal_value, pointers, numbers)

    return types.void(mode, arrays, sizes), emit


_score_panels = intrinsic(_score_panels_in_mode, prefer_literal=True)


@jit
def score_panels(mode: int, arrays: tuple[Any, ...], sizes: tuple[int, int, int, int]) -> None:
    """Score a tile of queries against a run of panels, keeping those where a score reaches a floor.

    Parameters
    ----------
    arrays : all int32
        In: ``codes`` (panels, depth, 64), ``bias`` (panels, 64), ``words`` (6, 2, word stride) with
        each query's signed codes (the products) or its lowest and highest bytes, ``shifts`` (6,)
        with its power of two, and ``floors`` (6,).
        Out: ``hits`` (6,), ``hit_panels`` (6, hit stride), ``scores`` (6, hit stride, 64).
    sizes : panels, depth, word stride, hit stride
    """
    if mode == PRODUCT:
        _score_panels(PRODUCT, arrays, sizes)
    elif mode == SHRUNK:
        _score_panels(SHRUNK, arrays, sizes)
    elif mode == SQUARES:
        _score_panels(SQUARES, arrays, sizes)
    elif mode == ABSOLUTE:
        _score_panels(ABSOLUTE, arrays, sizes)
    elif mode == LARGEST:
        _score_panels(LARGEST, arrays, sizes)
    else:
        _score_panels(UNEQUAL, arrays, sizes)


@jit
def score_scaled_panels(
    in_7_bits: bool, arrays: tuple[Any, ...], sizes: tuple[int, int, int, int]
) -> None:
    """Do as `score_panels` does, for rows and queries that each have a step of their own.

    ``floors`` and ``scores`` are float32. In place of ``bias`` come three float32 factors r for
    each row, as (panels, 3, 64), and in place of ``shifts`` three factors q for each query, of
    which the first is an int32. A score is ``(dot product + q[0]) r[0] + q[1] r[1] + q[2] r[2]``.
    ``in_7_bits`` needs `QUICKER_IN_7_BITS` and an even depth.
    """
    if _SCALED_MODE == SCALED_7_BIT and in_7_bits:
        _score_panels(_SCALED_MODE, arrays, sizes)
    else:
        _score_panels(SCALED, arrays, sizes)


@intrinsic
def at_least(_: Any, scores: Any, start: Any, floor: Any) -> Any:
    """Return a bit for each of the 64 scores from ``start`` that reaches ``floor``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(scores.dtype), ROWS)
        pointer = address(context, builder, scores, arguments[0], arguments[1], vector)
        floors = emit_broadcast(builder, arguments[2], ROWS)
        return builder.bitcast(_compare(builder, ">=", builder.load(pointer, align=4), floors), I64)

    return types.int64(scores, types.int64, scores.dtype), emit


@intrinsic
def read_byte(_: Any, words: Any, start: Any, byte: Any) -> Any:
    """Read one of the four bytes of each of eight words."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = address(
            context, builder, words, arguments[0], arguments[1], ir.VectorType(I32, WIDTH)
        )
        shift = emit_broadcast(
            builder, builder.trunc(builder.mul(arguments[2], I64(8)), I32), WIDTH
        )
        moved = builder.lshr(builder.load(pointer, align=4), shift)
        return builder.sitofp(
            builder.and_(moved, _fill(moved, 255)), context.get_value_type(FLOAT64X8)
        )

    return FLOAT64X8(words, types.int64, types.int64), emit
