import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.integrate import trapezoid

from nearkin import KNNClassifier, KNNRegressor, KNNSearchCV, NearestNeighbors, evaluate, report
from nearkin.selection import filter_importance

pytestmark = pytest.mark.filterwarnings("ignore:The best k")

random = np.random.default_rng(0)
PIXELS = random.normal(size=(60, 9))
NAMES = np.array([r"$\frac$", "_hidden"])  # broken mathematics, and what a legend would skip
LABELS = NAMES[(PIXELS[:, 0] > 0) * 1]


@pytest.fixture
def ax():
    """Axes that must still draw once the test has plotted on them."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="svg")


@pytest.fixture(scope="module")
def result():
    return evaluate(KNNClassifier().fit(PIXELS, LABELS), PIXELS, LABELS)


def test_tuning_shows_errors_as_positive_with_training_scores(ax):
    options = {"scoring": "neg_root_mean_squared_error", "return_train_score": True}
    search = KNNSearchCV(KNNRegressor(), **options).fit(PIXELS, PIXELS[:, 0])
    assert report.plot_tuning(search, ax) is ax
    validation, training, chosen = ax.lines
    np.testing.assert_array_equal(validation.get_ydata(), -search.curve_.mean)
    assert (training.get_ydata()[0], ax.get_ylabel()) == (0, "RMSE")
    assert chosen.get_xdata()[0] == search.best_params_["n_neighbors"]


def test_confusion_writes_each_count_in_its_cell(result, ax):
    assert report.plot_confusion(result, ax) is ax
    for text in ax.texts:
        assert int(text.get_text()) == result.confusion[text.get_position()[::-1]]
    assert len(ax.texts) == 4


def test_roc_encloses_the_reported_area(result, ax):
    assert report.plot_roc(result, ax) is ax
    false, true = ax.lines[1].get_data()
    assert trapezoid(true, false) == pytest.approx(result.scores["roc_auc"])
    assert ax.get_legend().texts[0].get_text().startswith("_hidden")


def test_a_sample_of_many_predictions_keeps_the_worst(ax):
    actual = random.normal(size=9000)
    predicted = actual + np.where(np.arange(9000) == 5000, 50, 0.1)
    assert report.plot_predictions(evaluate(actual, predicted), ax) is ax
    assert len(ax.lines[1].get_ydata()) == 1500
    assert predicted[5000] in ax.lines[1].get_ydata()


def test_importance_puts_the_largest_on_top_even_if_infinite(ax):
    found = filter_importance({NAMES[0]: PIXELS[:, 1], "copy": np.arange(60)}, np.arange(60))
    assert report.plot_importance(found, ax) is ax
    assert ax.get_yticklabels()[-1].get_text() == "copy"
    assert ax.patches[0].get_width() < ax.patches[1].get_width() < np.inf


def test_spread_counts_every_column(ax):
    assert report.plot_spread(PIXELS, ax) is ax
    assert sum(bar.get_height() for bar in ax.patches) == 9


def test_an_image_is_filled_row_by_row(ax):
    assert report.plot_image(range(6), ax, shape=(2, 3)) is ax
    assert ax.images[0].get_array().tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="6 values do not fill"):
        report.plot_image(range(6), ax)


def test_the_gallery_shows_the_rows_that_were_wrong(result, ax):
    assert report.plot_gallery(PIXELS, result, ax, count=1) is ax
    wrong = np.argmax(result.predictions.predicted != LABELS)
    assert np.corrcoef(ax.images[1].get_array().ravel(), PIXELS[wrong])[0, 1] == pytest.approx(1)


PLACES = {"y": [0.0, 0.1, 40], "x": [179.9, -179.9, 0]}


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (NearestNeighbors(2, metric="geographic"), PLACES),
        (
            NearestNeighbors(2, metric="haversine"),
            np.radians([*zip(*PLACES.values(), strict=True)]),
        ),
        (NearestNeighbors(2, columns={"at": {"kind": "place", "from": ["y", "x"]}}), PLACES),
        (NearestNeighbors(3), {"Latitude": PLACES["y"], "site_lng": PLACES["x"]}),
    ],
)
def test_the_map_finds_coordinates_and_crosses_the_date_line(model, table, ax):
    assert report.plot_map(model.fit(table).explain(table), 0, ax) is ax
    comparables, case = (points.get_offsets() for points in ax.collections)
    np.testing.assert_allclose(case, [[179.9, 0]])
    assert np.isclose(comparables, [180.1, 0.1]).all(1).any()


def test_the_wrong_kind_of_result_is_named(result, ax):
    values = evaluate([1.5, 2.5], [1.0, 2.0])
    explanation = NearestNeighbors(1).fit(PIXELS).explain(PIXELS[:1])
    for plot, given, message in [
        (report.plot_confusion, values, "needs classes"),
        (report.plot_roc, values, "needs classes"),
        (report.plot_predictions, result, "use plot_confusion"),
        (report.plot_tuning, KNNClassifier(), "tuned over k"),
        (report.plot_map, explanation, "coordinates="),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(given, ax=ax)
