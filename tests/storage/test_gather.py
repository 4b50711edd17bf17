import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from oocmkl.storage.arrays.sources import as_source, batches
from oocmkl.storage.rows import gather
from oocmkl.storage.rows.store import MemoryRows, RowStore


def run(X, order, memory, folder, check=lambda: None, batch=1000):
    source = as_source(X)
    blocks = (block for _, block in batches(source, batch))
    row_bytes = source.row_bytes if source.sparse else 4 * X.shape[1]
    return gather.gather_rows(
        blocks, order, X.shape[1], np.float32, source.sparse, row_bytes, memory, folder, check
    )


def no_folder():
    raise AssertionError("these rows fit in memory")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.booleans(),
    st.sampled_from([0, 1, 60, 150]),
    st.sampled_from([1500, 6000, 10**6]),
    st.booleans(),
    st.sampled_from([3, 256]),
)
def test_the_result_equals_fancy_indexing(sparse, n_wanted, memory, keep_order, fan_in):
    rng = np.random.default_rng(n_wanted)
    X = rng.integers(0, 2, (150, 12)) * rng.integers(0, 9, (150, 1))
    order = rng.permutation(150)[:n_wanted]
    order = np.sort(order) if keep_order else order
    with tempfile.TemporaryDirectory() as path, pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "FAN_IN", fan_in)
        rows = run(sp.csr_array(X) if sparse else X, order, memory, lambda: Path(path))
        found = rows.read(0, 999)
        assert (rows.sparse, rows.dtype) == (sparse, np.float32)
        np.testing.assert_array_equal(found.toarray() if sparse else found, X[order])
        assert not Path(path, gather.SCRATCH).exists()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_rows_that_fit_touch_no_disk(form):
    assert isinstance(run(form(np.eye(9)), np.arange(9)[::-1], 10**5, no_folder), MemoryRows)


def skewed_sparse():
    lengths = np.where(np.arange(20_000) < 100, 5000, 20)
    indices = np.concatenate([np.arange(length) * 280 for length in lengths])
    indptr = np.append(0, np.cumsum(lengths))
    data = np.repeat(np.arange(1.0, 20_001), lengths)
    return sp.csr_array((data, indices, indptr), shape=(20_000, 1_400_000))


SHAPES = {
    "narrow": lambda: np.arange(1_200_000.0).reshape(-1, 2),
    "wide": lambda: np.arange(3_000_000.0).reshape(60, -1),
    "just fits": lambda: np.arange(800_000.0).reshape(-1, 100),
    "sparse": skewed_sparse,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_memory_stays_inside_the_budget(shape, tmp_path):
    X, memory = SHAPES[shape](), 4 << 20
    order = np.random.default_rng(0).permutation(X.shape[0])
    tracemalloc.start()
    rows = run(X, order, memory, lambda: tmp_path, batch=100_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= memory
    assert isinstance(rows, MemoryRows if shape == "just fits" else RowStore)
    assert (rows.read(0, len(order)) != X[order]).sum() == 0


def test_a_stopped_gathering_can_be_run_again(tmp_path):
    X, order = np.arange(2000.0).reshape(200, 10), np.random.default_rng(0).permutation(200)
    calls = []
    run(X, order, 6000, lambda: tmp_path, lambda: calls.append(None))
    for allowed in 1, len(calls) // 2, len(calls) - 1:
        with pytest.raises(IndexError):
            run(X, order, 6000, lambda: tmp_path, calls[:allowed].pop)
        assert not RowStore.is_complete(tmp_path) or allowed == 1
        np.testing.assert_array_equal(run(X, order, 6000, lambda: tmp_path).read(0, 200), X[order])


@pytest.mark.parametrize("order", [[0, 5], [1, 1]])
def test_rows_that_never_come_are_an_error(order):
    with pytest.raises(ValueError, match="Only 1 of 2"):
        run(np.eye(3), np.array(order), 10**5, no_folder)
