"""Describe what a fitted model makes of each of the user's columns."""

from dataclasses import replace

from nearkin.core.fitted import HasSnapshot
from nearkin.table.describing import Description
from nearkin.table.identifiers import FILE_ROW

_NO_SHARE = 1e-100


def describe_columns(model: HasSnapshot) -> Description:
    """Return the encoder's summary, with the treatment that an Auto model has learned instead.

    The row numbers that the command line adds to a table are left out.
    """
    description = model.encoder_.summary()
    rows = [dict(row) for row in description.rows if row["column"] != FILE_ROW]
    # An Auto model has no tuning if its table was too small to learn a distance from.
    if getattr(model, "tuning_", None) is not None:
        measured = measured_columns(model)
        for row in rows:
            if row["used"]:
                counts = row["column"] in measured
                row["treatment"] = "learned" if counts else "dropped from the distance"
    return replace(description, rows=rows)


def measured_columns(model: HasSnapshot) -> set[str]:
    """Return the columns of the distance. An Auto model may have learned to give some no weight."""
    shares = getattr(model, "column_weights_", None)
    used = (row["column"] for row in model.encoder_.summary().rows if row["used"])
    return {name for name in used if shares is None or shares.get(name, 0) > _NO_SHARE}
