"""The SMO and the feasible start, by their optimality conditions on a dense kernel."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.svm import OneClassSVM

from oocmkl.kernels import RBF
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.dual import gap, smo
from oocmkl.solvers.dual.duals import Dual, make_feasible
from oocmkl.solvers.losses.box import EpsilonInsensitive, Hinge
from oocmkl.training.exact.targets import Targets
from tests.plain import MKLClassifier
from tests.reference import AS_GIVEN, problem

each_problem = given(
    regression=st.booleans(),
    n=st.integers(5, 120),
    C=st.sampled_from([0.05, 1, 50]),
    seed=st.integers(0, 1000),
)


@dataclass
class DensePanel:
    K: np.ndarray
    rows: np.ndarray
    wants_bulk = False

    def diagonal(self):
        return self.K[self.rows, self.rows][None]

    def fill(self, columns, out, targets):
        out[0, targets] = 0
        out[0, targets, : len(self.rows)] = self.K[np.ix_(columns, self.rows)]


def make(regression, n, C, seed):
    """The loss, its dual, the kernel and the box."""
    X, y = problem("regression", n, seed=seed)
    costs = C * np.random.default_rng(seed).uniform(0.5, 2, n)
    loss = EpsilonInsensitive(0.1, 1.0) if regression else Hinge()
    y = y if regression else np.where(y > np.median(y), 1.0, -1.0)
    box = (-costs, costs) if regression else np.sort([0 * y, y * costs], axis=0)
    return loss, loss.dual(y[None], costs), np.exp(-cdist(X, X, "sqeuclidean") / 3), *box


@settings(max_examples=40, deadline=None, derandomize=True)
@each_problem
def test_the_smo_meets_the_kkt_conditions(regression, n, C, seed):
    loss, dual, K, low, high = make(regression, n, C, seed)
    y, rows, cache = dual.targets[0], np.arange(n), np.empty(128 * (n // 2 + 8))
    beta = smo.solve(
        dual, 0, rows, 0 * y, y, lambda rows: DensePanel(K, rows), cache, 1e-7, 1 << 31, Workers()
    )
    assert (low <= beta).all() and (beta <= high).all() and abs(beta.sum()) < 1e-9
    # No row gains more from rising than any other loses from falling.
    residual = y - K @ beta
    rising = (residual - dual.epsilon * np.where(beta < 0, -1, 1))[beta < high]
    falling = (residual - dual.epsilon * np.where(beta > 0, 1, -1))[beta > low]
    assert rising.max() - falling.min() < 1e-6

    intercept, measured, _ = gap.measure(dual, 0, rows, beta, residual)
    f = K @ beta + intercept
    losses = np.abs(y - f) - loss.epsilon if dual.two_sided else 1 - y * f
    primal = beta @ K @ beta / 2 + dual.costs @ np.maximum(losses, 0)
    lower = y @ beta - dual.epsilon * np.abs(beta).sum() - beta @ K @ beta / 2
    assert measured == pytest.approx(primal - lower, abs=1e-9 * primal) and measured < 1e-4 * primal


@settings(max_examples=40, deadline=None, derandomize=True)
@each_problem
def test_any_coefficients_are_made_feasible_and_then_stay(regression, n, C, seed):
    _, dual, _, low, high = make(regression, n, C, seed)
    for total in (0.0, high.sum() / 3):
        beta = np.random.default_rng(seed).normal(size=n)
        make_feasible(dual._replace(total=total), 0, beta)
        assert (low <= beta).all() and (beta <= high * (1 + 1e-12)).all()
        assert beta.sum() == pytest.approx(total, abs=1e-9)
        before = beta.copy()
        make_feasible(dual._replace(total=total), 0, beta)
        np.testing.assert_allclose(beta, before, rtol=1e-12)


def test_a_dual_whose_sum_is_not_zero_is_the_one_class_svm(monkeypatch):
    X, y = problem()
    one_class = Dual.plain(np.ones((1, len(y))), np.ones(len(y)))._replace(total=0.3 * len(y))
    monkeypatch.setattr(Targets, "dual", lambda *_: one_class)
    ours = MKLClassifier([RBF(0.4)], tol=1e-8, **AS_GIVEN).fit(X, y)
    theirs = OneClassSVM(gamma=0.4, nu=0.3, tol=1e-7).fit(X)
    np.testing.assert_allclose(
        ours.decision_function(X) - 1, theirs.decision_function(X), atol=3e-3
    )
