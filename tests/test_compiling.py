"""A first run compiles, wherever the package is installed and whoever else is compiling."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nearkin

SCRIPT = """
from nearkin import NearestNeighbors
print(NearestNeighbors(2).fit([[0], [3], [10]]).kneighbors([[4]])[1].tolist())
"""


def start(**environment):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=kept | environment, **output)


def test_two_processes_compile_at_once_and_a_third_reuses_their_code(tmp_path):
    both = [start(NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [process.communicate()[0] for process in both] == ["[[1, 0]]\n"] * 2
    told = start(NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1").communicate()[0]
    assert told.endswith("[[1, 0]]\n")
    assert "data loaded" in told


def test_it_runs_where_no_folder_can_be_written_to(tmp_path):
    """Permissions do not stop root, so a file stands wherever a cache folder would go."""
    package = tmp_path / "nearkin"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(nearkin.__file__).parent, package, ignore=skipped)
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    blocked = str(package / "__pycache__")
    process = start(PYTHONPATH=str(tmp_path), HOME=blocked, XDG_CACHE_HOME=blocked)
    assert process.communicate()[0] == "[[1, 0]]\n"
    assert not list(tmp_path.rglob("*.nbi"))
