"""A new kind of model is one class, and one entry in the file's list of kinds."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl.data.schema import InputColumns, Schema
from oocmkl.kernels import Linear
from oocmkl.model import file
from oocmkl.model.base import FIXED_MEMORY, Model
from oocmkl.model.calibration import Calibration
from oocmkl.model.outcome import Outcome
from oocmkl.model.prediction import open_rows
from oocmkl.storage.archive import DamagedFile


@dataclass(frozen=True, kw_only=True)
class Slopes(Model):
    """One kernel and one slope for each column: no support vectors, scaler or bank."""

    marker, least_memory = "slopes", FIXED_MEMORY
    slopes: np.ndarray

    @property
    def schema(self):
        return Schema([InputColumns(len(self.slopes))])

    @property
    def kernel_specs(self):
        return [Linear(features=j) for j in range(len(self.slopes))]

    def kernel_names(self):
        return self.schema.feature_names()

    def kernel_views(self):
        return self.kernel_names(), np.arange(len(self.slopes))

    def views(self):
        return []

    def importances(self):
        return self.weights[0]

    def decisions(self, data, context):
        rows = data.source.read(0, data.source.shape[0])
        yield rows @ (self.weights * self.slopes).T + self.intercept

    def format_version(self, parameters):
        return 2

    def _contents(self):
        return {}, {"slopes": self.slopes}

    @classmethod
    def _fields_in(cls, header, arrays, specs):
        return {"slopes": arrays["slopes"]}

    @classmethod
    def specs_in(cls, header, arrays, user_kernels):
        return []

    @classmethod
    def is_consistent(cls, header, arrays):
        return arrays["slopes"].shape == arrays["weights"].shape[1:]


def slopes(values):
    return Slopes(
        classes=np.array(["no", "yes"]),
        weights=np.array([[1.0, 0.5]]),
        intercept=np.array([0.25]),
        outcome=Outcome.of("converged", 1.0, 0.0, 1, np.zeros((0, 4))),
        calibration=Calibration(2.0, [0.5]),
        slopes=np.array(values),
    )


def test_a_new_kind_is_saved_pickled_and_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "KINDS", (Slopes, *file.KINDS))
    file.write_model(path := tmp_path / "model.mkl", slopes([2.0, -6.0]), {})
    model = pickle.loads(pickle.dumps(file.read_model(path, None)[0]))
    assert model.calibration == Calibration(2.0, [0.5])
    X = np.random.default_rng(0).normal(size=(5, 2))
    with open_rows(model, X, "64MiB", 1) as rows:
        assert_allclose(rows.values()[:, 0], X @ [2, -3] + 0.25)
        assert_allclose(np.hstack(list(rows.contributions().values())), X * [2, -3])
    file.write_model(path, slopes([1.0, 2.0, 3.0]), {})
    with pytest.raises(DamagedFile):
        file.read_model(path, None)


@pytest.mark.parametrize(
    ("reason", "expected"),
    [("converged", [3.0, 0.5]), ("stalled", [3.0, 0.5]), ("max_time", [np.nan, np.nan])],
)
def test_only_a_finished_run_has_an_objective_and_a_gap(reason, expected):
    outcome = Outcome.of(reason, 3.0, 0.5, 1, np.zeros((0, 4)))
    assert_allclose([outcome.objective, outcome.gap], expected)
