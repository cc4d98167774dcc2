import numpy as np
import pytest

from nearkin.selection import Bootstrap, TimeOrder


def test_bootstrap_draws_whole_groups_and_validates_on_the_rest():
    groups = np.arange(40) % 8
    folds = list(Bootstrap(20).split(np.zeros((40, 1)), groups=groups))
    assert len(folds) == 20
    for train, test in folds:
        assert len(train) == 40
        assert set(groups[train]) == set(range(8)) - set(groups[test]) != set(range(8))


def test_time_order_validates_on_strictly_later_rows_once_each():
    times = np.random.default_rng(0).integers(12, size=100).astype(float)
    times[:3] = np.nan
    folds = list(TimeOrder("when", 4).split({"when": times}))
    assert len(folds) == TimeOrder(times, 4).get_n_splits() == 4
    assert all(times[train].max() < times[test].min() for train, test in folds)
    used = np.concatenate([folds[0][0], *(test for _, test in folds)])
    assert sorted(used) == list(range(3, 100))


@pytest.mark.parametrize("times", [["10", "9", None], ["1 Feb 2021", "30 Jan 2021", None]])
def test_times_spelt_as_text_are_not_ordered_alphabetically(times):
    ((train, test),) = TimeOrder("when").split({"when": times})
    assert (train.tolist(), test.tolist()) == ([1], [0])


@pytest.mark.parametrize(
    ("times", "message"),
    [([5, 5], "2 different times"), (["red", "blue"], "dates or numbers"), ([1], "1 time for 2")],
)
def test_unusable_times_are_named(times, message):
    with pytest.raises(ValueError, match=message):
        list(TimeOrder(times).split([[0], [1]]))


@pytest.mark.parametrize("splitter", [TimeOrder("when", 0), Bootstrap(0)])
def test_a_splitter_needs_a_fold(splitter):
    with pytest.raises(ValueError, match="n_splits must be a whole number, 1 or more"):
        next(splitter.split({"when": [1, 2, 3]}))
