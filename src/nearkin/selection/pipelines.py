"""Look inside scikit-learn's and imbalanced-learn's pipelines, and inside fitted searches."""

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from nearkin._utils.typing import TableLike


def first_step(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator at the start of a pipeline, or the estimator itself."""
    return estimator[0] if isinstance(estimator, Pipeline) else estimator


def last_step(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator at the end of a pipeline, or the estimator itself."""
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def prefix(estimator: BaseEstimator) -> str:
    """Return what stands before the names of the last step's parameters."""
    return f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""


def layers(model: BaseEstimator) -> list[BaseEstimator]:
    """Return a fitted model, then each model inside it, down to the one that predicts."""
    inner = getattr(model, "best_estimator_", last_step(model))
    return [model] if inner is model else [model, *layers(inner)]


def transformed(estimator: BaseEstimator, queries: TableLike) -> TableLike:
    """Pass queries through any steps before the last. Samplers act only in ``fit``."""
    for step in _earlier_steps(estimator):
        if not hasattr(step, "fit_resample"):
            queries = step.transform(queries)
    return queries


def resamples(estimator: BaseEstimator) -> bool:
    """Say whether a pipeline has one of imbalanced-learn's samplers."""
    return any(hasattr(step, "fit_resample") for step in _earlier_steps(estimator))


def has_supervised_step(estimator: BaseEstimator) -> bool:
    """Say whether a step before the last, or a part of such a step, learns from the targets."""
    steps = [step for step in _earlier_steps(estimator) if isinstance(step, BaseEstimator)]
    parts = [part for step in steps for part in (step, *step.get_params().values())]
    return any(
        # The tags of `SelectKBest` do not require targets, since a score function need not.
        hasattr(part, "score_func") or get_tags(part).target_tags.required
        for part in parts
        if isinstance(part, BaseEstimator)
    )


def _earlier_steps(estimator: BaseEstimator) -> list[BaseEstimator]:
    steps = estimator.steps[:-1] if isinstance(estimator, Pipeline) else []
    return [step for _, step in steps if step not in (None, "passthrough")]
