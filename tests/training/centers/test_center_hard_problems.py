"""Problems whose optimum is far away, at infinity, or held in place by a few rows."""

import numpy as np
import pytest

from oocmkl.kernels import RBF
from tests.plain import MKLClassifier

KERNELS = [RBF(gamma=0.05), RBF(gamma=0.5)]


def classifier(**parameters):
    plain = {"kernels": KERNELS, "scale": None, "normalize": None, "random_state": 0}
    return MKLClassifier(n_centers=50, n_jobs=1, **plain | parameters)


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + random.normal(size=count) / 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_separable_classes_at_a_high_cost(loss, seed, dense):
    X, t = rows(300, seed)
    X += 6 * (y := t > 0)[:, None]
    dense(classifier(loss=loss, C=1e4).fit(X, y), X, y).assert_certified()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_a_balanced_rare_class(loss, seed, dense):
    X, t = rows(1500, seed)
    y = t >= np.sort(t)[-3]
    model = classifier(loss=loss, class_weight="balanced").fit(X, y)
    dense(model, X, y, len(y) / 2 / np.bincount(y)[1 * y]).assert_certified()
    assert model.n_svm_solves_ < 60


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
@pytest.mark.parametrize(
    "more", [{}, {"shared_weights": True}, {"lam": 1.0, "p": 1}, {"combine": "product"}], ids=str
)
def test_a_class_without_weight_changes_nothing_for_the_others(loss, more):
    X, t = rows(300)
    y = np.digitize(t, [-1, 0, 1])
    without = classifier(loss=loss, **more).fit(X[y != 1], y[y != 1])
    by_class = classifier(loss=loss, class_weight={1: 0}, **more).fit(X, y)
    for model in by_class, classifier(loss=loss, **more).fit(X, y, sample_weight=y != 1):
        assert model.stop_reason_ == "converged"
        assert model.objective_ == pytest.approx(without.objective_, rel=0.02)
        if loss == "logistic":
            assert model.predict_proba(X)[:, 1].max() < 1e-9
        else:
            assert model.decision_function(X)[:, 1] == pytest.approx(-1)


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_a_class_without_weight_through_stages_and_a_stop(loss, streamed, stop_when, tmp_path):
    X, t = rows(600)
    y, about = np.digitize(t, [-1, 0, 1]), {"loss": loss, "class_weight": {1: 0}}
    model = classifier(**about, workdir=tmp_path)
    stop_when(model, X, y, lambda status: status.solves == 3 and status.swept > 0)
    assert model.fit(X, y).stop_reason_ == "converged"
    assert model.objective_ == pytest.approx(classifier(**about).fit(X, y).objective_, rel=1e-3)


def test_a_rare_class_that_the_sample_lacks(streamed, dense):
    X, t = rows(1500)
    y = t >= np.sort(t)[-3]
    model = classifier(loss="squared_hinge", class_weight="balanced").fit(X, y)
    dense(model, X, y, len(y) / 2 / np.bincount(y)[1 * y]).assert_certified()
