"""A deferred import costs nothing until it is used, and is then the ordinary import."""

import subprocess
import sys
from importlib import import_module

import pytest

from nearkin._utils.lazy import deferring_imports


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "costly").mkdir()
    (tmp_path / "costly/__init__.py").write_text("print('imported')\nVALUE = 7\n")
    (tmp_path / "costly/part.py").write_text("VALUE = 8\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield "costly"
    for name in "costly", "costly.part":
        sys.modules.pop(name, None)


def test_a_module_is_imported_once_when_a_name_is_read(package, capsys):
    with deferring_imports(package):
        module = import_module(package)
    assert package not in sys.modules
    assert capsys.readouterr().out == ""
    assert module.VALUE == import_module(package).VALUE == 7
    assert capsys.readouterr().out == "imported\n"


def test_importing_a_part_imports_the_package(package, capsys):
    with deferring_imports(package):
        assert import_module(f"{package}.part").VALUE == 8
    assert capsys.readouterr().out == "imported\n"
    assert sys.modules[package].part.VALUE == 8


def test_a_module_that_is_not_installed_still_fails():
    with deferring_imports("not_installed"), pytest.raises(ImportError):
        import_module("not_installed")


def test_a_command_starts_without_pandas_and_scipys_statistics():
    script = """
import sys
from nearkin.cli.common.command import _import_library
_import_library()
assert not {"pandas", "scipy.stats"} & sys.modules.keys()
import scipy
assert scipy.stats.rankdata([5, 3]).tolist() == [2, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
