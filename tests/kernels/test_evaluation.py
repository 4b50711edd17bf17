"""Every way of evaluating a kernel, against dense NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from oocmkl.kernels import RBF, ChiSquared, Laplacian, Linear, Precomputed
from oocmkl.kernels.compute.terms import each_kernel
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.runtime.workers import Workers
from oocmkl.storage.rows.ordering import spatial_order
from tests import reference
from tests.kernels.evaluation import ROOMY, ROUNDING, SHAPES, TINY, Shape, everything, setup

pytestmark = pytest.mark.parametrize("dtype", ROUNDING)

each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
each_memory = pytest.mark.parametrize("memory", [ROOMY, TINY], ids=["roomy", "tiny"])


def assert_matches(matrix, K, diagonal):
    """Blocks, products and the diagonal, on shuffled rows. K is (slots, rows, columns)."""
    random = np.random.default_rng(0)
    rows, columns = (random.permutation(count) for count in K.shape[1:])
    size = np.maximum(np.abs(K).max(axis=(1, 2)), np.abs(diagonal).max(axis=1))[:, None, None]
    size, error = np.where(size > 0, size, 1), ROUNDING[matrix.space.dtype.type]
    K = K[:, rows][:, :, columns] / size
    beta = random.normal(size=(3, len(columns))) * random.integers(2, size=(3, len(columns)))
    assert_allclose(matrix.block(rows, columns) / size, K.mT, rtol=0, atol=error)
    assert_allclose(matrix.diagonal(rows) / size[:, 0], diagonal[:, rows] / size[:, 0], 0, error)
    products = matrix.apply(rows, columns, beta) / size
    assert_allclose(products, beta @ K.mT, rtol=0, atol=2 * error * np.sqrt(len(columns)))


def assert_each_kernel(specs, A, B, dtype, cosine=False, **options):
    kernel, space = setup(specs, A, B, dtype, cosine=cosine, **options)
    matrix = KernelMatrix(kernel.plan.evaluator(each_kernel(kernel.bank)), space)
    diagonal = reference.kernels(specs, A, A, cosine).diagonal(0, 1, 2)
    assert_matches(matrix, reference.kernels(specs, A, B, cosine), diagonal)


def assert_combined(specs, A, B, d, dtype, combine="sum", **options):
    kernel, space = setup(specs, A, B, dtype, combine=combine, **options)
    K, own = (reference.combined(specs, A, Z, d, combine)[0] for Z in (B, A))
    assert_matches(KernelMatrix(kernel.evaluator(d), space), K[None], own.diagonal()[None])


@each_shape
@each_memory
def test_each_kind_of_kernel(shape, memory, dtype):
    one_by_one = memory == TINY and shape.width > 100  # Each batch is then a row or two.
    A, B = shape.rows(7 if one_by_one else 37, 1), shape.rows(4 if one_by_one else 21, 1)
    assert_each_kernel(shape.every_kind(), A, B, dtype, memory=memory)


@each_shape
def test_cosine_normalization(shape, dtype):
    assert_each_kernel(shape.every_kind(), shape.rows(37, 1), shape.rows(21, 2), dtype, cosine=True)


@each_shape
@pytest.mark.parametrize("kinds", [[0], [1], [2], [0, 1, 2]], ids=["rbf", "l1", "chi2", "mixed"])
def test_products(shape, kinds, dtype):
    half = slice(shape.width // 2, None)
    whole, part = (shape.exponentials([1.0, 2.0], features) for features in (None, half))
    columns = list(range(shape.width)[half])
    specs = [s for k in kinds for s in (whole[k], type(part[k])(part[k].gamma, features=columns))]
    d = np.resize([0.3, 0.0, 0.1, 0.2], 2 * len(specs))
    assert_combined(specs, shape.rows(37, 1), shape.rows(21, 1), d, dtype, "product")


@pytest.mark.parametrize(("combine", "value"), [("sum", 0), ("product", 1)])
def test_weights_of_zero(combine, value, dtype):
    X = Shape(3).rows(20, 0)
    kernel, space = setup([RBF([1, 2])], X, X, dtype, combine=combine)
    K = KernelMatrix(kernel.evaluator(np.zeros(2)), space).block(everything(X), everything(X))
    assert_allclose(K, value, atol=ROUNDING[dtype])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shape=st.builds(
        Shape,
        st.sampled_from([1, 2, 3, 17, 64, 128, 129, 257, 1024, 1025]),
        st.sampled_from([0.01, 0.2, 0.3, 1.0]),
        st.booleans(),
    ),
    sizes=st.tuples(st.integers(1, 140), st.integers(1, 40)),
    memory=st.sampled_from([TINY, 300 << 10, ROOMY]),
    threads=st.integers(1, 3),
    combine=st.sampled_from(["sum", "product"]),
    seed=st.integers(0, 1000),
)
def test_any_bank_on_any_shape(dtype, shape, sizes, memory, threads, combine, seed):
    random = np.random.default_rng(seed)
    some = random.permutation(shape.width)[: random.integers(1, shape.width + 1)].tolist()
    pool = shape.every_kind() if combine == "sum" else shape.exponentials()
    pool += shape.exponentials(random.uniform(0.1, 5, 3), some)
    specs = [pool[k] for k in random.integers(len(pool), size=3)]
    memory += 200 * shape.width  # Batches of single long rows are slow, and are tested above.
    A, B = shape.rows(sizes[0], seed), shape.rows(sizes[1], seed + 1)
    count = len(reference.kernels(specs, B, B))
    d = random.uniform(size=count) * random.integers(2, size=count) / (1 + (combine == "product"))
    with Workers(threads) as workers:
        assert_combined(specs, A, B, d, dtype, combine, memory=memory, workers=workers)


@pytest.mark.parametrize("ratio", [2, 4])
@pytest.mark.parametrize("kind", [RBF, Laplacian])
def test_widths_that_are_squares_of_each_other(kind, ratio, dtype):
    shape, gammas = Shape(5), 8.0 * float(ratio) ** -np.arange(11)
    assert_each_kernel([kind(gammas)], shape.rows(50, 0), shape.rows(30, 0), dtype)


@pytest.mark.parametrize("kept", [1.0, 0.05])
@pytest.mark.parametrize("kind", [RBF, Laplacian, ChiSquared])
def test_many_widths_through_a_basis(kind, kept, dtype):
    random, gammas = np.random.default_rng(0), np.geomspace(0.01, 100, 150)
    specs = [kind(gammas), kind(3 * gammas, features=[1]), Linear()]
    specs.append(kind(random.permutation(gammas), features=[0, 2]))
    A, B = Shape(4).rows(40, 0), Shape(4).rows(25, 0)
    assert setup(specs, A, B, dtype)[0].basis.size < 300
    d = random.uniform(size=451) * (random.uniform(size=451) < kept)
    assert_combined(specs, A, B, d, dtype)


@pytest.mark.parametrize("shape", [Shape(2), Shape(40, 0.05)], ids=["dense", "mostly zeros"])
@pytest.mark.parametrize("kind", [RBF, Laplacian, ChiSquared])
def test_skipping_distant_tiles_loses_nothing(kind, shape, dtype):
    X = 8 * shape.rows(700, 0)
    X = X[spatial_order(X.astype(np.float32), [X.astype(np.float32)])]
    specs = [kind([0.3, 3.0, 30.0])]
    kernel, space = setup(specs, X, X, dtype)
    K, beta = reference.kernels(specs, X, X), np.random.default_rng(0).normal(size=(1, len(X)))
    assert np.mean(K[-1] < 1e-17) > 0.5
    matrix, rows = KernelMatrix(kernel.plan.evaluator(kernel.basis.terms), space), everything(X)
    assert_allclose(matrix.block(rows, rows), K, rtol=0, atol=ROUNDING[dtype])
    assert_allclose(matrix.apply(rows, rows, beta), beta @ K, rtol=0, atol=30 * ROUNDING[dtype])


@pytest.mark.parametrize("shape", [Shape(200), Shape(1100), Shape(90, 0.08)], ids=repr)
def test_a_very_sharp_kernel_keeps_its_ones(shape, dtype):
    """Expanding |x - z|^2 would lose them to cancellation."""
    assert_each_kernel([RBF([1e4, 1e-2])], shape.rows(30, 0), shape.rows(30, 0), dtype)


@each_memory
@pytest.mark.parametrize("cosine", [False, True])
def test_matrices_and_functions_beside_computed_kernels(cosine, memory, dtype):
    X = Shape(3).rows(70, 0)
    stack = np.moveaxis(reference.kernels([RBF([1, 3]), Linear()], X, X), 0, 2)
    X, own = np.column_stack([X, np.arange(70)]), [0, 1, 2]
    specs = [RBF(1, features=own), Precomputed(stack, features=3)]
    specs += [reference.Intersection(features=own), reference.Manhattan(features=[1])]
    assert_each_kernel(specs, X[:45], X[30:], dtype, cosine=cosine, memory=memory)


@each_memory
def test_matrices_and_functions_in_a_product(memory, dtype):
    X = Shape(3).rows(70, 0)
    stack = np.moveaxis(reference.exponents([RBF(1), Laplacian(1)], X, X), 0, 2)
    X = np.column_stack([X, np.arange(70)])
    specs = [Precomputed(stack, features=3), RBF(2, features=0), reference.Manhattan(features=1)]
    d = np.array([0.5, 0.2, 0.3, 1.0])
    assert_combined(specs, X[:45], X[30:], d, dtype, "product", memory=memory)
