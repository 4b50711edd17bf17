"""Folds keep apart what they promise to, on any labels, groups and times."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oocmkl.model_selection import folds
from oocmkl.model_selection.samples import Labelled

seeds = pytest.mark.parametrize("seed", range(8))


def random_rows(seed):
    random = np.random.default_rng(seed)
    n = random.integers(60, 200)
    return random, Labelled(None, random.integers(3, size=n), 1.0 * random.integers(5, size=n))


def sides(fold, data):
    return fold.training(data).usable, fold.held_out(data).rows


def test_folds_are_stratified_and_keep_every_class_in_training():
    y = np.repeat(["common", "rare", "single"], [90, 6, 1])
    held = [fold.held for fold in folds.shuffled(Labelled(None, y, None), True, 3, 0)]
    assert sorted(np.concatenate(held)) == list(range(96))
    assert [(y[rows] == "rare").sum() for rows in held] == [2, 2, 2]


@seeds
def test_a_hold_out_takes_its_share_of_each_class(seed):
    random, data = random_rows(seed)
    (fold,) = folds.hold_out(data, True, share := random.uniform(0.1, 0.9), seed)
    train, held = sides(fold, data)
    assert sorted([*train, *held]) == data.usable.tolist()
    assert np.abs(np.bincount(data.y[held]) - share * np.bincount(data.y[data.usable])).max() <= 1


@seeds
@pytest.mark.parametrize("share", [None, 0.3])
def test_no_group_is_on_both_sides(seed, share):
    random, data = random_rows(seed)
    groups = random.integers(12, size=len(data.y)).astype(str)
    pairs = [sides(fold, data) for fold in folds.by_group(data, groups, 4, share, seed)]
    for train, held in pairs:
        assert not set(groups[train]) & set(groups[held])
        assert sorted([*train, *held]) == data.usable.tolist()
    if share is None:
        assert sorted(np.concatenate([held for _, held in pairs])) == data.usable.tolist()


@seeds
@pytest.mark.parametrize("share", [None, 0.3])
def test_training_is_all_that_came_before(seed, share):
    random, data = random_rows(seed)
    times = random.integers(40, size=len(data.y))
    for fold in folds.by_time(data, times, 3, share):
        train, held = sides(fold, data)
        assert_array_equal(train, data.usable[times[data.usable] < times[held].min()])
    assert times[held].max() == times[data.usable].max()


def test_too_few_rows_groups_or_times_are_refused():
    data, two = Labelled(None, np.arange(8) % 2, None), np.arange(8) // 4
    with pytest.raises(ValueError, match="too few for 9"):
        folds.shuffled(data, True, 9, 0)
    with pytest.raises(ValueError, match="2 group"):
        folds.by_group(data, two, 3, None, 0)
    with pytest.raises(ValueError, match="share a time"):
        folds.by_time(data, two, 3, None)
