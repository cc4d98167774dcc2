"""Compiling ahead of time."""

from importlib import import_module
from pathlib import Path

import pytest
from numba.extending import is_jitted

import nearkin
from nearkin._utils.numba_internals import compiled_signatures
from nearkin.app.compile import compile_kernels, jobs_for


def kernels():
    root = Path(nearkin.__file__).parent
    for path in root.rglob("*.py"):
        if "\n@jit\n" in path.read_text(encoding="utf-8") and "gpu" not in path.parent.name:
            parts = path.relative_to(root.parent).with_suffix("").parts
            for value in vars(import_module(".".join(parts))).values():
                if is_jitted(value) and not value.targetoptions.get("forceinline"):
                    yield value


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
def test_the_jobs_reach_every_kernel():
    for job in jobs_for([]):
        job()
    assert {
        kernel.__name__ for kernel in kernels() if not any(compiled_signatures(kernel))
    } == set()


def test_other_processes_run_the_jobs_and_leave_their_code_on_disk():
    reported = []
    folder = compile_kernels(jobs_for([])[-1:], 2, lambda *counts: reported.append(counts))
    assert reported == [(0, 1), (1, 1)]
    assert any(folder.rglob("sparse.measure_sparse*.nbc"))
