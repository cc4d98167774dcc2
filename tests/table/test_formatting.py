"""A value is written as the column that it joins spells its own."""

import pandas as pd
import polars as pl
import pytest

from nearkin import KNNImputer, NearkinWarning
from nearkin.table.formatting import spelled_dates, spelled_numbers
from nearkin.table.parsing import read_dates, read_numbers


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "22", "-0.125"],
        ["1.50", "0.00", "-12.25"],
        ["$1,200.50", "($3.00)", "$1,234,567.00"],
        ["1.234,5 €", "-12,25 €", "7 €"],
        ["1\xa0234,5", "12\xa0345\xa0678"],
        ["1'234.5", "12"],
        ["1,20,000.5 kms", "12,34,56,789 kms", "900 kms"],
        ["7%", "12.5%", "-0.35%"],
        ["+3", "-4", "+12"],
        ["12-", "5"],
        ["80 m²", "95.5 m²"],
    ],
    ids=lambda cells: ascii(cells[0]),
)
def test_numbers_are_written_as_they_were_read(cells):
    values, mark, *_ = read_numbers(cells, "v")
    assert spelled_numbers(values, cells, mark) == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["13/03/30", "01/12/99"],
        ["3/14/2025", "12/1/2024"],
        ["04.03.2025", "31.12.2024"],
        ["2025-03-04T05:06:07Z", "2024-12-31T23:00:00Z"],
        ["2025-03-04 05:06:07.250", "2024-12-31 23:00:00.000"],
        ["4 Mar 2025", "21 May 2024"],
        ["04-MAR-25", "21-DEC-24"],
        ["Tuesday, March 4th, 2025", "Wednesday, May 1st, 2024"],
        ["3/14/2025 1:05 PM", "3/4/2025 12:30 AM"],
        ["2025-03", "2024-11"],
        ["20250304", "20241231"],
    ],
    ids=lambda cells: cells[0],
)
def test_dates_are_written_as_they_were_read(cells):
    values, order, *_ = read_dates(cells, "v", required=True)
    assert spelled_dates(values.tolist(), cells, order) == cells


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_keeps_namibia_and_its_spellings(frame):
    given = {
        "country": ["NA", "ZA", "BW", None],
        "size": ["50 kg", "60 kg", "70 kg", "?"],
        "born": ["13/03/30", "14/03/31", "15/03/32", None],
        "x": [1, 5, 9, 1],
    }
    with pytest.warns(NearkinWarning, match=r"Taken as missing, and filled: '\?'\."):
        filled = KNNImputer(1).fit_transform(frame(given))
    for name, cells in given.items():
        assert list(filled[name]) == [*cells[:3], cells[0]]
