"""Train and predict on a file several times the memory that the system lets the process use.

The cap covers the whole process, imports included, and oocmkl is given no budget: it finds the cap.
The gap is recomputed in NumPy. Linux only; the files go to TMPDIR, which must be on a disk.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.lib.format import open_memmap

from tools.cap import Cap, drop_pages, memory_cap
from tools.gap import BLOCK, Solution, duality_gap, kernel_blocks
from tools.isolation import MIB, Meter, isolated
from tools.problems import Group, Problem
from tools.report import Options, Row

KERNELS = Group((0.125, 0.25, 0.5, 1.0))
BATCH_ROWS, FEATURES = 16_384, 1024
CAP, FILE_BYTES = 512 * MIB, 2048 * MIB


def ball_in_shell(n_rows: int) -> Problem:
    """Points in three dimensions, with room between the classes: few are support vectors."""
    random = np.random.default_rng(0)
    y = random.choice([-1, 1], n_rows)
    X = random.standard_normal((n_rows, 3))
    radii = random.random(n_rows) + np.where(y > 0, 0, 1.5)
    X *= (radii / np.linalg.norm(X, axis=1))[:, None]
    return Problem(X, y, [KERNELS], C=10)


def train_capped(
    meter: Meter, cap: Cap, path: Path, y: np.ndarray, few: Problem, settings: dict[str, Any]
) -> tuple[Row, Solution]:
    cap.enter()
    few.estimator().fit(few.X, few.y)
    X, process = np.load(path, mmap_mode="r"), psutil.Process()
    before = process.io_counters()
    with meter.phase("fit"):
        model = few.estimator(**settings).fit(X, y)
    trained = process.io_counters()
    with meter.phase("predict"):
        predicted = model.predict(X)
    row = {
        "fit_read_MiB": (trained.read_bytes - before.read_bytes) / MIB,
        "fit_written_MiB": (trained.write_bytes - before.write_bytes) / MIB,
        "predict_read_MiB": (process.io_counters().read_bytes - trained.read_bytes) / MIB,
        "support": len(model.support_),
        "accuracy": float(np.mean(predicted == y)),
        "ended": model.stop_reason_,
    }
    return row, Solution.of(model, y)


def report(problem: Problem, path: Path, **settings: Any) -> Row:
    drop_pages(path)
    with memory_cap(CAP) as cap:
        arguments = cap, path, problem.y, ball_in_shell(100), settings
        outcome = isolated(train_capped, *arguments, preloaded=False)
    row: Row = problem.size | {"file_MiB": path.stat().st_size / MIB, "cap_MiB": cap.size / MIB}
    row |= {"enforced_by": cap.kind} | outcome.figures
    if outcome.value is not None:
        details, solution = outcome.value
        if not settings:
            problem = replace(problem, X=np.load(path, mmap_mode="r"))
        row |= details | {"gap": duality_gap(problem, solution)}
    return row


def wide_rows() -> Row:
    """The points, turned into a space of many features, with a little noise in each."""
    problem = ball_in_shell(-(-FILE_BYTES // (4 * FEATURES)))
    random, n_rows = np.random.default_rng(1), len(problem.y)
    rotation = np.linalg.qr(random.standard_normal((FEATURES, 3)))[0].T
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npy")
        X = open_memmap(path, "w+", np.float32, (n_rows, FEATURES))
        for start in range(0, n_rows, BATCH_ROWS):
            batch = problem.X[start : start + BATCH_ROWS] @ rotation
            batch += random.uniform(-0.1, 0.1, batch.shape) / np.sqrt(FEATURES)
            X[start : start + BATCH_ROWS] = batch
        del X  # Mapped pages cannot be dropped.
        return report(problem, path)


def kernel_stack() -> Row:
    n_kernels = len(KERNELS.gammas)
    n_rows = isqrt(FILE_BYTES // (4 * n_kernels)) + 1
    problem = ball_in_shell(n_rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stack.npy")
        stack = open_memmap(path, "w+", np.float32, (n_rows, n_rows, n_kernels))
        for start in range(0, n_rows, BLOCK):
            blocks = kernel_blocks(KERNELS, problem.X[start : start + BLOCK], problem.X)
            stack[start : start + BLOCK] = np.stack(list(blocks), axis=-1)
        del stack
        return report(problem, path, kernels="precomputed")


def both_files(options: Options) -> Iterator[Row]:
    """The exact solver on wide rows and on precomputed kernels, four times a cap on memory."""
    cases = {"rows": wide_rows, "stack": kernel_stack}
    for name in options.chosen(cases):
        yield {"file": name} | cases[name]()
