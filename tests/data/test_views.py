"""`Views`: named views that are joined on their index and split by row."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from oocmkl import Views
from oocmkl.data.views import aligned
from tests.plain import MKLClassifier

ROWS = np.arange(12)


def frame(rows, name):
    return pd.DataFrame({name: rows * 1.0}, index=[f"r{row}" for row in rows])


def test_frames_and_labels_are_joined_on_their_index(desk):
    views = Views({"a": frame(ROWS, "x"), "b": frame(ROWS[::-1], "z").z, "c": ROWS[:, None]})
    assert_array_equal(desk.train(views, labelled=False).X, np.tile(ROWS, (3, 1)).T)
    y = frame(np.roll(np.arange(15), 4), "y").y
    assert_array_equal(aligned(views, y), ROWS)
    assert_array_equal(aligned(views[[5, 2, 2]], y), [5, 2, 2])
    with pytest.raises(ValueError, match=r"no value for 1 of the rows of X, such as 'r11'"):
        aligned(views, y[1:])


def test_a_split_keeps_the_views_together():
    sparse = scipy.sparse.coo_array(ROWS[:, None])
    views = Views({"a": frame(ROWS, "x"), "b": sparse, "c": ROWS[:, None].tolist()})
    train, _, rows, _ = train_test_split(views, ROWS, random_state=0)
    assert (train.shape, list(train.keys())) == ((9, 3), ["a", "b", "c"])
    assert_array_equal(np.asarray(train), np.tile(rows, (3, 1)).T)
    assert_array_equal(views[ROWS > 9]["c"], views[-2:]["a"])


def test_shuffled_views_and_labels_give_the_model_of_ordered_ones():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), index=range(100, 140))
    plain, y = {"a": table[[0]], "b": table[[1, 2]]}, table[1] > 0
    views, shuffled = Views(plain | {"b": plain["b"][::-1]}), y.sample(frac=1, random_state=0)
    expected, model = MKLClassifier().fit(plain, y), MKLClassifier().fit(views, shuffled)
    assert_allclose(model.decision_function(views), expected.decision_function(plain), atol=1e-4)
    assert model.score(views, shuffled) == expected.score(plain, y) > 0.9
    search = GridSearchCV(make_pipeline(MKLClassifier()), {"mklclassifier__C": [1]}, cv=2)
    assert search.fit(views, views.align(shuffled)).best_score_ > 0.7


def test_a_row_that_one_view_lacks_is_missing_there():
    with pytest.warns(UserWarning, match="Of 12 rows, 'a' lacks 1, 'b' lacks 2"):
        views = Views({"a": frame(ROWS[:-1], "x"), "b": frame(ROWS[2:], "z")})
    assert_array_equal(np.asarray(views).T, [[*ROWS[:-1], np.nan], [np.nan, np.nan, *ROWS[2:]]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (frame(ROWS + 20, "z"), "no index value in common"),
        (frame(ROWS // 2, "z"), "'b' has the index value 'r0' more than once"),
        (np.eye(3), "same number of rows"),
        (ROWS, r"shape \(12,\)"),
        ("b.csv", "is a file"),
    ],
)
def test_views_that_cannot_be_joined_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        Views({"a": frame(ROWS, "x"), "b": other})


def test_plain_containers_point_to_views(desk):
    with pytest.raises(ValueError, match="Expected 2D array"):
        desk.train(["some", "words"], labelled=False)
    lists = [np.ones((4, 2)), np.ones((4, 3))], [[[1, 2]], [[3]]], [[1, 2], [3]]
    for X in (*lists, [frame(ROWS, "x")] * 2, {"a": frame(ROWS, "x"), "b": np.eye(3)}):
        with pytest.raises(ValueError, match=r"oocmkl\.Views"):
            desk.train(X, labelled=False)
