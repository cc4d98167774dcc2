"""Columns that give the target away, alone or together."""

import numpy as np
import pytest

from nearkin.selection.leakage import find_giveaways
from nearkin.table import TableEncoder


def columns(n_rows=400):
    random = np.random.default_rng(0)
    return {name: random.uniform(50, 500, n_rows).round() for name in "abcdefg"}


def giveaways(table, y, name="price"):
    encoder = TableEncoder()
    return find_giveaways(encoder, encoder.fit_points(table), y, False, name)


@pytest.mark.parametrize("n_rows", [60, 2000])
@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        (lambda t: (t["a"] * t["c"]).round(-2), "ac"),
        (lambda t: (100 * t["b"] / t["a"]).round(1), "ab"),
        (lambda t: t["a"] + t["g"], "ag"),
        (lambda t: t["d"] - t["b"], "bd"),
        (lambda t: t["a"] + t["b"] - t["c"] + t["e"], "abce"),
        (lambda t: (t["a"] + t["b"] + t["f"]) / 3, "abf"),
        (lambda t: t["a"] * t["b"] / t["c"], "abc"),
        (lambda t: t["a"] / t["b"] ** 2, "ab"),
    ],
)
def test_the_columns_of_a_formula_are_named(formula, terms, n_rows):
    table = columns(n_rows)
    y = formula(table)
    y[::50] *= 3
    found = giveaways(table, y)
    assert (found.together, found.ignore) == ([list(terms)], list(terms))


def test_one_setting_covers_every_giveaway_and_keeps_the_area():
    table = columns()
    price = table["a"] * table["b"]
    table["area"], table["Price/SqFt"] = table.pop("a"), table.pop("b")
    table["Price/SqFt"][::3] = np.nan
    table["list price"] = price * np.random.default_rng(1).normal(1, 0.02, 400)
    found = giveaways(table, price)
    assert (found.alone, found.together) == (["list price"], [["area", "Price/SqFt"]])
    assert "columns={'list price': 'ignore', 'Price/SqFt': 'ignore'}" in found.notes[0]


def test_columns_that_only_predict_well_are_not_named():
    table, noise = columns(), np.random.default_rng(1).normal(size=400)
    table["constant"], table["rare"] = np.ones(400), (noise > 2) * 1.0
    for y in table["a"] + table["b"] + 20 * noise, 3 * table["a"] + 2 * table["b"], noise.round():
        assert giveaways(table, y).notes == ()
