"""The optimum found, against scikit-learn's SVMs and a dense MKL solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, SVR

from oocmkl.kernels import RBF, Laplacian, Linear, Polynomial
from oocmkl.regularizers import L1, ElasticNet
from tests import reference
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import AS_GIVEN, LIBSVM, norm, problem

TIGHT = {"tol": 1e-8, **AS_GIVEN}
NEW_ROWS = np.random.default_rng(9).normal(size=(50, 4))

ONE_KERNEL = {
    "rbf": (RBF(0.4), {"kernel": "rbf", "gamma": 0.4}),
    "linear": (Linear(), {"kernel": "linear"}),
    "cubic": (Polynomial(3, 0.2, 1), {"kernel": "poly", "degree": 3, "gamma": 0.2, "coef0": 1}),
}
each_kernel = pytest.mark.parametrize(("spec", "keywords"), ONE_KERNEL.values(), ids=ONE_KERNEL)

BANK = [RBF([0.1, 1.0]), Laplacian(0.5, features=[0, 3]), Polynomial(2, 0.3, features=[1, 2])]


def dual_objective(svm, spec, X, y):
    beta, vectors = svm.dual_coef_[0], X[svm.support_]
    size = np.abs(beta).sum()
    linear = size if isinstance(svm, SVC) else y[svm.support_] @ beta - svm.epsilon * size
    return linear - beta @ reference.kernels([spec], vectors, vectors)[0] @ beta / 2


def row_weights(weighted, n):
    return np.random.default_rng(1).uniform(0.2, 3, n) if weighted else None


@each_kernel
@pytest.mark.parametrize(
    ("class_weight", "weighted"), [(None, False), (None, True), ({0: 3}, True), ("balanced", False)]
)
def test_one_kernel_is_svc(spec, keywords, class_weight, weighted):
    X, y = problem()
    weights, common = row_weights(weighted, len(y)), {"C": 2.0, "class_weight": class_weight}
    ours = MKLClassifier([spec], **common, **TIGHT).fit(X, y, weights)
    theirs = SVC(**LIBSVM, **common, **keywords).fit(X, y, weights)
    assert ours.objective_ == pytest.approx(dual_objective(theirs, spec, X, y), rel=1e-6)
    assert_allclose(ours.decision_function(NEW_ROWS), theirs.decision_function(NEW_ROWS), atol=3e-3)


@each_kernel
@pytest.mark.parametrize(("epsilon", "weighted"), [(0.0, False), (0.2, False), (0.2, True)])
def test_one_kernel_is_svr(spec, keywords, epsilon, weighted):
    X, y = problem("regression")
    weights = row_weights(weighted, len(y))
    ours = MKLRegressor([spec], C=2.0, epsilon=epsilon, **TIGHT).fit(X, y, weights)
    theirs = SVR(C=2.0, epsilon=epsilon, **LIBSVM, **keywords).fit(X, y, weights)
    assert ours.objective_ == pytest.approx(dual_objective(theirs, spec, X, y), rel=1e-6)
    assert_allclose(ours.predict(NEW_ROWS), theirs.predict(NEW_ROWS), atol=3e-3)


@each_kernel
def test_one_kernel_is_one_against_the_rest(spec, keywords):
    X, y = problem("multiclass")
    ours = MKLClassifier([spec], C=2.0, **TIGHT).fit(X, y)
    theirs = OneVsRestClassifier(SVC(C=2.0, **LIBSVM, **keywords)).fit(X, y)
    total = sum(dual_objective(svm, spec, X, y) for svm in theirs.estimators_)
    assert ours.objective_ == pytest.approx(total, rel=1e-6)
    assert_allclose(ours.decision_function(NEW_ROWS), theirs.decision_function(NEW_ROWS), atol=3e-3)


def test_a_class_weight_follows_its_rows_into_every_task():
    X, y = problem("multiclass")
    ours = MKLClassifier([RBF(0.4)], C=1.0, class_weight={2: 4.0}, **TIGHT).fit(X, y)
    for label, values in enumerate(ours.decision_function(NEW_ROWS).T):
        theirs = SVC(gamma=0.4, **LIBSVM).fit(X, y == label, np.where(y == 2, 4.0, 1.0))
        assert_allclose(values, theirs.decision_function(NEW_ROWS), atol=3e-3)


def test_float32_at_the_default_tolerance_is_close_to_svc():
    X, y = problem(n=1500)
    ours = MKLClassifier([RBF(0.4)], C=1.0, **AS_GIVEN).fit(X, y)
    theirs = SVC(gamma=0.4, **LIBSVM).fit(X, y)
    assert ours.objective_ == pytest.approx(dual_objective(theirs, RBF(0.4), X, y), rel=1e-3)
    assert_allclose(ours.decision_function(NEW_ROWS), theirs.decision_function(NEW_ROWS), atol=0.1)


SEVERAL = {
    "l1 ball": ({"p": 1}, {"constraint": lambda d: 1 - d.sum()}),
    "l1.33 ball": ({"p": 1.33}, {"constraint": lambda d: 1 - norm(d, 1.33)}),
    "l4 ball": ({"p": 4}, {"constraint": lambda d: 1 - norm(d, 4)}),
    "box": ({"p": np.inf}, {"constraint": lambda d: 1 - d}),
    "l1 squared": ({"p": 1, "lam": 2}, {"penalty": lambda d: d.sum() ** 2}),
    "l1.5 squared": ({"p": 1.5, "lam": 2}, {"penalty": lambda d: norm(d, 1.5) ** 2}),
    "l1": ({"regularizer": L1(3)}, {"penalty": lambda d: 3 * d.sum()}),
    "elastic net": ({"regularizer": ElasticNet(4)}, {"penalty": lambda d: 2 * d.sum() + d @ d}),
}


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize(("ours", "theirs"), SEVERAL.values(), ids=SEVERAL)
def test_several_kernels_agree_with_a_dense_solver(task, ours, theirs):
    X, y = problem(task, n=80)
    kind, loss = (MKLClassifier, {}) if task == "binary" else (MKLRegressor, {"epsilon": 0.1})
    model = kind(BANK, C=1.0, tol=1e-6, **loss, **ours, **AS_GIVEN).fit(X, y)
    objective, d = reference.solve_mkl(reference.kernels(BANK, X, X), y, 1.0, **loss, **theirs)
    assert model.objective_ == pytest.approx(objective, rel=1e-5)
    assert_allclose(model.kernel_weights_, d, atol=0.02 * d.max())


def test_each_class_learns_the_weights_that_it_would_alone():
    X, y = problem("multiclass")
    model = MKLClassifier(BANK, p=1.5, C=1.0, **TIGHT).fit(X, y)
    alone = OneVsRestClassifier(MKLClassifier(BANK, p=1.5, C=1.0, **TIGHT)).fit(X, y)
    assert_allclose(
        model.kernel_weights_, [m.kernel_weights_ for m in alone.estimators_], atol=2e-3
    )
    assert_allclose(model.decision_function(NEW_ROWS), alone.decision_function(NEW_ROWS), atol=5e-3)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_product_agrees_with_a_quasi_newton_method_around_libsvm(task):
    X, y = problem(task, n=80)
    factors = [RBF(0.5, features=j) for j in range(4)]
    kind, loss = (MKLClassifier, {}) if task == "binary" else (MKLRegressor, {"epsilon": 0.1})
    model = kind(factors, combine="product", C=1.0, lam=2, tol=1e-5, **loss, **AS_GIVEN).fit(X, y)

    def objective(d):
        K, slopes = reference.combined(factors, X, X, d, "product")
        value, beta = reference.solve_svm(K, y, 1.0, **loss)
        return value + d @ d, 2 * d - slopes @ beta @ beta / 2

    best = minimize(objective, np.full(4, 0.25), jac=True, bounds=[(0, None)] * 4)
    assert model.objective_ == pytest.approx(best.fun, rel=1e-4)
    assert_allclose(model.kernel_weights_, best.x, atol=0.02 * best.x.max())
