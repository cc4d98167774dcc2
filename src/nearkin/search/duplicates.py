"""Groups of duplicate rows, so that an index holds each distinct row once, however it repeats."""

from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen, frozen_record, inlined, jit
from nearkin._utils.typing import Ints
from nearkin.distances.points import Points

_SAMPLE = 2048
_WORTHWHILE = 1.5  # the number of copies of itself that a typical row must have
_MIX = np.uint64(0x9E3779B97F4A7C15)


class DuplicateGroups(NamedTuple):
    """Which rows are identical. If too few are for grouping to pay, every array is empty."""

    labels: NDArray[np.int32]  # (rows,) each row's group
    representatives: NDArray[np.int32]  # (groups,) the row that stands for each in the index
    starts: Ints  # (groups + 1,) where each starts in members
    members: Ints  # the rows, group by group, rising within each

    @classmethod
    def find(cls, points: Points) -> Self:
        """Group the rows, if a sample shows that they repeat enough."""
        n = points.n_rows
        if n > 32 and not points.is_sparse:
            rows = random_sample(points)
            sample = points.take(rows) if len(rows) < n else points
            sizes = np.bincount(label_rows(sample)[0])
            if sizes @ (sizes - 1) * n > _WORTHWHILE * sample.n_rows**2:
                labels, representatives = label_rows(points)
                narrow = labels.astype(np.min_scalar_type(len(representatives)))  # for a radix sort
                starts = np.append(0, np.cumsum(np.bincount(labels)))
                return frozen_record(
                    cls(labels, representatives, starts, np.argsort(narrow, kind="stable"))
                )
        return cls.none()

    @classmethod
    @cache
    def none(cls) -> Self:
        """Return the groups that treat every row as distinct."""
        small, large = frozen((), np.int32), frozen((), np.int64)
        return cls(small, small, large, large)

    def indexed_rows(self, n: int) -> NDArray[np.int32]:
        """Return the rows, of ``n``, that an index holds."""
        return (
            self.representatives.copy()
            if len(self.representatives)
            else np.arange(n, dtype=np.int32)
        )

    def among(self, allowed: NDArray[np.bool_]) -> tuple[Self, NDArray[np.bool_]]:
        """Return the groups of the allowed rows alone, and flags for the groups that have any."""
        if not len(self.representatives):
            return self, allowed
        kept = allowed[self.members]
        starts = np.append(0, np.cumsum(kept))[self.starts]
        groups = frozen_record(self._replace(starts=starts, members=self.members[kept]))
        return groups, (np.diff(starts) > 0)[self.labels]


def stratified_sample(n: int, size: int) -> Ints:
    """Return ``size`` of ``n`` positions, one from each equal stretch, at irregular offsets."""
    if size >= n:
        return np.arange(n)
    edges = np.arange(size + 1) * n // size
    jitter = np.arange(size) ** 2 * (5**0.5 - 1) / 2 % 1
    return np.asarray(edges[:-1] + jitter * np.diff(edges), np.int64)


def random_sample(points: Points) -> Ints:
    """Return a sample that shows how much rows repeat; a stratified one misses adjacent copies."""
    n, size = points.n_rows, min(max(2**20 // (points.numbers.shape[1] + 1), 256), _SAMPLE)
    return np.random.default_rng(0).choice(n, size, replace=False) if n > size else np.arange(n)


def label_rows(points: Points) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return a label for each row, equal for identical rows, and the first row of each label."""
    n = points.n_rows
    blocks = tuple(frozen(block).view(np.uint8) for block in points)
    labels, representatives = np.empty(n, np.int32), np.empty(n, np.int32)
    table = np.zeros(1 << (2 * n).bit_length(), np.int32)
    salts = np.arange(1, max(block.shape[1] for block in blocks) + 1, dtype=np.uint64) * _MIX
    salts = ((salts ^ salts >> np.uint64(29)) * _MIX >> np.uint64(32)).astype(np.uint32)
    return labels, representatives[
        : _hash_rows(blocks, salts, table, labels, representatives)
    ].copy()


@inlined
def _identical(blocks: Any, row: int, other: int) -> bool:
    differences = 0
    for block in blocks:
        left, right = block[row], block[other]
        for j in range(len(left)):
            differences |= left[j] ^ right[j]
    return differences == 0


@jit
def _hash_rows(blocks: Any, salts: Any, table: Any, labels: Any, representatives: Any) -> int:
    """Number the distinct rows through a hash table of their bytes, and return how many."""
    count = 0
    for row in range(len(labels)):
        digest = np.uint64(0)
        for block in blocks:
            values = block[row]
            for j in range(len(values)):
                digest += np.uint64(values[j]) * np.uint64(salts[j])
            digest = (digest ^ digest >> np.uint64(32)) * _MIX
        slot = np.int64(digest >> np.uint64(31)) & (len(table) - 1)
        while table[slot] and not _identical(blocks, row, representatives[table[slot] - 1]):
            slot = (slot + 1) & (len(table) - 1)
        if not table[slot]:
            representatives[count], count = row, count + 1
            table[slot] = count
        labels[row] = table[slot] - 1
    return count
