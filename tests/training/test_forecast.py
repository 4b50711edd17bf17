"""`plan` says before a fit what the fit then needs."""

import numpy as np
import pytest
from scipy import sparse

from oocmkl.storage.checkpoint import load_checkpoint
from tests.plain import MKLClassifier


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("store", ["never", "always"])
def test_the_plan_bounds_the_disk_and_the_model(kind, store, make_case, tmp_path):
    case, job = make_case(kind, 1000), tmp_path / "job"
    estimator = case.estimator(workdir=job, store=store, memory="64MiB", C=0.01)
    plan = estimator.plan(case.X, case.y)
    assert not job.exists()
    estimator.fit(case.X, case.y).save(tmp_path / "model")
    assert (plan.rows, plan.features, plan.kernels) == (1000, 3, 3)
    assert (plan.tasks, plan.store) == (len(estimator.intercept_), store == "always")
    assert plan.dtype == load_checkpoint(job).header["dtype"]
    assert plan.disk / 8 < bytes_in(job) <= plan.disk
    assert plan.model_bytes / 8 < (tmp_path / "model").stat().st_size <= plan.model_bytes
    assert 0 < plan.memory <= plan.memory_budget == 64 << 20 and plan.pass_seconds > 0
    assert "of 64 MiB" in str(plan)


def test_the_plan_bounds_a_sparse_model(tmp_path):
    X = sparse.random_array((600, 5000), density=0.02, format="csr", rng=0)
    y, estimator = np.arange(600) % 2, MKLClassifier(workdir=tmp_path / "job")
    plan = estimator.plan(X, y)
    estimator.fit(X, y).save(tmp_path / "model")
    assert len(estimator.support_) > 590
    assert (tmp_path / "model").stat().st_size <= plan.model_bytes
    assert bytes_in(tmp_path / "job") <= plan.disk


def test_a_plan_reads_only_a_sample():
    class Endless:
        shape, row_bytes, sparse, rows_read = (2_000_000, 200), 1600, False, 0

        def read(self, start, stop):
            self.rows_read += stop - start
            return np.random.default_rng(start).normal(size=(stop - start, 200))

    X = Endless()
    plan = MKLClassifier(memory="512MiB").plan(X, np.arange(X.shape[0]) % 2)
    assert X.rows_read < 10_000 and plan.rows_on_disk and not plan.store
    assert plan.disk > 4 * np.prod(X.shape) and plan.memory <= 512 << 20


def test_a_plan_takes_a_file_and_a_stack(case, tmp_path):
    np.savetxt(tmp_path / "data.csv", np.c_[case.X, case.y], delimiter=",")
    assert case.estimator().plan(tmp_path / "data.csv").rows == case.n
    stack = case.base_kernels(case.X, case.X).transpose(1, 2, 0)
    plan = case.estimator(kernels="precomputed", store="always").plan(stack, case.y)
    assert (plan.kernels, plan.store, plan.disk) == (3, False, 0)
