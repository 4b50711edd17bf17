"""The solvers that are compared, behind one interface, and the job that measures any of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from tools.gap import BLOCK, Solution, bounds, kernel_blocks, kernel_margins, kernel_scales
from tools.isolation import MIB, Meter
from tools.problems import Problem
from tools.report import Row


@dataclass
class Side(ABC):
    memory: int
    threads: int

    def convert(self, X: np.ndarray) -> Any:
        """The rows in the form that suits this solver, which is made outside its time."""
        return X

    @abstractmethod
    def fit(self, problem: Problem, X: Any) -> None: ...

    @abstractmethod
    def predict(self, X: Any) -> np.ndarray: ...

    @abstractmethod
    def solution(self, problem: Problem) -> Solution | None:
        """What `duality_gap` needs, or None if the gap is not to be recomputed."""

    def details(self) -> Row:
        return {}


def measure(meter: Meter, side: Side, problem: Problem) -> tuple[Row, Solution | None]:
    few = problem.miniature()
    side.fit(few, side.convert(few.X))
    side.predict(side.convert(few.X))
    X, row = side.convert(problem.X), {}
    with threadpool_limits(side.threads):
        with meter.phase("fit"):
            side.fit(problem, X)
        if problem.test is not None:
            X = side.convert(problem.test[0])
            with meter.phase("predict"):
                predicted = side.predict(X)
            row["accuracy"] = float(np.mean(predicted == problem.test[1]))
    return row | side.details(), side.solution(problem)


class Oocmkl(Side):
    def fit(self, problem: Problem, X: Any) -> None:
        self.model = problem.estimator(memory=self.memory, n_jobs=self.threads).fit(X, problem.y)

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(X)

    def solution(self, problem: Problem) -> Solution | None:
        return Solution.of(self.model, problem.y)

    def details(self) -> Row:
        return {"svm_solves": self.model.n_svm_solves_}


@dataclass
class Svc(Side):
    """scikit-learn's SVC, or Intel's. With many classes each trains its own way: pair by pair."""

    tol: float
    intel: bool = False
    sparse: bool = False

    def convert(self, X: np.ndarray) -> Any:
        X = X if self.intel else X.astype(float)
        return csr_matrix(X) if self.sparse else X

    def fit(self, problem: Problem, X: Any) -> None:
        (gamma,) = problem.groups[0].gammas
        settings = {"C": problem.C, "gamma": gamma, "tol": self.tol}
        if self.intel:
            from sklearnex.svm import SVC as IntelSVC

            self.model = IntelSVC(**settings, n_jobs=self.threads)
        else:
            from sklearn.svm import SVC

            self.model = SVC(**settings)
        self.model.set_params(cache_size=self.memory / MIB).fit(X, problem.y)

    def predict(self, X: Any) -> np.ndarray:
        return self.model.predict(X)

    def solution(self, problem: Problem) -> Solution:
        return Solution.of_pairs(self.model, problem.y)

    def details(self) -> Row:
        return {"own_tol": self.tol}


def gram_matrices(problem: Problem, X: np.ndarray, dtype: type) -> np.ndarray:
    """Every base kernel between X and the training rows, whole."""
    grams: np.ndarray = np.empty((problem.n_kernels, len(X), len(problem.y)), dtype)
    scales: np.ndarray = kernel_scales(problem).astype(dtype)
    columns = [group.of(problem.X) for group in problem.groups]
    step = max(BLOCK**2 // len(problem.y), 32)
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        blocks = (
            block
            for group, B in zip(problem.groups, columns, strict=True)
            for block in kernel_blocks(group, group.of(X[rows]), B)
        )
        for gram, scale, block in zip(grams, scales, blocks, strict=True):
            np.multiply(block, scale, out=gram[rows])
    return grams


class DenseLoop(Side):
    """SVC on whole Gram matrices, alternating with the closed-form weights of Kloft et al."""

    # SVC starts this loose, and is tightened only when its own gap is what holds the loop back.
    FIRST_TOL, TIGHTENING = 0.1, 3

    @staticmethod
    def bytes_per_pair(n_kernels: int) -> int:
        """The kernels and their sum in float32, and the float64 copy that SVC takes."""
        return 4 * n_kernels + 4 + 8

    def fit(self, problem: Problem, X: Any) -> None:
        from sklearn.svm import SVC

        grams, y, p = gram_matrices(problem, X, np.float32), problem.y, problem.p
        d, tol = np.ones(len(grams)), self.FIRST_TOL
        self.problem, self.solves = problem, 0
        while True:
            d /= np.linalg.norm(d, p)
            d[d < 1e-15] = 0  # Subnormal products are slow.
            svm = SVC(kernel="precomputed", C=problem.C, tol=tol, cache_size=100)
            svm.fit(np.tensordot(d.astype(np.float32), grams, 1), y)
            self.solves += 1
            self.found = Solution(svm.support_, svm.dual_coef_, svm.intercept_, d[None], y[None])
            beta = np.zeros(len(y), np.float32)
            beta[svm.support_] = svm.dual_coef_[0]
            margins = (grams.reshape(-1, len(y)) @ beta).reshape(len(d), -1).astype(float)
            primal, svm_dual, dual = bounds(problem, self.found, 0, margins)
            if primal - dual <= problem.tol * primal:
                return
            if primal - svm_dual > svm_dual - dual:
                tol /= self.TIGHTENING
            d = (d**2 * np.maximum(margins @ beta, 0)) ** (1 / (p + 1))

    def predict(self, X: Any) -> np.ndarray:
        margins = kernel_margins(self.problem, self.found, X)[:, :, 0]
        return np.where(self.found.weights[0] @ margins + self.found.intercept > 0, 1, -1)

    def solution(self, problem: Problem) -> Solution:
        return self.found

    def details(self) -> Row:
        return {"svm_solves": self.solves}
