"""The remark on a missing view follows the training rows, and not the support vectors."""

import numpy as np

from oocmkl import load
from oocmkl.kernels import Linear
from tests.plain import MKLClassifier


def test_only_a_view_that_no_training_row_lacked_is_remarked_on(caplog, tmp_path):
    random, y = np.random.default_rng(0), np.arange(100) % 2
    A, B = random.normal(size=(2, 100, 2))
    B += 2 * y[:, None]
    A[90:], B[90:] = np.nan, 10 * y[90:, None] - 4
    model = MKLClassifier([Linear(features="A"), Linear(features="B")], missing_views="skip")
    model.fit({"A": A, "B": B}, y).save(tmp_path / "m.mkl")
    assert model.support_.max() < 90
    model = load(tmp_path / "m.mkl")
    model.predict({"A": A, "B": B})
    assert not caplog.text
    model.predict({"A": A[:90], "B": B[:90] * np.nan})
    assert "never learned" in caplog.text


def test_a_fold_that_holds_out_all_rows_without_a_view_makes_no_remark(caplog):
    random, y = np.random.default_rng(0), np.arange(200) % 2
    A, B = random.normal(size=(2, 200, 2)) + y[:, None]
    A[196:] = np.nan
    MKLClassifier(missing_views="skip", probability=True).fit({"A": A, "B": B}, y)
    assert "never learned" not in caplog.text
