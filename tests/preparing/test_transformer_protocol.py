"""The two transformers as scikit-learn sees them."""

import pytest
from sklearn.utils import estimator_checks as checks

from nearkin import KNNFeatures, KNNImputer

pytestmark = pytest.mark.filterwarnings("ignore::nearkin._utils.errors.NearkinWarning")


def expected_failures(estimator):
    names = "check_transformer_general", "check_transformer_data_not_an_array"
    reason = "fit_transform is out of fold, so it differs from fit and then transform."
    return dict.fromkeys(names, reason) if isinstance(estimator, KNNFeatures) else {}


@checks.parametrize_with_checks(
    [KNNImputer(), KNNFeatures()], expected_failed_checks=expected_failures
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [KNNImputer, KNNFeatures])
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_get_feature_names_out_error,
    ],
)
def test_output_and_names(kind, check):
    check(kind.__name__, kind())
