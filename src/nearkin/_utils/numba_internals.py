"""Everything that nearkin uses of Numba outside its documented interface.

A release of Numba may change any of it, so pyproject.toml caps Numba at the newest version tested.
To raise the cap, install the new version and run `make test`.
"""

import gc
import hashlib
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types, version_info
from numba._dispatcher import compute_fingerprint
from numba.core import caching, cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.compiler import Compiler
from numba.core.datamodel import DataModelManager, default_manager, models
from numba.cpython.unsafe.numbers import trailing_zeros

__all__ = [
    "WITHOUT_ALLOCATION",
    "InlineCompiler",
    "KernelCompiler",
    "cache_folder",
    "cache_on_disk",
    "cgutils",
    "compiled_signatures",
    "host_cpu_features",
    "ignore_literals",
    "machine_code",
    "trailing_zeros",
]

WITHOUT_ALLOCATION = {"_nrt": False}
"""The option of ``njit`` that turns off Numba's runtime, and with it reference counting."""

# Taken by position, because Numba 0.62 renamed them.
_GIVEN_FOLDER_LOCATOR, _IN_TREE_LOCATOR = caching.CacheImpl._locator_classes[:2]

_machine_code: dict[tuple[Any, Hashable], Callable[..., Any]] = {}


def host_cpu_features() -> str:
    """Return the CPU features to compile for, as LLVM lists them: "+avx2,-avx512f"."""
    return _detected_features() if config.CPU_FEATURES is None else str(config.CPU_FEATURES)


@cache
def _detected_features() -> str:
    """Return LLVM's list, with Arm's dot products, which it omits and NumPy detects."""
    simd: Any = np.show_config("dicts").get("SIMD Extensions", {})
    dot_products = "+dotprod" * ("ASIMDDP" in simd.get("baseline", []) + simd.get("found", []))
    return ",".join(filter(None, [get_host_cpu_features(), dot_products]))


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of a kernel, optimised once, together with all that is inlined into it."""

    _linking_libraries: list[Any]

    def add_linking_library(self, library: Any) -> None:
        """List a callee and its own callees. LLVM links one only after all its callers."""
        library._ensure_finalized()
        added = [library]
        if isinstance(library, _InlineLibrary):
            added += library._linking_libraries
        self._linking_libraries = [x for x in self._linking_libraries if x not in added] + added

    def _optimize_final_module(self) -> None:
        """Leave out Numba's first round of passes, which serves reference counting."""
        if version_info.short < (0, 62):  # it has LLVM's older pass manager
            self._codegen._module_pass_manager().run(self._final_module)
            return
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InlineLibrary(_KernelLibrary):
    """The LLVM code of a function that is only ever inlined.

    Numba would link it with its callees, optimise the whole and generate machine code that nothing
    calls, and do so again at each level of nesting. This leaves all three to the kernel.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


def _float_model(manager: Any, kind: Any) -> Any:
    """Let kernels take float16 arrays, which Numba lacks, as bit patterns for `simd.load`."""
    if kind == types.float16:
        return models.PrimitiveModel(manager, kind, ir.IntType(16))
    return models.FloatModel(manager, kind)


# Only nearkin's kernels are compiled with these, so the user's own Numba code is not affected.
_DATA_MODELS = DataModelManager({types.Float: _float_model}).chain(default_manager)


class KernelCompiler(Compiler):  # type: ignore[misc]
    """The ``pipeline_class`` of a function that Python calls."""

    library_type = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        library = self.library_type(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        self.state.targetctx = self.state.targetctx.subtarget(data_model_manager=_DATA_MODELS)
        collecting = gc.isenabled()
        gc.disable()  # the compiler's many small objects would set it off again and again
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class InlineCompiler(KernelCompiler):
    """The ``pipeline_class`` of a function that only kernels call."""

    library_type = _InlineLibrary


def ignore_literals(compiled: Any) -> None:
    """Compile a function once for all constant arguments, which Numba takes for distinct types."""
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: resolve(tuple(map(types.unliteral, args)), kws)


def machine_code(kernel: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Return what a kernel runs for arguments of these types. It does not look at types again."""
    key: tuple[Any, Hashable]
    try:
        key = kernel, compute_fingerprint(arguments)
    except NotImplementedError:  # float16 has no fingerprint, and types are slower to find
        key = kernel, tuple(map(kernel.typeof_pyval, arguments))
    if key not in _machine_code:
        _machine_code[key] = kernel.compile(tuple(map(kernel.typeof_pyval, arguments)))
    return _machine_code[key]


def cache_on_disk(compiled: Any, extra_key: Callable[[], str]) -> None:
    """Keep a function's machine code on disk, to be reused while ``extra_key()`` is unchanged."""
    with suppress(RuntimeError):  # the function has no source file
        compiled._cache = _Cache(compiled.py_func, extra_key)


def cache_folder(kernel: Any) -> Path:
    """Return the folder to which a kernel's machine code is saved."""
    return Path(kernel._cache.cache_path)


def compiled_signatures(kernel: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the argument types for which a kernel has machine code, in memory or on disk."""
    yield from kernel.signatures
    if isinstance(kernel._cache, _Cache):
        yield from kernel._cache.signatures(kernel.targetctx.codegen())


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


class _LastResort(_IN_TREE_LOCATOR):  # type: ignore[misc, valid-type]
    """The package's own folder, where no folder at all can be written to."""

    def ensure_cache_path(self) -> None:
        pass


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CacheImpl._locator_classes, _LastResort)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, changed in three ways.

    * It notices edits outside a function's own file, through an extra key.
    * It reads the preferred folder even if that cannot be written to.
    * Each signature has its own files, so that processes can compile side by side.
    """

    _impl_class = _Storage

    def __init__(self, function: Callable[..., Any], extra_key: Callable[[], str]) -> None:
        super().__init__(function)
        self._extra_key = extra_key
        given = config.CACHE_DIR
        locator = _GIVEN_FOLDER_LOCATOR if given else _IN_TREE_LOCATOR
        preferred = locator(function, function.__code__.co_filename).get_cache_path()
        self._folders = list(dict.fromkeys([self._cache_path, preferred]))
        self._stamp = self._impl.locator.get_source_stamp()

    def _use_files(self, folder: str, signature: Any) -> None:
        """Choose the files to read or write next. Numba's compiler lock is held meanwhile."""
        digest = hashlib.sha256(str(tuple(signature)).encode()).hexdigest()[:12]
        self._cache_file = _CacheFiles(folder, f"{self._impl.filename_base}.{digest}", self._stamp)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        settings = self._extra_key(), host_cpu_features(), config.BOUNDSCHECK
        return super()._index_key(signature, codegen), settings

    def signatures(self, codegen: Any) -> Iterator[tuple[Any, ...]]:
        """Yield the signatures that are on disk for this source code and this CPU."""
        for folder in self._folders:
            for path in Path(folder).glob(f"{self._impl.filename_base}.*.nbi"):
                for key in _CacheFiles(folder, path.stem, self._stamp)._load_index():
                    if key == self._index_key(key[0][0], codegen):
                        yield key[0][0]

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep machine code for the next run, unless the disk is full or the file is locked."""
        self._use_files(self._cache_path, signature)
        with suppress(OSError):
            super().save_overload(signature, compiled)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load machine code without importing Numba's compiler, which is slow to import."""
        for folder in self._folders:
            self._use_files(folder, signature)
            with self._guard_against_spurious_io_errors():
                if loaded := self._load_overload(signature, context):
                    return loaded
        return None
