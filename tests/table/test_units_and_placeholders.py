"""Numbers among placeholders, in ranges and with units, in frames and in files."""

import numpy as np
import polars as pl
import pytest

from nearkin import KNNImputer, KNNRegressor, NearkinWarning, TableEncoder
from nearkin.files.reading import read_table
from nearkin.table.parsing import read_dates, read_numbers

NAN = np.nan
TEN = list(range(11, 21))


def each(form):
    return [form.format(number) for number in TEN]


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        ([*each("{} hp"), "hp", "null hp"], [*TEN, NAN, NAN]),
        ([*each("{}"), "On request", "\N{EM DASH}"], [*TEN, NAN, NAN]),
        (["1", "2", "--"], [1, 2, NAN]),
        (["1", "2", "3", "4", "10 - 20", "5-6", "7 to 8"], [1, 2, 3, 4, 15, 5.5, 7.5]),
        (["$5", "$7", "$1,000\N{EN DASH}$2,000"], [5, 7, 1500]),
        (["5%", "7%", "10-20%"], [0.05, 0.07, 0.15]),
        (["0,000 kms", "1,20,000 kms", "15,000 km"], [0, 120_000, 15_000]),
        (["Rs. 1,00,00,000", "Rs. 50,000"], [1e7, 5e4]),
        (["8GB", "16gb", "512MB", "4GB", "1 TB"], [8, 16, 0.5, 4, 1024]),
        (["2kg", "3kg", "500 g", "10 lbs"], [2, 3, 0.5, 4.5359237]),
        (["2 m", "3 m", "50cm", "10 ft"], [2, 3, 0.5, 3.048]),
        (["90 sq. ft", "80 sqft", "1 Sq. Yards"], [90, 80, 9]),
        (["1 year", "2 years", "3 years", "6 months"], [1, 2, 3, 0.5]),
        (["50 Lakh", "7 Lakh", "1.2 Crore"], [50, 7, 120]),
        (["$950", "$1.5K", "$2M"], [950, 1500, 2e6]),
        (each("{}mAh"), TEN),
        (['13.3"', '15.6"'], [13.3, 15.6]),
        ([*each("{} mpg"), "9 mi/kg"], [*TEN, NAN]),
        ([*each("{}"), "34 Perch"], [*TEN, NAN]),
    ],
)
def test_numbers_are_read_in_the_commonest_unit(texts, numbers):
    np.testing.assert_allclose(read_numbers(texts, "x").values, numbers)


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
@pytest.mark.parametrize(
    "texts",
    [
        ["2", "4", "more"],
        ["1st", "2nd", "3rd", "4th"],
        each("{}A") + each("{}B"),
        ["0-9", "10-19", "20-29", "30"],
        [f"{home}-{away}" for home in range(9) for away in range(9)],
        ["2 BHK", "3 BHK", "4 Bedroom"],
        [*each("{}"), *"abcdefgh"],
    ],
)
def test_bands_codes_and_graded_words_stay_text(texts):
    assert read_numbers(texts, "x", counts=[9] * len(texts)) is None


@pytest.mark.parametrize("text", ["20141013T063000", "20141013 0630", "20141013T083000+0200"])
def test_compact_moments_are_dates(text):
    assert read_dates([text, "-"], "x").values[0] == np.datetime64("2014-10-13T06:30")


def test_eight_digits_are_dates_only_if_all_of_them_can_be():
    table = {"sold": [20141013, 20141231, 20150101], "price": [20141013, 20141232, 20150101]}
    encoder = TableEncoder().fit(table)
    assert [encoder.field(name).kind for name in table] == ["date", "number"]


def test_a_model_keeps_its_unit_and_its_placeholders_for_a_single_row():
    with pytest.warns(NearkinWarning, match=r"'ask' \(2 cells\)"):
        encoder = TableEncoder(scale=None).fit({"disk": [*each("{}GB"), "ask", "ask"]})
    assert encoder.transform({"disk": ["1TB"]}).item() == 1024
    assert np.isnan(encoder.transform({"disk": ["ask"]}).item())
    with pytest.warns(NearkinWarning, match="another unit"):
        assert np.isnan(encoder.transform({"disk": ["3 kg"]}).item())
    with pytest.raises(ValueError, match="'big'"):
        encoder.transform({"disk": ["big"]})


def test_a_target_is_read_as_any_column_is():
    model = KNNRegressor(1).fit([[0], [1]], ["$1,200", "$80.50"])
    assert model.predict([[0], [1]]).tolist() == [1200, 80.5]
    with pytest.raises(ValueError, match=r"row 1 \(counting from 0\) holds 'On request'"):
        model.fit([[0], [1]], ["$1,200", "On request"])


@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
def test_the_imputer_writes_in_the_columns_unit_and_copies_the_rest():
    disks = ["1TB", "2TB", "8GB", "8GB", "8GB", "-"]
    table = pl.DataFrame({"x": [0, 9, 20, 30, 40, 1], "disk": disks})
    assert KNNImputer(1).fit_transform(table)["disk"].to_list() == [*disks[:-1], "1024GB"]


@pytest.mark.parametrize(
    "text",
    [
        "  1.5   20  red\n 12.5    3  blue\n  7.25  41  red\n",
        "1.5 20 red \r\n12.5 3 blue \r\n7.25 41 red \r\n",
        "'1.5','20','red'\n'12.5','3','blue'\n'7.25','41','red'\n",
        "1.5 20 'red'\n12.5 3 'blue'\n7.25 41 'red'\n",
    ],
)
@pytest.mark.filterwarnings("ignore::nearkin.NearkinWarning")
def test_spaces_and_single_quotes_give_the_same_table(tmp_path, text):
    (path := tmp_path / "table.data").write_bytes(text.encode())
    assert read_table(path).rows() == [(1.5, 20, "red"), (12.5, 3, "blue"), (7.25, 41, "red")]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a,b\n1,'x, \"y\"'\n2,'it''s'\n", [(1, 'x, "y"'), (2, "it's")]),
        ("a,b\n1,'tis\n2,'so'\n3,boys'\n", [(1, "'tis"), (2, "'so'"), (3, "boys'")]),
        ("net weight\n12 kg\n13 kg\n", [(12,), (13,)]),
        ("full name\nAda King\nBo Li\n", [("Ada King",), ("Bo Li",)]),
    ],
)
def test_spaces_and_apostrophes_inside_cells_stay(tmp_path, text, rows):
    (path := tmp_path / "table.csv").write_text(text)
    assert read_table(path).rows() == rows
