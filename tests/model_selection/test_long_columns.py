"""Folds and labels of many rows are those of few, and take no RAM that grows with the rows."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold

from oocmkl.kernels import RBF
from oocmkl.model_selection import folds, row_arrays
from oocmkl.model_selection.samples import Labelled
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import problem


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(row_arrays, "MOST_BYTES_IN_RAM", 0)
    monkeypatch.setattr(row_arrays, "ROWS_AT_ONCE", 7)


def test_folds_made_in_pieces_are_those_of_whole_arrays(small_pieces):
    random = np.random.default_rng(0)
    y, groups = random.integers(3, size=200), random.integers(20, size=200)
    data = Labelled(None, y, 1.0 * random.integers(4, size=200))
    usable = np.flatnonzero(data.weights)
    rows = np.random.default_rng(5).permutation(usable)
    rows = rows[np.argsort(y[rows], kind="stable")]
    for block, fold in enumerate(folds.shuffled(data, True, 4, 5)):
        assert_array_equal(fold.held, np.sort(rows[block::4]))
    peers = GroupKFold(4).split(usable, groups=groups[usable])
    sizes = [len(fold.held) for fold in folds.by_group(data, groups, 4, None, 5)]
    assert sizes == [len(held) for _, held in peers]


@pytest.mark.parametrize("labels", [float, int, str, object])
def test_labels_read_in_pieces_give_the_same_search(labels, request):
    X, y = problem("regression" if labels is float else "binary")
    kind, weights = MKLRegressor if labels is float else MKLClassifier, np.arange(len(y)) % 3
    y = y if labels is float else np.unique(y, return_inverse=True)[1].astype(labels)
    whole = kind([RBF(0.5)], C="auto", n_centers=10, n_jobs=1).fit(X, y, weights)
    request.getfixturevalue("small_pieces")
    pieced = kind([RBF(0.5)], C="auto", n_centers=10, n_jobs=1).fit(X, y, weights)
    assert_allclose(*(model.cv_results_["mean_test_score"] for model in (whole, pieced)))
    assert pieced.predict(X).dtype == whole.predict(X).dtype


def test_no_kind_of_fold_holds_a_long_column():
    n = 1_000_000
    data, keys = Labelled(None, np.arange(n) % 3, np.ones(n)), np.arange(n) % 1000
    tracemalloc.start()
    try:
        for fold, *_ in (
            folds.shuffled(data, True, 5, 0),
            folds.hold_out(data, False, 0.5, 0),
            folds.by_group(data, keys, 5, None, 0),
            folds.by_time(data, keys, 5, None),
        ):
            train, held = fold.training(data), fold.held_out(data, 5000)
            assert len(np.unique(held.rows)) == 5000 and not train.weights[held.rows].any()
        assert tracemalloc.get_traced_memory()[1] < 3 * n
    finally:
        tracemalloc.stop()
