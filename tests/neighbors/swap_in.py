"""A pytest plugin for `make compatibility`: scikit-learn's installed tests meet nearkin's classes.

A test that is known to fail is marked with its reason, so that any other failure fails the run.
"""

import pytest

_ORDER = "expects unsorted radius results in row order; nearkin's are nearest first"
_INDEX = "expects scikit-learn's own choice of tree; nearkin chooses its own index"
_ANSWERED = "expects an error from a tree; nearkin's index gives the answer"
_MATRIX = "passes a Mahalanobis matrix that is not positive semi-definite, which nearkin refuses"
KNOWN_FAILURES = {
    "test_k_and_radius_neighbors_duplicates": _ORDER,
    "test_k_and_radius_neighbors_train_is_not_query": _ORDER,
    "test_auto_algorithm": _INDEX,
    "test_neighbors_minkowski_semimetric_algo_error": _ANSWERED,
    "test_predict_sparse_ball_kd_tree": _ANSWERED,
    "test_neighbors_metrics": _ANSWERED,
    "test_kneighbors_brute_backend": _MATRIX,
    "test_radius_neighbors_brute_backend": _MATRIX,
    "test_neighbors_minkowski_semimetric_algo_warn": _INDEX,
    "test_neighbors_validate_parameters": "haversine on three columns is refused in fit, not later",
    "test_KNeighborsClassifier_raise_on_all_zero_weights": "the same error, in other words",
}


def pytest_configure(config):
    import sklearn.neighbors

    import nearkin.neighbors

    for name in nearkin.neighbors.__all__:
        setattr(sklearn.neighbors, name, getattr(nearkin.neighbors, name))


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := KNOWN_FAILURES.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=False))
