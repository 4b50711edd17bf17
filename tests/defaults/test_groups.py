"""Inner splits keep groups, times and consecutive rows apart from what they validate."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, cross_validate

from oocmkl import MKLClassifier, MKLRegressor, fit_path, load
from oocmkl.auto import method
from oocmkl.kernels import RBF
from oocmkl.model_selection import folds, study
from oocmkl.model_selection.samples import Labelled
from oocmkl.training.binned.rows import NUMBER, TRAILER
from oocmkl.training.binned.splits import FOLDS, Splitter
from oocmkl.training.prepare.grouping import Times, with_groups

NARROW = {"kernels": [RBF(2.0)], "C": "auto", "n_jobs": 1, "normalize": "variance"}


def visits(n_patients=23, shuffled=True):
    """Four nearly equal rows for each patient, whose target is pure noise."""
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(n_patients), 4)
    groups = random.permutation(groups) if shuffled else groups
    X = random.normal(size=(n_patients, 4))[groups] + 0.01 * random.normal(size=(len(groups), 4))
    return X, random.normal(size=n_patients)[groups], groups


def best_score(model):
    return model.cv_results_["mean_test_score"].max()


def test_groups_keep_a_search_honest(tmp_path):
    X, y, groups = visits()
    model = MKLRegressor(**NARROW).fit(X, y, groups=groups)
    assert best_score(model) < 0.1
    model.save(tmp_path / "m.mkl")
    for copy in load(tmp_path / "m.mkl"), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="none can be held out"):
        fit_path(MKLRegressor(**NARROW), X, y, groups=0 * groups)


def test_a_file_in_its_natural_order_needs_no_groups():
    X, y, _ = visits(53, shuffled=False)
    assert best_score(MKLRegressor(**NARROW).fit(X, y)) < 0.1


def test_groups_keep_probabilities_modest():
    X, y, groups = visits(40)
    model = MKLClassifier([RBF(2.0)], C=10, probability=True, n_jobs=1)
    new = np.random.default_rng(1).normal(size=(200, 4))
    leaky, honest = (
        abs(model.fit(X, y > 0, groups=each).predict_proba(new) - 0.5).mean()
        for each in (None, groups)
    )
    assert honest < 0.6 * leaky


def test_groups_are_joined_by_row_names_and_routed(monkeypatch):
    (X, y, groups), seen = visits(), []

    def watched(inputs, X, groups):
        seen.append(with_groups(inputs, X, groups).groups)
        return inputs

    monkeypatch.setattr(method, "with_groups", watched)
    model, names = MKLRegressor([RBF(2.0)]), [f"row {k}" for k in range(len(y))]
    model.fit(pd.DataFrame(X, names), y, groups=pd.Series(groups, names)[::-1])
    assert_array_equal(seen.pop(), groups)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(groups=True)
        cross_validate(model, X, y, cv=GroupKFold(2), params={"groups": groups})
    assert_array_equal(np.sort(np.concatenate(seen)), np.sort(groups))


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ([1, 2], "each of the 92 rows"),
        ([1.0] * 91 + [np.nan], "missing in row 91"),
        (pd.array(["a"] * 91 + [None], "string"), "missing in row 91"),
        ([7] * 92, "none can be held out"),
    ],
)
def test_bad_groups_are_refused(groups, words):
    with pytest.raises(ValueError, match=words):
        MKLRegressor(**NARROW).fit(*visits()[:2], groups=groups)


def test_a_job_resumes_with_its_own_groups_only(tmp_path):
    X, y, groups = visits(10)
    model = MKLClassifier([RBF(2.0)], probability=True, n_jobs=1, workdir=tmp_path)
    first = model.fit(X, y > 0, groups=groups).predict_proba(X)
    assert_allclose(model.fit(X, y > 0, groups=groups).predict_proba(X), first, atol=1e-6)
    for other in None, groups // 2:
        with pytest.raises(ValueError, match="the groups"):
            model.fit(X, y > 0, groups=other)


def test_each_fold_chooses_its_kernels_once(monkeypatch):
    X, y, _ = visits(10)
    seen, choose = [], study.choose

    def watched(inputs, *arguments):
        seen.append(int(np.count_nonzero(np.broadcast_to(inputs.rows.weights, len(y)))))
        return choose(inputs, *arguments)

    monkeypatch.setattr(study, "choose", watched)
    MKLClassifier("auto", C="auto", probability=True, n_jobs=1).fit(X, y > 0)
    assert (len(seen), seen[0], sum(seen[1:])) == (6, len(y), 4 * len(y))


def parts(data, classify):
    inner = folds.inner_folds(data, classify, 0)
    return [(fold.training(data).usable, fold.held) for fold in inner]


def test_every_fold_by_group_trains_on_every_class():
    groups = np.repeat(np.arange(12), 3)
    y = np.array([0, 1, 1] * 9 + [2] * 6 + [3] * 3)
    for trained, held in parts(Labelled(None, y, None, groups=groups), True):
        assert not set(groups[trained]) & set(groups[held])
        assert set(y[trained]) == {0, 1, 2, 3}


def test_folds_by_time_train_on_a_past_with_every_class():
    times = np.random.default_rng(0).permutation(200) // 4
    y = np.where(times == 30, 2, times % 2)
    inner = parts(Labelled(None, y, None, groups=Times(times)), True)
    assert len(inner) == 5
    for trained, held in inner:
        assert 30 <= times[trained].max() == times[held].min() - 1


@pytest.mark.parametrize("classify", [True, False])
def test_stretches_serve_sorted_files(classify):
    y = np.arange(300) // 100 if classify else np.arange(300.0)
    inner = parts(Labelled(None, y, None), classify)
    assert_array_equal(np.sort(np.concatenate([held for _, held in inner])), np.arange(300))
    for _, held in inner:
        assert np.bincount(held // 100).tolist() == [20, 20, 20]
        assert (np.diff(held) > 1).sum() == 2


def test_the_binned_search_holds_out_whole_groups():
    random = np.random.default_rng(0)
    groups, records = random.integers(50, size=600), np.zeros((600, 1 + TRAILER), np.uint32)
    records[:, NUMBER] = random.permutation(600)
    splitter = Splitter(records, False, 0, groups)
    assert not splitter.is_ordered
    for fold in range(FOLDS):
        fitted, held = (set(groups[records[rows, NUMBER]]) for rows in splitter.parts(fold))
        assert len(held) == 10
        assert not fitted & held
