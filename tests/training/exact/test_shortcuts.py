"""What large fits do to save time leaves their answers true."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from oocmkl.kernels.cache import columns
from oocmkl.kernels.cache.matrix import CachedMatrix
from oocmkl.kernels.compute import expansion
from oocmkl.solvers.dual import joining, margins
from oocmkl.solvers.dual.margins import Margins
from oocmkl.solvers.dual.state import RowsToUpdate
from oocmkl.solvers.spg.state import Stage
from oocmkl.training.exact import plan

pytestmark = pytest.mark.filterwarnings("ignore:Training stopped early")


@pytest.fixture
def clustered(make_case, monkeypatch):
    """Makes cases of tight clusters, which start with approximate passes however few their rows."""
    monkeypatch.setattr(plan, "LEAST_APPROXIMATE_ROWS", 0)
    monkeypatch.setattr(plan, "LEAST_APPROXIMATE_SAVING", 0)

    class Clustered(make_case):
        @cached_property
        def X(self):
            random = np.random.default_rng(self.seed)
            centres = random.normal(size=(3, 3))[np.arange(self.n) % 3]
            return (centres + 0.15 * random.normal(size=centres.shape)).round(3)

    return Clustered


def test_approximate_passes_end_with_a_true_gap(
    kind, clustered, small_steps, after_each_step, monkeypatch
):
    with_limits(monkeypatch, working_set=1280)  # A series needs whole tiles of changed rows.
    case, seen = clustered(kind, 3600), []
    case.y = np.random.default_rng(0).permutation(case.y)

    def note(run, count):
        state, some = run.state, np.arange(0, case.n, 16)
        if state.approximate and state.rows_to_update == RowsToUpdate.NONE and not state.stale:
            exact = run.gram.apply(some, np.arange(case.n), state.beta)
            seen.append(np.abs(exact - state.margins[:, :, some]).max())

    after_each_step(note)
    model = case.fit()
    assert max(seen) > 1e-4, "No pass was approximated."
    case.assert_optimal(model)
    assert kind == "product" or model.duality_gap_ == pytest.approx(case.true_gap(model), abs=2e-5)


def test_margins_that_are_far_too_approximate_give_way_early(clustered, small_steps, monkeypatch):
    add, sweeps = expansion.ExpandedPart.add, []

    def add_too_much(part, rows, columns, sink, out, totals):
        add(part, rows, columns, sink, out, totals)
        out *= 1.2

    def make_exact(margins, original=Margins.make_exact):
        sweeps.append(margins.state.sweeps)
        original(margins)

    monkeypatch.setattr(expansion.ExpandedPart, "add", add_too_much)
    monkeypatch.setattr(Margins, "make_exact", make_exact)
    case = clustered("sum", 2400)
    case.assert_optimal(case.fit())
    assert len(sweeps) == 1 and sweeps[0] < 10


def test_a_job_resumes_on_either_side_of_the_exact_pass(
    clustered, tmp_path, small_steps, after_each_step
):
    case, seen = clustered("sum", 1600), set()
    expected = case.fit(tol=1e-2)

    def stop(run, _):
        seen.add(run.state.approximate)
        run.context.deadline = 0

    after_each_step(stop)
    while (model := case.fit(workdir=tmp_path, tol=1e-2)).stop_reason_ == "max_time":
        pass
    assert seen == {True, False}
    np.testing.assert_array_equal(model.dual_coef_, expected.dual_coef_)


@pytest.mark.parametrize(("cost", "kept"), [(100.0, True), (1e-3, False)])
def test_a_pilot_is_kept_only_with_few_support_vectors(
    cost, kept, make_case, small_steps, after_each_step
):
    case, after_pilot = make_case("sum", 1500), []

    def note(run, _):
        if run.state.rounds == 1:
            after_pilot.append(run.state.beta.any())

    after_each_step(note)
    case.assert_optimal(case.fit(C=cost))
    assert after_pilot[0] == kept


@pytest.mark.parametrize("threads", [1, 2])
def test_classes_share_one_whole_matrix(threads, make_case, monkeypatch):
    monkeypatch.setattr(plan, "LEAST_CACHED_COST", 0)
    monkeypatch.setattr("oocmkl.kernels.cache.columns.STRIP", 96)
    case = make_case("multiclass", 700)
    case.gammas = case.gammas[1:2]
    case.assert_optimal(model := case.fit(n_jobs=threads))
    # By symmetry, little over half of the matrix is all that the three classes compute.
    computed = model._profile["column_pairs"] + model._profile.get("pass_pairs", 0)
    assert 0.5 < computed / case.n**2 < 0.7


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("kind", ["multiclass", "sum", "regression"])
@pytest.mark.parametrize("share", [0.03, 0.15, 0.6])
def test_a_triangle_of_any_size_ends_at_the_optimum(kind, share, threads, make_case, monkeypatch):
    monkeypatch.setattr(plan, "LEAST_CACHED_COST", 0)
    monkeypatch.setattr(plan, "LEAST_SINGLE_COST", 0)
    monkeypatch.setattr(columns, "LEAST_TRIANGLE_COST", 0)
    monkeypatch.setattr(plan, "FEW_ROWS", 0)
    warm, matrices = CachedMatrix.warm, set()
    monkeypatch.setattr(CachedMatrix, "warm", lambda m, *pilot: (matrices.add(m), warm(m, *pilot)))
    case, choose = make_case(kind, 900), plan.choose

    def choose_less(*arguments):
        strategy = choose(*arguments)
        limits = replace(strategy.limits, working_set=256)
        shares = strategy.shares | {"columns": int(share * strategy.column_memory)}
        return replace(strategy, limits=limits, shares=shares)

    monkeypatch.setattr(plan, "choose", choose_less)
    case.gammas = case.gammas[1:2]
    case.assert_optimal(case.fit(n_jobs=threads))
    assert (held := matrices.pop().held).triangular and held.used > 0


def test_a_product_steps_from_the_objective_of_all_rows(make_case, small_steps, after_each_step):
    """Shrunk rows hide their losses, and a line search against too low a value collapses."""
    case, errors, stale = make_case("product", 2000), {}, []

    def compare(run, _):
        (w,), beta = run.weights, run.state.beta[0]
        stale.append(run.state.stale)
        if w.stage == Stage.SEARCHING and (d := w.previous).tobytes() not in errors:
            X = run.problem.rows.read(0, case.n)
            margins = np.exp(-cdist(X, X, "sqeuclidean", w=d)) @ beta
            outputs = run.dual.targets[0] * (margins + run.state.intercept[0])
            primal = beta @ margins / 2 + 20 * np.maximum(1 - outputs, 0).sum() + 10 * d @ d / 2
            errors[d.tobytes()] = abs(w.objective / primal - 1)

    after_each_step(compare)
    case.fit(C=20, init=[0.01] * 3, tol=1e-2)
    assert any(stale) and len(errors) > 2
    assert max(errors.values()) < 1e-4


def with_limits(monkeypatch, **limits):
    for_problem = plan.for_problem

    def changed(*arguments):
        strategy = for_problem(*arguments)
        return replace(strategy, limits=replace(strategy.limits, scratch=1 << 20, **limits))

    monkeypatch.setattr(plan, "for_problem", changed)


@pytest.mark.parametrize("caches", [1, 2])
@pytest.mark.parametrize("kind", ["sum", "product", "regression"])
def test_several_working_sets_in_a_round_end_at_the_optimum(
    kind, caches, make_case, small_steps, monkeypatch
):
    with_limits(monkeypatch, sets=4, caches=caches)
    counts, effect_on = [], joining.effect_on
    monkeypatch.setattr(
        joining, "effect_on", lambda *a: (counts.append(len(a[2])), effect_on(*a))[1]
    )
    case = make_case(kind, 4000)
    case.assert_optimal(model := case.fit(n_jobs=2))
    assert max(counts) >= 2
    np.testing.assert_array_equal(model.dual_coef_, case.fit(n_jobs=2).dual_coef_)


def test_no_round_lowers_the_dual(make_case, small_steps, after_each_step, monkeypatch):
    """Under one wide kernel, sets that are solved at once all correct the same error."""
    with_limits(monkeypatch, sets=8, caches=2)
    verdicts, are_compatible, duals = [], joining.are_compatible, []
    monkeypatch.setattr(
        joining, "are_compatible", lambda *a: (verdicts.append(are_compatible(*a)), verdicts[-1])[1]
    )
    case = make_case("sum", 2500)
    case.gammas = [0.02]

    def note(run, _):
        X, beta = run.problem.rows.read(0, case.n).astype(float), run.state.beta[0]
        K = np.exp(-0.02 * cdist(X[beta != 0], X[beta != 0], "sqeuclidean"))
        duals.append(run.dual.targets[0] @ beta - beta[beta != 0] @ K @ beta[beta != 0] / 2)

    after_each_step(note)
    case.assert_optimal(case.fit(n_jobs=2, C=30))
    assert not all(verdicts) and np.diff(duals).min() > -1e-5 * duals[-1]


@pytest.mark.parametrize("kind", ["sum", "product"])
def test_a_job_stops_and_resumes_within_a_mirrored_pass(
    kind, clustered, tmp_path, small_steps, after_each_step, monkeypatch
):
    monkeypatch.setattr(margins, "LEAST_MIRRORED", 1)
    case, cursors = clustered(kind, 1000), []
    case.assert_optimal(expected := case.fit(tol=1e-2))

    def stop(run, _):
        if run.state.rows_to_update == RowsToUpdate.ALL_MIRRORED and 0 < run.state.cursor < 400:
            cursors.append(run.state.cursor)
            run.context.deadline = 0 if len(cursors) < 4 else np.inf

    after_each_step(stop)
    while (model := case.fit(workdir=tmp_path, tol=1e-2)).stop_reason_ == "max_time":
        pass
    assert len(cursors) >= 3
    np.testing.assert_array_equal(model.dual_coef_, expected.dual_coef_)


def test_a_large_sum_starts_from_the_weights_of_neighbourhoods(
    make_case, small_steps, after_each_step
):
    case, starts = make_case("sum", 2400), []

    def note(run, _):
        if len(run.problem.order) == case.n:
            starts.append(run.weights[0].d)

    after_each_step(note)
    case.assert_optimal(case.fit())
    assert np.ptp(starts[0]) > 0.1
