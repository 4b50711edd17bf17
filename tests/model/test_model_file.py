"""Saving and loading."""

import datetime
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import oocmkl
from oocmkl import load
from oocmkl.kernels import RBF, Laplacian, Linear, Polynomial, Precomputed
from oocmkl.model.file import KIND, VERSION
from oocmkl.regularizers import L1, ElasticNet, LogDet, Regularizer
from oocmkl.storage.archive import read_archive, write_archive
from tests import reference
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import Manhattan, problem

FIXTURES = Path(__file__).parents[1] / "fixtures"

ATTRIBUTES = (
    *("kernel_weights_", "kernel_names_", "support_", "dual_coef_", "intercept_", "objective_"),
    *("duality_gap_", "n_svm_solves_", "stop_reason_", "n_features_in_", "history_"),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mkl"


def values_of(model, X):
    return (
        model.predict(X) if isinstance(model, oocmkl.MKLRegressor) else model.decision_function(X)
    )


def round_trip(model, X, path, kernels=None):
    model.save(path)
    loaded = load(path, kernels)
    assert type(loaded) is type(model)
    for name in ATTRIBUTES:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    assert_array_equal(values_of(loaded, X), values_of(model, X))
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    return loaded


SOME_KERNELS = [
    RBF(np.float32(0.5), features=np.arange(2), name="pair"),
    Laplacian((1, 2), features=slice(1, None)),
    Polynomial(np.int64(2), [0.1, 0.2], features=[0, slice(2, 4)]),
    Linear(features=np.int64(3)),
    RBF(),
]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("task", "parameters"),
    [
        ("binary", {"kernels": SOME_KERNELS, "p": np.inf, "normalize": "cosine", "scale": None}),
        ("binary", {"tol": 1e-8, "C": np.float32(2), "class_weight": {np.int64(1): 2}}),
        ("binary", {"combine": "product", "p": 1, "init": [1.0, 0, 1, 1], "max_kernels": 2}),
        ("binary", {"regularizer": LogDet(0.01, 1.0, np.int64(20)), "random_state": 3}),
        ("multiclass", {"regularizer": L1(np.float32(0.5)), "class_weight": "balanced"}),
        ("multiclass", {"shared_weights": True, "lam": 2.0}),
        ("regression", {"regularizer": ElasticNet(0.5, 0.2), "epsilon": 0.3}),
        ("regression", {"epsilon": 100}),
    ],
)
def test_a_loaded_model_is_the_same_and_refits_the_same(task, parameters, form, path):
    X, y = problem(task, n=60)
    model = (MKLRegressor if task == "regression" else MKLClassifier)(**parameters).fit(form(X), y)
    loaded = round_trip(model, form(X), path)
    assert loaded.get_params() | {"kernels": None} == model.get_params() | {"kernels": None}
    assert clone(loaded).fit(form(X), y).objective_ == pytest.approx(model.objective_, rel=1e-9)
    loaded.save(again := path.with_name("again.mkl"))
    assert again.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["ja", "nej ø"]),
        np.array(["ja", "nej"], object),
        np.array([2, 10**30], object),
        np.array([False, True]),
        np.array([b"a", b"b"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=repr,
)
def test_labels_keep_their_type(labels, path):
    X, y = problem(n=40)
    round_trip(MKLClassifier().fit(X, labels[y]), X, path)


def test_labels_that_no_file_can_hold_are_refused_and_the_old_file_stays(path):
    X, y = problem(n=40)
    days = np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)])
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="astype"):
        MKLClassifier().fit(X, days[y]).save(path)
    with pytest.raises(NotFittedError):
        MKLClassifier().save(path)
    assert path.read_bytes() == b"old"


def test_named_views(path):
    X, y = problem(n=40)
    views = {"left": X[:, :2], "right": X[:, 2:]}
    round_trip(MKLClassifier().fit(views, y), views, path)


def test_another_programs_extras_are_carried_until_the_next_fit(path):
    X, y = problem(n=40)
    MKLClassifier().fit(X, y).save(path)
    saved, extras = read_archive(path, KIND, VERSION), {"note": [1.5, -0.25]}
    write_archive(path, KIND, saved.version, saved.header | {"extras": extras}, saved.arrays)
    (loaded := load(path)).save(path)
    assert read_archive(path, KIND, VERSION).header["extras"] == extras
    loaded.fit(X, y).save(path)
    assert read_archive(path, KIND, VERSION).header["extras"] == {}


def test_a_model_that_stopped_early(path):
    X, y = problem(n=40)
    with pytest.warns(ConvergenceWarning):
        model = MKLClassifier(max_time=0).fit(X, y)
    round_trip(model, X, path)


def test_the_budget_and_folders_never_come_from_the_file(path, tmp_path):
    model = MKLClassifier(memory="8GiB", n_jobs=2, store_dir=tmp_path / "private")
    model.fit(*problem(n=40)).save(path)
    assert b"private" not in path.read_bytes()
    assert (load(path).memory, load(path).n_jobs, load(path).store_dir) == (None, None, None)
    assert load(path, memory="64MiB").memory == "64MiB"


def test_a_sequence_of_gammas_stays_out_of_the_header(path):
    gammas = np.geomspace(0.01, 100, 5000)
    MKLClassifier([RBF(gammas)]).fit(*problem(n=40)).save(path)
    assert len(json.dumps(read_archive(path, KIND, VERSION).header)) < 2000
    assert_array_equal(load(path).kernels[0].gamma, gammas)


@pytest.mark.parametrize("combine", ["sum", "product"])
def test_own_kernels_and_matrices_are_given_again(combine, path):
    X, y = problem(n=60)
    each = (reference.kernels if combine == "sum" else reference.exponents)([RBF([1, 2])], X, X)
    X, stack = np.column_stack([X, np.arange(60)]), np.moveaxis(each, 0, 2)
    kernels = [Manhattan(), RBF(1), Precomputed(stack, features=4, name="pair")]
    model = MKLClassifier(kernels, combine=combine).fit(X[:40], y[:40])
    round_trip(model, X, path, kernels)
    round_trip(model, X, path, [Manhattan(), Precomputed(stack)])
    with pytest.raises(ValueError, match="the Kernel 'Manhattan', the Precomputed 'pair'"):
        load(path)
    with pytest.raises(ValueError, match="'pair' had 2 matrices, not 1"):
        load(path, [Manhattan(), Precomputed(stack[:, :, 0])])
    with pytest.raises(ValueError, match="in order"):
        load(path, [Precomputed(stack), Manhattan()])


def test_a_stack_comes_with_each_prediction(path):
    X, y = problem(n=60)
    each = reference.kernels([RBF([1, 2])], X, X[:40])
    model = MKLClassifier("precomputed").fit(list(each[:, :40]), y[:40])
    assert round_trip(model, list(each[:, 40:]), path).kernels == "precomputed"


class Squares(Regularizer):
    def value(self, d):
        return d @ d

    def gradient(self, d):
        return 2 * d


def test_an_own_regularizer_is_not_needed_to_predict(path):
    X, y = problem(n=40)
    assert round_trip(MKLClassifier(regularizer=Squares()).fit(X, y), X, path).regularizer is None


@pytest.fixture
def saved(path):
    X, y = problem(n=40)
    MKLClassifier().fit(sparse.csr_array(X), y).save(path)
    return read_archive(path, KIND, VERSION)


def test_a_truncated_or_altered_file_is_refused_or_unharmed(path, saved):
    whole, X = path.read_bytes(), problem(n=40)[0]
    wanted, refused = load(path).decision_function(X), 0
    for place in range(0, len(whole), 53):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match=path.name):
            load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert_array_equal(load(path).decision_function(X), wanted)  # It hit padding.
        except ValueError:
            refused += 1
    assert refused > 0.7 * len(whole) / 53


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("family.columns", lambda values: values + 1),
        ("family.metric", lambda values: values + 9),
        ("family.metric", lambda values: values + 5),
        ("family.stop", lambda values: values + 1),
        ("vectors.indices", lambda values: values + 1),
        ("coefficients", lambda values: values[:, 1:]),
        ("weights", lambda values: values[:, 1:]),
        ("intercept", None),
        ("history", None),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(name, change, path, saved):
    arrays = dict(saved.arrays)
    if change:
        arrays[name] = change(arrays[name])
    else:
        del arrays[name]
    write_archive(path, KIND, VERSION, saved.header, arrays)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_a_newer_file_is_refused_by_its_version(path, saved):
    write_archive(path, KIND, VERSION + 1, saved.header, saved.arrays)
    with pytest.raises(ValueError, match=f"version {VERSION + 1}"):
        load(path)


def test_unknown_keys_and_arrays_are_passed_over(path, saved):
    header = saved.header | {"note": 1, "parameters": saved.header["parameters"] | {"new": 1}}
    write_archive(path, KIND, VERSION, header, saved.arrays | {"more": np.ones(2)})
    assert_array_equal(load(path).kernel_weights_, saved.arrays["weights"][0])


@pytest.mark.parametrize("name", ["v1-table", "v1-cosine", "v1-sparse"])
def test_files_of_every_version_still_predict(name):
    expected = json.loads((FIXTURES / f"model-{name}.json").read_text())
    model, rows = load(FIXTURES / f"model-{name}.mkl"), expected["rows"]
    if isinstance(rows, dict):
        rows = pytest.importorskip("pandas").DataFrame(rows)
    assert_allclose(values_of(model, rows), expected["values"], atol=1e-4)
    assert model.kernel_names_ == expected["names"]


def test_the_documented_formula_gives_the_decision_values():
    arrays = read_archive(FIXTURES / "model-v1-sparse.mkl", KIND, VERSION).arrays
    expected = json.loads((FIXTURES / "model-v1-sparse.json").read_text())
    X = (np.array(expected["rows"]) - arrays["column.offset"]) * arrays["column.factor"]
    parts = tuple(arrays[f"vectors.{name}"] for name in ("data", "indices", "indptr"))
    squares, exponent = (X[:, None] - sparse.csr_array(parts).toarray()) ** 2, 0
    for family, (start, stop) in enumerate(
        zip(arrays["family.start"], arrays["family.stop"], strict=True)
    ):
        own = slice(*arrays["family.kernel_start"][family : family + 2])
        rate = arrays["weights"][0, own] @ arrays["kernel.parameter"][own]
        exponent += rate * squares[:, :, arrays["family.columns"][start:stop]].sum(axis=2)
    values = np.exp(-exponent) @ arrays["coefficients"][0] + arrays["intercept"]
    assert_allclose(values, expected["values"], atol=1e-5)
