"""A mistake gets an error that names it."""

import numpy as np
import pytest

from oocmkl import MKLClassifier, MKLRegressor
from oocmkl.kernels import RBF, Kernel, Laplacian, Linear, Polynomial, Precomputed
from tests.reference import Intersection, problem

# Reading this would fail, so any other error came first.
UNREAD = "no such file.csv"

BAD = {
    "kernels": ["rbf", [], [RBF], ["rbf"], 3],
    "combine": ["mean", None],
    "p": [0.5, np.nan, "2", None, True],
    "lam": [0, -1, np.inf],
    "C": [0, np.inf, "1", [1]],
    "tol": [0, None],
    "regularizer": ["l1"],
    "scale": [True, "minmax"],
    "normalize": ["l2", False],
    "init": ["zeros", [0, 0], [1, -1], [[1]], ["a"], [np.nan], None],
    "max_kernels": [0, 1.5],
    "class_weight": ["auto", [1, 2], {0: -1}, {0: "1"}],
    "shared_weights": ["yes"],
    "store": [True],
    "workdir": [3],
    "checkpoint_every": [-1],
    "max_time": [-1, "1h"],
    "random_state": [-1, 0.5, "a"],
    "n_jobs": [0, "all"],
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in BAD.items() for value in values], ids=str
)
def test_a_parameter_is_named_before_any_data_is_read(name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        MKLClassifier(**{name: value}).fit(UNREAD)


@pytest.mark.parametrize(
    ("estimator", "complaint"),
    [
        (MKLRegressor(epsilon=-1), "epsilon"),
        (MKLClassifier(memory="lots"), "lots"),
        (MKLClassifier(disk="lots"), "lots"),
        (MKLClassifier([RBF("scale", name="mine")]), "'mine': gamma"),
        (MKLClassifier([Laplacian([1, 0])]), "gamma"),
        (MKLClassifier([RBF([])]), "gamma"),
        (MKLClassifier([Polynomial(2, None)]), "gamma"),
        (MKLClassifier([Polynomial(1.5)]), "degree"),
        (MKLClassifier([Polynomial(2, coef0=-1)]), "coef0"),
        (MKLClassifier([Kernel()]), "__call__ or distance"),
        (MKLClassifier([RBF(), Linear(name="flat")], combine="product"), "'flat'"),
        (MKLClassifier([Intersection()], combine="product"), "'Intersection'"),
        (MKLClassifier("precomputed", normalize="cosine"), "cosine"),
    ],
)
def test_a_kernel_or_a_size_is_named_before_any_data_is_read(estimator, complaint):
    with pytest.raises(ValueError, match=complaint):
        estimator.fit(UNREAD)


class Pairwise(Kernel):
    def __call__(self, A, B):
        return np.ones(len(A))


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"kernels": [RBF(features=4)]}, "column 4"),
        ({"kernels": [RBF(features="age")]}, "'age'"),
        ({"kernels": [RBF(features=[])]}, "no column"),
        ({"kernels": [RBF([1, 2])], "init": [1, 1, 1]}, "2 weights"),
        ({"kernels": [Pairwise()]}, "'Pairwise' returned shape"),
        ({"kernels": [Precomputed(np.eye(120))]}, "features=j"),
        ({"kernels": [Precomputed(np.eye(120), features=0)]}, "must hold row numbers"),
        ({"class_weight": {"0": 2}}, "class_weight names"),
        ({"class_weight": {0: 0}}, "two classes"),
    ],
)
def test_a_parameter_that_does_not_fit_the_data(parameters, complaint):
    with pytest.raises(ValueError, match=complaint):
        MKLClassifier(**parameters).fit(*problem())


@pytest.mark.parametrize(
    ("kind", "y", "weights", "complaint"),
    [
        (MKLClassifier, [0, 1, 0], None, "4 and 3"),
        (MKLClassifier, np.array([0, "a", 0, "a"], object), None, "mix text and numbers"),
        (MKLClassifier, [0.5, 1, 0.5, 1], None, "continuous"),
        (MKLClassifier, np.array([0.5, 1, 0.5, 1], object), None, "continuous"),
        (MKLRegressor, list("abab"), None, "needs numbers"),
        (MKLRegressor, [1j, 1, 2, 3], None, "Complex"),
        (MKLRegressor, [1e200, 1, 2, 3], None, "limit"),
        (MKLClassifier, [0, 1, 0, 1], [1, 1], "sample_weight"),
        (MKLClassifier, [0, 1, 0, 1], [1, 1, -1, 1], "row 2"),
        (MKLClassifier, [0, 1, 0, 1], [0, 0, 0, 0], "zero"),
    ],
)
def test_bad_labels_and_weights(kind, y, weights, complaint):
    with pytest.raises(ValueError, match=complaint):
        kind().fit(np.eye(4), y, weights)
