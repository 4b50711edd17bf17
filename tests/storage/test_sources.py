import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from oocmkl.storage.arrays import chunked
from oocmkl.storage.arrays.sources import as_source, batches
from oocmkl.storage.rows.store import RowWriter

X = np.random.default_rng(0).integers(0, 3, (41, 7)).astype(np.float32)


def joined(source, memory):
    starts, blocks = zip(*batches(source, memory), strict=True)
    assert list(starts) == np.cumsum([0, *(b.shape[0] for b in blocks[:-1])]).tolist()
    return np.concatenate([b.toarray() if source.sparse else b for b in blocks])


def npy(folder):
    np.save(folder / "x.npy", X)
    return folder / "x.npy"


def zarr_path(folder, **options):
    zarr.create_array(folder / "x.zarr", data=X, chunks=(10, 3), **options)
    return str(folder / "x.zarr")


def row_store(folder):
    writer = RowWriter(folder, 7, np.float32, True)
    writer.append(X)
    return writer.finish({}).path


FORMS = {
    "list": lambda _: X.tolist(),
    "fortran": lambda _: np.asfortranarray(X),
    "big-endian": lambda _: X.astype(">f8"),
    "object": lambda _: X.astype(object),
    "csr_matrix": lambda _: sp.csr_matrix(X),
    "csc": lambda _: sp.csc_array(X),
    "dok": lambda _: sp.dok_array(X),
    "dask": lambda _: da.from_array(X, chunks=((5, 0, 30, 6), (4, 3))),
    "source": lambda _: as_source(X),
    "npy": npy,
    "zarr": zarr_path,
    "zarr-2": lambda folder: zarr_path(folder, zarr_format=2),
    "row store": row_store,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form, tmp_path):
    source = as_source(FORMS[form](tmp_path))
    assert source.shape == X.shape
    assert source.read(0, 1).dtype.isnative
    for memory in 1, 700, 10**6:
        np.testing.assert_array_equal(joined(source, memory), X)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.ones(3), "Expected 2D array, got 1D array.*Reshape your data"),
        (sp.coo_array(np.ones(3)), "got 1D array"),
        (np.ones((2, 2, 2)), "Found array with dim 3"),
        (np.ones((2, 2), complex), "Complex data not supported"),
        (np.ones((0, 3)), r"0 sample\(s\) \(shape=\(0, 3\)\) while a minimum of 1"),
        (np.ones((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1"),
        ([["a"]], "not numbers"),
        (np.ma.masked_equal(X, 1), "masked"),
        (da.ones((4, 2))[da.ones(4) > 0], "compute_chunk_sizes"),
    ],
)
def test_bad_input_is_named(bad, message):
    with pytest.raises(ValueError, match=message):
        as_source(bad)


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        as_source(tmp_path / "absent.npy")
    with pytest.raises(ValueError, match="not a Zarr array"):
        as_source(tmp_path)
    cut = npy(tmp_path)
    cut.write_bytes(cut.read_bytes()[:-8])
    np.save(tmp_path / "objects.npy", X.astype(object))
    for path in cut, tmp_path / "objects.npy":
        with pytest.raises(ValueError, match=r"not a complete \.npy"):
            as_source(path)


def test_messy_csr_is_read_canonical_and_left_alone():
    matrix = sp.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    block = as_source(matrix).read(0, 1)
    assert (block.indices.tolist(), block.data.tolist()) == ([0, 2], [2, 5])
    assert matrix.indices.tolist() == [2, 0, 2]
    matrix.indices[0] = 9
    with pytest.raises(ValueError, match="< 3"):
        as_source(matrix).read(0, 1)


def test_a_wide_csr_matrix_is_never_copied_whole():
    n, entries = 10_000, 200_000
    indices = np.random.default_rng(0).integers(0, 1_400_000, entries)
    matrix = sp.csr_array((np.ones(entries), indices, np.arange(n + 1) * 20), (n, 1_400_000))
    tracemalloc.start()
    total = sum(block.sum() for _, block in batches(as_source(matrix), 100_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == entries
    assert peak < 400_000  # the matrix is 3.3 MB


class MeanOnly:
    """A sparse source that tells nothing but its mean row size."""

    def __init__(self, inner):
        self.shape, self.sparse, self.row_bytes = inner.shape, True, inner.row_bytes
        self.read = inner.read


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.sampled_from([0, 1, 2, 50]), min_size=1, max_size=40), st.integers(1, 3000))
def test_sparse_batches_fit_however_uneven_the_rows(lengths, memory):
    dense = (np.arange(50) < np.array(lengths)[:, None]).astype(np.float32)
    exact = as_source(sp.csr_array(dense))
    for source in exact, MeanOnly(exact):
        np.testing.assert_array_equal(joined(source, memory), dense)
        for _, block in batches(source, memory):
            assert block.shape[0] == 1 or 16 * block.nnz + 8 * block.shape[0] <= memory


@pytest.mark.parametrize(("chunks", "memory"), [((20, 7), 120), ((2, 3), 170), ((10, 2), 900)])
def test_a_pass_computes_each_chunk_once(chunks, memory, monkeypatch):
    monkeypatch.setattr(chunked, "DECODED_BYTES", 100)
    computed = []

    def note(block, block_id=None):
        computed.append(block_id)
        return block

    array = da.from_array(X, chunks=chunks).map_blocks(note, meta=X[:0, :0])
    np.testing.assert_array_equal(joined(as_source(array), memory), X)
    assert len(computed) == array.npartitions


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.tuples(st.integers(3, 50), st.integers(2, 8)),
    st.sampled_from([1, 300, 10**6]),
    st.lists(st.tuples(st.integers(0, 45), st.integers(0, 45)), max_size=4),
)
def test_chunked_reads_in_any_order(chunks, decoded_bytes, ranges):
    source = as_source(zarr.create_array({}, data=X, chunks=chunks))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunked, "DECODED_BYTES", decoded_bytes)
        for start, stop in ranges:
            np.testing.assert_array_equal(source.read(start, stop), X[start:stop])
