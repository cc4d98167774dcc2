from datetime import date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearkin._utils.errors import NearkinWarning
from nearkin.table.parsing import (
    AmbiguousSpellingError,
    comparison_key,
    is_missing_word,
    read_dates,
    read_numbers,
)


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1", " 2.5 ", "-3e2", "1.234", "1.5E+03", ".5"], [1, 2.5, -300, 1.234, 1500, 0.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["12,5", "1,234", "1,5e3"], [12.5, 1.234, 1500]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1\xa0234,5", "2\u202f000"], [1234.5, 2000]),
        (["1'234.5"], [1234.5]),
        (["$215,000", "950", "-$5", "$-6", "($7)", "$(8)"], [215000, 950, -5, -6, -7, -8]),
        (["12,50 €", "EUR 0"], [12.5, 0]),
        (["12.5%", "7 %", "0"], [0.125, 0.07, 0]),
        (["\u22125", "5-", "(5)", "\uff11\uff12"], [-5, -5, -5, 12]),
        (["₱1,200.50", "₱3"], [1200.5, 3]),
        (["kr 1 200,50", "kr. 3", "4 kr", "5"], [1200.5, 3, 4, 5]),
        (["5 m²", "70m²"], [5, 70]),
        (["12 kg", "13.5kg"], [12, 13.5]),
        (["1", "NA", "?", "", "#DIV/0!", "."], [1, *[np.nan] * 5]),
        (["1", "-Inf"], [1, -np.inf]),
    ],
)
def test_numbers_read_as_their_writer_meant(texts, numbers):
    np.testing.assert_array_equal(read_numbers(texts, "x").values, numbers)


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from([",.", ".,", " ,"]))
def test_grouped_cents_equal_the_plain_spelling(cents, marks):
    texts = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert read_numbers(texts, "x").values.tolist() == [cent / 100 for cent in cents]


@pytest.mark.parametrize(
    "texts",
    [
        ["red", "green", "None"],
        ["1Fam", "2fmCon", "1Story"],
        ["02134", "10001"],
        ["12345678901234567890"],
        ["10-19", "20-29"],
        ["1.2.3", "1.2.10"],
        ["10.0.0.1"],
        ["10²", "10³"],
        ["May", "June"],
        ["NA", ""],
        [],
    ],
)
def test_other_text_is_neither_numbers_nor_dates(texts):
    assert read_numbers(texts, "x") is None
    assert read_dates(texts, "x") is None


def test_an_open_spelling_names_its_option_and_obeys_it():
    with pytest.raises(AmbiguousSpellingError, match=r"'price'.*'1,234'.*decimal="):
        read_numbers(["1,234", "17"], "price")
    assert read_numbers(["1,234"], "x", decimal=".").values == [1234]
    assert read_numbers(["1,234"], "x", decimal=",").values == [1.234]
    with pytest.raises(AmbiguousSpellingError, match=r"'sold'.*'03/04/2025'.*date_order="):
        read_dates(["03/04/2025"], "sold")
    assert read_dates(["03/04/2025"], "x", date_order="mdy").values == np.datetime64("2025-03-04")


def test_what_the_values_prove_beats_a_remembered_style():
    assert read_numbers(["2.5"], "x", decimal=",").values == [2.5]
    assert read_dates(["25/04/2025"], "x", date_order="mdy").style == "dmy"


@pytest.mark.parametrize("texts", [["1.5", "2,5"], ["$1", "€2"], ["25%", "30"], ["1kg", "2km"]])
def test_mixed_number_spellings_are_refused(texts):
    with pytest.raises(ValueError, match="mixes"):
        read_numbers(texts, "x")


def test_mixed_date_orders_are_refused():
    with pytest.raises(ValueError, match="mixes day first and month first"):
        read_dates(["25/04/2025", "04/25/2025"], "x")


def test_a_stray_word_never_makes_a_category_silently():
    with pytest.raises(ValueError, match=r"'age'.*'1O1'.*columns="):
        read_numbers([*map(str, range(20)), "1O1"], "age")
    with pytest.raises(ValueError, match="'0/1'"):
        read_numbers(["0", "1", "0/1"], "flag", counts=[50, 50, 1])
    with pytest.warns(NearkinWarning, match=r"'3\+'.*read as text"):
        assert read_numbers(["0", "1", "2", "3+"], "children", counts=[9, 9, 9, 9]) is None
    with pytest.raises(ValueError, match="'2025-02-30'"):
        read_dates([f"2025-02-{day}" for day in range(10, 31) if day != 29], "sold")


def test_required_numbers_take_codes_and_gaps_but_no_word():
    assert read_numbers(["007"], "x", required=True).values == [7]
    assert np.isnan(read_numbers(["NA"], "x", required=True).values).all()
    with pytest.raises(ValueError, match="'ten'"):
        read_numbers(["ten"], "x", required=True)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%y", "%d%b%Y",
     "%B %d, %Y", "%A, %d %B %Y"],
)  # fmt: skip
@given(st.lists(st.dates(date(1970, 1, 1), date(2060, 1, 1))))
def test_date_spellings_equal_the_dates(form, days):
    days = [*days, date(2024, 1, 31)]
    read = read_dates([day.strftime(form) for day in days], "x")
    assert read.values.astype("datetime64[D]").tolist() == days


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2024-03-04T10:20:30.5", datetime(2024, 3, 4, 10, 20, 30, 500000)),
        ("2024-03-04 10:20+02:00", datetime(2024, 3, 4, 8, 20)),
        ("3/25/2024 12:05 AM", datetime(2024, 3, 25, 0, 5)),
        ("03.04.2024", datetime(2024, 4, 3)),
        ("Sept 2024", datetime(2024, 9, 1)),
        ("2024-03", datetime(2024, 3, 1)),
        ("20240304", datetime(2024, 3, 4)),
        ("45355", datetime(2024, 3, 4)),
        ("2024", datetime(2024, 1, 1)),
    ],
)
def test_times_and_short_forms(text, moment):
    assert read_dates([text, "NA"], "x", required=True).values.tolist() == [moment, None]


@given(st.lists(st.text("0123456789.,-/ $%eE():TJan", max_size=12), max_size=4), st.booleans())
@pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")
def test_any_text_is_read_or_refused_by_name(texts, required):
    for read in (read_numbers, read_dates):
        try:
            reading = read(texts, "x", required=required)
        except ValueError as error:
            reading = str(error)
        assert reading is None or "Column 'x'" in str(reading) or len(reading.values) == len(texts)


def test_gap_words_and_level_keys():
    assert all(map(is_missing_word, ["", " ", "NA", "?", "#N/A"]))
    assert not any(map(is_missing_word, ["None", "Na", "-"]))
    assert comparison_key(" Ko\u0308ln ") == comparison_key("KÖLN")
