"""Dense float64 kernels, duality gaps and an MKL solver that share no code with the package."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.svm import SVC, SVR

from oocmkl.kernels import RBF, ChiSquared, Kernel, Laplacian, Linear, Polynomial, Precomputed

# With these, an estimator's kernels are exactly the ones that it was given.
AS_GIVEN = {"scale": None, "normalize": None}

# LIBSVM caches its kernel in float32, so at a tight tolerance it may never stop by itself.
LIBSVM = {"tol": 1e-7, "max_iter": 500_000}


class Manhattan(Kernel):
    """A user's kernel of the form exp(-D)."""

    def distance(self, A, B):
        return cdist(A, B, "cityblock") / 4


class Intersection(Kernel):
    """A user's kernel whose diagonal varies. It needs features that are not negative."""

    def __call__(self, A, B):
        return np.minimum(A[:, None], B).sum(axis=2)


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def _own_columns(spec, X):
    return dense(X) if spec.features is None else dense(X)[:, np.atleast_1d(spec.features)]


def _chi_squared(A, B):
    sums = (a + B for a in A)
    return np.array(
        [((a - B) ** 2 / np.where(s > 0, s, 1)).sum(axis=1) for a, s in zip(A, sums, strict=True)]
    )


def _from_matrix(spec, A, B):
    values = np.atleast_3d(np.asarray(spec.source, float))
    return list(np.moveaxis(values[np.ix_(A[:, 0].astype(int), B[:, 0].astype(int))], 2, 0))


def _exponents(spec, A, B):
    if isinstance(spec, Precomputed):
        return _from_matrix(spec, A, B)
    if isinstance(spec, Kernel):
        return [spec.distance(A, B)]
    metric = {RBF: "sqeuclidean", Laplacian: "cityblock"}.get(type(spec))
    D = _chi_squared(A, B) if isinstance(spec, ChiSquared) else cdist(A, B, metric)
    return [gamma * D for gamma in np.atleast_1d(spec.gamma)]


def _values(spec, A, B):
    if isinstance(spec, Linear):
        return [A @ B.T]
    if isinstance(spec, Polynomial):
        return [(g * A @ B.T + spec.coef0) ** spec.degree for g in np.atleast_1d(spec.gamma)]
    if isinstance(spec, Precomputed):
        return _from_matrix(spec, A, B)
    if isinstance(spec, Kernel):
        return [spec(A, B)]
    return [np.exp(-D) for D in _exponents(spec, A, B)]


def _stack(function, specs, A, B):
    return np.array([K for s in specs for K in function(s, _own_columns(s, A), _own_columns(s, B))])


def exponents(specs, A, B):
    """Each base kernel's D, in an array of shape (kernels, rows of A, rows of B)."""
    return _stack(_exponents, specs, A, B)


def kernels(specs, A, B, cosine=False):
    """Each base kernel, in an array of shape (kernels, rows of A, rows of B)."""
    K = _stack(_values, specs, A, B)
    if not cosine:
        return K
    a, b = (_stack(_values, specs, X, X).diagonal(0, 1, 2) for X in (A, B))
    lengths = np.sqrt(a[:, :, None] * b[:, None, :])
    return K / np.where(lengths > 0, lengths, 1)


def combined(specs, A, B, d, combine="sum"):
    """K_d, and its derivative in each weight."""
    if combine == "sum":
        each = kernels(specs, A, B)
        return np.tensordot(d, each, 1), each
    D = exponents(specs, A, B)
    K = np.exp(-np.tensordot(d, D, 1))
    return K, -D * K


def norm(v, p):
    top = np.abs(v).max()
    return top * np.linalg.norm(v / top, p) if top else 0.0


@dataclass
class Standing:
    """One binary task of a fitted estimator, recomputed from its public attributes."""

    d: np.ndarray
    K: np.ndarray
    q: np.ndarray  # minus the gradient of the SVM's objective in d
    primal: float  # of the SVM at d
    linear: float  # the dual's linear term
    quadratic: float  # beta' K beta / 2

    @property
    def svm_gap(self):
        return self.primal - (self.linear - self.quadratic)


def standing(model, X, y, task=0, weights=1.0):
    """For a model with `AS_GIVEN` kernels. Fails if its coefficients are not feasible."""
    d, beta = np.atleast_2d(model.kernel_weights_)[task], np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[task]
    K, slopes = combined(model.kernels, X, X, d, model.combine)
    values, costs = K @ beta + model.intercept_[task], model.C * weights
    if hasattr(model, "classes_"):
        signs = np.where(y == model.classes_[task + (len(model.classes_) == 2)], 1, -1)
        loss, linear = np.maximum(1 - signs * values, 0), signs @ beta
        assert (signs * beta >= 0).all()
    else:
        loss = np.maximum(np.abs(y - values) - model.epsilon, 0)
        linear = y @ beta - model.epsilon * np.abs(beta).sum()
    assert (d >= 0).all()
    assert (np.abs(beta) <= costs * (1 + 1e-9)).all()
    assert abs(beta.sum()) <= 1e-8 * np.abs(beta).sum()
    quadratic = beta @ K @ beta / 2
    primal = quadratic + np.sum(costs * loss)
    return Standing(d, K, slopes @ beta @ beta / 2, primal, linear, quadratic)


def lp_objective_and_gap(model, X, y, task=0, weights=1.0):
    """The objective and relative gap under `p` and `lam`. A product's gap is its stationarity."""
    at, p, lam = standing(model, X, y, task, weights), model.p, model.lam
    size = norm(at.d, p)
    assert lam is not None or size <= 1 + 1e-6
    objective = at.primal + (lam or 0) * size**2 / 2
    if model.combine == "product":
        pull = lam * size if lam else max(at.d @ at.q, 0) * (size > 1 - 1e-6)
        unsettled = at.d @ np.abs(pull * (at.d / size) ** (p - 1) - at.q)
        return objective, (at.svm_gap + unsettled) / objective
    best = norm(np.maximum(at.q, 0), np.inf if p == 1 else 1 / (1 - 1 / p))
    dual = at.linear - (best**2 / (2 * lam) if lam else best)
    return objective, (objective - dual) / objective


def assert_gap_is_true(model, X, y, weights=1.0):
    """The model converged, and reports the objective and gap that dense arithmetic finds."""
    tasks = range(len(model.intercept_))
    found = np.array([lp_objective_and_gap(model, X, y, task, weights) for task in tasks])
    assert model.stop_reason_ == "converged"
    assert -1e-12 <= found[:, 1].max() <= model.tol
    # The reported gap includes an allowance for rounding.
    assert -model.tol / 50 <= model.duality_gap_ - found[:, 1].max() <= model.tol / 2
    assert abs(found[:, 0].sum() / model.objective_ - 1) <= model.tol / 10


def solve_svm(K, y, C, epsilon=None):
    """The optimal objective and signed coefficients for a dense kernel, by scikit-learn."""
    common = {"kernel": "precomputed", "C": C, **LIBSVM}
    svm = (SVC(**common) if epsilon is None else SVR(epsilon=epsilon, **common)).fit(K, y)
    beta = np.zeros(len(y))
    beta[svm.support_] = svm.dual_coef_[0]
    linear = np.abs(beta).sum() if epsilon is None else y @ beta - epsilon * np.abs(beta).sum()
    return linear - beta @ K @ beta / 2, beta


def solve_mkl(each, y, C, epsilon=None, penalty=None, constraint=None):
    """The least W(d) + penalty(d) with constraint(d) >= 0, and its d: SLSQP around an SVM."""

    def objective(d):
        value, beta = solve_svm(np.tensordot(d, each, 1), y, C, epsilon)
        gradient = -each @ beta @ beta / 2
        if penalty is not None:
            value += penalty(d)
            gradient += slopes(penalty, d)
        return value / len(y), gradient / len(y)

    result = minimize(
        objective,
        np.full(len(each), 1 / len(each)),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(each),
        constraints=[{"type": "ineq", "fun": constraint}] if constraint else [],
        options={"ftol": 1e-11, "maxiter": 200},
    )
    return result.fun * len(y), result.x


def slopes(function, d, step=1e-6):
    """Central finite differences."""
    return np.array([function(d + h) - function(d - h) for h in step * np.eye(len(d))]) / (2 * step)


def problem(task="binary", n=120, width=4, seed=0):
    """Noisy rows whose target depends on the first three columns, in a way that is not linear."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, width))
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=n)
    edges = {"binary": [0], "multiclass": [-0.5, 0.5]}.get(task)
    return X, signal if task == "regression" else np.digitize(signal, edges)
