"""Which rows share a bin, for every kind of column and of input."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from oocmkl import Views, load
from oocmkl.kernels import Binned
from tests.binned_reference import KERNELS, table
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import problem


def fitted(kernels, X, y=None):
    y = np.arange(len(X)) % 3.0 if y is None else y
    return MKLRegressor(kernels, tol=0.05, random_state=0).fit(X, y)


def assert_same_partition(bins, expected):
    one, other = (
        pd.factorize(np.asarray(each), use_na_sentinel=False)[0] for each in (bins, expected)
    )
    assert np.array_equal(one, other)


def test_numbers_fall_into_bins_of_equal_frequency():
    X = np.random.default_rng(0).lognormal(size=(4000, 1))
    bins = fitted([Binned(0, 10)], X).bin_indices(X)[:, 0]
    deciles = np.digitize(X[:, 0], np.quantile(X, np.arange(1, 10) / 10))
    counts = pd.crosstab(bins, deciles).to_numpy()
    assert counts.shape == (10, 10) and counts.max(axis=0).min() >= 397


def test_ties_gaps_and_signed_zeros_each_make_one_bin():
    X = np.tile([0.0, -0.0, 1, 1, 2, np.nan, -np.nan, 1e300, -1e300], 10)[:, None]
    for bins in fitted([Binned(0, 1000), Binned(0, None)], X).bin_indices(X).T:
        assert_same_partition(bins, X[:, 0] + 0.0)


def test_each_of_many_texts_has_its_own_bin_and_an_unseen_one_has_none():
    X = pd.DataFrame({"id": [f"user {i}" for i in range(100_000)]})
    model = fitted([Binned("id")], X)
    bins = model.bin_indices(X)[:, 0]
    assert len(np.unique(bins)) > 99_800
    assert (model.bin_indices(X[:5000] + "?") == -1).mean() > 0.998


def test_a_date_outside_the_training_range_has_no_bin_but_its_hour_has():
    X, y = table(500)
    model = fitted([Binned("time", 4), Binned("time:hour", 1000)], X, y)
    bins = model.bin_indices(X.assign(time=X.time + pd.Timedelta(days=200)))
    assert (bins[:, 0] == -1).all()
    assert_same_partition(bins[:, 1], X.time.dt.hour)


@pytest.fixture(scope="module")
def searched():
    X, y = table(1500)
    X = (
        X.assign(constant=1.0, empty=np.nan)
        .join(pd.get_dummies(X.pop("shop"), dtype=float))
        .drop(columns="shop", errors="ignore")
    )
    return fitted("binned", X, y), X, y


def test_a_search_joins_one_hot_columns_and_ignores_constant_ones(searched):
    model, X, _ = searched
    read = [set(kernel.features) for kernel in model.kernels_]
    assert {len(each & set(X.columns[-12:])) for each in read} == {0, 12}
    assert not set.union(*read) & {"constant", "empty"}


def test_the_kernels_of_a_search_can_be_named_again(searched):
    model, X, y = searched
    pairs = zip(model.bin_indices(X).T, fitted(model.kernels_, X, y).bin_indices(X).T, strict=True)
    for bins, again in pairs:  # Hashing may merge a few bins.
        assert len(set(zip(bins, again, strict=True))) <= min(len(set(bins)), len(set(again))) + 3


def test_decisions_are_sums_of_coefficients_whatever_the_batch(searched, tmp_path):
    model, X, _ = searched
    bins, values = model.bin_indices(X), model.predict(X)
    terms = [np.append(a[0], 0)[bins[:, k]] for k, a in enumerate(model.bin_coef_)]
    np.testing.assert_allclose(values, np.sum(terms, axis=0) + model.intercept_, atol=1e-9)
    for rows in (slice(7, 8), slice(100, 117), slice(None, None, -1)):
        assert np.array_equal(model.bin_indices(X[rows]), bins[rows])
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(X), values)


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_array,
        zarr.array,
        lambda X: da.from_array(X, (70, 4)),
        np.asfortranarray,
        lambda X: Views({"a": X[:, :1], "b": X[:, 1:]}),
    ],
    ids=["sparse", "zarr", "dask", "by column", "views"],
)
def test_every_form_of_input_gives_the_same_model(form):
    X, y = problem("regression", 300)
    X[X < 0] = 0
    values = fitted(KERNELS, form(X), y).predict(form(X))
    assert np.array_equal(np.asarray(values), fitted(KERNELS, X, y).predict(X))


@pytest.mark.parametrize("n", [2, 5, 40])
@pytest.mark.parametrize("kind", [MKLClassifier, MKLRegressor])
def test_a_search_on_few_rows(kind, n):
    X, y = problem(n=n)[0], np.arange(n) % 2
    model = kind("binned", random_state=0).fit(X, y)
    assert model.stop_reason_ == "converged" and np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32, object])
def test_every_type_of_number_gives_the_same_model(dtype):
    X, y = problem("regression")
    X = (X > 0).astype(dtype)
    expected = fitted(KERNELS, X.astype(float), y).predict(X.astype(float))
    assert np.array_equal(fitted(KERNELS, X, y).predict(X), expected)
