"""The sentences that go with an answer: what was left out, and what its flags mean."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from nearkin._utils.errors import counted, listing
from nearkin._utils.typing import Ints
from nearkin.core.constraints import Constraints
from nearkin.distances.shortlist import reranks
from nearkin.explain.overrides import Choice
from nearkin.table.column import for_json
from nearkin.table.entities import entity_keys

if TYPE_CHECKING:
    from nearkin.explain.explanation import Explanation


def overrides(explanation: "Explanation", identifier: str | None = None) -> list[list[str]]:
    """Return, for each query, a sentence on each thing that the user overrode.

    Rows are named by the column ``identifier``; by default the model's first.
    """
    request, shared = explanation.request, []
    choice, entities = request.choice or Choice(), explanation.model.encoder_.entities_
    if struck := _row_names(explanation, np.array(request.struck, np.int64), identifier):
        shared.append(f"Struck out: {_listing(struck)}.")
    head = explanation.model.snapshot().head
    rates = head.user_rates if head else {}
    shared += [f"Adjustment for {name}: {wording}." for name, wording in rates.items()]
    if choice.n_neighbors:
        shared.append(f"The number of comparables is {choice.n_neighbors:,}.")
    if request.filters:
        shared.append(f"Only rows where {' and '.join(request.filters.descriptions)}.")
    if choice.max_gross is not None:
        shared.append(f"Gross adjustments are capped at {100 * choice.max_gross:g}%.")
    if request.choice == Choice() and entities:
        shared.append(f"One comparable for each {_listing(entities)}.")
    if request.repeats:
        shared.append("Several comparables may be records of the same property or person.")
    if not choice.forced:
        return [[f"User's choice. {text}" for text in shared] for _ in range(len(explanation))]
    firsts = np.array([one.rows[0] for one in choice.forced], np.int64)
    named = list(zip(_row_names(explanation, firsts, identifier), choice.forced, strict=True))
    result = []
    for start, end in pairwise(explanation.starts):
        rows = set(explanation.rows[start:end].tolist())
        used = [(name, one) for name, one in named if rows.intersection(one.rows)]
        lists = {
            "Forced in": [name for name, one in used if one.included],
            "Weight set": [
                f"{name} at {100 * one.share:.3g}%" for name, one in used if one.share is not None
            ],
            "Not used, as a case is not its own evidence": [
                name for name, one in named if rows and (name, one) not in used
            ],
        }
        own = [f"{what}: {', '.join(items)}." for what, items in lists.items() if items]
        result.append([f"User's choice. {text}" for text in (*own, *shared)])
    return result


def notes(explanation: "Explanation", identifier: str | None = None) -> list[list[str]]:
    """Return the other sentences for each query. ``identifier`` is as in `overrides`."""
    model = explanation.model.snapshot()
    source, head, k = model.source, model.head, explanation.request.k(model)
    repeated = _repeated_entities(explanation)
    missing, unseen = source.notes(explanation.cases)
    names, leave_out = np.array(source.encoder.names_, object), explanation.request.leave_out
    own_rows = np.empty(0, np.int64) if leave_out is None else leave_out[leave_out >= 0]
    own = iter(_row_names(explanation, own_rows, identifier))
    entity_rows = explanation.request.entity_rows
    unmet = source.rules and not explanation.found.all()
    blanks = (
        Constraints.of(explanation.model).blanks(source.encoder, explanation.cases) if unmet else {}
    )
    result = []
    for at, found in enumerate(explanation.found):
        sentences = []
        if is_own := leave_out is not None and leave_out[at] >= 0:
            sentences.append(f"Left out, as it is this case itself: {next(own)}.")
        if entity_rows is not None and entity_rows[at].max(initial=0) > is_own:
            sentences.append(_entities_left_out(source.encoder.entities_, entity_rows[at]))
        if reranks(source.metric):
            sentences.append(
                f"The {source.metric} distance re-ranks a Euclidean shortlist, not all rows."
            )
        if repeated[at]:
            sentences.append(f"Listed more than once: {_listing(repeated[at])}.")
        if not found and missing.size and missing[at].all():
            sentences.append("No answer: the case has no value in any column of the distance.")
        elif not found and (blank := [name for name, rows in blanks.items() if rows[at]]):
            sentences.append(f"No answer: the constraints need the case's {_listing(blank)}.")
        elif not found and (explanation.request.filters or explanation.request.choice):
            sentences.append("No answer: no training row meets the user's limits for this case.")
        elif not found and source.rules:
            sentences.append("No answer: no training row meets the constraints for this case.")
        elif not found:
            sentences.append(
                "No answer: no training row is left that this case can be compared with."
            )
        elif explanation.flags["too_few_rows"][at]:
            sentences.append(
                f"Only {found} of the {k} rows asked for {'is' if found == 1 else 'are'} eligible."
            )
        if explanation.flags["tied_vote"][at]:
            nearest = head and head.vote and head.vote.tie_break == "nearest"
            winner = "tied class with the nearest voter" if nearest else "first tied class"
            sentences.append(f"The vote is tied; it goes to the {winner}.")
        if missing[at].any():
            sentences.append(
                f"Not given, so left out of the distance: {_listing(names[missing[at]])}."
            )
        if unseen[at].any():
            sentences.append(
                f"A level that no training row has, in: {_listing(names[unseen[at]])}."
            )
        if found and explanation.flags["no_good_neighbour"][at]:
            sentences.append("No good neighbour: even the nearest row is unusually far.")
        result.append(sentences)
    return result


def _repeated_entities(explanation: "Explanation") -> list[list[str]]:
    """Name, for each query, the entities that have several of its lines."""
    repeated: list[list[str]] = [[] for _ in range(len(explanation))]
    for name in explanation.model.encoder_.entities_ if len(explanation.rows) else ():
        column, queries = explanation.comparables[name], explanation.query_indices
        keys = entity_keys(column)
        order = np.lexsort((keys, queries))
        again = order[1:][(np.diff(keys[order]) == 0) & (np.diff(queries[order]) == 0)]
        for query, label in zip(queries[again], column.take(again).display(), strict=True):
            repeated[query].append(f"{name} {label}")
    return repeated


def _entities_left_out(names: list[str], counts: Ints) -> str:
    """Say how many training rows were left out for sharing each of a case's identifiers."""
    parts = [
        f"{counted(count, 'training row')} with the same {name}"
        for name, count in zip(names, counts, strict=True)
        if count
    ]
    return f"Left out, as a case is not its own evidence: {'; '.join(parts)}."


def _row_names(explanation: "Explanation", rows: Ints, identifier: str | None) -> list[str]:
    """Name training rows by an identifier, or else by number."""
    names = [identifier] if identifier else explanation.model.encoder_.identifiers_
    if not names or not len(rows):
        return [f"row {row}" for row in rows]
    labels = map(for_json, explanation.model.training_set_.take(rows)[names[0]].display())
    return [
        f"row {row}" if label is None else f"{names[0]} {label}"
        for label, row in zip(labels, rows, strict=True)
    ]


def _listing(names: Iterable[object]) -> str:
    return listing(dict.fromkeys(map(str, names)), 12)
