"""Converted stores: the same rows as the file, resumed after a stop and reused when finished."""

import subprocess
import sys

import numpy as np
import pytest
from filelock import FileLock
from numpy.testing import assert_array_equal

from oocmkl.data import DataFile, convert
from oocmkl.storage.rows.store import RowStore, RowWriter

SMALL = 2**20  # a budget in which these files take several pieces, and go to disk
N_ROWS = 40_000


class Stop(Exception):
    pass


def table(desk, **options):
    rows = (
        f"{i / 8 if i % 7 else '?'},c{i // 9000},{'ab'[i % 2]},{i % 3}\n" for i in range(N_ROWS)
    )
    return desk.file("x,c,y,w\n" + "".join(rows), label="y", weight="w", **options)


def libsvm(desk):
    return desk.file("".join(f"{i % 2} {1 + i // 500}:{i + 1}\n" for i in range(N_ROWS)), "d.svm")


def parquet(desk):
    import pyarrow.csv
    import pyarrow.parquet

    options = pyarrow.csv.ConvertOptions(null_values=["?"])
    rows = pyarrow.csv.read_csv(table(desk).path, convert_options=options)
    pyarrow.parquet.write_table(rows, desk.folder / "d.parquet", row_group_size=15_000)
    return DataFile(desk.folder / "d.parquet", label="y", weight="w")


def assert_same(opened, expected):
    assert_array_equal(opened.X, expected.X)
    assert opened.labels == expected.labels
    assert_array_equal(opened.dataset.weights, expected.dataset.weights)
    assert opened.schema == expected.schema


@pytest.mark.parametrize("make", [table, libsvm, parquet])
def test_a_stopped_conversion_goes_on_and_trains_like_its_file(desk, monkeypatch, make):
    monkeypatch.setattr("oocmkl.data.conversion.COMMIT_EVERY", 0)
    file, out, first, second = make(desk), desk.folder / "out.zarr", [], []

    def stop_after_two(rows):
        first.append(rows)
        if len(first) == 2:
            raise Stop

    with pytest.raises(Stop):
        convert(file, out, memory=SMALL, progress=stop_after_two)
    convert(file, out, memory="8MiB", progress=second.append)
    assert first[-1] < second[0] <= second[-1] == N_ROWS
    trained = desk.train(file)
    assert_same(desk.train(out), trained)
    assert_array_equal(desk.predict(out, trained).X, trained.X)


def test_a_killed_conversion_resumes(desk):
    file, out = libsvm(desk), desk.folder / "out.zarr"
    program = (
        "import sys, time; from oocmkl.data import conversion\n"
        "conversion.COMMIT_EVERY = 0\n"
        "def wait(rows): print(rows, flush=True); time.sleep(60)\n"
        f"conversion.convert(sys.argv[1], sys.argv[2], memory={SMALL}, progress=wait)"
    )
    command = [sys.executable, "-c", program, file.path, out]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        done = int(process.stdout.readline())
        process.kill()
    seen = []
    convert(file, out, memory=SMALL, progress=seen.append)
    assert 0 < done < seen[0]
    assert_same(desk.train(out), desk.train(file))


def test_training_reuses_its_conversion_until_the_file_changes(desk):
    file = table(desk)
    first = desk.train(file, memory=SMALL)
    (metadata,) = desk.scratch.glob("*/zarr.json")
    written = metadata.stat().st_mtime_ns
    assert_same(desk.train(file, memory=SMALL), first)
    assert list(desk.scratch.glob("*/zarr.json")) == [metadata]
    assert metadata.stat().st_mtime_ns == written
    with (desk.folder / "data.csv").open("a") as stream:
        stream.write("1,c0,a,1\n")
    assert len(desk.train(file, memory=SMALL).X) == N_ROWS + 1


def test_a_converted_test_file_is_matched_by_name_and_category(desk):
    trained = desk.train(desk.file("x,c,y\n1,u,a\n3,v,b\n"))
    out = convert(desk.file("c,x\nv,?\nnew,5\nu,7\n"), desk.folder / "out", labelled=False)
    assert desk.predict(out, trained).X.tolist() == [[2, 0, 1], [5, 0, 0], [7, 1, 0]]


def test_convert_overwrites_nothing(desk):
    out = convert(desk.file("1,2\n3,4\n"), desk.folder / "out")
    with pytest.raises(FileExistsError, match="another file"):
        convert(desk.file("5,6\n7,8\n", "other.csv"), out)
    with FileLock(out / ".lock"), pytest.raises(OSError, match="Another process"):
        convert(desk.folder / "data.csv", out)
    assert_array_equal(RowStore(out).read(0, 2), [[1], [3]])
    with pytest.raises(ValueError, match="when converting"):
        desk.train(DataFile(out, label=0))


def test_a_mended_file_converts_into_the_same_folder(desk, monkeypatch):
    monkeypatch.setattr("oocmkl.data.conversion.COMMIT_EVERY", 0)
    good, out = "1,2\n" * 100_000, desk.folder / "out"
    with pytest.raises(ValueError, match="line 100001"):
        convert(desk.file(good + "x,2\n"), out, memory=SMALL)
    assert RowStore(convert(desk.file(good), out, memory=SMALL)).shape == (100_000, 1)


def test_a_newer_store_is_refused(desk):
    store = RowStore(convert(desk.file("1,2\n3,4\n"), desk.folder / "out"))
    writer = RowWriter(desk.folder / "newer", 1, float, sparse=False)
    writer.append(store.read(0, 2))
    writer.finish(store.attributes | {"version": 3})
    with pytest.raises(ValueError, match="version 3"):
        desk.train(writer.path)


def test_conversion_keeps_to_its_budget(desk):
    """Python's and NumPy's allocations, for a file that is twice the budget as numbers."""
    np.savetxt(desk.folder / "rows.csv", np.ones((1000, 100)), fmt="%d", delimiter=",")
    file = desk.file((desk.folder / "rows.csv").read_text() * 21)
    program = (
        "import sys, tracemalloc, filelock, pyarrow.csv, pyarrow.compute\n"
        "from oocmkl.data import convert\n"
        "tracemalloc.start()\n"
        "convert(sys.argv[1], sys.argv[2], memory='8MiB')\n"
        "print(tracemalloc.get_traced_memory()[1])"
    )
    command = [sys.executable, "-c", program, file.path, desk.folder / "out"]
    assert int(subprocess.check_output(command)) < 8 * 2**20


@pytest.mark.parametrize("part", ["X/c/0/0", "columns/labels/c/0", "zarr.json"])
def test_a_damaged_copy_of_a_large_file_is_made_again(desk, part):
    file = desk.file("a,b,y\n" + "".join(f"{i},{i % 7},{i % 2}\n" for i in range(20_000)))
    first = desk.train(file, memory=2**20)
    X, labels = first.X.copy(), first.labels
    (path,) = desk.scratch.glob(f"*/{part}")
    with path.open("r+b") as stream:
        stream.write(b"damage")
    again = desk.train(file, memory=2**20)
    assert any("damaged" in note for note in again.notes)
    assert np.array_equal(again.X, X)
    assert again.labels == labels
