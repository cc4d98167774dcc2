import numpy as np
import pytest

from nearkin import KNNClassifier, KNNRegressor
from nearkin.models.kernels import KERNELS
from nearkin.selection.sweep import Places, decide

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
    base = model.casebase_
    return base.index.search(base.encode(queries, notify=False), k=max(KS), beyond=True)


@pytest.mark.parametrize("model", [KNNClassifier(), KNNRegressor()])
def test_runs_of_identical_rows_count_as_their_rows_do(model):
    random = np.random.default_rng(2)
    X = np.vstack([np.zeros((5000, 1)), np.ones((5000, 1)), random.normal(size=(20, 1))])
    model.fit(X, random.integers(3, size=len(X)), random.uniform(0.5, 2, len(X)))
    hood, voter = neighbourhood(model, X[-20:]), model.voter_
    assert hood.counts.min() == 1 < hood.counts.max()
    voters, ks = [voter, voter.using(weights="biweight")], [KS, [3, 1]]
    for one, some, answers in zip(voters, ks, Places(hood, voter).answers(voters, ks), strict=True):
        np.testing.assert_allclose(answers, [one.answer(hood.expand().cut(k)) for k in some])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_means_at_every_k_equal_those_of_a_cut_neighbourhood(kernel, weighted):
    random, X, queries = awkward(0)
    weights = random.uniform(0.5, 2, 120) if weighted else None
    model = KNNRegressor(weights=kernel, match="group").fit(
        X, random.normal(size=(120, 2)), weights
    )
    hood, voter = neighbourhood(model, queries), model.voter_
    expected = np.stack([voter.answer(hood.cut(k)) for k in KS])
    assert np.isnan(expected).any()
    np.testing.assert_allclose(
        next(Places(hood, voter).answers([voter], [KS])), expected, 1e-7, 1e-9
    )


@pytest.mark.parametrize("tie_break", ["lowest", "nearest"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("kernel", ["uniform", "distance", "rank", "gaussian"])
def test_votes_at_every_k_equal_those_of_a_cut_neighbourhood(kernel, class_weight, tie_break):
    random, X, queries = awkward(1)
    settings = {"weights": kernel, "class_weight": class_weight, "tie_break": tie_break}
    model = KNNClassifier(match="group", **settings).fit(X, random.integers(4, size=120))
    hood, voter = neighbourhood(model, queries), model.voter_
    answers, some = next(Places(hood, voter).answers([voter], [KS])), hood.found() > 0
    for k, shares, codes in zip(KS, answers, decide(voter, answers, hood), strict=True):
        expected = voter.answer(hood.cut(k))
        np.testing.assert_allclose(shares, expected, rtol=0 if kernel == "uniform" else 1e-9)
        np.testing.assert_array_equal(codes[some], voter.decide(expected, hood.cut(k))[some])
