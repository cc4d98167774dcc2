"""The reasons of a risk list say why each case stands where it does."""

import numpy as np

from nearkin.core.head import Reasons
from nearkin.explain.reasons import reasons_in_words
from nearkin.table import Table


def words(amounts, similar_cases, is_probability=True):
    reasons = Reasons(
        np.array([0.2]), np.array([amounts]), np.array([similar_cases]), ("a", "b", "c"), [0]
    )
    cases = Table.of({"a": [1], "b": [2], "c": [3]})
    return [one for [one] in reasons_in_words(reasons, cases, is_probability, 3, {})]


def test_a_risk_that_the_neighbours_raise_says_so():
    assert words([-0.02, -0.03, 0.0001], 0.2) == [
        "Similar cases, +20.0 points",
        "b: 2, -3.0 points",
        "a: 1, -2.0 points",
    ]


def test_a_low_risk_begins_with_what_lowers_it():
    assert words([0.1, -0.08, -0.09], 0.0) == [
        "c: 3, -9.0 points",
        "b: 2, -8.0 points",
        "a: 1, +10.0 points",
    ]


def test_a_case_without_an_answer_has_no_reasons():
    assert words([np.nan] * 3, np.nan) == [None] * 3


def test_a_values_reasons_go_by_size():
    assert [one[0] for one in words([10, -8, -9], 20, is_probability=False)] == ["a", "c", "b"]
