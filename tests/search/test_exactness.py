import pytest
from search.search_cases import METRICS, check_case

from nearkin.distances.registry import BUILTIN_METRICS

SPARSE = [(metric, p) for metric, p in METRICS if BUILTIN_METRICS[metric].sparse]


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_every_index_finds_what_the_naive_search_finds(metric, p):
    for seed in range(28):
        check_case(seed, metric, p, ["direct", "scan", "kd_tree", "flat", "cover_tree"])


@pytest.mark.parametrize(("metric", "p"), SPARSE)
def test_sparse_rows_give_what_the_naive_search_finds_on_dense_ones(metric, p):
    for seed in range(8):
        check_case(seed, metric, p, ["direct", "auto", "cover_tree"], as_sparse=True)
