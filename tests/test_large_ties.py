"""A query that ties with thousands of rows costs what any other does, and gets the same answer."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin.models.preparing.odd_rows import outlier_scores
from nearkin.search import Neighbourhood
from nearkin.search.equidistant import patterns
from nearkin.selection import KNNSearchCV

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")


def table(n, missing=0.1, seed=0):
    """Return a category of three levels and a number with missing values, and a target."""
    rng = np.random.default_rng(seed)
    level, size = rng.integers(3, size=n), rng.normal(size=n)
    y = level + size + rng.normal(size=n) / 2
    size[rng.random(n) < missing] = np.nan
    return pd.DataFrame({"town": np.array(list("abc"))[level], "size": size}), y


@pytest.fixture
def entries(monkeypatch):
    """Collect the entries and the queries of every neighbourhood that is made."""
    made, original = [], Neighbourhood.__init__

    def counted(self, *arguments):
        original(self, *arguments)
        made.append((len(self.counts), len(self)))

    monkeypatch.setattr(Neighbourhood, "__init__", counted)
    return lambda: sum(count for count, _ in made)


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
def test_auto_answers_equal_those_from_single_rows(target, monkeypatch):
    X, y = table(2500)
    X["rooms"] = np.arange(len(y)) % 6
    y = y + X["rooms"].to_numpy() / 2
    if target in ("values", "logarithms"):
        model = nearkin.AutoKNNRegressor().fit(X, np.exp(y) if target == "logarithms" else y)
    else:
        weight = "balanced" if target == "balanced" else None
        model = nearkin.AutoKNNClassifier(class_weight=weight).fit(X, np.digitize(y, [0.5, 3]))
    assert model.settings_["strength"] > 0
    queries = X[:60].assign(size=np.nan, rooms=X["rooms"][:60] + np.tile([0, 0.3, 0.4], 20))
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
