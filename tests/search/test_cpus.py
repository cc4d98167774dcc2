"""The tile's forms: each that this CPU can run gives the naive answers, and Arm's compiles."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from nearkin.distances.terms import ABSOLUTE, SQUARES
from nearkin.search.scan import int8_kernel as tiles

SCRIPT = """
import sys
from nearkin.search.scan.int8_kernel import FORM_NAME
from search.search_cases import METRICS, check_case

assert FORM_NAME == sys.argv[1], FORM_NAME
for metric, p in METRICS:
    for seed in range(20 if metric == "euclidean" else 5):
        check_case(seed, metric, p, ["scan"], as_sparse=False, dtype=float)
print("same answers")
"""
BASE = "+avx2,+fma,+bmi,+bmi2,+popcnt"
CPUS = {
    "avx-vnni": ("haswell", f"{BASE},+avxvnni"),
    "avx2": ("haswell", BASE),
    "generic": ("generic", ""),
}


def run_searches(form, **environment):
    environment = os.environ | environment
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    command = [sys.executable, "-c", SCRIPT, form]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "same answers", done.stderr


@pytest.mark.parametrize("form", CPUS)
def test_each_form_finds_what_the_naive_search_finds(form):
    needed = set(tiles.FORMS[form].features)
    if not needed <= set(llvm.get_host_cpu_features().flatten().split(",")):
        pytest.skip(f"this {platform.machine()} CPU cannot run the {form} form")
    run_searches(form, NUMBA_CPU_NAME=CPUS[form][0], NUMBA_CPU_FEATURES=CPUS[form][1])


def test_kernels_stay_within_their_arrays(tmp_path):
    run_searches(tiles.FORM_NAME, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize(
    ("mode", "instructions"),
    [
        (tiles.PRODUCT, {"sdot": 24}),
        (tiles.SHRUNK, {"sdot": 24}),
        (SQUARES, {"udot": 12, "uqsub": 24, "umin": 12}),
        (ABSOLUTE, {"udot": 12, "uqsub": 24}),
    ],
)
def test_the_arm_form_compiles_to_dot_product_instructions(mode, instructions):
    module, triple = ir.Module(), "aarch64-unknown-linux-gnu"
    arguments = [ir.IntType(32).as_pointer()] * 8 + [ir.IntType(64)] * 4
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), "sweep")
    builder = ir.IRBuilder(function.append_basic_block())
    tiles.emit_sweep(builder, tiles.FORMS["arm"], mode, function.args[:8], function.args[8:])
    builder.ret_void()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(features="+neon,+dotprod")
    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert {
        name: len(re.findall(rf"\b{name}\b", assembly)) for name in instructions
    } == instructions
