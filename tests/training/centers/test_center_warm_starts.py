"""A warm start on centres reaches the optimum of a new fit, in fewer passes."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone

from tests.plain import MKLClassifier, MKLRegressor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(800, 4)) * [1, 10, 1, 1] + [0, 50, 0, 0]
TARGET = 100 + np.sin(2 * X[:, 0]) + X[:, 2] * X[:, 3] + RANDOM.normal(size=len(X)) / 3
CLASSES = np.digitize(TARGET, [99.5, 100.5])
COMMON = {"n_centers": 80, "n_jobs": 1, "random_state": 0, "warm_start": True}
CASES = {
    "classes": (MKLClassifier(C=10, **COMMON), X, CLASSES),
    "shared": (MKLClassifier(C=10, shared_weights=True, **COMMON), X, CLASSES),
    "sparse rows": (MKLClassifier(C=10, **COMMON), csr_array(X), CLASSES),
    "sparse weights": (MKLClassifier(C=10, p=1, **COMMON), X, CLASSES),
    "huber": (MKLRegressor(C=10, loss="huber", **COMMON), X, TARGET),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("first_rows", [800, 750])
def test_the_same_optimum_in_fewer_passes(case, first_rows):
    estimator, rows, y = CASES[case]
    cold = clone(estimator).fit(rows, y)
    warm = clone(estimator).fit(rows[:first_rows], y[:first_rows]).fit(rows, y)
    assert warm.stop_reason_ == "converged"
    assert warm.objective_ == pytest.approx(cold.objective_, rel=cold.tol)
    assert warm.n_svm_solves_ < cold.n_svm_solves_
    assert warm.n_svm_solves_ == 1 or first_rows < len(y)


def test_a_product_keeps_its_weights():
    model = MKLRegressor(combine="product", **COMMON).fit(X, TARGET)
    weights, objective = model.kernel_weights_, model.objective_
    model.fit(X, TARGET)
    assert model.kernel_weights_ == pytest.approx(weights, abs=0.05 * weights.max())
    assert model.objective_ == pytest.approx(objective, rel=0.02)


def test_a_misleading_start_costs_only_time():
    model = MKLClassifier(C=100, **COMMON).fit(X, CLASSES).fit(X, 2 - CLASSES)
    assert model.objective_ == pytest.approx(clone(model).fit(X, 2 - CLASSES).objective_, 1e-3)


@pytest.mark.parametrize(
    ("rows", "y", "cause"),
    [(X, CLASSES > 0, "other classes"), (X[:, :3], CLASSES, "number of features")],
)
def test_a_model_that_cannot_serve_is_refused_and_kept(rows, y, cause):
    model = MKLClassifier(**COMMON).fit(X, CLASSES)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match=f"warm_start.*{cause}"):
        model.fit(rows, y)
    assert np.array_equal(model.decision_function(X), before)
