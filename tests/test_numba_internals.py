"""What nearkin assumes of Numba's private names holds for the installed version."""

import sys
from importlib import import_module

import numpy as np
import pytest
from numba import njit
from numba.core.errors import NumbaError

from nearkin._utils import numba_internals

DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "zeroed in part": lambda data: data[:100] + bytes(200) + data[300:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_damaged_cache_file_is_compiled_again_once(suffix, damage, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.config.CACHE_LOCATOR_CLASSES", "", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    source = "from nearkin._utils.jit import jit\n@jit\ndef double(x):\n    return 2 * x\n"
    (tmp_path / "doubling.py").write_text(source)

    def found_in_cache():
        monkeypatch.delitem(sys.modules, "doubling", raising=False)
        double = import_module("doubling").double
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    assert [found_in_cache(), found_in_cache()] == [False, True]
    [file] = tmp_path.rglob(f"*{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [found_in_cache(), found_in_cache()] == [False, True]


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
