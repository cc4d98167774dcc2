"""Work out the columns of `KNNFeatures`, and their names, from one search at the largest k."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin._utils.errors import unknown
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.core.aggregation import Aggregator
from nearkin.core.multi_k import answers_by_k, mean_distances
from nearkin.core.training_set import TrainingSet
from nearkin.core.weighting import needs_bandwidth
from nearkin.distances.points import Points
from nearkin.models.neighbour_statistics import distance_inflation, moments, with_powers
from nearkin.search import Index, Neighbourhood, Progress, SearchRequest
from nearkin.table.categories import Codes, label

_KINDS = ("target", "spread", "distance", "class_distance")
_PER_CLASS = 10
"""A class's distance is the mean of this many. The nearest alone is shared by a pair of rows in
different folds, and a boosted model learns from it whether their labels agree."""


def feature_kinds(features: str | Sequence[str] | None, has_classes: bool) -> list[str]:
    """Check the argument ``features``, and return the kinds in the order of their columns."""
    possible = _KINDS if has_classes else _KINDS[:-1]
    wanted = possible if features is None else [features] if isinstance(features, str) else features
    for name in wanted or [""]:
        if name not in possible:
            raise unknown("feature", name, possible)
    return [name for name in possible if name in wanted]


class FeatureMaker(NamedTuple):
    """Makes each of the ``kinds`` of feature for each of the rising ``ks``.

    ``aggregator`` holds the targets of the rows that are searched.
    """

    ks: list[int]
    kinds: list[str]
    aggregator: Aggregator
    target_names: tuple[str, ...]
    n_jobs: int | None

    def names(self) -> list[str]:
        """Return the name of each column: those of each k in turn, and then those of no k."""
        classes, width = self.aggregator.classes, self.aggregator.width
        for_each_k, once = {"distance": ["distance"]}, {"distance": ["knn_nearest"]}
        if classes is None:
            ends = [f"_{name}" for name in self.target_names or range(width)] if width > 1 else [""]
            for_each_k["target"] = [f"mean{end}" for end in ends]
            for_each_k["spread"] = [f"sd{end}" for end in ends]
        else:
            for_each_k["target"] = [f"share_{label(name)}" for name in classes]
            for_each_k["spread"] = ["impurity"]
            once["class_distance"] = [f"knn_distance_{label(name)}" for name in classes]
        stems = [name for kind in self.kinds for name in for_each_k.get(kind, [])]
        last = [name for kind in self.kinds for name in once.get(kind, [])]
        return [f"knn{k}_{stem}" for k in self.ks for stem in stems] + last

    def compute(
        self, training_set: TrainingSet, queries: Points, progress: Progress = None
    ) -> tuple[Floats, Ints]:
        """Return the queries' features among some training rows, and how many rows each found."""
        ks, kinds, count, aggregator = self.ks, self.kinds, queries.n_rows, self.aggregator
        features, counts = np.empty((count, len(self.names()))), np.empty(count, np.int64)
        inflation = distance_inflation(training_set, queries)
        aggregator = aggregator if aggregator.is_classifier else with_powers(aggregator)
        labels = aggregator.y if "class_distance" in kinds else None
        if labels is not None:  # for these classes, the one search mostly finds enough rows
            common = np.flatnonzero(np.bincount(labels) * ks[-1] >= _PER_CLASS * len(labels))

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            counts[positions], scale = neighbours.row_counts(), inflation[positions, None]
            target = next(answers_by_k(neighbours, [aggregator], [ks]))
            if aggregator.is_classifier:
                spread = 1 - (target**2).sum(2, keepdims=True)
            else:
                target, spread = moments(target)
            distances = mean_distances(neighbours, [1, *ks])[:, :, None] * scale
            by_k = {"target": target, "spread": spread, "distance": distances[1:]}
            parts = [by_k[kind][at] for at in range(len(ks)) for kind in kinds if kind in by_k]
            if "distance" in kinds:
                parts.append(distances[0])
            if labels is not None:
                parts.append(_class_distances(neighbours, labels, common, aggregator.width) * scale)
            features[positions] = np.hstack(parts)

        request = SearchRequest(
            queries,
            ks[-1],
            next_distance=needs_bandwidth(aggregator.weights),
            n_jobs=self.n_jobs,
            progress=progress,
        )
        training_set.search_blocks(request, visit)
        if labels is not None:
            for code, nearest in enumerate(features[:, -aggregator.width :].T):
                wanted = np.flatnonzero(np.isnan(nearest))
                distances = self._search_class(training_set, labels == code, queries.take(wanted))
                nearest[wanted] = distances * inflation[wanted]
        return features, counts

    def _search_class(self, training_set: TrainingSet, members: Mask, queries: Points) -> Floats:
        """Return the mean distance to a class's nearest rows, for queries with too few near them.

        An index of the class's rows alone keeps the searches of all classes to the cost of one.
        """
        distances = np.full(queries.n_rows, np.nan)

        def visit(positions: Ints, neighbours: Neighbourhood) -> None:
            distances[positions] = mean_distances(neighbours, [_PER_CLASS]).ravel()

        if queries.n_rows and members.any():
            points = training_set.points.take(np.flatnonzero(members))
            index = Index(points, training_set.distance, training_set.rules, training_set.algorithm)
            index.search_blocks(SearchRequest(queries, _PER_CLASS, n_jobs=self.n_jobs), visit)
        return distances


def _class_distances(neighbours: Neighbourhood, labels: Codes, codes: Ints, width: int) -> Floats:
    """Return (queries, width), known for those ``codes`` that have enough neighbours."""
    means, (distances, rows) = np.full((len(neighbours), width), np.nan), neighbours.nearest(0)
    neighbour_labels = np.where(distances < np.inf, labels[rows], -1)
    for code in codes:
        ranks = np.cumsum(neighbour_labels == code, axis=1, dtype=np.int32)
        total = np.where((neighbour_labels == code) & (ranks <= _PER_CLASS), distances, 0).sum(1)
        means[:, code] = np.where(ranks[:, -1] >= _PER_CLASS, total / _PER_CLASS, np.nan)
    return means
