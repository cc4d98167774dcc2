from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nearkin

pytestmark = pytest.mark.usefixtures("folder")

SURVEY = """id,region,age,pay,seen,note
007,north,20,1.50,2024-01-01,
008,north,22,2.5,2024-01-03,=1+1
009,south,21,9,2024-03-01,0.50
010,north,21,NA,,
"""


def test_impute_fills_only_the_gaps_and_audits_them(run):
    Path("survey.csv").write_text(SURVEY)
    result = run("impute survey.csv -k 2 --match region --ignore note --audit audit.csv")
    expected = SURVEY.replace("NA,", "2,2024-01-02").replace("=", "'=")
    assert result.out == expected
    assert "Filled 2 missing values in 2 columns." in result.err
    audit = pl.read_csv("audit.csv", infer_schema=False)
    lines = audit.select("row", "row_id", "column", "value", "donor_1", "donor_2_id").rows()
    assert lines == [
        ("4", "010", "pay", "2", "1", "008"),
        ("4", "010", "seen", "2024-01-02", "1", "008"),
    ]


def test_impute_from_other_donors_reports_its_fallback(run):
    Path("donors.csv").write_text("age,pay\n20,1\n60,9\n")
    result = run("impute - --donors donors.csv -k 1", stdin="name,pay,age\nAl,,58\nBo,,\n")
    assert result.out == "name,pay,age\nAl,9,58\nBo,5,40\n"
    assert "no usable donor" in result.err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("impute sales.csv --audit sales.csv", 1, "is an input"),
        ("impute sales.csv --before sold", 2, "only --match"),
        ("impute sales.csv --distance cosine", 1, "no rule for missing values"),
        ("features sales.csv -t prise", 1, "Did you mean 'price'"),
        ("features sales.csv sales.csv -t price", 1, "120 cases among the training rows"),
    ],
)
def test_refusals(run, line, status, message):
    assert message in run(line, status).err


def test_features_equal_the_librarys(run, homes):
    X, y = homes.head(120).select("town", "area"), homes["price"].head(120)
    maker, line = nearkin.KNNFeatures([2, 5]), "-t price -k 2,5 --use town,area"
    made = run(f"features sales.csv {line}").table
    assert made.columns[:7] == homes.columns
    np.testing.assert_allclose(made[:, 7:], maker.fit_transform(X, y))
    new = run(f"features sales.csv new.csv {line}").table
    np.testing.assert_allclose(new[:, 7:], maker.transform(homes.tail(30)))


def test_features_keep_unlabelled_rows_and_refuse_their_own_output(run, homes):
    homes.with_columns(pl.when(pl.int_range(150) > 9).then("dear")).write_csv("some.csv")
    run("features some.csv -t dear --ignore price --group owner -k 3 -o made.csv")
    made = pl.read_csv("made.csv")
    assert made["dear"].null_count() == 10
    assert (made["knn3_share_no"] + made["knn3_share_yes"]).to_list() == pytest.approx([1] * 150)
    assert "already has a column" in run("features made.csv -t dear -k 3", 1).err
