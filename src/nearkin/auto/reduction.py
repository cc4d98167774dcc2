"""Reduce each text and vector column to a `Projection`: scores of the target, and components.

The additive model and metric learning then treat those coordinates as they do any numbers, and
drop the ones that do not help. A *score* here is a ridge regression's prediction of the target from
that one column, or of the target's residuals from the other columns. A *cell* is one value of the
column, and equal cells share a *key*.

No row's target reaches its own scores, but it does reach those of its neighbours, from which a
local fit could recover it. So a fold is scored only after `Rescorer` has fitted the ridge
regressions again without it.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.utils.extmath import randomized_svd

from nearkin._utils.typing import ColumnLike, Floats, Ints, Mask
from nearkin.auto.basis import is_skewed
from nearkin.auto.residual_targets import linear_design, residuals_by_fold
from nearkin.auto.ridge import N_FOLDS, fit_ridges
from nearkin.core.aggregation import Aggregator
from nearkin.core.targets import read_groups
from nearkin.distances.points import Points
from nearkin.table import Table, TableEncoder
from nearkin.table.entities import connect
from nearkin.table.kinds.projection import FeatureMatrix, Features, Float32s, Projection
from nearkin.table.reducing import Reducible, reducible_columns, with_fields

_COMPONENTS = {"text": 16, "vector": 32}
_FEW_COMPONENTS = 2  # of a category's words, and of a text whose others add nothing to its score
_TRIAL_CELLS, _TRIAL_NEIGHBOURS = 2000, 10
_PENALTIES = {"text": (0.5, 3.0), "vector": (0.1, 1.0, 10.0)}
_MOST_CELLS = 16_000_000  # of the features that are learned from
_MOST_SCORES = 24  # of the commonest classes
_TRIAL_SCORES = 2  # by which the penalty is chosen
_COMPONENT_CELLS = 4000
_EVIDENCE = 2.5  # standard errors by which a score must follow the target, out of fold
_CLEAR_GAIN = 0.05  # in correlation
_LARGEST_GROUP = 0.3  # of the cells; with a larger group, folds would be too uneven


class _Scorer(NamedTuple):
    """What is needed to fit one column's scores again. With a design, they are of residuals."""

    name: str
    features: Features
    projection: Projection
    penalty: float
    design: sparse.csr_array | None = None

    def take(self, rows: Ints) -> Self:
        """Return the scorer of some rows."""
        return self._replace(
            features=self.features._replace(cell_of=self.features.cell_of[rows]),
            design=None if self.design is None else self.design[rows],
        )


class Rescorer(NamedTuple):
    """Gives the training rows the scores that they would have if some targets were unknown.

    Attributes
    ----------
    encoder : TableEncoder
    targets : (rows, t) float64
        As the scores estimate them.
    scorers : list
        One for each column that has scores.
    """

    encoder: TableEncoder
    targets: Floats
    scorers: list[_Scorer]

    def take(self, rows: Ints) -> Self:
        """Return the rescorer of some rows."""
        scorers = [one.take(rows) for one in self.scorers]
        return type(self)(self.encoder, self.targets[rows], scorers)

    def rescore(self, points: Points, known: Mask) -> Points:
        """Return the points with scores that are learned from the ``known`` rows alone."""
        numbers = points.numbers.copy()
        for name, features, projection, penalty, design in self.scorers:
            cells, rows = features.cell_of, known & (features.cell_of >= 0)
            folds = projection.folds_of(features.keys)
            targets = self.targets[rows]
            if design is not None:
                targets = residuals_by_fold(design[rows], targets, folds[cells[rows]])
            fits = fit_ridges(features.matrix, folds, cells[rows], targets, [penalty])
            seen = np.isin(projection.keys, features.keys[cells[rows]])
            refitted = projection._replace(
                coefficients=fits[0], folds=np.where(seen, projection.folds, N_FOLDS)
            )
            start = self.encoder.column_map_.span(name).in_block.start
            scores = refitted.scores(features).astype(np.float32)[cells[cells >= 0]]
            numbers[cells >= 0, start : start + projection.n_scores] = scores
        return points._replace(numbers=numbers)


def reduce_columns(
    encoder: TableEncoder, table: Table, aggregator: Aggregator, groups: ColumnLike | None
) -> tuple[TableEncoder, Rescorer | None]:
    """Return the encoder with its text and vector columns reduced, and their rescorer if any.

    The rows of one entity, or of one of the ``groups``, do not score each other.
    """
    columns = list(reducible_columns(encoder, table))
    if not columns:
        return encoder, None
    (targets, outputs), changed, scorers = _score_targets(aggregator), {}, []
    links = [] if groups is None else [read_groups(groups, len(table))]
    if entities := encoder.entity_groups(table):
        links.append(entities.codes)
    may_use_residuals = not aggregator.is_classifier and not all(one.optional for one in columns)
    design = linear_design(encoder, table) if may_use_residuals else None
    for column in columns:
        column = _sampled(column)
        field, features = column.field, column.features()
        scorer = _fit_scorer(column, features, targets, links, None if column.optional else design)
        projection = scorer.projection
        if column.optional and not projection.n_scores:
            continue
        if projection.n_scores:
            scorers.append(scorer)
        learned = {"projection": projection.state(), "score_outputs": outputs}
        field = field._replace(parameters={**field.parameters, **learned})
        changed[field.name] = field, projection.coordinates(features).astype(float)
    encoder = with_fields(encoder, changed)
    return encoder, Rescorer(encoder, targets, scorers) if scorers else None


def _sampled(column: Reducible) -> Reducible:
    """Limit a large column to an even sample of its rows."""
    cells = column.column
    rows = np.flatnonzero(~cells.missing())
    if cells.type == "vector":
        size = cells.values.size
    else:  # a text has about two terms for each character
        size = 2 * sum(map(len, cells.as_text().levels.labels))
    if size <= _MOST_CELLS:
        return column
    count = max(len(rows) * _MOST_CELLS // size, 1)
    return column._replace(rows=rows[np.linspace(0, len(rows) - 1, count).astype(int)])


def _score_targets(aggregator: Aggregator) -> tuple[Floats, Floats]:
    """Return what the scores estimate, (rows, scores), and how each bears on each output.

    They are indicators of classes, or the values, as logarithms if they are skewed.
    """
    y = aggregator.y.ravel()
    if aggregator.is_classifier and aggregator.width == 2:
        return y[:, None].astype(float), np.array([[-1.0, 1.0]])
    if aggregator.is_classifier:
        commonest = np.argsort(-np.bincount(y), kind="stable")[:_MOST_SCORES]
        outputs = commonest[:, None] == np.arange(aggregator.width)
        return (y[:, None] == commonest).astype(float), outputs.astype(float)
    values = y / 2.0 ** np.frexp(abs(y).max())[1]  # within the range of float32
    if y.min() > 0 and is_skewed(values):
        values = np.log(y)
    return np.asarray(values[:, None], float), np.ones((1, 1))


def _fit_scorer(
    column: Reducible,
    features: Features,
    targets: Floats,
    links: list[Ints],
    design: sparse.csr_array | None,
) -> _Scorer:
    """Fit a column's projection, which has scores only if they beat chance.

    They estimate the residuals from ``design`` if the column follows those clearly better than it
    does the target itself.
    """
    rows = np.flatnonzero(features.cell_of >= 0)
    cells, kind = features.cell_of[rows], column.field.kind
    keys, firsts, key_of = np.unique(features.keys, return_index=True, return_inverse=True)
    folds = _assign_folds(keys, key_of[cells], [codes[rows] for codes in links])
    many_scores = kind == "text" and targets.shape[1] >= _COMPONENTS[kind] // 2
    count = _FEW_COMPONENTS if column.optional or many_scores else _COMPONENTS[kind]
    components = _components(features.matrix[firsts[:_COMPONENT_CELLS]], count)

    def fit(targets: Floats, penalties: tuple[float, ...]) -> Float32s:
        return fit_ridges(features.matrix, folds[key_of], cells, targets, penalties)

    def best_fit(learned: Floats, held_out: Floats) -> tuple[float, Projection, float]:
        """Return the best penalty's out-of-fold correlation, its projection, and that penalty."""
        fits = [Projection(components, one, keys, folds) for one in fit(learned, _PENALTIES[kind])]
        correlations = [_correlation(one.scores(features)[cells], held_out) for one in fits]
        best = int(np.argmax(correlations))
        return correlations[best], fits[best], _PENALTIES[kind][best]

    trial_targets = targets[rows, :_TRIAL_SCORES]
    correlation, projection, penalty = best_fit(trial_targets, trial_targets)
    if design is not None:
        row_folds = folds[key_of[cells]]
        residuals = residuals_by_fold(design[rows], trial_targets, row_folds)
        held_out = residuals[np.arange(len(rows)), row_folds]
        trial = best_fit(residuals, held_out)
        if trial[0] > correlation + _CLEAR_GAIN:
            (correlation, projection, penalty), trial_targets = trial, held_out
        else:
            design = None
    if kind == "text" and not _components_help(projection, features, cells, trial_targets):
        projection = projection._replace(components=components[:, :_FEW_COMPONENTS].copy())
    if correlation * np.sqrt(len(keys) * trial_targets.shape[1]) < _EVIDENCE:
        projection = projection._replace(coefficients=projection.coefficients[:, :, :0])
    elif targets.shape[1] > _TRIAL_SCORES:
        projection = projection._replace(coefficients=fit(targets[rows], (penalty,))[0])
    return _Scorer(column.field.name, features, projection, penalty, design)


def _assign_folds(keys: NDArray[np.generic], key_of_row: Ints, links: list[Ints]) -> Ints:
    """Return the fold of each distinct cell. Cells that the ``links`` join share theirs."""
    units = np.arange(len(keys))
    if links:
        joined = np.zeros(len(keys), np.int64)
        joined[key_of_row] = connect([key_of_row, *links])
        if np.bincount(joined).max() <= _LARGEST_GROUP * len(keys):
            units = np.unique(joined, return_index=True)[1][joined]
    return np.asarray(np.unique(units, return_inverse=True)[1] % N_FOLDS)


def _components(matrix: FeatureMatrix, count: int) -> Float32s:
    """Return (features, components), the leading right singular vectors."""
    if not min(count, *matrix.shape):
        return np.zeros((matrix.shape[1], min(count, 1)), np.float32)
    count = min(count, *matrix.shape)
    _, sizes, axes = randomized_svd(matrix.astype(np.float32), count, n_iter=2, random_state=0)
    return np.ascontiguousarray(axes[sizes >= 1e-3 * sizes[0]].T, np.float32)


def _components_help(projection: Projection, features: Features, cells: Ints, y: Floats) -> bool:
    """Say whether cells that are near in the components share what the scores leave unexplained."""
    some, rows = (part[:_TRIAL_CELLS] for part in np.unique(features.keys[cells], True))
    if len(some) < 5 * _TRIAL_NEIGHBOURS or projection.components.shape[1] <= _FEW_COMPONENTS:
        return True
    design = np.column_stack([np.ones(len(rows)), projection.scores(features)[cells[rows]]])
    residuals = y[rows] - design @ np.linalg.lstsq(design, y[rows], rcond=None)[0]
    coordinates = features.matrix[cells[rows]] @ projection.components
    nearest = KDTree(coordinates).query(coordinates, _TRIAL_NEIGHBOURS + 1)[1]
    others = nearest != np.arange(len(rows))[:, None]
    means = (residuals[nearest] * others[:, :, None]).mean(1)
    return bool(_correlation(means, residuals) * np.sqrt(residuals.size) > _EVIDENCE)


def _correlation(scores: Floats, targets: Floats) -> float:
    scores, targets = scores - scores.mean(0), targets - targets.mean(0)
    return float((scores * targets).sum() / (np.linalg.norm(scores) * np.linalg.norm(targets) or 1))
