"""One against one, beside scikit-learn's SVC and dense computations."""

import pickle
import tracemalloc
import warnings
from itertools import combinations

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from oocmkl import fit_path, load
from oocmkl.context import Stop
from oocmkl.kernels import RBF, Linear
from oocmkl.regularizers import LogDet
from oocmkl.storage.archive import DamagedFile, read_archive, write_archive
from oocmkl.storage.checkpoint import load_checkpoint
from oocmkl.training.pairs import turns
from oocmkl.training.pairs.run import PairRun
from tests.plain import MKLClassifier

GAMMAS, COST = (0.1, 0.5, 2.0), 2.0
FACTORS = {"kernels": [RBF(gamma=1.0, features=[j]) for j in range(3)], "combine": "product"}


def blobs(n=240, k=4, seed=0, width=3):
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n) % k)
    return (random.normal(size=(k, width))[y] * 1.5 + random.normal(size=(n, width))).round(3), y


def estimator(**changes):
    keywords = {"kernels": [RBF(gamma=list(GAMMAS))], "C": COST, "multi_class": "ovo"}
    return MKLClassifier(**keywords | {"scale": None, "normalize": None} | changes)


def pair_problems(model, X, y):
    """Each pair's rows, targets and coefficients, read as those of LIBSVM are."""
    table = np.zeros((len(model.classes_) - 1, len(y)))
    table[:, model.support_] = model.dual_coef_
    for i, j in combinations(range(len(model.classes_)), 2):
        rows = np.flatnonzero((y == i) | (y == j))
        first = y[rows] == i
        yield rows, np.where(first, 1.0, -1.0), np.where(first, table[j - 1, rows], table[i, rows])


def objectives(model, X, y):
    """For each pair: the primal value, the dual's linear term, and q."""
    found = []
    for pair, (rows, targets, beta) in enumerate(pair_problems(model, X, y)):
        assert abs(beta.sum()) < 1e-8 and 0 <= min(beta * targets) <= max(beta * targets) <= model.C
        margins = np.array([rbf_kernel(X[rows], gamma=gamma) @ beta for gamma in GAMMAS])
        d, q = model.kernel_weights_[pair], margins @ beta / 2
        hinge = np.maximum(0, 1 - targets * (d @ margins + model.intercept_[pair])).sum()
        found.append((d @ q + model.C * hinge, beta @ targets, q))
    return map(np.array, zip(*found, strict=True))


def assert_gap_is_true(model, X, y):
    primal, linear, q = objectives(model, X, y)
    if model.shared_weights:
        primal, linear, q = (each.sum(axis=0, keepdims=True) for each in (primal, linear, q))
    dual = linear - np.linalg.norm(q, np.inf if model.p == 1 else 1 / (1 - 1 / model.p), axis=1)
    assert np.linalg.norm(model.kernel_weights_, model.p, axis=1).max() < 1 + 1e-9
    assert model.stop_reason_ == "converged"
    assert model.objective_ == pytest.approx(primal.sum(), rel=1e-4)
    assert model.duality_gap_ == pytest.approx(max(1 - dual / primal), abs=model.tol / 5)
    assert model.duality_gap_ <= model.tol


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_one_kernel_gives_the_model_of_libsvm(form):
    (X, y), weights = blobs(k=5), 1 + np.arange(240) % 3
    y, common = np.array(list("edcba"))[y], {"C": COST, "class_weight": {"b": 3.0}}
    ours = estimator(kernels=[RBF(gamma=0.5)], tol=1e-7, **common).fit(form(X), y, weights)
    theirs = SVC(gamma=0.5, tol=1e-7, break_ties=True, **common).fit(X, y, weights)
    order = np.argsort(theirs.support_)
    np.testing.assert_array_equal(ours.support_, theirs.support_[order])
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_[:, order], atol=5e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_a_linear_model_has_the_coefficients_of_libsvm():
    X, y = blobs()
    ours = estimator(kernels=[Linear()], tol=1e-8).fit(X, y)
    np.testing.assert_allclose(ours.coef_, SVC(kernel="linear", C=COST).fit(X, y).coef_, atol=1e-2)


@settings(max_examples=10, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    seed=st.integers(0, 99),
    n=st.integers(12, 200),
    k=st.integers(3, 5),
    p=st.sampled_from([1, 1.5, 2]),
    shared=st.booleans(),
    store=st.sampled_from(["never", "never", "always"]),
)
def test_the_gap_is_true_for_every_pair(seed, n, k, p, shared, store):
    X, y = blobs(n, k, seed)
    model = estimator(p=p, shared_weights=shared, store=store).fit(X, y)
    assert model.kernel_weights_.shape == (k * (k - 1) // 2, 3)
    assert (np.ptp(model.kernel_weights_, axis=0).max() == 0) or not shared
    assert_gap_is_true(model, X, y)


@pytest.mark.parametrize("changes", [{}, FACTORS | {"lam": 5.0}])
def test_each_pair_is_the_fit_of_its_two_classes(changes):
    X, y = blobs(k=3)
    model = estimator(tol=1e-5, **changes).fit(X, y)
    values = sum(model.view_contributions(X).values()) + model.intercept_
    for pair, (rows, targets, _) in enumerate(pair_problems(model, X, y)):
        alone = estimator(tol=1e-5, **changes).fit(X[rows], targets)
        np.testing.assert_allclose(model.kernel_weights_[pair], alone.kernel_weights_, atol=1e-2)
        np.testing.assert_allclose(values[:, pair], alone.decision_function(X), atol=2e-2)
    assert list(model.weight_table()["class"][::3]) == ["0 vs 1", "0 vs 2", "1 vs 2"]


@pytest.mark.parametrize("changes", [{"regularizer": LogDet(lam=0.01)}, FACTORS | {"lam": 5.0}])
def test_shared_weights_are_learned_from_a_costly_gradient_too(changes):
    X, y = blobs(k=3)
    model = estimator(shared_weights=True, **changes).fit(X, y)
    assert model.stop_reason_ == "converged"
    K = model.kernel_matrix(X)
    theirs = SVC(kernel="precomputed", C=COST, tol=1e-5).fit(K, y)
    np.testing.assert_allclose(model.intercept_, theirs.intercept_, atol=0.05)


def test_a_stack_of_kernels_gives_the_same_model():
    X, y = blobs()
    stack = np.stack([rbf_kernel(X, gamma=gamma) for gamma in GAMMAS], axis=2)
    model = estimator(kernels="precomputed").fit(stack, y)
    assert_gap_is_true(model, X, y)
    assert np.mean(model.predict(stack) == estimator().fit(X, y).predict(X)) > 0.99


@pytest.mark.parametrize("shared", [False, True])
def test_a_class_without_weight_is_never_predicted(shared):
    X, y = blobs()
    model = estimator(shared_weights=shared).fit(X, y, 1.0 * (y != 1))
    without = estimator(shared_weights=shared).fit(X[y != 1], y[y != 1])
    assert model.objective_ == pytest.approx(without.objective_, rel=2e-3)
    assert 1 not in model.predict(X) and np.mean(model.predict(X) == without.predict(X)) > 0.98


def test_threads_do_not_change_the_model():
    X, y = blobs(k=6)
    one, two = (estimator(n_jobs=count).fit(X, y) for count in (1, 2))
    np.testing.assert_array_equal(one.dual_coef_, two.dual_coef_)


@pytest.mark.parametrize("changes", [{}, {"shared_weights": True}, FACTORS | {"lam": 5.0}])
def test_a_job_of_short_calls_ends_with_the_model_of_one(tmp_path, monkeypatch, changes):
    X, y = blobs(90, k=3)
    whole, step, steps = estimator(**changes).fit(X, y), PairRun.step, []

    def stopping(run):
        step(run)
        steps.append(None)
        if len(steps) % 7 == 0:
            raise Stop("max_time")

    monkeypatch.setattr(turns, "SLICE_SECONDS", 0.0)
    monkeypatch.setattr(PairRun, "step", stopping)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        while (
            model := estimator(workdir=tmp_path, **changes).fit(X, y)
        ).stop_reason_ == "max_time":
            np.testing.assert_array_equal(load(tmp_path).predict(X), model.predict(X))
    assert len(steps) > 7 and model.n_svm_solves_ == whole.n_svm_solves_
    np.testing.assert_allclose(model.dual_coef_, whole.dual_coef_, atol=1e-9)


@pytest.mark.parametrize("shared", [False, True])
def test_a_finished_job_goes_on_to_a_tighter_tolerance(tmp_path, shared):
    X, y = blobs()
    estimator(workdir=tmp_path, tol=0.1, shared_weights=shared).fit(X, y)
    assert_gap_is_true(estimator(workdir=tmp_path, shared_weights=shared).fit(X, y), X, y)
    with pytest.raises(ValueError, match="this changed: multi_class"):
        estimator(workdir=tmp_path, shared_weights=shared, multi_class="ovr").fit(X, y)


def test_each_point_of_a_path_has_a_true_gap():
    X, y = blobs()
    for model in fit_path(estimator(), X, y, C=[0.5, 4.0], p=[1, 2]):
        assert_gap_is_true(model, X, y)


def test_a_file_is_of_version_2_and_is_checked(tmp_path):
    X, y = blobs(k=3)
    (model := estimator().fit(X, y)).save(path := tmp_path / "model")
    for copy in load(path), pickle.loads(pickle.dumps(model)):
        assert copy.multi_class == "ovo"
        np.testing.assert_array_equal(copy.decision_function(X), model.decision_function(X))
    with pytest.raises(ValueError, match="version 2"):
        read_archive(path, "model", 1)
    saved = read_archive(path, "model", 2)
    arrays = {**saved.arrays, "pairs.start": saved.arrays["pairs.start"] * 2}
    write_archive(tmp_path / "wrong", "model", 2, saved.header, arrays)
    with pytest.raises(DamagedFile):
        load(tmp_path / "wrong")


def test_probabilities_and_the_choice_of_c_work_on_the_votes():
    X, y = blobs(k=3)
    model = estimator(kernels=[RBF(gamma=0.5)], C="auto", probability=True).fit(X, y)
    probabilities = model.predict_proba(X)
    assert probabilities.shape == (240, 3) and model.score(X, y) > 0.75
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X, y), abs=0.1)


def test_memory_does_not_grow_with_pairs_times_rows():
    X, y = blobs(3000, k=20, width=6)
    model = estimator(kernels=[RBF(gamma=0.2)], n_jobs=1, tol=0.05)
    model.fit(X[:100], y[:100] % 3)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(model.intercept_) * len(X)


def test_a_plan_bounds_the_job(tmp_path):
    X, y = blobs(600, k=5)
    model = estimator(workdir=tmp_path / "job", memory="64MiB")
    plan = model.plan(X, y)
    model.fit(X, y).save(tmp_path / "model")
    assert plan.tasks == 10 and plan.ovo_seconds is None and 0 < plan.memory <= 64 << 20
    assert (tmp_path / "model").stat().st_size <= plan.model_bytes
    assert sum(file.stat().st_size for file in (tmp_path / "job").rglob("*.*")) <= plan.disk


@pytest.mark.parametrize(("n", "k", "advised"), [(300_000, 10, 1), (300_000, 2, 0), (300, 10, 0)])
def test_a_plan_says_when_pairs_are_much_quicker(n, k, advised):
    plan = estimator(multi_class="ovr", memory="512MiB").plan(*blobs(n, k))
    assert str(plan).count('multi_class="ovo"') == advised


@pytest.mark.parametrize(
    ("changes", "k", "message"),
    [
        ({"n_centers": 20}, 3, 'cannot be combined with multi_class="ovo"'),
        ({"multi_class": "pairs"}, 3, "multi_class must be one of 'ovr', 'ovo'"),
        ({}, 501, "up to 500 classes"),
        ({"shared_weights": True}, 101, "with shared_weights takes up to 100 classes"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(changes, k, message):
    with pytest.raises(ValueError, match=message):
        estimator(**changes).fit(*blobs(3 * k, k))


@pytest.mark.filterwarnings("ignore:Training stopped early")
def test_pairs_that_share_weights_stop_while_they_are_set_up(monkeypatch, tmp_path):
    X = np.random.default_rng(0).normal(size=(120, 3))
    y, made = X[:, 0].argsort().argsort() // 20, []
    model = MKLClassifier(multi_class="ovo", shared_weights=True, n_jobs=1, random_state=0)
    objective = model.fit(X, y).objective_
    new_run, step = PairRun._new_run, PairRun.step

    def stopped_after(name, function):
        def stopping(run, *arguments):
            result = function(run, *arguments)
            made.append(name)
            run.context.deadline = 0
            return result

        with monkeypatch.context() as patch:
            patch.setattr(PairRun, name, stopping)
            assert model.set_params(workdir=tmp_path).fit(X, y).stop_reason_ == "max_time"
        return {key: np.array(values) for key, values in load_checkpoint(tmp_path).arrays.items()}

    stopped_after("_new_run", new_run)
    trained, kept = stopped_after("step", step), stopped_after("_new_run", new_run)
    assert made == ["_new_run", "step", "_new_run"] and trained["live.svm.beta"].any()
    np.testing.assert_equal(kept, trained)
    assert model.fit(X, y).objective_ == pytest.approx(objective, rel=model.tol)
