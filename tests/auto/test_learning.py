"""What is learned, from which rows, and how well."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    ShuffleSplit,
    train_test_split,
)

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNRegressor, NearkinWarning
from nearkin.auto import fit as learning
from nearkin.auto import gam, metric_learning
from nearkin.auto.candidates import BasisExpansion, GamFitter
from nearkin.auto.folds import Fold
from nearkin.auto.training_data import TrainingData
from nearkin.core.aggregation import MeanAggregator
from nearkin.core.splitters import TimeOrder
from nearkin.core.training_rows import read_rows


def normal(n_rows, width, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, width))


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_an_interaction_is_found_among_noise_columns():
    X = normal(2000, 14)
    y = X[:, 3] * X[:, 7] > 0
    model = AutoKNNClassifier().fit(X[:1500], y[:1500])
    weights = model.column_weights_
    assert weights["x3"] + weights["x7"] > 0.9
    assert sum(weights.values()) == pytest.approx(1)
    assert model.score(X[1500:], y[1500:]) > 0.95


def test_learned_weights_improve_a_plain_estimator():
    X = pd.DataFrame(normal(900, 8), columns=list("abcdefgh"))
    X["size"] = np.where(X.h > 0, "large", "small")
    y = np.sin(2 * X.a) + X.b + 0.1 * normal(900, 1, 1)[:, 0]
    columns = {"c": "ignore", "size": ["small", "large"]}
    auto = AutoKNNRegressor(columns=columns).fit(X[:600], y[:600])
    weighted = KNNRegressor(columns=auto.columns_).fit(X[:600], y[:600])
    plain = KNNRegressor(columns=columns).fit(X[:600], y[:600])
    errors = [rmse(model, X[600:], y[600:]) for model in (auto, weighted, plain)]
    assert errors[0] < errors[1] < errors[2] / 2
    assert "c" not in weighted.encoder_.names_
    assert weighted.encoder_.field("size").kind == "ordered"


def test_a_column_of_weight_zero_is_not_used():
    X = normal(200, 3)
    model = AutoKNNRegressor(columns={0: {"weight": 0}}).fit(X, X.sum(1))
    assert "x0" not in model.column_weights_
    assert np.array_equal(model.predict(X), model.predict(X * [9, 1, 1]))


def test_a_wide_table_keeps_the_columns_that_matter():
    X = normal(400, 300)
    y = X[:, 250] + X[:, 17] + 0.1 * normal(400, 1, 1)[:, 0]
    model = AutoKNNRegressor().fit(X[:300], y[:300])
    assert set(list(model.column_weights_)[:2]) == {"x17", "x250"}
    assert model.score(X[300:], y[300:]) > 0.9


def test_a_large_table_is_sampled_for_learning_and_searched_whole(monkeypatch):
    monkeypatch.setattr(learning, "MOST_ROWS", 2000)
    X = normal(6000, 2)
    model = AutoKNNRegressor().fit(X, X[:, 0] * X[:, 1])
    assert len(model.held_out_.rows) == 2000
    assert np.array_equal(model.kneighbors(X, 1, False)[:, 0], np.arange(6000))


def test_the_model_depends_on_the_seed_and_not_on_order_or_threads():
    X, queries = normal(300, 4), normal(20, 4, 1)
    y = X[:, 0] * X[:, 1] + X[:, 2]
    expected = AutoKNNRegressor(random_state=3).fit(X, y).predict(queries)
    again = AutoKNNRegressor(random_state=3, n_jobs=1).fit(X[::-1], y[::-1])
    assert again.predict(queries) == pytest.approx(expected, rel=1e-9)
    turned = AutoKNNRegressor(random_state=3).fit(X[:, ::-1], y)
    assert turned.predict(queries[:, ::-1]) == pytest.approx(expected, rel=1e-6)
    assert not np.allclose(AutoKNNRegressor(random_state=4).fit(X, y).predict(queries), expected)


def test_held_out_targets_change_no_choice(monkeypatch):
    monkeypatch.setattr(learning, "shuffle", lambda points, *_: np.arange(points.n_rows))
    X = normal(400, 4)
    y = X[:, 0] * X[:, 1] + X[:, 2]
    y[:2] = -9, 9  # the range of the targets is the same in both fits
    first = AutoKNNRegressor(cv=KFold(5)).fit(X, y)
    assert first.held_out_.rows.tolist() == list(range(400))
    second = AutoKNNRegressor(cv=KFold(5)).fit(X, np.r_[y[:320], -y[320:]])
    assert second.settings_ == first.settings_
    assert np.array_equal(second.tuning_.mean, first.tuning_.mean)
    assert np.array_equal(second.held_out_.predicted[320:], first.held_out_.predicted[320:])


def skill(model):
    held = model.held_out_
    return 1 - np.mean((held.actual - held.predicted) ** 2) / np.var(held.actual)


@pytest.mark.parametrize("way", ["groups", "exclude_same", "GroupKFold", "LeaveOneGroupOut"])
def test_rows_of_one_group_do_not_vouch_for_each_other(way):
    groups = np.repeat(np.arange(100), 5)
    X = pd.DataFrame(normal(100, 3)[groups] + 0.001 * normal(500, 3, 1)).assign(patient=groups)
    y, ignore = normal(100, 1, 2)[groups, 0], {"patient": "ignore"}
    assert skill(AutoKNNRegressor(columns=ignore).fit(X, y)) > 0.9
    if way == "exclude_same":
        model = AutoKNNRegressor(exclude_same="patient").fit(X, y)
    else:
        cv = {"GroupKFold": GroupKFold(4), "LeaveOneGroupOut": LeaveOneGroupOut()}.get(way)
        model = AutoKNNRegressor(columns=ignore, cv=cv).fit(X, y, groups=groups)
    assert skill(model) < 0.5
    assert model.n_neighbors_ > 10
    folds = model.held_out_.folds.reshape(-1, 5)
    assert set(np.bincount(groups[model.held_out_.rows])) <= {0, 5}
    assert (folds == folds[:, :1]).all()


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize("settings", [{"before": "day"}, {"cv": TimeOrder("day")}])
def test_the_latest_rows_are_held_out_when_time_matters(settings, tmp_path):
    X = pd.DataFrame({"x": normal(400, 1)[:, 0], "day": np.random.default_rng(0).permutation(400)})
    model = AutoKNNRegressor(**settings).fit(X, X.x + X.day / 200)
    held = X.day[model.held_out_.rows]
    assert sorted(held) == list(range(held.min(), 400))
    assert 150 < len(held) < 250
    model.save(tmp_path / "model.nearkin")
    assert np.array_equal(
        nearkin.load(tmp_path / "model.nearkin").predict(X[5:9]),
        model.predict(X[5:9]),
        equal_nan=True,
    )


@pytest.mark.parametrize(
    "cv", [2, 20, "loo", ShuffleSplit(9, random_state=0), [(range(150), range(150, 200))]]
)
def test_any_folds_serve(cv):
    X = normal(200, 3)
    model = AutoKNNRegressor(cv=cv).fit(X, X[:, 0] - X[:, 1])
    assert len(model.held_out_.rows) >= 20
    assert skill(model) > 0.9


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
def test_neighbours_obey_the_constraints():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=400), "town": random.choice(list("ab"), 400)})
    X["year"] = random.integers(2000, 2020, 400)
    model = AutoKNNRegressor(match="town", before="year", within={"year": 5})
    explanation = model.fit(X, np.where(X.town == "a", X.x, -X.x)).explain(X[:50], top=None)
    assert (
        X.town.to_numpy()[explanation.rows] == X.town.to_numpy()[explanation.query_indices]
    ).all()
    assert set(
        X.year.to_numpy()[explanation.query_indices] - X.year.to_numpy()[explanation.rows]
    ) == {
        1,
        2,
        3,
        4,
        5,
    }
    assert skill(model) > 0.8


@pytest.mark.parametrize("leak", ["number", "level", "gap"])
def test_a_column_that_gives_the_target_away_is_named(leak):
    X = pd.DataFrame(normal(200, 2), columns=["a", "b"])
    y = X.a + X.b
    X["leak"] = {
        "number": np.exp(y),
        "level": np.where(y > 0, "left", "stayed"),
        "gap": np.where(y > 0, normal(200, 1, 1)[:, 0], np.nan),
    }[leak]
    model, y = (AutoKNNRegressor(), y) if leak == "number" else (AutoKNNClassifier(), y > 0)
    with pytest.warns(NearkinWarning, match="given away by 'leak'"):
        assert model.fit(X, y).giveaways_ == ["leak"]
    assert model.fit(X[["a", "b"]], y).giveaways_ == []


def test_intervals_cover_what_is_asked_and_follow_the_doubt():
    X = normal(7000, 3)
    y = X[:, 0] + X[:, 1] + np.where(X[:, 0] > 0, 1, 0.2) * normal(7000, 1, 1)[:, 0]
    model, queries, actual = AutoKNNRegressor().fit(X[:4000], y[:4000]), X[4000:], y[4000:]
    for coverage in 0.5, 0.9:
        low, high = model.predict_interval(queries, coverage).T
        assert np.mean((low <= actual) & (actual <= high)) == pytest.approx(coverage, abs=0.04)
    calm, noisy, far, gap = np.diff(
        model.predict_interval([[-1, 0, 0], [1, 0, 0], [-9, 0, 0], [-1, np.nan, 0]])
    )
    assert min(noisy, far, gap) > 2 * calm


def test_class_sets_cover_what_is_asked():
    X = normal(6000, 3)
    y = np.digitize(X[:, 0] + normal(6000, 1, 1)[:, 0], [-0.7, 0.7])
    model = AutoKNNClassifier().fit(X[:3000], y[:3000])
    sets = model.predict_sets(X[3000:])
    assert sets[np.arange(3000), y[3000:]].mean() == pytest.approx(0.9, abs=0.03)
    assert model.predict_sets([[2, 0, 0], [200, 0, 0]]).sum(1).tolist() == [1, 3]


def test_a_balanced_model_finds_the_leavers():
    staff = pd.read_csv(nearkin.sample_path("attrition"))
    left = staff.pop("Attrition")
    X, queries, y, actual = train_test_split(staff, left, test_size=0.3, random_state=0)
    found = AutoKNNClassifier(class_weight="balanced").fit(X, y).predict(queries) == "Yes"
    assert found[actual == "Yes"].mean() > 0.65
    assert found[actual == "No"].mean() < 0.3


@pytest.fixture
def expansion():
    X = pd.DataFrame(normal(150, 2)).assign(kind=np.arange(150).astype("U1"))
    y = X[0] * X[1] + X[0] + (X.kind == "1")
    encoder, _, points, rules = read_rows(X)
    return BasisExpansion(
        TrainingData(points, encoder.scales_, rules, MeanAggregator(targets=y.to_numpy()[:, None]))
    )


def test_the_compiled_gram_matrix_equals_the_dense_one(expansion):
    design = expansion.basis.design_matrix(expansion.basis.positions(expansion.imputed))
    weights, half = np.arange(150) % 3 * 1.0, np.zeros((design.shape[1],) * 2)
    for strip in (0, 9), (9, len(half)):
        gam._add_gram(design.indptr, design.indices, design.data, weights, *strip, half)
    assert half + half.T == pytest.approx((design.toarray().T * weights) @ design.toarray())


def test_the_gram_matrix_changes_basis_by_blocks_as_by_the_whole_matrix(expansion):
    blocks = gam._penalised_shapes(expansion.basis, expansion.frequencies)[0]
    basis = gam._block_diagonal(blocks).toarray()
    upper = np.triu(normal(len(basis), len(basis)))
    assert gam._to_shapes(upper, blocks) == pytest.approx(basis.T @ upper @ basis)


def test_the_gradient_equals_differences_of_the_loss_on_searched_distances(expansion):
    everyone = np.ones(150, bool)
    fold = Fold(everyone, np.arange(150), everyone)
    fitted, random = GamFitter(expansion, everyone, [fold]), np.random.default_rng(0)
    learner = fitted.metric_learner()
    lists = learner._shortlist(learner.embedding, [fold], fitted.residuals(), random)
    start = learner.log_scales.copy()

    def loss(logs):
        learner.log_scales = logs
        embedded = learner.embedding.embed(expansion.imputed)
        pairs = np.repeat(lists.queries, metric_learning._SHORTLIST), lists.rows.ravel()
        distances = learner.embedding.distance(embedded).pairs(embedded, embedded, *pairs)
        weights = (1 + distances.reshape(lists.rows.shape) ** 2) ** -2
        return np.mean(np.average(lists.errors[:, :, 0], 1, weights) ** 2)

    learner.loss = 1e6  # so that no error is capped
    gradient = learner.gradient(lists, np.arange(150), np.arange(3)) * learner.loss
    steps = 1e-5 * np.eye(len(start))
    expected = [(loss(start + step) - loss(start - step)) / 2e-5 for step in steps]
    assert gradient == pytest.approx(expected, abs=1e-7)
