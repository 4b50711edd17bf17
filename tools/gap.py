"""The duality gap of any solver's sum of kernels, recomputed from the rows in plain NumPy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from joblib import cpu_count
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from tools.problems import Group, Problem

# Rows and support vectors in a block: larger ones call NumPy less, and leave the CPU's cache.
BLOCK = 512

# Exponents are cut off here, since the subnormal numbers beyond are slow.
LEAST_EXPONENT = -60


@dataclass(frozen=True)
class Solution:
    """Binary SVMs, called tasks, over one list of support vectors."""

    support: np.ndarray
    beta: np.ndarray  # (tasks, support vectors), signed
    intercept: np.ndarray  # (tasks,)
    weights: np.ndarray  # (tasks, kernels)
    signs: np.ndarray  # (tasks, rows): -1, +1, or 0 for a row that the task leaves out

    @classmethod
    def of(cls, fitted: Any, y: np.ndarray) -> "Solution":
        """That of an MKLClassifier."""
        positive = fitted.classes_[1:] if len(fitted.classes_) == 2 else fitted.classes_
        signs = np.where(y == positive[:, None], 1, -1)
        weights = np.atleast_2d(fitted.kernel_weights_)
        return cls(fitted.support_, fitted.dual_coef_, fitted.intercept_, weights, signs)

    @classmethod
    def of_pairs(cls, fitted: Any, y: np.ndarray) -> "Solution":
        """That of a model of one kernel, with LIBSVM's layout."""
        support, classes = np.ravel(fitted.support_).astype(int), fitted.classes_
        packed = csr_matrix(fitted.dual_coef_).toarray().astype(float)
        signs, beta = [], []
        # A support vector has a row of `packed` for each class but its own.
        for i, j in combinations(range(len(classes)), 2):
            first, second = y == classes[i], y == classes[j]
            signs.append(1 * first - second if len(classes) > 2 else 1 * second - first)
            beta.append(packed[j - 1] * first[support] + packed[i] * second[support])
        weights = np.ones((len(beta), 1))
        return cls(support, np.array(beta), fitted.intercept_, weights, np.array(signs))


def kernel_blocks(group: Group, A: np.ndarray, B: np.ndarray) -> Iterator[np.ndarray]:
    """Each of the group's kernels between A and B, which hold only the group's columns."""
    dots = A @ B.T
    # The subtraction cancels, so float32 starts only after it.
    halved = dots - np.square(A).sum(axis=1)[:, None] / 2
    halved -= np.square(B).sum(axis=1) / 2
    halved = halved.astype(np.float32)
    for gamma in group.gammas:
        exponents = halved * np.float32(2 * gamma)
        yield np.exp(exponents.clip(LEAST_EXPONENT, 0, out=exponents), out=exponents)
    for degree in group.degrees:
        yield (dots + 1) ** degree


def kernel_scales(problem: Problem) -> np.ndarray:
    if problem.normalize is None:
        return np.ones(problem.n_kernels)
    traces: list[float] = []
    for group in problem.groups:
        squares = np.square(group.of(problem.X)).sum(axis=1)
        traces += [len(squares)] * len(group.gammas)
        traces += [np.sum((squares + 1) ** degree) for degree in group.degrees]
    return np.reciprocal(np.array(traces, float))


def kernel_margins(problem: Problem, solution: Solution, X: np.ndarray) -> np.ndarray:
    """K_k(X, support vectors) beta, of shape (kernels, rows, tasks)."""
    vectors = [group.of(problem.X[solution.support]) for group in problem.groups]
    beta = solution.beta.T.astype(np.float32)
    margins = np.zeros((problem.n_kernels, len(X), beta.shape[1]))

    def fill(rows: slice) -> None:
        first = 0
        for group, B in zip(problem.groups, vectors, strict=True):
            A = group.of(X[rows])
            for columns in _blocks(len(B)):
                for k, block in enumerate(kernel_blocks(group, A, B[columns]), first):
                    margins[k, rows] += block @ beta[columns]
            first += len(group.gammas) + len(group.degrees)

    with threadpool_limits(1), ThreadPoolExecutor(cpu_count()) as threads:
        list(threads.map(fill, _blocks(len(X))))
    return margins * kernel_scales(problem)[:, None, None]


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]


def bounds(
    problem: Problem, solution: Solution, task: int, margins: np.ndarray
) -> tuple[float, float, float]:
    """From one task's margins (kernels, rows): the primal, the SVM's dual and the MKL dual."""
    beta, d, signs = solution.beta[task], solution.weights[task], solution.signs[task]
    energies = np.maximum(margins[:, solution.support] @ beta / 2, 0)
    hinge = np.maximum(np.abs(signs) - signs * (d @ margins + solution.intercept[task]), 0)
    alphas = signs[solution.support] @ beta
    conjugate = np.inf if problem.p == 1 else problem.p / (problem.p - 1)
    primal = d @ energies + problem.C * hinge.sum()
    return primal, alphas - d @ energies, alphas - np.linalg.norm(energies, conjugate)


def duality_gap(problem: Problem, solution: Solution) -> float:
    """The largest relative gap of any task, under the constraint |d|_p <= 1."""
    if problem.combine != "sum" or problem.lam is not None:
        raise ValueError("The gap is recomputed only for sums of kernels under a constraint.")
    _refuse_infeasible(problem, solution)
    margins, gaps = kernel_margins(problem, solution, problem.X), []
    for task in range(len(solution.beta)):
        primal, _, dual = bounds(problem, solution, task, margins[:, :, task])
        gaps.append(1 - dual / primal)
    return float(max(gaps))


def _refuse_infeasible(problem: Problem, solution: Solution) -> None:
    """Outside its constraints the dual bounds nothing. The slack allows for float32 solvers."""
    beta, slack = solution.beta, 1e-4
    alpha = beta * solution.signs[:, solution.support]
    if (alpha != np.abs(beta)).any() or alpha.max() > problem.C * (1 + slack):
        raise ValueError("The dual coefficients leave their box.")
    if (np.abs(beta.sum(axis=1)) > slack * alpha.sum(axis=1)).any():
        raise ValueError("The dual coefficients do not add up to zero.")
    norms = np.linalg.norm(solution.weights, problem.p, axis=1)
    if solution.weights.min() < 0 or norms.max() > 1 + slack:
        raise ValueError("The kernel weights break their constraint.")
