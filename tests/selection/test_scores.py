import numpy as np
import pytest
from sklearn import metrics

from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.metrics import CandidateOutputs, class_scores, roc_area, value_scores
from nearkin.selection.scorers import ScoreAccumulator, _score_precomputed, as_scorer


def votes(classes, weighted, seed=0):
    random = np.random.default_rng(seed)
    outputs = random.multinomial(4, np.full(classes, 1 / classes), (3, 80)) / 4  # many ties
    actual = random.integers(classes, size=80)
    weights = random.uniform(0, 2, 80) if weighted else np.ones(80)
    predicted_codes = outputs.argmax(2)
    predicted_codes[0] = 0  # a class that is never predicted
    data = LabelledData(None, actual, np.arange(classes), weights=weights)
    return data, CandidateOutputs(actual, outputs, predicted_codes, weights)


def in_blocks(score, answers):
    accumulator = ScoreAccumulator({"score": score}, len(answers.outputs))
    for block in np.array_split(np.arange(len(answers.actual)), 3):
        accumulator.add(answers.take(block))
    return accumulator.scores()[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores_equal_scikit_learns(classes, weighted):
    if classes > 2:
        pytest.importorskip("sklearn", "1.7", "its Brier score takes two classes only")
    data, answers = votes(classes, weighted)
    for name, score in class_scores(classes, 1).items():
        expected = _score_precomputed(as_scorer(name), data, answers)
        np.testing.assert_allclose(in_blocks(score, answers), expected, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("outputs", [1, 3])
def test_value_scores_equal_scikit_learns(outputs, offset):
    random = np.random.default_rng(1)
    actual, weights = offset + random.normal(size=(50, outputs)), random.uniform(0, 2, 50)
    predicted = actual + random.normal(size=(3, 50, outputs))
    answers = CandidateOutputs(actual, predicted, np.empty((3, 0), int), weights)
    data = LabelledData(None, actual, flat=False, weights=weights)
    for name, score in value_scores(actual.mean(0)).items():
        expected = _score_precomputed(as_scorer(name), data, answers)
        np.testing.assert_allclose(in_blocks(score, answers), expected, rtol=1e-9, err_msg=name)


def test_r2_of_a_constant_target_equals_scikit_learns():
    actual, predicted = np.full((5, 1), 0.3), np.stack([np.full((5, 1), 0.3), np.zeros((5, 1))])
    answers = CandidateOutputs(actual, predicted, np.empty((2, 0), int), np.ones(5))
    expected = [metrics.r2_score(actual, one) for one in predicted]
    assert value_scores(np.array([7.1]))["r2"](answers).tolist() == expected


def test_roc_area_counts_pairs_and_is_undefined_for_one_class():
    scores, own = np.array([[0.1, 0.4, 0.4, 0.8]]), np.array([0.0, 0, 1, 1])
    assert roc_area(scores, own, 1 - own) == 3.5 / 4
    assert np.isnan(roc_area(scores, np.ones(4), np.zeros(4)))
