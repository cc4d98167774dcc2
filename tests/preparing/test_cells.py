"""What comes back from the imputer is the user's own kind of table."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from nearkin import KNNImputer
from nearkin.table import Table

X = [0.0, 0.0, 9.0, 0.0]  # the last row's donors are the first two
IMPUTER = KNNImputer(2)


def days(*numbers, kind=dt.date):
    return [kind(2024, 1, number) for number in numbers]


def hours(*numbers):
    return [dt.timedelta(hours=number) for number in numbers]


MOMENTS = [dt.datetime(2024, 1, 1, hour) for hour in (1, 4, 20)] + [dt.datetime(2024, 1, 1, 2, 30)]
TIMES = [dt.time(1), dt.time(2), dt.time(9, 5), dt.time(1, 30)]
MONEY = [Decimal(text) for text in ("1.10", "1.20", "9.00", "1.15")]
WORDS, FLAGS = ["b", "b", "a", "b"], [True, True, False, True]


@pytest.mark.parametrize(
    "whole",
    [
        *(pd.Series([1.5, 2, 9, 1.75], dtype=t) for t in ("float32", "Float64", object)),
        *(pd.Series([1, 3, 9, 2], dtype=t) for t in ("Int8", "UInt64", "int32[pyarrow]", object)),
        *(pd.Series(WORDS, dtype=t) for t in (object, "string", "category", None)),
        *(pd.Series(FLAGS, dtype=t) for t in ("boolean", object)),
        pd.Series(WORDS, dtype=pd.CategoricalDtype(["c", "b", "a"], ordered=True)),
        pd.Series([7, 7, 1, 7], dtype="category"),
        pd.Series(pd.cut([1, 1, 9, 1], 2)),
        pd.Series(MOMENTS, dtype="datetime64[s]"),
        pd.Series(MOMENTS).dt.tz_localize("Asia/Tokyo"),
        pd.Series(days(1, 3, 9, 2)),
        pd.Series(days(1, 3, 9, 2), dtype="date32[pyarrow]"),
        pd.Series(hours(1, 2, 9, 1.5)),
        pd.Series(TIMES),
        pd.Series(MONEY),
        pd.Series(["1,5", "2,5", "9,25", "2"]),
        pd.Series(["2024-01-01", "2024-01-03", "2024-01-09", "2024-01-02"]),
    ],
    ids=lambda series: f"{series.dtype}-{series[0]}",
)
def test_pandas_keeps_its_dtype_and_index(whole):
    expected = pd.DataFrame({"x": X, "v": whole}).set_axis(list("qqzy"))
    given = expected.copy()
    given.iloc[3, 1] = None
    before = given.copy()
    filled = IMPUTER.fit_transform(given)
    pd.testing.assert_frame_equal(filled, expected)
    assert type(filled.iloc[3, 1]) is type(expected.iloc[3, 1])
    filled.iloc[0, 0] = 5
    pd.testing.assert_frame_equal(given, before)


@pytest.mark.parametrize("dtype", ["float16", "float32", "Float32", "Sparse[float32]"])
def test_a_mean_is_rounded_to_a_short_float(dtype):
    values = pd.Series([1.5, 2, 2, np.nan]).astype(dtype)
    filled = KNNImputer(3).fit_transform(pd.DataFrame({"x": X, "v": values}))["v"]
    assert filled.dtype == values.dtype
    assert filled[3] == pytest.approx(5.5 / 3, rel=1e-3)


SERIES = [
    pl.Series([1.5, 2, 9, 1.75], dtype=pl.Float32),
    pl.Series([1, 3, 9, 2], dtype=pl.UInt8),
    *(pl.Series(WORDS, dtype=t) for t in (pl.String, pl.Categorical, pl.Enum(["c", "b", "a"]))),
    *map(pl.Series, (FLAGS, days(1, 3, 9, 2), hours(1, 2, 9, 1.5), TIMES, MONEY)),
    pl.Series(MOMENTS).dt.cast_time_unit("ms").dt.replace_time_zone("Asia/Tokyo"),
]


@pytest.mark.parametrize("whole", SERIES, ids=lambda series: str(series.dtype))
def test_polars_and_arrow_keep_their_types(whole):
    expected = pl.DataFrame({"x": X, "v": whole})
    given = expected.with_columns(pl.when(pl.int_range(4) < 3).then("v"))
    assert_frame_equal(IMPUTER.fit_transform(given), expected)
    filled = IMPUTER.fit_transform(given.to_arrow())
    assert filled.schema == given.to_arrow().schema
    assert filled.to_pydict() == expected.to_arrow().to_pydict()


@pytest.mark.parametrize("gap", [None, np.nan])
def test_one_new_row_whose_gaps_have_no_type(frame, gap):
    train = {"x": X[:3], "n": [1.5, 2, 9], "word": WORDS[:3], "flag": FLAGS[:3], "d": days(1, 3, 9)}
    case = {"extra": ["kept"]} | {name: [gap] for name in reversed(train)} | {"x": [0.0]}
    filled = Table.of(KNNImputer(2).fit(frame(train)).transform(frame(case))).to_dict()
    assert list(filled) == list(case)
    assert [value for [value] in filled.values()] == ["kept", *days(2), True, "b", 1.75, 0]


def test_a_level_that_the_new_tables_categories_lack():
    imputer = KNNImputer(2).fit({"x": X[:3], "v": WORDS[:3]})
    case = {"x": [9.0, 0.0], "v": ["a", None]}
    cases = (
        pd.DataFrame(case).astype({"v": "category"}),
        pl.DataFrame(case).cast({"v": pl.Enum(["a"])}),
        pa.table(case | {"v": pa.array(case["v"]).dictionary_encode()}),
    )
    for given in cases:
        assert Table.of(imputer.transform(given))["v"].display() == ["a", "b"]


def test_polars_nan_and_gap_words_are_gaps():
    given = pl.DataFrame({"x": X, "n": [1.0, 2.5, 9.0, np.nan], "word": ["b", "b", "a", "NA"]})
    assert IMPUTER.fit_transform(given).row(3) == (0, 1.75, "b")


def test_plain_containers():
    rows = [[0, "b", 1], [0, "b", 3], [9, "a", 9], [0, None, None]]
    assert IMPUTER.fit_transform(rows)[3].tolist() == [0, "b", 2]
    assert rows[3] == [0, None, None]
    records = [dict(zip("xvn", row, strict=True)) for row in rows]
    assert IMPUTER.fit_transform(records)[3] == {"x": 0, "v": "b", "n": 2}
    assert IMPUTER.transform({"x": 0, "v": None, "n": None}) == {"x": 0, "v": "b", "n": 2}
    numbers = np.array([[0, 1], [0, 3], [9, 9], [0, np.nan]], np.float32)
    for given in numbers, np.ma.masked_invalid(numbers), numbers.tolist():
        assert IMPUTER.fit_transform(given)[3].tolist() == [0, 2]
    assert IMPUTER.fit_transform(numbers).dtype == np.float32
    assert np.isnan(numbers[3, 1])


def test_set_output_never_mislabels_reordered_columns():
    train = pd.DataFrame({"x": X, "v": [1.5, 2, 9, None]})
    imputer = KNNImputer(2).set_output(transform="pandas").fit(train)
    filled = imputer.transform(train[["v", "x"]].assign(extra=1))
    assert filled.iloc[3].to_dict() == {"x": 0, "v": 1.75}
