"""A fit that is stopped before it has centres leaves a model, and resumes where it was."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from oocmkl import load
from oocmkl.kernels import RBF
from oocmkl.training.centers.search import CenterSearch
from tests.plain import MKLClassifier

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 6))
Y = np.digitize(X[:, 0] + np.sin(2 * X[:, 1]), [-0.7, 0.7])
BANK = [RBF(gamma=gamma, features=[j]) for j in range(6) for gamma in np.geomspace(0.1, 10, 6)]
SEARCHES = {
    "product": {"combine": "product"},
    "screening": {"kernels": BANK},
    "thinning": {"kernels": BANK[::6], "max_kernels": 2},
}


def classifier(search, **more):
    return MKLClassifier(n_centers=64, n_jobs=1, random_state=0, **SEARCHES[search], **more)


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps of searches. Time runs out at each multiple of `steps["stop"]`."""
    step, count = CenterSearch.step, {"taken": 0, "stop": np.inf}

    def counted(search):
        step(search)
        count["taken"] += 1
        if count["taken"] % count["stop"] == 0:
            search.context.deadline = 0

    monkeypatch.setattr(CenterSearch, "step", counted)
    return count


@pytest.mark.filterwarnings("ignore:Training stopped early")
@pytest.mark.parametrize("search", SEARCHES)
def test_many_stops_repeat_no_step(search, steps, tmp_path):
    whole = classifier(search).fit(X, Y)
    needed, model = steps["taken"], classifier(search, workdir=tmp_path)
    steps.update(taken=0, stop=needed // 5 + 1)
    scores = []
    while model.fit(X, Y).stop_reason_ == "max_time" and len(scores) < 10:
        assert np.array_equal(load(tmp_path).decision_function(X), model.decision_function(X))
        scores.append(model.score(X, Y))
    assert len(scores) >= 4 and scores[-1] > 0.7
    assert steps["taken"] == pytest.approx(needed, rel=0.1)
    assert model.stop_reason_ == "converged"
    assert model.objective_ == pytest.approx(whole.objective_, rel=0.01)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("rows", [X, csr_array(X)], ids=["dense", "sparse"])
def test_no_time_gives_a_constant_and_takes_no_step(search, rows, steps, tmp_path):
    with pytest.warns(UserWarning, match="max_time"):
        model = classifier(search, max_time=0, workdir=tmp_path).fit(rows, Y)
    assert steps["taken"] == 0
    assert (model.predict(rows) == np.bincount(Y).argmax()).all()
    assert model.set_params(max_time=None).fit(rows, Y).stop_reason_ == "converged"
