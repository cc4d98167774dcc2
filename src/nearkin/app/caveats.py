"""Reasons why new cases may not get a model's score, each with the setting that mends it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nearkin._utils.errors import Message
from nearkin.core.aggregation import VoteAggregator
from nearkin.selection.leakage import find_giveaways, known_entity_notes

if TYPE_CHECKING:
    from nearkin.models.predictors import Predictor

_SAMPLED_ROWS = 5000


def gives_advice(note: str) -> bool:
    """Say whether a note on a score tells how to fit again."""
    return bool(Message.of(note).settings)


def caveats(model: Predictor, grouped: bool) -> list[str]:
    """Return the notes on giveaways and on known entities. An Auto model has made its own."""
    if hasattr(model, "held_out_"):
        return list(filter(gives_advice, model.held_out_.notes))
    base, encoder = model.training_set_, model.encoder_
    rows = np.arange(0, base.n_rows, base.n_rows // _SAMPLED_ROWS + 1)
    points = encoder.points(base.take(rows), notify=False)
    aggregator, rows = base.aggregator_for(model.aggregator_, rows)
    classes = isinstance(aggregator, VoteAggregator)
    targets = [aggregator.labels[rows]] if classes else aggregator.targets[rows].T
    notes = [
        note
        for values, name in zip(targets, model.target_names_, strict=False)
        for note in find_giveaways(encoder, points, values, classes, name).notes
    ]
    return [*notes, *known_entity_notes(encoder, grouped)]
