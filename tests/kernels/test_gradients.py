"""Derivatives in the kernel weights, against finite differences of dense kernels."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl.kernels import RBF, Laplacian, Linear
from oocmkl.kernels.gram import KeptGram, StreamedGram
from oocmkl.regularizers import LogDet
from tests import reference
from tests.kernels.evaluation import ROOMY, ROUNDING, SHAPES, TINY, Shape, everything, setup

# The error allowed in a gradient, as a share of its largest entry.
ERROR = {np.float32: 3e-4, np.float64: 1e-6}

FORMS = {
    "sum": ("sum", [0, 1, 2]),
    "rbf product": ("product", [0]),
    "laplacian product": ("product", [1]),
    "chi-squared product": ("product", [2]),
    "mixed product": ("product", [0, 1, 2]),
}


def bank_for(shape, combine, kinds):
    specs = [shape.exponentials([0.5, 1.0])[kind] for kind in kinds]
    some = list(range(0, shape.width, 2))
    specs += [replace(spec, gamma=spec.gamma[1], features=some) for spec in specs]
    return specs + (shape.every_kind()[3:4] if combine == "sum" else [])


def dense_kernel(specs, X, combine):
    """K_d as a function of d, and some weights to start from, one of them 0."""
    each = (reference.kernels if combine == "sum" else reference.exponents)(specs, X, X)
    finish = (lambda K: K) if combine == "sum" else (lambda D: np.exp(-D))
    return lambda d: finish(np.tensordot(d, each, 1)), np.resize([0.3, 0.0, 0.2], len(each))


def assert_close(found, wanted, dtype):
    assert_allclose(found, wanted, rtol=0, atol=ERROR[dtype] * np.abs(wanted).max())


@pytest.mark.parametrize("dtype", ROUNDING)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize(("combine", "kinds"), FORMS.values(), ids=FORMS)
def test_bilinear_forms_and_contractions(combine, kinds, shape, dtype):
    X, specs = shape.rows(40, 0), bank_for(shape, combine, kinds)
    K, d = dense_kernel(specs, X, combine)
    kernel, space = setup(specs, X, X, dtype, combine=combine)
    random, rows, columns = np.random.default_rng(0), np.arange(33), np.arange(39, 19, -1)
    u, v, W = (random.normal(size=size) for size in (33, 20, (20, 33)))
    pairs = np.ix_(rows, columns)
    wanted = reference.slopes(lambda d: u @ K(d)[pairs] @ v, d)
    assert_close(kernel.bilinear(space, d, rows, u, columns, v), wanted, dtype)
    wanted = reference.slopes(lambda d: np.sum(W.T * K(d)[pairs]), d)
    assert_close(kernel.contract(space, d, rows, columns, W), wanted, dtype)


@pytest.mark.parametrize("memory", [ROOMY, TINY])
@pytest.mark.parametrize("combine", ["sum", "product"])
def test_hundreds_of_kernels_and_a_users_own(combine, memory):
    X = Shape(300).rows(25, 0)
    specs = [Laplacian(0.1, features=j) for j in range(300)]
    specs += [RBF(np.geomspace(1e-4, 1e-2, 40)), reference.Manhattan(features=[0, 1])]
    K, d = dense_kernel(specs, X, combine)
    kernel, space = setup(specs, X, X, np.float64, memory, combine)
    beta, rows = np.random.default_rng(0).normal(size=25), everything(X)
    wanted = reference.slopes(lambda d: beta @ K(d) @ beta, d)
    assert_close(kernel.bilinear(space, d, rows, beta, rows, beta), wanted, np.float64)


@pytest.mark.parametrize("dtype", ROUNDING)
def test_kept_margins_give_the_products_and_the_gradient(dtype):
    X, specs = Shape(3).rows(40, 0), [RBF(np.geomspace(0.1, 10, 60)), Linear()]
    K, d = dense_kernel(specs, X, "sum")
    gram = KeptGram(*setup(specs, X, X, dtype), np.zeros(1, int))
    gram.set_weights(0, d)
    beta = np.random.default_rng(0).normal(size=40)
    margins = gram.apply(everything(X), everything(X), beta[None])[:, 0]
    assert_close(gram.mixture(0) @ margins, K(d) @ beta, dtype)
    wanted = reference.slopes(lambda d: beta @ K(d) @ beta, d)
    assert_close(gram.to_kernels(margins @ beta), wanted, dtype)


@pytest.mark.parametrize(("combine", "kinds"), FORMS.values(), ids=FORMS)
def test_log_determinant(combine, kinds):
    shape = Shape(5)
    X, specs = shape.rows(30, 0), bank_for(shape, combine, kinds)
    K, d = dense_kernel(specs, X, combine)
    gram = StreamedGram(*setup(specs, X, X, np.float64, combine=combine), np.zeros(1, int))
    penalty = LogDet(lam=0.7, epsilon=0.1)._bound_to(gram, 30, everything(X), 0)

    def value(d):
        return 0.7 * np.linalg.slogdet(K(d) + 0.1 * np.eye(30))[1]

    assert penalty.value(d) == pytest.approx(value(d), rel=1e-8)
    assert_close(penalty.gradient(d), reference.slopes(value, d), np.float64)
