"""``nearkin update``."""

from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from nearkin import load

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("model", ["auto.nk", "plain.nk"])
def test_rows_come_and_go(run, homes, model):
    result = run(f"update {model} --add new.csv --remove 0007,0011 --remove 0100")
    assert "Added 30 rows and removed 3 rows. The model has 147 rows." in result.out
    assert ("refit is due" in result.err) == (model == "auto.nk")
    updated, expected = load(model), homes.filter(~pl.col("id").is_in(["0007", "0011", "0100"]))
    assert updated.training_set_.table["id"].display() == expected["id"].to_list()
    assert_allclose(updated.aggregator_.y[:, 0], expected["price"])
    assert b"secret" not in Path(model).read_bytes()
    assert len(run(f"predict {model} new.csv").table) == 30


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--add new.csv --remove 0007 --remove 9999", 1, "No training row has the 'id' '9999'"),
        ("--add new.csv --add sales.csv", 1, "already has 120 rows of 'sales.csv'"),
        ("--remove 0007 --by town", 1, "not an identifier"),
        ("", 2, "--add or --remove"),
    ],
)
def test_an_error_leaves_the_file_as_it_was(run, options, status, message):
    before = Path("plain.nk").read_bytes()
    assert message in " ".join(run(f"update plain.nk {options}", status).err.split())
    assert Path("plain.nk").read_bytes() == before


def test_a_row_is_replaced_in_one_step(run, homes):
    homes[7].with_columns(price=1).write_csv("fixed.csv")
    run("update plain.nk --remove 0007 --add fixed.csv -o other.nk")
    assert load("other.nk").aggregator_.y[-1, 0] == 1
    assert load("other.nk").n_samples_fit_ == load("plain.nk").n_samples_fit_


def test_rows_without_an_identifier_go_by_their_number_in_the_file(run, homes):
    homes.head(120).select("area", "price").write_csv("bare.csv")
    run("fit bare.csv -t price -k 3 -o bare.nk")
    run("update bare.nk --remove 1 --add new.csv")
    run("update bare.nk --remove 121")
    assert "They were added again" in run("update bare.nk --add new.csv -o 2.nk").err
    assert_allclose(
        load("bare.nk").aggregator_.y[:, 0], [*homes["price"][1:120], *homes["price"][121:]]
    )
