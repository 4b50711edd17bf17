"""Kernels on a few long rows, whose distances are kept, against dense NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from oocmkl.kernels import RBF
from oocmkl.kernels.compute.few_rows import cost_among
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.runtime.workers import Workers
from tests import reference
from tests.kernels.evaluation import TINY, Shape, everything, setup

N, WIDTH = 21, 9000


def among_themselves(specs, X, **options):
    kernel, space = setup(specs, X, X, np.float32, **options)
    return kernel, replace(space, columns=space.rows)


@pytest.mark.parametrize(
    ("combine", "cosine", "shift"), [("sum", False, 0), ("sum", True, 3), ("product", False, 3)]
)
def test_every_kernel_is_right_and_reads_the_features_once(combine, cosine, shift):
    shape = Shape(WIDTH, shift=shift)
    X, half = shape.rows(N, 0), RBF(2 / WIDTH, features=np.arange(0, WIDTH, 2))
    specs = [*(shape.every_kind() if combine == "sum" else shape.exponentials([0.3])), half]
    with Workers(2) as workers:
        options = {"combine": combine, "cosine": cosine, "workers": workers}
        kernel, space = among_themselves(specs, X, **options)
        d = np.random.default_rng(0).uniform(size=len(kernel.bank))
        plain = KernelMatrix(kernel.evaluator(d), setup(specs, X, X, np.float32, **options)[1])
        rows, columns = np.arange(N)[::-2], np.array([3, 20, 0])
        expected = plain.block(rows, columns)
        KernelMatrix(kernel.evaluator(d), space)
        space.rows.read(0, N)[:] = np.nan
        found = KernelMatrix(kernel.evaluator(d), space).block(rows, columns)
    assert_allclose(found, expected, rtol=1e-4)
    if not cosine:
        assert_allclose(
            found[0], reference.combined(specs, X[columns], X[rows], d, combine)[0], 1e-4
        )


def test_without_the_memory_they_are_computed_as_usual():
    X, specs = Shape(WIDTH).rows(N, 0), [RBF(3 / WIDTH)]
    kernel, space = among_themselves(specs, X, memory=8 * TINY)
    found = KernelMatrix(kernel.evaluator(np.ones(1)), space).block(everything(X), everything(X))
    assert_allclose(found, reference.kernels(specs, X, X), rtol=1e-4)


def test_the_planner_hears_of_the_saving_only_for_few_rows():
    kernel, _ = among_themselves([RBF(3 / WIDTH)], Shape(WIDTH).rows(N, 0))
    evaluator = kernel.evaluator(np.ones(1))
    assert 10 * cost_among(evaluator, 100) < cost_among(evaluator, 1000) == evaluator.cost
