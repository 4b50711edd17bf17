"""The Gaussian process behind kernels="auto", against its textbook form."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from oocmkl.auto import likelihood as gp
from oocmkl.auto.kernels import COMPONENTS
from oocmkl.runtime.workers import Workers

GROUPS = np.array([0, 1, 1, 2])


def posterior_and_vector(seed):
    random = np.random.default_rng(seed)
    blocks = [
        gp.RowBlock(
            *random.normal(size=(2, len(GROUPS), n)).astype(np.float32),
            random.normal(size=(n, 1 + seed % 3)),
            random.uniform(0.5, 2, n),
        )
        for n in (23, 30)
    ]
    posterior = gp.Posterior(list(COMPONENTS.values()), blocks, GROUPS, Workers())
    return posterior, random.normal(size=len(posterior.precision))


def covariance(point, block):
    total = 1 + np.diag(point.noise / block.weights + gp.LEAST_NOISE)
    for c, component in enumerate(COMPONENTS.values()):
        X = (block.ranks if component.ranks else block.values).T.astype(float)
        distances = np.abs(X[:, None] - X) ** component.power @ point.rates[c, GROUPS]
        total += point.amplitudes[c] * (np.exp(-distances) + gp.JITTER * np.eye(len(X)))
    return total


@pytest.mark.parametrize("seed", range(4))
def test_the_loss_is_a_normal_density_and_the_residual_that_of_refits(seed):
    posterior, vector = posterior_and_vector(seed)
    expected, errors, weights = posterior.precision @ vector**2 / 2, [], []
    for block in posterior.blocks:
        K, Y = covariance(posterior.point(vector), block), block.outputs
        expected -= np.mean(multivariate_normal(cov=K).logpdf(Y.T)) + len(K) * np.log(2 * np.pi) / 2
        for i, rest in enumerate(~np.eye(len(K), dtype=bool)):
            predicted = K[i, rest] @ np.linalg.solve(K[np.ix_(rest, rest)], Y[rest])
            errors.append(np.mean((Y[i] - predicted) ** 2))
        weights += list(block.weights)
    assert posterior(vector)[0] == pytest.approx(expected, rel=1e-5)
    assert posterior.best.residual**2 == pytest.approx(np.average(errors, weights=weights), 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_is_that_of_finite_differences(seed):
    posterior, vector = posterior_and_vector(seed)
    steps = 0.01 * np.eye(len(vector))
    slopes = [(posterior(vector + step)[0] - posterior(vector - step)[0]) / 0.02 for step in steps]
    np.testing.assert_allclose(posterior(vector)[1], slopes, rtol=2e-3, atol=0.02)
