import numpy as np

from tools.gap import duality_gap
from tools.isolation import MIB, isolated
from tools.problems import Group, Problem
from tools.sides import DenseLoop, measure


def problem_of(n_rows, tol):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 2))
    y = np.where(X[:, 0] * X[:, 1] > 0, 1, -1)
    return Problem(X, y, [Group((0.5, 1, 2, 4))], C=1, tol=tol)


def test_a_job_returns_its_result_and_shows_its_memory():
    problem = problem_of(2000, 0.01)
    outcome = isolated(measure, DenseLoop(1024 * MIB, 1), problem, preloaded=False)
    assert duality_gap(problem, outcome.value[1]) <= 0.0101
    assert outcome.added_memory >= 0.9 * problem.n_kernels * 4 * 2000**2
    assert "ended" not in outcome.figures


def test_a_job_past_its_limit_is_killed_and_reported():
    job = measure, DenseLoop(1024 * MIB, 1), problem_of(4000, 0.001)
    outcome = isolated(*job, limit=0, preloaded=False)
    assert outcome.value is None
    assert outcome.figures["ended"] == "time limit"
