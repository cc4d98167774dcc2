import numpy as np
import pytest

from nearkin import KNNClassifier, KNNRegressor
from nearkin.core.multi_k import answers_by_k, mean_distances, winners_by_k
from nearkin.core.weighting import KERNELS
from nearkin.search import SearchRequest

KS = [7, 1, 2, 12, 30]


def awkward(seed):
    """Ties, copies, exact matches, a group of three rows, and a query that matches no group."""
    random = np.random.default_rng(seed)
    group = np.append(random.choice(["a", "b"], 117), ["c"] * 3)
    X = {"u": random.integers(5, size=120), "v": random.integers(4, size=120), "group": group}
    asked = random.choice(["a", "b", "c", "d"], 40)
    queries = {"u": random.integers(10, size=40) / 2, "v": random.integers(4, size=40)}
    return random, X, queries | {"group": asked}


def neighbourhood(model, queries):
    base = model.training_set_
    return base.index.search(
        SearchRequest(base.encode(queries, notify=False), k=max(KS), next_distance=True)
    )


@pytest.mark.parametrize("model", [KNNClassifier(), KNNRegressor()])
def test_runs_of_identical_rows_count_as_their_rows_do(model):
    random = np.random.default_rng(2)
    X = np.vstack([np.zeros((5000, 1)), np.ones((5000, 1)), random.normal(size=(20, 1))])
    model.fit(X, random.integers(3, size=len(X)), random.uniform(0.5, 2, len(X)))
    neighbours, aggregator = neighbourhood(model, X[-20:]), model.aggregator_
    assert neighbours.counts.min() == 1 < neighbours.counts.max()
    aggregators, ks = [aggregator, aggregator.using(weights="biweight")], [KS, [3, 1]]
    for one, some, answers in zip(
        aggregators, ks, answers_by_k(neighbours, aggregators, ks), strict=True
    ):
        np.testing.assert_allclose(answers, [one.answer(neighbours.expand().cut(k)) for k in some])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_means_at_every_k_equal_those_of_a_cut_neighbourhood(kernel, weighted):
    random, X, queries = awkward(0)
    weights = random.uniform(0.5, 2, 120) if weighted else None
    model = KNNRegressor(weights=kernel, match="group").fit(
        X, random.normal(size=(120, 2)), weights
    )
    neighbours, aggregator = neighbourhood(model, queries), model.aggregator_
    expected = np.stack([aggregator.answer(neighbours.cut(k)) for k in KS])
    assert np.isnan(expected).any()
    np.testing.assert_allclose(
        next(answers_by_k(neighbours, [aggregator], [KS])), expected, 1e-7, 1e-9
    )


@pytest.mark.parametrize("tie_break", ["lowest", "nearest"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("kernel", ["uniform", "distance", "rank", "gaussian"])
def test_votes_at_every_k_equal_those_of_a_cut_neighbourhood(kernel, class_weight, tie_break):
    random, X, queries = awkward(1)
    settings = {"weights": kernel, "class_weight": class_weight, "tie_break": tie_break}
    model = KNNClassifier(match="group", **settings).fit(X, random.integers(4, size=120))
    neighbours, aggregator = neighbourhood(model, queries), model.aggregator_
    answers, some = (
        next(answers_by_k(neighbours, [aggregator], [KS])),
        neighbours.row_counts() > 0,
    )
    for k, shares, codes in zip(
        KS, answers, winners_by_k(aggregator, answers, neighbours), strict=True
    ):
        expected = aggregator.answer(neighbours.cut(k))
        np.testing.assert_allclose(shares, expected, rtol=0 if kernel == "uniform" else 1e-9)
        np.testing.assert_array_equal(
            codes[some], aggregator.decide(expected, neighbours.cut(k))[some]
        )


def test_mean_distances_at_every_k_equal_those_of_the_nearest_rows():
    random, X, queries = awkward(3)
    neighbours = neighbourhood(KNNRegressor(match="group").fit(X, random.random(120)), queries)
    distances = np.ma.masked_invalid(neighbours.nearest(-1)[0])
    expected = [distances[:, :k].mean(1).filled(np.nan) for k in sorted(KS)]
    np.testing.assert_allclose(mean_distances(neighbours, sorted(KS)), expected)
