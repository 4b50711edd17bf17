"""Regression on several columns, against scikit-learn's SVR and against one column at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVR

from oocmkl import load
from oocmkl.kernels import RBF
from oocmkl.storage.archive import read_archive
from tests.plain import MKLRegressor


@pytest.fixture
def case(make_case):
    return make_case("regression", 300)


@pytest.fixture
def Y(case):
    """Targets of very different spreads, one of them far from zero."""
    return np.column_stack([case.y, 30 * np.cos(case.X[:, 2]), 1e6 + 0.05 * case.X[:, 0] ** 2])


@pytest.mark.parametrize(("C", "epsilon"), [(None, None), (2.0, None), (None, 0.02), (2.0, 0.02)])
def test_each_target_is_its_own_svr(C, epsilon, case, Y):
    model = MKLRegressor([RBF(0.5)], C=C, epsilon=epsilon, tol=1e-8, scale=None, normalize=None)
    for y, ours in zip(Y.T, model.fit(case.X, Y).predict(case.X).T, strict=True):
        theirs = SVR(gamma=0.5, C=C or y.std(), epsilon=epsilon or y.std() / 10, tol=1e-7)
        assert_allclose(ours, theirs.fit(case.X, y).predict(case.X), rtol=0, atol=2e-3 * y.std())


@pytest.mark.parametrize("form", [{"lam": 3.0}, {"combine": "product", "p": 1}])
def test_each_target_gets_the_weights_that_it_would_alone(form, case, Y):
    together = MKLRegressor(tol=1e-5, **form).fit(case.X, Y)
    for y, d in zip(Y.T, together.kernel_weights_, strict=True):
        alone = MKLRegressor(tol=1e-5, **form).fit(case.X, y).kernel_weights_
        assert_allclose(d, alone, atol=0.02 * alone.max())
    assert set(together.weight_table()["target"]) == {0, 1, 2}


def test_shared_weights_close_the_gap_of_the_summed_problem(case, Y):
    Y = Y[:, :2] / [1, 10]
    model = case.estimator(shared_weights=True, C=None).set_params(epsilon=None).fit(case.X, Y)
    assert_array_equal(*model.kernel_weights_)
    beta, vectors, C = model.dual_coef_, case.X[model.support_], Y.std(axis=0)
    assert (np.abs(beta).max(axis=1) <= C * (1 + 1e-9)).all()
    q = np.vecdot(beta @ case.base_kernels(vectors, vectors), beta).sum(axis=1) / 2
    errors = np.abs(Y.T - case.margins(model) - model.intercept_[:, None])
    primal = model.kernel_weights_[0] @ q + C @ np.maximum(errors - C[:, None] / 10, 0).sum(axis=1)
    linear = np.sum(beta * Y[model.support_].T) - C / 10 @ np.abs(beta).sum(axis=1)
    assert 0 < primal - linear + np.linalg.norm(q) < 1.3e-3 * primal


def test_a_job_resumes_from_disk(case, Y, small_steps, all_on_disk, stop_early, tmp_path):
    whole = MKLRegressor(n_jobs=1).fit(case.X, Y)
    job = stop_early(MKLRegressor(n_jobs=1, workdir=tmp_path / "job"), case.X, Y, 9)
    assert load(job.workdir).score(case.X, Y) > 0.5
    job.fit(case.X, Y).save(path := tmp_path / "model.mkl")
    assert_allclose(load(path).predict(case.X), whole.predict(case.X), rtol=0, atol=1e-4)
    with pytest.raises(ValueError, match="version"):
        read_archive(path, "model", 1)


def test_searches_importance_and_plans(case, Y):
    Y, views = Y[:, :2] / [1, 10], {"used": case.X, "noise": case.X[::-1, :1]}
    model = MKLRegressor(C="auto").fit(views, Y)
    assert model.cv_results_["mean_test_score"].max() > 0.9
    importance = model.view_importance(views, Y)
    assert importance["used"].low > 1 and importance["noise"].high < 0.1
    assert model.plan(views, Y).tasks == 2
    with pytest.raises(ValueError, match="2 target"):
        model.view_importance(views, Y[:, 0])


def test_one_column_is_a_plain_regression(case, tmp_path):
    with pytest.warns(UserWarning, match="column-vector"):
        model = case.estimator().fit(case.X, case.y[:, None])
    assert_array_equal(model.predict(case.X), case.fit().predict(case.X))
    model.save(tmp_path / "model.mkl")
    assert (
        "shared_weights"
        not in read_archive(tmp_path / "model.mkl", "model", 1).header["parameters"]
    )


def test_faults_are_named(case, Y):
    for parameters in {"n_centers": 50}, {"kernels": "auto"}:
        with pytest.raises(ValueError, match=f"several columns, but {next(iter(parameters))}"):
            MKLRegressor(**parameters).fit(case.X, Y)
    Y[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"Column 2 of y.*row 7"):
        MKLRegressor().fit(case.X, Y)
