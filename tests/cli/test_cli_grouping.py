"""--group, --time, an --id that repeats, and the task that whole numbers call for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, make_blobs

from oocmkl import MKLRegressor, load
from oocmkl.cli.task_inference import Sample, are_measurements
from oocmkl.kernels import RBF

QUICK = "-k rbf:gamma=2 --tol 0.01"


@pytest.fixture
def visits(run):
    """Four nearly equal rows for each patient, in no order. The target is noise."""
    random = np.random.default_rng(0)
    patient = random.permutation(np.arange(80) // 4)
    X = random.normal(size=(20, 3))[patient] + 0.01 * random.normal(size=(80, 3))
    table = pd.DataFrame(X).add_prefix("x").assign(y=random.normal(size=20)[patient])
    table.assign(patient=[f"p{k}" for k in patient]).to_csv("visits.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("flag", "leaks"), [("--ignore", True), ("--group", False), ("--id", False)]
)
def test_patients_stay_together(run, visits, flag, leaks):
    assert (run.json(f"cross-validate visits.csv {flag} patient {QUICK}")["r2"] > 0.5) == leaks


def test_a_search_by_group(run, visits):
    run(f"train visits.csv --group patient -C auto {QUICK} -o m.mkl")
    model = load("m.mkl")
    assert model.cv_results_["mean_test_score"].max() < 0.1
    assert model.n_features_in_ == 3


def test_ids_that_do_not_repeat_are_no_groups(run, visits):
    visits.assign(row=["", ""] + [f"r{k}" for k in range(78)]).to_csv("rows.csv", index=False)
    assert "ids repeat" not in run(f"train rows.csv --id row {QUICK} -o m.mkl").stderr
    assert "ids repeat" in run(f"train visits.csv --id patient {QUICK} -o m.mkl").stderr


def test_validation_by_time_is_of_the_model_that_train_ships(run, visits):
    table = visits.assign(day=np.arange(80) ** 1.5)
    table.to_csv("days.csv", index=False)
    X, y = table.drop(columns="y"), table.y
    expected = MKLRegressor([RBF(2.0)], tol=0.01).fit(X[:60], y[:60]).score(X[60:], y[60:])
    report = run.json(f"cross-validate days.csv --time day --holdout 0.25 {QUICK}")
    assert report["r2"] == pytest.approx(expected, abs=2e-3)
    run(f"train days.csv --time day -C auto {QUICK} -o m.mkl")
    assert list(load("m.mkl").feature_names_in_) == list(X)


def test_plan_counts_the_inner_fits(run, visits):
    line = f"plan visits.csv --group patient {QUICK}"
    assert run.json(f"{line} -C auto")["search_fits"] > run.json(line)["search_fits"] == 0


def whole_numbers():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 4))
    normal, uniform = X[:, 0], X[:, 0].argsort().argsort() / 600 + 0.1 * X[:, 1]
    ages = np.round(50 + 10 * normal + 6 * random.normal(size=600))
    yield X, ages, True
    yield None, ages, True
    yield X, np.round(60 * uniform) % 60, True
    yield X, random.poisson(np.exp(1.2 + 0.6 * normal)), True
    yield X, random.poisson(8, 600), True
    blobs, letters = make_blobs(600, 4, centers=26, random_state=0)
    yield blobs[:500], letters[:500] + 65, False
    yield None, np.arange(600) % 100, False
    yield X, random.integers(26, size=600), False
    long_tail = random.choice(30, 600, p=(shares := 1 / np.arange(1, 31)) / shares.sum())
    yield X + 2 * random.normal(size=(30, 4))[long_tail], long_tail, False
    digits, y = load_digits(return_X_y=True)
    yield digits, 2 * y + (digits[:, 20] > 8), False


@pytest.mark.parametrize(("X", "y", "expected"), list(whole_numbers()))
def test_which_whole_numbers_are_measurements(X, y, expected):
    sample = None if X is None else Sample(X, y)
    assert are_measurements(*np.unique(y, return_counts=True), sample) is expected


def test_ages_are_a_regression_and_doubt_is_refused(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=200)})
    table.assign(age=(50 + 8 * table.x).round().astype(int)).to_csv("ages.csv", index=False)
    assert run.json(f"train ages.csv {QUICK} -o m.mkl")["task"] == "regression"
    table.assign(code=random.integers(30, 60, 200)).to_csv("codes.csv", index=False)
    assert "--task regression or" in run("train codes.csv -o m.mkl", 1).stderr
