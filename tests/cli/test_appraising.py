"""Pricing homes that are not sold yet, from earlier sales of other parcels."""

import pytest

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def parcels(run, homes, folder):
    sales = homes.select("town", "area", "sold", "price", parcel="owner")
    sales.write_csv("sold.csv")
    sales.head(3).drop("sold", "price").write_csv("unsold.csv")
    run("fit sold.csv -t price -k 3 --before sold --exclude-same parcel -o m.nk")


def test_undated_cases_are_pointed_to_as_of(run, parcels):
    assert "lacks 'sold'. To date cases" in run("predict m.nk unsold.csv", 1).err


def test_the_column_that_must_differ_labels_cases_that_have_no_identifier(run, parcels):
    table = run("predict m.nk unsold.csv --as-of 2025-01-01 --id secret1").table
    assert table["parcel"].to_list() == ["secret1"]


def test_a_typed_case_is_told_what_the_constraints_need(run, parcels):
    typed = "m.nk --as-of 2025-01-01 --set area=90"
    assert "need a value for parcel, which is missing in 1 row" in run(f"predict {typed}").err
    assert "need the case's parcel" in run(f"explain {typed}").out
    assert run(f"predict {typed} --set parcel=new").table["prediction"][0] > 0


def test_the_default_model_shows_that_it_learns_each_treatment(run):
    learned = run("fit sales.csv -t price --use area,town").out
    assert ["area", "number", "learned"] in [line.split() for line in learned.splitlines()]
    assert "z-score" not in learned
    assert "z-score" in run("fit sales.csv -t price --use area,town -k 3").out


def test_one_row_is_too_few(run):
    assert "only one row" in run("fit - -t y", 1, stdin="x,y\n1,2\n").err


@pytest.mark.parametrize("rule", ["", "--exclude-same id"])
def test_a_sale_whose_number_lost_its_zeros_is_not_its_own_comparable(run, homes, rule):
    run(f"fit sales.csv -t price --use id,area -k 1 -o m.nk {rule}")
    sale = homes.row(12, named=True)
    told = run("predict m.nk -", stdin=f"id,area\n0012,{sale['area']}\n12,{sale['area']}\n").table
    assert told["prediction"][0] == told["prediction"][1] != sale["price"]


def test_infinite_intervals_are_explained(run):
    assert "intervals are infinite" in run("predict auto.nk new.csv --coverage 0.999").err
    assert "infinite" not in run("predict auto.nk new.csv").err
