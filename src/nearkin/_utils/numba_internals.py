"""Everything that nearkin uses of Numba outside its documented interface.

A release of Numba may change any of it, so pyproject.toml caps Numba at the newest version tested.
To raise the cap, install the new version and run `make test`.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import config
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import get_host_cpu_features
from numba.core.dispatcher import Dispatcher
from numba.cpython.unsafe.numbers import trailing_zeros

__all__ = ["WITHOUT_ALLOCATION", "cache_on_disk", "cgutils", "host_cpu_features", "trailing_zeros"]

WITHOUT_ALLOCATION = {"_nrt": False}
"""The option of ``njit`` that turns off Numba's runtime, and with it reference counting."""


def host_cpu_features() -> str:
    """Return the CPU features that Numba compiles for, as LLVM lists them: "+avx2,-avx512f"."""
    return str(get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)


def cache_on_disk(compiled: Dispatcher, extra_key: Callable[[], str]) -> None:
    """Keep a function's machine code on disk, to be reused while ``extra_key()`` is unchanged."""
    with suppress(RuntimeError):  # no folder can be written to
        compiled._cache = _Cache(compiled.py_func, extra_key)  # type: ignore[attr-defined]


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


class _CacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A function's cache files. One that is empty or damaged is a miss, and is then written again.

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
    """Numba's disk cache, which by itself notices only edits to a function's own file."""

    def __init__(self, function: Callable[..., Any], extra_key: Callable[[], str]) -> None:
        super().__init__(function)
        self._extra_key = extra_key
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFiles(self._cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep machine code for the next run, unless the disk is full or the file is locked."""
        with suppress(OSError):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), self._extra_key()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load machine code without importing Numba's compiler, which is slow to import."""
        with self._guard_against_spurious_io_errors():
            loaded = self._load_overload(signature, context)
            # Two processes that save at the same moment can file one's code under the other's key.
            return loaded if loaded and loaded.signature.args == tuple(signature) else None
