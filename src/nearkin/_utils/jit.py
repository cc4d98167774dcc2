"""Decorators that compile loops with Numba, and helpers that prepare arrays for them.

Compiled functions release the GIL and cannot allocate arrays. That lets Numba's reference counting
be turned off, so passing a tuple of arrays between them costs nothing, and compiling is faster.
"""

import hashlib
import math
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import extending, njit
from numpy.typing import DTypeLike, NDArray

from nearkin._utils.numba_internals import (
    WITHOUT_ALLOCATION,
    InlineCompiler,
    KernelCompiler,
    cache_on_disk,
    ignore_literals,
    machine_code,
)

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record", bound=tuple[Any, ...])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **WITHOUT_ALLOCATION}


@cache
def search_code_digest() -> str:
    """Return a digest of the search and distance code, which keys every cache of its output."""
    root = Path(__file__).parents[1]
    files = sorted(
        [root / "_utils/simd.py", *root.glob("distances/*.py"), *root.glob("search/**/*.py")]
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def jit(function: Function) -> Function:
    """Compile a loop that Python calls, keeping the machine code on disk where that can be."""
    # Unless it is set, forceinline is inherited from whichever caller is compiled first.
    compiled = njit(**_OPTIONS, forceinline=False, pipeline_class=KernelCompiler)(function)
    ignore_literals(compiled)
    cache_on_disk(compiled, search_code_digest)
    return cast(Function, compiled)


def with_fixed_types(kernel: Function) -> Function:
    """Return a kernel for one caller whose arguments keep the types that they have at first.

    Numba finds the type of every field of every argument on each call, which for records of many
    arrays takes as long as the search for one query. This does so once.
    """
    compiled: Callable[..., Any] | None = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            compiled = machine_code(kernel, arguments)
        return compiled(*arguments)

    return cast(Function, call)


def inlined(function: Function) -> Function:
    """Compile a function that only compiled code calls, inlining it into each caller."""
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    compiled = njit(**options, pipeline_class=InlineCompiler)(function)
    ignore_literals(compiled)
    return cast(Function, compiled)


def intrinsic(function: Callable[..., Any], prefer_literal: bool = False) -> Any:
    """Define a Numba intrinsic: ``function`` returns a signature and an emitter of LLVM code."""
    return extending.intrinsic(prefer_literal=prefer_literal)(function)


def frozen(values: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return a contiguous read-only view, so that all input shares one compiled signature."""
    array = np.ascontiguousarray(values, dtype)
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


@lru_cache(maxsize=64)
def no_columns(n_rows: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return a `frozen` array of shape (n_rows, 0). It holds nothing, so callers share it."""
    return frozen(np.empty((n_rows, 0), dtype))


def aligned(
    shape: tuple[int, ...],
    dtype: DTypeLike = np.float64,
    make: Callable[..., NDArray[Any]] = np.zeros,
) -> NDArray[Any]:
    """Return zeros, or what ``make`` gives, starting on a cache line unless they are few."""
    size = math.prod(shape)
    if size < 1024:
        return make(shape, dtype)
    memory = make(size + 64, dtype)
    start = -memory.__array_interface__["data"][0] % 64 // memory.itemsize
    return memory[start : start + size].reshape(shape)


def frozen_record(record: Record) -> Record:
    """Return a named tuple with each of its arrays `frozen`."""
    return type(record)(*[frozen(x) if isinstance(x, np.ndarray) else x for x in record])
