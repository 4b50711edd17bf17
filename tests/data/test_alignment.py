"""Rows that have names are matched by them, and doubtful cases are refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score, train_test_split

from oocmkl import DataFile, Views, fit_path, load
from oocmkl.data.alignment import training_stack
from oocmkl.data.views import aligned
from tests.plain import MKLClassifier

IDS = [f"s{row}" for row in range(40)]
X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), IDS).add_prefix("c")
Y = X.c0 + X.c2 > 0
WEIGHTS = pd.Series(np.linspace(0.1, 3, 40), IDS)
A, B = X[["c0", "c1"]], X[["c2", "c3"]]
KERNELS = [view @ view.T for view in (A, B)]


def shuffled(table, seed=0):
    return table.sample(frac=1, random_state=seed)


def scrambled(kernel, seed):
    return shuffled(shuffled(kernel, seed).T, seed + 1).T


@pytest.mark.parametrize("parameters", [{}, {"n_centers": 20}, {"C": "auto"}])
def test_labels_and_weights_follow_a_frame(parameters):
    expected = MKLClassifier(**parameters).fit(X, Y.to_numpy(), WEIGHTS.to_numpy())
    model = MKLClassifier(**parameters).fit(X, shuffled(Y), shuffled(WEIGHTS, 1))
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-4)
    right = np.average(model.predict(X) == Y, weights=WEIGHTS)
    assert model.score(X, shuffled(Y), shuffled(WEIGHTS, 1)) == pytest.approx(right)


def test_a_dict_of_frames_is_joined_in_every_method():
    plain, views = {"a": A, "b": B}, {"a": A, "b": shuffled(B, 2)}
    expected = MKLClassifier().fit(plain, Y.to_numpy())
    (model,) = fit_path(MKLClassifier(), views, shuffled(Y), C=[1.0])
    assert_allclose(model.decision_function(views), expected.decision_function(plain), atol=1e-4)
    assert model.view_importance(views, shuffled(Y)) == model.view_importance(plain, Y.to_numpy())


@pytest.mark.parametrize(
    ("rows", "labels", "expected"),
    [
        (["a", "a", "b"], ["a", "a", "b"], [0, 1, 2]),
        (["a", "b", "c"], [0, 1, 2], [0, 1, 2]),
        ([0, 1, 2], [7, 1, 4], [0, 1, 2]),
        ([7, 1, 4], [0, 1, 2], [0, 1, 2]),
        ([2, 0], [0, 1, 2], [2, 0]),
        (["b", "b", "a"], ["a", "b"], [1, 1, 0]),
        (["7", "1", "4"], [1, 4, 7], [2, 0, 1]),
        (pd.Index([0, 1, 2], name="id"), pd.Index([2, 0, 1], name="id"), [1, 2, 0]),
        ([("a", 1), ("a", 2)], [("a", 2), ("a", 1)], [1, 0]),
    ],
)
def test_which_label_goes_with_each_row(rows, labels, expected):
    y = pd.Series(range(len(labels)), pd.Index(labels))
    assert_array_equal(aligned(pd.DataFrame({"x": 0}, pd.Index(rows)), y), expected)


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([2, 0, 1], [0, 1, 2], "by index or by position"),
        ([0, 1, 2], [2, 0, 1], "by index or by position"),
        (["a", "b", "c"], ["a", "b", "d"], "no value for 1"),
        (["a", "b", "a"], ["a", "a", "b"], "more than once"),
    ],
)
def test_doubtful_labels_are_refused(rows, labels, message):
    frame = pd.DataFrame({"x": 0}, rows)
    for data in frame, {"a": frame}, Views({"a": frame}):
        with pytest.raises(ValueError, match=message):
            aligned(data, pd.Series(0, labels))


def test_a_rebuilt_view_beside_a_shuffled_one_is_refused(desk):
    first = shuffled(A.reset_index(drop=True))
    views = {"a": first, "b": B.reset_index(drop=True)}
    for attempt in Views, lambda views: desk.train(views, labelled=False):
        with pytest.raises(ValueError, match="by index or by position"):
            attempt(views)


def test_a_rebuilt_view_beside_a_named_one_goes_by_position(desk):
    for first, second in (A, B.reset_index(drop=True)), (A.reset_index(drop=True), B):
        views = {"a": first, "b": second}
        assert_array_equal(desk.train(views, labelled=False).X, X)
        train, _, rows, _ = train_test_split(Views(views), X, random_state=0)
        assert_array_equal(np.asarray(train), rows)
        assert_array_equal(aligned(views, shuffled(Y)), Y)


def test_files_must_agree_in_their_ids(tmp_path):
    a, b, other = (tmp_path / name for name in ("a.csv", "b.parquet", "other.csv"))
    A.assign(y=Y).to_csv(a, index_label="id")
    B.rename_axis("id").reset_index().to_parquet(b)
    B.iloc[[0, 1, 3, 2, *range(4, 40)]].to_csv(other, index_label="id")
    first = DataFile(a, id="id", label="y")
    message = "'s2' in row 3, where View 'b' has 's3'"
    with pytest.raises(ValueError, match=message):
        MKLClassifier().fit({"a": first, "b": DataFile(other, id="id")})
    with pytest.raises(ValueError, match="in row 1"):
        MKLClassifier().fit({"a": first, "b": B[::-1]})
    MKLClassifier().fit({"a": first, "b": DataFile(b, id="id")}).save(tmp_path / "m.mkl")
    model = load(tmp_path / "m.mkl")
    assert_array_equal(model.predict({"a": a, "b": b}), model.predict({"a": A, "b": B}))
    with pytest.raises(ValueError, match=message):
        model.predict({"a": a, "b": other})


def test_labels_follow_the_ids_of_a_file(tmp_path):
    X.to_csv(path := tmp_path / "x.csv", index_label="id")
    assert_array_equal(aligned(DataFile(path, id="id"), shuffled(Y)), Y)


def test_labelled_kernels_are_matched_on_both_sides(tmp_path):
    train, new = IDS[:30], IDS[30:]
    expected = MKLClassifier("precomputed").fit(
        [K.loc[train, train].to_numpy() for K in KERNELS], Y[train].to_numpy()
    )
    values = expected.decision_function([K.loc[new, train].to_numpy() for K in KERNELS])
    stack = [scrambled(K.loc[train, train], 2 * k) for k, K in enumerate(KERNELS)]
    model = MKLClassifier("precomputed").fit(stack, shuffled(Y, 9))
    model.save(tmp_path / "m.mkl")
    later = [KERNELS[0].loc[new], scrambled(KERNELS[1].loc[new, train], 7)]
    for each in model, load(tmp_path / "m.mkl"), pickle.loads(pickle.dumps(model)):
        assert_allclose(each.decision_function(later), values, atol=2e-2)
    assert model.score(later, shuffled(Y)) == np.mean((values > 0) == Y[new])
    with pytest.raises(ValueError, match="no value for 1"):
        model.predict([K.loc[new, IDS[1:]] for K in KERNELS])


@pytest.mark.parametrize("names", [IDS, range(40)])
def test_splits_of_frames_score_as_arrays_do(names):
    data, y = X.set_axis(names), Y.set_axis(names)
    scores = [
        cross_val_score(MKLClassifier(), *pair, cv=2, error_score="raise")
        for pair in ((data, y), (data.to_numpy(), y.to_numpy()))
    ]
    assert_array_equal(*scores)


@pytest.mark.parametrize("header", [range(40), [f"V{column}" for column in range(40)]])
def test_a_kernel_with_names_on_one_side_moves_both(header):
    order = shuffled(X).index
    stack = [KERNELS[0], KERNELS[1].loc[order, order]]
    matched, _ = training_stack([kernel.set_axis(header, axis=1) for kernel in stack])
    assert_array_equal(matched, KERNELS)


def test_views_joins_slices_of_one_table():
    table = X.reset_index(drop=True)
    assert_array_equal(np.asarray(Views({"a": table[["c0"]], "b": table.iloc[::-1, 1:]})), X)
