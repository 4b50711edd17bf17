"""Approximate margins, against dense kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oocmkl.kernels import RBF, Laplacian, Polynomial
from oocmkl.kernels.compute import expansion
from oocmkl.kernels.gram import KeptGram
from oocmkl.kernels.matrix import KernelMatrix
from tests import reference
from tests.kernels.evaluation import everything, setup


def clusters(sizes, width, spread, seed):
    """Runs of rows around centres that are about 1 apart."""
    random = np.random.default_rng(seed)
    centres = np.repeat(random.normal(size=(len(sizes), width)), sizes, axis=0) / np.sqrt(2 * width)
    X = centres + spread * random.normal(size=centres.shape) / np.sqrt(width)
    return X.astype(np.float32).astype(float)


def gram_of(specs, X, n_tasks=1):
    return KeptGram(*setup(specs, X, X, np.float32), np.arange(n_tasks))


def errors(specs, X, n_tasks=1):
    """For each kernel, the error in a margin for each unit of the coefficients' length."""
    random = np.random.default_rng(0)
    beta = random.normal(size=(n_tasks, len(X))) * (random.uniform(size=(n_tasks, len(X))) < 0.8)
    found = gram_of(specs, X, n_tasks).apply(everything(X), everything(X), beta, approximate=True)
    wrong = found - beta @ reference.kernels(specs, X, X)
    return np.sqrt(np.mean(wrong**2, axis=(1, 2))) / np.linalg.norm(beta[0])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.integers(1, 400), min_size=1, max_size=4),
    width=st.integers(1, 30),
    spread=st.sampled_from([0, 0.01, 0.1, 0.5]),
    widest=st.sampled_from([0.01, 0.5, 4, 100]),
    n_tasks=st.integers(1, 3),
)
def test_errors_keep_to_their_allowance(sizes, width, spread, widest, n_tasks):
    X = clusters(sizes, width, spread, seed=len(sizes))
    specs = [RBF(widest * np.array([1, 4, 30])), RBF(widest, features=0)]
    assert errors(specs, X, n_tasks).max() < 2 * expansion.ERROR


def test_the_error_falls_with_the_cube_of_the_dot_products():
    loose, tight = (errors([RBF(1.0)], clusters([512] * 2, 5, s, 0))[0] for s in (0.2, 0.1))
    assert loose > 20 * tight > 0


def test_other_kernels_stay_exact():
    X = clusters([512] * 2, 5, 0.2, 0)
    gaussian, *others = errors([RBF(1.0), Laplacian(1.0), Polynomial(2, 1.0)], X)
    assert max(others) < 1e-6 < gaussian


@pytest.mark.parametrize(
    ("spec", "spread", "saves"),
    [(RBF(1.0), 0.05, True), (RBF(1.0), 2, False), (Laplacian(1.0), 0.05, False)],
)
def test_the_probe_tells_where_expansions_apply(spec, spread, saves):
    X = clusters([4000] * 4, 5, spread, 0)
    kernel, space = setup([spec], X, X, np.float32)
    saving = KernelMatrix(kernel.evaluator(np.ones(1)), space).pass_shares(1).saved
    assert saving > 0.6 if saves else saving < 0.1
