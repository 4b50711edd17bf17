"""Seeded problems, a dense check of their optima, and ways to make a small fit act like a large."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from oocmkl.kernels import RBF
from oocmkl.training.exact import plan
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.exact.local import LocalRun
from tests.plain import MKLClassifier, MKLRegressor

GAMMAS, COST, EPSILON = (0.1, 0.5, 2.0), 2.0, 0.1


@dataclass
class Case:
    """`kind` is "sum", "product", "multiclass" or "regression"."""

    kind: str = "sum"
    n: int = 400
    seed: int = 0
    gammas = GAMMAS

    @cached_property
    def X(self):
        return np.random.default_rng(self.seed).normal(size=(self.n, 3)).round(3)

    @cached_property
    def y(self):
        noise = 0.2 * np.random.default_rng(self.seed + 1).normal(size=self.n)
        signal = np.sin(2 * self.X[:, 0]) + self.X[:, 1] + noise
        if self.kind == "regression":
            return signal
        return np.digitize(signal, [-0.6, 0.6] if self.kind == "multiclass" else [0.5])

    def estimator(self, **changes):
        keywords = {"kernels": [RBF(gamma=list(self.gammas))], "p": 2, "C": COST, "n_jobs": 1}
        keywords |= {"scale": None, "normalize": None}
        if self.kind == "product":
            factors = [RBF(gamma=1.0, features=[j]) for j in range(3)]
            keywords |= {"kernels": factors, "combine": "product", "lam": 10.0}
        if self.kind == "regression":
            return MKLRegressor(epsilon=EPSILON, **keywords | changes)
        return MKLClassifier(**keywords | changes)

    def fit(self, **changes):
        return self.estimator(**changes).fit(self.X, self.y)

    def base_kernels(self, A, B):
        return np.exp(-np.multiply.outer(self.gammas, cdist(A, B, "sqeuclidean")))

    def margins(self, model):
        """(tasks, rows), without the intercepts."""
        weights, vectors = np.atleast_2d(model.kernel_weights_), self.X[model.support_]
        if self.kind == "product":
            kernel = np.exp(-cdist(vectors, self.X, "sqeuclidean", w=weights[0]))
            return model.dual_coef_ @ kernel
        each = model.dual_coef_ @ self.base_kernels(vectors, self.X)
        return np.einsum("tk,ktr->tr", weights, each)

    @property
    def targets(self):
        if self.kind == "regression":
            return self.y[None]
        positives = [0, 1, 2] if self.kind == "multiclass" else [1]
        return np.where(np.equal.outer(positives, self.y), 1.0, -1.0)

    def losses(self, outputs):
        if self.kind == "regression":
            return np.maximum(np.abs(self.targets - outputs) - EPSILON, 0).sum(axis=1)
        return np.maximum(1 - self.targets * outputs, 0).sum(axis=1)

    def true_gap(self, model):
        """The largest relative duality gap of any task. For a product, that of its SVM."""
        beta, support, margins = model.dual_coef_, model.support_, self.margins(model)
        assert np.abs(beta).max() <= model.C * (1 + 1e-9) and np.abs(beta.sum(axis=1)).max() < 1e-6
        energy = np.vecdot(beta, margins[:, support]) / 2
        primal = energy + model.C * self.losses(margins + model.intercept_[:, None])
        linear = np.vecdot(beta, self.targets[:, support])
        linear -= EPSILON * np.abs(beta).sum(axis=1) * (self.kind == "regression")
        if self.kind != "product":
            vectors = self.X[support]
            each = np.vecdot(beta @ self.base_kernels(vectors, vectors), beta) / 2
            energy = np.linalg.norm(each, model.p / (model.p - 1), axis=0)
        return ((primal - linear + energy) / primal).max()

    def assert_optimal(self, model):
        assert model.stop_reason_ == "converged"
        assert self.true_gap(model) < 1.3 * model.tol


@pytest.fixture(scope="session")
def make_case():
    return Case


@pytest.fixture
def case():
    return Case()


@pytest.fixture(params=["sum", "product", "multiclass", "regression"])
def kind(request):
    return request.param


@pytest.fixture
def small_steps(monkeypatch):
    """Working sets of 256 rows, and passes in several slices.

    No columns are cached: a resumed job has lost them, and would round differently.
    """
    choose = plan.choose

    def choose_small(*arguments):
        strategy = choose(*arguments)
        limits = replace(strategy.limits, working_set=256, scratch=16 << 10)
        return replace(strategy, limits=limits, shares=strategy.shares | {"columns": 0})

    monkeypatch.setattr(plan, "choose", choose_small)


@pytest.fixture
def all_on_disk(monkeypatch):
    """No space in memory for rows, state or support vectors."""
    for share in ("rows", "state", "model"):
        monkeypatch.setattr(ExactBudget, share, 512 if share == "model" else 2048)


@pytest.fixture
def after_each_step(monkeypatch):
    """Takes a function of the run and the count of steps so far, or None for no more calls."""
    step = LocalRun.step

    def install(hook):
        count = 0

        def step_then_hook(run):
            nonlocal count
            step(run)
            hook(run, count := count + 1)

        monkeypatch.setattr(LocalRun, "step", step_then_hook if hook else step)

    return install


@pytest.fixture
def stop_early(after_each_step):
    """Fits with time running out after some steps."""

    def fit(estimator, X, y, steps):
        def run_out_of_time(run, count):
            if count == steps:
                run.context.deadline = 0

        after_each_step(run_out_of_time)
        with pytest.warns(UserWarning, match="max_time"):
            estimator.fit(X, y)
        after_each_step(None)
        return estimator

    return fit
