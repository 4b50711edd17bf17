"""Columns kept in memory, against dense NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from oocmkl.kernels import RBF, ChiSquared, Laplacian, Polynomial
from oocmkl.kernels.cache import columns as cached_columns
from oocmkl.kernels.cache import families
from oocmkl.kernels.cache.columns import INDEX_BYTES
from oocmkl.kernels.cache.matrix import CachedMatrix
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.runtime.lanes import padded
from oocmkl.runtime.workers import Workers
from tests import reference
from tests.kernels.evaluation import ROOMY, SHAPES, TINY, setup


@pytest.fixture(autouse=True, scope="module")
def triangles_pay():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cached_columns, "LEAST_TRIANGLE_COST", 0)
        yield


def matrix_and_truth(n, shape="tiles", **options):
    X, specs, d = SHAPES[shape].rows(n, 0), SHAPES[shape].exponentials([1.0]), np.ones(3)
    kernel, space = setup(specs, X, X, np.float64, **options)
    return KernelMatrix(kernel.evaluator(d), space), reference.combined(specs, X, X, d, "sum")[0]


def cached(plain, share, n_tasks):
    """With room for this share of the whole matrix."""
    n = plain.space.rows.shape[0]
    return CachedMatrix.of(plain, int(share * 8 * n * n) + INDEX_BYTES * n, n_tasks)


def computed(plain):
    profile = plain.space.workers.profile
    return profile["pass_pairs"] + profile["column_pairs"]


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


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    n=st.sampled_from([1, 2, 17, 90, 700]),
    share=st.floats(0, 1.3),
    support=st.sampled_from([0, 0.1, 0.9]),
    n_tasks=st.sampled_from([1, 2, 5]),
    workspace=st.sampled_from([ROOMY, 8 * TINY]),
    seed=st.integers(0, 1000),
)
def test_any_sequence_of_pilot_passes_and_panels(n, share, support, n_tasks, workspace, seed):
    random = np.random.default_rng(seed)
    with Workers(2) as workers:
        plain, K = matrix_and_truth(n, memory=workspace, workers=workers)
        matrix = cached(plain, share, n_tasks)
        matrix.warm(pilot := some(random, n)[::5], 0)
        assert_panel(matrix, K, pilot, random)
        for _ in range(4):
            assert_pass(matrix, K, random)
            matrix.warm(None, support * n)
            assert_panel(matrix, K, some(random, n), random)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_way_to_a_distance(shape):
    random = np.random.default_rng(0)
    plain, K = matrix_and_truth(60, shape)
    matrix = cached(plain, 0.4, 2)
    for _ in range(4):
        assert_pass(matrix, K, random)
        assert_panel(matrix, K, some(random, 60), random)


@pytest.mark.parametrize("share", [0.54, 1])
def test_no_entry_is_computed_twice(share):
    random = np.random.default_rng(0)
    plain, K = matrix_and_truth(n := 900)
    matrix = cached(plain, share, 1)
    for columns in np.split(random.permutation(n), 18):
        matrix.held.add(np.sort(columns))
    assert_pass(matrix, K, random)
    assert_panel(matrix, K, some(random, n), random)
    assert not matrix.held.lacks(np.arange(n)).any()
    assert n * n / 2 < computed(plain) <= n * (n + 50) / 2


def test_classes_share_the_pilot():
    plain, K = matrix_and_truth(300)
    matrix = cached(plain, 1 / 8, 3)
    matrix.warm(pilot := np.arange(0, 300, 3), 0)
    before = computed(plain)
    assert_panel(matrix, K, pilot, np.random.default_rng(0))
    assert computed(plain) == before


@pytest.mark.parametrize(("support", "whole"), [(0.1, False), (0.6, True)])
def test_the_whole_matrix_is_made_only_for_many_support_vectors(support, whole):
    plain, _ = matrix_and_truth(n := 700)
    (matrix := cached(plain, 1, 1)).warm(None, support * n)
    assert matrix.held.used == n * whole and computed(plain) <= 0.65 * n * n * whole


@pytest.mark.parametrize("checks", [1, 3, 5])
@pytest.mark.parametrize("share", [0.6, 1])
def test_a_stop_while_adding_columns_leaves_the_others_right(share, checks):
    random = np.random.default_rng(0)
    plain, K = matrix_and_truth(200, memory=TINY)
    matrix, workers = cached(plain, share, 2), plain.space.workers
    matrix.held.add(np.arange(0, 200, 7))
    workers.check = iter(range(checks)).__next__
    with pytest.raises(StopIteration):
        matrix.held.add(np.arange(1, 200, 2))
    workers.check = lambda: None
    assert_panel(matrix, K, np.arange(200), random)
    assert_pass(matrix, K, random)


@pytest.mark.parametrize("share", [0.2, 0.6, 1])
def test_cached_distances_serve_every_kernel_of_their_families(share):
    random, n = np.random.default_rng(0), 80
    X = random.gamma(1, size=(n, 300)).round(2)
    specs = [
        RBF([1e-3, 2e-3, 1e-2]),
        Laplacian([3e-3], features=[0, 1, 2]),
        ChiSquared([1e-3, 1e-2]),
        Polynomial(2, 0.01),
    ]
    kernel, space = setup(specs, X, X, np.float64)
    cache = families.FamilyCache(kernel.plan, space, int(share * 24 * n * n) + INDEX_BYTES * n, 1)
    assert cache.families.tolist() == [0, 2, 3]
    each, K = cache.matrix(kernel.basis.terms), reference.kernels(specs, X, X)
    for _ in range(4):
        rows, columns, d = some(random, n), some(random, n)[::3], random.random(len(K))
        beta = random.normal(size=(2, len(columns)))
        assert_allclose(each.apply(rows, columns, beta), beta @ K[:, columns][:, :, rows], 0, 1e-9)
        d[random.integers(len(d))] = 0
        assert_panel(cache.matrix(kernel.basis.summed(d)), np.tensordot(d, K, 1), rows, random)
