"""oocmkl's own time and memory.

problems  named problems, with the threads' time split by activity; the gap is the one reported
threads   one thread against more
pass      kernel entries per second when nothing can be skipped, beside this machine's limit:
          NumPy's float32 matrix product and exp, on as many threads. A faster exp than
          NumPy's can beat that, so the product alone is shown too
startup   whole processes of the command line, with compiled code cached and without
"""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from timeit import repeat
from typing import Any

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from oocmkl.runtime.budget import parse_size
from tools.datasets import read, sample
from tools.isolation import Meter, isolated
from tools.problems import PROBLEMS, Group, Problem
from tools.report import Row, parser_for, run_parts
from tools.sides import Oocmkl, measure

ACTIVITIES = ("prepare", "pass", "columns", "smo")

# The limit is the best of these (rows, columns) of a block.
BLOCK_SHAPES = ((128, 256), (256, 512), (512, 1024), (2048, 2048))


class Profiled(Oocmkl):
    def details(self) -> Row:
        model, profile = self.model, self.model._profile
        row = super().details() | {
            "support": len(model.support_),
            "objective": model.objective_,
            "reported_gap": model.duality_gap_,
        }
        row |= {f"{name}_thread_seconds": profile.get(name, 0) for name in ACTIVITIES}
        return row | {
            f"{name}_million_pairs": profile.get(f"{name}_pairs", 0) / 1e6
            for name in ("pass", "column")
        }


def _profile(name: str, threads: int, args: Namespace) -> Row:
    problem = PROBLEMS[name](args.data).with_rows(args.rows)
    outcome = isolated(measure, Profiled(args.memory, threads), problem, limit=args.limit)
    row = {"problem": name} | problem.size | {"threads": threads} | outcome.figures
    return row | (outcome.value[0] if outcome.value else {})


def problems(args: Namespace) -> Iterator[Row]:
    for name in args.problems:
        yield _profile(name, args.threads, args)


def threads(args: Namespace) -> Iterator[Row]:
    alone = _profile(args.threads_problem, 1, args)
    yield alone | {"speed-up": 1}
    together = _profile(args.threads_problem, args.threads, args)
    yield together | {"speed-up": alone["fit_seconds"] / together["fit_seconds"]}


def _best_seconds(work: Callable[[], Any]) -> float:
    return min(repeat(work, number=1, repeat=3))


def machine_limit(width: int, entries: int, n_threads: int, exp: bool) -> float:
    """Entries per second of A B or exp(A B), with the operands and the result left in the cache."""

    def work(shape: tuple[int, int], count: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        A = random.random((shape[0], width), np.float32) / -width
        B, block = random.random((width, shape[1]), np.float32), np.empty(shape, np.float32)
        for _ in range(count):
            np.matmul(A, B, out=block)
            if exp:
                np.exp(block, out=block)

    def rate(shape: tuple[int, int]) -> float:
        count = entries // (n_threads * shape[0] * shape[1]) + 1
        job = partial(work, shape, count)
        seconds = _best_seconds(lambda: list(pool.map(job, range(n_threads))))
        return n_threads * count * shape[0] * shape[1] / seconds

    with threadpool_limits(1), ThreadPoolExecutor(n_threads) as pool:
        return max(map(rate, BLOCK_SHAPES))


def pass_rate(meter: Meter, width: int, scale: float, n_threads: int) -> Row:
    """Random labels make nearly every row a support vector."""
    random = np.random.default_rng(0)
    X, y = random.random((4096, width), np.float32), random.choice([-1, 1], 4096)
    problem = Problem(X, y, [Group((6 / width,))], C=1)  # A typical kernel value is 1 / e.
    model = problem.estimator(n_jobs=n_threads).fit(X, y)
    probe = random.random((int(scale * 2e7 / (width + 50)), width), np.float32)
    entries = len(probe) * len(model.support_)
    ours = entries / _best_seconds(lambda: model.decision_function(probe))
    limit = machine_limit(width, entries // 5, n_threads, exp=True)
    return {
        "million_entries_per_second": ours / 1e6,
        "machine_limit": limit / 1e6,
        "percent_of_limit": 100 * ours / limit,
        "product_alone": machine_limit(width, entries // 5, n_threads, exp=False) / 1e6,
    }


def kernel_pass(args: Namespace) -> Iterator[Row]:
    for width in args.features:
        outcome = isolated(pass_rate, width, args.pass_scale, args.threads)
        yield {"features": width, "threads": args.threads} | (outcome.value or outcome.figures)


def startup(args: Namespace) -> Iterator[Row]:
    program = Path(sys.executable).with_name("oocmkl")
    with tempfile.TemporaryDirectory() as folder:
        table, environment = Path(folder, "rows.csv"), os.environ | {"NUMBA_CACHE_DIR": folder}
        rows = np.column_stack(sample(*read(args.data, "diabetes"), 500))
        np.savetxt(table, rows, "%g", delimiter=",")

        def seconds(*arguments: str | Path) -> float:
            start = time.perf_counter()
            subprocess.run(
                [program, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL
            )
            return time.perf_counter() - start

        train = partial(seconds, "train", table, "--out")
        first = train(Path(folder, "first.mkl"))
        yield {"command": "train on 500 rows, first ever run", "seconds": first}
        later = min(train(Path(folder, f"{run}.mkl")) for run in range(3))
        yield {"command": "train on 500 rows, code compiled (best of 3)", "seconds": later}
        yield {"command": "--help (best of 3)", "seconds": min(seconds("--help") for _ in range(3))}


PARTS = {"problems": problems, "threads": threads, "pass": kernel_pass, "startup": startup}


def _matching(patterns: list[str], parser: ArgumentParser) -> list[str]:
    names = []
    for pattern in patterns:
        if not (found := [name for name in PROBLEMS if fnmatchcase(name, pattern)]):
            parser.error(f"no problem matches {pattern}. There are: {', '.join(PROBLEMS)}")
        names += found
    return names


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add(
        "--problems",
        nargs="+",
        default=["covtype-50k"],
        metavar="PATTERN",
        help=f"names or patterns such as '*-product-*', among: {', '.join(PROBLEMS)}",
    )
    add("--rows", type=int, help="train on a sample of this many rows")
    add("--memory", type=parse_size, default="1GiB", help="default: %(default)s")
    add("--threads", type=int, default=cpu_count())
    add("--limit", type=float, default=1200, help="stop a fit after this many seconds")
    add("--threads-problem", choices=PROBLEMS, default="covtype-50k", metavar="NAME")
    add("--features", nargs="+", type=int, default=[12, 54, 784], help="for pass")
    add("--pass-scale", type=float, default=1, help="a factor on the rows of a pass")
    args = parser.parse_args()
    args.problems = _matching(args.problems, parser)
    run_parts(args, PARTS)


if __name__ == "__main__":
    main()
