"""The GPU index against the naive search and the CPU's indexes."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from search.search_cases import check_case

import nearkin
from nearkin import AutoKNNRegressor, KNNClassifier, KNNRegressor, NearestNeighbors, NearkinWarning
from nearkin.cli import main
from nearkin.models import outlier_scores
from nearkin.search.gpu import support

RANDOM = np.random.default_rng(0)


def assert_same_as_cpu(rows, queries, k, **settings):
    on_gpu = NearestNeighbors(k, device="cuda", **settings).fit(rows)
    expected = NearestNeighbors(k, algorithm="direct", **settings).fit(rows).kneighbors(queries)
    np.testing.assert_array_equal(on_gpu.kneighbors(queries), expected)
    assert on_gpu.algorithm_.startswith("gpu")


@pytest.fixture
def proposed(torch, monkeypatch):
    """The number of rows in each batch that the CPU is given to measure."""
    from nearkin.search.searcher import Corpus

    counts, measure = [], Corpus.measure_into

    def counting(self, top_k, queries, query_indices, rows):
        counts.append(len(rows))
        measure(self, top_k, queries, query_indices, rows)

    monkeypatch.setattr(Corpus, "measure_into", counting)
    return counts


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_it_finds_what_the_naive_search_finds(proposed, metric):
    for seed in range(6):
        check_case(seed, metric, 2, ["cuda"])
    assert proposed


SHAPES = {
    "offset": lambda x: x + 1.7e9,
    "outliers": lambda x: x * np.where(np.arange(len(x)) % 90, 1, 1e12)[:, None],
    "tiny": lambda x: x * 1e-120,
    "duplicates": lambda x: x[np.arange(len(x)) % 40],
    "ties": np.sign,
    "tight clusters": lambda x: x / 1e5 + x[np.arange(len(x)) % 30],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("width", [5, 131])
def test_awkward_rows_get_the_cpus_answers(torch, shape, width):
    values = SHAPES[shape](RANDOM.normal(size=(455, width)))
    assert_same_as_cpu(values[4:], values[:4], 3)


@pytest.mark.parametrize("shape", ["offset", "outliers", "ties"])
def test_inner_products_get_the_cpus_answers(torch, shape):
    values = SHAPES[shape](RANDOM.normal(size=(455, 9)))
    assert_same_as_cpu(values[4:], np.vstack([-values[:4], np.zeros(9)]), 3, metric="inner_product")


def test_every_row_may_be_asked_for_and_each_left_out(torch):
    rows = RANDOM.normal(size=(30, 3))
    assert_same_as_cpu(rows, rows[:2] + 1, 30)
    assert_same_as_cpu(rows, None, 4, columns={0: {"weight": 5}})


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_few_rows_reach_the_cpu_despite_an_offset_and_an_outlier(proposed, metric):
    values = RANDOM.normal(size=(4004, 40)) + (metric == "euclidean") * 1e6
    values[-1] *= 1 if metric == "inner_product" else 1e9
    model = NearestNeighbors(5, metric=metric, device="cuda").fit(values[4:])
    model.kneighbors(values[:1])
    proposed.clear()
    model.kneighbors(values[:4])
    assert 4 * 5 <= sum(proposed) <= 4 * 15


def test_rows_that_do_not_fit_go_through_in_pieces(torch, monkeypatch):
    from nearkin.search.gpu import pieces

    monkeypatch.setattr(pieces, "free_bytes", lambda card: 4096 * 16 * pieces.BYTES_PER_CELL)
    values = RANDOM.normal(size=(5004, 7))
    assert_same_as_cpu(values[4:], values[:4], 3)


def test_running_out_of_memory_makes_the_blocks_smaller(torch, monkeypatch):
    from nearkin.search.gpu import pieces

    def limit(name, most):
        method = getattr(pieces.GroupBounds, name)

        def limited(self, queries, *others):
            if len(queries) > most:
                raise torch.OutOfMemoryError
            return method(self, queries, *others)

        monkeypatch.setattr(pieces.GroupBounds, name, limited)

    limit("__init__", 3)
    limit("rows_between", 1)
    values = RANDOM.normal(size=(205, 7))
    assert_same_as_cpu(values[5:], values[:5], 3)


def test_a_card_that_disagrees_with_the_cpu_is_refused(torch, monkeypatch):
    from nearkin.search.gpu import index, pieces

    def every_other(self, *arguments, rows_between=pieces.GroupBounds.rows_between):
        return tuple(part[1::2] for part in rows_between(self, *arguments))

    monkeypatch.setattr(index, "_checked", set())
    monkeypatch.setattr(pieces.GroupBounds, "rows_between", every_other)
    with pytest.raises(RuntimeError, match="find different neighbours"):
        NearestNeighbors(device="cuda").fit(RANDOM.normal(size=(50, 3))).kneighbors()


def test_models_on_mixed_tables_answer_as_on_the_cpu(proposed):
    table = {"x": RANDOM.normal(size=60), "kind": RANDOM.choice(["a", "b", "c"], 60)}
    y, new = table["x"] ** 2, {"x": [0.1, 0.7], "kind": ["a", "c"]}
    table["x"][:3] = np.nan
    for kind, settings in ((KNNRegressor, {"weights": "triangular"}), (AutoKNNRegressor, {})):
        proposed.clear()
        found, expected = (
            kind(device=device, **settings).fit(table, y).predict(new) for device in ("cuda", "cpu")
        )
        np.testing.assert_array_equal(found, expected)
        assert proposed
    found, expected = (
        outlier_scores(NearestNeighbors(device=device).fit(y[:25, None]), 2).factor
        for device in ("cuda", "cpu")
    )
    np.testing.assert_array_equal(found, expected)


def test_tensors_are_taken_as_input(torch):
    device = "cpu" if support.is_interpreted() else "cuda"
    rows = torch.tensor([[0.0], [3.0], [10.0]], device=device, requires_grad=True)
    model = NearestNeighbors(1, device="cuda").fit(rows)
    assert model.kneighbors(rows.bfloat16() + 1)[1].tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("settings", "query", "reason"),
    [
        ({"metric": "manhattan"}, [1, 1], "not this manhattan distance"),
        ({"match": 1}, [1, 1], "constraints"),
        ({}, [1, np.nan], "missing value"),
    ],
)
def test_other_searches_use_the_cpu_and_say_why(torch, settings, query, reason):
    model = NearestNeighbors(1, device="cuda", **settings)
    with pytest.warns(NearkinWarning, match=f"runs on the CPU, because .*{reason}"):
        assert model.fit([[9, 1], [2, 1]]).kneighbors([query])[1] == 1


def test_a_saved_model_answers_on_a_machine_without_a_gpu(torch, tmp_path, monkeypatch):
    rows = RANDOM.normal(size=(2100, 3))
    model = KNNClassifier(device="cuda").fit(rows, rows[:, 0] > 0)
    expected = model.predict_proba(rows[:3])
    model.save(tmp_path / "m")
    monkeypatch.setattr(support, "missing_requirement", lambda: "PyTorch finds no NVIDIA GPU")
    for reopen in (lambda: nearkin.load(tmp_path / "m"), lambda: pickle.loads(pickle.dumps(model))):
        with pytest.warns(NearkinWarning, match="finds no NVIDIA GPU"):
            np.testing.assert_array_equal(reopen().predict_proba(rows[:3]), expected)


@pytest.mark.parametrize(("absent", "name"), [("torch", "PyTorch"), ("triton", "Triton")])
def test_the_error_names_what_is_missing(absent, name, monkeypatch):
    monkeypatch.setattr(support, "find_spec", lambda module: None if module == absent else True)
    monkeypatch.setattr(support, "missing_requirement", support.missing_requirement.__wrapped__)
    with pytest.raises(ValueError, match=f"{name} is not installed.*device='cpu'"):
        NearestNeighbors(1, device="cuda").fit([[0]])


def test_the_commands_take_a_device(proposed, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("x,y\n1,5\n2,3\n4,9\n8,1\n")
    on_gpu, on_cpu = (
        CliRunner().invoke(main, ["similar", str(table), "-k", "1", "--device", device])
        for device in ("cuda", "cpu")
    )
    assert (on_gpu.exit_code, on_gpu.stdout) == (0, on_cpu.stdout)
    assert proposed


COMPILE = """
import sys

import nearkin

nearkin.NearestNeighbors(1).fit([[0], [1]]).kneighbors([[0]])
assert not {"torch", "triton"} & set(sys.modules)

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nearkin.search.gpu import kernels

for capability, width in ((80, 768), (90, 128)):
    for kernel, constants, types, warps in (
        (kernels.group_bounds, kernels.group_constants, "*fp16 *fp32 *fp16 *fp32 *fp32 i32 i32", 8),
        (kernels.row_bounds, kernels.row_constants, "*fp32 *fp32 *fp32 *i64 *i64 *fp32", 4),
    ):
        signature = dict(zip(kernel.arg_names, types.split() + ["constexpr"] * 9))
        source = ASTSource(kernel, signature, constants(width))
        target = GPUTarget("cuda", capability, 32)
        compiled = triton.compile(source, target=target, options={"num_warps": warps})
        assert compiled.asm["cubin"]
        assert ("mma" in compiled.asm["ptx"]) == (kernel is kernels.group_bounds)
"""


def test_the_kernels_compile_for_cards_and_nothing_else_imports_their_libraries(torch, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", COMPILE], env=environment, check=True)
