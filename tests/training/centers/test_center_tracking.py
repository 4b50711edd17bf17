"""The squared hinge's Hessian, kept up to date as rows cross the margin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl.kernels import RBF
from oocmkl.solvers.primal.tracking import TrackingHessian
from tests.plain import MKLClassifier


def cells(n=3000):
    """Nearly separable labels, with another boundary in each of some cells of unequal size."""
    random = np.random.default_rng(0)
    cell, X = random.geometric(0.35, n).clip(1, 8) - 1, random.random((n, 2))
    y = np.sin(7 * X[:, 0] + cell) / 3 + 0.5 + random.normal(0, 0.03, n) > X[:, 1]
    return np.hstack([X, np.eye(8)[cell]]), y


def estimator(**changes):
    own = {"loss": "squared_hinge", "n_centers": 300, "C": 10, "scale": None, "normalize": None}
    return MKLClassifier([RBF(gamma=[1.0, 16.0])], random_state=0, **own | changes)


def test_after_every_move_it_is_the_dense_hessian(dense, monkeypatch):
    move, errors = TrackingHessian.move, []

    def move_and_compare(hessian, a, d):
        move(hessian, a, d)
        design, kept = hessian._design, hessian._sampled
        values = np.ones((len(a), design.n_sampled), design.dtype)
        design.sampled_block(np.arange(design.n_sampled), values[:-1])
        y, costs = design.sampled_targets(0, design.n_sampled)
        features = kept.whitening.gradients(values.T)
        whole = features.T * (2 * costs * (y * (a @ values) < 1)) @ features
        ours = kept.times(np.eye(len(a)), hessian.workers) * kept.unit * design.n_sampled
        errors.append(np.abs(ours - whole).max() / np.abs(whole).max())

    monkeypatch.setattr(TrackingHessian, "move", move_and_compare)
    X, y = cells()
    model = estimator().fit(X, y)
    dense(model, X, y).assert_certified()
    assert len(errors) >= 3
    assert_allclose(errors, 0, atol=2e-3)


def test_it_spares_most_passes(monkeypatch):
    X, y = cells()
    tracked = estimator().fit(X, y)
    monkeypatch.setattr("oocmkl.solvers.primal.solver.PrimalSolver._tracking_pays", lambda *_: 0)
    drawn = estimator().fit(X, y)
    assert tracked.objective_ == pytest.approx(drawn.objective_, rel=2e-3)
    assert tracked.n_svm_solves_ < 0.6 * drawn.n_svm_solves_


@pytest.mark.filterwarnings("error")
def test_one_that_became_indefinite_is_made_afresh(dense, monkeypatch):
    move = TrackingHessian.move

    def spoil_and_move(hessian, a, d):
        hessian._sampled.add(np.arange(200), np.full(200, 0.05), sign=-1)
        move(hessian, a, d)

    monkeypatch.setattr(TrackingHessian, "move", spoil_and_move)
    X, y = cells()
    dense(estimator().fit(X, y), X, y).assert_certified()


@pytest.mark.parametrize("classes", [2, 3])
def test_rows_outside_the_sample_are_certified_too(dense, streamed, classes):
    X, y = cells()
    y = y + (classes - 2) * 2 * (X[:, 0] > 0.8) * ~y
    dense(estimator(n_centers=150).fit(X, y), X, y).assert_certified()


def test_a_stopped_job_goes_on(dense, stop_when, tmp_path):
    X, y = cells()
    stop_when(estimator(workdir=tmp_path), X, y, lambda status: status.solves >= 4)
    dense(estimator(workdir=tmp_path).fit(X, y), X, y).assert_certified()
