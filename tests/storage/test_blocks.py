import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from oocmkl.storage.blocks.grid import ChunkGrid
from oocmkl.storage.blocks.store import BlockStore, NoSpace, store_bytes, stored_share
from oocmkl.storage.blocks.tiles import TILE_ENTRIES, BaseKernels
from oocmkl.storage.rows.store import MemoryRows

X = np.random.default_rng(0).normal(size=(200, 5))
GAMMAS = np.array([0.1, 1.0])


class Gaussians:
    """A block function that records its work."""

    def __init__(self, gammas=GAMMAS):
        self.gammas, self.pairs, self.threads = gammas, [], []

    def __call__(self, A, B):
        self.pairs.append(A.shape[0] * B.shape[0])
        self.threads.append(sum(t.name.startswith("oocmkl-store") for t in threading.enumerate()))
        A, B = (part.toarray() if scipy.sparse.issparse(part) else part for part in (A, B))
        squares = (A * A).sum(1)[:, None] + (B * B).sum(1) - 2 * A @ B.T
        block = np.multiply.outer(-self.gammas, squares)
        return np.exp(block, out=block)


class Stop(Exception):
    pass


def reference(A, B, gammas=GAMMAS):
    return np.stack([np.exp(-gamma * cdist(A, B, "sqeuclidean")) for gamma in gammas])


def open_store(folder, data=X, block=None, key="rbf", **options):
    block = block or Gaussians()
    options = {"memory": 2**24, "threads": 2, "disk": None, "check": lambda: None} | options
    names = [f"rbf {gamma}" for gamma in block.gammas]
    return BlockStore.open(
        folder, key, names, MemoryRows(data), len(names), np.float64, block, **options
    )


def assert_right(store, data=X):
    every = np.arange(len(data))
    np.testing.assert_allclose(store.read(every, every), reference(data, data), atol=1e-12)


def build(folder, data=X, **options):
    with open_store(folder, data, **options) as store:
        store.fill()
        return store.path


def stores(folder):
    return sorted(folder.glob("*/kernels.zarr"))


def folder_size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def filled(folder):
    return stored_share(folder, "rbf", MemoryRows(X))


def test_zarr_reads_a_filled_store(tmp_path):
    with open_store(tmp_path) as store:
        store.fill()
        assert filled(tmp_path) == 1
    array = zarr.open(store.path, mode="r")
    np.testing.assert_allclose(array[...], reference(X, X), atol=1e-12)
    assert array.attrs["names"] == ["rbf 0.1", "rbf 1.0"]
    assert folder_size(store.path / "c") == store_bytes(200, 2, np.float64)
    assert folder_size(tmp_path) < 1.05 * array.nbytes


def test_the_lazy_array_computes_only_what_is_asked():
    block, rows = Gaussians(), MemoryRows(X)
    window = range(200), range(50, 200)
    lazy = BaseKernels(block, 2, np.dtype(float)).lazy(rows, rows, window, 40)
    assert lazy.shape == (2, 200, 150) and not block.pairs
    np.testing.assert_allclose(lazy[:, :40, 120:].compute(), reference(X[:40], X[170:]))
    assert block.pairs == [40 * 30]


def test_it_fills_lazily_and_uses_symmetry(tmp_path):
    block = Gaussians()
    with open_store(tmp_path, block=block, memory=2000) as store:
        assert filled(tmp_path) == 0
        store.read(np.array([0]), np.array([199]))
        assert filled(tmp_path) == 2 / 16
        assert_right(store)
    assert sum(block.pairs) < 0.52 * 200**2


subsets = st.lists(st.integers(0, 24), min_size=1, max_size=40)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(fits=st.lists(subsets, min_size=1, max_size=3), sparse=st.booleans(), data=st.data())
def test_any_subsets_with_repeats_read_right(fits, sparse, data):
    values = np.maximum(X[:25, :2], 0)  # some rows are empty
    with tempfile.TemporaryDirectory() as folder:
        for fit in fits:
            rows = scipy.sparse.csr_array(values[fit]) if sparse else values[fit]
            index = st.lists(st.integers(0, len(fit) - 1), max_size=20)
            first, second = (np.array(data.draw(index), int) for _ in range(2))
            with open_store(folder, rows) as store:
                wanted = reference(values[fit][second], values[fit][first])
                np.testing.assert_allclose(store.read(first, second), wanted, atol=1e-12)


def folds():
    rng = np.random.default_rng(1)
    return [X[rng.permutation(np.flatnonzero(np.arange(200) % 5 != k))] for k in range(5)]


@pytest.mark.parametrize("workers", [1, 5])
def test_folds_share_one_store_and_its_work(tmp_path, workers):
    block = Gaussians()

    def fit(rows):
        with open_store(tmp_path, rows, block) as store:
            store.fill()
            assert_right(store, rows)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(fit, folds()))
    assert len(stores(tmp_path)) == 1
    assert sum(block.pairs) == 15 * 40**2  # each pair of five bands, once
    assert stored_share(tmp_path, "rbf", MemoryRows(X)) == 1


def test_a_store_grows_under_an_open_fit(tmp_path):
    with open_store(tmp_path, X[:150]) as old, open_store(tmp_path, X[::-1]) as new:
        assert old.path == new.path
        assert_right(old, X[:150])
        assert_right(new, X[::-1])
        stored = zarr.open(new.path, mode="r").oindex[:, new.positions, new.positions]
    np.testing.assert_allclose(stored, reference(X[::-1], X[::-1]), atol=1e-12)


def test_other_kernels_or_rows_get_their_own_store(tmp_path):
    assert stored_share(tmp_path / "absent", "rbf", MemoryRows(X)) == 0
    assert not (tmp_path / "absent").exists()
    paths = {
        build(tmp_path, X[:110]),
        build(tmp_path, X[100:]),
        build(tmp_path, X[:110], key="other"),
        build(tmp_path, X[:110], block=Gaussians(GAMMAS[:1])),
    }
    assert len(paths) == 4


def test_a_few_rows_do_not_fill_a_large_store(tmp_path):
    with open_store(tmp_path) as large, open_store(tmp_path, X[::20]) as small:
        assert small.path != large.path


def test_a_stop_keeps_finished_chunks(tmp_path):
    block = Gaussians()

    def check():
        if len(block.pairs) >= 20:
            raise Stop

    with open_store(tmp_path, block=block, memory=100_000, check=check) as store:
        with pytest.raises(Stop):
            store.fill()
        assert len(block.pairs) <= 20 + 4
        assert 0 < filled(tmp_path) < 1
    assert not list(store.path.glob(".*"))
    again = Gaussians()
    with open_store(tmp_path, block=again, memory=100_000) as store:
        assert_right(store)
    assert sum(again.pairs) <= 0.6 * 200**2 - 50**2


KILLED_FIT = """
import os, sys, numpy as np
from oocmkl.storage.blocks.store import BlockStore
from oocmkl.storage.rows.store import MemoryRows
calls = iter(range(3, -1, -1))
def block(A, B):
    if not next(calls):
        os._exit(9)
    return np.exp(-np.multiply.outer([0.1, 1.0], ((A[:, None] - B) ** 2).sum(2)))
rows = MemoryRows(np.random.default_rng(0).normal(size=(200, 5)))
options = dict(memory=2**24, threads=1, disk=None, check=lambda: None)
BlockStore.open(sys.argv[1], "rbf", None, rows, 2, float, block, **options).fill()
"""


def test_a_killed_process_leaves_a_store_that_resumes(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_FIT, tmp_path]).returncode == 9
    (path,) = stores(tmp_path)
    assert list(path.glob(".*"))
    with open_store(tmp_path) as store:
        assert (store.path, filled(tmp_path)) == (path, 5 / 16)
        assert not list(path.glob(".*"))
        assert_right(store)


def test_a_stop_while_rows_are_added_leaves_the_store_sound(tmp_path):
    path = build(tmp_path, X[:150])

    def check():
        if len(list(path.parent.glob("rows-*"))) > 1:
            raise Stop

    with pytest.raises(Stop):
        open_store(tmp_path, X, check=check)
    with open_store(tmp_path, X[::-1]) as store:
        assert store.path == path
        assert_right(store, X[::-1])


def truncate(path):
    path.write_bytes(path.read_bytes()[:50])


def alter(path):
    content = bytearray(path.read_bytes())
    content[20] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [truncate, alter, Path.unlink])
def test_only_a_damaged_chunk_is_recomputed(tmp_path, damage):
    damage(build(tmp_path) / "c/0/2/1")
    block = Gaussians()
    with open_store(tmp_path, block=block) as store:
        assert_right(store)
    assert sum(block.pairs) == 50**2


@pytest.mark.parametrize("damage", [truncate, alter, Path.unlink])
def test_damage_to_any_other_file_gives_no_wrong_entry(tmp_path, damage):
    original, copy = tmp_path / "original", tmp_path / "copy"
    open_store(original, X[:8]).close()
    for file in original.rglob("*"):
        if file.is_file() and file.stat().st_size > 50:
            shutil.copytree(original, copy)
            damage(copy / file.relative_to(original))
            with open_store(copy, X[:8]) as store:
                assert_right(store, X[:8])
            shutil.rmtree(copy)


def test_a_newer_store_is_refused_and_kept(tmp_path):
    description = build(tmp_path) / "zarr.json"
    metadata = json.loads(description.read_text())
    metadata["attributes"]["version"] = 99
    description.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="version 99"):
        open_store(tmp_path)
    with pytest.raises(NoSpace):
        open_store(tmp_path, key="other", disk=1_000_000)
    assert description.exists()


def test_the_least_recently_used_idle_store_is_evicted(tmp_path):
    disk = 2_200_000  # three stores
    with open_store(tmp_path, key="held", disk=disk) as held:
        old, recent = (build(tmp_path, key=key, disk=disk) for key in ("old", "recent"))
        for age, path in enumerate((held.path, old, recent)):
            os.utime(path.parent / "locks/used", (age, age))
        foreign = [tmp_path / "notes.txt", old.parent / "notes.txt"]
        for path in foreign:
            path.write_text("mine")
        new = build(tmp_path, key="new", disk=disk)
        held.fill()
    assert set(stores(tmp_path)) == {held.path, recent, new}
    assert folder_size(tmp_path) <= disk
    assert all(path.read_text() == "mine" for path in foreign)


def test_no_space_names_the_size_and_evicts_nothing(tmp_path, monkeypatch):
    kept = build(tmp_path, X[:20], key="kept")
    with pytest.raises(NoSpace, match=r"needs 6\d\d.*but disk is"):
        open_store(tmp_path, disk=600_000)
    with open_store(tmp_path, key="held") as held, pytest.raises(NoSpace, match="other fits"):
        open_store(tmp_path, disk=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=100_000))
    with pytest.raises(NoSpace, match="Free some space"):
        open_store(tmp_path)
    assert set(stores(tmp_path)) == {kept, held.path}


def test_a_store_that_cannot_grow_gives_way(tmp_path):
    for rows in folds()[:2]:
        build(tmp_path, rows, disk=500_000)
        assert folder_size(tmp_path) <= 500_000


def test_concurrent_misses_share_the_threads_and_the_work(tmp_path):
    block, every = Gaussians(), np.arange(200)
    with open_store(tmp_path, block=block, memory=100_000) as store, ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(lambda columns: store.read(every, columns), np.split(every, 8)))
    np.testing.assert_allclose(np.concatenate(parts, axis=1), reference(X, X), atol=1e-12)
    assert max(block.threads) <= 2
    assert sum(block.pairs) < 0.6 * 200**2


@pytest.mark.parametrize(("shape", "n_kernels"), [((120, 3), 1000), ((40, 50_000), 1)])
def test_memory_holds_with_many_kernels_or_wide_rows(tmp_path, shape, n_kernels):
    build(tmp_path, X[:8])  # imports
    data, memory = np.random.default_rng(2).normal(size=shape), 2**22
    tracemalloc.start()
    build(tmp_path, data, block=Gaussians(np.linspace(1e-5, 1, n_kernels)), memory=memory)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < memory


@settings(derandomize=True)
@given(n_rows=st.integers(1, 10**7), n_kernels=st.integers(1, 10**5))
def test_files_and_tiles_are_bounded_at_any_size(n_rows, n_kernels):
    layout = ChunkGrid.new(n_rows, n_kernels, np.float32)
    assert layout.n_bands**2 <= 4096
    assert n_rows <= layout.n_bands * layout.side < n_rows + 64
    tile, _ = BaseKernels(None, n_kernels, layout.dtype).tiling(40, 2**40, 2)
    assert n_kernels * tile**2 <= TILE_ENTRIES
