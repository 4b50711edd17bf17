"""A Dask cluster on this machine alone."""

import pytest

distributed = pytest.importorskip("distributed")


def two_workers(memory_limit):
    return distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=memory_limit,
    )
