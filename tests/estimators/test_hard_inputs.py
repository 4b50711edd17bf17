"""Inputs that break other SVM and MKL tools."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from oocmkl.kernels import RBF, ChiSquared, Laplacian, Linear, Polynomial, Precomputed
from tests import reference
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import AS_GIVEN, assert_gap_is_true, problem

pytestmark = pytest.mark.filterwarnings("error")

BANK = [RBF([0.2, 2.0]), Laplacian(0.5), Linear()]
EXACT = {"C": 1.0, "p": 2, **AS_GIVEN}


def numbered(n):
    return np.arange(float(n))[:, None]


@pytest.mark.parametrize("normalize", [None, "variance"])
@pytest.mark.parametrize("degree", [2, 3, 4])
def test_two_huge_rows_give_a_model_or_advice_to_scale(degree, normalize):
    X, model = [[1, 99999], [2, 99999]], MKLClassifier([Polynomial(degree)], scale=None)
    try:
        model.set_params(normalize=normalize, max_time=20).fit(X, [0, 1])
    except (ValueError, ConvergenceWarning) as advice:
        assert "Scale the features" in str(advice)
    else:
        assert_array_equal(model.predict(X), [0, 1])


def test_a_kernel_that_overflows_is_named():
    X, y = problem()
    with pytest.raises(ValueError, match=r"'steep'.*overflows"):
        MKLClassifier([RBF(), Polynomial(9, name="steep")], scale=None).fit(1e4 * X, y)
    huge = Precomputed(1e300 * np.eye(len(y)), features=0, name="huge")
    with pytest.raises(ValueError, match=r"'huge'.*too large"):
        MKLClassifier([huge]).fit(numbered(len(y)), y)


def test_a_new_row_that_overflows_is_named():
    X, y = problem()
    model = MKLClassifier([Polynomial(3)]).fit(X, y)
    X[7, 1] = 1e200
    with pytest.raises(ValueError, match="Row 7"):
        model.predict(X)


@pytest.mark.parametrize("kernels", [[RBF([20, 80])], None])
def test_a_large_offset_changes_nothing(kernels):
    X, y = problem()
    near, far = (MKLClassifier(kernels, scale=None, tol=1e-4) for _ in range(2))
    near.fit(X / 10, y), far.fit(X / 10 + 1e6, y)
    assert far.objective_ == pytest.approx(near.objective_, rel=2e-4)
    assert_allclose(far.decision_function(X / 10 + 1e6), near.decision_function(X / 10), atol=0.02)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_fine_detail_in_two_distant_clusters(form):
    """No shift brings both near zero, so float32 would round the detail away."""
    X, y = problem()
    X = X / 10 + 1e6 * (np.arange(len(y)) % 2)[:, None]
    assert_gap_is_true(MKLClassifier([RBF([20, 80])], **EXACT).fit(form(X), y), X, y)


@pytest.mark.parametrize("scale", ["auto", None])
@pytest.mark.parametrize("unit", [2.0**-100, 2.0**200])
def test_the_features_unit_does_not_matter(unit, scale):
    X, y = problem()
    plain, model = (MKLClassifier(scale=scale).fit(rows, y) for rows in (X, X * unit))
    assert model.objective_ == pytest.approx(plain.objective_, rel=2e-3)
    assert_allclose(model.decision_function(X * unit), plain.decision_function(X), atol=0.1)


def test_features_beyond_the_limit_are_refused():
    X, y = problem()
    X[3, 2] = -1e308
    with pytest.raises(ValueError, match=r"Column 2 .* limit"):
        MKLClassifier().fit(X, y)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_the_targets_unit_and_offset_do_not_matter(unit, offset):
    X, y = problem("regression")
    plain, model = (MKLRegressor().fit(X, values) for values in (y, y * unit + offset))
    assert model.objective_ == pytest.approx(plain.objective_ * unit**2, rel=2e-3)
    assert_allclose((model.predict(X) - offset) / unit, plain.predict(X), atol=0.05)


@pytest.mark.parametrize("kernels", [None, [Linear()]])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_constant_targets_need_no_support_vector(form, kernels):
    X = form(problem()[0])
    model = MKLRegressor(kernels).fit(X, np.full(X.shape[0], 7.0))
    assert len(model.support_) == 0
    assert_allclose(model.predict(X), 7.0, atol=1e-3)


@pytest.mark.parametrize("C", [1.0, 1000.0])
@pytest.mark.parametrize("width", [4, 300])
def test_repeated_rows_with_opposite_labels(width, C):
    X, y = problem(n=50, width=width)
    X, y = np.tile(X, (3, 1)), np.concatenate([y, y, np.where(np.arange(50) < 20, 1 - y, y)])
    kernels = [RBF([0.5 / width, 4 / width]), Laplacian(1 / width)]
    assert_gap_is_true(MKLClassifier(kernels, **EXACT | {"C": C}).fit(X, y), X, y)


@pytest.mark.parametrize("combine", ["sum", "product"])
def test_rows_that_are_all_alike(combine):
    y = np.arange(30) < 20
    assert MKLClassifier(combine=combine).fit(np.ones((30, 3)), y).predict(np.ones((1, 3)))[0]


@pytest.mark.parametrize("normalize", ["variance", "trace", "cosine", None])
@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_constant_kernels_get_no_weight(p, normalize):
    X, y = problem()
    X = np.column_stack([X, np.full(len(y), 3.0), np.zeros(len(y)), numbered(len(y))])
    kernels = [RBF(features=4), Linear(features=5), Precomputed(np.ones((120, 120)), features=6)]
    model = MKLClassifier([RBF(0.5), *kernels], p=p, normalize=normalize).fit(X, y)
    assert model.kernel_weights_[0] > 0
    assert not model.kernel_weights_[1:].any()
    assert np.isfinite(model.decision_function(X)).all()


def test_a_constant_feature_gets_no_weight_in_a_product():
    X, y = problem()
    X[:, 3] = 5.0
    weights = MKLClassifier(combine="product").fit(X, y).kernel_weights_
    assert weights[3] == 0 < weights[0]


def test_a_kernel_that_varies_only_on_rare_rows_is_not_taken_for_constant():
    X, y = problem(n=1500)
    rare = (np.arange(1500) == np.flatnonzero(y)[5]).astype(float)
    X = np.column_stack([numbered(1500), X])
    kernels = [Linear(features=4), Precomputed(np.outer(rare, rare), features=0)]
    model = MKLClassifier(kernels, **EXACT).fit(X, y)
    assert model.kernel_weights_[1] > 0
    assert_gap_is_true(model, X, y)


def flawed(flaw):
    X, y = problem()
    K, noise = reference.kernels([RBF(0.5)], X, X)[0], np.random.default_rng(0).normal(size=120)
    return flaw(K, noise), y


@pytest.mark.parametrize(
    ("flaw", "combine", "complaint"),
    [
        (lambda K, noise: K - np.outer(noise, noise), "sum", "indefinite"),
        (lambda K, noise: -np.log(K), "sum", "indefinite"),
        (lambda K, noise: K + noise / 10, "sum", "not symmetric"),
        (lambda K, noise: K * np.nan, "sum", "NaN"),
        (lambda K, noise: np.log(K), "product", "negative"),
        (lambda K, noise: K, "product", "similarities"),
    ],
)
def test_a_matrix_that_is_no_kernel_is_named(flaw, combine, complaint):
    K, y = flawed(flaw)
    with pytest.raises(ValueError, match=f"'mine'.*{complaint}"):
        MKLClassifier([Precomputed(K, features=0, name="mine")], combine=combine).fit(
            numbered(len(y)), y
        )


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_flaw_that_a_sample_misses_still_ends_training(symmetric):
    X, y = problem(n=1200)
    K = reference.kernels([RBF(0.5)], X, X)[0]
    first, second = np.flatnonzero(y == 0)[:3], np.flatnonzero(y == 1)[:3]
    K[first, second] = 50
    K[second, first] = 50 if symmetric else -50
    model = MKLClassifier([Precomputed(K, features=0, name="mine")], max_time=30)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            assert model.fit(numbered(1200), y).stop_reason_ != "max_time"
        except ValueError as error:
            assert "'mine'" in str(error)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_chi_squared_counts_empty_bins_as_zero_and_refuses_negative_ones(form):
    X, y = problem()
    X = np.maximum(X, 0) * [1, 1, 1, 0]
    model = MKLClassifier([ChiSquared([0.5, 2])], C=1.0, normalize=None).fit(form(X), y)
    assert_gap_is_true(model, X, y)
    X[5, 2] = -1
    for call in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(ValueError, match=r"ChiSquared.*column 2"):
            call(form(X))


@pytest.mark.parametrize("kernels", [BANK, [RBF(0.2)]], ids=["several", "one"])
@pytest.mark.parametrize("extreme", [{"C": 1e6}, {"C": 1e-6}, {"p": 1.001}, {"p": 100}], ids=str)
def test_extreme_parameters_stop_with_a_true_gap(extreme, kernels):
    X, y = problem()
    y[::5] = 1 - y[::5]
    assert_gap_is_true(MKLClassifier(kernels, max_time=30, **EXACT | extreme).fit(X, y), X, y)


def test_a_huge_c_on_rows_that_no_kernel_separates_stops_with_a_true_gap():
    X, y = problem(n=40, width=3)
    model = MKLClassifier([Linear(), Polynomial(2, features=0)], max_time=120, **EXACT | {"C": 1e6})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        assert model.fit(X, y).stop_reason_ != "max_time"
    gap = reference.lp_objective_and_gap(model, X, y)[1]
    assert model.duality_gap_ == pytest.approx(gap, abs=1e-4)


def test_one_class_and_no_rows():
    X, y = problem()
    with pytest.raises(ValueError, match="only one class, 'a'"):
        MKLClassifier().fit(X, ["a"] * len(y))
    with pytest.raises(ValueError, match=r"0 sample|no rows"):
        MKLClassifier().fit(X[:0], y[:0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_gap_in_an_array_is_located(value, name, form):
    X, y = problem()
    model = MKLClassifier().fit(form(X), y)
    X[40], X[41, 2] = 0, value
    for call in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(ValueError, match=f"{name} at row 41, column 2"):
            call(form(X))


@pytest.mark.parametrize("gap", [None, float("nan"), np.float32("nan")], ids=repr)
@pytest.mark.parametrize("kind", [MKLClassifier, MKLRegressor])
def test_a_missing_label_is_located(kind, gap):
    X, y = problem()
    y = y.astype(object)
    y[17] = gap
    with pytest.raises(ValueError, match="NaN at row 17"):
        kind().fit(X, y)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_rows_of_weight_zero_are_left_out(task):
    X, y = problem(task, n=700)
    kind, kept = MKLRegressor if task == "regression" else MKLClassifier, np.arange(700) % 4 > 0
    X[~kept] *= 100
    y[~kept] = 9 if task == "regression" else np.roll(y[~kept], 1)
    weighted, cut = kind().fit(X, y, kept.astype(float)), kind().fit(X[kept], y[kept])
    assert_array_equal(weighted.support_, np.flatnonzero(kept)[cut.support_])
    assert_allclose(weighted.dual_coef_, cut.dual_coef_, atol=1e-6)
    assert_allclose(weighted.predict(X), cut.predict(X), atol=1e-6)


def test_a_class_of_weight_zero_is_never_predicted():
    X, y = problem("multiclass")
    model = MKLClassifier(class_weight={1: 0}).fit(X, y)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert set(model.predict(3 * X)) == {0, 2}


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array(["no", "yes"], object),
        np.array([False, True]),
        np.array([2, 4], np.uint8),
        np.array([-1.0, 1.0]),
    ],
    ids=repr,
)
def test_any_two_labels_give_the_same_model(labels):
    X, y = problem()
    plain, model = MKLClassifier().fit(X, y), MKLClassifier().fit(X, labels[y])
    assert_array_equal(model.decision_function(X), plain.decision_function(X))
    assert_array_equal(model.predict(X), labels[plain.predict(X)], strict=True)


@pytest.mark.parametrize("share", [0.5, 0.001])
def test_rows_sorted_by_class_reach_the_same_optimum(share):
    X, signal = problem("regression", n=4000)
    y = signal > np.quantile(signal, 1 - share)
    order, model = np.argsort(y), MKLClassifier([RBF([0.2, 2.0])], memory="26MiB", **EXACT)
    shuffled = model.fit(X, y).objective_
    assert model.fit(X[order], y[order]).objective_ == pytest.approx(shuffled, rel=1e-3)
    assert model.stop_reason_ == "converged"


@pytest.mark.parametrize("labels", [np.arange(1000), np.arange(1000).astype(str)])
def test_a_different_label_in_each_row(labels):
    with pytest.raises(ValueError, match=r"1,000 classes.*regression.*another label column"):
        MKLClassifier().fit(problem(n=1000)[0], labels)


def test_each_class_finds_its_own_view():
    random, y = np.random.default_rng(0), np.arange(200) % 4
    views = {f"view {k}": random.normal(size=(200, 3)) + 3 * (y == k)[:, None] for k in range(4)}
    kernels = [RBF(features=name, name=name) for name in views]
    table = MKLClassifier(kernels, p=1).fit(views, y).weight_table(by="view")
    assert_array_equal(table["weight"].reshape(4, 4).argmax(axis=1), range(4))


def test_a_stack_of_the_wrong_shape():
    X, y = problem(n=30)
    stack = np.moveaxis(reference.kernels([RBF([1, 2])], X, X), 0, 2)
    with pytest.raises(ValueError, match=r"(?=.*\(30, 30, M\))(?=.*\(2, 30, 30\))"):
        MKLClassifier("precomputed").fit(np.moveaxis(stack, 2, 0), y)
    model = MKLClassifier("precomputed").fit(stack, y)
    with pytest.raises(ValueError, match=r"(?=.*\(n_new, 30, 2\))(?=.*\(5, 29, 2\))"):
        model.predict(stack[:5, :29])
