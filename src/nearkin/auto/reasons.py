"""Reasons: how each column takes a case from the typical answer to its own.

They are the additive model's terms, measured from each curve's mean, so they need no search of
their own. Where the link is not the identity, the whole change is shared out in proportion to the
terms. What the comparables add beyond that is one more line, which makes the sum exact.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import exprel

from nearkin._utils.typing import Floats, Ints
from nearkin.auto.adjustment import Adjuster, log_odds_to_probabilities
from nearkin.auto.basis import interpolate
from nearkin.auto.duplicates import net_out
from nearkin.auto.parameters import Parameters
from nearkin.core.head import Reasons
from nearkin.distances.points import Points

_BLOCK_CELLS = 250_000
_NOTABLE = 0.2
_TINY = 1e-300


class ColumnTerms(NamedTuple):
    """An additive model's terms, added up by the user's columns.

    Attributes
    ----------
    parameters : Parameters
    names : tuple of str
        The columns that have a curve or a user's rate.
    shares : sparse (names, basis columns)
        The share of each term that goes to each of ``names``. The columns of a pair get half each.
    means : (basis columns, t)
        Each curve's mean over the training rows.
    variance_shares : (basis columns,)
        Each curve's share of the variance of them all.
    main_partners : dict
        For each column whose effect depends notably on others, the one on which it depends most.
    """

    parameters: Parameters
    names: tuple[str, ...]
    shares: sparse.csr_array
    means: Floats
    variance_shares: Floats
    main_partners: dict[str, str]

    @classmethod
    def of(cls, parameters: Parameters, basis_names: list[str]) -> "ColumnTerms":
        """Return the terms of a model, given the user's column behind each of its basis."""
        names = tuple(dict.fromkeys([*basis_names, *(rate.name for rate in parameters.user_rates)]))
        index_of = {name: index for index, name in enumerate(names)}
        gam, frequencies = parameters.gam, parameters.embedding.frequencies
        means = gam.basis.sum_by_column(frequencies[:, None] * gam.coefficients[:-1])
        owners = np.array([index_of[name] for name in basis_names])[gam.basis.parents].ravel()
        entries = np.full(len(owners), 0.5), (owners, np.arange(len(owners)) // 2)
        shares = sparse.csr_array(entries, (len(names), len(basis_names)))
        sizes = gam.basis.total_variance(gam.coefficients[:-1], frequencies)
        terms = cls(parameters, names, shares, means, sizes / (sizes.sum() or 1), {})
        paired = compress(names, (shares == 0.5).sum(1))
        found = {name: terms.partners(name, _NOTABLE) for name in paired}
        return terms._replace(main_partners={name: some[0] for name, some in found.items() if some})

    def partners(self, name: str, least: float = 0.0) -> list[str]:
        """Return the columns with which one shares a pair's term, the weightiest first.

        The pairs with each must hold over the ``least`` share of the variance of its terms.
        """
        if name not in self.names:
            return []
        own = self.shares[[self.names.index(name)]].toarray()[0]
        shared = self.shares @ (self.variance_shares * (own == 0.5))
        order, floor = np.argsort(-shared, kind="stable"), least * (own @ self.variance_shares)
        return [self.names[at] for at in order if shared[at] > floor and self.names[at] != name]

    @property
    def typical_scores(self) -> Floats:
        """(t,) the scores of a case that is average in every column."""
        return np.asarray(self.parameters.gam.coefficients[-1] + self.means.sum(0))

    def at(self, points: Points, shifts: Floats | float = 0.0) -> Floats:
        """Return (rows, names, t), the terms less their means and ``shifts``; 0 where missing."""
        gam = self.parameters.gam
        positions = gam.basis.positions(points).T
        terms = interpolate(gam.coefficients, positions) - (self.means + shifts)[:, None]
        terms[positions == gam.basis.missing_positions[:, None]] = 0
        sums = self.shares @ terms.reshape(len(terms), -1)
        return np.asarray(sums.reshape(len(self.names), *terms.shape[1:]).transpose(1, 0, 2))


def find_reasons(
    adjuster: Adjuster,
    terms: ColumnTerms,
    duplicates: list[list[str]],
    queries: Points,
    values: Floats,
    outputs: Ints,
) -> Reasons:
    """Split the (q, t) ``values`` of some queries, each for one of its ``outputs``.

    Within each group of ``duplicates``, amounts that pull against each other are netted out.
    """
    base = np.zeros(queries.n_rows)
    amounts = np.zeros((queries.n_rows, len(terms.names)))
    step = _BLOCK_CELLS // (len(terms.names) * values.shape[1]) + 1
    for start in range(0, queries.n_rows, step):
        block = slice(start, start + step)
        typical, parts = _split(adjuster, terms, queries.take(block))
        base[block] = typical[outputs[block]]
        amounts[block] = parts[np.arange(len(parts)), :, outputs[block]]
    for group in duplicates:
        columns = list(map(terms.names.index, group))
        amounts[:, columns] = net_out(amounts[:, columns])
    for rate in adjuster.parameters.user_rates:
        if rate.adds:
            given = rate.adjustments(rate.values(queries), rate.mean, base)
            amounts[:, terms.names.index(rate.name)] = given
    answers = values[np.arange(len(values)), outputs]
    unanswered = np.isnan(answers)
    base[unanswered], amounts[unanswered] = np.nan, np.nan
    similar_cases = answers - base - amounts.sum(1)
    return Reasons(base, amounts, similar_cases, terms.names, outputs, terms.main_partners)


def typical_value(adjuster: Adjuster, terms: ColumnTerms) -> Floats:
    """Return (t,), where reasons start: an average case's value, or the classes' shares."""
    gam = adjuster.gam
    if gam.link == "softmax":
        return adjuster.base_rate
    if not gam.coefficients[-1].any():  # no additive model was kept, but perhaps a trend
        return adjuster.totals.baseline()
    return np.exp(terms.typical_scores) if gam.link == "log" else terms.typical_scores


def _split(adjuster: Adjuster, terms: ColumnTerms, queries: Points) -> tuple[Floats, Floats]:
    """Return the (t,) typical value, and (q, names, t) what each column adds to it."""
    gam, typical = adjuster.gam, typical_value(adjuster, terms)
    if gam.link == "identity":
        return typical, terms.at(queries)
    if gam.link == "log":
        parts = terms.at(queries)
        return typical, parts * (typical * exprel(parts.sum(1)))[:, None]
    # A rare class is rarer still at the mean log odds. So that reasons can start from the base
    # rate, each curve is measured from a little off its mean, in proportion to its variance.
    scores = np.log(typical + _TINY)
    offsets = np.where(typical > 0, scores - terms.typical_scores, 0)
    parts = terms.at(queries, np.outer(terms.variance_shares, offsets))
    log_odds_to_probabilities(parts, np.tile(scores, (len(parts), 1)))
    return typical, parts
