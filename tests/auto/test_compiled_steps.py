"""The compiled steps of an Auto fit, against NumPy."""

import numpy as np
import pytest

from nearkin._utils.lapack import cholesky_in_place, invert_lower_in_place
from nearkin.auto.basis import SplineBasis, interpolate
from nearkin.auto.folds import shuffle
from nearkin.auto.piecewise import piecewise_linear
from nearkin.core.one_per_entity import row_digests
from nearkin.distances import Points


@pytest.mark.parametrize("n_knots", [1, 2, 3, 8, 49])
def test_piecewise_linear_agrees_with_numpy_interp(n_knots):
    rng = np.random.default_rng(n_knots)
    knots, heights = np.sort(rng.normal(size=n_knots)), rng.normal(size=n_knots)
    values = np.r_[2 * rng.normal(size=700), knots]
    level = np.interp(values, knots, heights)
    np.testing.assert_allclose(piecewise_linear(values, knots, heights), level, atol=1e-13)
    past = values - values.clip(knots[0], knots[-1])
    sloped = piecewise_linear(values, knots, heights, slope=3)
    np.testing.assert_allclose(sloped, level + 3 * past, atol=1e-13)


def test_piecewise_linear_of_values_that_are_not_finite():
    values, line = np.array([np.nan, np.inf, -np.inf]), np.arange(3.0)
    assert piecewise_linear(values, line, line, missing=7).tolist() == [7, 7, 7]
    np.testing.assert_array_equal(piecewise_linear(values, line, line, slope=1), values)


def test_the_design_matrix_evaluates_curves_as_interpolation_does():
    rng = np.random.default_rng(0)
    numbers = np.where(rng.random((300, 3)) < 0.1, np.nan, rng.normal(size=(300, 3)))
    points = Points.of(numbers, rng.integers(-1, 4, (300, 2)).astype(np.int32))
    basis = SplineBasis.fit(points, [4, 4], 30)
    positions, curves = basis.positions(points), rng.normal(size=(len(basis.column_of), 2))
    expected = interpolate(curves, positions).sum(1)
    np.testing.assert_allclose(basis.design_matrix(positions) @ curves, expected, atol=1e-12)


@pytest.mark.parametrize("size", [0, 1, 70])
def test_the_inverse_of_a_cholesky_factor_agrees_with_numpy(size):
    half = np.random.default_rng(0).normal(size=(size, size))
    matrix = half @ half.T + np.eye(size)
    found = np.asfortranarray(np.tril(matrix))
    cholesky_in_place(found)
    invert_lower_in_place(found)
    np.testing.assert_allclose(found, np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-10)


def test_lapack_refuses_what_it_cannot_factor():
    with pytest.raises(np.linalg.LinAlgError, match="row 1 of 2"):
        cholesky_in_place(np.asfortranarray(-np.eye(2)))
    with pytest.raises(ValueError, match="Fortran order"):
        cholesky_in_place(np.ones((2, 2)))


def test_shuffling_breaks_ties_as_a_stable_sort_does():
    rng = np.random.default_rng(0)
    points, targets = Points.of(rng.integers(0, 6, (500, 2)) + 0.5), rng.integers(0, 6, 500) + 0.0
    stable = np.lexsort((targets, row_digests(points, targets)))
    found = shuffle(points, targets, np.random.default_rng(1))
    np.testing.assert_array_equal(found, np.random.default_rng(1).permutation(stable))
