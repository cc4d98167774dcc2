"""The mean, over each entry's rows, of a function that depends on the entry as well as the row."""

from collections.abc import Callable

import numpy as np

from nearkin._utils.jit import frozen
from nearkin._utils.typing import Floats, Ints
from nearkin.distances import Points
from nearkin.search.duplicates import label_rows
from nearkin.search.neighbourhood import Neighbourhood, covered

_CELLS = 2**18  # of the function's values held at once, unless one parameter needs more


def entry_means(
    runs: Neighbourhood,
    function: Callable[[Floats, Floats], Floats],
    parameters: Floats,
    inputs: Floats,
    row_weights: Floats | None = None,
) -> Floats:
    """Return (entries, t), the mean of ``function(parameters[entry], inputs[row])`` over its rows.

    ``runs`` comes from `Neighbourhood.by_entry`, and ``function`` maps two 2-D arrays of equal
    length to a third. A row is evaluated once for each distinct parameter, however many entries
    hold it, and an entry whose rows have equal inputs is evaluated once.
    """
    means = function(parameters, inputs[runs.rows()])
    mixed = _with_unequal_inputs(runs, inputs)
    if not len(mixed):
        return means
    labels, heads = label_rows(Points.of(parameters[mixed]))
    order, scale = np.argsort(labels, kind="stable"), len(runs.members)
    mixed, distinct = mixed[order], parameters[mixed[heads]]
    # Each parameter gets a copy of the members, so that only its own entries' runs can overlap.
    firsts, counts = labels[order].astype(np.int64) * scale + runs.firsts[mixed], runs.counts[mixed]
    bounds = np.searchsorted(labels[order], np.arange(len(heads) + 1))
    cells = np.add.reduceat(counts, bounds[:-1]).clip(max=scale) * inputs.shape[1]
    cuts = bounds[np.flatnonzero(np.diff(np.cumsum(cells) // _CELLS)) + 1]
    for part in np.split(np.arange(len(mixed)), cuts):
        needed = covered(firsts[part], counts[part])
        rows = runs.members[needed % scale]
        weights = np.ones(len(rows)) if row_weights is None else row_weights[rows]
        values = function(distinct[needed // scale], inputs[rows]) * weights[:, None]
        some = runs.by_entry(mixed[part])
        some.firsts, some.members = needed.searchsorted(firsts[part]), frozen(np.arange(len(rows)))
        sums = some.sum(np.ones(len(part)), np.column_stack([values, weights]))
        means[mixed[part]] = sums[:, :-1] / sums[:, -1:]
    return means


def _with_unequal_inputs(runs: Neighbourhood, inputs: Floats) -> Ints:
    """Return the entries whose rows do not all have the same inputs."""
    several = np.flatnonzero(runs.counts > 1)
    some = runs.by_entry(several).compact()
    values_of_rows = inputs[some.members]
    changes = np.append(0, np.cumsum((values_of_rows[1:] != values_of_rows[:-1]).any(axis=1)))
    return several[changes[some.firsts + some.counts - 1] > changes[some.firsts]]
