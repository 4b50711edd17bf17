"""One test for each undocumented part of Dask that the library relies on."""

import dask.array as da
import numpy as np
import pytest

from oocmkl.runtime import dask_internals
from oocmkl.runtime.cluster import send
from tests.clusters import distributed, two_workers

LIMIT = 600 << 20


@pytest.fixture(scope="module")
def client():
    with two_workers(LIMIT) as cluster, distributed.Client(cluster) as client:
        yield client


def test_a_task_sees_its_workers_limits(client):
    assert dask_internals.worker_limits() is None
    assert client.submit(dask_internals.worker_limits).result() == (LIMIT, 1)


def test_a_task_can_be_freed_from_its_worker(client):
    worker = next(iter(client.nthreads()))
    distributed.wait(future := send(client, 1, [worker]))
    task = client.cluster.scheduler.tasks[future.key]
    assert task.worker_restrictions == {worker}
    dask_internals.allow_any_worker(client, [future])
    assert not task.worker_restrictions


def test_the_scheduler_knows_its_clients(client):
    assert dask_internals.is_connected(client.cluster.scheduler, client.id)
    assert not dask_internals.is_connected(client.cluster.scheduler, "another")


def test_the_empty_chunk_has_the_collections_type():
    chunk = dask_internals.empty_chunk(da.ones((4, 2), dtype=np.float32))
    assert isinstance(chunk, np.ndarray) and (chunk.size, chunk.dtype) == (0, np.float32)
