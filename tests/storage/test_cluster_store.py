import os

import numpy as np
import psutil
import pytest
from scipy.spatial.distance import cdist

from oocmkl.runtime.cluster import active_client, task_memory
from oocmkl.storage.blocks.store import BlockStore, stored_share
from oocmkl.storage.rows.store import MemoryRows
from tests.clusters import distributed, two_workers

LIMIT = 600 * 2**20
X = np.random.default_rng(0).normal(size=(400, 4))
GAMMAS = np.linspace(0.1, 1, 20)


@pytest.fixture(scope="module")
def client():
    with two_workers(LIMIT) as cluster, distributed.Client(cluster) as client:
        yield client


def open_store(folder, block, check=lambda: None):
    options = {"memory": 2**33, "threads": 2, "disk": None, "check": check}
    return BlockStore.open(folder, "rbf", None, MemoryRows(X), 20, np.float32, block, **options)


def filled(folder):
    return stored_share(folder, "rbf", MemoryRows(X))


def test_workers_fill_the_store_though_one_is_killed(client, tmp_path):
    log, gammas = tmp_path / "log", GAMMAS
    log.mkdir()

    def block(A, B):
        (log / f"{os.getpid()}-{psutil.Process().memory_info().rss}").touch()
        if A[0, 0] != B[0, 0]:
            try:
                (log.parent / "killed").touch(exist_ok=False)
                psutil.Process().kill()
            except FileExistsError:
                pass
        return np.exp(-np.multiply.outer(gammas, ((A[:, None] - B) ** 2).sum(2)))

    every = np.arange(len(X))
    with open_store(tmp_path / "stores", block) as store:
        store.fill()
        assert filled(tmp_path / "stores") == 1
        result = store.read(every, every)
    wanted = [np.exp(-gamma * cdist(X, X, "sqeuclidean")) for gamma in GAMMAS]
    np.testing.assert_allclose(result, wanted, atol=1e-6)
    pids, sizes = np.array([path.name.split("-") for path in log.iterdir()], np.int64).T
    assert (tmp_path / "killed").exists()
    assert os.getpid() not in pids and len(set(pids)) >= 2
    assert sizes.max() < LIMIT


def test_an_error_on_a_worker_and_a_stop_reach_the_caller(client, tmp_path):
    def block(A, B):
        raise FloatingPointError("overflow in a kernel")

    with open_store(tmp_path / "a", block) as store, pytest.raises(FloatingPointError):
        store.fill()

    def check():
        if list(tmp_path.glob("b/**/c/0/*/[0-9]*")):
            raise KeyboardInterrupt

    with open_store(tmp_path / "b", lambda A, B: np.ones((20, len(A), len(B))), check) as store:
        with pytest.raises(KeyboardInterrupt):
            store.fill()
        assert 0 < filled(tmp_path / "b") < 1


def test_a_task_keeps_to_its_workers_limit(client):
    assert active_client() is client
    assert client.submit(lambda: active_client() is None).result()
    assert 0 < client.submit(task_memory, 2**33, 2**20).result() < LIMIT / 2
    with pytest.raises(ValueError, match="memory_limit"):
        client.submit(task_memory, 2**33, LIMIT).result()
