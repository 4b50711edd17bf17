"""A fit that starts from another model ends at its own optimum."""

import numpy as np
import pytest

from oocmkl.auto.method import fit_automatically


@pytest.mark.parametrize("change", ["more rows", "fewer rows", "other labels", "other kernels"])
def test_a_start_from_another_problem(change, kind, make_case, after_each_step):
    case, started = make_case(kind, 300), []
    X, y, weights = case.X, case.y, np.ones(case.n)
    earlier = case.estimator(C=5.0)
    if change == "other kernels":
        earlier.set_params(kernels=None if kind != "product" else earlier.kernels[:2])
    used = slice(200 if change == "more rows" else None)
    earlier.fit(X[used], (np.roll(y, 1) if change == "other labels" else y)[used])
    weights[:100] = change != "fewer rows"

    after_each_step(lambda run, count: count == 1 and started.append(run.state.beta.any()))
    start = earlier.fitted_model, earlier._settings()
    warm, _ = fit_automatically(X, y, weights, case.estimator()._settings(), start)
    assert started == [change != "other kernels"]
    cold = case.estimator().fit(X, y, weights)
    assert warm.outcome.reason == "converged" and weights[warm.support].all()
    if kind != "product" or change != "other labels":  # That may begin in another valley.
        assert warm.outcome.objective == pytest.approx(cold.objective_, rel=3e-3)


@pytest.mark.parametrize("change", [{}, {"C": 2.5}, {"p": 1.7}])
def test_warm_start_begins_near_the_optimum_and_reaches_it(change, kind, make_case):
    case, used = make_case(kind, 1100), slice(None if change else 1000)
    warm = case.estimator(warm_start=True).fit(case.X[used], case.y[used])
    warm.set_params(**change).fit(case.X, case.y)
    cold = case.fit(**change)
    case.assert_optimal(warm)
    assert warm.objective_ == pytest.approx(cold.objective_, rel=3e-3)
    assert warm.n_svm_solves_ <= cold.n_svm_solves_ - (not change)
    assert warm.history_["gap"][0] < cold.history_["gap"][0] / 3


def test_without_warm_start_a_second_fit_forgets_the_first(case):
    again = case.estimator().fit(case.X[:200], case.y[:200]).fit(case.X, case.y)
    assert np.array_equal(again.dual_coef_, case.fit().dual_coef_)


def test_warm_start_to_and_from_centres_reaches_the_optimum_of_a_new_fit(case):
    model = case.fit(warm_start=True)
    for count in 40, None:
        model.set_params(n_centers=count).fit(case.X, case.y)
        assert model.objective_ == pytest.approx(case.fit(n_centers=count).objective_, model.tol)
