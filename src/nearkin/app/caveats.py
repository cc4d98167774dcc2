"""Reasons why new cases may not get a model's score, each with the setting that mends it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nearkin._utils.errors import Message
from nearkin.selection.leakage import find_giveaways, known_entity_notes

if TYPE_CHECKING:
    from nearkin.models.predictors import Predictor

_SAMPLED_ROWS = 5000


def gives_advice(note: str) -> bool:
    """Say whether a note on a score tells how to fit again."""
    return bool(Message.of(note).settings)


def caveats(model: Predictor, grouped: bool) -> list[str]:
    """Return the notes on target leakage and on known entities. An Auto model has its own."""
    if hasattr(model, "held_out_"):
        return list(filter(gives_advice, model.held_out_.notes))
    training_set, encoder = model.training_set_, model.encoder_
    rows = np.arange(0, training_set.n_rows, training_set.n_rows // _SAMPLED_ROWS + 1)
    points = encoder.points(training_set.take(rows), notify=False)
    aggregator, rows = training_set.aggregator_for(model.aggregator_, rows)
    classes = aggregator.is_classifier
    targets = aggregator.y[rows].reshape(len(rows), -1).T
    notes = [
        note
        for values, name in zip(targets, model.target_names_, strict=False)
        for note in find_giveaways(encoder, points, values, classes, name).notes
    ]
    return [*notes, *known_entity_notes(encoder, grouped)]
