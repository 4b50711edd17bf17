"""Wild cells and long tails under the default scaling."""

import pickle

import numpy as np
import pandas as pd
import pytest

import oocmkl
from oocmkl import MKLClassifier, MKLOneClass, MKLRegressor
from oocmkl.kernels import RBF, Linear
from oocmkl.storage.archive import read_archive
from oocmkl.storage.checkpoint import load_checkpoint
from oocmkl.training.prepare import bulk

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(500, 4))
Y = X[:, 0] + 0.2 * RANDOM.normal(size=500)
TRAIN, TEST = slice(0, 250), slice(250, None)


def fitted(X, y=Y, kernels=None, weights=None, **options):
    model = MKLRegressor(kernels or [RBF()], C=1.0, n_jobs=1, random_state=0, **options)
    return model.fit(X[TRAIN], y[TRAIN], sample_weight=weights)


def scaler_of(model):
    return model._model.description.scaler


def with_first(column):
    return np.column_stack([column, X[:, 1:]])


def with_cells(rows, value):
    dirty = X.copy()
    dirty[rows, 0] = value
    return dirty


@pytest.mark.parametrize(
    "dirty",
    [
        with_cells(0, 999),
        with_cells([0, 1, 2], [1e30, -999, 5000]),
        with_cells(slice(0, 250, 10), -9999),
        with_first(np.exp(3 * X[:, 0])),
        with_first(-np.exp(2 * X[:, 0])),
        with_first(np.sinh(3 * X[:, 0])),
    ],
    ids=["one", "several", "code", "skewed", "skewed left", "two tails"],
)
def test_a_dirty_column_keeps_its_signal(dirty):
    model = fitted(dirty)
    assert model.score(dirty[TEST], Y[TEST]) > 0.88
    scaler = scaler_of(model)
    scaled = scaler.transform(dirty[TRAIN], np.dtype(float))
    np.testing.assert_allclose(scaled.std(axis=0), 1, atol=0.2)
    np.testing.assert_allclose(scaler.transform(scaler.unscaled(scaled), np.dtype(float)), scaled)


def test_clean_columns_and_codes_are_standardized():
    noisy_code = np.where(X[:, 1] > 0.3, 1, -1) + 0.01 * X[:, 2]
    clean = np.column_stack([X, np.sign(X[:, 1] - 1.5), noisy_code, np.maximum(X[:, 3], 0)])
    rows = clean[TRAIN]
    scaled = scaler_of(fitted(clean)).transform(rows, np.dtype(float))
    np.testing.assert_allclose(scaled, (rows - rows.mean(axis=0)) / rows.std(axis=0), atol=1e-12)


def test_a_wild_cell_at_prediction_acts_as_an_extreme_value():
    wild = X[TEST].copy()
    wild[:, 3] = 1e300
    assert fitted(X).score(wild, Y[TEST]) > 0.8


def test_a_wild_cell_outside_the_sample_is_noticed(monkeypatch):
    monkeypatch.setattr(bulk, "SAMPLE_ROWS", (32, 32))
    dirty = with_cells(np.setdiff1d(np.arange(250), bulk._ranks(250, 32))[0], 1e6)
    assert fitted(dirty).score(X[TEST], Y[TEST]) > 0.85


def test_the_budget_and_rows_without_weight_play_no_part():
    dirty = with_first(np.exp(2 * X[:, 0]))
    kept = np.arange(250) % 3 > 0
    weighted = scaler_of(fitted(dirty, weights=1.0 * kept, memory="64MB"))
    alone = scaler_of(fitted(dirty[TRAIN][kept], Y[TRAIN][kept]))
    np.testing.assert_allclose(weighted.limits, alone.limits)
    np.testing.assert_allclose(weighted.bends, alone.bends)


def test_a_date_stays_linear_beside_the_year_9999():
    days = np.datetime64("2020-01-01", "s") + np.arange(500) * 7 % 500 * np.timedelta64(1, "D")
    y = np.arange(500) * 7 % 500 / 100
    days[0] = np.datetime64("9999-12-31")
    frame = pd.DataFrame({"day": days, "other": X[:, 1]})
    model = fitted(frame, y)
    assert scaler_of(model).bends is None
    assert model.score(frame[1:250], y[1:250]) > 0.95


def test_a_linear_model_learns_past_a_wild_cell_and_keeps_its_coefficients():
    dirty = with_cells(np.argmin(Y[TRAIN]), 999)
    dirty[:, 1] = np.exp(1.2 * X[:, 1])
    model = fitted(dirty, kernels=[Linear()])
    assert model.score(dirty[TEST], Y[TEST]) > 0.9
    rows = dirty[TEST] * [1, 1, 50, 50]
    expected = rows @ np.ravel(model.coef_) + model.intercept_
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-3)


def test_one_class_flags_a_wild_cell():
    model = MKLOneClass([RBF()], nu=0.1, n_jobs=1).fit(with_cells(0, 999)[TRAIN])
    rows = np.zeros((3, 4))
    rows[1, 0], rows[2, 3] = 20, 999
    assert model.predict(rows).tolist() == [1, -1, -1]


@pytest.mark.parametrize("options", [{}, {"n_centers": 40}], ids=["exact", "centres"])
def test_files_pickles_and_checkpoints_keep_the_scaling(tmp_path, options):
    dirty = with_cells(0, 999)
    dirty[:, 1] = np.exp(2 * X[:, 1])
    options = options | {"workdir": tmp_path / "job", "C": 1.0, "n_jobs": 1, "random_state": 0}
    model = MKLClassifier([RBF()], **options).fit(dirty[TRAIN], Y[TRAIN] > 0)
    model.save(tmp_path / "model")
    resumed = MKLClassifier([RBF()], **options).fit(dirty[TRAIN], Y[TRAIN] > 0)
    assert model.score(dirty[TEST], Y[TEST] > 0) > 0.85
    for copy in oocmkl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), resumed:
        np.testing.assert_allclose(
            copy.decision_function(dirty), model.decision_function(dirty), atol=1e-4
        )
    assert load_checkpoint(tmp_path / "job").header["format_version"] == 3
    with pytest.raises(ValueError, match="version"):
        read_archive(tmp_path / "model", "model", 2)
