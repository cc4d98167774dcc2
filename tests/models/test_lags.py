"""``before`` with a lag: neighbours that are at least so much earlier."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearkin import AutoKNNRegressor, KNNFeatures, NearestNeighbors, load
from nearkin.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")

STEPS = np.arange(100)
DAYS = np.datetime64("2024-01-01", "us") + STEPS * np.timedelta64(1, "D")
SECONDS = np.datetime64("2024-01-01T10:00", "us") + STEPS * np.timedelta64(1, "s")


@pytest.mark.parametrize(
    ("times", "lag", "steps"),
    [
        (STEPS, 6, 6),
        (STEPS, 0, 1),
        (STEPS, None, 1),
        (STEPS - 50, "2.5", 3),
        (STEPS / 10, 0.3, 3),
        (DAYS, "7 days", 7),
        (DAYS, "2 weeks", 14),
        (DAYS, dt.timedelta(hours=36), 2),
        (SECONDS, "5 seconds", 5),
    ],
)
def test_the_nearest_row_is_the_lag_earlier(times, lag, steps):
    model = NearestNeighbors(1, before={"t": lag}).fit({"t": times})
    found = model.kneighbors({"t": times})[1][:, 0]
    assert found.tolist() == [100] * steps + list(range(100 - steps))


def test_months_follow_the_calendar():
    model = NearestNeighbors(1, before={"t": "1 month"}).fit({"t": DAYS})
    [[row]] = model.kneighbors({"t": [dt.date(2024, 3, 15)]})[1]
    assert DAYS[row] == np.datetime64("2024-02-15")


def test_auto_models_and_features_keep_the_lag():
    table, y = {"t": STEPS * 1.5, "x": np.sin(STEPS)}, np.sin(STEPS) + STEPS % 3
    model = AutoKNNRegressor(before={"t": 9}).fit(table, y)
    assert model.explain({"t": [60.0], "x": [0.0]}, top=None).rows.max() <= 34
    features = KNNFeatures(1, features="target", task="regression", before={"t": 6})
    means = np.asarray(features.fit_transform({"t": STEPS * 1.0}, STEPS * 1.0))
    assert means[6:, 0].tolist() == list(range(94))


def test_the_command_line_takes_a_lag(tmp_path):
    table, model = tmp_path / "sales.csv", tmp_path / "model.nearkin"
    pl.DataFrame({"sold": DAYS, "price": STEPS * 1.5}).write_csv(table)
    options = ["-t", "price", "-k", "1", "--before", "Sold=7days", "-o", str(model)]
    assert CliRunner().invoke(main, ["fit", str(table), *options]).exit_code == 0
    assert load(model).predict({"sold": DAYS[20:21]}) == 13 * 1.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"before": {"day": 6}}, "'day' is a date"),
        ({"before": {"step": "7 days"}}, "'step' is not a date"),
        ({"before": {"step": "20%"}}, "a number or a time"),
        ({"before": {"step": -1}}, r"before\['step'\] must be a limit of zero or more"),
        ({"match": {"step": 3}}, "match takes a column"),
        ({"exclude_same": {"step": 3}}, "exclude_same takes a column"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        NearestNeighbors(**settings).fit({"day": DAYS, "step": STEPS})
