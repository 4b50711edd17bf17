"""Kernels with `scales` and `ranks`, against their formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.svm import SVR

from oocmkl import load
from oocmkl.kernels import RBF, Laplacian
from oocmkl.kernels.column_maps import N_QUANTILES, ColumnMap, quantiles_of
from tests.plain import MKLRegressor


def ranks_by(sample):
    quantiles = quantiles_of(sample, np.ones(len(sample)), sample.min(axis=0), sample.max(axis=0))
    return ColumnMap(np.ones(sample.shape[1]), quantiles)


def skewed(n, seed=0):
    """A long tail, a count with ties, an indicator, and mostly zeros."""
    random = np.random.default_rng(seed)
    mostly_zero = random.exponential(size=n) * (random.uniform(size=n) < 0.3)
    columns = random.lognormal(0, 2, n), random.poisson(2, n), random.integers(2, size=n)
    X = np.column_stack([*columns, mostly_zero])
    return X, np.log(X[:, 0]) / 2 + X[:, 2] * (X[:, 1] > 1) + random.normal(0, 0.1, n)


@pytest.mark.parametrize("seed", range(5))
def test_ranks_are_those_of_the_sample(seed):
    X, _ = skewed(400, seed)
    expected = (rankdata(X, axis=0) - 0.5) / len(X)
    close = np.abs(ranks_by(X)(X) - expected) < 2.5 / N_QUANTILES
    # The rows between a much repeated value and the next quantile lie on the step.
    assert close.mean(axis=0).min() >= 1 - 1.5 / N_QUANTILES


@pytest.mark.parametrize("seed", range(5))
def test_ranks_are_interpolated_and_stay_put_beyond_the_sample(seed):
    X, _ = skewed(200, seed)
    column_map, new = ranks_by(X), np.random.default_rng(seed).normal(1, 4, (500, 4))
    for j, row in enumerate(column_map.quantiles):
        knots, first = np.unique(row, return_index=True)
        expected = np.interp(new[:, j], knots, ((rankdata(row) - 0.5) / len(row))[first])
        np.testing.assert_allclose(column_map(new)[:, j], expected, atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_sum_of_mapped_kernels_is_the_svr_of_its_formula(form, tmp_path):
    (X, y), (new, _) = skewed(150), skewed(40, seed=1)
    one, two = np.array([0.02, 0.5, 1, 0.3]), np.array([2, 1, 0.5])
    kernels = [RBF(0.7, scales=one), Laplacian(features=[3, 0, 1], gamma=2, scales=two, ranks=True)]
    settings = {"scale": None, "normalize": None, "C": 2, "epsilon": 0.1, "tol": 1e-6}
    model = MKLRegressor([*kernels, Laplacian(0.1)], **settings).fit(form(X), y)
    ranks = ranks_by(X)

    def gram(A):
        ranked = (ranks(rows)[:, [3, 0, 1]] * two for rows in (A, X))
        exponents = [
            0.7 * cdist(A * one, X * one, "sqeuclidean"),
            2 * cdist(*ranked, "cityblock"),
            0.1 * cdist(A, X, "cityblock"),
        ]
        return np.tensordot(model.kernel_weights_, np.exp(-np.array(exponents)), 1)

    peer = SVR(kernel="precomputed", C=2, epsilon=0.1, tol=1e-6).fit(gram(X), y)
    np.testing.assert_allclose(model.predict(form(new)), peer.predict(gram(new)), atol=5e-3)

    model.save(tmp_path / "model.mkl")
    loaded = load(tmp_path / "model.mkl")
    np.testing.assert_array_equal(loaded.predict(form(new)), model.predict(form(new)))
    assert (loaded.kernels[1].scales, loaded.kernels[1].ranks) == (two.tolist(), True)


def test_an_indicator_too_rare_for_the_sample_keeps_its_step():
    X, y = np.zeros((3000, 1)), np.zeros(3000)
    X[7] = y[7] = 1
    model = MKLRegressor([Laplacian(1, ranks=True)], normalize=None, C=100, epsilon=0.01).fit(X, y)
    np.testing.assert_allclose(model.predict([[0], [1]]), [0.01, 0.99], atol=5e-3)


def test_one_scale_serves_all_categories_of_a_text_column():
    X, y = skewed(90)
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.array(list("abc"))[X[:, 1].astype(int) % 3]})
    by_entry, by_column = (
        MKLRegressor([RBF(1, features=["kind", "size"], scales=scales)]).fit(frame, y)
        for scales in ([0.5, 2], [0.5, 0.5, 0.5, 2])
    )
    np.testing.assert_array_equal(by_entry.predict(frame), by_column.predict(frame))


def test_a_store_tells_kernels_apart_by_their_scales(tmp_path):
    X, y = skewed(80)
    for scales in ([1, 1, 1, 1], [3, 0.1, 1, 0.1]):
        kernels = [Laplacian([1, 2], scales=scales, ranks=True)]
        stored = MKLRegressor(kernels, store="always", store_dir=tmp_path).fit(X, y)
        assert stored.objective_ == pytest.approx(MKLRegressor(kernels).fit(X, y).objective_, 2e-3)


@pytest.mark.parametrize(
    ("kernel", "combine", "message"),
    [
        (RBF(scales=[1, 2]), "sum", "2 scales for 4 encoded"),
        (RBF(scales=[1, 0, 1, 1]), "sum", "leave it out of features"),
        (RBF(scales=[1, np.nan, 1, 1]), "sum", "above 0"),
        (RBF(scales="wide"), "sum", "sequence of numbers"),
        (RBF(ranks="yes"), "sum", "True or False"),
        (RBF(ranks=True), "product", "only a sum"),
    ],
)
def test_bad_maps_are_refused(kernel, combine, message):
    with pytest.raises(ValueError, match=message):
        MKLRegressor([kernel], combine=combine).fit(*skewed(20))
