"""Keep the score honest when ``--use`` leaves an entity's identifier out of the model."""

from collections.abc import Sequence

from nearkin._utils.errors import listing, quietly
from nearkin._utils.typing import Ints
from nearkin.cli.common import console
from nearkin.cli.common.tables import Source
from nearkin.cli.common.training import has_targets
from nearkin.table import Table, TableEncoder


def unlisted_groups(source: Source, targets: Sequence[str]) -> Ints | None:
    """Return a fold group for each labelled row, if an unlisted identifier joins any rows.

    The identifiers serve the folds only, and are not stored.
    """
    if source.unlisted is None or not source.unlisted.width:
        return None
    rows = source.unlisted.filter(has_targets(source.frame, targets))
    with quietly():  # an encoder needs one column that is not an identifier
        encoder = TableEncoder().fit(rows.with_row_index("position in the table"))
    if not encoder.entities_:
        return None
    groups = encoder.entity_groups(Table.of(rows))
    if groups:
        joined = listing(map(repr, groups.columns))
        console.say(f"Note: For the score, rows were kept together by {joined}.")
    console.say(
        f"Note: The model does not hold {listing(map(repr, encoder.entities_))}. To leave a "
        "case's own rows out of its answer, list its identifier in --use."
    )
    return groups.codes if groups else None
