"""What nearkin assumes of Numba's private names holds for the installed version."""

import io
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numba import njit, types
from numba.core.datamodel import default_manager, models
from numba.core.errors import NumbaError

from nearkin._utils import numba_internals
from nearkin._utils.jit import inlined, jit
from nearkin._utils.simd import load_one

DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "zeroed in part": lambda data: data[:100] + bytes(200) + data[300:],
}


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """A function that imports a kernel as a new process would, with its cache in ``tmp_path``."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.config.CACHE_LOCATOR_CLASSES", "", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    source = "from nearkin._utils.jit import jit\n@jit\ndef double(x):\n    return 2 * x\n"
    (tmp_path / "doubling.py").write_text(source)

    def load():
        monkeypatch.delitem(sys.modules, "doubling", raising=False)
        return import_module("doubling").double

    return load


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_damaged_cache_file_is_compiled_again_once(suffix, damage, tmp_path, fresh_kernel):
    def found_in_cache():
        double = fresh_kernel()
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    assert [found_in_cache(), found_in_cache()] == [False, True]
    [file] = tmp_path.rglob(f"*{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [found_in_cache(), found_in_cache()] == [False, True]


@pytest.mark.parametrize("beside_the_source", [False, True])
@pytest.mark.parametrize("home_is_writable", [False, True])
def test_a_cache_that_cannot_be_written_to_is_still_read(
    beside_the_source, home_is_writable, fresh_kernel, tmp_path, monkeypatch
):
    def temporary_file(dir):  # how Numba tests a folder; permissions would not stop root
        if not (home_is_writable and "home" in Path(dir).relative_to(tmp_path).parts):
            raise PermissionError(dir)
        return io.BytesIO()

    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    if beside_the_source:
        monkeypatch.setattr("numba.config.CACHE_DIR", "")
    fresh_kernel()(21)
    monkeypatch.setattr("tempfile.TemporaryFile", temporary_file)
    double = fresh_kernel()
    assert (double(21), double(0.5)) == (42, 1.0)
    assert len(double.stats.cache_hits) == 1


def test_signatures_on_disk_are_listed_unless_the_cpu_differs(fresh_kernel, monkeypatch):
    assert not list(numba_internals.compiled_signatures(fresh_kernel()))
    fresh_kernel()(0.5)
    assert list(numba_internals.compiled_signatures(fresh_kernel())) == [(types.float64,)]
    monkeypatch.setattr("numba.config.CPU_FEATURES", "+other")
    assert not list(numba_internals.compiled_signatures(fresh_kernel()))


def test_an_inlined_function_is_compiled_once_for_all_constants():
    add = inlined(lambda a, b: a + b)
    twice = inlined(lambda a: add(add(a, 1), 2))
    assert njit(pipeline_class=numba_internals.KernelCompiler)(lambda a: twice(add(a, 3)))(0) == 6
    assert len(add.signatures) == 1


def test_only_our_own_kernels_take_float16():
    halves = np.array([1.5, -2], np.float16)
    ours = njit(pipeline_class=numba_internals.KernelCompiler)(lambda values: load_one(values, 1))
    assert ours(halves) == -2
    assert default_manager._handlers[types.Float] is models.FloatModel


def test_a_kernel_is_not_forced_inline_by_its_first_caller(monkeypatch):
    monkeypatch.setattr("nearkin._utils.jit.cache_on_disk", lambda *_: None)
    kernel = jit(lambda value: value + 1)
    caller = inlined(lambda value: kernel(value))
    assert jit(lambda value: caller(value))(1) == 2
    assert "alwaysinline" not in kernel.inspect_llvm(kernel.signatures[0])


def test_numbas_private_option_turns_allocation_off():
    def make():
        return np.zeros(3).sum()

    assert njit(make)() == 0
    with pytest.raises(NumbaError, match="Only accept returning of array passed into"):
        njit(**numba_internals.WITHOUT_ALLOCATION)(make)()


def test_numbas_private_helpers_do_what_is_assumed(monkeypatch):
    trailing_zeros = numba_internals.trailing_zeros
    assert njit(lambda bits: trailing_zeros(bits))(0b101000) == 3
    monkeypatch.setattr("numba.config.CPU_FEATURES", None)
    assert all(name[0] in "+-" for name in numba_internals.host_cpu_features().split(",") if name)
    monkeypatch.setattr("numba.config.CPU_FEATURES", "+avx2")
    assert numba_internals.host_cpu_features() == "+avx2"
