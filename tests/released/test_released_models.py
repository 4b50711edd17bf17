"""Models and pickles that release 0.1.0 wrote predict as they did, and its JSON keys remain."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from oocmkl import MKLClassifier, load
from tests.released import cases
from tests.released.moved import load_as_if_moved


def assert_as_released(model, name, released):
    X, expected = cases.case(name)[1], released["models"][name]
    assert_allclose(cases.outputs(model, X), expected["values"], atol=1e-4)
    assert model.predict(X).tolist() == pytest.approx(expected["labels"], abs=1e-4)
    assert model.kernel_weights_.tolist() == expected["weights"]
    assert model.kernel_names_ == expected["names"]
    assert len(getattr(model, "feature_importances_", [])) == len(expected["importances"])


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_model_file_loads_and_saves_again(name, released, tmp_path):
    kernels = cases.case(name)[0].kernels if name in ("precomputed", "own kernel") else None
    assert_as_released(model := load(f"{name}.mkl", kernels), name, released)
    model.save(tmp_path / "again.mkl")
    assert_as_released(load(tmp_path / "again.mkl", kernels), name, released)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", cases.MODELS)
def test_a_pickle_loads_and_is_a_whole_estimator(name, released, tmp_path):
    assert_as_released(model := pickle.loads(Path(f"{name}.pickle").read_bytes()), name, released)
    assert_as_released(pickle.loads(pickle.dumps(model)), name, released)
    model.save(tmp_path / "again.mkl")
    assert repr(clone(model).set_params(regularizer=None, kernels=None)).startswith("MKL")


def test_pickles_of_an_unfitted_estimator_and_a_data_file_train(released):
    estimator, file = pickle.loads(Path("unfitted.pickle").read_bytes())
    assert estimator.get_params() == MKLClassifier(C=3.0, normalize="variance").get_params()
    assert estimator.fit(file).stop_reason_ == "converged"


def test_a_pickle_loads_before_anything_is_imported(released):
    script = "import pickle; print(pickle.load(open('table.pickle', 'rb')).n_features_in_)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"5"


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", cases.MODELS)
def test_a_pickle_would_load_after_every_class_has_moved(name, released):
    assert_as_released(load_as_if_moved(f"{name}.pickle"), name, released)


@pytest.mark.parametrize(
    ("model", "file"), [("calibrated.mkl", "small.csv"), ("calibrated-classes.mkl", "classes.csv")]
)
def test_a_calibrated_model_gives_the_same_probabilities(model, file, released):
    printed = cases.command("predict", model, file, "--output", "probability", "--json")
    expected = released["probabilities"][model]
    for line, wanted in zip(printed.splitlines(), expected.splitlines(), strict=True):
        assert json.loads(line) == pytest.approx(json.loads(wanted), abs=1e-4)


def test_every_command_still_prints_its_json_keys(released, tmp_path, monkeypatch):
    for file in ("small.csv", "classes.csv"):
        shutil.copy(file, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, line in cases.COMMANDS.items():
        printed = json.loads(cases.command(*line.split(), "--json"))
        assert cases.keys_in(printed) >= set(released["keys"][name]), name
