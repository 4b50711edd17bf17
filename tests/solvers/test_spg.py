"""SPG by itself, around inner solvers whose W is a formula."""

import itertools
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from oocmkl.solvers.protocols import Bounds, InnerSolver
from oocmkl.solvers.regularizers import L1, ElasticNet, LpNorm
from oocmkl.solvers.spg.loop import Method, Spg
from oocmkl.solvers.spg.state import Stage, WeightState
from tests.reference import norm, slopes

PUBLISHED, ACCELERATED = Method(), Method(accelerated=True)


class Formula(InnerSolver):
    """Its bounds open when the weights move, and close by a factor in each refinement."""

    def __init__(self, W, d, convex=True, closing=0.2):
        self.W, self.d, self.convex, self.closing = W, d, convex, closing
        self.gap, self.due, self.visited = 0.1, False, [d]

    def ready(self, group):
        return not self.due

    def step(self):
        self.gap, self.due = self.gap * self.closing, False

    def set_weights(self, group, d):
        self.d, self.gap = d, 0.1
        self.visited.append(d)

    def refine(self, group, goal):
        self.due = True

    def bounds(self, group):
        return Bounds(self.W(self.d) - self.gap / 3, self.gap)

    def gradient(self, group):
        return -slopes(self.W, self.d)


def ridge(seed, size=6):
    """y'(I + sum of d_k v_k v_k')^-1 y: kernel ridge regression's W, which is convex."""
    random = np.random.default_rng(seed)
    V, y = random.normal(size=(size, 12)), random.normal(size=12)
    return lambda d: y @ np.linalg.solve(np.eye(12) + V.T * d @ V, y)


def solve(inner, regularizer, method=PUBLISHED, tol=1e-6, **keywords):
    w = WeightState(inner.d, np.ones(len(inner.d), bool))
    spg = Spg(inner, regularizer, [w], tol, method, **keywords)
    for _ in range(20_000):
        if spg.finished:
            return w
        with suppress(InterruptedError):
            spg.step()
    pytest.fail("SPG does not end.")


def start(size=6):
    return np.full(size, 1 / size)


@pytest.mark.parametrize("method", [PUBLISHED, ACCELERATED, Method(True, False, False)], ids=repr)
@pytest.mark.parametrize(
    "r", [LpNorm(1), LpNorm(1.5), LpNorm(2, 3.0), ElasticNet(2), L1(1)], ids=repr
)
@pytest.mark.parametrize("seed", range(2))
def test_a_convex_problem_ends_at_a_general_optimizers_minimum(seed, r, method):
    W, on_ball = ridge(seed), isinstance(r, LpNorm) and r.lam is None
    w = solve(Formula(W, start()), r, method)
    best = minimize(
        lambda d: W(d) + r.value(d),
        start(),
        method="SLSQP",
        bounds=[(0, None)] * 6,
        constraints=[{"type": "ineq", "fun": lambda d: 1 - norm(d, r.p)}] if on_ball else [],
        options={"ftol": 1e-12},
    )
    assert w.stage == Stage.CONVERGED and w.gap <= 1e-6
    assert W(w.d) + r.value(w.d) == pytest.approx(best.fun, rel=1e-5)
    assert_allclose(w.d, best.x, atol=0.02)


def test_the_published_step_has_the_length_of_barzilai_and_borwein():
    H, centre = np.diag([1.0, 2.0, 3.0]), np.array([2.0, 1.5, 1.7])
    inner = Formula(lambda d: 1 + (d - centre) @ H @ (d - centre) / 2, np.ones(3))
    solve(inner, ElasticNet(1e-12, 0))
    first, second, third = inner.visited[:3]
    moved = second - first
    length = moved @ moved / (moved @ H @ moved)
    assert_allclose(third, second - length * H @ (second - centre), rtol=1e-6)


@pytest.mark.parametrize("nonmonotone", [True, False])
def test_only_the_nonmonotone_search_accepts_a_rise(nonmonotone):
    scales, accepted = np.geomspace(1, 100, 6), []

    class Noting(Formula):
        def gradient(self, group):  # It is asked for at accepted points only.
            accepted.append(self.W(self.d))
            return super().gradient(group)

    inner = Noting(lambda d: 1 + scales @ (d - 2) ** 2, start(), closing=0)
    solve(inner, ElasticNet(0.1, 0), Method(nonmonotone=nonmonotone))
    assert (np.diff(accepted).max() > 1e-3) == nonmonotone


@pytest.mark.parametrize(("first", "valley"), [(1.3, 1), (2.8, 3)])
def test_a_problem_that_is_not_convex_ends_in_its_own_valley(first, valley):
    def W(d):
        return 1 + (d[0] - 1) ** 2 * (d[0] - 3) ** 2 + (d[1] - 0.5) ** 2

    w = solve(Formula(W, np.array([first, 0.3]), convex=False), L1(1e-9))
    assert w.stage == Stage.CONVERGED
    assert_allclose(w.d, [valley, 0.5], atol=1e-3)


def test_a_weight_at_zero_is_probed_although_the_point_looks_stationary():
    inner = Formula(lambda d: 1 + np.sum((d - 1) ** 2), np.array([1.0, 0.0]), convex=False)
    assert_allclose(solve(inner, L1(1e-9)).d, 1, atol=1e-3)


def test_max_kernels_keeps_the_largest_weights():
    gains = np.array([1.0, 9, 2, 16, 3, 4])
    inner = Formula(lambda d: np.sum(gains / (1 + d)), start())
    w = solve(inner, LpNorm(2), max_kernels=2)
    assert np.flatnonzero(w.d).tolist() == [1, 3] and w.gap <= 1e-6


def test_bounds_that_never_close_stall():
    assert solve(Formula(ridge(0), start(), closing=1), LpNorm(2)).stage == Stage.STALLED


def test_an_interrupted_decision_changes_no_iterate():
    calls = itertools.count()

    class Interrupted(Formula):
        def gradient(self, group):
            if next(calls) % 2:
                raise InterruptedError
            return super().gradient(group)

    inners = [kind(ridge(0), start()) for kind in (Formula, Interrupted)]
    whole, broken = (solve(inner, LpNorm(1)) for inner in inners)
    assert_array_equal(*(inner.visited for inner in inners))
    assert whole.idle == broken.idle
