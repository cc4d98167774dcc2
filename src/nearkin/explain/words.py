"""Say, of each text column, which words a case shares with a comparable and which adjust it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.table import TableEncoder
from nearkin.table.fields import Field
from nearkin.table.kinds.projection import Projection
from nearkin.table.kinds.text import vocabulary_of
from nearkin.table.words import join_runs, split_words

_MOST_SHARED, _MOST_BEHIND = 4, 3
_LONGEST_WORD = 14  # characters that are shown
_LEAST_EFFECT = 0.25  # of the largest, for a word to be named


def add_words(records: list[dict[str, Any]], encoder: TableEncoder, outputs: list[str]) -> None:
    """Give each neighbour in the records its ``words``, by text column.

    ``shared`` are the rarest words that both texts have. ``case_only`` and ``row_only`` are those,
    in just one of them, that do most to move the column's adjustment in its direction.
    """
    for field in encoder.fields_:
        if field.kind != "text" or not field.used:
            continue
        source = (field.sources or [field.name])[0]
        rows = (row for record in records for row in (record, *record["neighbours"]))
        lexicon = _Lexicon(field, [row["values"].get(source) for row in rows])
        for record in records:
            signed = record.get("signed_class")
            for line in record["neighbours"]:
                amount = line.get("adjustments", {}).get(field.name)
                amount = amount.get(signed) if isinstance(amount, dict) else amount
                texts = record["values"].get(source), line["values"].get(source)
                output = outputs.index(signed) if signed else 0
                line.setdefault("words", {})[field.name] = lexicon.compare(*texts, amount, output)


def describe_words(words: dict[str, list[str]]) -> tuple[str, str]:
    """Put in a phrase the shared words, and in another those behind the adjustment.

    >>> describe_words({"shared": ["roof", "new"], "case_only": ["granite"], "row_only": []})
    ('both: roof, new', '[case: granite]')
    """
    sides = {"case": words["case_only"], "row": words["row_only"]}
    behind = "; ".join(f"{side}: {_listed(some)}" for side, some in sides.items() if some)
    shared = _listed(words["shared"])
    return shared and f"both: {shared}", behind and f"[{behind}]"


def _listed(words: list[str]) -> str:
    return ", ".join(word[:_LONGEST_WORD] for word in words)


class _Lexicon:
    """The rarity of each word of some texts, and its effect on the scores of each output."""

    def __init__(self, field: Field, texts: Sequence[object]) -> None:
        self._split = cache(_distinct_words)
        words = list(dict.fromkeys(word for text in texts for word in self._split(text)))
        vocabulary = vocabulary_of(field)
        counts = vocabulary.terms_by_word(words)[0][:, : len(vocabulary.terms)]
        weights = counts.multiply(vocabulary.idf).tocsr()
        rarity = weights.max(axis=1).toarray().ravel() if min(weights.shape) else [0] * len(words)
        self._rarity = dict(zip(words, rarity, strict=True))
        self._effects: dict[str, Floats] = {}
        if (projection := Projection.of(field)) and projection.n_scores:
            effects = weights @ projection.coefficients[-1] @ field.parameters["score_outputs"]
            self._effects = dict(zip(words, effects, strict=True))

    def compare(
        self, case: object, row: object, amount: float | None, output: int
    ) -> dict[str, list[str]]:
        in_case, in_row = self._split(case), self._split(row)
        shared = {word: self._rarity[word] for word in in_case if word in in_row}
        pushes: dict[str, float] = {}
        if amount and self._effects:
            for own, other, sign in (in_case, in_row, 1), (in_row, in_case, -1):
                unit = sign * np.sign(amount) / max(len(own), 1) ** 0.5
                pushes |= {w: unit * self._effects[w][output] for w in own if w not in other}
        least = _LEAST_EFFECT * max([0.0, *pushes.values()])
        behind = _largest(
            {word: push for word, push in pushes.items() if push > least}, _MOST_BEHIND
        )
        return {
            "shared": join_runs(_largest(shared, _MOST_SHARED)),
            "case_only": join_runs(word for word in behind if word in in_case),
            "row_only": join_runs(word for word in behind if word in in_row),
        }


def _distinct_words(text: object) -> dict[str, None]:
    """Return a cell's words in order, without e-mail addresses, which a page may have to hide."""
    pieces = [] if text is None else str(text).split()
    return dict.fromkeys(split_words(" ".join(piece for piece in pieces if "@" not in piece[1:])))


def _largest(sizes: dict[str, float], count: int) -> list[str]:
    """Return the words with the largest sizes, in the order that they came in."""
    chosen = set(sorted(sizes, key=sizes.__getitem__, reverse=True)[:count])
    return [word for word in sizes if word in chosen]
