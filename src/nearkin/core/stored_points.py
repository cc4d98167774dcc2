"""Encoded rows as a model file holds them: named blocks, each dense or sparse."""

from typing import Any

import numpy as np
from scipy import sparse

from nearkin._utils.stored import State, StoredFields
from nearkin.distances.points import Points

_STORED_POINTS = StoredFields(
    numbers="numbers", codes="codes", places="places", constraint_keys="keys"
)


def points_state(points: Points) -> State:
    """Return encoded rows as a model file holds them."""
    return {name: _block_state(block) for name, block in _STORED_POINTS.of(points).items()}


def points_from_state(state: State) -> Points:
    """Return the rows that `points_state` described."""
    return Points(**_STORED_POINTS.arguments({name: _block(one) for name, one in state.items()}))


def _block_state(block: Any) -> Any:
    if isinstance(block, np.ndarray):
        return block
    return {
        "data": block.data,
        "indices": block.indices,
        "indptr": block.indptr,
        "shape": block.shape,
    }


def _block(state: Any) -> Any:
    if isinstance(state, np.ndarray):
        return state
    return sparse.csr_array(
        (state["data"], state["indices"], state["indptr"]), tuple(state["shape"])
    )
