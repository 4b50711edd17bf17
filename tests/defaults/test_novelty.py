"""One class as it comes: few false alarms, and novelties wherever the training rows are not."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import oocmkl
from oocmkl import MKLOneClass
from oocmkl.kernels import RBF
from oocmkl.migrations.defaults import DEFAULTS_FOLDER
from oocmkl.storage.checkpoint import store_folder


def flagged(model, X):
    return (model.predict(X) < 0).mean()


@pytest.mark.parametrize("kernels", [None, RBF()], ids=["default", "given"])
@pytest.mark.parametrize(("n", "width"), [(400, 5), (75, 200)])
def test_about_nu_of_new_rows_are_flagged(n, width, kernels):
    X = np.random.default_rng(0).normal(size=(n + 1000, width))
    assert 0.01 < flagged(MKLOneClass(kernels).fit(X[:n]), X[n:]) < 0.13


@pytest.mark.parametrize("side", [2, 4])
def test_the_space_between_clusters_is_novel(side):
    random = np.random.default_rng(0)
    X = 8 * random.integers(side, size=(800, 2)) + 0.5 * random.normal(size=(800, 2))
    novel = 8 * random.integers(side - 1, size=(200, 2)) + 4 + random.normal(size=(200, 2))
    model = MKLOneClass().fit(X[:600])
    assert roc_auc_score(np.arange(400) < 200, model.score_samples(np.r_[X[600:], novel])) > 0.98
    assert flagged(model, novel) > 0.9


def test_an_outlier_in_training_is_flagged():
    X = np.random.default_rng(0).normal(size=(300, 3))
    X[0] = 8
    assert MKLOneClass().fit_predict(X)[0] == -1


def test_sparse_rows():
    random = np.random.default_rng(0)
    X = sparse.csr_array(random.random((600, 30)) * (random.random((600, 30)) < 0.3))
    assert flagged(MKLOneClass().fit(X[:200]), X[200:]) < 0.13


def test_an_unseen_category_is_novel_in_every_copy_of_the_model(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(400, 6)), columns=list("abcdef"))
    X["site"] = random.choice(list("pqrs"), 400)
    model = MKLOneClass(workdir=tmp_path / "job").fit(X[:200])
    new = pd.concat([X[200:], X[200:].assign(site="z")], ignore_index=True)
    assert flagged(model, new[:200]) < 0.13
    assert flagged(model, new[200:]) == 1
    model.save(tmp_path / "m.mkl")
    for copy in (
        pickle.loads(pickle.dumps(model)),
        oocmkl.load(tmp_path / "m.mkl"),
        oocmkl.load(tmp_path / "job"),
        MKLOneClass(workdir=tmp_path / "job").fit(X[:200]),
    ):
        np.testing.assert_allclose(
            copy.decision_function(new), model.decision_function(new), atol=1e-3
        )


def test_a_released_job_keeps_its_default(tmp_path):
    X = np.random.default_rng(0).normal(size=(100, 3))
    before = MKLOneClass(nu=0.5, scale="standard", workdir=tmp_path).fit(X)
    store_folder(tmp_path, DEFAULTS_FOLDER).rmdir()
    resumed = MKLOneClass(workdir=tmp_path).fit(X)
    np.testing.assert_allclose(resumed.decision_function(X), before.decision_function(X))


def test_nu_holds_for_new_groups():
    random = np.random.default_rng(0)
    patients = np.arange(1800) // 6
    X = random.normal(size=(300, 20))[patients] + 0.1 * random.normal(size=(1800, 20))
    assert flagged(MKLOneClass().fit(X[:360], groups=patients[:360]), X[360:]) < 0.15
