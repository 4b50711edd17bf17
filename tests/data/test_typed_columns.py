"""What the columns of frames, Parquet files and partitions hold, here and on a cluster."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from oocmkl.data import DataFile
from oocmkl.data.read_context import ReadContext
from oocmkl.data.remote import open_remote


def parquet(desk, columns, name="data.parquet", **options):
    (path := desk.folder / name).parent.mkdir(exist_ok=True, parents=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "dashboard_address": None}
    with distributed.Client(n_workers=1, threads_per_worker=1, **options) as client:
        yield client


@pytest.fixture(params=["here", "cluster"])
def train(request, desk):
    if request.param == "here":
        return desk.train
    request.getfixturevalue("client")

    def on_cluster(X, labelled=True):
        data = open_remote(X, labelled, None, ReadContext(2**26, 1, lambda: desk.scratch, int, str))
        assert data is not X
        return desk.train(replace(data, labels=None if data.labels is None else data.labels[:]))

    return on_cluster


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        (["01", "10"], ["zip=01", "zip=10"]),
        (["01", "1"], ["zip=01", "zip=1"]),
        ([f"{2**60}", f"{2**60 + 1}"], [f"zip={2**60}", f"zip={2**60 + 1}"]),
        (["0", "0.5"], ["zip"]),
    ],
)
def test_partition_keys_that_a_number_would_alter_are_text(desk, train, keys, names):
    for key in keys:
        parquet(desk, {"x": [1, 2], "y": [0, 1]}, f"t/zip={key}/a.parquet")
    assert train(desk.folder / "t").schema.feature_names() == ["x", *names]


@pytest.mark.parametrize("stored", [pa.binary(), pa.large_binary()])
def test_bytes_are_read_as_the_text_that_they_spell(desk, train, stored):
    texts = {"city": ["Köln", "Bern", None], "x": ["1.5", "?", "2.5"], "y": ["yes", "no", "no"]}
    columns = {name: pa.array(cells).cast(stored) for name, cells in texts.items()}
    opened = train(parquet(desk, columns))
    assert opened.schema.feature_names() == ["city=(missing)", "city=Bern", "city=Köln", "x"]
    assert (opened.X[:, -1].tolist(), opened.labels) == ([1.5, 2, 2.5], texts["y"])
    for frame in (pd.DataFrame(texts), pa.table(columns).to_pandas()):
        assert_array_equal(desk.predict(frame, opened).X, opened.X)


def test_bytes_that_are_no_text_stay_apart(desk):
    opened = desk.train(pa.table({"hash": [b"\xff", b"\xfe"]}), labelled=False)
    assert opened.X.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("stored", [pa.decimal128(20, 5), pa.decimal256(50, 25)])
def test_decimals_are_the_nearest_floats(desk, train, stored):
    whole = pa.array(map(Decimal, range(20)), stored)
    cents = pa.array([Decimal(i) / 100 for i in range(20)], stored)
    tens = pa.array([Decimal(i % 2 * 10) for i in range(20)], stored)
    path = parquet(desk, {"x": cents, "size": tens, "y": whole})
    opened = train(DataFile(path, categorical="size"))
    assert opened.schema.feature_names() == ["x", "size=0", "size=10"]
    assert (opened.X[:, 0].tolist(), opened.labels) == ([i / 100 for i in range(20)], [*range(20)])
    table = pq.read_table(path)
    for frame in (table, table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_array_equal(desk.predict(frame, opened).X, opened.X)


def polars_frame(columns):
    return pytest.importorskip("polars").DataFrame(columns)


def mixed_objects(columns):
    return pd.DataFrame({"v": [cell if "<" in cell else float(cell) for cell in columns["v"]]})


STRAY = {"v": [*(f"{i / 8}" for i in range(40)), "<0.1"]}


@pytest.mark.parametrize("make", [pd.DataFrame, mixed_objects, pa.table, polars_frame])
def test_a_stray_word_among_numbers_is_named(desk, make):
    with pytest.raises(ValueError, match=r"\('v'\).*'<0.1' in row 41 .*coerce"):
        desk.train(make(STRAY), labelled=False)


def test_a_stray_word_in_a_partition_of_its_own_is_named(train):
    dask = pytest.importorskip("dask.dataframe")
    with pytest.raises(ValueError, match=r"'<0.1' in row 41 "):
        train(dask.from_pandas(pd.DataFrame(STRAY), chunksize=20), labelled=False)


def test_the_cures_for_a_stray_word_in_parquet_work(desk, train):
    path = parquet(desk, STRAY, row_group_size=10)
    with pytest.raises(ValueError, match=r"'<0.1' in row 41 .*--missing"):
        train(path, labelled=False)
    opened = train(DataFile(path, missing="<0.1"), labelled=False)
    assert opened.X[:40, 0].tolist() == [i / 8 for i in range(40)]


LATE = {"city": ["Oslo", "Bern"], "day": ["13/01/1970", "02/01/1970"], "size": ["1.5", "2.5"]}


def check_late_columns(opened):
    assert opened.schema.layouts[0].names == ["x", *LATE]
    assert opened.schema.layouts[0].categories == {1: ["", "Bern", "Oslo"]}
    assert opened.X[-2:, 2:5].tolist() == [[0, 1, 12 * 86400], [1, 0, 86400]]
    assert opened.X[-2:, -1].tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    "empty", [pa.nulls(2), pa.nulls(2, pa.float64()), pa.nulls(2, pa.string()), [np.nan] * 2]
)
def test_columns_that_the_first_parts_leave_empty(desk, train, empty):
    for part in range(10):
        columns = LATE if part == 9 else dict.fromkeys(LATE, empty)
        parquet(desk, {"x": [1, 2], **columns}, f"t/{part}.parquet")
    check_late_columns(train(desk.folder / "t", labelled=False))


def test_columns_that_the_first_text_files_leave_empty(desk):
    paths = [desk.file("x,city,day,size\n1,,,\n2,,,\n", f"{i}.csv").path for i in range(10)]
    pd.DataFrame({"x": [1, 2], **LATE}).to_csv(paths[-1], index=False)
    check_late_columns(desk.train(paths, labelled=False))


def test_columns_that_the_first_batches_leave_empty(desk, train, monkeypatch):
    monkeypatch.setattr("oocmkl.data.readers.parquet.BATCH_ROWS", 2)
    monkeypatch.setattr("oocmkl.data.readers.typed.JUDGED_BATCHES", 2)
    columns = {"x": range(12)} | {name: [None] * 10 + cells for name, cells in LATE.items()}
    check_late_columns(train(parquet(desk, columns, row_group_size=4), labelled=False))
    dask = pytest.importorskip("dask.dataframe")
    check_late_columns(train(dask.from_pandas(pd.DataFrame(columns), chunksize=4), labelled=False))


def test_a_frame_without_the_arrow_stream_is_matched_by_name(desk):
    class EarlyPolars:
        columns = ("b", "a")

        def to_arrow(self):
            return pa.table({"b": [3, 4], "a": [1, 2]})

    trained = desk.train(pd.DataFrame({"a": [1, 2], "b": [3, 4]}), labelled=False)
    assert_array_equal(desk.predict(EarlyPolars(), trained).X, trained.X)


def test_a_model_of_the_first_rules_keeps_its_spellings(desk):
    printed = {"c": ["b'no'", "b'yes'"], "k": ["0E-18", "1.000000000000000000"]}
    frame = pd.DataFrame(printed, dtype="category").assign(zip=[1, 2])
    trained = desk.train(frame, labelled=False)
    layout = replace(trained.schema.layouts[0], reading=1)
    trained.schema = replace(trained.schema, layouts=[layout])
    for row, word in enumerate([b"no", b"yes"]):
        columns = {"c": [word], "k": pa.array([Decimal(row)], pa.decimal128(38, 18))}
        parquet(desk, columns, f"t/zip=0{row + 1}/a.parquet")
    assert_array_equal(desk.predict(desk.folder / "t", trained).X, trained.X)


def test_labels_that_were_numbers_stay_numbers_in_a_padded_partition(desk):
    trained = desk.train(desk.file("x,y\n1,1\n2,2\n"))
    for label in (1, 2):
        parquet(desk, {"x": [label]}, f"t/y=0{label}/a.parquet")
    assert desk.predict(desk.folder / "t", trained, labelled=True).labels == [1, 2]


def test_years_of_two_digits_have_one_century_in_all_partitions(train):
    dask = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"born": [f"7/13/{year}" for year in range(62, 74)]})
    opened = train(dask.from_pandas(frame, chunksize=4), labelled=False)
    expected = [pd.Timestamp(year, 7, 13, tz="UTC").timestamp() for year in range(1962, 1974)]
    assert opened.X[:, 0].tolist() == expected
