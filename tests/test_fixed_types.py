"""A kernel that is called without Numba's dispatch gives what the ordinary call gives."""

import numpy as np
import pytest

from nearkin._utils.jit import with_fixed_types
from nearkin.search.ties import count_rows


def test_each_caller_keeps_the_types_of_its_first_call():
    starts = np.array([0, 2, 3])
    callers = {dtype: with_fixed_types(count_rows) for dtype in (np.int64, np.int32)}
    for counts in [1, 2, 3], [4, 5, 6]:
        for dtype, call in callers.items():
            sums = np.zeros(2, np.int64)
            call(starts, np.array(counts, dtype), sums)
            assert sums.tolist() == [sum(counts[:2]), counts[2]]


def test_items_of_another_size_are_refused_and_not_misread():
    call, starts, sums = with_fixed_types(count_rows), np.array([0, 1]), np.zeros(1, np.int64)
    call(starts, np.ones(1, np.int64), sums)
    with pytest.raises(TypeError):
        call(starts, np.ones(1, np.int32), sums)
