"""A pickle holds the model file's contents, and names only what is public."""

import pickle
import pickletools
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from oocmkl.kernels import RBF, Laplacian, Precomputed
from oocmkl.model import restore_model
from oocmkl.model.file import VERSION
from tests.plain import MKLClassifier, MKLOneClass, MKLRegressor
from tests.reference import Manhattan, problem

X, y = problem(n=60)
THREE_CLASSES, NUMBERS, GRAM = np.arange(60) % 3, np.arange(60.0)[:, None], X @ X.T
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "colour": ["red", "blue"] * 30})

CASES = {
    "plain": (MKLClassifier(), X, y),
    "sparse": (MKLRegressor(), sparse.csr_array(X), X[:, 0]),
    "table": (MKLClassifier(Laplacian(1.0, ranks=True), probability=True), TABLE, y),
    "pairs": (MKLClassifier(multi_class="ovo"), X, THREE_CLASSES),
    "centres": (MKLClassifier(n_centers=20), X, y),
    "one class": (MKLOneClass(), X, None),
    "stack": (MKLClassifier("precomputed"), GRAM[:, :, None], y),
    "matrix": (MKLClassifier([Precomputed(GRAM, features=0)]), NUMBERS, y),
    "own kernel": (MKLClassifier([Manhattan(), RBF(1.0)]), X, y),
}


def library_names(pickled):
    names = (argument for code, argument, _ in pickletools.genops(pickled) if code.name == "GLOBAL")
    return {name.replace(" ", ".") for name in names if name.startswith("oocmkl")}


def outputs(estimator, rows):
    methods = ("predict_proba", "decision_function", "predict")
    return next(getattr(estimator, name) for name in methods if hasattr(estimator, name))(rows)


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_names_no_internal_class_and_predicts_the_same(name):
    estimator, rows, labels = CASES[name]
    pickled = pickle.dumps(estimator.fit(rows, labels), protocol=3)  # It spells names in place.
    public = {f"oocmkl.kernels.{kind}" for kind in ("RBF", "Laplacian", "Precomputed")}
    others = {name for name in library_names(pickled) - public if ".MKL" not in name}
    assert others == {"oocmkl.model.restore_model"}
    assert_array_equal(outputs(pickle.loads(pickled), rows), outputs(estimator, rows))


def test_a_pickle_holds_labels_that_a_file_cannot():
    labels = np.array([Decimal(1), Decimal(2)], object)
    model = pickle.loads(pickle.dumps(replace(MKLClassifier().fit(X, y)._model, classes=labels)))
    assert [type(label) for label in model.classes] == [Decimal, Decimal]


def test_a_matrix_at_a_relative_path_is_found_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("gram.npy", GRAM)
    estimator = MKLClassifier([Precomputed("gram.npy", features=0)]).fit(NUMBERS, y)
    pickled, expected = pickle.dumps(estimator), estimator.decision_function(NUMBERS)
    monkeypatch.chdir(tmp_path.parent)
    assert_allclose(pickle.loads(pickled).decision_function(NUMBERS), expected)


def test_a_pickle_of_a_newer_version_is_refused():
    with pytest.raises(ValueError, match="Upgrade oocmkl"):
        restore_model(VERSION + 1, {}, {}, [])
