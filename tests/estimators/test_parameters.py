"""All that concerns a parameter follows from its one declaration."""

import dataclasses
import json
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pytest
from dask.base import tokenize

from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor
from oocmkl.kernels import RBF, Linear
from oocmkl.regularizers import L1
from tests.reference import problem

# Runs parameters.py with one more declaration, and reports where that turns up.
WITH_A_NEW_PARAMETER = '''
import importlib.util, inspect, json, sys

spec = importlib.util.find_spec("oocmkl.training.parameters")
declaration = """
    patience: float = parameter(3.0, number(above=0), "How long to wait.", flag=Flag("Waits."))
"""
source = spec.loader.get_source(spec.name)
source = source.replace("    _: KW_ONLY", "    _: KW_ONLY" + declaration)
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
exec(source, vars(module))

from click.testing import CliRunner
from oocmkl.cli.commands import main

report = {"help": CliRunner().invoke(main, ["train", "--help"]).output}
report["imported"] = [name for name in ("numpy", "numba", "scipy", "dask") if name in sys.modules]

from oocmkl import MKLRegressor

report["signature"] = str(inspect.signature(MKLRegressor))
report["docstring"] = MKLRegressor.__doc__
report["saved"] = [MKLRegressor(patience=p)._settings().to_json().get("patience") for p in (3, 4)]
try:
    MKLRegressor(patience=-1).fit("no such file.csv")
except ValueError as error:
    report["error"] = str(error)
print(json.dumps(report), flush=True)
main(["train", sys.argv[1], "--out", sys.argv[2], "--patience", "-2"])
'''


def test_a_declaration_reaches_the_signature_docstring_check_file_and_flag(tmp_path):
    (data := tmp_path / "rows.csv").write_text("x,y\n1,a\n2,b\n")
    command = [sys.executable, "-c", WITH_A_NEW_PARAMETER, data, tmp_path / "model.mkl"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "patience must be a number above 0, not -2.0." in run.stderr
    report = json.loads(run.stdout)
    assert "patience: float = 3.0" in report["signature"]
    assert "patience : float, default=3.0\n    How long to wait." in report["docstring"]
    assert report["error"] == "patience must be a number above 0, not -1."
    assert report["saved"] == [None, 4]
    assert "--patience FLOAT Waits." in " ".join(report["help"].split())
    assert report["imported"] == []


def test_the_saved_parameters_keep_the_order_that_names_a_journal():
    estimator = MKLClassifier(step="published", multi_class="ovo", missing_views="skip")
    assert " ".join(estimator._settings().to_json()) == (
        "combine p lam C tol scale normalize max_kernels class_weight shared_weights regularizer "
        "init random_state step multi_class missing_views"
    )


def test_settings_cannot_change_after_their_check():
    with pytest.raises(dataclasses.FrozenInstanceError):
        MKLClassifier()._settings().p = -1


def test_dask_tells_apart_two_fits_with_the_same_parameters():
    X, y = problem()
    first, second = (MKLClassifier().fit(X[rows], y[rows]) for rows in np.split(np.arange(120), 2))
    assert tokenize(first) != tokenize(second)


@pytest.mark.parametrize(
    "estimator",
    [
        MKLClassifier([RBF(0.5), Linear()], regularizer=L1(0.1), probability=True),
        MKLRegressor([RBF(0.5)], n_centers=10),
        MKLOneClass(),
    ],
    ids=["classifier", "centres", "one class"],
)
def test_a_pickle_names_only_documented_modules_and_the_loader(estimator):
    X, y = problem()
    pickled = pickle.dumps(estimator.fit(X, y), protocol=2)
    names = {name for op, name, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}
    names = {name for name in names if name.startswith(("oocmkl", "solvers", "storage"))}
    documented = ("oocmkl ", "oocmkl.kernels ", "oocmkl.regularizers ")
    assert {name for name in names if not name.startswith(documented)} == {
        "oocmkl.model restore_model"
    }
    np.testing.assert_array_equal(pickle.loads(pickled).predict(X), estimator.predict(X))
