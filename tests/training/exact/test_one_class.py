"""Novelty detection, against scikit-learn's OneClassSVM and a gap that is worked out densely."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import OneClassSVM

import oocmkl
from oocmkl import fit_path, load
from oocmkl.kernels import RBF, Linear
from oocmkl.regularizers import L1, LogDet
from oocmkl.storage.archive import read_archive
from tests.plain import MKLOneClass


def detector(case, **changes):
    keywords = {"kernels": [RBF(list(case.gammas))], "nu": 0.2, "scale": None, "n_jobs": 1}
    return MKLOneClass(**keywords | changes)


def assert_optimal(case, model):
    X, beta, vectors = case.X, model.dual_coef_[0], case.X[model.support_]
    assert beta.min() > 0 and beta.max() <= 1 and beta.sum() == pytest.approx(model.nu * len(X))
    each, rho = beta @ case.base_kernels(vectors, X), model.offset_[0]
    q, scores = each[:, model.support_] @ beta / 2, model.kernel_weights_ @ each
    primal = model.kernel_weights_ @ q + np.maximum(rho - scores, 0).sum() - rho * beta.sum()
    dual = -np.linalg.norm(q, np.inf if model.p == 1 else model.p / (model.p - 1))
    assert model.stop_reason_ == "converged" and 0 <= primal - dual < 1.3 * model.tol * -primal
    assert model.objective_ == pytest.approx(primal, rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_one_kernel_is_the_one_class_svm(seed):
    random = np.random.default_rng(seed)
    X, new = random.normal(size=(2, 150, 3)) * [1, 2, 0.5]
    nu, gamma = random.uniform(0.02, 0.95), 10 ** random.uniform(-1.5, 0.5)
    weights = random.uniform(0.1, 3, len(X)) if seed % 2 else None
    theirs = OneClassSVM(nu=nu, gamma=gamma, tol=1e-8).fit(X, sample_weight=weights)
    ours = MKLOneClass([RBF(gamma)], nu=nu, scale=None, tol=1e-8).fit(X, sample_weight=weights)
    assert_allclose(ours.offset_, theirs.offset_, atol=1e-3)
    assert_allclose(ours.score_samples(new), theirs.score_samples(new), atol=1e-3)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-3)
    assert_array_equal(ours.predict(new), theirs.predict(new))


def test_a_linear_kernel_parts_the_rows_from_the_origin(case):
    X = case.X + 3
    ours = MKLOneClass([Linear()], scale=None, tol=1e-8).fit(X)
    assert_allclose(ours.coef_, OneClassSVM(kernel="linear", tol=1e-8).fit(X).coef_, rtol=1e-3)


@pytest.mark.parametrize("p", [1, 1.5, 4])
def test_the_gap_is_true_in_small_steps_from_disk(p, make_case, small_steps, all_on_disk):
    case = make_case(n=1300)
    outliers = (model := detector(case, p=p)).fit_predict(case.X) == -1
    assert_optimal(case, model)
    assert outliers.mean() == pytest.approx(0.2, abs=0.02)


def test_a_job_resumes_and_its_files_are_version_2(make_case, small_steps, stop_early, tmp_path):
    case = make_case(n=700)
    whole = detector(case).fit(case.X)
    job = stop_early(detector(case, workdir=tmp_path / "job"), case.X, None, 6)
    assert isinstance(early := load(job.workdir), oocmkl.MKLOneClass)
    assert (early.predict(case.X) == whole.predict(case.X)).mean() > 0.85
    with pytest.raises(ValueError, match="this changed: nu"):
        detector(case, workdir=job.workdir, nu=0.3).fit(case.X)
    assert_array_equal(job.fit(case.X).dual_coef_, whole.dual_coef_)
    job.save(path := tmp_path / "model.mkl")
    assert load(path).nu == 0.2
    assert_array_equal(load(path).score_samples(case.X), whole.score_samples(case.X))
    checkpoint = next(job.workdir.rglob("*.checkpoint"))
    for file, kind in (path, "model"), (checkpoint, "checkpoint"):
        with pytest.raises(ValueError, match="version"):
            read_archive(file, kind, 1)


def test_a_path_a_warm_start_and_a_plan(case):
    for model in fit_path(detector(case), case.X, p=[1.2, 3]):
        assert_optimal(case, model)
    model = detector(case, warm_start=True).fit(case.X[:300])
    for nu in 0.2, 0.6, 0.05:
        assert_optimal(case, model.set_params(nu=nu).fit(case.X))
    assert model.plan(case.X).rows == case.n


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        *(({"nu": nu}, "nu ") for nu in (0, 1.5, None, "auto")),
        ({"combine": "product"}, "product"),
        ({"kernels": "auto"}, "auto"),
        ({"kernels": [Linear()]}, "linear kernel"),
        ({"regularizer": L1()}, "L1"),
        ({"regularizer": LogDet()}, "LogDet"),
    ],
)
def test_what_cannot_work_is_refused_by_name(parameters, named, case):
    with pytest.raises(ValueError, match=named):
        MKLOneClass(**parameters).fit(case.X)
