"""Projections, gradients and conjugates, against general optimizers and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.datasets import load_diabetes

from oocmkl.regularizers import L1, ElasticNet, LogDet
from oocmkl.solvers.regularizers import LpNorm
from tests.plain import MKLRegressor
from tests.reference import norm, slopes

NORMS = [1, 1.001, 1.33, 2, 3, 100, np.inf]


def least(function, start, p, lam):
    """The least of function(x) + (lam / 2) t^2 with |x|_p <= t, where t = 1 if lam is None."""

    def room(z):
        return z[-1] - (z[:-1] if p == np.inf else norm(z[:-1], p))

    def feasible_value(z):
        x = np.maximum(z[:-1], 0)
        size = norm(x, p)
        return function(x) + lam * size**2 / 2 if lam else function(x / max(size, 1))

    # Depending on rounding, SLSQP may pass the optimum and then stray, so its best point counts.
    visited = []
    result = minimize(
        lambda z: function(z[:-1]) + (lam or 0) * z[-1] ** 2 / 2,
        np.append(start, 1),
        method="SLSQP",
        bounds=[(0, None)] * len(start) + [(0, None) if lam else (1, 1)],
        constraints={"type": "ineq", "fun": room},
        options={"ftol": 1e-13, "maxiter": 500},
        callback=lambda z: visited.append(z.copy()),
    )
    return min(map(feasible_value, [*visited, result.x]))


@pytest.mark.parametrize("scaled", [False, True], ids=["one step", "a step each"])
@pytest.mark.parametrize("lam", [None, 0.05, 3.0])
@pytest.mark.parametrize("p", NORMS)
def test_projection_is_as_good_as_a_general_optimizers(p, lam, scaled):
    penalty = LpNorm(p, lam)
    for seed in range(3):
        random = np.random.default_rng(seed)
        v, step = random.normal(0.5, 1, 6), random.uniform(0.2, 3, 6) if scaled else 0.7

        def distance(x, v=v, step=step):
            return np.sum((x - v) ** 2 / step) / 2

        x = penalty.project(v, step)
        assert x.min() >= 0
        assert lam or norm(x, p) <= 1 + 1e-12
        best = least(distance, np.full(6, 0.1), p, lam)
        assert best - 1e-4 <= distance(x) + penalty.value(x) <= best + 1e-7


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    p=st.sampled_from(NORMS) | st.floats(1.0001, 200),
    lam=st.none() | st.sampled_from([1e-4, 1.0, 1e4]),
    size=st.integers(1, 50),
    digits=st.tuples(st.integers(-6, 6), st.integers(-6, 6)),
    seed=st.integers(0, 1000),
)
def test_no_nearby_point_beats_the_projection_at_any_scale(p, lam, size, digits, seed):
    random, penalty = np.random.default_rng(seed), LpNorm(p, lam)
    v = random.normal(0.5, 1, size) * 10.0 ** digits[0]
    step = random.lognormal(size=size) * 10.0 ** digits[1]
    x = penalty.project(v, step)
    assert np.isfinite(x).all()
    assert x.min() >= 0
    assert lam or norm(x, p) <= 1 + 1e-9
    for reach in np.repeat([1, 1e-2], 5):
        z = np.maximum(x + reach * x.max() * random.normal(size=size) * (x > 0), 0)
        z = z if lam else z / max(norm(z, p), 1)
        gain = (z - x) @ ((2 * v - x - z) / step) / 2 + penalty.value(x) - penalty.value(z)
        assert gain <= 1e-6 * (x @ (np.abs(v) / step))


@pytest.mark.parametrize("lam", [None, 0.4])
@pytest.mark.parametrize("p", NORMS)
def test_lp_conjugate(p, lam):
    q = np.random.default_rng(0).normal(0.5, 1, 5)
    best = -least(lambda d: -d @ q, np.full(5, 0.1), p, lam)
    assert LpNorm(p, lam).conjugate(q) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("penalty", [ElasticNet(2, 0.3), ElasticNet(0.5, 0), L1(5)], ids=repr)
def test_elastic_net(penalty):
    random = np.random.default_rng(0)
    d, q = random.uniform(size=6), random.normal(0.5, 1, 6)
    lam, ratio = penalty.lam, penalty.l1_ratio
    assert penalty.value(d) == pytest.approx(lam * (ratio * d.sum() + (1 - ratio) * d @ d / 2))
    assert_allclose(penalty.gradient(d), slopes(penalty.value, d), rtol=1e-6)
    bounds = [(0, None)] * 6
    best = -minimize(lambda d: penalty.value(d) - d @ q, d, bounds=bounds).fun
    assert penalty.conjugate(q) == pytest.approx(best, abs=1e-6)
    nearest = minimize(lambda x: np.sum((x - q) ** 2), d, bounds=bounds).x
    assert_allclose(penalty.project(q, 0.5), nearest, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (L1, "lam", 0),
        (L1, "lam", np.nan),
        (L1, "lam", "1"),
        (ElasticNet, "lam", -1),
        (ElasticNet, "l1_ratio", 1.5),
        (ElasticNet, "l1_ratio", None),
        (LogDet, "epsilon", 0),
        (LogDet, "rows", 0),
        (LogDet, "rows", 10.5),
        (LogDet, "rows", 10**9),
    ],
)
def test_a_bad_parameter_is_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})


@pytest.mark.parametrize("units", [(1e-3, 1e3), (1e6, 1.0)])
def test_log_det_gives_each_target_the_same_model_in_any_units(units):
    X, y = load_diabetes(return_X_y=True)
    plain = MKLRegressor(regularizer=LogDet()).fit(X[:120], y[:120])
    scaled = MKLRegressor(regularizer=LogDet()).fit(X[:120], np.outer(y[:120], units))
    assert scaled.stop_reason_ == "converged"
    assert plain.score(X[120:], y[120:]) > 0.3
    for column in (scaled.predict(X[120:]) / units).T:
        np.testing.assert_allclose(column, plain.predict(X[120:]), atol=0.03 * y.std())
