"""Sort queries by the columns that they do not compare, and find those that meet large ties."""

from functools import cached_property

import numpy as np

from nearkin.distances import Points
from nearkin.distances.distance import BuiltinDistance
from nearkin.distances.points import Floats, Ints
from nearkin.distances.terms import GOWER
from nearkin.search.duplicates import number_rows, random_sample
from nearkin.search.equidistant.keys import VaryingKeys
from nearkin.search.searcher import Corpus, Mask

LARGE_TIE = 32
"""With fewer entries than this in a typical tie, the ordinary search is as quick."""

_ROWS_PER_ENTRY = 32  # grouping this many training rows costs about as much as one tied entry
_ALWAYS_SAMPLED = 16  # the commonest patterns of a batch
_REMEMBERED = 1024  # patterns


class Patterns:
    """How large the ties are among some training rows, for each pattern of uncompared columns.

    A *pattern* is a flag for each column of the distance: numbers, then levels, then places.
    """

    def __init__(self, corpus: Corpus, distance: BuiltinDistance) -> None:
        self.corpus, self.distance = corpus, distance
        self._weightless = (distance.terms.weights == 0) & distance.takes_gaps
        self._concerns_all = bool(self._weightless.any()) or any(
            rule.kind not in ("same", "within_km") for rule in corpus.rules
        )
        self._tie_sizes: dict[bytes, float] = {}

    @classmethod
    def of(cls, corpus: Corpus) -> "Patterns | None":
        """Return the patterns of a corpus, or None if its rows cannot be grouped."""
        distance = corpus.distance
        if isinstance(distance, BuiltinDistance) and not distance.is_sparse:
            return cls(corpus, distance) if corpus.points.n_rows > LARGE_TIE else None
        return None

    def with_large_ties(self, queries: Points) -> list[tuple[Mask, Ints]]:
        """Return the patterns that repay grouping the rows, each with its queries' positions."""
        if self.distance.takes_gaps and _has_unknown(queries):
            flags = _unknown(queries) | self._weightless
        elif self._concerns_all:
            flags = self._weightless[None]
        else:
            return []
        if len(flags) == 1:
            repays = self._repays(self._tie_size(flags[0]), queries.n_rows)
            return [(flags[0], np.arange(queries.n_rows))] if repays else []
        labels, firsts = number_rows(Points.of(np.packbits(flags, axis=1)))
        patterns, counts = flags[firsts], np.bincount(labels)
        worth_sampling = np.ones(len(patterns), bool)
        if len(patterns) > _ALWAYS_SAMPLED:  # guess the others as if columns were independent
            agreement = np.exp(np.einsum("pc,c->p", ~patterns, self._log_agreement))
            worth_sampling = self._repays(self.corpus.points.n_rows * agreement, counts)
            worth_sampling[np.argsort(-counts)[:_ALWAYS_SAMPLED]] = True
        return [
            (patterns[label], np.flatnonzero(labels == label))
            for label in np.flatnonzero(worth_sampling)
            if self._repays(self._tie_size(patterns[label]), counts[label])
        ]

    def flatten(self, points: Points, pattern: Mask) -> Points:
        """Return rows with one value in each of a pattern's columns, which moves no distance."""
        d, c = points.numbers.shape[1], points.codes.shape[1]
        flags = pattern[:d], pattern[d : d + c], np.repeat(pattern[d + c :], 2)
        blocks = []
        for block, flat in zip(points[:3], flags, strict=True):
            if flat.any():
                block, columns = block.copy(), block[:, flat]
                filled = np.fmax.reduce(columns)
                if self.distance.terms.kind == GOWER:  # it counts which columns a pair shares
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

    def _tie_size(self, pattern: Mask) -> float:
        """Estimate how many entries the ordinary search would list for a typical query's group."""
        size = self._tie_sizes.get(pattern.tobytes())
        if size is None:
            flat, varying = self.flatten(self._sample, pattern), self.varying_keys.columns
            size = self._distinct_in_group(flat._replace(keys=np.delete(flat.keys, varying, 1)))
            if varying and size >= LARGE_TIE:  # only now is a pass over all the keys worth making
                size = self._distinct_in_group(flat._replace(keys=self.shared_keys[self._sampled]))
            if len(self._tie_sizes) >= _REMEMBERED:
                self._tie_sizes = {}
            self._tie_sizes[pattern.tobytes()] = size
        return size

    def _distinct_in_group(self, flat: Points) -> float:
        """Return the mean number of distinct training rows in the group of a sampled row.

        A row seen once in the sample stands for many distinct ones, and a repeated row for one.
        """
        groups, copies = number_rows(flat)[0], self._copies_in_sample
        stands_for = np.where(copies == 1, self.corpus.points.n_rows / flat.n_rows, 1 / copies)
        return float((np.bincount(groups, stands_for)[groups] - stands_for).mean())

    @cached_property
    def _sampled(self) -> Ints:
        return random_sample(self.corpus.points)

    @cached_property
    def _sample(self) -> Points:
        return self.corpus.points.take(self._sampled)

    @cached_property
    def _copies_in_sample(self) -> Ints:
        labels = number_rows(self._sample)[0]
        return np.bincount(labels)[labels]

    @cached_property
    def _log_agreement(self) -> Floats:
        """(columns,) the logarithm of the chance that two sampled rows agree in each column."""
        numbers, codes, places, _ = self._sample
        columns = [*numbers.T, *codes.T, *places.T[::2]]
        counts = [np.unique(column, return_counts=True)[1] for column in columns]
        return np.log([count @ count / len(numbers) ** 2 for count in counts])


def _has_unknown(queries: Points) -> bool:
    """Say whether any query has a missing value or an unseen level."""
    numbers, codes, places, _ = queries
    return bool(
        np.count_nonzero(np.isfinite(numbers)) < numbers.size
        or (codes.size and np.count_nonzero(codes < 0))
        or (places.size and np.count_nonzero(np.isnan(places)))
    )


def _unknown(queries: Points) -> Mask:
    """Return (queries, columns), where the missing values and unseen levels are."""
    numbers, codes, places, _ = queries
    nowhere = np.isnan(places[:, ::2] + places[:, 1::2])
    return np.concatenate([~np.isfinite(numbers), codes < 0, nowhere], axis=1)
