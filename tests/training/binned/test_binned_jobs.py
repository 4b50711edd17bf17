"""A fit on binned kernels can stop anywhere, gives a model there, and resumes to the same end."""

import shutil

import numpy as np
import pytest

from oocmkl import load
from oocmkl.context import Stop
from oocmkl.kernels import Binned
from oocmkl.solvers.binned.solver import AUDIT
from oocmkl.training.binned import pilot
from oocmkl.training.binned.plan import BinnedPlan
from oocmkl.training.binned.run import BinnedRun
from oocmkl.training.binned.search import BinSearch
from tests.binned_reference import assert_optimal, table
from tests.plain import MKLClassifier, MKLRegressor

X, TARGET = table(1500)
NEW, NEW_TARGET = table(1000, seed=1)
Y = np.digitize(TARGET, [-0.5, 0.5])
NAMED = [Binned(["shop", "size"], 2), Binned("time:hour", 12), Binned("noise", 4)]
STAGES = {
    "first round": lambda run: isinstance(run, BinSearch),
    "second trial": lambda run: isinstance(run, BinSearch) and len(run.state.trial_starts) > 1,
    "search's end": lambda run: isinstance(run, BinSearch) and run.finished,
    "settling": lambda run: getattr(run, "settling", 0) and run.state.passes and run.state.done,
    "mid-pass": lambda run: isinstance(run, BinnedRun) and not run.settling and run.state.done == 2,
    "last pass": lambda run: (
        isinstance(run, BinnedRun) and run.state.done and set(run.state.waiting) - {0} == {AUDIT}
    ),
}


@pytest.fixture(autouse=True)
def on_disk(monkeypatch):
    """Several segments in a store, several windows in a pass, and mapped dual variables."""
    for name, value in {"segment_rows": 400, "window_rows": 300, "slopes_memory": 64}.items():
        monkeypatch.setattr(BinnedPlan, name, value)


def classifier(kernels="binned", **changes):
    return MKLClassifier(kernels, **{"random_state": 0, "n_jobs": 2, "memory": "256MiB"} | changes)


def stopped(model, is_due, y=Y):
    """Fits, with time running out after the first step at which `is_due(run)`."""

    def watched(step):
        def step_then_look(run):
            step(run)
            if is_due(run):
                run.context.deadline = 0

        return step_then_look

    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="max_time"):
        for kind in (BinSearch, BinnedRun):
            patch.setattr(kind, "step", watched(kind.step))
        return model.fit(X, y)


def assert_same(model, other):
    assert model.stop_reason_ == "converged"
    assert np.array_equal(model.decision_function(NEW), other.decision_function(NEW))


def test_a_job_that_stops_at_every_stage_ends_with_the_same_model(tmp_path):
    model = classifier(workdir=tmp_path)
    for stage, is_due in STAGES.items():
        values = stopped(model, is_due).decision_function(NEW)
        assert np.array_equal(load(tmp_path).decision_function(NEW), values), stage
        assert model.score(X, Y) > (0.38 if stage == "first round" else 0.7), stage
        assert np.linalg.norm(model.kernel_weights_, axis=1).max() < 1 + 1e-6, stage
    assert_same(model.fit(X, Y), whole := classifier().fit(X, Y))
    assert_same(model.fit(X, Y), whole)
    assert_same(load(tmp_path), whole)


def test_a_stop_in_the_pilot_loses_only_the_pilot(tmp_path, monkeypatch):
    def stop(*_):
        raise Stop("max_time")

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="max_time"):
        patch.setattr(pilot.Pilot, "held_out", stop)
        assert classifier(workdir=tmp_path).fit(X, Y > 0).score(X, Y > 0) > 0.8
    assert_same(classifier(workdir=tmp_path).fit(X, Y > 0), classifier().fit(X, Y > 0))


@pytest.mark.parametrize("change", [{"memory": "64MiB"}, {"n_jobs": 1}, {"tol": 1e-4}], ids=str)
@pytest.mark.parametrize("stage", ["mid-pass", "last pass"])
def test_a_job_resumes_with_other_resources_or_a_tighter_tolerance(tmp_path, stage, change):
    model = stopped(classifier(NAMED, workdir=tmp_path), STAGES[stage])
    assert_optimal(model.set_params(**change).fit(X, Y), X, Y)


@pytest.mark.parametrize("damage", ["removed", "cut", "flipped"])
def test_a_damaged_store_of_codes_is_made_again(tmp_path, damage):
    model = stopped(classifier(NAMED, workdir=tmp_path), STAGES["mid-pass"])
    (folder,) = tmp_path.rglob("codes")
    largest = max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    data = largest.read_bytes()
    largest.write_bytes(
        data[:100] + (b"" if damage == "cut" else bytes([data[100] ^ 1]) + data[101:])
    )
    if damage == "removed":
        shutil.rmtree(folder)
    assert_same(model.fit(X, Y), classifier(NAMED).fit(X, Y))


@pytest.mark.parametrize(
    ("column", "value"), [("shop", "other"), ("noise", 7.0), ("noise", np.nan)]
)
def test_a_changed_cell_is_refused(tmp_path, column, value):
    model, changed = classifier(NAMED, workdir=tmp_path).fit(X, Y), X.copy()
    changed.loc[700, column] = value
    with pytest.raises(ValueError, match="changed: the data"):
        model.fit(changed, Y)


@pytest.mark.parametrize("kernels", ["binned", NAMED], ids=["search", "named"])
def test_calls_with_no_time_each_give_a_model_and_make_progress(tmp_path, kernels):
    with pytest.warns(UserWarning, match="max_time"):
        model = MKLRegressor(kernels, max_time=1e-6, random_state=0).fit(X, TARGET)
    assert model.score(NEW, NEW_TARGET) > (0.5 if kernels is NAMED else -0.05)


@pytest.mark.parametrize("in_workdir", [False, True])
def test_a_warm_start_keeps_the_kernels_of_a_search(tmp_path, in_workdir):
    model = MKLRegressor("binned", warm_start=True, random_state=0).fit(X, TARGET)
    bins, score = model.bin_indices(X), model.score(NEW, NEW_TARGET)
    model.set_params(C=2, workdir=tmp_path if in_workdir else None)
    for _ in range(2):
        assert model.fit(X, TARGET).stop_reason_ == "converged"
        assert model.bin_indices(X).shape == bins.shape
        assert model.score(NEW, NEW_TARGET) > score - 0.03


def test_probabilities_and_a_search_for_c():
    model = classifier(NAMED, C="auto", probability=True, tol=0.02).fit(X, Y)
    probabilities = model.predict_proba(NEW)[
        np.arange(len(NEW)), np.digitize(NEW_TARGET, [-0.5, 0.5])
    ]
    assert -np.log(probabilities).mean() < 0.8 and model.stop_reason_ == "converged"


@pytest.mark.parametrize("key", ["label", "time", "shop"])
def test_a_sorted_file_does_as_well_as_a_shuffled_one(key):
    order = np.argsort(TARGET if key == "label" else X[key].to_numpy(), kind="stable")
    model = MKLRegressor("binned", random_state=0).fit(X.iloc[order], TARGET[order])
    assert model.stop_reason_ == "converged" and model.score(NEW, NEW_TARGET) > 0.7
