"""normalize="evidence": views of noise get no weight, and real ones keep theirs."""

import pickle

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from oocmkl import MKLClassifier, MKLRegressor, fit_path, load
from oocmkl.kernels import RBF, Linear, Precomputed
from oocmkl.training.prepare import evidence


def problem(n=150, seed=0):
    random = np.random.default_rng(seed)
    real = random.normal(size=(n, 3))
    views = {"real": real, "noise": random.normal(size=(n, 60)), "mixed": random.permutation(real)}
    return views, real[:, 0] + real[:, 1] + 0.3 * random.normal(size=n)


def share(model, *views):
    table = model.weight_table(by="view")
    return table["weight"][np.isin(table["name"], views)].sum() / table["weight"].sum()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"p": 1},
        {"p": np.inf},
        {"lam": 1.0},
        {"multi_class": "ovo"},
        {"n_centers": 60},
        {"init": np.arange(16) > 5},
        {"init": np.ones(16), "n_centers": 60},
    ],
)
def test_null_views_get_no_weight(options):
    views, y = problem()
    if "init" in options:
        options = options | {"init": options["init"].astype(float)}
    model = MKLClassifier(n_jobs=1, **options).fit(views, np.digitize(y, [-0.7, 0.7]))
    assert share(model, "noise", "mixed") == 0
    assert set(model.weight_table(by="view")["name"]) == set(views)
    new, truth = problem(seed=1)
    assert model.score(new, np.digitize(truth, [-0.7, 0.7])) > 0.7


def test_a_named_normalization_keeps_every_view():
    views, y = problem()
    model = MKLClassifier(normalize="variance", n_jobs=1).fit(views, y > 0)
    assert share(model, "noise", "mixed") > 0.2


def test_precomputed_kernels_are_judged_one_by_one():
    views, y = problem()
    matrices = [rbf_kernel(X) for X in views.values()]
    stacked = MKLClassifier("precomputed", n_jobs=1).fit(np.dstack(matrices), y > 0)
    listed = MKLClassifier([Precomputed(K, features=0) for K in matrices], n_jobs=1)
    listed.fit(np.arange(len(y))[:, None], y > 0)
    assert stacked.kernel_weights_.tolist() == listed.kernel_weights_.tolist() == [1, 0, 0]


def test_wild_and_several_targets():
    views, y = problem()
    targets = np.column_stack([y, 1000 * views["real"][:, 2]])
    targets[0, 0] = 99_999
    assert share(MKLRegressor(n_jobs=1).fit(views, targets), "noise", "mixed") == 0


def test_rows_of_no_weight_play_no_part():
    views, y = problem(300)
    weights = (np.arange(300) < 150).astype(float)
    y[150:] = 5 * views["mixed"][150:, 0]
    weighted = MKLRegressor(n_jobs=1).fit(views, y, sample_weight=weights)
    cut = MKLRegressor(n_jobs=1).fit({name: X[:150] for name, X in views.items()}, y[:150])
    assert share(weighted, "mixed") == 0
    np.testing.assert_allclose(weighted.kernel_weights_, cut.kernel_weights_, atol=0.01)


def test_many_weak_columns_survive():
    random, y = np.random.default_rng(0), np.arange(150) % 2
    wide = random.normal(size=(150, 1000)) + 0.08 * (2 * y[:, None] - 1)
    model = MKLClassifier(n_jobs=1).fit({"wide": wide, "noise": random.permutation(wide)}, y)
    assert share(model, "wide") == 1


def test_a_view_that_only_removes_a_batch_effect_survives():
    random, y = np.random.default_rng(0), np.arange(150) % 2
    batch = random.normal(size=(150, 1))
    assay = y[:, None] + batch + 0.1 * random.normal(size=(150, 2))
    model = MKLClassifier(n_jobs=1).fit({"assay": assay, "batch": batch}, y)
    assert share(model, "batch") > 0.2


def test_a_redundant_view_serves_rows_that_lack_the_other():
    views, y = problem()
    views["copy"] = views["real"] + 0.5 * np.random.default_rng(2).normal(size=(150, 3))
    views["real"][:15] = views["noise"][10:60] = np.nan
    model = MKLClassifier(missing_views="skip", n_jobs=1).fit(views, y > 0)
    assert share(model, "noise", "mixed") == 0 < share(model, "copy")


def test_a_weak_view_is_found_among_many_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 3))
    y = X[:, 0] + 0.05 * X[:, 1] + 0.4 * random.normal(size=6000)
    kernels = [RBF(0.3, features=j) for j in range(3)]
    weights = MKLRegressor(kernels, n_centers=30, n_jobs=1).fit(X, y).kernel_weights_
    assert weights[0] > weights[1] > weights[2] == 0


def test_with_no_evidence_the_scales_stay(caplog):
    views, _ = problem()
    kernels, y = [Linear(features=name) for name in views], np.arange(150) % 2
    plain = MKLClassifier(kernels, normalize="variance", n_jobs=1).fit(views, y)
    model = MKLClassifier(kernels, n_jobs=1).fit(views, y)
    np.testing.assert_array_equal(model.kernel_weights_, plain.kernel_weights_)
    assert "No view shows evidence" in caplog.text


def test_the_widths_of_a_large_bank_are_judged_in_runs():
    views, y = problem()
    kernels = [RBF(np.geomspace(0.003, 3, 100), features=name, name=name) for name in views]
    assert share(MKLClassifier(kernels, n_jobs=1).fit(views, y > 0), "real") == 1


def test_paths_and_warm_starts():
    views, y = problem()
    for model in fit_path(MKLClassifier(n_jobs=1), views, y > 0, C=[0.3, 3], p=[1, 2]):
        assert share(model, "real") == 1
    model = MKLClassifier(warm_start=True, n_jobs=1).fit(views, y > 0)
    other = views["mixed"][:, 0] + y > 0
    cold = MKLClassifier(n_jobs=1).fit(views, other)
    np.testing.assert_allclose(
        model.fit(views, other).kernel_weights_, cold.kernel_weights_, atol=0.05
    )


def test_a_stopped_job_and_a_stored_model_keep_their_scales(tmp_path, monkeypatch):
    views, y = problem()
    whole = MKLClassifier(n_jobs=1).fit(views, y > 0)
    model = MKLClassifier(workdir=tmp_path / "job", max_time=0, n_jobs=1)
    with pytest.warns(ConvergenceWarning):
        model.fit(views, y > 0)
    monkeypatch.delattr(evidence, "evidence_factors")
    model.set_params(max_time=None).fit(views, y > 0).save(tmp_path / "model")
    for copy in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(
            copy.decision_function(views), whole.decision_function(views), atol=0.01
        )


def test_views_that_only_matter_together_keep_their_joint_kernel():
    a, b = np.random.default_rng(0).normal(size=(2, 900, 2))
    y = a[:, 0] * b[:, 0] + 0.3 * a[:, 1] > 0
    model = MKLClassifier(n_jobs=1).fit({"a": a[:500], "b": b[:500]}, y[:500])
    assert model.score({"a": a[500:], "b": b[500:]}, y[500:]) > 0.88


def test_a_view_that_only_tells_the_groups_apart_gets_no_weight():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    real, noise = random.normal(size=(60, 1)), random.normal(size=(60, 10))
    y = (real[:, 0] + 0.7 * random.normal(size=60))[groups]
    views = {"real": real[groups], "noise": noise[groups] + 0.15 * random.normal(size=(360, 10))}
    table = MKLRegressor(n_jobs=1).fit(views, y, groups=groups).weight_table(by="view")
    assert dict(zip(table["name"], table["share"], strict=True))["noise"] < 0.05
