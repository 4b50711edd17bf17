"""A fit on binned kernels gives the same model with a Dask cluster as without."""

from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from oocmkl.runtime import cluster as limits
from oocmkl.training.binned import cluster, search
from oocmkl.training.binned.boosting import Booster
from oocmkl.training.binned.trainer import BinnedTrainer
from oocmkl.training.cluster import placement
from tests.clusters import distributed, two_workers
from tests.plain import MKLClassifier

ROWS = 2000


@pytest.fixture(scope="module")
def workers():
    with two_workers(2 << 30) as workers:
        yield workers


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    """Two trials on stretches and one on random rows, of three picks each."""
    monkeypatch.setattr(search, "MOST_IN_TRIAL", 3)
    monkeypatch.setattr(search, "ENOUGH_IF_ORDERED", 5)
    monkeypatch.setattr(cluster, "LEAST_ROWS", 0)
    monkeypatch.setattr(placement, "FEWEST_BLOCKS", 2)
    monkeypatch.setattr(placement, "BLOCKS_PER_THREAD", 1)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    hour, size = np.sort(random.random(ROWS)), random.normal(size=ROWS)
    shop = random.integers(9, size=ROWS)
    odds = 3 * np.sin(30 * hour) + 2 * size * (shop % 2)
    label = (random.logistic(size=ROWS) < odds).astype(int)
    return pd.DataFrame({"hour": hour, "size": size, "shop": [f"s{k}" for k in shop], "y": label})


def fitted(*data):
    return MKLClassifier("binned", random_state=0, n_jobs=1, memory="128MiB", tol=0.05).fit(*data)


def assert_alike(model, expected, X):
    assert model.kernels_ == expected.kernels_
    np.testing.assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("form", ["array", "parquet", "dask"])
def test_the_workers_code_the_rows_and_score_the_candidates(
    workers, table, form, tmp_path, monkeypatch
):
    X, y = table.drop(columns="y"), table["y"]
    if form == "array":
        X = X[["hour", "size"]].to_numpy()
    data, expected = (X, y), fitted(X, y)
    if form == "parquet":
        table.to_parquet(tmp_path / "table.parquet", row_group_size=ROWS // 2)
        data = (tmp_path / "table.parquet",)
    elif form == "dask":
        frame = dd.from_pandas(table, npartitions=2)
        data = frame.drop(columns="y"), frame["y"]
    code_rows, kinds = BinnedTrainer._code_rows, []

    def noting(trainer, specs):
        kinds.append(type(trainer.survey.shards).__name__)
        return code_rows(trainer, specs)

    monkeypatch.setattr(BinnedTrainer, "_code_rows", noting)
    monkeypatch.setattr(Booster, "scored", lambda *_: pytest.fail("The caller scored one."))
    with distributed.Client(workers):
        model = fitted(*data)
    assert kinds == ["ClusterShards"]
    assert_alike(model, expected, X)


def forget_values():
    from oocmkl.runtime import shared

    shared._values.clear()


def test_new_workers_catch_up_and_small_ones_leave_the_work_to_the_caller(
    workers, table, monkeypatch
):
    X, y = table.drop(columns="y"), table["y"]
    expected, scored, refused = fitted(X, y), cluster.ClusterScorer.scored, []

    def disturbed(scorer, candidates, fold, picks):
        scorer.client.run(forget_values)
        if len(picks) == 1:
            scorer = replace(scorer, fits=partial(limits.has_room, 1 << 30, 0))
        results = scored(scorer, candidates, fold, picks)
        refused.append(None in results)
        return results

    monkeypatch.setattr(cluster.ClusterScorer, "scored", disturbed)
    with distributed.Client(workers):
        model = fitted(X, y)
    assert set(refused) == {True, False}
    assert_alike(model, expected, X)


def test_a_sample_too_large_for_the_workers_is_not_sent(workers, table, monkeypatch, caplog):
    monkeypatch.setattr(cluster, "BUILDING_BYTES", 1 << 20)
    monkeypatch.setattr(cluster, "Shared", lambda *_: pytest.fail("The sample was sent."))
    with distributed.Client(workers):
        fitted(table.drop(columns="y"), table["y"])
    assert "does not fit" in caplog.text
