"""LIBSVM text."""

import bz2
import gzip
import lzma

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

from oocmkl.data import DataFile

CLEAN = "1 1:0.5 3:-2e3\n-1\n-1 2:7\n"
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "comments": "# about: it\n1 1:0.5 3:-2e3 # 4:1\n-1#\n  # 1 1:1\n-1 2:7\n",
    "qid": "1 qid:3 1:0.5 3:-2e3\n-1 qid:3\n-1 qid:4 2:7\n",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(" ", "\t "),
    "blank lines": "\n" + CLEAN.replace("\n", " \n\n \n"),
    "plus": "+" + CLEAN.replace(":7", ":+7.").rstrip(),
    "zero-based": "1 0:0.5 2:-2e3\n-1\n-1 1:7\n",
    "unsorted": "1 3:-2e3 1:.5\n-1\n-1 2:7\n",
    "bom": "\ufeff" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_reads_as_the_clean_one(desk, form):
    opened = desk.train(desk.file(SAME_AS_CLEAN[form], "data"))
    assert_array_equal(opened.X, [[0.5, 0, -2000], [0, 0, 0], [0, 7, 0]])
    assert opened.labels == [1, -1, -1]
    assert opened.dataset.source.sparse


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(seed=st.integers(0, 1000), density=st.sampled_from([0.1, 0.9, 1]), zero_based=st.booleans())
def test_what_scikit_learn_writes_comes_back(desk, monkeypatch, seed, density, zero_based):
    monkeypatch.setattr("oocmkl.data.read_context.LARGEST_PIECE", 200)
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(30, 6)) * (rng.random((30, 6)) < density), rng.normal(size=30)
    X[-1] = 1
    dump_svmlight_file(X, y, str(desk.folder / "data.svm"), zero_based=zero_based)
    opened = desk.train(desk.folder / "data.svm")
    assert_allclose(opened.X, X, rtol=1e-14)
    assert_allclose(opened.labels, y, rtol=1e-14)
    assert opened.dataset.source.sparse != X.all()


@pytest.mark.parametrize("memory", [2**20, 2**26], ids=["stored", "in memory"])
@pytest.mark.parametrize(
    ("last", "sparse", "first_row", "last_row"),
    [
        ("1 2:5 1:4", False, [1, 2], [4, 5]),
        ("1 2:5", True, [1, 2], [0, 5]),
        ("1 1:4 3:5", True, [1, 2, 0], [4, 0, 5]),
        ("1 0:3 1:4 2:5", True, [0, 1, 2], [3, 4, 5]),
    ],
)
def test_the_last_row_can_change_how_all_are_stored(
    desk, memory, last, sparse, first_row, last_row
):
    opened = desk.train(desk.file("1 1:1 2:2\n" * 30_000 + last), memory=memory)
    assert opened.dataset.source.sparse == sparse
    assert_array_equal(opened.X, [first_row] * 30_000 + [last_row])


@pytest.mark.parametrize(
    ("training", "text", "row", "dropped"),
    [
        (CLEAN, "1 1:4", [4, 0, 0], False),
        (CLEAN, "1", [0, 0, 0], False),
        (CLEAN, "2:4 9:1", [0, 4, 0], True),
        (CLEAN, "1 1:1 2:2 3:3 4:4", [1, 2, 3], True),
        (CLEAN, "1 0:9 1:4", [4, 0, 0], True),
        (SAME_AS_CLEAN["zero-based"], "1 1:4", [0, 4, 0], False),
    ],
)
def test_prediction_keeps_the_training_indices(desk, training, text, row, dropped):
    opened = desk.predict(desk.file(text, "test.svm"), desk.train(desk.file(training)))
    assert opened.X.tolist() == [row]
    assert ["dropped" in note for note in opened.notes] == [True] * dropped


@pytest.mark.parametrize("label", ["?", "nan", "NA", "-", "unknown"])
def test_a_placeholder_serves_as_the_label_for_prediction(desk, label):
    trained, file = desk.train(desk.file(CLEAN)), desk.file(f"{label} 2:4\n{label}\n 1:3\n", "new")
    assert desk.predict(file, trained).X.tolist() == [[0, 4, 0], [0, 0, 0], [3, 0, 0]]
    with pytest.raises(ValueError, match="line 1, column 1: the label"):
        desk.predict(file, trained, labelled=True)


@pytest.mark.parametrize("n_rows", [3, 400])
def test_a_precomputed_kernel_is_refused_by_name(desk, n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, n_rows + 1))
    numbers, path = np.arange(1, n_rows + 1), desk.folder / "data.svm"
    dump_svmlight_file(np.column_stack([numbers, X @ X.T]), numbers % 2, str(path))
    with pytest.raises(ValueError, match="layout for a precomputed kernel"):
        desk.train(path)
    assert desk.train(DataFile(path, zero_based=True)).X.shape == (n_rows, n_rows + 1)
    dump_svmlight_file(np.column_stack([numbers, X]), numbers % 2, str(path))
    assert desk.train(path).X.shape == (n_rows, n_rows + 2)


def test_a_file_predicts_with_a_model_trained_on_an_array(desk):
    trained = desk.train(scipy.sparse.eye_array(3), labelled=False)
    assert desk.predict(desk.file("1 2:4\n"), trained).X.tolist() == [[0, 4, 0]]
    assert desk.predict(desk.file("1 2:4\n", zero_based=True), trained).X.tolist() == [[0, 0, 4]]


def test_a_feature_given_twice_far_down_names_file_line_and_column(desk):
    file = desk.file("1 2:1\n" * 399_999 + "1 2:1 5:1 2:3\n", "data.svm")
    with pytest.raises(ValueError, match=r"data\.svm, line 400000, column 11: feature 2 is given"):
        desk.train(file)


@pytest.mark.parametrize(
    "word",
    ["2:x", "2:", ":2", "2", "2::1", "2:1:3", "2: 1", "1.5:1", "-2:1", "2:nan", "2:1e999", "2:1,5"],
)
def test_a_bad_pair_is_located(desk, word):
    with pytest.raises(ValueError, match="line 4, column 7"):
        desk.train(desk.file(f"{CLEAN}1 1:1 {word}\n"))


@pytest.mark.parametrize(
    ("line", "message"),
    [("cat 1:1", "label 'cat'"), ("1:1", "no label"), ("1 9999999999:1", "above the limit")],
)
def test_other_faults_are_named(desk, line, message):
    with pytest.raises(ValueError, match=f"line 4, column .*{message}"):
        desk.train(desk.file(CLEAN + line))
