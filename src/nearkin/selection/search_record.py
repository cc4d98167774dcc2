"""What a finished search keeps, to predict its folds again when it is asked to."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from nearkin._utils.progress import ProgressCallback
from nearkin._utils.typing import Floats
from nearkin.core.grouping import Grouping
from nearkin.core.splitters import Fold
from nearkin.selection.candidates import configured
from nearkin.selection.cross_validation import mean_and_deviation
from nearkin.selection.curve import Curve, candidates_by_k
from nearkin.selection.labelled_data import LabelledData
from nearkin.selection.pipelines import prefix
from nearkin.selection.predictions import Predictions, predict_folds


@dataclass(frozen=True, eq=False)
class SearchRecord:
    """The rows, folds and scores of a search. With these, ``fit`` need keep no predictions.

    Attributes
    ----------
    splits : list of Fold
        The folds or, with ``loo``, the parts that leave-one-out was scored in.
    scores : (splits, candidates)
        The score that chose; NaN for a candidate that failed.
    known : dict
        The predictions made so far, by the candidate that was used for each split.
    """

    estimator: BaseEstimator
    candidates: list[dict[str, Any]]
    data: LabelledData
    splits: list[Fold]
    loo: bool
    scores: Floats
    grouping: Grouping
    target_names: tuple[str, ...]
    known: dict[tuple[int, ...], Predictions] = field(default_factory=dict)

    def chosen_without(self, split: int, one_se: bool) -> int:
        """Return the candidate that the other splits choose, perhaps by the one-SE rule."""
        mean, _, errors = mean_and_deviation(self.scores[self._apart_from(split)])
        best = int(np.nan_to_num(mean, nan=-np.inf).argmax())
        key = prefix(self.estimator) + "n_neighbors"
        if one_se and (by_k := candidates_by_k(self.candidates, best, key, np.isnan(mean))):
            at = list(by_k.values())
            return by_k[Curve(np.array(list(by_k)), mean[at], errors[at], "", 0).one_se]
        return best

    def _apart_from(self, split: int) -> list[int]:
        """Return the splits that validate on none of this one's rows, or else all the others."""
        own = np.zeros(len(self.data.actual), bool)
        own[self.splits[split][1]] = True
        apart = [at for at, (_, test) in enumerate(self.splits) if not own[test].any()]
        return apart or [at for at in range(len(self.splits)) if at != split]

    def predict(
        self, chosen: tuple[int, ...], progress: ProgressCallback | bool | None
    ) -> Predictions:
        """Predict each split by its candidate in ``chosen``, the first time that is asked."""
        if chosen not in self.known:
            models = {at: configured(self.estimator, self.candidates[at]) for at in set(chosen)}
            tasks = [(models[at], *fold) for at, fold in zip(chosen, self.splits, strict=True)]
            found = predict_folds(tasks, self.data, self.loo, progress).grouped(self.grouping)
            self.known[chosen] = replace(found, target_names=self.target_names)
        return self.known[chosen]
