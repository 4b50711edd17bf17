"""Arrow tables, polars and Dask frames, and what is particular to Parquet."""

import uuid
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

COLUMNS = {"a": [1, None, 3], "b": [0.5, 1.5, 2.5], "city": ["Oslo", "Bern", None]}
VALUES = [[1, 0.5, 0, 0, 1], [2, 1.5, 0, 1, 0], [3, 2.5, 1, 0, 0]]


def polars_frame(columns):
    polars = pytest.importorskip("polars")
    return polars.DataFrame(columns)


def polars_categories(columns):
    return polars_frame(columns).cast({"city": pytest.importorskip("polars").Categorical})


def dask_frame(columns):
    return pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(columns), npartitions=2)


def chunked_table(columns):
    return pa.Table.from_batches(pa.table(columns).to_batches(max_chunksize=2))


@pytest.mark.parametrize(
    "make", [chunked_table, pa.record_batch, polars_frame, polars_categories, dask_frame]
)
def test_a_frame_of_any_library_is_matched_by_name(desk, make):
    trained = desk.train(make(COLUMNS), labelled=False)
    assert (trained.X.tolist(), trained.schema.input_names) == (VALUES, list(COLUMNS))
    assert_array_equal(trained.dataset.source.read(1, 3), VALUES[1:])
    assert_array_equal(desk.predict(make(dict(reversed(COLUMNS.items()))), trained).X, VALUES)
    assert_array_equal(desk.predict(pd.DataFrame(COLUMNS), trained).X, VALUES)


def test_a_lazy_frame_is_refused_with_the_cure(desk):
    with pytest.raises(ValueError, match=r"collect\(\)"):
        desk.train(polars_frame(COLUMNS).lazy(), labelled=False)


def test_a_page_whose_checksum_fails_is_refused(desk):
    path, values = desk.folder / "data.parquet", np.arange(100.0)
    plain = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"x": values, "y": values % 2}), path, **plain)
    altered = path.read_bytes().replace(values[50].tobytes(), values[7].tobytes())
    with pytest.raises(ValueError, match=r"not a sound Parquet file.*checksum"):
        desk.train(desk.file(altered))


def test_int96_dates_outside_the_range_of_nanoseconds(desk):
    moments = [datetime(9999, 12, 31, tzinfo=UTC), datetime(1500, 1, 2, 3, tzinfo=UTC)]
    path = desk.folder / "data.parquet"
    pq.write_table(pa.table({"t": moments}), path, use_deprecated_int96_timestamps=True)
    assert desk.train(path, labelled=False).X[:, 0].tolist() == [m.timestamp() for m in moments]


def test_unusual_parquet_types_are_used_or_left_out(desk):
    ids, path = [uuid.UUID(int=1), uuid.UUID(int=2)], desk.folder / "data.parquet"
    frame = pd.DataFrame({"band": pd.interval_range(0, 2), "cut": pd.cut([0.5, 1.5], [0, 1, 2])})
    table = pa.table(frame.astype({"cut": "interval"}))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2)))
    for name, column in {
        "uuid": pa.array([each.bytes for each in ids], pa.uuid()),
        "json": pa.array(['{"a": 1}', "[2]"], pa.json_()),
        "half": pa.array(np.array([0.5, 2], np.float16)),
        "tensor": tensors,
    }.items():
        table = table.append_column(name, column)
    pq.write_table(table, path)
    opened = desk.train(path, labelled=False)
    assert opened.schema.feature_names() == [
        *(f"{name}={band}" for name in ("band", "cut") for band in frame.band),
        *(f"uuid={each}" for each in ids),
        *("json=[2]", 'json={"a": 1}', "half"),
    ]
    assert opened.X.tolist() == [[1, 0, 1, 0, 1, 0, 0, 1, 0.5], [0, 1, 0, 1, 0, 1, 1, 0, 2]]
    assert any("'tensor'" in note and "left out" in note for note in opened.notes)


def test_periods_that_a_model_learned_as_numbers_stay_numbers(desk):
    trained = desk.train(pd.DataFrame({"p": [600, 601]}), labelled=False)
    path = desk.folder / "data.parquet"
    pd.DataFrame({"p": pd.period_range("2020-01", periods=2, freq="M")}).to_parquet(path)
    assert_array_equal(desk.predict(path, trained).X, trained.X)
