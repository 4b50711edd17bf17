"""Rows without a label, or of weight 0, are as good as absent."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from oocmkl import DataFile
from oocmkl.data import convert
from oocmkl.data.column import read_column, read_labels
from oocmkl.data.encoding import learn_layout
from oocmkl.data.left_out import weighted_table
from oocmkl.data.messages import Deferred
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.arff import MOST_DENSE_ATTRIBUTES
from oocmkl.data.readers.frames import read_frame
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import Schema
from oocmkl.migrations.reading import ReadingRules
from tests.plain import MKLClassifier, MKLRegressor

RANDOM = np.random.default_rng(0)
KEPT = np.arange(60) % 6 != 0
# The rows to leave out have huge numbers, a category of their own and the only missing text.
TABLE = pd.DataFrame(
    {
        "x": np.where(KEPT, np.where(np.arange(60) % 7, RANDOM.normal(size=60), np.nan), 1e6),
        "city": np.where(KEPT, RANDOM.choice(["Oslo", "Rome"], 60), ["Bern"] * 30 + [None] * 30),
        "y": RANDOM.choice(["no", "yes"], 60),
    }
)
FEATURES = TABLE[["x", "city"]]


def written(table, path):
    if path.suffix == ".parquet":
        table.to_parquet(path, row_group_size=13, index=False)
    elif path.suffix == ".arff":
        header = "@relation r\n@attribute x numeric\n@attribute city string\n@attribute y {no,yes}"
        path.write_text(f"{header}\n@data\n{table.to_csv(index=False, header=False, na_rep='?')}")
    elif path.suffix == ".zarr":
        convert(written(table, path.with_suffix(".csv")), path)
    else:
        table.to_csv(path, index=False)
    return path


def assert_same(model, expected):
    assert_allclose(
        model.decision_function(FEATURES[KEPT]),
        expected.decision_function(FEATURES[KEPT]),
        atol=1e-2,
    )
    ours, theirs = (each._model.description.schema.layouts[0] for each in (model, expected))
    assert ours.categories == theirs.categories == {1: ["Oslo", "Rome"]}
    assert_allclose(ours.fills, [TABLE.x[KEPT].mean(), -1])


@pytest.fixture(scope="module")
def expected():
    return MKLClassifier().fit(FEATURES[KEPT], TABLE.y[KEPT])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arff", "zarr"])
def test_rows_without_a_label_are_left_out(suffix, expected, tmp_path, caplog):
    path = written(TABLE.assign(y=TABLE.y.where(KEPT)), tmp_path / f"t.{suffix}")
    with caplog.at_level("INFO", "oocmkl"):
        model = MKLClassifier().fit(path)
    assert caplog.text.count("10 of 60 rows have no label") == 1
    assert_same(model, expected)
    assert KEPT[model.support_].all()
    assert_same(MKLClassifier().fit(path, sample_weight=np.ones(60)), expected)


def test_rows_of_weight_zero_shape_nothing(expected, tmp_path):
    assert_same(MKLClassifier().fit(FEATURES, TABLE.y, 1.0 * KEPT), expected)
    path = written(TABLE.assign(w=1 * KEPT), tmp_path / "t.csv")
    assert_same(MKLClassifier().fit(DataFile(path, label="y", weight="w")), expected)


def test_a_cluster_leaves_out_the_same_rows(tmp_path):
    from distributed import Client

    whole = written(TABLE, tmp_path / "whole.parquet")
    partial = written(TABLE.assign(y=TABLE.y.where(KEPT)), tmp_path / "partial.parquet")
    model = MKLClassifier(n_centers=60, tol=1e-6)
    expected = MKLClassifier(**model.get_params()).fit(FEATURES[KEPT], TABLE.y[KEPT])
    with Client(processes=False, n_workers=1, dashboard_address=None):
        assert_same(model.fit(partial), expected)
        assert_same(model.fit(partial, sample_weight=np.ones(60)), expected)
        assert_same(model.fit(whole, sample_weight=1.0 * KEPT), expected)


def test_a_job_resumes_with_fills_from_all_rows(desk):
    job = ReadContext(2**26, 1, lambda: desk.scratch, lambda: None, print)
    raw = read_frame(FEATURES, ReadRequest(DataFile("X"), labelled=False), job)
    weighted = weighted_table(raw, KEPT, job)
    of_all, of_kept = (
        learn_layout(raw, table, ReadingRules(), Deferred()) for table in (raw.table, weighted)
    )
    assert of_all != of_kept
    for earlier in of_all, of_kept:
        (rules,) = ReadingRules.of_job(Schema([earlier]).to_json())
        assert learn_layout(raw, weighted, rules, Deferred()) == earlier


def test_scoring_gives_no_weight_to_rows_without_a_label(desk):
    trained = desk.train(desk.file("x,y\n1,2\n2,3\n"))
    rows = desk.predict(desk.file("x,y\n1,\n2,5\n3,?\n", "new.csv"), trained, labelled=True)
    assert (rows.labels, rows.dataset.weights.tolist()) == ([5, 5, 5], [0, 1, 0])


def test_what_stays_an_error(desk):
    with pytest.raises(ValueError, match="missing in every row"):
        desk.train(desk.file("x,y\n1,\n2,\n", label="y"))
    with pytest.raises(ValueError, match="y contains NaN"):
        MKLRegressor().fit(np.eye(3), [1, np.nan, 2])


@pytest.fixture
def job(tmp_path):
    return ReadContext(2**26, 1, lambda: tmp_path, lambda: None, print)


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("label\ncat\ndog\n\ndog\ncat\n", ["cat", "dog", None, "dog", "cat"]),
        ('label\n""\ncat\ndog\ndog\nNA\n\n', [None, "cat", "dog", "dog", None]),
        ("label\ncat\ndog\ndog\ncat\n\n", ["cat", "dog", "dog", "cat", None]),
        ("a cat\ndog\n\ndog\na cat\n", ["a cat", "dog", None, "dog", "a cat"]),
        ("cat\n\ndog\n\ndog\ncat\ncat\n\n", ["cat", "dog", "dog", "cat", "cat"]),
        ("# y\n1\nnan\n3\n4\n5\n", [1, None, 3, 4, 5]),
        ("y\n\n1.5\n2\n3\n4", [None, 1.5, 2, 3, 4]),
    ],
)
def test_a_label_file_keeps_its_rows(content, labels, tmp_path, job):
    (path := tmp_path / "y.txt").write_text(content)
    values, has_label = read_labels(path, 5, "utf-8", job)
    has_label = np.ones(5, bool) if has_label is None else has_label
    assert np.where(has_label, values.astype(object), None).tolist() == labels
    assert set(values.tolist()) <= set(labels)


def test_a_header_never_stands_in_for_a_lost_line(tmp_path, job):
    (path := tmp_path / "y.txt").write_text("label\ncat\ndog\ndog\ncat\n")
    with pytest.raises(ValueError, match="5 rows, but has 4 lines below 'label'"):
        read_labels(path, 5, "utf-8", job)
    path.write_text("w\n1\n\n2\n")
    with pytest.raises(ValueError, match="row 2: the value is missing"):
        read_column(path, 3, "utf-8", job)


def test_an_empty_column_is_reported_as_empty(desk):
    rows = desk.train(desk.file("x,c,y\n1,,a\n2,,b\n", categorical=["c"]))
    assert_array_equal(rows.X, [[1], [2]])
    assert [note.split(": ", 1)[1] for note in rows.notes if "'c'" in note] == [
        "left out as empty: 'c'."
    ]


def test_a_sparse_row_may_lack_its_label(desk):
    attributes = "".join(f"@attribute x{i} numeric\n" for i in range(MOST_DENSE_ATTRIBUTES + 1))
    label = MOST_DENSE_ATTRIBUTES + 1
    data = f"{{0 1, {label} b}}\n{{1 1, {label} ?}}\n{{2 1}}\n"
    rows = desk.train(desk.file(f"@relation r\n{attributes}@attribute y {{a,b}}\n@data\n{data}"))
    assert rows.dataset.source.sparse
    assert (rows.labels, rows.dataset.weights.tolist()) == (["b", "b", "a"], [1, 0, 1])
