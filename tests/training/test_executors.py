"""Sums over blocks come out in the blocks' order, whoever finishes first."""

import operator
import time

import pytest

from oocmkl.runtime.executor import ClusterExecutor
from oocmkl.runtime.workers import Workers
from tests.clusters import distributed


@pytest.fixture(params=["threads", "dask"])
def executor(request):
    if request.param == "threads":
        with Workers(2) as workers:
            yield workers
        return
    inside = {"processes": False, "n_workers": 1, "threads_per_worker": 2}
    with distributed.Client(**inside, dashboard_address=None) as client:
        yield ClusterExecutor(client, lambda: None)


def test_results_are_added_in_order_and_errors_arrive(executor):
    def listed(block):
        time.sleep(0.1 * (block == 0))  # The others overtake it.
        return ["abcdefghij"[block]]

    assert "".join(executor.map_reduce(listed, range(10), operator.iadd)) == "abcdefghij"
    with pytest.raises(IndexError):
        executor.map_reduce(listed, range(12), operator.iadd)
