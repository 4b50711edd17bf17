"""Public data sets, against what pandas and scikit-learn read from them."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_svmlight_file

from oocmkl.data import DataFile

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


def read(name, header):
    return pd.read_csv(DATA / f"{name}.csv.gz", header=header, na_values="?", skipinitialspace=True)


def encode(frame, training):
    columns = []
    for name, trained in training.items():
        if trained.dtype.kind in "if":
            columns.append(frame[name].fillna(trained.mean()))
        else:
            filled = frame[name].fillna("")
            columns.extend(filled == value for value in sorted(trained.fillna("").unique()))
    return pd.concat(columns, axis=1).to_numpy(float)


@pytest.mark.parametrize(
    ("name", "header", "label"),
    [
        ("abalone", None, 8),
        ("australian", None, 14),
        ("california-housing", 0, "median_house_value"),
        ("covtype", None, 54),
        ("letter", None, 0),
        ("wpbc", 0, "outcome"),
    ],
)
def test_tables(desk, name, header, label):
    frame = read(name, header)
    opened = desk.train(DataFile(DATA / f"{name}.csv.gz", label=str(label)))
    assert opened.labels == frame.pop(label).tolist()
    assert_allclose(opened.X[::7], encode(frame[::7], frame))


def test_adult_with_its_test_file(desk):
    training, test = read("adult", None).drop(columns=14), read("adult.t", None)
    trained = desk.train(DATA / "adult.csv.gz")
    assert_array_equal(trained.X, encode(training, training))
    opened = desk.predict(DATA / "adult.t.csv.gz", trained, labelled=True)
    assert opened.labels == test.pop(14).str.rstrip(".").tolist()
    assert_array_equal(opened.X, encode(test, training))


@pytest.mark.parametrize(("name", "sparse"), [("a9a", True), ("w8a", True), ("cod-rna", False)])
def test_libsvm_files(desk, name, sparse):
    X, y = load_svmlight_file(str(DATA / f"{name}.svm.gz"))
    opened = desk.train(DATA / f"{name}.svm.gz")
    assert (opened.X[::7] == X[::7].toarray()).all()
    assert (opened.labels, opened.dataset.source.sparse) == (y.tolist(), sparse)
