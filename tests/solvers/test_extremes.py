"""Problems whose scales, norms or weights are extreme end where their ordinary twins do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingClassifier

from oocmkl import load
from oocmkl.kernels import RBF
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import AS_GIVEN, assert_gap_is_true, problem

BANK = [RBF([0.1, 0.5, 2.0])]


@pytest.mark.parametrize("combine", ["sum", "product"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e19, 0), (1, 1e12), (1e-30, -1e-20)])
def test_regression_follows_the_targets_scale_and_shift(scale, shift, combine):
    X, y = problem("regression")
    plain, moved = (MKLRegressor(combine=combine).fit(X, own) for own in (y, scale * y + shift))
    assert moved.stop_reason_ == "converged"
    assert moved.objective_ / scale**2 == pytest.approx(plain.objective_, rel=3e-3)
    assert_allclose((moved.predict(X) - shift) / scale, plain.predict(X), atol=0.05)


def test_a_job_on_shifted_targets_keeps_its_intercept(tmp_path):
    X, y = problem("regression")
    first, again = (MKLRegressor(workdir=tmp_path).fit(X, y + 1e9) for _ in range(2))
    for model in (first, again, load(tmp_path)):
        assert np.abs(model.predict(X) - 1e9 - y).mean() < 0.3


@pytest.mark.parametrize(
    ("scale", "C", "words"), [(1e-120, None, "Rescale y"), (1e-30, 1.0, "Leave C at None")]
)
def test_targets_beyond_float64_are_refused(scale, C, words):
    X, y = problem("regression")
    with pytest.raises(ValueError, match=words):
        MKLRegressor(C=C).fit(X, scale * y)


@pytest.mark.parametrize("lam", [None, 1e-4, 1])
@pytest.mark.parametrize("p", [1000, 1e6])
def test_a_huge_p(p, lam):
    X, y = problem()
    assert_gap_is_true(MKLClassifier(BANK, p=p, lam=lam, **AS_GIVEN).fit(X, y), X, y)


def test_nearly_equal_kernels_at_p_1_need_few_solves():
    X = np.random.default_rng(0).normal(size=(686, 4))
    y = X[:, 0] + X[:, 1] ** 2 / 2 + X[:, 2] > 0.5
    kernels = [RBF(), *(RBF(features=j) for j in range(4))]
    ours, published = (MKLClassifier(kernels, p=1, step=s).fit(X, y) for s in ("auto", "published"))
    assert ours.objective_ == pytest.approx(published.objective_, rel=1e-3)
    assert ours.n_svm_solves_ < 35 < published.n_svm_solves_


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_class_of_zero_weight_stays_and_changes_nothing(class_weight):
    X, y = problem("multiclass")
    model = MKLClassifier(BANK, class_weight=class_weight, tol=1e-5, **AS_GIVEN)
    without = model.fit(X[y != 1], y[y != 1]).decision_function(X)
    values = model.fit(X, y, 1.0 * (y != 1)).decision_function(X)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_allclose(values, np.column_stack([-without, -np.ones(len(y)), without]), atol=0.02)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_bagging_with_a_class_that_some_samples_lack(n_classes):
    X, y = problem()
    y *= n_classes - 2
    y[3] = n_classes - 1
    bag = BaggingClassifier(MKLClassifier(BANK), 8, random_state=0).fit(X, y)
    assert any(3 not in drawn for drawn in bag.estimators_samples_)
    assert bag.decision_function(X).shape == ((120,) if n_classes == 2 else (120, 3))
    assert bag.score(X, y) > 0.8
