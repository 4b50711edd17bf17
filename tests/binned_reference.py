"""MKL on binned kernels as dense float64 regression on one-hot columns, and a seeded table."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from oocmkl.kernels import Binned
from tests.reference import norm, slopes

KERNELS = [Binned(0, 8), Binned([1, 2], 4, 0.5), Binned(3, 5, 2.0), Binned([0, 1], [3, 2])]


def table(n, seed=0):
    """Text, a date, numbers and gaps; and a target that depends on most of them."""
    random = np.random.default_rng(seed)
    shop, hours, size = random.integers(12, size=n), random.integers(2400, size=n), random.random(n)
    X = pd.DataFrame(
        {
            "shop": np.char.add("s", shop.astype(str)),
            "time": pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h"),
            "size": np.where(random.random(n) < 0.05, np.nan, size),
            "noise": random.normal(size=n),
        }
    )
    signal = np.sin(2 * shop) * np.sign(size - 0.5) + np.sin(hours * np.pi / 12)
    return X, signal + 0.3 * random.normal(size=n)


def _derivatives(model, y, f):
    """Each row's loss, and its first and second derivatives."""
    if not hasattr(model, "classes_"):
        limit = model.epsilon if model.loss == "huber" else np.inf
        slope = np.clip(f - y, -limit, limit)
        return slope * (f - y - slope / 2), slope, 1.0 * (np.abs(f - y) < limit)
    if model.loss == "squared_hinge":
        miss = np.maximum(1 - y * f, 0)
        return miss**2, -2 * y * miss, 2.0 * (miss > 0)
    return np.logaddexp(0, -y * f), -y * expit(-y * f), expit(f) * expit(-f)


class OneHot:
    """A fitted model's problem. A coefficient is the root of d s times an entry of `u`."""

    def __init__(self, model, X, y, weights=1.0):
        self.model, self.costs = model, model.C_ * weights * np.ones(len(y))
        sizes, bins = [a.shape[1] for a in model.bin_coef_], np.asarray(model.bin_indices(X))
        self.Z = 1.0 * np.hstack([bins[:, [k]] == np.arange(n) for k, n in enumerate(sizes)])
        self.kernel_of = np.repeat(np.arange(len(sizes)), sizes)
        self.scales = np.array([kernel.scale for kernel in model.kernels_])
        self.a, self.y = np.hstack(model.bin_coef_).astype(float), np.array([y], float)
        if hasattr(model, "classes_"):
            positives = model.classes_[int(len(model.classes_) == 2) :]
            self.y = np.where(np.equal.outer(positives, y), 1.0, -1.0)

    def _penalty(self, d):
        if (model := self.model).regularizer is not None:
            return model.regularizer.value(d)
        return (model.lam or 0) * norm(d, model.p) ** 2 / 2

    def _task(self, task, roots, u):
        f = self.Z @ (roots * u) + self.model.intercept_[task]
        loss, first, second = _derivatives(self.model, self.y[task], f)
        return u @ u / 2 + self.costs @ loss, self.costs * first, self.costs * second

    def _start(self, task, d):
        roots = np.sqrt(d * self.scales)[self.kernel_of]
        return roots, np.divide(self.a[task], roots, np.zeros(len(roots)), where=roots > 0)

    def _solved(self, tasks, d):
        """The least objective at these weights, by Newton's method, and its gradient in them."""
        total, gradient = self._penalty(d), slopes(self._penalty, d + 1e-6)
        for task in tasks:
            roots, u = self._start(task, d)
            Z, (value, first, second) = self.Z * roots, self._task(task, roots, u := 0 * u)
            for _ in range(100):
                slope = u + first @ Z
                step = np.linalg.solve(np.eye(len(u)) + (Z.T * second) @ Z, slope)
                if step @ slope <= 1e-12 * value:
                    break
                while (trial := self._task(task, roots, u - step))[0] > value:
                    step /= 2
                u, (value, first, second) = u - step, trial
            total += value
            gradient -= self.scales * np.bincount(self.kernel_of, (first @ self.Z) ** 2) / 2
        return total, gradient

    def _objective_and_best(self, tasks, d):
        model = self.model
        objective = self._penalty(d) + sum(self._task(t, *self._start(t, d))[0] for t in tasks)
        bounded = model.regularizer is None and model.lam is None
        assert d.min() >= 0 and (not bounded or norm(d, model.p) <= 1 + 1e-6)
        if bounded and model.p == np.inf:
            return objective, self._solved(tasks, np.ones(len(d)))[0]
        unit = d.max() or 1.0

        def scaled(x):
            value, gradient = self._solved(tasks, unit * np.maximum(x, 0))
            return value / objective, unit * gradient / objective

        inside = {"type": "ineq", "fun": lambda x: 1 - norm(unit * x, model.p)}
        best = unit * np.maximum(
            0,
            minimize(
                scaled,
                d / unit,
                jac=True,
                method="SLSQP",
                bounds=[(0, 0 if model.max_kernels and not each else None) for each in d],
                constraints=[inside] * bounded,
                options={"ftol": 1e-9, "maxiter": 40},
            ).x,
        )
        return objective, self._solved(tasks, best / (norm(best, model.p) if bounded else 1))[0]

    def objectives(self):
        """For each vector of weights, the model's objective and the least that can be found."""
        weights, tasks = np.atleast_2d(self.model.kernel_weights_), np.arange(len(self.y))
        if getattr(self.model, "shared_weights", False):
            return np.array([self._objective_and_best(tasks, weights[0])]).T
        return np.array([self._objective_and_best([t], weights[t]) for t in tasks]).T


def assert_optimal(model, X, y, weights=1.0):
    """The model converged, reports its objective, and is as near the optimum as it says."""
    assert model.stop_reason_ == "converged" and model.duality_gap_ <= model.tol
    objectives, best = OneHot(model, X, y, weights).objectives()
    assert abs(objectives.sum() / model.objective_ - 1) <= model.tol / 10
    assert (
        objectives - best
        <= (model.duality_gap_ + model.tol / 50) * objectives + 1e-12 * model.objective_
    ).all()
