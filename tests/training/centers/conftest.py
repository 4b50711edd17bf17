"""A dense solver and certificate for models on centres, from docs/internals/mathematics.md."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, xlogy

from oocmkl.training.centers import design, plan
from oocmkl.training.centers.run import CenterRun
from tests import reference


def value_and_slope(name, y, f, threshold):
    if name == "logistic":
        return np.logaddexp(0, -y * f), y * expit(-y * f)
    if name == "squared_hinge":
        return np.maximum(1 - y * f, 0) ** 2, 2 * y * np.maximum(1 - y * f, 0)
    error = y - f
    if name == "squared":
        return error**2 / 2, error
    linear = threshold * (np.abs(error) - threshold / 2)
    inside = np.abs(error) <= threshold
    return np.where(inside, error**2 / 2, linear), np.where(
        inside, error, threshold * np.sign(error)
    )


def conjugate(name, y, slope):
    if name == "logistic":
        return xlogy(y * slope, y * slope) + xlogy(1 - y * slope, 1 - y * slope)
    return slope**2 / (4 if name == "squared_hinge" else 2) - y * slope


class Dense:
    """The problem that a fitted sum on centres stands for, with `scale` and `normalize` off."""

    def __init__(self, model, X, y, weights=1.0):
        self.model, self.costs = model, (model.C or 1) * weights * np.ones(len(y))
        self.targets = np.atleast_2d(y)
        if hasattr(model, "classes_"):
            positives = model.classes_[1:] if len(model.classes_) == 2 else model.classes_
            self.targets = np.where(np.equal.outer(positives, y), 1.0, -1.0)
        self.loss = model.loss or ("logistic" if hasattr(model, "classes_") else "squared")
        X = reference.dense(X)
        each = reference.kernels(model.kernels, X, X)
        self.blocks = [K[:, rows] for K, rows in zip(each, model.centers_, strict=True)]
        grams = [K[rows] for K, rows in zip(self.blocks, model.centers_, strict=True)]
        self.grams = [G + 1e-4 * G.trace() / max(len(G), 1) * np.eye(len(G)) for G in grams]
        self.d = np.atleast_2d(model.kernel_weights_)

    def decisions(self):
        parts = (a @ K.T for a, K in zip(self.model.center_coef_, self.blocks, strict=True))
        return sum(parts) + self.model.intercept_[:, None]

    def _losses(self, y, f):
        return value_and_slope(self.loss, y, f, getattr(self.model, "epsilon", None))

    def _regularizer(self, d):
        model = self.model
        if model.regularizer is not None:
            return model.regularizer.value(d)
        return 0 if model.lam is None else model.lam * reference.norm(d, model.p) ** 2 / 2

    def _groups(self):
        tasks = np.arange(len(self.targets))
        return [tasks] if getattr(self.model, "shared_weights", False) else tasks[:, None]

    def objectives(self):
        losses = self._losses(self.targets, self.decisions())[0] @ self.costs
        for a, G, d in zip(self.model.center_coef_, self.grams, self.d.T, strict=True):
            assert not a[d == 0].any()
            losses += np.einsum("ti,ij,tj->t", a, G, a) / (2 * np.where(d > 0, d, 1))
        return np.array([losses[g].sum() + self._regularizer(self.d[g[0]]) for g in self._groups()])

    def gap(self):
        """Under the bound |d|_p <= 1."""
        slopes, duals = self._losses(self.targets, self.decisions())[1], []
        for slope in slopes:
            if self.loss == "squared":
                slope -= np.average(slope, weights=self.costs)
            else:
                sides = self.costs @ np.maximum(slope, 0), self.costs @ np.maximum(-slope, 0)
                slope *= min(sides) / np.where(slope > 0, *sides)
        for group in self._groups():
            products = [K.T @ (self.costs * slopes[group]).T for K in self.blocks]
            pairs = zip(products, self.grams, strict=True)
            q = np.array([np.sum(g * np.linalg.solve(G, g)) / 2 for g, G in pairs])
            p = self.model.p
            assert reference.norm(self.d[group[0]], p) <= 1 + 1e-6
            size = reference.norm(q, np.inf if p == 1 else 1 / (1 - 1 / p))
            own = conjugate(self.loss, self.targets[group], slopes[group])
            duals.append(-(own @ self.costs).sum() - size)
        return float(np.max(1 - np.array(duals) / self.objectives()))

    def optimum(self):
        """Of one task under a penalty, by L-BFGS on u and s, where w = s u and d = s^2."""
        pairs = zip(self.blocks, self.grams, strict=True)
        features = np.hstack([np.linalg.solve(np.linalg.cholesky(G), K.T).T for K, G in pairs])
        kernel_of = np.repeat(np.arange(len(self.grams)), [len(G) for G in self.grams])
        m, count = len(kernel_of), len(self.grams)

        def objective(x):
            u, s = x[:m], x[m:-1]
            losses, slope = self._losses(self.targets[0], features @ (s[kernel_of] * u) + x[-1])
            pull = features.T @ (self.costs * slope)
            of_r = reference.slopes(lambda s: self._regularizer(s**2), s)
            in_s = of_r - np.bincount(kernel_of, pull * u, count)
            gradient = np.concatenate([u - s[kernel_of] * pull, in_s, [-self.costs @ slope]])
            return u @ u / 2 + self.costs @ losses + self._regularizer(s**2), gradient

        start = np.concatenate([np.zeros(m), np.ones(count), [0]])
        return minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-12).fun

    def assert_certified(self):
        model = self.model
        assert model.stop_reason_ == "converged" and model.duality_gap_ <= model.tol
        assert model.objective_ == pytest.approx(self.objectives().sum(), rel=model.tol / 10)
        assert -1e-9 <= self.gap() <= model.duality_gap_ + model.tol / 10


@pytest.fixture(scope="session")
def dense():
    return Dense


@pytest.fixture
def streamed(monkeypatch):
    """A few hundred rows act as millions do: a small sample, stages, and passes in many steps."""
    for name, value in {"LEAST_SAMPLE": 100, "SAMPLE_PER_CENTER": 4, "LEAST_STAGE": 100}.items():
        monkeypatch.setattr(plan, name, value)
    monkeypatch.setattr(plan, "STAGE_GROWTH", 2)
    monkeypatch.setattr(plan, "THINNED_FROM", 0)
    for name, value in {"BLOCK_SECONDS": 0, "LEAST_BLOCK": 50, "BLOCKS_PER_THREAD": 4}.items():
        monkeypatch.setattr(design, name, value)


@pytest.fixture
def stop_when(monkeypatch):
    """Fits with time running out once a function of the run's state is true."""
    step = CenterRun.step

    def fit(estimator, X, y, condition):
        def step_then_look(run):
            step(run)
            if condition(run.status()):
                run.context.deadline = 0

        with monkeypatch.context() as patch, pytest.warns(UserWarning, match="max_time"):
            patch.setattr(CenterRun, "step", step_then_look)
            return estimator.fit(X, y)

    return fit
