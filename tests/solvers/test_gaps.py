"""The gap that a model reports, against one recomputed from its coefficients."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import xlogy

from oocmkl import load
from oocmkl.kernels import RBF, Laplacian, Linear, Polynomial
from oocmkl.regularizers import L1, ElasticNet, LogDet, Regularizer
from oocmkl.solvers.spg.loop import Method
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import AS_GIVEN, assert_gap_is_true, combined, norm, problem, standing

BANKS = {
    "sum": [RBF([0.1, 1.0, 4.0]), Laplacian(0.5, features=[0, 3]), Polynomial(2, 0.2), Linear()],
    "product": [RBF(0.5, features=j) for j in range(4)],
}
TASKS = ["binary", "regression", "multiclass"]

# Enough rows for several working sets in the least memory, whose cache cannot hold their columns.
CRAMPED_ROWS, CRAMPED = 3500, "26MiB"


def estimator(task, combine="sum", kernels=None, **parameters):
    parameters = {"combine": combine, "C": 1.0, **AS_GIVEN, **parameters}
    if task == "regression":
        return MKLRegressor(kernels or BANKS[combine], epsilon=0.1, **parameters)
    return MKLClassifier(kernels or BANKS[combine], **parameters)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("lam", [None, 0.5])
@pytest.mark.parametrize(
    ("combine", "p"),
    [("sum", 1), ("sum", 1.33), ("sum", 3), ("sum", np.inf), ("product", 1), ("product", 2)],
)
def test_lp_norms(task, combine, p, lam):
    X, y = problem(task)
    assert_gap_is_true(estimator(task, combine, p=p, lam=lam).fit(X, y), X, y)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    task=st.sampled_from(TASKS),
    n=st.integers(20, 150),
    p=st.sampled_from([1, 1.1, 2, 10]),
    lam=st.sampled_from([None, 0.1, 10]),
    C=st.sampled_from([0.01, 1, 100]),
    tol=st.sampled_from([1e-2, 1e-3, 1e-5]),
    seed=st.integers(0, 1000),
)
def test_any_weighted_sum(task, n, p, lam, C, tol, seed):
    X, y = problem(task, n, seed=seed)
    weights = np.random.default_rng(seed).lognormal(size=n)
    model = estimator(task, p=p, lam=lam, C=C, tol=tol).fit(X, y, weights)
    assert_gap_is_true(model, X, y, weights)


@pytest.mark.parametrize(
    ("task", "combine", "parameters"),
    [
        ("binary", "sum", {"p": 1}),
        ("binary", "sum", {"p": 1.5, "lam": 1, "store": "always"}),
        ("regression", "sum", {"p": 2}),
        ("multiclass", "sum", {"p": 2}),
        ("binary", "product", {"p": 2}),
    ],
    ids=str,
)
def test_several_working_sets_in_little_memory(task, combine, parameters):
    X, y = problem(task, CRAMPED_ROWS, width=3)
    kernels = [RBF([0.3, 3.0])] if combine == "sum" else [RBF(1, features=0), RBF(1)]
    model = estimator(task, combine, kernels, memory=CRAMPED, **parameters).fit(X, y)
    assert_gap_is_true(model, X, y)


@pytest.mark.parametrize("p", [1, 1.33])
@pytest.mark.parametrize("families", [2, 150], ids=["margins kept", "margins streamed"])
def test_thousands_of_kernels(families, p):
    X, y = problem(n=40, width=families + 2)
    gammas = np.geomspace(0.01, 100, 4500 // families)
    kernels = [RBF(gammas, features=j) for j in range(families)]
    assert_gap_is_true(estimator("binary", kernels=kernels, p=p, C=0.1).fit(X, y), X, y)


def test_weights_shared_by_the_classes():
    X, y = problem("multiclass")
    model = estimator("multiclass", p=2, shared_weights=True).fit(X, y)
    assert (model.kernel_weights_ == model.kernel_weights_[0]).all()
    tasks = [standing(model, X, y, task) for task in range(3)]
    primal = sum(at.primal for at in tasks)
    dual = sum(at.linear for at in tasks) - norm(sum(at.q for at in tasks), 2)
    assert_reports(model, primal, primal - dual)


def assert_reports(model, objective, gap, scale=None):
    assert model.stop_reason_ == "converged"
    assert model.objective_ == pytest.approx(objective, rel=1e-4)
    assert 0 <= gap / (scale or objective) <= model.tol
    assert model.duality_gap_ == pytest.approx(gap / (scale or objective), abs=1e-4)


@pytest.mark.parametrize("penalty", [L1(3), ElasticNet(3, 0.6)], ids=repr)
@pytest.mark.parametrize(
    ("task", "n"), [("binary", 120), ("regression", 120), ("binary", CRAMPED_ROWS)]
)
def test_l1_and_elastic_net(task, penalty, n):
    X, y = problem(task, n, width=3)
    model = estimator(task, kernels=[RBF([0.3, 3.0])], regularizer=penalty, memory=CRAMPED)
    at = standing(model.fit(X, y), X, y)
    l1, l2 = 3 * penalty.l1_ratio, 3 * (1 - penalty.l1_ratio)
    objective = at.primal + l1 * at.d.sum() + l2 * at.d @ at.d / 2
    dual = at.linear * min(1, np.sqrt(l1 / at.q.max()))  # Of beta scaled until q <= l1.
    if l2:
        dual = max(dual, at.linear - np.sum(np.maximum(at.q - l1, 0) ** 2) / (2 * l2))
    assert_reports(model, objective, objective - dual)


@pytest.mark.parametrize("combine", ["sum", "product"])
def test_log_determinant_is_stationary(combine):
    X, y = problem()
    model = estimator("binary", combine, regularizer=LogDet(0.1, 0.5), C=3.0).fit(X, y)
    at = standing(model, X, y)
    shifted, slopes = at.K + 0.5 * np.eye(len(y)), combined(model.kernels, X, X, at.d, combine)[1]
    gradient = 0.1 * np.tensordot(slopes, np.linalg.inv(shifted), 2) - at.q
    assert at.d.any()
    objective = at.primal + 0.1 * np.linalg.slogdet(shifted)[1]
    assert_reports(model, objective, at.svm_gap + at.d @ np.abs(gradient), scale=at.primal)


def test_the_budget_does_not_change_a_sampled_log_determinant():
    X, y = problem(n=400)
    model = estimator("binary", regularizer=LogDet(0.5, 0.5, rows=50), tol=1e-5)
    objectives = [model.set_params(memory=size).fit(X, y).objective_ for size in (CRAMPED, "1GiB")]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-4)
    assert model.set_params(random_state=1).fit(X, y).objective_ != pytest.approx(objectives[0])


class Entropy(Regularizer):
    def value(self, d):
        return 5 * xlogy(d, d).sum()

    def gradient(self, d):
        return 5 * (np.log(np.maximum(d, 1e-12)) + 1)


class ConvexEntropy(Entropy):
    def conjugate(self, q):
        return 5 * np.exp(q / 5 - 1).sum()


def test_own_regularizer_with_and_without_a_conjugate():
    X, y = problem()
    model = estimator("binary", regularizer=ConvexEntropy()).fit(X, y)
    at = standing(model, X, y)
    objective = at.primal + Entropy().value(at.d)
    gap = objective - at.linear + ConvexEntropy().conjugate(at.q)
    assert_reports(model, objective, gap, scale=at.primal)
    stationary = estimator("binary", regularizer=Entropy()).fit(X, y)
    assert stationary.objective_ == pytest.approx(objective, abs=2e-3 * at.primal)


def test_each_part_of_the_method_can_be_turned_off():
    X, y = problem()
    methods = [Method(**{part: False}) for part in ("spectral", "nonmonotone", "precision_tuning")]
    paths = set()
    for method in [Method(), *methods]:
        model = estimator("binary", p=1, C=10.0)
        model._method = method
        assert_gap_is_true(model.fit(X, y), X, y)
        paths.add(model.history_["objective"].tobytes())
    assert len(paths) == 4, "A switch changed no iterate."


def test_the_published_step_is_chosen_by_name_and_saved(tmp_path):
    X, y = problem()
    ours, published, plain = (
        estimator("binary", p=1.33, step=s) for s in ("auto", "published", "auto")
    )
    plain._method = Method()
    for model in (ours, published, plain):
        assert_gap_is_true(model.fit(X, y), X, y)
        model.save(tmp_path / "model.mkl")
        assert load(tmp_path / "model.mkl").step == model.step
    np.testing.assert_array_equal(published.kernel_weights_, plain.kernel_weights_)
    assert (published.kernel_weights_ != ours.kernel_weights_).any()
