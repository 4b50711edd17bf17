import errno
import tracemalloc

import numpy as np
import pytest

from oocmkl.storage import files
from oocmkl.storage.spill import Spill


def test_arrays_go_to_disk_when_memory_is_used_up_and_come_back_when_it_is_freed(tmp_path):
    spill = Spill(1_000_000, lambda: tmp_path)
    tracemalloc.start()
    first, second = spill.zeros(100_000, float), spill.zeros((1000, 100), float)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first.nbytes <= peak < 1_000_000
    assert type(second) is np.ndarray and not second.any()
    second[-1] += 2
    assert second.sum() == 200
    del first
    assert spill.zeros(100_000, float).flags.owndata


def test_space_is_reserved_without_fallocate(tmp_path, monkeypatch):
    monkeypatch.delattr("os.posix_fallocate", raising=False)
    assert not Spill(0, lambda: tmp_path).zeros(1_500_001, np.uint8).any()


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(file, size):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "reserve", full)
    with pytest.raises(OSError, match=r"8 KiB.*No space.*more memory"):
        Spill(0, lambda: tmp_path).zeros(1024, float)
    assert not list(tmp_path.iterdir())
