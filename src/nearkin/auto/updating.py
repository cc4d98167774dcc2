"""When rows come and go: what an Auto model can take, what it forgets, and when a refit is due."""

from typing import TypeVar

import numpy as np

from nearkin._utils.errors import listing, notify
from nearkin._utils.typing import Floats, Ints
from nearkin.auto.calibration import Calibrator
from nearkin.auto.fit import FitResult
from nearkin.auto.scoring import HeldOutRows
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.core.aggregation import Aggregator

REFIT_SHARE = 0.25
"""A refit is due once the rows added and removed number this share of those learned from."""

_ByRow = TypeVar("_ByRow", HeldOutRows, Calibrator)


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


def report_new_categories(rows: EmbeddedTrainingSet, n_before: int) -> None:
    """Raise a notice if the rows after the first ``n_before`` bring categories of their own."""
    encoder, added = rows.encoder, np.arange(n_before, rows.n_rows)
    if not len(added) or not any(f.used and len(f.levels) for f in encoder.schema_.fields.values()):
        return
    if not encoder.notes(rows.take_points(added))[0].any():  # they were read as missing values
        return
    unseen = encoder.notes(encoder.points(rows.take(added), notify=False))[1].any(0)
    if names := [repr(encoder.names_[at]) for at in np.flatnonzero(unseen)]:
        notify(
            f"The added rows bring new categories in {listing(names)}. Nothing has been learned "
            "of those, so they count as missing values until a refit.",
            "refit",
        )


def forget_rows(result: FitResult, rows: Ints, aggregator: Aggregator) -> FitResult:
    """Return the result without what it holds of some rising rows of the ``aggregator``.

    That is their held-out predictions and errors, and any copy of a target that only they have.
    """
    held_out, calibrator = _without(result.held_out, rows), _without(result.calibrator, rows)
    latest = result.latest_rows and _without(result.latest_rows, rows)
    latest = latest if latest and len(latest.rows) else None
    if not aggregator.is_classifier:
        targets, ends = aggregator.y[:, 0], calibrator.heaped_ends
        if (ends[:, None] == targets[rows]).any():
            ends = ends[np.isin(ends, np.delete(targets, rows), kind="sort")]
            calibrator = calibrator._replace(heaped_ends=ends)
        held_out = _without_copies(held_out, targets, rows)
        latest = latest and _without_copies(latest, targets, rows)
    return result._replace(calibrator=calibrator, held_out=held_out, latest_rows=latest)


def _without(records: _ByRow, rows: Ints) -> _ByRow:
    """Return the records of all but some rising rows. The numbers of the others close up."""
    if records.rows is None:
        return records
    n_before = rows.searchsorted(records.rows)
    kept = rows.take(n_before, mode="clip") != records.rows
    renumbered = records._replace(rows=records.rows - n_before)
    return renumbered if kept.all() else renumbered.take(kept)


def _without_copies(held_out: HeldOutRows, targets: Floats, rows: Ints) -> HeldOutRows:
    """Change each prediction that equals a target of the removed ``rows`` to the nearest other.

    A prediction is such a copy if it came from one neighbour, or was clipped to the targets' range.
    """
    values = held_out.values[:, 0]
    nearest_removed = _nearest(np.sort(targets[rows]), values)
    copies = np.flatnonzero(abs(nearest_removed - values) <= 1e-9 * abs(values))
    if not len(copies):
        return held_out
    remaining = np.delete(targets, rows)
    if np.isin(values[copies], remaining, kind="sort").all():
        return held_out
    changed = held_out.values.copy()
    changed[copies, 0] = _nearest(np.sort(remaining), values[copies])
    return held_out._replace(values=changed)


def _nearest(rising: Floats, values: Floats) -> Floats:
    """Return the element of ``rising`` that is nearest to each value."""
    return rising[(rising[1:] / 2 + rising[:-1] / 2).searchsorted(values)]
