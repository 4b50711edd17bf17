import threading

from oocmkl.runtime import workers
from oocmkl.runtime.workers import Workers


def test_an_idle_pool_takes_no_core_from_another(monkeypatch):
    monkeypatch.setattr(workers.os, "cpu_count", lambda: 2)
    both_running = threading.Barrier(2, timeout=5)
    with Workers(2), Workers(2) as inner:
        assert sorted(inner.map(lambda _: both_running.wait(), range(2))) == [0, 1]
