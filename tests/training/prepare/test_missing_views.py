"""Rows that lack a view, against dense kernels with those rows and columns at 0."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from oocmkl import load
from oocmkl.kernels import RBF, Linear
from oocmkl.storage.archive import read_archive
from tests.plain import MKLClassifier


def rows(seed, n=240):
    """Two views of two columns. Some rows lack one, and a few both."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 4)) * [1, 5, 1, 0.2] + [0, 20, 0, 3]
    y = X[:, 0] + X[:, 2] ** 2 > 0.7
    X[random.random(n) < 0.3, :2] = np.nan
    X[random.random(n) < 0.2, 2:] = np.nan
    return X, y


def as_views(X):
    return {"a": X[:, :2], "b": X[:, 2:]}


def as_frames(X):
    return {name: pd.DataFrame(view, columns=["u", "v"]) for name, view in as_views(X).items()}


def skipping(named=True, **changes):
    a, b = ("a", "b") if named else ([0, 1], slice(2, 4))
    kernels = [RBF([0.3, 2.0], features=a), Linear(features=b), RBF(0.2)]
    keywords = {"missing_views": "skip", "normalize": None, "n_jobs": 1}
    return MKLClassifier(kernels, **keywords | changes)


def stack(new, X):
    """The kernels of `skipping`, on columns that are standardized over the rows that have them."""
    A, B = ((own - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0) for own in (new, X))
    kernels = []
    for columns, gamma in (slice(2), 0.3), (slice(2), 2.0), (slice(2, 4), None), (slice(4), 0.2):
        a, b = (np.nan_to_num(own[:, columns]) for own in (A, B))
        present = (np.isfinite(own[:, columns]).all(axis=1) for own in (A, B))
        kernels.append((rbf_kernel(a, b, gamma) if gamma else a @ b.T) * np.outer(*present))
    return np.stack(kernels, axis=2)


@pytest.mark.parametrize(
    ("form", "changes"),
    [(as_views, {}), (as_frames, {"p": 1}), (np.array, {}), (as_views, {"store": "always"})],
)
def test_it_is_the_svm_on_kernels_with_zeros(form, changes):
    (X, y), (new, _) = rows(0), rows(1)
    model = skipping(form is not np.array, tol=1e-7, **changes).fit(form(X), y)
    d = model.kernel_weights_
    assert_allclose(model.kernel_matrix(form(new), form(X)), stack(new, X) @ d, atol=1e-6)
    svm = SVC(kernel="precomputed", tol=1e-7).fit(stack(X, X) @ d, y)
    values = model.decision_function(form(new))
    assert_allclose(values, svm.decision_function(stack(new, X) @ d), atol=5e-3)
    dense = MKLClassifier("precomputed", p=model.p, normalize=None, tol=1e-7).fit(stack(X, X), y)
    assert model.objective_ == pytest.approx(dense.objective_, rel=1e-6)


def test_a_job_resumes_from_disk(small_steps, all_on_disk, stop_early, tmp_path):
    X, y = rows(2, 600)
    whole = skipping().fit(as_views(X), y)
    job = stop_early(skipping(workdir=tmp_path / "job"), as_views(X), y, 7)
    job.fit(as_views(X), y).save(path := tmp_path / "model.mkl")
    assert job.objective_ == whole.objective_
    expected = stack(X, X)[:, whole.support_] @ whole.kernel_weights_ @ whole.dual_coef_[0]
    for form in as_views, as_frames:
        assert_allclose(
            load(path).decision_function(form(X)), expected + whole.intercept_, atol=1e-4
        )
    with pytest.raises(ValueError, match="version"):
        read_archive(path, "model", 1)


def test_centres_skip_too():
    X, y = rows(3, 500)
    model = skipping(n_centers=60).fit(as_views(X), y)
    K, pairs = stack(X, X), enumerate(zip(model.centers_, model.center_coef_, strict=True))
    expected = sum(K[:, own, k] @ coefficients[0] for k, (own, coefficients) in pairs)
    assert_allclose(model.decision_function(as_views(X)), expected + model.intercept_, atol=1e-3)
    exact = skipping().fit(as_views(X), y).score(as_views(X), y)
    assert model.stop_reason_ == "converged" and model.score(as_views(X), y) > exact - 0.05


def test_widths_come_from_the_rows_that_have_the_view():
    X, y = rows(4)
    X[:120, :2] = np.nan
    kept, kernels = np.isfinite(X[:, 0]), [RBF(features=[0, 1])]
    ours = MKLClassifier(kernels, missing_views="skip").fit(np.c_[X[:, :2], y], y)
    assert ours.kernel_names_ == MKLClassifier(kernels).fit(X[kept, :2], y[kept]).kernel_names_


def test_text_sparse_views_and_groups_in_a_search():
    X, y = rows(5)
    lacks = np.isnan(X[:, 0])
    table = pd.DataFrame({"u": X[:, 0], "kind": np.where(lacks, None, np.where(y, "p", "q"))})
    views = {"table": table, "counts": sparse.csr_array(np.nan_to_num(X[:, 2:]))}
    model = MKLClassifier(missing_views="skip", probability=True).fit(views, y)
    part = model.view_contributions(views)["table"]
    assert not part[lacks].any() and part[~lacks].all()
    assert model.view_importance(views, y)["table"].low > 0.1
    grouped = MKLClassifier([RBF(features={"a": [0, 1], "b": [2, 3]})], missing_views="skip")
    assert not grouped.fit(X, y).view_contributions(X)["a"][lacks].any()


def test_half_of_the_digits_is_nearly_as_good_as_a_model_of_that_half():
    X, new, y, truth = train_test_split(*load_digits(return_X_y=True), random_state=0)
    views = {"top": X[:, :32], "bottom": X[:, 32:].copy()}
    views["bottom"][::2] = np.nan
    half = MKLClassifier().fit(X[:, :32], y).score(new[:, :32], truth)
    model = MKLClassifier(missing_views="skip").fit(views, y)
    assert model.score({"top": new[:, :32], "bottom": new[:, 32:] * np.nan}, truth) > half - 0.025
    assert model.score({"top": new[:, :32], "bottom": new[:, 32:]}, truth) > 0.96


def test_a_view_that_training_never_lacked_is_remarked_on(caplog):
    X, y = rows(7)
    whole = np.isfinite(X).all(axis=1)
    skipping().fit(as_views(X), y).predict(as_views(X))
    (model := skipping().fit(as_views(X[whole]), y[whole])).predict(as_views(X[whole]))
    assert not caplog.text
    model.predict(as_views(X))
    assert caplog.text.count("never learned to do without") == 1


def test_faults_are_named():
    X, y = rows(6)
    for parameters in {"combine": "product"}, {"kernels": "auto"}, {"kernels": "precomputed"}:
        with pytest.raises(ValueError, match=f'skip" cannot .* {next(iter(parameters))}'):
            MKLClassifier(missing_views="skip", **parameters).fit(as_views(X), y)
    with pytest.raises(ValueError, match="named views"):
        MKLClassifier(missing_views="skip").fit(X, y)
    with pytest.raises(ValueError, match=r"b/x0.* every row"):
        skipping().fit(as_views(X * [1, 1, np.nan, np.nan]), y)
    X[9] = 1, 1, np.nan, 1
    with pytest.raises(ValueError, match="NaN at row 9, column 2"):
        skipping().fit(as_views(X), y)
