"""What every `fit` checks: that k can be met, and that the table and its target go together."""

from typing import NamedTuple

import numpy as np

from nearkin._utils.errors import Message, Setting, check_count, counted
from nearkin._utils.typing import ColumnLike
from nearkin.core.aggregation import Aggregator, MeanAggregator, VoteAggregator
from nearkin.core.targets import read_labels, read_values, read_weights, target_names
from nearkin.table import Column, Table, TableEncoder

_COMPARED_ROWS = 1000


class Targets(NamedTuple):
    """A target as read in `fit`.

    Attributes
    ----------
    aggregator : VoteAggregator or MeanAggregator
        Holds the targets and the sample weights. Its other settings are the defaults.
    names : tuple of str
        The names of the target's columns, if it had any.
    flat : bool
        Whether the target was 1-D.
    """

    aggregator: VoteAggregator | MeanAggregator
    names: tuple[str, ...]
    flat: bool


class TargetReader(NamedTuple):
    """Reads a target, whole or a partition at a time, as classes or as values."""

    is_classifier: bool
    classes: ColumnLike | None = None

    def read(self, y: ColumnLike | None, sample_weight: ColumnLike | None, n_rows: int) -> Targets:
        """Return the targets of a table of ``n_rows``."""
        aggregator: VoteAggregator | MeanAggregator
        if self.is_classifier:
            labels, classes = read_labels(y, self.classes)
            aggregator, flat = VoteAggregator(labels=labels, classes=classes), True
        else:
            values = read_values(y)
            aggregator, flat = MeanAggregator(targets=np.column_stack([values])), values.ndim == 1
        check_lengths(n_rows, len(aggregator.y))
        row_weights = read_weights(sample_weight, n_rows)
        return Targets(aggregator.using(row_weights=row_weights), target_names(y), flat)


def check_k(k: object, n_rows: float = np.inf, without_self: bool = False) -> int:
    """Return ``k`` if that many neighbours can be had among ``n_rows``."""
    count = check_count("n_neighbors", k)
    if count > n_rows - without_self:
        others = f", so each has {n_rows - 1} others" if without_self else ""
        raise ValueError(
            Message(
                Setting("n_neighbors", count),
                " is more than the training rows can supply: ",
                Setting("n_samples", int(n_rows)),
                f"{others}. Ask for fewer neighbours, or fit on more rows.",
            )
        )
    return count


def check_lengths(n_rows: int, n_targets: int) -> None:
    """Refuse a table and a target that do not line up."""
    if n_rows != n_targets:
        raise ValueError(
            f"X has {counted(n_rows, 'row')} but y has {n_targets}; they must be the same rows."
        )


def check_some_weight(aggregator: Aggregator) -> None:
    """Refuse sample and class weights that leave no row a vote."""
    if aggregator.allowed is not None and not aggregator.allowed.any():
        raise ValueError("Every row's weight is zero; some must have a weight above zero.")


def refuse_target(encoder: TableEncoder, table: Table, y: ColumnLike | None) -> None:
    """Refuse a table whose distance would look at the target, unless ``columns`` asks for that."""
    names = target_names(y) if table.named else ()
    for at, name in enumerate(names):
        if name not in encoder.names_ or name in (encoder.columns or ()):
            continue
        given = Column.of(np.asarray(y).reshape(-1, len(names))[:_COMPARED_ROWS, at])
        if given.display() == table[name].take(slice(_COMPARED_ROWS)).display():
            raise target_in_table(name)


def target_in_table(name: str) -> ValueError:
    """Return the error for a target that the distance would look at."""
    return ValueError(
        f"The target {name!r} is also a column of X, so each row's own target would choose its "
        "neighbours. Drop that column from X."
    )
