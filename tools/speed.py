"""oocmkl's own time and memory on kernels that are named. The gaps are the reported ones."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.datasets import read, sample
from tools.isolation import isolated
from tools.problems import NAMED, PRODUCTS, Problem
from tools.report import THREADS, Options, Row
from tools.sides import Oocmkl, measure

MEMORY = 1 << 30
ACTIVITIES = ("pass", "columns", "smo", "gradient")


class Profiled(Oocmkl):
    def fit(self, problem: Problem, X: Any) -> None:
        began = time.process_time()
        super().fit(problem, X)
        self.processor_seconds = time.process_time() - began

    def solution(self, problem: Problem) -> None:
        return None

    def details(self) -> Row:
        row = {"gap": self.model.duality_gap_, "processor_seconds": self.processor_seconds}
        profile = {f"in_{name}": self.model._profile.get(name, 0) for name in ACTIVITIES}
        return super().details() | row | profile


def _profile(problem: Problem, n_threads: int) -> Row:
    outcome = isolated(measure, Profiled(MEMORY, n_threads), problem)
    return problem.size | outcome.figures | outcome.value[0]


def named_kernels(options: Options) -> Iterator[Row]:
    """Large problems, solved exactly or on centres, with where the time goes."""
    for name in options.chosen(NAMED):
        row = _profile(NAMED[name](options.data), THREADS)
        # By Amdahl's law: the share of the work that would leave the threads this idle.
        idle = THREADS * row["fit_seconds"] / row["processor_seconds"] - 1
        yield {"problem": name} | row | {"serial_share": idle / max(THREADS - 1, 1)}


def threads(options: Options) -> Iterator[Row]:
    """One thread against all, on products of kernels."""
    for name in options.chosen(PRODUCTS):
        problem = PRODUCTS[name](options.data)
        one, every = (_profile(problem, count)["fit_seconds"] for count in (1, THREADS))
        yield {"problem": name, "one_thread": one, "all_threads": every, "ratio": one / every}


def startup(options: Options) -> Iterator[Row]:
    """Whole processes of the command line, with and without the compiled code."""
    program = Path(sys.executable).with_name("oocmkl")
    with tempfile.TemporaryDirectory() as folder:
        table, environment = Path(folder, "rows.csv"), os.environ | {"NUMBA_CACHE_DIR": folder}
        rows = np.column_stack(sample(*read(options.data, "diabetes"), 500))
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
