"""What the estimators say about a model on binned kernels."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from oocmkl.kernels import Binned
from tests.plain import MKLClassifier, MKLRegressor


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    shop, x = random.integers(40, size=1200), random.normal(size=1200)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop], "x": x, "noise": random.normal(size=1200)})
    return X, random.normal(size=40)[shop] + (x > 0)


@pytest.fixture(scope="module")
def model(table):
    kernels = [Binned("shop"), Binned("x", 2), Binned("x", 8), Binned(["x", "noise"], 3)]
    return MKLRegressor(kernels).fit(*table)


def test_contributions_are_the_coefficients_of_the_bins(model, table):
    X, times = table[0], "x \N{MULTIPLICATION SIGN} noise"
    parts, places = model.view_contributions(X), model.bin_indices(X)
    terms = [coef[0, places[:, k]] for k, coef in enumerate(model.bin_coef_)]
    assert list(parts) == model.weight_table("view")["name"].tolist() == ["shop", "x", times]
    assert model.weight_table()["name"].tolist() == ["shop", "x bins=2", "x bins=8", times]
    np.testing.assert_allclose(parts["x"], terms[1] + terms[2], atol=1e-6)
    np.testing.assert_allclose(sum(parts.values()) + model.intercept_, model.predict(X))
    np.testing.assert_array_equal(model.row_contributions(X, [3, 9])["x"][:, 0], parts["x"][[3, 9]])


@pytest.mark.parametrize("method", ["permute", "drop"])
def test_importance_dismisses_the_noise(model, table, method):
    importance = model.view_importance(*table, method=method)
    assert importance["shop"].low > importance["x"].high > importance["x"].low > 0.1
    assert abs(importance["noise"].mean) < 0.02


def test_text_with_too_many_values_to_encode_is_permuted():
    random = np.random.default_rng(0)
    user = random.permutation(9000) % 3000
    X = pd.DataFrame({"user": [f"u{k}" for k in user], "side": random.integers(2, size=9000)})
    y = random.normal(size=3000)[user]
    model = MKLRegressor([Binned(["user", "side"], None)], C=10).fit(X, y)
    assert model.view_importance(X, y)["user"].mean > 1


def test_the_kernel_matrix_counts_shared_bins(table):
    X, y = table
    model = MKLRegressor([Binned("shop", scale=3), Binned("x", 1)]).fit(X, y)
    new = X[:5].assign(shop=["s1", "s2", "s3", "s4", "unseen"])
    same = new["shop"].to_numpy()[:, None] == X["shop"].to_numpy()
    d = model.kernel_weights_
    np.testing.assert_allclose(model.kernel_matrix(new, X), 3 * d[0] * same + d[1])
    np.testing.assert_allclose(model.feature_importances_, [*d, 0])


def test_parameters_and_groups_reach_the_kernels(model, table):
    changed = clone(model).set_params(kernels__1__bins=5).fit(*table)
    assert (changed.bin_coef_[1].shape, model.kernels[1].bins) == ((1, 5), 2)
    grouped = MKLRegressor([Binned({"a": ["shop"], "b": ["x", "noise"]}, 4)]).fit(*table)
    assert grouped.kernel_names_ == ["a", "b"]
    assert [coef.size for coef in grouped.bin_coef_] == [40, 16]


def test_prediction_on_a_dask_array_is_lazy(table):
    X = table[0][["x", "noise"]].to_numpy()
    model = MKLClassifier([Binned(0), Binned(1)]).fit(X, X[:, 0] > 0)
    lazy = model.predict_proba(da.from_array(X, chunks=500))
    np.testing.assert_array_equal(lazy.compute(), model.predict_proba(X))


@pytest.mark.parametrize("name", ["support_", "dual_coef_", "centers_", "center_coef_", "coef_"])
def test_attributes_of_other_models_say_why_they_are_absent(model, name):
    with pytest.raises(AttributeError, match=r"bin_coef_|n_centers|linear"):
        getattr(model, name)


def test_the_plan_speaks_of_bins(table):
    plan = MKLRegressor("binned", loss="huber").plan(*table)
    assert (plan.on_bins, plan.features) == (True, 3)
    assert "found by a search" in str(plan)
    assert "exact" not in str(plan)
