"""A few rows at a time get the values that they get in a large batch, and no stream of remarks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.svm import SVC

from oocmkl import MKLClassifier, MKLRegressor
from oocmkl.kernels import RBF, Laplacian, Linear

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(240, 6))
SCORE = X[:, 0] * X[:, 1] + X[:, 2]
CLASSES = np.digitize(SCORE, [-1, 0, 1])
KERNELS = [RBF([0.1, 1.0]), Laplacian(0.3, features=[0, 1]), Linear()]


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (MKLClassifier(KERNELS), SCORE > 0),
        (MKLClassifier(KERNELS), CLASSES),
        (MKLClassifier(KERNELS, multi_class="ovo"), CLASSES),
        (MKLClassifier(combine="product", multi_class="ovo", tol=0.05), CLASSES),
        (MKLClassifier(KERNELS, n_centers=60), CLASSES),
        (MKLRegressor(KERNELS), SCORE),
    ],
)
def test_a_few_rows_get_the_values_of_the_whole_batch(estimator, y, form):
    estimator.fit(form(X), y)
    values = getattr(estimator, "decision_function", estimator.predict)
    whole = values(form(X))
    for rows in slice(0, 1), slice(7, 8), slice(20, 60):
        assert_allclose(values(form(X[rows])), whole[rows], atol=1e-4)
    assert_allclose(
        pickle.loads(pickle.dumps(estimator)).predict(form(X[:3])),
        estimator.predict(form(X))[:3],
        atol=1e-4,
    )


@pytest.mark.parametrize("memory", [None, "9MiB"])
def test_many_pairs_vote_as_scikit_learn(memory):
    y = np.arange(240) % 30
    rows = X + 2 * np.random.default_rng(1).normal(size=(30, 6))[y]
    ours = MKLClassifier([RBF(0.1)], C=1, scale=None, normalize=None, multi_class="ovo", tol=1e-5)
    ours.fit(rows, y).set_params(memory=memory)
    expected = SVC(gamma=0.1, tol=1e-6).fit(rows, y).decision_function(rows)
    assert np.mean(np.abs(ours.decision_function(rows) - expected) < 1e-3) > 0.995


def test_a_stream_of_single_rows_gets_each_kind_of_remark_once(caplog):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 2], "town": np.array(list("uvw"))[CLASSES % 3]})
    model = MKLClassifier([RBF(0.5)]).fit(frame, SCORE > 0)
    caplog.clear()
    for k in range(6):
        model.predict(frame[k : k + 1].assign(town=f"new{k}", **{"ab"[k % 2]: np.nan}))
    assert len(caplog.messages) == 2
    caplog.clear()
    model.predict(frame.assign(town="new"))
    assert "town=new" in caplog.text
