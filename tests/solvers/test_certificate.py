"""No fit ends as "converged" unless dense float64 arithmetic agrees, whatever the magnitudes."""

import warnings

import numpy as np
import pytest
from scipy.special import expit, xlogy

import oocmkl
from oocmkl.kernels import RBF, Laplacian, Linear
from oocmkl.regularizers import ElasticNet
from oocmkl.solvers.certificate import Verdict, verdict
from oocmkl.storage.rows.widened import widened
from tests.binned_reference import KERNELS, assert_optimal
from tests.plain import MKLClassifier, MKLOneClass, MKLRegressor
from tests.reference import AS_GIVEN, kernels, norm, problem

WIDTHS = [RBF(gamma=[1 / 64, 1 / 16, 1 / 4, 1])]
BANKS = [WIDTHS, [RBF(0.03), RBF(0.12)], [RBF(0.5), Laplacian(0.2, features=[0, 1]), Linear()]]


def penalty_and_conjugate(model, d, q):
    if (r := model.regularizer) is not None:
        excess, ridge = np.maximum(q - r.lam * r.l1_ratio, 0), r.lam * (1 - r.l1_ratio)
        return r.lam * r.l1_ratio * d.sum() + ridge * d @ d / 2, excess @ excess / (2 * ridge)
    size = norm(q, np.inf if model.p == 1 else 1 / (1 - 1 / model.p))
    if model.lam is None:
        return 0, size
    return model.lam * norm(d, model.p) ** 2 / 2, size**2 / (2 * model.lam)


def exact_gap(model, K, beta, d, b, y):
    f, q = d @ (K @ beta) + b, K @ beta @ beta / 2
    if isinstance(model, oocmkl.MKLOneClass):
        loss, linear = np.maximum(-f, 0).sum() + b * beta.sum(), 0
    elif isinstance(model, oocmkl.MKLRegressor):
        loss = model.C * np.maximum(np.abs(y - f) - model.epsilon, 0).sum()
        linear = y @ beta - model.epsilon * np.abs(beta).sum()
    else:
        loss, linear = model.C * np.maximum(1 - y * f, 0).sum(), y @ beta
    penalty, conjugate = penalty_and_conjugate(model, d, q)
    primal = d @ q + loss + penalty
    return (primal - linear + conjugate) / abs(primal)


def gap_on_centres(model, K, y):
    d, C = model.kernel_weights_, model.C
    blocks = [each[:, rows] for each, rows in zip(K, model.centers_, strict=True)]
    grams = [block[rows] for block, rows in zip(blocks, model.centers_, strict=True)]
    grams = [G + 1e-4 * G.trace() / max(len(G), 1) * np.eye(len(G)) for G in grams]
    a = [coefficients[0] for coefficients in model.center_coef_]
    f = sum(map(np.dot, blocks, a)) + model.intercept_[0]
    if isinstance(model, oocmkl.MKLRegressor):
        loss, slope = (y - f) ** 2 / 2, y - f - np.mean(y - f)
        dual = y @ slope - slope @ slope / 2
    else:
        loss, share = np.logaddexp(0, -y * f), expit(-y * f)
        sides = share[y > 0].sum(), share[y < 0].sum()
        share *= min(sides) / np.where(y > 0, *sides)
        slope, dual = y * share, -(xlogy(share, share) + xlogy(1 - share, 1 - share)).sum()
    products = [C * slope @ block for block in blocks]
    q = np.array([g @ np.linalg.solve(G, g) / 2 for g, G in zip(products, grams, strict=True)])
    penalty, conjugate = penalty_and_conjugate(model, d, q)
    squares = np.array([x @ G @ x / 2 for x, G in zip(a, grams, strict=True)])
    primal = (squares[d > 0] / d[d > 0]).sum() + C * loss.sum() + penalty
    return 1 - (C * dual - conjugate) / primal


def true_gap(model, X, y):
    K = kernels(model.kernels, X, X)
    if getattr(model, "n_centers", None):
        return gap_on_centres(model, K, y)
    beta = np.zeros((len(model.dual_coef_), len(X)))
    beta[:, model.support_] = model.dual_coef_
    if getattr(model, "multi_class", None) != "ovo":
        return exact_gap(model, K, beta[0], model.kernel_weights_, model.intercept_[0], y)
    gaps = []
    for pair, (first, second) in enumerate([(0, 1), (0, 2), (1, 2)]):
        rows = np.flatnonzero((y == first) | (y == second))
        of_pair = beta[np.where(y[rows] == first, second - 1, first), rows]
        about = model.kernel_weights_[pair], model.intercept_[pair]
        signs = np.where(y[rows] == first, 1, -1)
        gaps.append(exact_gap(model, K[:, rows][:, :, rows], of_pair, *about, signs))
    return max(gaps)


def assert_proved(model, X, y):
    assert model.stop_reason_ == "converged"
    assert true_gap(model, X, y) <= model.duality_gap_ + model.tol / 50 <= 1.02 * model.tol


def drawn_fit(seed):
    random = np.random.default_rng(seed)

    def between(low, high):
        return float(10 ** random.uniform(low, high))

    solver = ["exact", "centres", "exact", "centres", "pairs", "one class"][seed % 6]
    task = "multiclass" if solver == "pairs" else "regression" if seed % 6 < 2 else "binary"
    X, y = problem(task, int(random.integers(100, 300)), seed=seed)
    parameters = {"kernels": BANKS[random.integers(len(BANKS))], "n_jobs": 1, **AS_GIVEN}
    parameters |= [
        {"p": random.choice([1, 1.33, 2, 8])},
        {"p": random.choice([1, 2]), "lam": between(-2, 2)},
        {"regularizer": ElasticNet(between(-2, 1))},
    ][random.integers(3)]
    if solver == "one class":
        return MKLOneClass(nu=between(-9, -0.3), **parameters | {"kernels": WIDTHS}), X, None
    parameters |= {"centres": {"n_centers": 60}, "pairs": {"multi_class": "ovo"}}.get(solver, {})
    if task != "regression":
        y = 2 * y - 1 if task == "binary" else y
        return MKLClassifier(C=between(-2, 2.5), **parameters), X, y
    unit = between(-3, 3)
    cost = between(-1, 2) if solver == "centres" else unit * between(-1, 1)
    return MKLRegressor(C=cost, epsilon=unit / 10, **parameters), X, unit * y


@pytest.mark.parametrize("seed", range(48))
def test_a_converged_fit_has_the_gap_that_it_reports(seed):
    model, X, y = drawn_fit(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(X, y)
    assert model.stop_reason_ == "converged" or not model.duality_gap_ <= model.tol
    if model.stop_reason_ == "converged":
        assert_proved(model, X, y)


@pytest.mark.parametrize("seed", range(16))
def test_a_fit_on_binned_kernels_has_the_gap_that_it_reports(seed):
    random = np.random.default_rng(seed)
    loss = ["logistic", "squared_hinge", "squared", "huber"][seed % 4]
    X, y = problem(["multiclass", "regression"][seed % 4 // 2], random.integers(50, 300), seed=seed)
    cost, lam, unit, tol = 10 ** random.uniform([-4, -1, -3, -5], [1, 2, 3, -2])
    parameters = {"loss": loss, "C": cost, "tol": tol, "random_state": seed}
    parameters |= [
        {"p": random.choice([1, 1.33, 2, 8])},
        {"p": random.choice([1, 2]), "lam": lam},
        {"regularizer": ElasticNet(lam)},
    ][random.integers(3)]
    model, weights = MKLClassifier(KERNELS, **parameters), random.exponential(size=len(y))
    if seed % 4 > 1:
        unit = 1 if model.lam or model.regularizer else unit
        model, y = MKLRegressor(KERNELS, epsilon=unit / 2, **parameters), unit * y
    assert_optimal(model.fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize(
    ("model", "task", "unit"),
    [
        (MKLRegressor(lam=1, C=1000, epsilon=100), "regression", 1000),
        (MKLRegressor(lam=0.01, C=100, n_centers=60), "regression", 1000),
        (MKLClassifier(lam=0.01, C=100), "binary", 1),
        (MKLClassifier(lam=0.5, C=7), "binary", 1),
        (MKLClassifier(lam=0.01, C=100, multi_class="ovo"), "multiclass", 1),
        (MKLOneClass(nu=1e-9), "binary", 1),
    ],
    ids=str,
)
def test_weights_that_grow_far_still_converge(model, task, unit):
    X, y = problem(task, 300, width=6)
    y = 2 * y - 1 if task == "binary" else y * unit
    assert_proved(model.set_params(kernels=WIDTHS, **AS_GIVEN).fit(X, y), X, y)


def test_a_job_that_went_on_in_float64_resumes_in_it(tmp_path):
    X, y = problem("binary", 300, width=6)
    model = MKLClassifier(WIDTHS, lam=0.01, C=100, workdir=tmp_path, **AS_GIVEN)
    first = model.fit(X, 2 * y - 1).dual_coef_
    assert_proved(model.fit(X, 2 * y - 1), X, 2 * y - 1)
    assert np.array_equal(model.dual_coef_, first)


@pytest.mark.parametrize(("C", "weight"), [(1e200, 1), (1, 1e200)])
def test_an_overflow_on_centres_is_refused(C, weight):
    X, y = problem()
    with pytest.raises(ValueError, match="Lower C or the row weights"):
        MKLClassifier(n_centers=60, C=C).fit(X, y, np.full(len(y), weight))


def test_a_gap_that_is_no_number_proves_nothing():
    assert verdict(np.nan, 0, 1e-3) != Verdict.CONVERGED
    assert verdict(np.nan, np.nan, 1e-3) == Verdict.STALLED


def test_widened_rows_round_back_and_differ_as_the_originals_did():
    original = np.random.default_rng(0).normal(size=(200, 50))
    original[:, 0] = np.arange(200)
    wide = widened(narrow := original.astype(np.float32))
    assert np.array_equal(wide.astype(np.float32), narrow)
    assert np.array_equal(wide[:, 0], original[:, 0])
    assert np.std(wide - narrow) == pytest.approx(np.std(original - narrow), rel=0.1)
