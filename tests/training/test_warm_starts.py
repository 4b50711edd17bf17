"""A fit that starts from another model ends at its own optimum."""

import numpy as np
import pytest

from oocmkl.training.fit import fit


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
    start = earlier._fitted, earlier._settings()
    (warm,) = fit(X, y, weights, [case.estimator()._settings()], start)
    assert started == [change != "other kernels"]
    cold = case.estimator().fit(X, y, weights)
    assert warm.outcome.reason == "converged" and weights[warm.support].all()
    if kind != "product" or change != "other labels":  # That may begin in another valley.
        assert warm.outcome.objective == pytest.approx(cold.objective_, rel=3e-3)
