"""Part of a pass done again in float64, from which the solver on centres counts its rounding."""

import numpy as np

from oocmkl.kernels.centers.base_kernel import BaseKernel
from oocmkl.kernels.centers.matrix import CenterMatrix
from oocmkl.runtime.spans import spans
from oocmkl.solvers.primal.rounding import PassErrors
from oocmkl.storage.rows.widened import Widened, widened
from oocmkl.training.centers.design import SampleDesign
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.solving import Centers
from oocmkl.training.centers.stream import LabelledBlock

# Rows of the sample that are compared, and the most at once. More rows cost more time.
ROWS, ROWS_AT_ONCE = 4096, 256


def pass_errors(
    problem: CenterProblem, centers: Centers, design: SampleDesign, tasks: np.ndarray, a: np.ndarray
) -> PassErrors:
    kernel, sample, workers = problem.kernel.in_float64, design.sample, design.workers
    # Without their fused form, which would have to be compiled for float64 too.
    bases = [
        BaseKernel(BaseKernel.of(kernel, k, centers.factors).evaluator)
        for k in centers.kernels.tolist()
    ]
    memory = design.memory // (2 * workers.threads)
    precise = CenterMatrix(bases, Widened(design.matrix.centers), centers.sizes, memory)
    step = max(1, min(ROWS_AT_ONCE, memory // (4 * design.row_bytes(len(tasks)))))

    def sums_of(half: slice) -> np.ndarray:
        total = np.zeros(1)
        for span in spans(half.stop - half.start, step):
            workers.check()
            rows = slice(half.start + span.start, half.start + span.stop)
            X = sample.rows.read(rows.start, rows.stop)
            labels = sample.values[rows], sample.weights[rows]
            total = total + np.array([
                design.datafit.sums(matrix, LabelledBlock(block, *labels), tasks, a)
                for matrix, block in ((design.matrix, X), (precise, widened(X)))
            ])  # fmt: skip
        return total

    def between_centers(k: int) -> np.ndarray:
        index = precise.index[k]
        parts = spans(len(index), max(1, memory // (8 * len(index))))
        return np.hstack(
            [a[:, index] @ bases[k].block(precise.centers, index, index[part]) for part in parts]
        )

    count = min(ROWS, design.n_sampled)
    halves = workers.map(sums_of, [slice(0, count // 2), slice(count // 2, count)])
    rounded, exact = np.stack(np.broadcast_arrays(*halves), axis=1)
    gram = np.hstack(workers.map(between_centers, range(len(bases))))
    return PassErrors(rounded, exact, count / design.n_rows, gram)
