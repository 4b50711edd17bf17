"""A `pyarrow.dataset.Dataset` as X."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_array_equal

from tests.plain import MKLClassifier

ROWS = np.arange(60_000)
TABLE = pa.table({"x": ROWS / 4, "city": np.where(ROWS < 30_000, "Bern", "Oslo")})


def saved(desk, format="parquet"):
    options = {"format": format, "partitioning_flavor": "hive", "use_threads": False}
    ds.write_dataset(TABLE, desk.folder / "t", partitioning=["city"], **options)
    return ds.dataset(desk.folder / "t", format=format, partitioning="hive")


@pytest.mark.parametrize("memory", [2**20, 2**26])
@pytest.mark.parametrize("format", ["parquet", "csv", "feather"])
def test_its_filter_and_its_partition_columns_count(desk, format, memory):
    dataset, rows = saved(desk, format), ROWS[ROWS >= 40]
    opened = desk.train(dataset.filter(ds.field("x") >= 10), labelled=False, memory=memory)
    assert opened.schema.feature_names() == ["x", "city=Bern", "city=Oslo"]
    assert_array_equal(opened.X, np.c_[rows / 4, rows < 30_000, rows >= 30_000])
    scanner = dataset.scanner(columns=["city", "x"], filter=ds.field("x") >= 10)
    assert_array_equal(desk.predict(scanner, opened).X, opened.X)
    assert not list(desk.scratch.glob(".piped-*"))


def test_a_filter_that_leaves_no_row_is_an_error(desk):
    with pytest.raises(ValueError, match="X has no rows"):
        desk.train(saved(desk).filter(ds.field("x") < 0), labelled=False)


def test_it_trains_and_predicts_as_its_table_does(desk):
    dataset = saved(desk).filter((ds.field("x") > 7490) & (ds.field("x") < 7510))
    table = dataset.to_table()
    y = table["x"].to_numpy() > 7503
    streamed, loaded = (MKLClassifier(n_jobs=1).fit(X, y) for X in (dataset, table))
    assert_array_equal(streamed.decision_function(dataset), loaded.decision_function(table))
