"""A splitter cuts a dict of columns as it cuts a frame."""

import numpy as np
import polars as pl
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

from nearkin import AutoKNNRegressor, KNNFeatures, KNNRegressor, KNNSearchCV, evaluate
from nearkin.selection import TimeOrder

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")

RANDOM = np.random.default_rng(0)
COLUMNS = {"area": RANDOM.normal(size=60).tolist(), "day": RANDOM.permutation(60).tolist()}
Y = np.array(COLUMNS["area"]) + RANDOM.normal(size=60)
USES = {
    "auto": lambda X, cv: AutoKNNRegressor(cv=cv).fit(X, Y).predict(X),
    "search": lambda X, cv: KNNSearchCV(KNNRegressor(), cv=cv).fit(X, Y).best_score_,
    "evaluate": lambda X, cv: evaluate(KNNRegressor(), X, Y, cv=cv).scores,
}


@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(3), TimeOrder("day", 3)], ids=str)
@pytest.mark.parametrize("use", USES)
def test_a_dict_of_columns_has_the_folds_of_a_frame(use, cv):
    np.testing.assert_equal(USES[use](COLUMNS, cv), USES[use](pl.DataFrame(COLUMNS), cv))


def test_features_of_a_dict_of_columns_are_those_of_a_frame():
    tables = COLUMNS, pl.DataFrame(COLUMNS)
    np.testing.assert_array_equal(*(KNNFeatures(cv=KFold(4)).fit_transform(X, Y) for X in tables))
