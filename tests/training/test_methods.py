"""A training method is one class, and one line in `METHODS`."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl import load
from oocmkl.kernels import RBF, Linear
from oocmkl.model.contents import classes_in
from oocmkl.model.description import description_in
from oocmkl.model.kernel_model import KernelModel
from oocmkl.runtime.budget import parse_size
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training import methods
from oocmkl.training.job.codec import Codec
from oocmkl.training.job.run import Status, outcome_of
from oocmkl.training.job.trainer import Estimate
from oocmkl.training.kernel_trainer import KernelTrainer
from oocmkl.training.prepare.problem import Problem
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import problem


@dataclass
class Averaging:
    """A `Run` that sums the targets, ten rows a step."""

    survey: object
    seen: int = 0
    total: float = 0.0

    codec, layout, sweeps = Codec.plain("seen", "total"), None, 0

    @property
    def finished(self):
        return self.seen == len(self.survey.shards.whole)

    def resume(self, layout, arrays):
        self.codec.restore(self, arrays, "toy.")

    def step(self):
        rows = self.survey.shards.whole
        y, _ = rows.labels(slice(self.seen, min(self.seen + 10, len(rows))))
        self.seen, self.total = self.seen + len(y), self.total + y.sum()

    def halt(self):
        pass

    def arrays(self):
        return self.codec.pack(self, "toy.")

    def status(self):
        return Status(self.seen, 1, gap=0.0 if self.finished else np.nan, objective=0.0)


class MeanTrainer(KernelTrainer):
    """Predicts the mean. The parameter max_kernels=77 asks for it."""

    name, selected_by, survey_memory = "mean", {"max_kernels": 77}, 1 << 20

    @classmethod
    def serves(cls, settings, classes):
        return settings.max_kernels == 77

    @classmethod
    def owns(cls, arrays):
        return "toy.seen" in arrays

    def digests(self):
        return self.survey.summed_digest(self.survey_memory), *self.survey.labels.digests, ""

    def with_rows(self, description, constant, seed, dtype):
        traits = description.scaler.traits(self.stats, dtype)
        return Problem(description, None, traits, constant, seed)

    def calibrated(self, problem):
        return problem

    labelled_sample = None

    def float32_serves(self, problem):
        return True

    def plan(self):
        return Estimate({"sum": 8}, {}, 0.1, 0.1, 8, kernels=1, tasks=1, dtype="float64")

    def begin(self, point, start):
        self.run = Averaging(self.survey)

    def model(self, arrays, reason, n_models):
        return constant_model(self.problem.description, arrays, reason)

    @classmethod
    def saved_model(cls, saved, reason, kernels, workdir, memory):
        assert classes_in(saved.header, saved.arrays) is None
        description = description_in(saved.header, saved.arrays, kernels)
        return constant_model(description, saved.arrays, reason)


def constant_model(description, arrays, reason):
    return KernelModel(
        description=description,
        classes=None,
        weights=np.ones((1, 1)),
        vectors=MemoryRows(np.zeros((1, description.schema.n_features))),
        support=np.zeros(1, int),
        coefficients=np.zeros((1, 1)),
        intercept=np.array([arrays["toy.total"] / max(arrays["toy.seen"], 1)]),
        outcome=outcome_of([0.0], [0.0], 1, reason, arrays),
    )


def test_a_new_method_plans_stops_resumes_and_loads(monkeypatch, tmp_path):
    monkeypatch.setattr(methods, "METHODS", [MeanTrainer, *methods.METHODS])  # The one line.
    X, y = problem("regression")
    model, seen, step = (
        MKLRegressor([Linear()], max_kernels=77, workdir=tmp_path),
        [],
        Averaging.step,
    )
    assert model.plan(X, y).shares == {"sum": 8}

    def fail_once(run):
        seen.append(run.seen)
        if len(seen) == 4:
            raise KeyError
        step(run)

    monkeypatch.setattr(Averaging, "step", fail_once)
    with pytest.raises(KeyError):
        model.set_params(checkpoint_every=0).fit(X, y)
    assert_allclose(load(tmp_path).predict(X), y[:30].mean())
    assert_allclose(model.fit(X, y).predict(X), y.mean())
    assert model.stop_reason_ == "converged"
    assert seen[:6] == [0, 10, 20, 30, 30, 40]
    with pytest.raises(ValueError, match="this changed: the labels"):
        model.fit(X, -y)


@pytest.mark.parametrize("memory", ["80MiB", "200MiB", "4GiB"])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"store": "always"},
        {"combine": "product"},
        {"multi_class": "ovo"},
        {"multi_class": "ovo", "shared_weights": True},
        {"n_centers": "auto"},
    ],
)
def test_the_shares_of_a_plan_add_up_to_no_more_than_the_budget(changes, memory, monkeypatch):
    monkeypatch.setattr("oocmkl.training.exact.pace.TIMED_SECONDS", 0)
    random = np.random.default_rng(0)
    X, y = random.normal(size=(60_000, 40)).astype(np.float32), random.integers(4, size=60_000)
    plan = MKLClassifier([RBF(0.01), RBF(0.1)], memory=memory, n_jobs=2, **changes).plan(X, y)
    assert X.nbytes // 2 < sum(plan.shares.values()) == plan.memory <= parse_size(memory)
    assert all(name in str(plan) for name in plan.shares)
