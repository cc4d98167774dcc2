"""How nearkin's loops are compiled and cached.

A kernel releases the GIL and cannot allocate. Without Numba's reference counting, passing a tuple
of arrays from one kernel to another costs nothing, and compiling takes less time.
"""

import hashlib
import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import extending, njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numpy.typing import DTypeLike, NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record", bound=tuple[Any, ...])

_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def search_code_digest() -> str:
    """Return a digest of the search and distance code, which keys every cache of its output."""
    root = Path(__file__).parents[1]
    files = sorted(
        [root / "_utils/simd.py", *root.glob("distances/*.py"), *root.glob("search/**/*.py")]
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


class _CacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A kernel's cache files. One that is empty or damaged is a miss, and is then written again.

    Damaged machine code may well unpickle, and crash when run, so its file ends with a checksum.
    """

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle can raise any error
            return {}

    def _dump(self, value: Any) -> bytes:
        data: bytes = super()._dump(value)
        return data + _checksum(data)

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        data = content[:-4]
        return super()._load_data(name) if data and content[-4:] == _checksum(data) else None


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, which by itself notices only edits to a kernel's own file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFiles(self._cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep machine code for the next run, unless the disk is full or the file is locked."""
        with suppress(OSError):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), search_code_digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load machine code without importing Numba's compiler, which is slow to import."""
        with self._guard_against_spurious_io_errors():
            loaded = self._load_overload(signature, context)
            # Two processes that save at the same moment can file one's code under the other's key.
            return loaded if loaded and loaded.signature.args == tuple(signature) else None


def jit(function: Function) -> Function:
    """Compile a loop that Python calls, keeping the machine code on disk where that can be."""
    compiled = njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder can be written to
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call, into each of its callers."""
    return cast(Function, njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function))


def intrinsic(function: Callable[..., Any], prefer_literal: bool = False) -> Any:
    """Make a function for kernels out of one that returns a signature and emits its LLVM code."""
    return extending.intrinsic(prefer_literal=prefer_literal)(function)


def frozen(values: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return a contiguous read-only view, so that one kernel serves memory-mapped input too."""
    array = np.ascontiguousarray(values, dtype)
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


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
    return type(record)(*(frozen(x) if isinstance(x, np.ndarray) else x for x in record))
