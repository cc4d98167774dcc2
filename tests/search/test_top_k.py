"""Collecting candidates."""

import numpy as np
import pytest

from nearkin.search.top_k import TopK, offer_pairs


@pytest.mark.parametrize("capacity", [16, 64])
def test_a_far_tie_that_overflows_does_not_stop_the_bound_from_tightening(capacity):
    totals = np.r_[np.full(500, 9.0), np.full(500, 4.0), np.linspace(2, 1, 30)]
    top_k = TopK.empty(5, False, 2.0, capacity, np.full(1, np.inf))
    rows = np.arange(len(totals), dtype=np.int32)
    offer_pairs(top_k, np.zeros(len(rows), np.int64), rows, totals)
    assert top_k.bounds[0] < 2 < top_k.least_overflow[0]
    assert set(rows[-5:]) <= set(top_k.rows[0, : top_k.sizes[0]])


@pytest.mark.parametrize("capacity", [16, 64])
def test_a_tie_with_the_farthest_candidate_sets_the_bound(capacity):
    totals, top_k = (
        np.r_[1.0, np.full(13, 2.0)],
        TopK.empty(5, False, 2.0, capacity, np.full(1, np.inf)),
    )
    offer_pairs(top_k, np.zeros(14, np.int64), np.arange(14, dtype=np.int32), totals)
    assert top_k.bounds[0] == pytest.approx(2)
