"""Free text, compared by the TF-IDF of its words and of runs of their characters.

The search takes dense coordinates, so a plain model folds the terms into a fixed number of them,
each term with a sign of its own (feature hashing; Weinberger and others, 2009). That keeps the
cosine of two texts up to an error of about ``dimensions ** -0.5``, rare words included, and exactly
if there are no more terms than dimensions. An Auto model gives the field a `Projection` instead.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.errors import check_count
from nearkin._utils.parallel import spans
from nearkin.table.column import Column
from nearkin.table.fields import Field
from nearkin.table.kinds.base import Scaling, Source, SummarisingKind
from nearkin.table.kinds.projection import Features, Projection
from nearkin.table.kinds.vector import scale_together
from nearkin.table.summaries import Tally
from nearkin.table.text_detection import is_text
from nearkin.table.words import Vocabulary, WordCounts, checksums

_MOST_CHARACTERS = 5_000_000  # of the texts from which the vocabulary is learned
_BLOCK_ROWS = 8192
_SCALING_TEXTS = 1000
_DIMENSIONS, _LONG_DIMENSIONS = 256, 1024
_LONG_TEXT = 400  # characters; long texts have small cosines, which need more dimensions


class TextSample(NamedTuple):
    """A column's distinct texts or, of very many, those with the lowest checksums."""

    texts: list[str]
    n_present: int

    @classmethod
    def of(cls, texts: Sequence[str], n_present: int) -> "TextSample":
        """Draw the sample, which does not depend on the order of the texts."""
        distinct = sorted(set(texts))
        ordered = [distinct[at] for at in np.argsort(checksums(distinct), kind="stable")]
        count = np.cumsum([0, *map(len, ordered)]).searchsorted(_MOST_CHARACTERS)
        return cls(ordered[:count], n_present)

    def plus(self, other: "TextSample") -> "TextSample":
        """Return the sample of both sets of rows."""
        return self.of(self.texts + other.texts, self.n_present + other.n_present)


class TextKind(SummarisingKind[TextSample]):
    """Titles, remarks or messages: a column's own, or with ``"from"`` the words of a category."""

    source_counts = (0, 1)
    source_example = "[column]"
    settings = ("dimensions",)

    def coordinates(self, field: Field, sources: Sequence[Source]) -> NDArray[Any]:
        column = self.read(field, sources[0].field.as_text(sources[0].column)).compact()
        projection, n_texts = Projection.of(field), len(column.levels)
        parts = []
        for block in spans(n_texts + 1, _BLOCK_ROWS):  # the last row is a missing value
            codes = np.arange(n_texts + 1)[block]
            some = column._replace(values=np.where(codes < n_texts, codes, -1))
            features = self.features(field, some)
            parts.append(projection.coordinates(features) if projection else _fold(field, features))
        return np.asarray(np.concatenate(parts)[column.values])

    def features(self, field: Field, column: Column) -> Features:
        """Return the TF-IDF of the distinct texts."""
        column = self.read(field, field.as_text(column)).compact()
        counted = WordCounts.of(column.levels.labels)
        return Features(vocabulary_of(field).tf_idf(counted), counted.keys, column.values)

    def summarise(self, field: Field, sources: Sequence[Source]) -> TextSample:
        return sample_of(Tally.of(sources[0].field.as_text(sources[0].column)))

    def infer(self, field: Field, tally: Tally) -> TextSample | None:
        return sample_of(tally) if is_text(field.name, tally) else None

    def fit(self, field: Field, statistics: TextSample) -> Field:
        texts = statistics.texts
        terms, idf = Vocabulary.fit(texts)
        usual = _LONG_DIMENSIONS if sum(map(len, texts)) > _LONG_TEXT * len(texts) else _DIMENSIONS
        asked = check_count("dimensions", field.parameters.get("dimensions", usual))
        dimensions = min(max(asked, 2), len(terms) + 1)
        # Dealt in turn by frequency, the commonest terms do not share a coordinate.
        slots = np.argsort(np.argsort(idf, kind="stable")) % max(dimensions - 1, 1)
        learned = {"terms": terms, "idf": idf, "dimensions": dimensions, "slots": slots}
        return field._replace(parameters={**field.parameters, **learned})

    def scale(self, field: Field, statistics: TextSample) -> Scaling:
        some = Column.of(statistics.texts[:_SCALING_TEXTS])
        coordinates = self.coordinates(field, [Source(field, some)]).astype(float)
        deviation = float(np.linalg.norm(coordinates.std(0))) or 1.0
        return scale_together(field, coordinates.mean(0), deviation)

    def treatment(self, field: Field, scaling: Scaling) -> str:
        projection = Projection.of(field)
        return f"words, by {projection.describe() if projection else 'TF-IDF cosine'}"


def vocabulary_of(field: Field) -> Vocabulary:
    """Return a fitted text column's vocabulary."""
    return Vocabulary(field.parameters["terms"], field.parameters["idf"])


def sample_of(tally: Tally) -> TextSample:
    """Return the sample of a column's texts, without the words for a missing value."""
    present = tally.present()
    return TextSample.of(present.levels.labels, int(present.counts.sum()))


def _fold(field: Field, features: Features) -> NDArray[Any]:
    """Return (rows, dimensions) of length 1.

    The last coordinate marks a text with no known term, which is thus far from all the others.
    """
    parameters, matrix = field.parameters, features.matrix
    assert isinstance(matrix, sparse.csr_array)
    signs = (parameters["terms"][matrix.indices] & 2) - 1.0
    cells = matrix.data * signs, parameters["slots"][matrix.indices], matrix.indptr
    folded = sparse.csr_array(cells, (matrix.shape[0], parameters["dimensions"])).toarray()
    folded[:, -1] = ~folded.any(1)
    return features.by_row((folded / np.linalg.norm(folded, axis=1)[:, None]).astype(np.float32))
