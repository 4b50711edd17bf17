"""What kernels=None chooses for a small input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning

from oocmkl import MKLClassifier, MKLRegressor, load

CHOSEN = ["smooth", "rough", "additive"]


def friedman(n):
    return make_friedman1(n, 10, noise=1.0, random_state=0)


def is_chosen(model):
    return [kernel.name for kernel in model.kernels_[:3]] == CHOSEN


def test_it_beats_the_plain_bank_and_is_stored(tmp_path):
    X, y = friedman(700)
    model = MKLRegressor().fit(X[:200], y[:200])
    plain = MKLRegressor(normalize="variance").fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > max(plain.score(X[200:], y[200:]) + 0.1, 0.88)
    model.save(tmp_path / "model.mkl")
    refitted = load(tmp_path / "model.mkl").fit(X[:200], y[:200])
    for same in load(tmp_path / "model.mkl"), pickle.loads(pickle.dumps(model)), refitted:
        np.testing.assert_allclose(same.predict(X), model.predict(X), atol=1e-3)


def test_the_cost_falls_with_the_noise_unless_it_is_given():
    X, y = friedman(150)
    noisy = y + np.random.default_rng(0).normal(0, 10, len(y))
    clean_cost, noisy_cost = (MKLRegressor().fit(X, t).C_ / t.std() for t in (y, noisy))
    assert clean_cost > 3 * noisy_cost
    assert MKLRegressor(C=0.7).fit(X, y).C_ == 0.7


@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({"combine": "product"}, lambda X, y: (X, y)),
        ({"init": [1, 1, 1, 1]}, lambda X, y: (X, y)),
        ({}, lambda X, y: (sparse.csr_array(X), y)),
        ({}, lambda X, y: (X[:30], y[:30])),
        ({}, lambda X, y: (np.tile(X, 30), y)),
        ({}, lambda X, y: (X, np.column_stack([y, -y]))),
        ({}, lambda X, y: ({"a": X[:, :5], "b": X[:, 5:]}, y)),
    ],
)
def test_where_it_cannot_serve_the_bank_stays(options, form):
    assert not is_chosen(MKLRegressor(**options).fit(*form(*friedman(60))))


def test_a_warm_start_keeps_the_kernels_and_a_job_resumes(tmp_path):
    X, y = friedman(150)
    model = MKLRegressor(warm_start=True).fit(X[:100], y[:100])
    kernels, cost = model.kernels_, model.C_
    assert (model.fit(X, y).kernels_, model.C_) == (kernels, cost)
    job = MKLRegressor(workdir=tmp_path, random_state=None, max_time=0)
    with pytest.warns(ConvergenceWarning):
        kernels = job.fit(X, y).kernels_
    assert job.set_params(max_time=None).fit(X, y).kernels_ == kernels


@pytest.mark.parametrize("scale", ["auto", None])
def test_whole_number_codes_keep_their_signal(scale):
    random = np.random.default_rng(0)
    site, X = random.integers(30, size=600), random.normal(size=(600, 3))
    y = random.normal(size=30)[site] + 0.3 * random.normal(size=600)
    X[:, 0] = random.choice(100_000, 30, replace=False)[site]
    assert MKLRegressor(scale=scale).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.8


@pytest.mark.parametrize("form", [lambda X: X, lambda X: {"all": X}])
def test_a_date_serves_rows_in_its_range_and_does_not_harm_later_ones(form):
    random = np.random.default_rng(0)
    day = np.append(random.uniform(0, 365, 450), random.uniform(500, 700, 150))
    X = pd.DataFrame({"x": random.normal(size=600)})
    y = X.x.to_numpy() + np.sin(day / 40) * (day < 365) + 0.2 * random.normal(size=600)
    dated = X.assign(when=pd.Timestamp("2021") + pd.to_timedelta(day.round(), "D"))

    def scores(X):
        model = MKLRegressor().fit(form(X[:300]), y[:300])
        return np.array([model.score(form(X[s]), y[s]) for s in (np.s_[300:450], np.s_[450:])])

    inside, later = scores(dated) - scores(X)
    assert inside > 0.2
    assert later > -0.03


def test_balanced_weights_find_the_rare_class():
    random = np.random.default_rng(0)
    y = random.random(2400) < 0.06
    X = random.normal(size=(2400, 10)) + np.outer(y, [1.5, 1.5] + [0] * 8)
    found = MKLClassifier(class_weight="balanced").fit(X[:400], y[:400]).predict(X[400:])
    assert found[y[400:]].mean() > 0.6
    assert found[~y[400:]].mean() < 0.25


def test_repeated_rows_of_a_group_do_not_make_the_kernels_narrow():
    random = np.random.default_rng(0)
    groups, Z = np.repeat(np.arange(60), 5), random.normal(size=(560, 3))
    y, X = Z[:, 0] + random.normal(size=560), Z[groups] + 0.03 * random.normal(size=(300, 3))
    assert MKLRegressor().fit(X, y[groups], groups=groups).score(Z[60:], y[60:]) > 0.3
