"""Change a fitted encoder so that its text and vector columns fill only a few coordinates."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin._utils.typing import Floats, Ints
from nearkin.table.column import Column
from nearkin.table.encoder import TableEncoder
from nearkin.table.fields import Field
from nearkin.table.kinds import KINDS
from nearkin.table.kinds.base import MISMATCH
from nearkin.table.kinds.projection import Features, HasFeatures
from nearkin.table.kinds.text import TextKind, sample_of
from nearkin.table.summaries import Tally
from nearkin.table.table import Table
from nearkin.table.text_detection import has_words

_FEWEST_LEVELS = 20  # of a category whose words are worth a trial
_FEWEST_WORDS = 2.0


class Reducible(NamedTuple):
    """A column that has `Features`.

    Attributes
    ----------
    field : Field
    column : Column
    optional : bool
        Whether it is the words of a category, which the encoder does not have yet.
    rows : int64 array, optional
        A sample of the rows. The others are then taken as missing.
    """

    field: Field
    column: Column
    optional: bool = False
    rows: Ints | None = None

    def features(self) -> Features:
        """Return the features of the cells."""
        kind = KINDS[self.field.kind]
        assert isinstance(kind, HasFeatures)
        if self.rows is None:
            return kind.features(self.field, self.column)
        features = kind.features(self.field, self.column.take(self.rows))
        cell_of = np.full(len(self.column.values), -1)
        cell_of[self.rows] = features.cell_of
        return features._replace(cell_of=cell_of)


def reducible_columns(encoder: TableEncoder, table: Table) -> Iterator[Reducible]:
    """Yield the text and vector columns, and the words of categories such as a laptop's processor.

    A category to which the user gave a kind is left as it is.
    """
    taken = {source for field in encoder.fields_ for source in field.sources}
    for field in filter(lambda field: field.used, encoder.fields_):
        if isinstance(KINDS[field.kind], HasFeatures):
            yield Reducible(field, table[(field.sources or [field.name])[0]])
        elif field.kind == "unordered" and len(field.levels) >= _FEWEST_LEVELS and not field.why:
            name, column = f"{field.name} words", table[field.name].as_text()
            is_free = encoder.schema_.header.find(name) is None and field.name not in taken
            if is_free and has_words(field.name, tally := Tally.of(column), _FEWEST_WORDS):
                words = Field(name, "text", sources=(field.name,), scale="auto")
                words = TextKind().fit(words._replace(weight=field.weight), sample_of(tally))
                yield Reducible(words, column, optional=True)


def with_fields(encoder: TableEncoder, changed: Mapping[str, tuple[Field, Floats]]) -> TableEncoder:
    """Return an encoder with new or replaced columns in the block of numbers, each z-scored.

    ``changed`` gives each column's field and the coordinates of some of its rows.
    """
    if not changed:
        return encoder
    schema, fields = encoder.schema_, dict(encoder.schema_.fields)
    scales, n_numbers = schema.scales, len(schema.centres)
    order, weights = schema.order[:n_numbers], scales.weights[:n_numbers]
    table = np.column_stack([order, schema.centres, scales.numbers, weights, scales.unseen])
    for name, (field, values) in changed.items():
        known = (at for at, old in fields.items() if old.name == name)
        position = next(known, max(schema.header.width, max(fields) + 1))
        fields[position], deviations = field, np.nanstd(values, 0)
        factors = 1 / np.where(deviations > 0, deviations, 1)
        parts = position, np.nanmean(values, 0), factors, field.weight / len(factors), MISMATCH
        rows = np.column_stack(np.broadcast_arrays(*parts))
        table = np.vstack([table[table[:, 0] < position], rows, table[table[:, 0] > position]])
    order, centres, factors, weights, unseen = table.T.copy()
    weights = np.append(weights, scales.weights[n_numbers:])
    schema = replace(
        schema,
        fields=fields,
        order=np.append(order.astype(np.int64), schema.order[n_numbers:]),
        scales=replace(scales, numbers=factors, weights=weights, unseen=unseen),
        centres=centres,
    )
    return copy(encoder)._set_schema(schema)
