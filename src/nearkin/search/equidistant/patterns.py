"""Sort queries by the columns that they do not compare, and find those that meet large ties."""

from functools import cached_property
from typing import Any

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.distances import Points
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.terms import GOWER
from nearkin.search.duplicates import label_rows, random_sample
from nearkin.search.equidistant.keys import VaryingKeys
from nearkin.search.equidistant.levels import MANY_LEVELS, first_of_equal_cost, relabelled
from nearkin.search.searcher import Corpus

LARGE_TIE = 32
"""With fewer entries than this in a typical tie, the ordinary search is as quick."""

_ROWS_PER_ENTRY = 32  # grouping this many training rows costs about as much as one tied entry
_FEWEST_PAIRS = 2**17  # of a query and a row; with fewer, listing ties is quicker than sampling
_QUERIES_TO_COME = 128  # a small batch counts as this many, since the sample serves later ones
_ALWAYS_SAMPLED = 16  # the commonest patterns of a batch
_REMEMBERED = 1024  # patterns
_RARE = 8  # a level with more than this times k rows seldom needs neighbours of other levels
_SPLIT_COST = 4  # two searches and their merge, over the cost of one search


class Patterns:
    """How large the ties are among some training rows, for each pattern of uncompared columns.

    A *pattern* is a flag for each column of the distance: numbers, categories, then locations.
    """

    def __init__(self, corpus: Corpus, distance: BuiltinDistance) -> None:
        self.corpus, self.distance = corpus, distance
        self._weightless = (distance.terms.weights == 0) & distance.takes_missing
        self._concerns_all = bool(self._weightless.any()) or any(
            rule.kind not in ("same", "within_km") for rule in corpus.rules
        )
        self._tie_sizes: dict[tuple[bytes, bool], float] = {}

    @classmethod
    def of(cls, corpus: Corpus) -> "Patterns | None":
        """Return the patterns of a corpus, or None if its rows cannot be grouped."""
        distance = corpus.distance
        if isinstance(distance, BuiltinDistance) and not distance.is_sparse:
            return cls(corpus, distance) if corpus.points.n_rows > LARGE_TIE else None
        return None

    def with_large_ties(self, queries: Points) -> list[tuple[Mask, Ints]]:
        """Return the patterns that repay grouping the rows, each with its queries' positions."""
        if self._concerns_all or (self.distance.takes_missing and not queries.are_complete()):
            return self._repaying(queries, across_levels=False)
        return []

    def with_rare_levels(self, queries: Points, k: int) -> tuple[int, Ints] | None:
        """Return a column of codes, and the queries that would tie with many of its levels."""
        for column, (_, sizes) in self._many_levels.items() if queries.codes.size else ():
            codes = queries.codes[:, column]
            rare = np.flatnonzero((codes >= 0) & (sizes[codes.clip(0)] <= _RARE * k))
            if len(rare) and (tied := self._repaying(queries.take(rare), across_levels=True)):
                return column, rare[np.concatenate([positions for _, positions in tied])]
        return None

    def _repaying(self, queries: Points, across_levels: bool) -> list[tuple[Mask, Ints]]:
        """Return the patterns whose ties are large enough, each with its queries' positions."""
        n_rows = self.corpus.points.n_rows
        if n_rows * max(queries.n_rows, _QUERIES_TO_COME) < _FEWEST_PAIRS:
            return []
        flags = self._weightless[None]
        if self.distance.takes_missing and not queries.are_complete():
            flags = flags | _unknown(queries)
        if len(flags) == 1:
            size = self._tie_size(flags[0], across_levels)
            repays = size >= LARGE_TIE and self._repays(size, queries.n_rows)
            return [(flags[0], np.arange(queries.n_rows))] if repays else []
        labels, firsts = label_rows(Points.of(np.packbits(flags, axis=1)))
        patterns, counts = flags[firsts], np.bincount(labels)
        worth_sampling = np.ones(len(patterns), bool)
        if len(patterns) > _ALWAYS_SAMPLED:  # guess the others as if columns were independent
            compared = ~patterns
            if across_levels:
                compared[:, np.add(list(self._many_levels), queries.numbers.shape[1])] = False
            agreement = np.exp(np.einsum("pc,c->p", compared, self._log_agreement))
            worth_sampling = self._repays(n_rows * agreement, counts)
            worth_sampling[np.argsort(-counts)[:_ALWAYS_SAMPLED]] = True
        return [
            (patterns[label], np.flatnonzero(labels == label))
            for label in np.flatnonzero(worth_sampling)
            if self._repays(self._tie_size(patterns[label], across_levels), counts[label])
        ]

    def flatten(self, points: Points, pattern: Mask) -> Points:
        """Return rows with one value in each of a pattern's columns, which moves no distance."""
        d, c = points.numbers.shape[1], points.codes.shape[1]
        flags = pattern[:d], pattern[d : d + c], np.repeat(pattern[d + c :], 2)
        compared: list[Any] = [points.numbers, points.codes, points.places]
        blocks = []
        for block, flat in zip(compared, flags, strict=True):
            if flat.any():
                block, columns = block.copy(), block[:, flat]
                filled = np.fmax.reduce(columns)
                if self.distance.terms.formula == GOWER:  # it counts which columns a pair shares
                    missing = columns < 0 if block.dtype == np.int32 else np.isnan(columns)
                    filled = np.where(missing, columns, filled)
                block[:, flat] = filled
            blocks.append(block)
        return Points.of(blocks[0], blocks[1], blocks[2], points.keys)

    @cached_property
    def varying_keys(self) -> VaryingKeys:
        """The keys in which the rows of a group may differ."""
        return VaryingKeys.choose(self.corpus.rules, self._sample.keys)

    @cached_property
    def shared_keys(self) -> Floats:
        """(rows, keys) the part of their keys that the rows of a group have in common."""
        return self.varying_keys.shared(self.corpus.points.keys)

    def _repays(self, tie_sizes: Floats | float, n_queries: Ints | int) -> Mask:
        saved = np.multiply(tie_sizes, n_queries) * _ROWS_PER_ENTRY
        return np.asarray((tie_sizes >= LARGE_TIE) & (saved >= self.corpus.points.n_rows))

    def _tie_size(self, pattern: Mask, across_levels: bool) -> float:
        """Estimate how many entries of a typical tie would be saved, and remember it."""
        size = self._tie_sizes.get(key := (pattern.tobytes(), across_levels))
        if size is None:
            flat, varying = self.flatten(self._sample, pattern), self.varying_keys.columns
            estimate = self._across_levels if across_levels else self._within_group
            size = estimate(flat._replace(keys=np.delete(flat.keys, varying, 1)))
            if varying and size >= LARGE_TIE:  # only now is a pass over all the keys worth making
                size = estimate(flat._replace(keys=self.shared_keys[self._sampled]))
            if len(self._tie_sizes) >= _REMEMBERED:
                self._tie_sizes = {}
            self._tie_sizes[key] = size
        return size

    def _within_group(self, flat: Points) -> float:
        return self._distinct_in_group(flat, self._copies_in_sample)

    def _across_levels(self, flat: Points) -> float:
        merged = flat
        for column, (labels, _) in self._many_levels.items():
            merged = relabelled(merged, column, labels)
        return self._distinct_in_group(merged, _copies(flat)) / _SPLIT_COST

    def _distinct_in_group(self, grouped: Points, copies: Ints) -> float:
        """Return the mean number of distinct training rows in the group of a sampled row.

        ``grouped`` is the sample with each group's rows made equal, and ``copies`` counted each row
        before that. A row seen once stands for many distinct ones, and a repeated row for one.
        """
        groups = label_rows(grouped)[0]
        stands_for = np.where(copies == 1, self.corpus.points.n_rows / len(groups), 1 / copies)
        return float((np.bincount(groups, stands_for)[groups] - stands_for).mean())

    @cached_property
    def _many_levels(self) -> dict[int, tuple[Ints, Ints]]:
        """The columns of codes that may be split: `first_of_equal_cost`, and each level's rows."""
        terms, splittable = self.distance.terms, {}
        for column in np.flatnonzero(np.diff(terms.level_starts) > MANY_LEVELS).tolist():
            labels, codes = first_of_equal_cost(terms, column), self.corpus.points.codes[:, column]
            sizes = np.bincount(codes[codes >= 0], minlength=len(labels))
            if np.count_nonzero(sizes) - len(np.unique(labels[sizes > 0])) >= MANY_LEVELS:
                splittable[column] = labels, sizes
        return splittable

    @cached_property
    def _sampled(self) -> Ints:
        return random_sample(self.corpus.points)

    @cached_property
    def _sample(self) -> Points:
        return self.corpus.points.take(self._sampled)

    @cached_property
    def _copies_in_sample(self) -> Ints:
        return _copies(self._sample)

    @cached_property
    def _log_agreement(self) -> Floats:
        """(columns,) the logarithm of the chance that two sampled rows agree in each column."""
        numbers, codes, places, _ = self._sample
        columns = [*numbers.T, *codes.T, *places.T[::2]]
        counts = [np.unique(column, return_counts=True)[1] for column in columns]
        return np.log([count @ count / len(numbers) ** 2 for count in counts])


def _copies(points: Points) -> Ints:
    """Return how often each row occurs."""
    labels = label_rows(points)[0]
    return np.bincount(labels)[labels]


def _unknown(queries: Points) -> Mask:
    """Return (queries, columns), where the missing values and unseen levels are."""
    numbers, codes, places, _ = queries
    nowhere = np.isnan(places[:, ::2] + places[:, 1::2])
    return np.concatenate([~np.isfinite(numbers), codes < 0, nowhere], axis=1)
