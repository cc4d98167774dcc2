"""Detect training rows that a pipeline's earlier steps have altered or dropped.

scikit-learn's ``TargetEncoder`` encodes a row in one way during ``fit`` and in another afterwards,
and an undersampler discards rows. The last step then cannot recognise the training rows one by one.
A table can still be seen to hold some, since too many of its rows have the target and the
unaltered values of one.
"""

import numpy as np
from scipy import sparse

from nearkin._utils.typing import Floats, Mask
from nearkin.core.copies import repeats
from nearkin.core.row_matching import Hashes, hash_points
from nearkin.core.training_set import TrainingSet
from nearkin.distances.points import Points
from nearkin.models.predictors import Predictor
from nearkin.table import Table

_SHARES_SEEN = (0.95, 0.01)  # of an unaltered column's values: without, and with, undersampling
_SIGNIFICANCE = 0.001
_FEWEST_ROWS = 20  # for targets in the same order to be no coincidence


def holds_training_rows(model: Predictor, table: Table, targets: Floats) -> bool:
    """Say whether some of these rows, as a pipeline's last step gets them, are training rows."""
    training_set, known_targets = model.training_set_, model.aggregator_.y
    if not isinstance(training_set, TrainingSet) or known_targets.shape[1:] != targets.shape[1:]:
        return False
    if len(targets) >= _FEWEST_ROWS and np.array_equal(targets, known_targets):
        return True
    known, asked = (
        training_set.encoder.points(rows, notify=False) for rows in (training_set.table, table)
    )
    seen = _shares_seen(known, asked)
    classes = known_targets if model.aggregator_.is_classifier else np.zeros(len(known_targets))
    return any(
        _match_too_often(
            _hashes(known, seen >= least, known_targets),
            _hashes(asked, seen >= least, targets),
            classes,
        )
        for least in _SHARES_SEEN
    )


def _shares_seen(known: Points, asked: Points) -> Floats:
    """Return, for each column of numbers, the share of the asked values that a known row has."""
    if known.is_sparse:  # zeros say nothing
        ours, theirs = sparse.csc_array(known.numbers), sparse.csc_array(asked.numbers)
        pairs = zip(*(np.split(m.data, m.indptr[1:-1]) for m in (theirs, ours)), strict=True)
    else:
        pairs = zip(list(asked.numbers.T), list(known.numbers.T), strict=True)
    return np.array([np.isin(new, old).mean() if len(new) else 1.0 for new, old in pairs])


def _hashes(points: Points, columns: Mask, targets: Floats) -> Hashes:
    """Hash each row by its targets, its categories and places, and these columns of numbers."""
    numbers = points.numbers[:, np.flatnonzero(columns)]
    return hash_points(points._replace(numbers=numbers, keys=targets.reshape(len(targets), -1)))


def _match_too_often(known: Hashes, asked: Hashes, classes: Floats) -> bool:
    """Say whether asked rows equal known ones more often than those equal each other.

    This is Fisher's exact test, against the class whose rows repeat most.
    """
    from scipy.stats import fisher_exact

    repeated = repeats(np.unique(known, return_inverse=True)[1])
    chance = max(repeated[classes == one].mean() for one in np.unique(classes))
    n_equal, n_repeated = np.isin(asked, known).sum(), round(chance * len(known))
    counts = [[n_equal, len(asked) - n_equal], [n_repeated, len(known) - n_repeated]]
    return bool(fisher_exact(counts, alternative="greater").pvalue < _SIGNIFICANCE)
