"""The columns before one-hot encoding, and wrappers around other rows."""

from zlib import crc32

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.testing import assert_array_equal

from oocmkl.data import open_prediction, open_training
from oocmkl.data.cells import Kind
from oocmkl.data.dataset import with_optional_views
from oocmkl.data.encoded import with_leaves
from oocmkl.data.read_context import ReadContext

NAN, DAY = np.nan, 86400
FRAME = pd.DataFrame(
    {
        "size": [1.5, NAN, 3.0, 4.0],
        "city": ["Rome", "Oslo", None, "Rome"],
        "day": pd.to_datetime(["1970-01-02", "1970-01-03", "1970-01-05", None]),
    }
)
BERN, OSLO, ROME = map(crc32, (b"Bern", b"Oslo", b"Rome"))
COLUMNS = np.array([[1.5, ROME, DAY], [NAN, OSLO, 2 * DAY], [3, NAN, 4 * DAY], [4, ROME, NAN]])
CONTEXT = ReadContext(2**26, 1, None, lambda: None, lambda remark: None)


def whole(source):
    return source.read(0, source.shape[0])


def train(X):
    return open_training(X, labelled=False, calendar=True, context=CONTEXT)


class Tail:
    """The rows of a source after the first."""

    def __init__(self, source):
        self.source, self.sparse, self.row_bytes = source, source.sparse, source.row_bytes
        self.shape = (source.shape[0] - 1, source.shape[1])

    def read(self, start, stop):
        return self.source.read(start + 1, stop + 1)


def test_training_columns_keep_missing_cells_dates_and_hashes():
    data = train(FRAME)
    assert_array_equal(whole(data.columns), COLUMNS)
    assert data.schema.input_kinds == [Kind.NUMBER, Kind.TEXT, Kind.DATE]


def test_prediction_columns_have_the_order_and_hashes_of_training():
    later = FRAME.assign(city=["Oslo", "Bern", "Rome", None])[["day", "city", "size"]]
    data = open_prediction(later, train(FRAME).schema, labelled=False, context=CONTEXT)
    expected = COLUMNS.copy()
    expected[:, 1] = [OSLO, BERN, ROME, NAN]
    assert_array_equal(whole(data.columns), expected)


def test_sparse_rows_are_their_own_columns():
    data = train(scipy.sparse.eye_array(4, format="csr"))
    assert data.columns.sparse
    assert_array_equal(whole(data.columns).toarray(), np.eye(4))


def test_views_lie_side_by_side_and_follow_a_change_of_rows():
    array = np.array([[7.0], [NAN], [8.0], [9.0]])
    data = with_optional_views(train({"array": array, "table": FRAME}), [[0]], CONTEXT)
    expected = np.hstack([array, COLUMNS])
    assert_array_equal(whole(data.columns), expected)
    assert_array_equal(whole(data.with_rows(Tail).with_rows(Tail).columns), expected[2:])
    assert_array_equal(whole(with_leaves(data.columns, Tail)), expected[1:])
    assert_array_equal(whole(with_leaves(data.source, Tail)), whole(data.source)[1:])
