"""What estimators promise for every distance holds for those that re-rank."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from nearkin import KNNClassifier, KNNRegressor, KNNSearchCV, load
from nearkin._utils.errors import NearkinWarning

DIGITS = load_digits()
X, Y, QUERIES = DIGITS.data[:150], DIGITS.target[:150], DIGITS.data[900:940]
PARAMS = {"tangent": {"shape": (8, 8)}, "distortion": {"shape": (8, 8)}, "dann": {}}


@pytest.fixture(params=PARAMS)
def make(request):
    def make(k=3, kind=KNNClassifier, shortlist=30, **options):
        params = {"shortlist": shortlist, **PARAMS[request.param]}
        if request.param == "dann":
            params["neighborhood"] = 40
        return kind(k, metric=request.param, metric_params=params, scale=None, **options)

    return make


def table(pixels, **others):
    return {f"p{at}": column for at, column in enumerate(pixels.T)} | others


def test_order_batches_and_threads_leave_the_answers_unchanged(make):
    rows = np.random.default_rng(0).permutation(np.r_[:150, :50, :50])
    labels = np.random.default_rng(1).integers(3, size=len(rows))
    wanted = make(n_jobs=1).fit(X[rows], labels).predict_proba(QUERIES)
    model = make(n_jobs=3).fit(X[rows[::-1]], labels[::-1])
    assert np.array_equal(model.predict_proba(np.tile(QUERIES, (9, 1))), np.tile(wanted, (9, 1)))
    assert np.array_equal([model.predict_proba([query])[0] for query in QUERIES], wanted)


def test_more_copies_than_the_shortlist_holds_all_share_the_vote(make):
    rows, labels = np.r_[[0] * 100, 1:50], np.r_[[0] * 25, [1] * 75, [2] * 49]
    model = make().fit(X[rows], labels)
    assert model.predict_proba(X[:1]).tolist() == [[0.25, 0.75, 0]]
    np.testing.assert_array_equal(model.kneighbors(X[:1]), [[[0, 0, 0]], [[0, 1, 2]]])


@pytest.mark.filterwarnings("ignore:The best k")
def test_one_search_tuning_equals_a_fit_for_each_candidate(make):
    grid = {"n_neighbors": [1, 4, 30], "weights": ["uniform", "triangular"]}
    ours, theirs = (
        kind(make(), grid, cv=3, scoring="neg_log_loss").fit(X, Y).cv_results_["mean_test_score"]
        for kind in (KNNSearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.filterwarnings("ignore:The best k")
def test_the_default_grid_stays_within_the_shortlist(make):
    search = KNNSearchCV(make(shortlist=9), cv="loo").fit(X, Y)
    assert max(search.cv_results_["param_n_neighbors"]) == 9


def test_the_explanation_is_the_prediction_and_says_that_it_reranks(make):
    model = make(weights="gaussian").fit(X, Y)
    told = model.explain(QUERIES)
    np.testing.assert_array_equal(told.answers, model.predict_proba(QUERIES))
    np.testing.assert_array_equal(told.distances.reshape(-1, 3), model.kneighbors(QUERIES)[0])
    assert f"{model.metric} distance re-ranks" in str(told[0])
    assert "re-ranks a Euclidean shortlist of 30" in model.algorithm_
    assert model.effective_metric_ == model.metric
    assert told.rows[0] not in model.explain(QUERIES[:1], without=[told.rows[0]]).rows


def test_constraints_and_weights_of_zero_act_before_the_shortlist(make):
    writers, weights = np.arange(150) % 3, np.arange(150) % 2
    kept = np.flatnonzero((writers == 1) & (weights > 0))
    model = make(shortlist=5, match="writer").fit(table(X, writer=writers), Y, weights)
    distances, rows = model.kneighbors(table(QUERIES, writer=np.ones(40, int)))
    wanted = make(shortlist=5).fit(X[kept], Y[kept]).kneighbors(QUERIES)
    np.testing.assert_allclose(distances, wanted[0])
    assert np.array_equal(rows, kept[wanted[1]])


@pytest.mark.parametrize("writers", [[7, 7], [7, 0], [0, 7]])
def test_a_query_with_no_eligible_row_has_no_answer(make, writers):
    model = make(match="writer").fit(table(X, writer=np.arange(150) % 3), Y)
    with pytest.warns(NearkinWarning, match="no training row meets the constraints"):
        found = model.predict(table(QUERIES[:2], writer=writers))
    assert [label is None for label in found] == [writer == 7 for writer in writers]


def test_a_radius_keeps_the_near_rows_and_tells_when_the_shortlist_ran_out(make):
    model = make(k=30).fit(X, Y)
    distances, rows = model.kneighbors(QUERIES[:1])
    found = model.radius_neighbors(QUERIES[:1], distances[0, 6])
    assert np.array_equal(found[1][0], rows[0, :7])
    with pytest.warns(NearkinWarning, match="whole shortlist of 30 rows is within the radius"):
        model.radius_neighbors(QUERIES[:1], np.inf)


def test_saved_pickled_and_grown_models_answer_alike(make, tmp_path):
    model = make().fit(X, Y)
    grown = make().fit(X[:100], Y[:100])
    grown.save(tmp_path / "part")
    model.save(tmp_path / "whole")
    grown = load(tmp_path / "part").add_rows(X[100:], Y[100:])
    for twin in load(tmp_path / "whole"), pickle.loads(pickle.dumps(model)), grown:
        np.testing.assert_array_equal(twin.kneighbors(QUERIES), model.kneighbors(QUERIES))
        np.testing.assert_array_equal(twin.predict(None), model.predict(None))
        assert twin.effective_metric_ == model.metric


def test_a_regressor_averages_the_reranked_rows():
    model = KNNRegressor(3, metric="tangent", metric_params={"shape": (8, 8)}).fit(X, Y)
    np.testing.assert_allclose(model.predict(QUERIES), Y[model.kneighbors(QUERIES)[1]].mean(1))


def test_gaps_sparse_rows_and_too_many_places_are_refused(make):
    gappy, model = X.copy(), make().fit(X, Y)
    gappy[3, 20] = np.nan
    for call in lambda: make().fit(gappy, Y), lambda: model.predict(gappy):
        with pytest.raises(
            ValueError, match=rf"{model.metric} distance cannot take missing values.*\[20\]"
        ):
            call()
    with pytest.raises(ValueError, match="needs dense input"):
        make().fit(sparse.csr_array(X), Y)
    with pytest.raises(ValueError, match="n_neighbors=31 is more than the 30 rows"):
        model.kneighbors(QUERIES, 31)
