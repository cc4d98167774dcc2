"""The int8 kernel: each variant that this CPU can run is exact, and Arm's compiles."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from nearkin._utils import numba_internals
from nearkin.distances.terms import ABSOLUTE, SQUARES
from nearkin.search.scan import int8_kernel

SCRIPT = """
import sys
from nearkin.search.scan.int8_kernel import VARIANT_NAME
from search.search_cases import METRICS, check_case

assert VARIANT_NAME == sys.argv[1], VARIANT_NAME
for metric, p in METRICS:
    for seed in range(20 if metric == "euclidean" else 5):
        check_case(seed, metric, p, ["scan", "flat"], as_sparse=False, dtype=float)
print("same answers")
"""
BASE = "+avx2,+fma,+bmi,+bmi2,+popcnt"
CPUS = {
    "avx-vnni": ("haswell", f"{BASE},+avxvnni"),
    "avx2": ("haswell", BASE),
    "generic": ("generic", ""),
}


def run_searches(variant, **environment):
    environment = os.environ | environment
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    command = [sys.executable, "-c", SCRIPT, variant]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "same answers", done.stderr


@pytest.mark.parametrize("variant", CPUS)
def test_each_variant_finds_what_the_naive_search_finds(variant):
    needed = set(int8_kernel.VARIANTS[variant].features)
    if not needed <= set(llvm.get_host_cpu_features().flatten().split(",")):
        pytest.skip(f"this {platform.machine()} CPU cannot run the {variant} variant")
    run_searches(variant, NUMBA_CPU_NAME=CPUS[variant][0], NUMBA_CPU_FEATURES=CPUS[variant][1])


@pytest.mark.parametrize(
    ("llvm_reports", "numpy_reports", "variant"),
    [
        ("+neon,+crc", {"baseline": ["NEON", "ASIMD"], "found": ["ASIMDHP", "ASIMDDP"]}, "arm"),
        ("", {"baseline": ["NEON", "ASIMD", "ASIMDDP"]}, "arm"),
        ("+neon,+crc", {"baseline": ["NEON", "ASIMD"], "not found": ["ASIMDDP"]}, "generic"),
        ("+avx2,-avxvnni", {"found": ["AVX2"]}, "avx2"),
    ],
)
def test_the_variant_follows_the_cpu(llvm_reports, numpy_reports, variant, monkeypatch):
    monkeypatch.setattr(numba_internals, "get_host_cpu_features", lambda: llvm_reports)
    monkeypatch.setattr("numpy.show_config", lambda mode: {"SIMD Extensions": numpy_reports})
    assert int8_kernel.choose_variant(numba_internals._detected_features.__wrapped__()) == variant


def test_kernels_stay_within_their_arrays(tmp_path):
    run_searches(int8_kernel.VARIANT_NAME, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize(
    ("mode", "instructions"),
    [
        (int8_kernel.PRODUCT, {"sdot": 24}),
        (int8_kernel.SHRUNK, {"sdot": 24}),
        (int8_kernel.SCALED, {"sdot": 24, "scvtf": 24}),
        (SQUARES, {"udot": 12, "uqsub": 24, "umin": 12}),
        (ABSOLUTE, {"udot": 12, "uqsub": 24}),
    ],
)
def test_the_arm_variant_compiles_to_dot_product_instructions(mode, instructions):
    module, triple = ir.Module(), "aarch64-unknown-linux-gnu"
    arguments = [ir.IntType(32).as_pointer()] * 8 + [ir.IntType(64)] * 4
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), "sweep")
    builder = ir.IRBuilder(function.append_basic_block())
    int8_kernel.emit_score_panels(
        builder, int8_kernel.VARIANTS["arm"], mode, function.args[:8], function.args[8:]
    )
    builder.ret_void()
    assert "noinline" in function.attributes
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(features="+neon")
    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert {
        name: len(re.findall(rf"\b{name}\b", assembly)) for name in instructions
    } == instructions
