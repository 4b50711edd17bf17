"""Train and predict on a file several times the memory that the system lets the process use.

  rows   generated rows of many features
  stack  precomputed kernels, of shape (rows, rows, kernels)

The cap covers the whole process, imports included, and oocmkl is given no budget: it finds the cap.
The gap is recomputed in NumPy. Linux only; the files go to TMPDIR, which must be on a disk.
"""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.lib.format import open_memmap

from oocmkl.runtime.budget import parse_size
from tools.cap import Cap, drop_pages, memory_cap
from tools.gap import BLOCK, Solution, duality_gap, kernel_blocks
from tools.isolation import MIB, Meter, isolated
from tools.problems import Group, Problem
from tools.report import Row, parser_for, run_parts

KERNELS = Group((0.125, 0.25, 0.5, 1.0))
BATCH_ROWS = 16_384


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


def report(problem: Problem, path: Path, args: Namespace, **settings: Any) -> Row:
    drop_pages(path)
    with memory_cap(args.cap) as cap:
        arguments = cap, path, problem.y, ball_in_shell(100), settings
        outcome = isolated(train_capped, *arguments, limit=args.limit, preloaded=False)
    row: Row = problem.size | {"file_MiB": path.stat().st_size / MIB, "cap_MiB": cap.size / MIB}
    row |= {"enforced_by": cap.kind} | outcome.figures
    if outcome.value is not None:
        details, solution = outcome.value
        if not settings:
            problem = replace(problem, X=np.load(path, mmap_mode="r"))
        row |= details | {"gap": duality_gap(problem, solution)}
    return row


def wide_rows(args: Namespace) -> Iterator[Row]:
    """The points, turned into a space of many features, with a little noise in each."""
    problem = ball_in_shell(-(-int(args.times * args.cap) // (4 * args.features)))
    random, n_rows = np.random.default_rng(1), len(problem.y)
    rotation = np.linalg.qr(random.standard_normal((args.features, 3)))[0].T
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npy")
        X = open_memmap(path, "w+", np.float32, (n_rows, args.features))
        for start in range(0, n_rows, BATCH_ROWS):
            batch = problem.X[start : start + BATCH_ROWS] @ rotation
            batch += random.uniform(-0.1, 0.1, batch.shape) / np.sqrt(args.features)
            X[start : start + BATCH_ROWS] = batch
        del X  # Mapped pages cannot be dropped.
        yield report(problem, path, args)


def kernel_stack(args: Namespace) -> Iterator[Row]:
    n_kernels = len(KERNELS.gammas)
    n_rows = isqrt(int(args.times * args.cap) // (4 * n_kernels)) + 1
    problem = ball_in_shell(n_rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stack.npy")
        stack = open_memmap(path, "w+", np.float32, (n_rows, n_rows, n_kernels))
        for start in range(0, n_rows, BLOCK):
            blocks = kernel_blocks(KERNELS, problem.X[start : start + BLOCK], problem.X)
            stack[start : start + BLOCK] = np.stack(list(blocks), axis=-1)
        del stack
        yield report(problem, path, args, kernels="precomputed")


PARTS = {"rows": wide_rows, "stack": kernel_stack}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--cap", type=parse_size, default="512MiB", help="default: %(default)s")
    add("--times", type=float, default=4, help="the file's size over the cap")
    add("--features", type=int, default=1024)
    add("--limit", type=float, default=600, help="stop a fit after this many seconds")
    run_parts(parser.parse_args(), PARTS)


if __name__ == "__main__":
    main()
