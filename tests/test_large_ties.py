"""A query that ties with thousands of rows costs what any other does, and gets the same answer."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin.auto.adjustment import Adjuster, EmbeddedRows
from nearkin.auto.embedding import Embedding
from nearkin.auto.parameters import Hyperparameters, Parameters
from nearkin.models.impute import donors
from nearkin.models.outliers import outlier_scores
from nearkin.search import Index, Neighbourhood, SearchRequest
from nearkin.search.equidistant import patterns
from nearkin.selection import KNNSearchCV

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")


def table(n, missing=0.1, n_levels=3):
    """Return a category and a number with missing values, and a target."""
    rng = np.random.default_rng(0)
    level, size = rng.integers(n_levels, size=n), rng.normal(size=n)
    y = level % 3 + size + rng.normal(size=n) / 2
    size[rng.random(n) < missing] = np.nan
    return pd.DataFrame({"town": pd.Categorical([f"town {at}" for at in level]), "size": size}), y


@pytest.fixture
def entries(monkeypatch):
    """Count the entries of every neighbourhood that is made."""
    made, original = [], Neighbourhood.__init__

    def counted(self, *arguments):
        original(self, *arguments)
        made.append(len(self.counts))

    monkeypatch.setattr(Neighbourhood, "__init__", counted)
    return lambda: sum(made)


JOBS = {
    "predict": lambda X, y: nearkin.KNNRegressor().fit(X, y).predict(X),
    "probabilities": lambda X, y: nearkin.KNNClassifier().fit(X, y > 1).predict_proba(X),
    "leave one out": lambda X, y: nearkin.KNNRegressor().fit(X, y).predict(None),
    "explain": lambda X, y: nearkin.KNNRegressor().fit(X, y).explain(X),
    "tuning": lambda X, y: KNNSearchCV(nearkin.KNNRegressor(), cv="loo").fit(X, y),
    "features": lambda X, y: nearkin.KNNFeatures().fit_transform(X, y > 1),
    "outliers": lambda X, y: outlier_scores(X),
    "auto values": lambda X, y: nearkin.AutoKNNRegressor().fit(X, y).assess(X),
    "auto classes": lambda X, y: nearkin.AutoKNNClassifier().fit(X, y > 1).assess(X),
}


@pytest.mark.parametrize("job", JOBS)
def test_missing_values_list_no_more_entries_than_a_complete_table(job, entries):
    JOBS[job](*table(6000, missing=0))
    complete = entries()
    JOBS[job](*table(6000))
    assert entries() - complete < 1.5 * complete


@pytest.mark.parametrize("columns", [None, {"size": {"weight": 0}}])
def test_the_imputer_lists_a_tie_once_for_all_the_rows_that_meet_it(columns, entries):
    X, y = table(9000)
    X["price"] = np.where(np.arange(len(y)) % 5, y, np.nan)
    nearkin.KNNImputer(columns=columns).fit_transform(X)
    assert entries() < 10 * len(X)


def test_auto_fit_with_missing_values_takes_under_twice_the_memory_of_a_complete_table():
    nearkin.AutoKNNRegressor().fit(*table(3000))  # compile
    peaks = []
    for missing in (0, 0.1):
        tracemalloc.start()
        nearkin.AutoKNNRegressor().fit(*table(8000, missing))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def without_grouping(monkeypatch):
    monkeypatch.setattr(patterns, "LARGE_TIE", np.inf)


@pytest.mark.parametrize("target", ["values", "logarithms", "classes", "balanced"])
@pytest.mark.parametrize("n_levels", [3, 600])
def test_auto_answers_equal_those_from_single_rows(target, n_levels, monkeypatch):
    X, y = table(2500, n_levels=n_levels)
    X["rooms"] = np.arange(len(y)) % 6
    y = y + X["rooms"].to_numpy() / 2
    if target in ("values", "logarithms"):
        model = nearkin.AutoKNNRegressor().fit(X, np.exp(y) if target == "logarithms" else y)
    else:
        weight = "balanced" if target == "balanced" else None
        model = nearkin.AutoKNNClassifier(class_weight=weight).fit(X, np.digitize(y, [0.5, 3]))
    assert model.settings_["strength"] > 0 or n_levels > 3  # rare levels may earn no adjustment
    queries = X[:60].assign(size=np.nan, rooms=X["rooms"][:60] + np.tile([0, 0.3, 0.4], 20))
    queries["town"] = queries["town"].astype(str)
    queries.loc[::4, "town"] = "unseen"
    own = np.arange(60)
    grouped, told = model.assess(queries, leave_out=own), model.explain(queries[:4], top=None)
    without_grouping(monkeypatch)
    np.testing.assert_allclose(grouped.values, model.assess(queries, leave_out=own).values, 1e-9)
    single = model.explain(queries[:4], top=None)
    np.testing.assert_array_equal(told.rows, single.rows)
    np.testing.assert_allclose(told.adjustments, single.adjustments, atol=1e-9)


def test_outlier_factors_equal_those_from_single_rows(monkeypatch):
    X, _ = table(1500)
    X["rooms"] = np.arange(len(X)) % 2
    grouped = outlier_scores(X).factor
    without_grouping(monkeypatch)
    np.testing.assert_allclose(grouped, outlier_scores(X).factor, 1e-9)


@pytest.mark.parametrize("tie_break", ["lowest", "nearest"])
def test_imputing_beside_many_levels_is_cheap_and_equals_that_from_single_rows(
    tie_break, entries, monkeypatch
):
    X, y = table(4000, 0.3, n_levels=1000)
    X["grade"] = pd.Series(np.array(list("abc"))[np.digitize(y, [0.5, 1.5])]).mask(X["size"].isna())
    imputer = nearkin.KNNImputer(tie_break=tie_break, columns={"town": "category"})
    grouped = imputer.fit_transform(X)
    assert entries() < 100 * len(X)
    monkeypatch.setattr(donors, "MANY_LEVELS", np.inf)
    pd.testing.assert_frame_equal(grouped, imputer.fit_transform(X), rtol=1e-9)


def test_levels_at_one_distance_keep_their_own_adjustments():
    X, y = table(2500, n_levels=600)
    model = nearkin.AutoKNNRegressor(columns={"town": "category"}).fit(X, y)
    learned, random = model.training_set_.fit_result.parameters, np.random.default_rng(0)
    embedding = Embedding.linear(learned.gam.basis, learned.embedding.frequencies, np.ones(2))
    learned = learned.with_coefficients(random.normal(size=learned.gam.coefficients.shape))
    learned = Parameters(embedding, learned.gam, Hyperparameters(20, "uniform", 1.0))
    points, queries = (model.encoder_.points(rows) for rows in (X, X[:9].assign(size=np.nan)))
    rows = EmbeddedRows(points, embedding.embed(points), learned.gam.scores(points))
    index = Index(rows.indexed_points, embedding.distance(rows.indexed_points))
    neighbours = index.search(SearchRequest(embedding.embed(queries), 20, next_distance=True))
    assert neighbours.counts.max() > 100
    adjuster = Adjuster(learned, rows, model.aggregator_)
    grouped, single = (
        adjuster.predict(queries, one).values for one in (neighbours, neighbours.expand())
    )
    np.testing.assert_allclose(grouped, single, 1e-9)
