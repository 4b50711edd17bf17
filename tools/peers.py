"""The exact solver beside its peers, on the same rows, kernels, cores and memory.

Each side runs in a process of its own, after a warm-up. Its gap is recomputed in NumPy.
"""

from collections.abc import Iterator
from math import isqrt

from tools.gap import duality_gap
from tools.isolation import isolated
from tools.problems import SINGLE, WIDE, Problem, covtype
from tools.report import THREADS, Options, Row
from tools.sides import DenseLoop, Oocmkl, Side, Svc, measure

MEMORY = 4 << 30

# SVC's tolerance is not a gap. These end near a gap of 1e-3. Other problems keep its default.
PEER_TOLS = {
    "covtype-svm-50k": 0.0003,
    "a9a": 0.06,
    "w8a": 0.0025,
    "ijcnn1": 0.005,
    "cod-rna": 0.02,
}


def _contest(problem: Problem, peer: Side, repeats: int = 1) -> Row:
    """The sides take turns, and each has its least time."""
    sides = {"our": Oocmkl(MEMORY, THREADS), "peer": peer}
    turns = [[isolated(measure, side, problem) for side in sides.values()] for _ in range(repeats)]
    row: Row = {"rows": len(problem.y), "features": problem.X.shape[1]}
    for label, outcomes in zip(sides, zip(*turns, strict=True), strict=True):
        best = min(outcomes, key=lambda outcome: outcome.seconds["fit"])
        details, solution = best.value
        row |= {
            f"{label}_seconds": best.seconds["fit"],
            f"{label}_MiB": best.figures["peak_MiB"],
            f"{label}_gap": duality_gap(problem, solution),
            f"{label}_accuracy": details["accuracy"],
        }
    return row | {"ratio": row["peer_seconds"] / row["our_seconds"]}


def one_kernel(options: Options) -> Iterator[Row]:
    """One RBF kernel, beside scikit-learn-intelex."""
    for name in options.chosen(SINGLE):
        peer = Svc(MEMORY, THREADS, PEER_TOLS.get(name, 1e-3), intel=True)
        repeats = 2 if name in WIDE else 1
        yield {"problem": name} | _contest(SINGLE[name](options.data), peer, repeats)


def dense_loop(options: Options) -> Iterator[Row]:
    """Five kernels, beside a loop around SVC, on the most rows whose matrices fit in memory."""
    problem = covtype(options.data, 50_000)
    n_rows = isqrt(MEMORY // DenseLoop.bytes_per_pair(problem.n_kernels))
    yield _contest(problem.with_rows(n_rows), DenseLoop(MEMORY, THREADS))
