"""What a fitted estimator shows: decision values, weights, names and coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import oocmkl
from oocmkl.kernels import RBF, ChiSquared, Kernel, Laplacian, Linear, Polynomial, Precomputed
from oocmkl.regularizers import L1
from tests import reference
from tests.plain import MKLClassifier, MKLRegressor
from tests.reference import AS_GIVEN, assert_gap_is_true, problem

BANK = [RBF([0.2, 2.0]), Laplacian(0.5, features=[0, 3]), Polynomial(2, 0.3), Linear()]


def values_of(model, X):
    values = (
        model.predict(X) if isinstance(model, oocmkl.MKLRegressor) else model.decision_function(X)
    )
    return values.reshape(len(values), -1)


def assert_follows_formula(model, kernel_of, new):
    """`kernel_of(d)` is K_d between the new rows and all training rows."""
    parts = zip(np.atleast_2d(model.kernel_weights_), model.dual_coef_, strict=True)
    wanted = np.transpose([kernel_of(d)[:, model.support_] @ beta for d, beta in parts])
    assert_allclose(values_of(model, new), wanted + model.intercept_, atol=5e-4)


@pytest.mark.parametrize(
    ("task", "n", "parameters"),
    [
        ("binary", 120, {}),
        ("regression", 120, {}),
        ("regression", 1600, {}),
        ("multiclass", 120, {"p": 1}),
        ("multiclass", 120, {"shared_weights": True}),
        ("multiclass", 120, {"kernels": [RBF(np.geomspace(0.01, 100, 60)), Linear()]}),
        ("multiclass", 120, {"kernels": [RBF([9, 0.1, 1]), RBF([2, 0.5], features=1)], "p": 1}),
        ("multiclass", 120, {"kernels": BANK[:2], "combine": "product"}),
        ("binary", 120, {"kernels": [reference.Manhattan(), RBF(1)], "combine": "product"}),
    ],
)
def test_decision_values_follow_from_the_attributes(task, n, parameters):
    (X, y), new = problem(task, n), problem(n=70, seed=1)[0]
    kind = MKLRegressor if task == "regression" else MKLClassifier
    model = kind(**{"kernels": BANK, "C": 1.0} | AS_GIVEN | parameters).fit(X, y)
    assert_follows_formula(
        model, lambda d: reference.combined(model.kernels, new, X, d, model.combine)[0], new
    )


@pytest.mark.parametrize("normalize", ["variance", "trace", "cosine"])
def test_normalization(normalize):
    (X, y), new = problem(), problem(n=70, seed=1)[0]
    model = MKLClassifier(BANK, scale=None, normalize=normalize, C=10).fit(X, y)
    own = reference.kernels(BANK, X, X)
    trace = own.trace(0, 1, 2)
    size = {"trace": trace, "variance": trace / len(y) - own.mean(axis=(1, 2)), "cosine": 1}
    each = reference.kernels(BANK, new, X, cosine=normalize == "cosine")
    assert_follows_formula(model, lambda d: np.tensordot(d / size[normalize], each, 1), new)


@pytest.mark.parametrize("width", [6, 3000])
def test_sparse_and_dense_rows_give_one_model(width):
    X, y = sparse.random_array((100, width), density=3 / width, random_state=0), problem(n=100)[1]
    kernels = [RBF(0.5), Laplacian(0.5), ChiSquared(0.5), Polynomial(2)]
    models = [MKLClassifier(kernels, scale=None, tol=1e-7).fit(A, y) for A in (X, X.toarray())]
    wanted = models[1].decision_function(X.toarray())
    for model in models:
        for rows in (X.tocsc(), X.toarray()):
            assert_allclose(model.decision_function(rows), wanted, atol=3e-3)


def test_scaling_keeps_zeros_and_leaves_indicators_and_histograms_alone():
    X, y = problem()
    X = np.column_stack([np.maximum(X, 0) * [1, 50, 1, 1], X[:, 0] > 1])
    kernels = [RBF(0.5, features=[0, 1, 4]), ChiSquared(0.5, features=[2, 3])]
    model = MKLClassifier(kernels, normalize=None, C=1.0)
    standard, bounded = X.copy(), X.copy()
    standard[:, :2] /= X[:, :2].std(axis=0)
    bounded[:, :2] /= X[:, :2].max(axis=0)
    assert_gap_is_true(model.fit(X, y), standard, y)
    assert_gap_is_true(model.fit(sparse.csr_array(X), y), bounded, y)


def test_default_widths_follow_each_kernels_own_features():
    X, y = problem()
    kernels = [RBF(features=0), RBF(features=1), Laplacian(features=1)]
    model = MKLClassifier(kernels, scale=None).fit(X[:, [0, 0]] * [1, 32], y)
    gammas = np.reshape([float(name.split("=")[1]) for name in model.kernel_names_], (3, -1))
    assert_allclose(gammas[0] / gammas[1], 32**2, rtol=1e-4)
    assert gammas[0].min() < 1 / (2 * X[:, 0].var()) < gammas[0].max()
    assert gammas[2].min() < 1 / (32 * X[:, 0].std()) < gammas[2].max()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_coef_is_in_the_users_units(task, form):
    X, y = problem(task)
    X = X * [1, 1000, 0.01, 5] + [0, 7, -0.03, 20]
    kernels = [Linear(features=[0, 1]), Linear(), Polynomial(1, 3.0, features=[2, 0])]
    model = (MKLRegressor if task == "regression" else MKLClassifier)(kernels).fit(form(X), y)
    assert_allclose(X @ model.coef_.T + model.intercept_, values_of(model, form(X)), atol=1e-3)


def test_attributes_that_do_not_apply_are_absent():
    X, y = problem()
    with pytest.raises(NotFittedError):
        MKLClassifier().weight_table()
    assert not hasattr(MKLClassifier([Linear(), RBF()]).fit(X, y), "coef_")
    assert not hasattr(MKLClassifier("precomputed").fit([X @ X.T], y), "feature_importances_")


def test_kernel_names():
    X, y = problem(width=6)
    kernels = [RBF([0.5, 2]), RBF(1, name="near"), Laplacian(1, features=slice(1, 3))]
    kernels += [Polynomial(3, [1, 2], features=0), Linear(features=range(6))]
    kernels += [Linear(features=[[0, 1], 5]), reference.Manhattan()]
    assert MKLClassifier(kernels).fit(X, y).kernel_names_ == [
        "RBF gamma=0.5",
        "RBF gamma=2",
        "near",
        "Laplacian[1:3] gamma=1",
        "Polynomial3[0] gamma=1",
        "Polynomial3[0] gamma=2",
        "Linear[0,1,2,3,+2]",
        "Linear[0,1,5]",
        "Manhattan",
    ]


@pytest.mark.parametrize("combine", ["sum", "product"])
def test_names_patterns_and_views_pick_the_same_columns_as_positions(combine):
    pandas = pytest.importorskip("pandas")
    X, y = problem()
    frame = pandas.DataFrame(X, columns=["age", "gene_a", "gene_b", "dose"])
    views = {"clinic": X[:, [0, 3]], "genes": X[:, 1:3]}

    def values(rows, *features):
        model = MKLClassifier([RBF(features=f) for f in features], combine=combine, tol=1e-7)
        return model.fit(rows, y).decision_function(rows)

    wanted = values(X, [0, 3], [1, 2])
    assert_allclose(values(frame, ["age", "dose"], ["gene_*", "gene_a"]), wanted, atol=3e-3)
    assert_allclose(values(views, "clinic", "genes"), wanted, atol=3e-3)


def test_a_text_column_is_one_feature():
    pandas = pytest.importorskip("pandas")
    X, y = problem()
    frame = pandas.DataFrame({"noise": X[:, 3], "city": np.array(["Oslo", "Rome"])[y]})
    model = MKLClassifier(combine="product", p=1).fit(frame, y)
    assert model.kernel_names_ == list(model.feature_names_in_) == ["noise", "city"]
    assert_array_equal(model.feature_importances_, model.kernel_weights_)
    assert model.kernel_weights_[1] > 10 * model.kernel_weights_[0]


def test_weight_table():
    X, y = problem("multiclass")
    views, labels = {"signal": X[:, :3], "noise": X[:, 3:]}, np.array(["a", "b", "c"])[y]
    model = MKLClassifier().fit(views, labels)
    weights, table = model.kernel_weights_, model.weight_table()
    assert table["name"].tolist() == 3 * model.kernel_names_
    assert_array_equal(table["class"], np.repeat(["a", "b", "c"], weights.shape[1]))
    assert_allclose(table["share"], (weights / weights.sum(axis=1, keepdims=True)).ravel())
    by_view = model.weight_table(by="view")
    assert by_view["name"].tolist() == 3 * ["signal", "noise"]
    apart, together = np.hsplit(weights.reshape(3, 3, -1).sum(axis=2), [2])
    worth = np.add.reduceat(model.feature_importances_, [0, 3])
    assert_allclose(by_view["weight"], (apart + together * worth).ravel())
    assert list(MKLClassifier().fit(views, y > 0).weight_table()) == ["name", "weight", "share"]
    with pytest.raises(ValueError, match="by must"):
        model.weight_table(by="column")


class SharedLetters(Kernel):
    """A kernel on strings, which the rows refer to by number."""

    raw = True

    def __init__(self, words, **keywords):
        super().__init__(**keywords)
        self.words = [set(word) for word in words]

    def __call__(self, A, B):
        return [[len(self.words[int(a)] & self.words[int(b)]) for b in B[:, 0]] for a in A[:, 0]]


def test_codes_are_not_scaled_and_stay_out_of_other_kernels():
    X, y = problem(n=60)
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdef"), 3)) + "xy"[label] for label in y]
    rows, own = np.column_stack([X, np.arange(60)]), SharedLetters(words, features=4)
    model = MKLClassifier([own, RBF(0.5)], normalize=None, C=1.0).fit(rows, y)
    rows[:, :4] /= X.std(axis=0)
    assert_gap_is_true(model.set_params(kernels=[own, RBF(0.5, features=range(4))]), rows, y)


def test_prediction_reads_only_support_vectors_entries_of_a_matrix():
    X, y = problem()
    K, numbers = reference.kernels([RBF(0.5)], X, X)[0], np.arange(120)[:, None]
    model = MKLClassifier([Precomputed(K, features=0)], normalize=None).fit(numbers[:90], y[:90])
    wanted = K[90:, model.support_] @ model.dual_coef_[0] + model.intercept_
    K[:90], K[:, np.setdiff1d(numbers, model.support_)] = np.nan, np.nan
    assert_allclose(model.decision_function(numbers[90:]), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("task", "n", "parameters"),
    [
        ("multiclass", 700, {"init": "random"}),
        ("binary", 700, {"combine": "product", "init": "random"}),
        ("binary", 4000, {"memory": "26MiB"}),
    ],
)
def test_the_same_seed_gives_the_same_model(task, n, parameters):
    X, y = problem(task, n)
    first, second, other = (
        MKLClassifier(random_state=seed, n_jobs=2, **parameters).fit(X, y) for seed in (5, 5, 6)
    )
    assert_array_equal(first.dual_coef_, second.dual_coef_)
    assert_array_equal(first.kernel_weights_, second.kernel_weights_)
    assert not np.array_equal(first.kernel_weights_, other.kernel_weights_)


def test_fitting_leaves_the_input_as_it_was():
    X, y = problem("regression")
    given = [X, y, np.linspace(1, 2, len(y)), np.array([3.0, 4.0])]
    for array in given:
        array.flags.writeable = False
    assert MKLRegressor([RBF([1, 2])], init=given[3]).fit(*given[:3]).score(X, y) > 0.5


def test_an_early_stop_and_an_empty_kernel_warn():
    X, y = problem()
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = MKLClassifier(max_time=0).fit(X, y)
    assert np.isnan(model.duality_gap_)
    assert np.isfinite(model.decision_function(X)).all()
    with pytest.warns(UserWarning, match="weight is 0"):
        MKLClassifier(regularizer=L1(1e6)).fit(X, y)
