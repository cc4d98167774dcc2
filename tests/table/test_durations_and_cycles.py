"""The kinds "duration" and "cyclic"."""

from datetime import time, timedelta

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin import KNNImputer, KNNRegressor, TableEncoder
from nearkin.table.parsing import read_durations
from nearkin.table.summaries import Summary


@pytest.mark.parametrize(
    "text",
    ["2h 50m", "2 hrs 50 mins", "2 hours and 50 minutes", "2h50", "170m", "PT2H50M", "2:50",
     "02:50:00", "0 days 02:50:00", "170:00.0"],
)  # fmt: skip
def test_spellings_of_one_duration(text):
    assert read_durations([text], "x").values * 1440 == pytest.approx([170])


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", ["2h 50m", "19h", "45m"], "duration"),
        ("x", ["2h", "45m"], "duration"),
        ("x", ["16:05", "36:00"], "duration"),
        ("lap", ["1:05", "1:09"], "duration"),
        ("x", ["16:05", "3:20"], "cyclic"),
        ("x", ["4 pm", "11:30 AM"], "cyclic"),
        ("x", [time(16, 5), time(3, 20)], "cyclic"),
        ("x", ["90 min", "120 min"], "number"),
        ("x", ["2m", "45m"], "number"),
    ],
)
def test_the_kind_is_found(name, cells, kind):
    assert TableEncoder().fit({name: cells}).field(name).kind == kind


@pytest.mark.parametrize("cell", ["36h", "36:00", "P1DT12H", "2160 min", timedelta(hours=36), 1.5])
def test_a_column_of_timedeltas_reads_later_text_as_days(frame, cell):
    table = frame({"takes": [timedelta(hours=3), None, timedelta(hours=19)]})
    assert TableEncoder(scale=None).fit(table).transform({"takes": [cell]}).item() == 1.5


def test_a_timedelta_is_converted_into_the_unit_of_the_training_text():
    encoder = TableEncoder(scale=None).fit({"takes": ["90 min", "30 min"]})
    assert encoder.transform({"takes": [timedelta(hours=2)]}).item() == pytest.approx(120)


def test_a_duration_is_the_same_as_text_and_as_a_timedelta():
    encoder = TableEncoder(scale=None).fit({"takes": ["2h 50m", "19h"]})
    for cell in "36h", timedelta(hours=36), "1.5":
        assert encoder.transform({"takes": [cell]}).item() == 1.5


@pytest.mark.parametrize(
    ("settings", "cells", "query"),
    [
        (None, ["00:10", "12:00", "22:00"], "23:50"),
        (None, ["00:10", "12:00", "22:00"], time(23, 50)),
        ({"kind": "cyclic", "period": 360}, [5, 180, 330], -5),
        ({"kind": "cyclic", "period": 12}, [1, 6, 10], "December"),
        ("cyclic", ["Jan", "Jun", "Oct"], 12),
        ("cyclic", ["Mon", "Wed", "Fri"], "Sunday"),
        ("cyclic", ["N", "S", "W"], "NNW"),
    ],
)
def test_the_end_of_a_cycle_is_near_its_start(settings, cells, query, tmp_path):
    columns = settings and {"x": settings}
    KNNRegressor(1, columns=columns).fit({"x": cells}, [1, 2, 3]).save(tmp_path / "model")
    assert nearkin.load(tmp_path / "model").predict({"x": [query]}) == [1]


def test_plain_numbers_need_a_period_unless_the_name_implies_one():
    assert TableEncoder({"month": "cyclic"}).fit({"month": [1, 5]}).field("month").parameters == {
        "period": 12
    }
    with pytest.raises(ValueError, match=r"'x' is cyclic.*period"):
        TableEncoder({"x": "cyclic"}).fit({"x": [1, 5]})


@pytest.mark.parametrize("columns", [None, {"leaves": "cyclic", "takes": "duration"}])
def test_parts_of_a_table_give_the_encoder_of_the_whole(columns):
    table = pl.DataFrame(
        {"leaves": [None, "23:50", "9:00", "4:30"], "takes": ["1h 5m", None, "3h", "2h 2m"]}
    )
    encoder = TableEncoder(columns)
    encoder.fit_summary(Summary.merge([encoder.summarise(table[:1]), encoder.summarise(table[1:])]))
    np.testing.assert_allclose(encoder.transform(table), TableEncoder(columns).fit_transform(table))


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize(
    ("cells", "settings", "filled"),
    [
        (["23:40", "00:30", "12:00", "-"], None, "00:05"),
        ([time(23, 40), time(0, 30), time(12), None], None, time(0, 5)),
        (["2h 50m", "3h 10m", "19h", None], None, "3h 0m"),
        ([350.0, 30.0, 180.0, None], {"kind": "cyclic", "period": 360}, 10),
        (["Nov", "Mar", "Jan", None], "cyclic", "Jan"),
    ],
)
def test_the_imputer_averages_around_the_circle(cells, settings, filled):
    table = pl.DataFrame({"x": [0, 2, 50, 1], "gap": cells})
    result = KNNImputer(2, columns=settings and {"gap": settings}).fit_transform(table)
    assert result["gap"].to_list() == [*cells[:-1], filled]
