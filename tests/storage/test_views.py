import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from oocmkl.kernels.compute.batch import dense
from oocmkl.storage.arrays.sources import as_source
from oocmkl.storage.rows import views
from oocmkl.storage.rows.store import MemoryRows

X = np.random.default_rng(0).integers(3, size=(60, 4)).astype(float)


@pytest.mark.parametrize("wrap", [as_source, MemoryRows])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("rows", [[], [7], [0, 1, 30, 31, 59], [59, 2, 2, 40]])
def test_rows_come_in_the_order_asked_for(wrap, form, rows, monkeypatch):
    monkeypatch.setattr(views, "PICK_BYTES", 200)
    source, rows = wrap(form(X)), np.array(rows, np.int64)
    assert_array_equal(dense(views.take(source, rows)), X[rows])
    assert_array_equal(dense(views.Subset(source, rows).read(1, 4)), X[rows[1:4]])


def test_an_excerpt_ends_with_its_last_row():
    assert_array_equal(views.Excerpt(as_source(X), 10, 5).read(2, 50), X[12:15])
