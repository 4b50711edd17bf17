import errno
import json
import pickle
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from oocmkl.storage.rows import flat
from oocmkl.storage.rows.manifest import Manifest
from oocmkl.storage.rows.store import DamagedStore, MemoryRows, RowStore, RowWriter

X = np.random.default_rng(0).integers(0, 3, (200, 9)).astype(np.float32)
X[0] = 1
Y = np.arange(200)
both_forms = pytest.mark.parametrize("sparse", [False, True])


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(flat, "SEGMENT_BYTES", 16)
    monkeypatch.setattr(flat, "ZARR_CHUNK_BYTES", 1000)


def dense(block):
    return block.toarray() if sp.issparse(block) else block


def write(path, sparse):
    writer = RowWriter(path, 9, np.float32, sparse)
    writer.append(X, y=Y)
    return writer.finish({"note": "é", "count": np.int64(3)})


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.booleans(),
    st.lists(st.integers(0, 200), max_size=4),
    st.lists(st.integers(-200, 199), max_size=30),
    st.sampled_from([7, 100, 1 << 20]),
)
def test_take_and_read_agree_with_numpy(sparse, cuts, index, segment):
    index = np.array(index, np.int32)
    with tempfile.TemporaryDirectory() as path, pytest.MonkeyPatch.context() as patch:
        patch.setattr(flat, "SEGMENT_BYTES", segment)
        writer = RowWriter(path, 9, np.float32, sparse)
        for part in np.split(Y, sorted(cuts)):
            writer.append(X[part], y=part)
        store = pickle.loads(pickle.dumps(writer.finish({})))
        np.testing.assert_array_equal(store.column("y"), Y)
        for rows in store, MemoryRows(sp.coo_array(X) if sparse else np.asfortranarray(X)):
            taken = rows.take(index)
            assert taken.has_canonical_format if sparse else taken.flags.c_contiguous
            assert (rows.sparse, rows.dtype, rows.shape) == (sparse, np.float32, X.shape)
            np.testing.assert_array_equal(dense(taken), X[index])
            np.testing.assert_array_equal(dense(rows.read(150, 999)), X[150:])
            with pytest.raises(IndexError):
                rows.take(np.array([200]))


@both_forms
def test_plain_zarr_reads_the_store(tmp_path, sparse, small_segments):
    assert write(tmp_path, sparse).attributes == {"note": "é", "count": 3}
    group = zarr.open(tmp_path, mode="r")
    if sparse:
        found = sp.csr_array(tuple(group[name][:] for name in ("data", "indices", "indptr")))
    else:
        found = group["X"][:]
        np.testing.assert_array_equal(group["X"][77], X[77])
    np.testing.assert_array_equal(dense(found), X)
    np.testing.assert_array_equal(group["columns/y"][:], Y)


def test_a_sparse_store_grows_and_may_be_empty(tmp_path):
    writer = RowWriter(tmp_path / "wide", None, np.float32, True)
    writer.append(sp.csr_array(([5.0], [2**33], [0, 1]), shape=(1, 2**33 + 1)))
    writer.append(sp.csr_array((2, 3)))
    with pytest.raises(ValueError, match="not 10"):
        writer.finish({}, 10)
    store = writer.finish({}, 2**34)
    assert store.shape == (3, 2**34)
    assert store.take(np.array([1, 0])).indices.tolist() == [2**33]
    assert RowWriter(tmp_path / "none", 4, np.float32, True).finish({}).read(0, 9).shape == (0, 4)
    assert zarr.open(tmp_path / "none", mode="r")["data"][:].size == 0


def test_opening_a_sparse_store_copies_nothing(tmp_path):
    writer = RowWriter(tmp_path, 10, np.float32, True)
    writer.append(np.ones((50_000, 10)))
    writer.finish({})
    tracemalloc.start()
    assert RowStore(tmp_path).take(np.array([5, 49_999])).nnz == 20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000  # the smallest array is 400 kB


@pytest.mark.skipif(sys.platform != "linux", reason="needs files with holes")
def test_a_terabyte_is_one_file_with_64_bit_offsets(tmp_path):
    n_rows, segment = 2**35, np.zeros(flat.SEGMENT_BYTES, np.uint8)
    zeros = flat.append(tmp_path / "zeros", flat.ArrayInfo("uint8", [0]), segment).checksums
    layout = flat.ArrayInfo("float32", [n_rows, 8], zeros * (2**40 // flat.SEGMENT_BYTES))
    file = layout.file(tmp_path / "X")
    file.parent.mkdir(parents=True)
    file.touch()
    try:
        layout = flat.append(tmp_path / "X", layout, X[:2, :8])  # after a terabyte of holes
        Manifest(n_rows + 2, 8, False, {"X": layout}).write(tmp_path / "zarr.json")
        taken = RowStore(tmp_path).take(np.array([2**34, n_rows + 1]))
    finally:
        file.unlink()
    np.testing.assert_array_equal(taken, [np.zeros(8), X[1, :8]])


@pytest.mark.parametrize("name", ["X/c/0/0", "data/c/0", "indices/c/0", "indptr/c/0"])
@pytest.mark.parametrize("fault", ["altered", "truncated", "missing"])
def test_damage_is_detected(tmp_path, name, fault, small_segments):
    write(tmp_path, sparse=name != "X/c/0/0")
    file = tmp_path / name
    content = bytearray(file.read_bytes())
    content[19] ^= 1  # in a segment inside row 0
    file.write_bytes(content[:50] if fault == "truncated" else content)
    if fault == "missing":
        file.unlink()
    for use in lambda rows: rows.take(np.array([0])), lambda rows: rows.read(0, 1):
        with pytest.raises(DamagedStore, match=fault):
            use(RowStore(tmp_path))


def test_altered_columns_and_metadata_and_newer_versions_are_refused(tmp_path):
    store = write(tmp_path, sparse=False)
    with pytest.raises(ValueError, match=r"no column 'w'.*\['y'\]"):
        store.column("w")
    (tmp_path / "columns/y/c/0").write_bytes(bytes(2000))
    with pytest.raises(DamagedStore):
        store.column("y")
    file = tmp_path / "zarr.json"
    metadata = json.loads(file.read_text())
    metadata["attributes"]["store"]["n_rows"] = 100
    file.write_text(json.dumps(metadata))
    with pytest.raises(DamagedStore, match="altered"):
        RowStore(tmp_path)
    metadata["attributes"]["version"] = 2
    file.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        RowStore(tmp_path)


@both_forms
def test_a_writer_resumes_from_its_commit(tmp_path, sparse, small_segments):
    writer = RowWriter(tmp_path, 9, np.float32, sparse)
    writer.append(X[:31], y=Y[:31])
    writer.commit({"line": 31})
    writer.append(np.ones((500, 9)), y=np.arange(500))
    assert not RowStore.is_complete(tmp_path)
    with pytest.raises(ValueError, match="unfinished store of 9"):
        RowWriter(tmp_path, 8, np.float32, sparse)
    writer = RowWriter(tmp_path, 9, np.float32, sparse)
    assert (writer.n_rows, writer.progress) == (31, {"line": 31})
    writer.append(X[31:], y=Y[31:])
    np.testing.assert_array_equal(dense(writer.finish({}).read(0, 999)), X)
    np.testing.assert_array_equal(zarr.open(tmp_path, mode="r")["columns/y"][:], Y)


@pytest.mark.parametrize("name", ["X/c/0/0", "unfinished.json"])
def test_a_writer_starts_over_when_its_commit_is_lost(tmp_path, name):
    writer = RowWriter(tmp_path, 9, np.float32, False)
    writer.append(X)
    writer.commit({})
    (tmp_path / name).write_bytes(b"{")
    writer = RowWriter(tmp_path, 9, np.float32, False)
    assert (writer.n_rows, writer.progress) == (0, None)


def test_a_failed_append_adds_nothing(tmp_path, monkeypatch):
    writer, append = RowWriter(tmp_path, 9, np.float32, False), flat.append
    writer.append(X[:5], y=Y[:5])

    def full_at_the_column(folder, layout, rows):
        if rows.ndim == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return append(folder, layout, rows)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(flat, "append", full_at_the_column)
        writer.append(-X, y=Y)
    for block, columns in (X[:, :3], {"y": Y}), (X, {}), (X, {"y": Y[:3]}), (X, {"y": Y / 2}):
        with pytest.raises(ValueError, match=r"features|olumn"):
            writer.append(block, **columns)
    writer.append(X[5:], y=Y[5:])
    np.testing.assert_array_equal(writer.finish({}).read(0, 999), X)


def test_other_files_are_never_overwritten(tmp_path):
    (tmp_path / "data").write_text("mine")
    with pytest.raises(FileExistsError, match="'data'"):
        RowWriter(tmp_path, 9, np.float32, True)
    (tmp_path / "data").rename(tmp_path / "notes")
    write(tmp_path, sparse=True)
    with pytest.raises(FileExistsError):
        write(tmp_path, sparse=True)
    RowStore.remove(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


ENDLESS_WRITER = """
import sys, numpy as np
from oocmkl.storage.rows.store import RowWriter
writer = RowWriter(sys.argv[1], 3, np.float64, True)
while True:
    rows = writer.n_rows + np.arange(1.0, 101.0)
    writer.append(np.outer(rows, [1, 0, 2]), y=rows)
    writer.commit({"rows": writer.n_rows})
    print(flush=True)
"""


def test_a_killed_writer_resumes(tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.02, 4):
        command = [sys.executable, "-c", ENDLESS_WRITER, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            assert child.stdout.readline()
            time.sleep(delay)
            child.kill()
    writer = RowWriter(tmp_path, 3, np.float64, True)
    rows = np.arange(1, writer.progress["rows"] + 1)
    store = writer.finish({})
    assert len(rows) >= 400
    np.testing.assert_array_equal(store.read(0, 10**9).toarray(), np.outer(rows, [1, 0, 2]))
    np.testing.assert_array_equal(store.column("y"), rows)
