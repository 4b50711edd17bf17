"""Many files, and pipes, as one table."""

import io
import os
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oocmkl.data import DataFile, convert
from oocmkl.data.column import table_column
from oocmkl.data.read_context import ReadContext

N_ROWS = 24


@pytest.fixture
def frame():
    rows = np.arange(N_ROWS)
    city = np.array([None, "Oslo", "São Paulo/SP", "Bern"])[rows // 6]
    return pd.DataFrame({"x": rows / 4, "city": city, "year": 2020 + rows // 12, "y": rows % 2})


def saved(frame, folder, size, suffix="csv"):
    """The paths of its parts, every other one with its columns reversed."""
    folder.mkdir()
    paths = [folder / f"part-{i}.{suffix}" for i in range(len(frame) // size)]
    for i, path in enumerate(paths):
        part = frame[size * i : size * (i + 1)].iloc[:, :: -1 if i % 2 else 1]
        (part.to_parquet if suffix == "parquet" else part.to_csv)(path, index=False)
    return paths


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_a_folder_a_pattern_and_a_list_read_as_the_whole(desk, frame, suffix):
    paths = saved(frame, folder := desk.folder / "parts", 2, suffix)
    for name in ("_SUCCESS", ".part-0.crc", "README.md"):
        (folder / name).write_text("no rows")
    (folder / "a.csv").write_text("x,city,year,y\n")
    (folder / "z.csv").touch()
    whole = desk.train(frame.drop(columns="y"), labelled=False)
    for data in (folder, f"{folder}/part-*", paths, DataFile(paths, label="y")):
        opened = desk.train(data)
        assert_array_equal(opened.X, whole.X)
        assert opened.labels == frame.y.tolist()
    assert_array_equal(desk.predict(folder, whole).X, whole.X)


def test_hive_partitions_are_columns(desk, frame):
    frame.fillna("Lima").to_parquet(folder := desk.folder / "t", partition_cols=["year", "city"])
    (folder / "year=2020/city=Lima").rename(folder / "year=2020/city=__HIVE_DEFAULT_PARTITION__")
    opened = desk.train(folder)
    expected = desk.train(frame[["x", "year", "city"]], labelled=False)
    order = np.argsort(opened.X[:, 0])
    assert opened.schema.feature_names() == expected.schema.feature_names()
    assert_array_equal(opened.X[order], expected.X)
    assert_array_equal(np.array(opened.labels)[order], frame.y)
    assert_array_equal(desk.predict(folder / "year=2021/city=Bern", opened).X, expected.X[18:])
    assert set(desk.train(DataFile(folder, label="year")).labels) == {2020, 2021}
    job = ReadContext(2**24, 1, None, int, str)
    assert_array_equal(table_column(DataFile(folder), "year", job)[order], frame.year)


def test_only_the_first_part_may_have_the_header(desk):
    parts = [desk.file("a;b;y\n1,5;2;0\n3,5;4;1\n", "1").path, desk.file("5,125;6;1\n", "2").path]
    assert desk.train(parts).X.tolist() == [[1.5, 2], [3.5, 4], [5.125, 6]]


def test_the_order_of_dates_may_show_only_in_a_later_part(desk):
    parts = [desk.file(f"d,y\n{day}/01/1970,0\n", str(day)).path for day in (2, 3, 13)]
    assert_array_equal(desk.train(parts).X[:, 0] / 86400, [1, 2, 12])


def test_libsvm_parts(desk):
    texts = ["1 1:1\n", "", "-1 3:2\n"]
    opened = desk.train([desk.file(text, str(i)).path for i, text in enumerate(texts)])
    assert (opened.X.tolist(), opened.labels) == ([[1, 0, 0], [0, 0, 2]], [1, -1])


def test_parts_that_do_not_belong_together_are_named(desk, frame):
    paths = saved(frame, folder := desk.folder / "parts", 2)
    frame.rename(columns={"year": "age"}).to_csv(paths[10], index=False)
    with pytest.raises(
        ValueError, match=r"part-10.csv has other .* lacks 'year' and also has 'age'"
    ):
        desk.train(folder)
    paths[10].write_text("x,city,year,y\n1,Oslo,2020,0\noops,Oslo,2020,0\n")
    with pytest.raises(ValueError, match=r"part-10.csv, line 3, column 1 \('x'\)"):
        desk.train(folder)
    paths[10].write_text("1,2020,0\n")
    with pytest.raises(ValueError, match=r"part-10.csv has 3 columns, but .*part-0.csv has 4"):
        desk.train(folder)
    (folder / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta Lake"):
        desk.train(folder)
    with pytest.raises(FileNotFoundError, match="no data files"):
        desk.train(folder / "_delta_log")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_conversion_of_parts_goes_on_from_any_stop(desk, frame, monkeypatch, suffix):
    monkeypatch.setattr("oocmkl.data.conversion.COMMIT_EVERY", 0)
    monkeypatch.setattr("oocmkl.data.read_context.LARGEST_PIECE", 20)
    paths, out, seen = saved(frame, desk.folder / "parts", 8, suffix), desk.folder / "out", []

    def stop(rows):
        seen.append(rows)
        raise InterruptedError

    while seen[-1:] != [N_ROWS]:
        with pytest.raises(InterruptedError):
            convert(paths, out, progress=stop)
    assert len(seen) > len(paths)
    assert_allclose(desk.train(convert(paths, out)).X, desk.train(paths).X)
    with pytest.raises(FileExistsError, match="another file"):
        convert(paths[:2], out)


def test_standard_input_is_converted_once_and_leaves_no_copy(desk, monkeypatch):
    text = "x,y\n" + "".join(f"{i},{i % 2}\n" for i in range(9000))
    for _ in range(2):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert_array_equal(desk.train("-", memory=2**20).X[:, 0], np.arange(9000))
        assert [path.is_dir() for path in desk.scratch.iterdir()] == [True]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"x,y\n1,0\n2,1\n3\n")))
    with pytest.raises(ValueError, match="standard input, line 4"):
        desk.train("-")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="the system has no named pipes")
def test_a_named_pipe(desk):
    os.mkfifo(pipe := desk.folder / "pipe")
    threading.Thread(target=pipe.write_text, args=["1 1:5\n2 1:6\n"], daemon=True).start()
    assert desk.train(pipe).X.tolist() == [[5], [6]]


def test_one_column_by_itself(desk):
    rows = "".join(f"g{i // 2},{1 + i % 20}/01/1970,{i},1\n" for i in range(5000))
    file, job = desk.file("group,day,x,y\n" + rows), ReadContext(2**24, 1, None, int, str)
    assert table_column(file, "group", job).tolist() == [f"g{i // 2}" for i in range(5000)]
    assert_array_equal(table_column(file, "day", job), np.arange(5000) % 20 * 86400)
    with pytest.raises(ValueError, match=r"row 2: the value of column 1 \('g'\) is missing"):
        table_column(desk.file("g,x\na,1\n,2\n"), "g", job)
