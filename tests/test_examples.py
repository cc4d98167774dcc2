"""The examples run, and give the published figures."""

import json
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from sklearn import datasets

pytestmark = pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")


@pytest.fixture(autouse=True)
def no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_mccaffreys_steps_give_the_same_from_files_like_his(tmp_path, capsys):
    script = example("mccaffrey")
    script["main"]([])
    printed = capsys.readouterr().out
    assert "200 training and 40 test rows (synthetic)" in printed
    for step in "k = 2: train", "k = 6: train", "Confusion matrix", "of the vote", "logistic":
        assert step in printed
    paths = tmp_path / "train.txt", tmp_path / "test.txt"
    for path, people in zip(paths, script["synthetic"](), strict=True):
        lines = (", ".join(map(str, row)) for row in people.rows())
        path.write_text("\n".join(["# people", "# sex, height, age", *lines]))
    script["main"](paths)
    assert capsys.readouterr().out == printed.replace(" (synthetic)", "")


def test_mccaffreys_earlier_table(shared, capsys):
    example("mccaffrey")["main"]([shared / "data/people_no_height.csv"])
    assert "k = 5: train accuracy 0.8000, test accuracy 0.7500" in capsys.readouterr().out


def test_ames_distances_are_the_books(tmp_path, capsys):
    example("ames")["main"](None, tmp_path)
    printed = capsys.readouterr().out
    for figure in ": 760.0007\n", ": 761\n", ": 2 and 10.04988\n", ": 2.416244 and 1.252547\n":
        assert figure in printed
    assert "On 2054 rows" in printed
    assert len(list(tmp_path.glob("*.png"))) == 4


def test_attrition_on_random_folds_is_near_the_book(tmp_path):
    search, _ = example("attrition")["main"](None, tmp_path)
    assert search.best_score_ == pytest.approx(0.8078, abs=0.04)
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_attrition_equals_r(shared, capsys):
    reference = shared / "reference"
    search, importance = example("attrition")["main"](reference, None)
    printed = capsys.readouterr().out
    assert "Best k = 271: AUC 0.8093" in printed
    assert "Never predicted: class 'Yes'" in printed
    results = json.loads((reference / "attrition_cv.json").read_text())["results"]
    assert search.curve_.ks.tolist() == [row["k"] for row in results]
    np.testing.assert_allclose(search.curve_.mean, [row["ROC"] for row in results], atol=0.001)
    areas = dict(
        pl.read_csv(reference / "filtervarimp_churn_train_baked.csv")["name", "Yes"].rows()
    )
    ours = dict(zip(importance.names, importance.values, strict=True))
    assert {name: ours[name] for name in areas if name in ours} == pytest.approx(
        {name: areas[name] for name in ours if name in areas}
    )
    assert len(ours.keys() & areas.keys()) == 21


def test_mnist_equals_r(shared, capsys):
    reference, script = shared / "reference", example("mnist")
    kept, _, result, importance = script["main"](shared / "data/mnist.npz", reference, None)
    printed = capsys.readouterr().out
    for line in "249 of 784 pixels", "k = 3: accuracy 93.79%", "V435 V407 V463 V379 V434":
        assert line in printed
    study = json.loads((reference / "mnist_lgocv.json").read_text())
    assert kept.tolist() == study["kept_columns"]
    areas = pl.read_csv(reference / "filtervarimp_mnist_as_documented.csv").drop("name")
    np.testing.assert_allclose(importance.per_class, areas)

    # R breaks a tied vote at random: each of its counts lies between ours with the ties all
    # going against that class and all going for it.
    told = result.predictions
    leading = told.probabilities == told.probabilities.max(1, keepdims=True)
    truth = np.eye(10, dtype=int)[told.actual]
    least, most = truth.T @ (leading & (leading.sum(1) == 1)[:, None]), truth.T @ leading
    theirs = np.transpose(study["confusion_best_k"]["table_rows_predicted"])
    assert (least <= theirs).all()
    assert (theirs <= most).all()
    by_class = study["confusion_best_k"]["byClass"]
    for name in "sensitivity", "specificity", "balanced_accuracy":
        expected = by_class[name.replace("_", " ").title()]
        np.testing.assert_allclose(result.per_class[name], expected, atol=0.025)


def test_mnist_without_a_file_asks_openml(monkeypatch, tmp_path):
    small, labels = datasets.load_digits(return_X_y=True)
    images = np.pad(np.kron(small.reshape(-1, 8, 8), np.full((3, 3), 15)), [(0, 0), (2, 2), (2, 2)])
    fetched = images.reshape(-1, 784), labels.astype(str).astype(object)
    monkeypatch.setattr(datasets, "fetch_openml", lambda *_, **__: fetched)
    _, search, _, _ = example("mnist")["main"](None, None, tmp_path)
    assert search.best_score_ > 0.95
    assert len(list(tmp_path.glob("*.png"))) == 6
