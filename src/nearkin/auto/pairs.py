"""Find the pairs of columns that act together, for the additive model to adjust for.

This makes it a GA2M (Lou, Caruana, Gehrke and Hooker 2013). A pair's term is a curve of the
product of two functions, one of each column. Each column is described by a few coarse features,
and the functions are the combinations of them whose product follows the residuals best. Terms
are then taken one at a time, as long as each explains clearly more than chance would.
"""

from itertools import combinations

import numpy as np

from nearkin._utils.parallel import map_tasks, spans
from nearkin._utils.typing import Floats, Ints
from nearkin.auto.basis import SplineBasis, interpolate
from nearkin.auto.derived import Derivation, Factor

_MOST_ROWS = 12_000
_BLOCK_ROWS = 1500  # that a thread takes
_FEWEST_ROWS = 400
_MOST_COLUMNS = 40
_MOST_FEATURES = 120
_KNOTS, _CATEGORIES = 5, 6  # that describe a number and a category
_SHORTLIST = 60
_MOST_PAIRS = 20
_PER_FREEDOM = 2.5  # the chi-square that a term must reach for each of its degrees of freedom
_LEAST_GAIN = 0.004  # of the residuals' sum of squares, for one term
_LEAST_TOTAL_GAIN = 0.08  # less is left to the neighbours, which see interactions too


def find_pairs(
    basis: SplineBasis, positions: Floats, curves: Floats, residuals: Floats, weights: Floats
) -> list[Derivation]:
    """Return the products that explain most of an additive model's residuals, if any do.

    Parameters
    ----------
    basis : SplineBasis
    positions : (n, columns)
        Of the rows that the model was fitted on.
    curves : (functions,)
        Its coefficients.
    residuals : (n,)
    weights : (n,)
        Each residual's variance, up to a factor: 1 for values, and p(1 - p) for two classes.
    """
    positions, residuals, weights = (part[:_MOST_ROWS] for part in (positions, residuals, weights))
    if len(residuals) < _FEWEST_ROWS or not residuals.any():
        return []
    tables = _feature_tables(basis, positions, curves)
    if len(tables) < 2:
        return []
    seconds = len(residuals) * 5e-8
    features = map_tasks(lambda at: interpolate(tables[at], positions[:, at]), [*tables], seconds)
    blocks = dict(zip(tables, features, strict=True))
    shortlist = _shortlist(blocks, residuals)
    products = np.array([(blocks[a] @ u) * (blocks[b] @ v) for a, b, u, v in shortlist]).T
    terms = [interpolate(curves[:, None], positions[:, at]) for at in _products_in(basis)]
    additive = np.hstack([np.ones((len(residuals), 1)), *blocks.values(), *terms])
    freedom = np.array([len(u) + len(v) - 1 for _, _, u, v in shortlist])
    least = 2 * np.log(len(blocks) ** 2) + _PER_FREEDOM * freedom
    chosen = _select_forward(products, additive, residuals, weights, least)
    return [
        Derivation(
            "product",
            int(basis.sources[a]),
            int(basis.sources[b]),
            factors=(_factor(basis, a, tables[a] @ u), _factor(basis, b, tables[b] @ v)),
        )
        for a, b, u, v in map(shortlist.__getitem__, chosen)
    ]


def _products_in(basis: SplineBasis) -> list[int]:
    return [at for at, derivation in basis.derived.items() if derivation.form == "product"]


def _feature_tables(basis: SplineBasis, positions: Floats, curves: Floats) -> dict[int, Floats]:
    """Return, for the columns that matter most, (functions, features): uncorrelated z-scores.

    A missing value is 0 in all of them.
    """
    frequencies = np.bincount(np.rint(positions).astype(int).ravel(), minlength=len(curves))
    sizes = basis.variance(curves, frequencies / len(positions))
    tables: dict[int, Floats] = {}
    columns = [at for at in np.argsort(-sizes, kind="stable").tolist() if at not in basis.derived]
    for column in columns[:_MOST_COLUMNS]:
        span = basis.span(column)
        share = frequencies[span] / max(frequencies[span].sum(), 1)
        if column < len(basis.knots):
            ranks = np.cumsum(share) - share / 2
            peaks = np.linspace(ranks[0], ranks[-1], _KNOTS)
            raw = np.column_stack([np.interp(ranks, peaks, hat) for hat in np.eye(_KNOTS)])
        else:  # the commonest categories come first
            effects = curves[span] / (np.ptp(curves[span]) or 1)
            raw = np.column_stack([np.eye(len(share), _CATEGORIES - 1), effects])
        raw -= share @ raw
        variances, directions = np.linalg.eigh((raw.T * share) @ raw)
        varying = variances > max(0.01 * variances[-1], 4 / len(positions))
        if varying.any():
            tables[column] = np.zeros((len(curves), varying.sum()))
            tables[column][span] = raw @ directions[:, varying] / np.sqrt(variances[varying])
        if sum(table.shape[1] for table in tables.values()) >= _MOST_FEATURES:
            break
    return tables


def _shortlist(
    blocks: dict[int, Floats], residuals: Floats
) -> list[tuple[int, int, Floats, Floats]]:
    """Return the likeliest pairs, each with the combination of both columns' features to multiply.

    Those are the leading singular vectors of the features' cross moments with the residuals.
    """
    features = np.hstack(list(blocks.values()), dtype=np.float32)
    scaled = (residuals / residuals.std()).astype(np.float32)
    moments = (features.T * scaled) @ features
    edges = np.cumsum([0, *(block.shape[1] for block in blocks.values())])
    squares = np.add.reduceat(np.add.reduceat(moments**2, edges[:-1]), edges[:-1], 1)
    sizes = np.add.reduceat(features**2, edges[:-1], 1)
    by_chance = (sizes.T * (1 + scaled**2)) @ sizes / 2 + 1e-9
    excess = (squares / by_chance - 1) * np.sqrt(np.outer(np.diff(edges), np.diff(edges)))
    names, shortlist = list(blocks), []
    ranked = sorted(combinations(range(len(names)), 2), key=lambda pair: -excess[pair])
    for a, b in ranked[:_SHORTLIST]:
        left, _, right = np.linalg.svd(moments[edges[a] : edges[a + 1], edges[b] : edges[b + 1]])
        shortlist.append((names[a], names[b], left[:, 0].astype(float), right[0].astype(float)))
    return shortlist


def _select_forward(
    products: Floats, additive: Floats, residuals: Floats, weights: Floats, least: Floats
) -> Ints:
    """Choose among the ``products`` by score tests, given what the ``additive`` features explain.

    ``least`` is the chi-square that each must reach. A test's variance is partly taken from the
    residuals themselves, so that a few outliers cannot pass it.
    """
    roots = np.sqrt(weights)[:, None]
    residuals, blocks = residuals / roots[:, 0], spans(len(residuals), _BLOCK_ROWS)
    total, seconds = residuals @ residuals, _BLOCK_ROWS * additive.shape[1] * 1e-8

    def fit_additive(rows: slice) -> Floats:
        weighted = additive[rows] * weights[rows, None]
        return np.hstack([weighted.T @ additive[rows], weighted.T @ products[rows]])

    gram, right = np.hsplit(
        np.sum(map_tasks(fit_additive, blocks, seconds), 0), [additive.shape[1]]
    )
    gram[np.diag_indices_from(gram)] += 1e-6 * gram.diagonal().mean()
    explained = np.linalg.solve(gram, right)

    def unexplained_moments(rows: slice) -> Floats:
        rest, own = (products[rows] - additive[rows] @ explained) * roots[rows], residuals[rows]
        variances = (own**2 + total / len(residuals)) @ rest**2 / 2
        return np.vstack([rest.T @ rest, own @ rest, variances])

    moments = np.sum(map_tasks(unexplained_moments, blocks, seconds), 0)
    cross, scores, variances = moments[:-2], moments[-2], moments[-1]
    chosen: list[int] = []
    lengths, gained = cross.diagonal() + 1e-12, 0.0
    while len(chosen) < _MOST_PAIRS:
        left = np.maximum(cross.diagonal(), 0.02 * lengths)
        gains = scores**2 / left / total
        margins = scores**2 / (variances * left / lengths + 1e-300) / least
        best = int(np.argmax(np.where(margins > 1, gains, 0)))
        if margins[best] <= 1 or gains[best] < _LEAST_GAIN:
            break
        chosen.append(best)
        gained += gains[best]
        scores = scores - cross[best] * scores[best] / left[best]
        cross = cross - np.outer(cross[best], cross[best]) / left[best]
        scores[chosen] = 0
    return np.array(chosen if gained >= _LEAST_TOTAL_GAIN else [], np.int64)


def _factor(basis: SplineBasis, column: int, curve: Floats) -> Factor:
    heights = curve[basis.span(column)]
    if column < len(basis.knots):
        return Factor(basis.knots[column], heights)
    return Factor(np.empty(0), heights[basis.categories[column - len(basis.knots)]])
