"""Arrays, DataFrames, Parquet, named views and the schema that describes them."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from oocmkl.data import DataFile, Schema, open_training
from oocmkl.data.read_context import ReadContext

NAMES = [
    *("age", "city=(missing)", "city=Bern", "city=Oslo", "grade=(missing)", "grade=1", "grade=2"),
    *("member", "visits", "seen"),
]
VALUES = [
    [30, 0, 0, 1, 0, 1, 0, 1, 1, 86400],
    [40, 0, 1, 0, 0, 0, 1, 0, 3, 43200],
    [50, 1, 0, 0, 0, 0, 1, 1, 2, 0],
    [40, 0, 0, 1, 1, 0, 0, 0, 2, 43200],
]


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "age": [30, np.nan, 50, 40],
            "city": ["Oslo", "Bern", None, "Oslo"],
            "grade": pd.Categorical(["1", "2", "2", None]),
            "member": [True, False, True, False],
            "visits": pd.array([1, 3, None, 2], dtype="Int64"),
            "seen": pd.to_datetime(["1970-01-02", None, "1970-01-01", None]),
        },
        index=[9, 4, 7, 1],
    )


def test_a_frame_is_encoded_and_filled(desk, frame):
    opened = desk.train(frame, labelled=False)
    assert_array_equal(opened.X, VALUES)
    assert_array_equal(opened.dataset.source.read(1, 3), VALUES[1:3])
    assert opened.schema.feature_names() == NAMES
    assert_array_equal(desk.train(frame.astype(object), labelled=False).X, VALUES)


def test_parquet_reads_as_its_frame(desk, frame):
    frame.assign(y=list("abab")).to_parquet(desk.folder / "data.parquet", compression="zstd")
    opened = desk.train(desk.folder / "data.parquet")
    assert_array_equal(opened.X, VALUES)
    assert (opened.labels, opened.schema.feature_names()) == (list("abab"), NAMES)
    assert_array_equal(desk.predict(frame, opened).X, VALUES)


def test_bad_parquet_is_refused_by_cause(desk):
    path = desk.folder / "data.parquet"
    for columns, message in [
        ({"x": [1, np.inf], "y": [0, 1]}, r"row 2, column 1 \('x'\): infinity"),
        ({"x": [[1], [2]], "y": [0, 1]}, "plain columns"),
    ]:
        pd.DataFrame(columns).to_parquet(path)
        with pytest.raises(ValueError, match=message):
            desk.train(path)
    with pytest.raises(ValueError, match="not a sound Parquet"):
        desk.train(desk.file(path.read_bytes()[:-20]))


def test_a_frame_for_prediction_is_matched_by_name(desk, frame):
    trained = desk.train(frame, labelled=False)
    assert_array_equal(desk.predict(frame.iloc[2:3, ::-1], trained).X, VALUES[2:3])
    assert_array_equal(desk.predict(frame[:2].assign(grade=[1.0, 2.0]), trained).X, VALUES[:2])
    with pytest.raises(ValueError, match="should match those that were passed during fit"):
        desk.predict(frame.drop(columns="age"), trained)
    with pytest.raises(ValueError, match=r"'age'\) holds text, where numbers are needed"):
        desk.predict(frame.assign(age="old"), trained)
    with pytest.raises(ValueError, match="trained on text columns"):
        desk.predict(np.zeros((1, 6)), trained)


def test_a_frame_is_not_copied():
    frame = pd.DataFrame(np.ones((200_000, 20)), columns=list("abcdefghijklmnopqrst"))
    tracemalloc.start()
    open_training(frame, labelled=False, context=ReadContext(2**23, 1, None, int, str)).source.read(
        0, 1000
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, scipy.sparse.dok_array])
def test_a_wrong_width_is_worded_as_in_scikit_learn(desk, wrap):
    trained = desk.train(wrap(np.eye(4)), labelled=False)
    with pytest.raises(ValueError, match="X has 3 features, but M is expecting 4 features as in"):
        desk.predict(wrap(np.eye(3)), trained, owner="M")


def test_an_array_is_left_as_it_is(desk):
    X = np.array([[1, np.nan]], dtype=np.float32)
    assert np.shares_memory(desk.train(X, labelled=False).X, X)
    with pytest.raises(ValueError, match="no value to fill"):
        desk.predict(pd.DataFrame(X), desk.train(X, labelled=False))


@pytest.fixture
def views(desk):
    np.save(desk.folder / "image.npy", [[1, 2], [3, 4]])
    return {
        "image": desk.folder / "image.npy",
        "clinic": desk.file("sex,age,ill\nf,30,yes\nm,40,no\n", label="ill"),
        "genes": desk.file("g1,g2,age\n5,6,7\n8,9,0\n", "genes.csv"),
    }


def test_views_lie_side_by_side(desk, views):
    trained = desk.train(views)
    assert trained.X.tolist() == [[1, 2, 1, 0, 30, 5, 6, 7], [3, 4, 0, 1, 40, 8, 9, 0]]
    assert trained.labels == ["yes", "no"]
    assert {name: view.tolist() for name, view in trained.schema.views.items()} == {
        "image": [0, 1],
        "clinic": [2, 3, 4],
        "genes": [5, 6, 7],
    }
    later = dict(reversed(views.items())) | {"image": scipy.sparse.csr_array([[1, 2], [3, 4]])}
    later["clinic"] = DataFile(views["clinic"].path)
    opened = desk.predict(later, trained, labelled=True)
    assert opened.dataset.source.sparse
    assert (opened.X.tolist(), opened.labels) == (trained.X.tolist(), trained.labels)


def test_views_that_do_not_line_up_are_refused(desk, views):
    with pytest.raises(ValueError, match="'genes' has 2; View 'more' has 3"):
        desk.train(views | {"more": np.eye(3)})
    with pytest.raises(ValueError, match="different labels in row 2"):
        desk.train({"a": desk.file("1 1:1\n2 1:1\n", "a"), "b": desk.file("1 1:1\n3 1:1\n", "b")})
    with pytest.raises(ValueError, match="expecting the views 'image', 'clinic', 'genes'"):
        desk.predict(np.eye(8), desk.train(views))


@pytest.mark.parametrize(
    ("features", "positions"),
    [
        (2, [2, 3]),
        (-1, [7]),
        ("sex", [2, 3]),
        ("genes/age", [7]),
        ("g[0-9]", [5, 6]),
        ("clinic/*", [2, 3, 4]),
        ("image", [0, 1]),
        (slice(1, 4), [1, 2, 3, 4]),
        (range(2), [0, 1]),
        (["g2", np.int64(0), [2]], [6, 0, 2, 3]),
        (np.array(["g2", "g1"]), [6, 5]),
    ],
)
def test_positions_survive_saving(desk, views, features, positions):
    schema = desk.train(views).schema
    loaded = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    assert loaded == schema
    assert loaded.positions(features).tolist() == positions
    assert loaded.input_of().tolist() == [0, 1, 2, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("imag", "Did you mean 'image'"),
        ("age", "Several views"),
        (7, "has 7 feature"),
        (1.5, "takes column positions"),
        ([], "picks no column"),
    ],
)
def test_wrong_features_are_named(desk, views, features, message):
    with pytest.raises(ValueError, match=message):
        desk.train(views).schema.positions(features)


def test_a_wide_schema_stays_small(desk):
    schema = desk.train(desk.file("1 1:1\n2 1400000:1\n")).schema
    assert len(json.dumps(schema.to_json())) < 500
    assert schema.positions(-1).tolist() == [1_399_999]


def test_parquet_with_an_identifier_and_a_late_category(desk):
    n = 12_000
    path = desk.folder / "data.parquet"
    pd.DataFrame({"id": [f"r{i}" for i in range(n)], "c": ["u", "v"] * (n // 2)}).to_parquet(path)
    trained = desk.train(path, labelled=False)
    assert trained.schema.feature_names() == ["c=u", "c=v"]
    pd.DataFrame({"id": "r", "c": ["u", *(f"new{i}" for i in range(n)), "v"]}).to_parquet(path)
    assert desk.predict(path, trained).X.tolist() == [[1, 0]] + [[0, 0]] * n + [[0, 1]]
