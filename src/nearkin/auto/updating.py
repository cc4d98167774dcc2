"""What an Auto model can take when rows come and go, and when it should be fitted again."""

import numpy as np

from nearkin._utils.errors import listing, notify
from nearkin._utils.typing import TableLike
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.core.aggregation import Aggregator

REFIT_SHARE = 0.25
"""A refit is due once the rows added and removed number this share of those learned from."""


def check_targets(rows: EmbeddedTrainingSet, old: Aggregator, new: Aggregator) -> None:
    """Refuse targets that what was learned cannot describe."""
    if old.classes is not None and new.classes is not None:
        before, after = old.classes.tolist(), new.classes.tolist()
        if added := [name for name in after if name not in before]:
            raise ValueError(
                f"The model has learned nothing of the class {added[0]!r}. Fit again on all rows."
            )
        if gone := [name for name in before if name not in after]:
            raise ValueError(
                f"That would leave no row of the class {gone[0]!r}, which is part of all that the "
                "model has learned. Fit again on the other rows."
            )
    elif rows.fit_result.parameters.gam.link == "log" and (new.y[len(old.y) :] <= 0).any():
        raise ValueError(
            f"The model adjusts by percentages, so it cannot take the target {new.y.min():g}. "
            "Fit again on all rows."
        )


def is_refit_due(rows: EmbeddedTrainingSet) -> bool:
    """Say whether so many rows have changed that what was learned may no longer suit them."""
    return rows.n_changed >= REFIT_SHARE * rows.n_fitted


def report_refit(rows: EmbeddedTrainingSet) -> None:
    """Raise a notice if a refit is due. Its words stay the same, so that a loop shows it once."""
    if is_refit_due(rows):
        notify(
            f"A refit is due. The rows added and removed come to {REFIT_SHARE:.0%} or more of the "
            f"{rows.n_fitted:,} from which the distance, the adjustments and the intervals were "
            "learned.",
            "refit",
        )


def report_new_categories(rows: EmbeddedTrainingSet, X: TableLike) -> None:
    """Raise a notice if added rows bring categories of which nothing has been learned."""
    encoder = rows.encoder
    if not any(field.used and len(field.levels) for field in encoder.fields_):
        return
    unseen = encoder.notes(encoder.points(X, notify=False))[1].any(0)
    if names := [repr(encoder.names_[at]) for at in np.flatnonzero(unseen)]:
        notify(
            f"The added rows bring new categories in {listing(names)}. Nothing has been learned "
            "of those, so they count as missing values until a refit.",
            "refit",
        )
