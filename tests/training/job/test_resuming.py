"""A job that is stopped anywhere goes on to the same optimum, and refuses to be another job."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from oocmkl import load
from oocmkl.context import Context, Stop
from oocmkl.kernels import RBF, Precomputed
from oocmkl.storage.checkpoint import Workdir, load_checkpoint, read_status
from tests.plain import MKLRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Training stopped early")


def fit_until_done(case, **changes):
    for calls in range(1, 2000):
        if (model := case.fit(**changes)).stop_reason_ != "max_time":
            return model, calls
    pytest.fail("The job makes no progress.")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stop_after_every_step_changes_nothing(
    kind, make_case, tmp_path, small_steps, after_each_step
):
    case, seen = make_case(kind, 1100), []

    def stop(run, _):
        seen.append((run.state.active.all(), run.status().swept))
        run.context.deadline = 0

    expected = case.fit(tol=1e-2)
    after_each_step(stop)
    model, calls = fit_until_done(case, workdir=tmp_path, tol=1e-2)
    assert calls == len(seen) > 10
    assert any(0 < swept < 1 for _, swept in seen), "No sweep had several working sets."
    assert kind != "sum" or not all(active for active, _ in seen), "No row was shrunk."
    case.assert_optimal(model)
    assert model.n_svm_solves_ == expected.n_svm_solves_
    np.testing.assert_allclose(model.kernel_weights_, expected.kernel_weights_, atol=1e-4)
    np.testing.assert_allclose(case.margins(model), case.margins(expected), atol=1e-3)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_stop_inside_a_step_loses_only_that_step(
    kind, threads, make_case, tmp_path, small_steps, after_each_step, monkeypatch
):
    case, random, check = make_case(kind, 1100), np.random.default_rng(0), Context.check
    expected = case.fit(tol=1e-2)

    def light_fuse(run, _):
        vars(run.context).setdefault("fuse", random.integers(40))

    def check_fuse(context):
        if hasattr(context, "fuse"):
            context.fuse -= 1
            context.deadline = 0 if context.fuse < 0 else context.deadline
        check(context)

    after_each_step(light_fuse)
    monkeypatch.setattr(Context, "check", check_fuse)
    model, calls = fit_until_done(case, workdir=tmp_path, tol=1e-2, n_jobs=threads)
    assert calls > 3
    case.assert_optimal(model)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-2)


def test_a_model_taken_at_any_step_has_a_good_intercept(
    kind, make_case, tmp_path, small_steps, after_each_step
):
    case, models = make_case(kind, 600), []
    after_each_step(lambda _, count: count <= 12 and models.append(load(tmp_path)))
    case.fit(workdir=tmp_path, checkpoint_every=0, tol=1e-2)
    assert {model.stop_reason_ for model in models} == {"checkpoint"}
    for model in models:
        margins = case.margins(model)
        best = np.min([case.losses(margins + b) for b in np.linspace(-4, 4, 401)], axis=0)
        assert (case.losses(margins + model.intercept_[:, None]) <= 1.01 * best + 1e-6).all()
    assert models[-1].score(case.X, case.y) > 0.8


def test_checkpoints_do_not_change_the_model(case, tmp_path, small_steps):
    saved = case.fit(workdir=tmp_path, checkpoint_every=0)
    np.testing.assert_array_equal(saved.dual_coef_, case.fit().dual_coef_)


def test_checkpoints_are_never_further_apart_than_the_interval(
    make_case, tmp_path, small_steps, after_each_step, monkeypatch
):
    """Each step takes a second, so that the fourth would end too late."""
    clock, saved_at, save = SimpleNamespace(now=0), [], Workdir.save
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr("oocmkl.training.job.supervisor.time", clock)
    monkeypatch.setattr(Workdir, "save", lambda *a: (saved_at.append(clock.now), save(*a)))
    after_each_step(lambda _, count: setattr(clock, "now", count))
    make_case(n=600).fit(workdir=tmp_path, checkpoint_every=3.5)
    assert len(saved_at) > 5 and set(np.diff(saved_at[:-1])) == {3}


def test_no_time_at_all_gives_a_constant_model_and_a_checkpoint(kind, make_case, tmp_path):
    case = make_case(kind)
    model = case.fit(workdir=tmp_path, max_time=0)
    assert model.stop_reason_ == "max_time" == read_status(tmp_path)["state"]
    assert np.isnan(model.duality_gap_) and len(np.unique(model.predict(case.X))) == 1
    np.testing.assert_array_equal(load(tmp_path).predict(case.X), model.predict(case.X))
    case.assert_optimal(case.fit(workdir=tmp_path))


def test_a_finished_job_is_returned_without_a_step(kind, make_case, tmp_path, after_each_step):
    case = make_case(kind)
    first = case.fit(workdir=tmp_path)
    after_each_step(lambda *_: pytest.fail("It trained again."))
    for again in (case.fit(workdir=tmp_path), load(tmp_path)):
        assert (again.stop_reason_, again.duality_gap_) == ("converged", first.duality_gap_)
        np.testing.assert_array_equal(again.predict(case.X), first.predict(case.X))
    assert first.history_["gap"][-1] == first.duality_gap_


@pytest.mark.parametrize(
    "changes",
    [{"memory": "40MiB"}, {"n_jobs": 2}, {"tol": 1e-4}, {"store": "always"}],
    ids=json.dumps,
)
def test_another_budget_or_tolerance_continues(kind, changes, make_case, tmp_path, stop_early):
    case = make_case(kind)
    stop_early(case.estimator(workdir=tmp_path), case.X, case.y, 9)
    before = load(tmp_path)
    model = case.fit(workdir=tmp_path, **changes)
    case.assert_optimal(model)
    earlier = before.history_["seconds"]
    np.testing.assert_array_equal(model.history_["seconds"][: len(earlier)], earlier)
    assert len(earlier) and model.objective_ == pytest.approx(case.fit().objective_, rel=2e-3)


def test_larger_working_sets_continue_in_mid_sweep(
    make_case, tmp_path, small_steps, stop_early, monkeypatch
):
    case = make_case(n=1100)
    monkeypatch.setattr("oocmkl.solvers.dual.working_sets.PILOT_FROM", case.n)
    stop_early(case.estimator(workdir=tmp_path), case.X, case.y, 3)
    monkeypatch.undo()
    assert 0 < read_status(tmp_path)["swept"] < 1
    case.assert_optimal(case.fit(workdir=tmp_path))


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_much_tighter_tolerance_goes_on_in_float64(case, tmp_path, on_disk, request):
    if on_disk:
        request.getfixturevalue("all_on_disk")
    case.fit(workdir=tmp_path)
    assert load_checkpoint(tmp_path).header["dtype"] == "float32"
    model = case.fit(workdir=tmp_path, tol=1e-8)
    assert load_checkpoint(tmp_path).header["dtype"] == "float64"
    case.assert_optimal(model)
    case.assert_optimal(load(tmp_path))


def test_sparse_rows_with_weights_resume(case, tmp_path, all_on_disk):
    X, weights = csr_array(case.X * (case.X > -0.5)), np.arange(case.n) % 3
    expected = case.estimator().fit(X, case.y, weights)
    case.estimator(workdir=tmp_path, tol=0.2).fit(X, case.y, weights)
    model = case.estimator(workdir=tmp_path).fit(X, case.y, weights)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-3)
    assert weights[model.support_].all()
    np.testing.assert_array_equal(load(tmp_path).support_, model.support_)


def test_a_changed_job_is_refused_by_name_and_left_untouched(case, tmp_path, stop_early):
    X, y = case.X, case.y
    stop_early(case.estimator(workdir=tmp_path), X, y, 5)
    before, nudged = contents(tmp_path), X.copy()
    nudged[123, 1] += 1e-9
    calls = {
        "the data": ({}, (nudged, y)),
        "the labels": ({}, (X, np.r_[1 - y[0], y[1:]])),
        "the row weights": ({}, (X, y, np.r_[2, np.ones(len(y) - 1)])),
        "the kernels": ({"kernels": [RBF(gamma=[0.1, 0.5, 2.5])]}, (X, y)),
        "C": ({"C": 3}, (X, y)),
        "p": ({"p": 1.5}, (X, y)),
        "scale": ({"scale": "auto"}, (X, y)),
    }
    for name, (changes, data) in calls.items():
        with pytest.raises(ValueError, match=f"this changed: {name}\\. Its work is untouched"):
            case.estimator(workdir=tmp_path, **changes).fit(*data)
    with pytest.raises(ValueError, match="cannot resume"):
        MKLRegressor(workdir=tmp_path).fit(X, y)
    assert contents(tmp_path) == before
    case.assert_optimal(case.fit(workdir=tmp_path))


def test_a_changed_precomputed_matrix_is_refused(case, tmp_path):
    matrix, numbers = case.base_kernels(case.X, case.X)[1], np.arange(case.n)[:, None]

    def fit(matrix):
        kernels = [Precomputed(matrix, features=0)]
        return case.estimator(kernels=kernels, workdir=tmp_path).fit(numbers, case.y)

    assert fit(matrix).objective_ == fit(matrix.copy()).objective_
    with pytest.raises(ValueError, match="this changed: the kernels"):
        fit(matrix**2)


def test_a_workdir_can_be_moved(case, tmp_path, stop_early, all_on_disk):
    stop_early(case.estimator(workdir=tmp_path / "a", store="always"), case.X, case.y, 5)
    shutil.move(tmp_path / "a", tmp_path / "b")
    case.assert_optimal(case.fit(workdir=tmp_path / "b", store="always"))


def test_a_stop_during_preparation_leaves_a_workdir_that_works(case, tmp_path, all_on_disk):
    for last in range(1, 200, 9):
        checks = iter(range(last, -1000, -1))

        def check(_, checks=checks):
            if next(checks) == 0:
                raise Stop("interrupted")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Context, "check", check)
            try:
                case.fit(workdir=tmp_path)
                break
            except Stop:
                assert load_checkpoint(tmp_path) is None
    assert last > 1
    case.assert_optimal(case.fit(workdir=tmp_path))
