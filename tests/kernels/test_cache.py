"""Columns kept in memory, against dense NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from oocmkl.kernels.cache.columns import CachedMatrix
from oocmkl.kernels.cache.triangle import INDEX_BYTES
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.runtime.lanes import padded
from oocmkl.runtime.workers import Workers
from tests import reference
from tests.kernels.evaluation import ROOMY, SHAPES, TINY, setup


def matrix_and_truth(n, shape="tiles", **options):
    X, specs, d = SHAPES[shape].rows(n, 0), SHAPES[shape].exponentials([1.0]), np.ones(3)
    kernel, space = setup(specs, X, X, np.float64, **options)
    return KernelMatrix(kernel.evaluator(d), space), reference.combined(specs, X, X, d, "sum")[0]


def some(random, n):
    return np.sort(random.choice(n, random.integers(1, n + 1), replace=False))


def assert_panel(matrix, K, rows, random):
    panel = matrix.panel(rows)
    assert_allclose(panel.diagonal()[0], K.diagonal()[rows], atol=1e-9)
    for _ in range(2):
        columns = rows[some(random, len(rows))]
        targets = random.permutation(len(columns))
        out = np.full((1, len(columns), padded(len(rows))), np.nan)
        panel.fill(columns, out, targets)
        assert_allclose(out[0, targets, : len(rows)], K[np.ix_(columns, rows)], atol=1e-9)
        assert np.isfinite(out).all()


def assert_pass(matrix, K, random):
    rows, columns = some(random, len(K)), some(random, len(K))[:: random.integers(1, 9)]
    beta = random.normal(size=(3, len(columns))) * random.integers(2, size=(3, len(columns)))
    assert_allclose(matrix.apply(rows, columns, beta)[0], beta @ K[np.ix_(columns, rows)], 0, 1e-8)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    n=st.sampled_from([1, 2, 17, 90, 700]),
    share=st.floats(0, 1.3),
    square=st.booleans(),
    n_tasks=st.sampled_from([1, 2, 5]),
    workspace=st.sampled_from([ROOMY, 8 * TINY]),
    seed=st.integers(0, 1000),
)
def test_any_sequence_of_pilot_passes_and_panels(n, share, square, n_tasks, workspace, seed):
    random = np.random.default_rng(seed)
    with Workers(2) as workers:
        plain, K = matrix_and_truth(n, memory=workspace, workers=workers)
        if square:
            matrix = CachedMatrix(plain, int(share * 8 * n * padded(n)), n_tasks, False)
        else:
            matrix = CachedMatrix(plain, int(share * 4 * n * n) + INDEX_BYTES * n, n_tasks, True)
            matrix.warm(pilot := some(random, n))
            assert_panel(matrix, K, pilot, random)
        for _ in range(4):
            assert_pass(matrix, K, random)
            assert_panel(matrix, K, some(random, n), random)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_way_to_a_distance(shape):
    random = np.random.default_rng(0)
    plain, K = matrix_and_truth(60, shape)
    matrix = CachedMatrix(plain, 3 * 60 * 60 + INDEX_BYTES * 60, 2, True)
    for _ in range(4):
        assert_pass(matrix, K, random)
        assert_panel(matrix, K, some(random, 60), random)


def test_half_the_matrix_holds_it_all_and_nothing_is_computed_again():
    random = np.random.default_rng(0)
    plain, K = matrix_and_truth(300)
    matrix, profile = (
        CachedMatrix(plain, 8 * 300 * 301 // 2 + INDEX_BYTES * 300, 3, True),
        plain.space.workers.profile,
    )
    matrix.held.add(np.arange(300))
    profile.clear()
    assert_pass(matrix, K, random)
    assert_panel(matrix, K, some(random, 300), random)
    assert profile["pass_pairs"] == profile["column_pairs"] == 0


def test_classes_share_the_pilot():
    plain, K = matrix_and_truth(300)
    matrix, profile = CachedMatrix(plain, 8 * 100 * 100, 3, True), plain.space.workers.profile
    matrix.warm(pilot := np.arange(0, 300, 3))
    profile.clear()
    assert_panel(matrix, K, pilot, np.random.default_rng(0))
    assert profile["column_pairs"] == 0


@pytest.mark.parametrize("checks", [1, 3, 5])
def test_a_stop_while_adding_columns_leaves_the_others_right(checks):
    random = np.random.default_rng(0)
    plain, K = matrix_and_truth(200, memory=TINY)
    matrix, workers = CachedMatrix(plain, ROOMY, 2, True), plain.space.workers
    matrix.held.add(np.arange(0, 200, 7))
    workers.check = iter(range(checks)).__next__
    with pytest.raises(StopIteration):
        matrix.held.add(np.arange(1, 200, 2))
    workers.check = lambda: None
    assert_panel(matrix, K, np.arange(200), random)
    assert_pass(matrix, K, random)


@pytest.mark.parametrize("n", [33, 300])
def test_a_request_for_many_columns_makes_all_by_symmetry(n, monkeypatch):
    monkeypatch.setattr("oocmkl.kernels.cache.square.LEAST_WHOLE_SECONDS", 0)
    plain, K = matrix_and_truth(n)
    matrix, random = CachedMatrix(plain, ROOMY, 1, False), np.random.default_rng(0)
    matrix.held.add(np.arange(0, n, 2))
    assert not matrix.held.lacks(np.arange(n)).any()
    assert plain.space.workers.profile["column_pairs"] < 0.6 * n * n + 32 * n
    assert_pass(matrix, K, random)
    assert_panel(matrix, K, np.arange(n), random)
