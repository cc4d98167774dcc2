"""SIMD for kernels: eight float64 values as one Numba type, used in plain Python.

``+ - * /`` and ``abs`` work element by element, and a float operand is broadcast to all eight.
A comparison gives an integer with one bit for each element. `broadcast` makes a SIMD value from a
float, and `reduce_sum`, `reduce_max` and `reduce_min` make a float from a SIMD value.

LLVM splits the eight to suit the CPU's registers. Nothing is reordered, and only `fma` is fused,
so every CPU computes the same floats.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from nearkin._utils.jit import inlined, intrinsic
from nearkin._utils.numba_internals import cgutils

WIDTH = 8
Float64x8 = Any

I32, I64 = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)


class _Float64x8Type(types.Type):  # type: ignore[misc]
    """The Numba type of eight float64 values."""


FLOAT64X8 = _Float64x8Type("float64x8")
register_model(_Float64x8Type)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Emit a call of an LLVM intrinsic."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def emit_broadcast(builder: Any, value: Any, count: int) -> Any:
    """Emit a vector of ``count`` copies of a value."""
    vector = ir.VectorType(value.type, count)
    one = builder.insert_element(vector(None), value, I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(I32, count)(None))


def emit_shuffle(builder: Any, first: Any, second: Any, indices: range) -> Any:
    """Emit a selection of the elements of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(indices))(list(indices)))


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, target: Any) -> Any:
    """Emit a pointer to a ``target`` at an element of a contiguous array."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), target.as_pointer())


def _lower(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Turn ``emit(builder, *operands)`` into a Numba lowering that broadcasts float operands."""

    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            emit_broadcast(builder, value, WIDTH) if kind == types.float64 else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *operands)

    return lowering


def _define(function: Any, result: Any, emit: Callable[..., Any]) -> None:
    """Give a binary operator its meaning on SIMD values."""

    def typer(left: Any, right: Any) -> Any:
        return result if (left, right) in pairs else None

    pairs = [(FLOAT64X8, FLOAT64X8), (FLOAT64X8, types.float64), (types.float64, FLOAT64X8)]
    type_callable(function)(lambda _: typer)
    for pair in pairs:
        lower_builtin(function, *pair)(_lower(emit))


def _compare(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        test = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        return builder.zext(builder.bitcast(test(symbol, left, right), ir.IntType(WIDTH)), I64)

    return emit


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *operands: call(builder, f"llvm.{name}.v8f64", _VECTOR, *operands)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), FLOAT64X8, getattr(ir.IRBuilder, _instruction))
for _name, _symbol in {"eq": "==", "ne": "!=", "le": "<=", "ge": ">=", "gt": ">"}.items():
    _define(getattr(operator, _name), types.int64, _compare(_symbol))
_define(operator.pow, FLOAT64X8, _llvm("pow"))
type_callable(abs)(lambda _: lambda value: FLOAT64X8 if value == FLOAT64X8 else None)
lower_builtin(abs, FLOAT64X8)(_lower(_llvm("fabs")))


def _operation(result: Any, emit: Callable[..., Any], count: int = 1) -> Any:
    """Make a function of one, two or three operands that kernels can call."""

    def typed(*kinds: Any) -> Any:
        return result(*map(types.unliteral, kinds)), _lower(emit)

    typers: dict[int, Callable[..., Any]] = {
        1: lambda _, a: typed(a),
        2: lambda _, a, b: typed(a, b),
        3: lambda _, a, b, c: typed(a, b, c),
    }
    return intrinsic(typers[count])


def _pick(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _reduction(step: Callable[..., Any]) -> Callable[..., Any]:
    """Make an emitter that combines eight elements pairwise by ``step``, in a fixed order."""

    def emit(builder: Any, vector: Any) -> Any:
        for half in (4, 2, 1):
            low = emit_shuffle(builder, vector, vector, range(half))
            vector = step(
                builder, low, emit_shuffle(builder, vector, vector, range(half, 2 * half))
            )
        return builder.extract_element(vector, I32(0))

    return emit


def _bits(builder: Any, mask: Any) -> Any:
    return builder.bitcast(builder.trunc(mask, ir.IntType(WIDTH)), _BITS)


broadcast = _operation(FLOAT64X8, lambda _, value: value)
first = _operation(types.float64, lambda builder, vector: builder.extract_element(vector, I32(0)))
reduce_sum = _operation(types.float64, _reduction(ir.IRBuilder.fadd))
reduce_max = _operation(types.float64, _reduction(_pick(">")))
reduce_min = _operation(types.float64, _reduction(_pick("<")))
sqrt, floor, rounded = (_operation(FLOAT64X8, _llvm(name)) for name in ("sqrt", "floor", "rint"))
count_bits = _operation(types.int64, lambda builder, mask: builder.ctpop(mask))
fma = _operation(FLOAT64X8, _llvm("fmuladd"), 3)
where = _operation(FLOAT64X8, lambda builder, m, a, b: builder.select(_bits(builder, m), a, b), 3)
# Where either operand is NaN, these two give the second.
maximum, minimum = _operation(FLOAT64X8, _pick(">"), 2), _operation(FLOAT64X8, _pick("<"), 2)


def _from_float16(builder: Any, halves: Any) -> Any:
    """Emit the float32 values of eight float16 bit patterns, on a CPU with or without F16C."""
    words, floats = ir.VectorType(I32, WIDTH), ir.VectorType(ir.FloatType(), WIDTH)

    def each(value: int) -> Any:
        return words([value] * WIDTH)

    bits = builder.sext(halves, words)
    size = builder.and_(bits, each(0x7FFF))
    finite = builder.icmp_signed("<", size, each(0x7C00))
    exponent_offset = builder.select(finite, each(112 << 23), each(224 << 23))
    normal = builder.add(builder.shl(size, each(13)), exponent_offset)
    subnormal = builder.fmul(builder.sitofp(size, floats), floats([2.0**-24] * WIDTH))
    is_subnormal = builder.icmp_signed("<", size, each(0x400))
    unsigned = builder.select(is_subnormal, builder.bitcast(subnormal, words), normal)
    return builder.bitcast(builder.or_(unsigned, builder.and_(bits, each(-(2**31)))), floats)


@intrinsic
def load(_: Any, values: Any, start: Any) -> Any:
    """Read ``values[start : start + 8]`` of 8-bit integers or of floats; past the end is zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(values.dtype), WIDTH)
        pointer = address(context, builder, values, arguments[0], arguments[1], stored)
        size = context.make_array(values)(context, builder, arguments[0]).shape
        left = builder.sub(builder.extract_value(size, 0), arguments[1])
        result = cgutils.alloca_once(builder, stored)
        with builder.if_else(builder.icmp_signed(">=", left, I64(WIDTH))) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=1), result)
            with part:
                mask = _bits(builder, builder.sub(builder.shl(I64(1), left), I64(1)))
                name = f"llvm.masked.load.v8{stored.element.intrinsic_name}.p0"
                tail = call(builder, name, stored, pointer, I32(1), mask, stored(None))
                builder.store(tail, result)
        loaded = builder.load(result)
        if values.dtype == types.float16:
            loaded = _from_float16(builder, loaded)
        widen = {types.uint8: builder.uitofp, types.int8: builder.sitofp}
        return widen.get(values.dtype, builder.fpext)(loaded, _VECTOR)

    return FLOAT64X8(values, types.int64), emit


@intrinsic
def read(_: Any, values: Any, start: Any) -> Any:
    """Read eight float64 or int32 values from a flat position in an array; none is checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(values.dtype), WIDTH)
        found = builder.load(
            address(context, builder, values, arguments[0], arguments[1], stored), align=4
        )
        return builder.sitofp(found, _VECTOR) if values.dtype == types.int32 else found

    return FLOAT64X8(values, types.int64), emit


@intrinsic
def write(_: Any, values: Any, start: Any, vector: Any) -> Any:
    """Write eight values as `read` reads them; into a uint8 array, modulo 256."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, offset, vector = arguments
        if values.dtype != types.float64:
            vector = builder.fptosi(vector, ir.VectorType(I32, WIDTH))
        if values.dtype == types.uint8:
            vector = builder.trunc(vector, ir.VectorType(ir.IntType(8), WIDTH))
        builder.store(vector, address(context, builder, values, array, offset, vector.type), 1)

    return types.void(values, types.int64, FLOAT64X8), emit


@intrinsic
def _prefetch(_: Any, values: Any, start: Any) -> Any:
    """Start fetching the cache line that holds an element, counting through the whole array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = address(context, builder, values, arguments[0], arguments[1], ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(values, types.int64), emit


@inlined
def prefetch_row(values: Any, row: int) -> None:
    """Start fetching a row of a matrix, or the first kilobyte of a long one."""
    width, step = values.shape[1], 64 // values.itemsize
    _prefetch(values, row * width)
    if width > step:
        for j in range(step, min(width, 16 * step), step):
            _prefetch(values, row * width + j)
    _prefetch(values, row * width + width - 1)


@inlined
def load_one(values: Any, at: int) -> float:
    """Return ``values[at]`` of any type that `load` reads. Numba cannot index a float16 array."""
    return float(first(load(values, at)))


@inlined
def clipped(vector: Float64x8, low: Any, high: Any) -> Float64x8:
    """Clip to ``[low, high]``; NaN stays NaN."""
    return minimum(high, maximum(low, vector))


def padded(count: int) -> int:
    """Round a number of columns up to a multiple of `WIDTH`."""
    return -(-count // WIDTH) * WIDTH
