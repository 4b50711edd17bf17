"""Labels, weights and side columns that lie apart from the features."""

import numpy as np
import pytest

from oocmkl.data import DataFile
from oocmkl.data.input import Input, open_for_fits, open_held_out

TABLE = "x,site,u,y\n1,a,10,0.5\n3,b,20,1.5\n,a,30,2.5\n1000,c,40,3.5\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rows.csv").write_text(TABLE)
    return tmp_path


def opened(source, labelled=True):
    return open_for_fits(source, labelled, False, "256MiB", 1, None)


def test_side_columns_and_further_labels_are_no_features(folder):
    table = DataFile(folder / "rows.csv", label="y", ignore=("site", "u"))
    with opened(Input(table, more_labels=("u",), side_columns=("site",))) as data:
        assert data.schema.input_names == ["x"]
        assert data.side_columns["site"].tolist() == ["a", "b", "a", "c"]
        assert data.labels.tolist() == [[0.5, 10], [1.5, 20], [2.5, 30], [3.5, 40]]


def test_a_row_that_the_label_file_leaves_out_shapes_no_fill(folder):
    (folder / "labels.txt").write_text("1\n2\n1\nNA\n")
    np.save(folder / "weights.npy", [1.0, 2.0, 3.0, 4.0])
    table = DataFile(folder / "rows.csv", ignore=("site", "u", "y"))
    with opened(Input(table, folder / "labels.txt", folder / "weights.npy")) as data:
        assert data.weights.tolist() == [1, 2, 3, 0]
        assert data.labels[:3].tolist() == [1, 2, 1]
        assert data.source.read(0, 4)[2, 0] == 2  # the mean of 1 and 3


def test_held_out_rows_are_encoded_as_in_training(folder):
    (folder / "new.csv").write_text("x,site,u,y\n3,b,20,9.5\n")
    with (
        opened(Input(DataFile(folder / "rows.csv"))) as data,
        open_held_out(Input(DataFile(folder / "new.csv")), data.schema, "256MiB", 1) as held,
    ):
        np.testing.assert_array_equal(held.source.read(0, 1), data.source.read(1, 2))
        assert held.labels.tolist() == [9.5]


def test_an_array_needs_a_label_file_unless_no_labels_are_wanted(folder):
    np.save(folder / "rows.npy", np.eye(3))
    source = Input(DataFile(folder / "rows.npy"))
    with pytest.raises(ValueError, match="holds no labels"), opened(source):
        pass
    with opened(source, labelled=False) as data:
        assert data.labels is None
