"""The benchmarks' own arithmetic, against whole matrices and against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from tools.gap import BLOCK, Solution, duality_gap, kernel_margins
from tools.problems import Group, Problem
from tools.sides import DenseLoop, Svc

GROUPS = [Group((0.1, 2.0), (2,)), Group((1.0,), columns=[0, 2])]


def problem_of(n_rows, n_classes=2, groups=GROUPS, **parameters):
    random = np.random.default_rng(0)
    classes = np.arange(n_rows) % n_classes
    X = random.standard_normal((n_rows, 3)) + classes[:, None]
    return Problem(X, 2 * classes - 1, groups, C=2, **parameters)


def feasible_point(problem, seed):
    random, y = np.random.default_rng(seed), problem.y
    alpha = np.repeat(random.uniform(0, problem.C, len(y) // 2), 2)
    d = random.random((1, 4))
    d /= np.linalg.norm(d[0], problem.p)
    return Solution(np.arange(len(y)), (alpha * y)[None], random.normal(size=1), d, y[None])


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1, 1.33, 2]), st.sampled_from([None, "trace"]))
def test_gap_equals_that_from_whole_matrices(seed, p, normalize):
    problem = problem_of(BLOCK + 40, p=p, normalize=normalize)
    X, y, point = problem.X, problem.y, feasible_point(problem, seed)
    grams = [rbf_kernel(X, gamma=0.1), rbf_kernel(X, gamma=2)]
    grams += [polynomial_kernel(X, degree=2, gamma=1), rbf_kernel(X[:, [0, 2]], gamma=1)]
    grams = [K / np.trace(K) if normalize else K for K in grams]
    beta, combined = point.beta[0], np.tensordot(point.weights[0], grams, 1)
    losses = np.maximum(1 - y * (combined @ beta + point.intercept), 0)
    primal = beta @ combined @ beta / 2 + problem.C * losses.sum()
    q = np.array([beta @ K @ beta / 2 for K in grams])
    worst = q.max() if p == 1 else np.sum(q ** (p / (p - 1))) ** (1 - 1 / p)
    expected = (primal - np.abs(beta).sum() + worst) / primal
    assert duality_gap(problem, point) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("field", "factor", "cause"),
    [
        ("beta", 3, "box"),
        ("beta", -1, "box"),
        ("beta", np.tile([1, 0.5], 20), "add up"),
        ("weights", 1.1, "constraint"),
    ],
)
def test_an_infeasible_model_gets_no_gap(field, factor, cause):
    problem = problem_of(40)
    point = feasible_point(problem, 0)
    with pytest.raises(ValueError, match=cause):
        duality_gap(problem, replace(point, **{field: factor * getattr(point, field)}))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("sparse", [False, True])
def test_svc_is_unpacked_into_its_pairs(n_classes, sparse):
    problem = problem_of(120, n_classes, [Group((0.5,))])
    side = Svc(1 << 26, 1, tol=1e-6, sparse=sparse)
    side.fit(problem, side.convert(problem.X))
    solution = side.solution(problem)
    expected = side.model.set_params(decision_function_shape="ovo").decision_function(problem.X)
    found = kernel_margins(problem, solution, problem.X)[0] + solution.intercept
    np.testing.assert_allclose(found, expected.reshape(120, -1), atol=1e-4)
    assert 0 <= duality_gap(problem, solution) + 1e-5 < 1e-4


@pytest.mark.parametrize("p", [1, 2])
def test_the_dense_loop_stops_at_the_tolerance(p):
    problem, side = problem_of(100, p=p, tol=1e-2), DenseLoop(1 << 26, 1)
    side.fit(problem, problem.X)
    assert 0 < duality_gap(problem, side.solution(problem)) <= problem.tol * 1.01
