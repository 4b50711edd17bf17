import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BytesCodec, Crc32cCodec

from oocmkl.storage.arrays.matrices import open_matrix

STACK = np.random.default_rng(0).integers(0, 100, (70, 90, 3)).astype(np.float32)
STACK[:32, :25] = 0  # whole chunks of the fill value, which Zarr does not write


def npy(folder, array, name="k.npy"):
    np.save(folder / name, array)
    return folder / name


def as_zarr(folder, array, **options):
    options.setdefault("chunks", (16, 25, 2)[: array.ndim])
    stored = zarr.create_array(folder / "k.zarr", shape=array.shape, dtype=array.dtype, **options)
    stored[...] = array
    return stored


def mapped_view(folder, array):
    padded = np.concatenate([array[:5], array[::-1]])
    return np.load(npy(folder, padded), mmap_mode="r")[5:][::-1]


FORMS = {
    "array": lambda folder, a: a,
    "fortran": lambda folder, a: np.asfortranarray(a),
    "integers": lambda folder, a: a.astype(np.int16),
    "big-endian": lambda folder, a: a.astype(">f8"),
    "npy": npy,
    "mapped view": mapped_view,
    "dask": lambda folder, a: da.from_array(a, chunks=((10, 60), 40, 2)[: a.ndim]),
    "zarr path": lambda folder, a: str(as_zarr(folder, a).store.root),
    "zarr plain": lambda folder, a: as_zarr(folder, a, compressors=None),
    "zarr checksums": lambda folder, a: as_zarr(folder, a, compressors=Crc32cCodec()),
    "zarr big-endian": lambda folder, a: as_zarr(
        folder, a, compressors=None, serializer=BytesCodec(endian="big")
    ),
    "zarr 2": lambda folder, a: as_zarr(folder, a, zarr_format=2, compressors=None, order="F"),
    "zarr shards": lambda folder, a: as_zarr(
        folder, a, shards=(32, 50, 2)[: a.ndim], compressors=None
    ),
    "zarr in memory": lambda folder, a: zarr.array(a, chunks=(30, 30, 3)[: a.ndim]),
}


def expected(stack, first, second, which):
    return np.atleast_3d(stack)[np.ix_(first, second, which)].transpose(2, 0, 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("array", [STACK, STACK[:, :, 1].copy()], ids=["stack", "matrix"])
def test_every_form_reads_like_numpy(tmp_path, form, array):
    matrix = open_matrix(FORMS[form](tmp_path, array))
    rng = np.random.default_rng(1)
    first, second = rng.integers(0, 70, 20), np.sort(rng.integers(0, 90, 60))
    which = rng.permutation(matrix.count)
    assert (matrix.shape, matrix.count) == ((70, 90), 3 if array.ndim == 3 else 1)
    for copy in (matrix, pickle.loads(pickle.dumps(matrix))):
        result = copy.read(first, second, which, np.float32)
        np.testing.assert_array_equal(result, expected(array, first, second, which), strict=True)
    assert matrix.fingerprint() == open_matrix(array).fingerprint()


def indices(length):
    return st.lists(st.integers(0, length - 1), max_size=30).map(lambda x: np.array(x, int))


@pytest.fixture(scope="module")
def mixed_list(tmp_path_factory):
    folder = tmp_path_factory.mktemp("list")
    return open_matrix(
        [
            npy(folder, STACK[:, :, 0]),
            as_zarr(folder, STACK[:, :, 1], compressors=None),
            STACK[:, :, 2].tolist(),
        ]
    )


@settings(derandomize=True, deadline=None, max_examples=50)
@given(first=indices(70), second=indices(90), which=indices(3))
def test_a_list_reads_like_a_stack(mixed_list, first, second, which):
    result = mixed_list.read(first, second, which, np.float64)
    np.testing.assert_array_equal(result, expected(STACK, first, second, which))


def test_threads_read_long_runs_of_a_stack():
    stack = np.random.default_rng(2).random((8, 700, 4))
    matrix, second = open_matrix(stack), np.arange(700)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda i: matrix.read([i], second, None, np.float64), range(8)))
    np.testing.assert_array_equal(np.concatenate(rows, axis=1), stack.transpose(2, 0, 1))


@pytest.mark.parametrize("form", ["npy", "mapped view", "zarr path", "zarr checksums"])
def test_files_are_neither_loaded_nor_pickled(tmp_path, form):
    array = np.random.default_rng(3).random((1000, 1000))
    options = {"compressors": Crc32cCodec()} if form == "zarr checksums" else {}
    if form.startswith("zarr"):
        matrix = open_matrix(as_zarr(tmp_path, array, chunks=(200, 200), **options))
    else:
        matrix = open_matrix(FORMS[form](tmp_path, array))
    first, second = np.arange(0, 1000, 20), np.arange(1000)
    matrix.read(first, second, None, np.float32)  # compiles
    peaks = []
    for _ in range(3):  # Threads that other tests have left behind may allocate meanwhile.
        tracemalloc.start()
        result = matrix.read(first, second, None, np.float32)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert min(peaks) <= result.nbytes + matrix.scratch_bytes < array.nbytes / 4
    assert len(pickle.dumps(matrix)) < 10_000


def test_offsets_beyond_32_bits():
    line = np.arange(140_000, dtype=np.float32)
    huge = np.lib.stride_tricks.sliding_window_view(line, 70_000)  # entry [i, j] is i + j
    result = open_matrix(huge).read([69_999], [3, 69_999], None, np.float32)
    assert result.tolist() == [[[70_002, 139_998]]]


def test_different_matrices_have_different_fingerprints():
    others = STACK, STACK + 1, STACK[:, :, ::-1], STACK[:69]
    assert len({open_matrix(array).fingerprint() for array in others}) == len(others)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ones(4), r"shape \(4,\), but shape \(n, m\)"),
        (np.ones((2, 2, 2, 2)), r"shape \(2, 2, 2, 2\).*\(n, m, M\)"),
        (np.ones((2, 2, 0)), r"shape \(2, 2, 0\)"),
        ([], r"shape \(0,\)"),
        ([np.ones((3, 3)), np.ones((3, 4))], r"1 has shape \(3, 4\), but shape \(3, 3\)"),
        ([np.ones((3, 3, 2))], r"0 has shape \(3, 3, 2\), but shape \(n, m\)"),
        (np.ones((2, 2), complex), "real numbers"),
        (scipy.sparse.eye_array(3), "dense"),
    ],
)
def test_wrong_input_is_named(source, message):
    with pytest.raises(ValueError, match=message):
        open_matrix(source)


@pytest.mark.parametrize("row", [-1, 70])
def test_a_row_outside_the_matrix_is_refused(row):
    with pytest.raises(ValueError, match=rf"\(70, 90, 3\), so it has no row {row}"):
        open_matrix(STACK).read([0, row], [0], None, np.float32)


def test_unreadable_files_are_named(tmp_path):
    path = npy(tmp_path, STACK)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match=r"k\.npy is not a complete"):
        open_matrix(path)
    with pytest.raises(FileNotFoundError):
        open_matrix(tmp_path / "absent.npy")
    zarr.create_group(tmp_path / "group.zarr")
    with pytest.raises(ValueError, match="Zarr group"):
        open_matrix(tmp_path / "group.zarr")


@pytest.mark.parametrize(
    ("damage", "message"), [(lambda b: b[:-9], "length"), (lambda b: b"\1" + b[1:], "checksum")]
)
def test_a_damaged_chunk_is_named(tmp_path, damage, message):
    matrix = open_matrix(as_zarr(tmp_path, STACK, compressors=Crc32cCodec()))
    chunk = tmp_path / "k.zarr/c/3/1/0"
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(OSError, match=message):
        matrix.read([50], [30], None, np.float32)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"a": np.eye(2)}, r"list\(kernels.values"),
        ([[1, 2], [3]], "differ in length"),
        ([[[1, 2], [3]], np.eye(2)], "differ in length"),
    ],
)
def test_a_dict_or_a_ragged_list_is_told_what_to_pass(source, words):
    with pytest.raises(ValueError, match=words):
        open_matrix(source)
