"""Kernels that are read, from our store or the user's matrices, train as computed ones do."""

from dataclasses import replace

import numpy as np
import pytest
import zarr
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV, cross_val_score

from oocmkl import fit_path, load
from oocmkl.kernels import RBF, ChiSquared, Precomputed
from oocmkl.storage.blocks import quota
from oocmkl.storage.blocks.store import NoSpace
from oocmkl.training.exact import plan
from oocmkl.training.exact.store_costs import StoreCosts
from oocmkl.training.exact.stored import BlockFunction


@pytest.fixture
def computed(monkeypatch):
    """The number of entries in each block that is computed for a store."""
    sizes, call = [], BlockFunction.__call__

    def counted(function, A, B):
        sizes.append(A.shape[0] * B.shape[0])
        return call(function, A, B)

    monkeypatch.setattr(BlockFunction, "__call__", counted)
    return sizes


@pytest.fixture
def expensive(monkeypatch):
    """A problem whose kernel is worth storing, however few its rows."""
    monkeypatch.setattr(plan, "LEAST_STORED_SECONDS", 0)
    X = np.random.default_rng(0).gamma(1, size=(200, 2000))
    return X, X[:, :50].sum(axis=1) > 50, [ChiSquared(gamma=[1e-3, 1e-4])]


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_stored_and_recomputed_kernels_give_one_optimum(kind, make_case, small_steps, computed):
    case = make_case(kind, 600)
    never, auto = case.fit(store="never"), case.fit(store="auto")
    assert not computed
    always = case.fit(store="always", n_jobs=2)
    assert computed
    for model in (always, auto):
        case.assert_optimal(model)
        assert model.objective_ == pytest.approx(never.objective_, rel=2e-3)


@pytest.mark.parametrize("normalize", ["variance", "cosine", "trace"])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_a_store_serves_scaled_and_normalized_kernels(case, normalize, form):
    X = form(case.X * (case.X > -0.5) * 100)
    never, always = (
        case.estimator(kernels=None, scale="auto", normalize=normalize, store=store).fit(X, case.y)
        for store in ("never", "always")
    )
    assert always.objective_ == pytest.approx(never.objective_, rel=2e-3)
    np.testing.assert_allclose(always.decision_function(X), never.decision_function(X), atol=0.1)


def test_auto_stores_an_expensive_kernel_and_finds_it_again(case, expensive, tmp_path, computed):
    X, y, kernels = expensive
    estimator = case.estimator(kernels=kernels, store_dir=tmp_path)
    assert estimator.plan(X, y).store and not case.estimator().plan(case.X, case.y).store
    estimator.fit(X, y)
    assert computed
    computed.clear()
    second = estimator.set_params(C=5).fit(X, y)
    recomputed = case.estimator(kernels=kernels, C=5, store="never").fit(X, y)
    assert not computed and second.objective_ == pytest.approx(recomputed.objective_, rel=2e-3)


def test_a_store_is_reused_only_for_the_same_kernels(case, tmp_path, computed):
    keywords = {"store": "always", "store_dir": tmp_path}
    case.fit(**keywords)
    computed.clear()
    for changes in ({"C": 0.5}, {"p": 1.2}, {"memory": "40MiB", "random_state": 1}):
        case.assert_optimal(case.fit(**keywords, **changes))
    for model in fit_path(case.estimator(**keywords), case.X, case.y, C=[0.3, 1], p=[1.5, 3]):
        case.assert_optimal(model)
    assert not computed
    other = {"kernels": [RBF(gamma=[0.1, 0.5, 20.0])]}
    expected = case.fit(**other).objective_
    assert case.fit(**keywords, **other).objective_ == pytest.approx(expected, rel=2e-3)


def test_plain_zarr_reads_the_kernels(case, tmp_path):
    case.fit(store="always", store_dir=tmp_path)
    arrays = [zarr.open(path.parent, mode="r") for path in tmp_path.rglob("zarr.json")]
    (stored,) = (a[:] for a in arrays if getattr(a, "ndim", 0) == 3)
    sums = np.sort(stored[:, : case.n, : case.n].sum(axis=2))  # in any order of the rows
    np.testing.assert_allclose(sums, np.sort(case.base_kernels(case.X, case.X).sum(2)), rtol=1e-4)


def test_a_search_on_two_processes_shares_one_store(case, tmp_path, computed):
    def search(n_jobs, **keywords):
        estimator, grid = case.estimator(**keywords | {"n_jobs": None}), {"C": [0.5, 2]}
        scoring = lambda model, *_: model.objective_  # noqa: E731
        fitted = GridSearchCV(estimator, grid, cv=3, n_jobs=n_jobs, scoring=scoring, refit=False)
        return fitted.fit(case.X, case.y).cv_results_["mean_test_score"]

    together = search(2, store="always", store_dir=tmp_path)
    np.testing.assert_allclose(together, search(1, store="never"), rtol=2e-3)
    np.testing.assert_allclose(together, search(1, store="always", store_dir=tmp_path), rtol=2e-3)
    assert not computed
    assert len(list(tmp_path.glob("*/kernels.zarr"))) == 1


def test_disk_bounds_the_folder(case, tmp_path):
    keywords = {"store": "always", "store_dir": tmp_path}
    with pytest.raises(NoSpace, match="Raise disk"):
        case.fit(disk="1MB", **keywords)
    for gamma in (1, 2, 3, 4):
        case.fit(kernels=[RBF(gamma=[0.1, 0.5, gamma])], disk="5MB", **keywords)
        assert 3 * 4 * case.n**2 <= bytes_in(tmp_path) <= 5e6


def test_auto_recomputes_when_there_is_no_space(case, expensive, tmp_path, computed, monkeypatch):
    X, y, kernels = expensive
    keywords = {"kernels": kernels, "store_dir": tmp_path}
    assert case.estimator(disk="10kB", **keywords).fit(X, y).stop_reason_ == "converged"
    usage = quota.shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(plan, "free_disk", lambda _: 1 << 40)
    monkeypatch.setattr(quota.shutil, "disk_usage", lambda _: usage)
    assert case.estimator(**keywords).fit(X, y).stop_reason_ == "converged"
    assert not computed


def held_as(form, values, path):
    if form == "npy":
        np.save(path.with_suffix(".npy"), values)
        return path.with_suffix(".npy")
    if form.endswith("zarr"):
        packing = {"compressors": None} if form == "raw zarr" else {}
        zarr.create_array(path, data=values, chunks=(128, 128, 2)[: values.ndim], **packing)
        return path
    return values


FORMS = pytest.mark.parametrize("form", ["array", "npy", "zarr", "raw zarr"])


@FORMS
def test_precomputed_kernels_mix_with_computed_ones(make_case, tmp_path, form):
    case = make_case(n=150)
    matrices = case.base_kernels(case.X, case.X)
    given = [
        Precomputed(held_as(form, matrices[k], tmp_path / f"k{k}"), features=3) for k in (0, 1)
    ]
    X, kernels = np.c_[case.X, np.arange(case.n)], [*given, RBF(gamma=case.gammas[2])]
    case.estimator(kernels=kernels, workdir=tmp_path, tol=0.1).fit(X, case.y)
    model = case.estimator(kernels=kernels, workdir=tmp_path).fit(X, case.y)
    case.assert_optimal(model)
    expected = case.margins(model)[0] + model.intercept_
    np.testing.assert_allclose(load(tmp_path, given).decision_function(X), expected, atol=1e-3)


@FORMS
def test_a_stack_trains_resumes_and_predicts(make_case, tmp_path, form):
    case = make_case(n=150)
    values = case.base_kernels(case.X, case.X).transpose(1, 2, 0)
    stack = held_as(form, values, tmp_path / "stack")
    case.estimator(kernels="precomputed", workdir=tmp_path, tol=0.1).fit(stack, case.y)
    model = case.estimator(kernels="precomputed", workdir=tmp_path).fit(stack, case.y)
    case.assert_optimal(model)
    new = held_as(form, values[:50], tmp_path / "new")
    expected = case.margins(model)[0, :50] + model.intercept_
    np.testing.assert_allclose(load(tmp_path).decision_function(new), expected, atol=1e-3)


def test_cross_validation_splits_only_the_row_numbers(case, tmp_path):
    stack = held_as("npy", case.base_kernels(case.X, case.X).transpose(1, 2, 0), tmp_path / "k")
    estimator = case.estimator(kernels=[Precomputed(stack, features=0)], store="always")
    scores = cross_val_score(estimator, np.arange(case.n)[:, None], case.y, cv=3)
    computed = cross_val_score(case.estimator(), case.X, case.y, cv=3)
    np.testing.assert_allclose(scores, computed, atol=0.01)


@pytest.fixture
def histograms(monkeypatch):
    """Makes rows for an expensive kernel, of which memory holds only a few columns."""
    monkeypatch.setattr(plan, "LEAST_STORED_SECONDS", 0)
    monkeypatch.setattr(plan, "LEAST_PILOT", 128)
    divided = plan._divided

    def without_columns(*arguments):
        strategy = divided(*arguments)
        store = strategy.store and replace(strategy.store, cached=0.0)
        return replace(strategy, store=store, shares=strategy.shares | {"columns": 0})

    monkeypatch.setattr(plan, "_divided", without_columns)

    def make(apart):
        random = np.random.default_rng(0)
        y, Z = np.arange(1100) % 2, random.normal(size=(1100, 2))
        Z[:, 0] += apart * y
        return np.exp(Z @ random.normal(size=(2, 1000)) / 8), y

    return make


@pytest.mark.parametrize("gammas", [[1e-3], [1e-3, 3e-4]])
@pytest.mark.parametrize(("apart", "stores"), [(8, False), (0.5, True)])
def test_auto_stores_only_if_many_rows_are_support_vectors(
    apart, stores, gammas, case, histograms, computed, tmp_path
):
    X, y = histograms(apart)
    estimator = case.estimator(kernels=[ChiSquared(gamma=gammas)], workdir=tmp_path)
    assert estimator.plan(X, y).store
    estimator.fit(X, y)
    assert bool(computed) == any(tmp_path.rglob("kernels.zarr")) == stores
    never = case.estimator(kernels=estimator.kernels, store="never").fit(X, y)
    assert estimator.objective_ == pytest.approx(never.objective_, rel=2e-3)


def test_no_store_is_planned_while_memory_holds_the_distances(case, expensive):
    X, y, kernels = expensive
    estimator = case.estimator(kernels=kernels)
    assert not estimator.plan(X, y).store
    profile = estimator.fit(X, y)._profile
    in_training = profile["column_pairs"] + profile.get("pass_pairs", 0)
    assert estimator.n_svm_solves_ > 1 and in_training < 3 * len(y) ** 2


def test_a_fit_that_outlasts_its_forecast_gets_the_store():
    costs = StoreCosts(entry_seconds=2e-7, n_kernels=2, threads=2, repeats=4)
    assert not costs.pays(support=0.05, asked=0.2) and costs.pays(support=0.05, asked=2)
