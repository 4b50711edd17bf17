"""A view that only new rows lack costs no more than a model of the other views would."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

import oocmkl
from oocmkl import MKLClassifier, MKLRegressor
from oocmkl.training import finishing

RANDOM = np.random.default_rng(0)
SIGNAL = RANDOM.normal(size=700)
# The scan makes the clinic redundant.
SCAN = SIGNAL[:, None] + 0.05 * RANDOM.normal(size=(700, 2))
CLINIC = SIGNAL[:, None] + 0.8 * RANDOM.normal(size=(700, 4))
OLD, NEW = slice(0, 200), slice(200, None)


def views(rows, absent=slice(0, 0)):
    scan = SCAN[rows].copy()
    scan[absent] = np.nan
    return {"clinic": pd.DataFrame(CLINIC[rows]), "scan": pd.DataFrame(scan)}


WITHOUT_SCAN = views(NEW, slice(None))


@pytest.mark.parametrize(
    ("edges", "options"),
    [([0], {}), ([-0.5, 0.5], {"multi_class": "ovo"}), ([-0.5, 0.5], {"n_centers": 40})],
    ids=["two classes", "pairs", "centres"],
)
def test_classes(edges, options):
    y = np.digitize(SIGNAL, edges)
    best = LogisticRegression().fit(CLINIC[OLD], y[OLD]).score(CLINIC[NEW], y[NEW])
    model = MKLClassifier(**options).fit(views(OLD), y[OLD])
    assert model.score(WITHOUT_SCAN, y[NEW]) > best - 0.04


def test_probabilities():
    y = SIGNAL > 0.5
    best = LogisticRegression().fit(CLINIC[OLD], y[OLD]).predict_proba(CLINIC[NEW])
    model = MKLClassifier(probability=True).fit(views(OLD), y[OLD])
    assert log_loss(y[NEW], model.predict_proba(WITHOUT_SCAN)) < log_loss(y[NEW], best) + 0.04


@pytest.mark.parametrize("most_rows", [1500, 80])
def test_several_targets(most_rows, monkeypatch):
    monkeypatch.setattr(finishing, "MOST_ROWS", most_rows)
    Y = np.column_stack([SIGNAL, 1000 - 50 * SIGNAL])
    best = LinearRegression().fit(CLINIC[OLD], Y[OLD]).score(CLINIC[NEW], Y[NEW])
    assert MKLRegressor().fit(views(OLD), Y[OLD]).score(WITHOUT_SCAN, Y[NEW]) > best - 0.04


def test_a_row_has_one_answer_in_any_batch_and_any_copy(tmp_path):
    model = MKLRegressor(workdir=tmp_path / "job").fit(views(OLD), SIGNAL[OLD])
    mixed = views(NEW, slice(None, None, 2))
    values = model.predict(mixed)
    np.testing.assert_allclose(values[::2], model.predict(WITHOUT_SCAN)[::2], atol=1e-5)
    np.testing.assert_allclose(values[1::2], model.predict(views(NEW))[1::2], atol=1e-4)
    model.save(tmp_path / "m.mkl")
    for copy in (
        pickle.loads(pickle.dumps(model)),
        oocmkl.load(tmp_path / "m.mkl"),
        oocmkl.load(tmp_path / "job"),
    ):
        np.testing.assert_allclose(copy.predict(mixed), values, atol=1e-4)


def test_standard_scaling_only_fills():
    model = MKLRegressor(scale="standard").fit(views(OLD), SIGNAL[OLD])
    filled = views(NEW) | {"scan": pd.DataFrame(np.tile(SCAN[OLD].mean(axis=0), (500, 1)))}
    np.testing.assert_allclose(model.predict(WITHOUT_SCAN), model.predict(filled), atol=1e-4)
