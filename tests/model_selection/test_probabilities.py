"""Probabilities, against the true ones of a known mixture."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, log_loss

from oocmkl import fit_path, load
from oocmkl.kernels import RBF
from oocmkl.model.calibration import Logistic
from tests.plain import MKLClassifier


def mixture(n_classes, n, seed):
    random, means = np.random.default_rng(seed), 1.5 * np.eye(4)[:n_classes]
    y = random.integers(n_classes, size=n)
    X = means[y] + random.normal(size=(n, 4))
    return X, np.array(list("abcd"))[y], softmax(X @ means.T, axis=1)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_near_the_true_ones(n_classes, tmp_path):
    (X, y, _), (new, labels, truth) = mixture(n_classes, 400, 0), mixture(n_classes, 500, 1)
    model = MKLClassifier([RBF(0.03)], probability=True).fit(X, y)
    found = model.predict_proba(new)
    assert np.abs(found - truth).mean() < 0.06
    peer = CalibratedClassifierCV(MKLClassifier([RBF(0.03)]), ensemble=False).fit(X, y)
    assert log_loss(labels, found) < log_loss(labels, peer.predict_proba(new)) + 0.01
    assert_allclose(found.sum(axis=1), 1)
    assert_allclose(model.predict_log_proba(new), np.log(found))
    assert get_scorer("neg_log_loss")(model, new, labels) == pytest.approx(-log_loss(labels, found))
    assert_allclose(model.predict_proba(da.from_array(new, 200)).compute(), found, atol=1e-4)
    model.save(tmp_path / "m.mkl")
    for copy in load(tmp_path / "m.mkl"), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.predict_proba(new), found)


@pytest.mark.parametrize("kernels", [None, "auto"])
def test_a_model_that_memorizes_is_not_sure_of_noise(kernels, tmp_path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 30)), random.integers(2, size=300)
    model = MKLClassifier(kernels, C=100, probability=True, workdir=tmp_path).fit(X[:120], y[:120])
    assert ((model.decision_function(X[:120]) > 0) == y[:120]).all()
    assert np.abs(model.predict_proba(X[120:]) - 0.5).mean() < 0.1


def test_each_point_of_a_path_has_its_own_calibration():
    X, y, _ = mixture(2, 100, 0)
    for fit in fit_path(MKLClassifier([RBF(0.1)], probability=True, tol=1e-6), X, y, C=[0.1, 3]):
        alone = MKLClassifier([RBF(0.1)], C=fit.C, probability=True, tol=1e-6).fit(X, y)
        assert_allclose(fit.predict_proba(X), alone.predict_proba(X), atol=0.01)


def test_the_methods_exist_only_where_they_were_asked_for():
    X, y, _ = mixture(2, 40, 0)
    assert not hasattr(MKLClassifier(), "predict_proba")
    model = MKLClassifier().fit(X, y)
    assert not hasattr(model, "predict_log_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        model.set_params(probability=True).predict_proba(X)


def test_a_model_on_centres_has_probabilities_of_its_own(tmp_path):
    X, y, truth = mixture(2, 400, 0)
    MKLClassifier([RBF(0.03)], n_centers=20).fit(X, y).save(tmp_path / "m.mkl")
    assert np.abs(load(tmp_path / "m.mkl").predict_proba(X) - truth).mean() < 0.06


def test_the_logistic_loss_needs_no_calibration():
    values, link = np.random.default_rng(0).normal(0, 5, (20, 3)), Logistic()
    assert_allclose(link.probabilities(values[:, :1]), expit(values[:, :1] * [-1, 1]))
    assert_allclose(link.probabilities(values), expit(values) / expit(values).sum(1, keepdims=True))
    assert np.isfinite(link.log_probabilities(1e4 * values)).all()


@pytest.mark.parametrize("C", [0.01, 1])
@pytest.mark.parametrize(("n_classes", "multi_class"), [(2, "ovr"), (3, "ovr"), (3, "ovo")])
def test_on_noise_probabilities_keep_the_order_and_stay_near_the_shares(n_classes, multi_class, C):
    for seed in range(3):
        X, y = np.random.default_rng(seed).normal(size=(400, 20)), np.arange(122) % n_classes
        model = MKLClassifier([RBF(0.03)], C=C, multi_class=multi_class, probability=True)
        values, logs = (
            model.fit(X[:122], y).decision_function(X[122:]),
            model.predict_log_proba(X[122:]),
        )
        lead = values if n_classes == 2 else values[:, 1].astype(float) - values[:, 0]
        _, ascending = np.unique(lead, return_index=True)
        assert (np.diff((logs[:, 1] - logs[:, 0])[ascending]) > 0).all()
        assert np.abs(np.exp(logs) - 1 / n_classes).mean() < 0.1


def test_the_intercepts_of_folds_do_not_hide_a_signal():
    # At a low C the intercept favours whichever class has a row more, and folds differ in that.
    new, labels, _ = mixture(2, 500, 1)
    y = np.arange(102) % 2
    X = np.random.default_rng(0).normal(size=(102, 4)) + 1.5 * np.eye(4)[y]
    model = MKLClassifier([RBF(0.03)], C=1e-4, probability=True).fit(X, y)
    assert log_loss(labels, model.predict_proba(new)) < 0.45
