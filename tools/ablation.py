"""What each part of SPG saves: the comparison in Jain, Vishwanathan and Varma (KDD 2012).

  table    SVM solves and seconds on the small sets for projected gradient (PGD), with the
           non-monotone rule (+N), the spectral step (+S) and both; precision tuning off and on
  rows     time against the number of rows, on Covertype with five kernels
  kernels  time against the number of kernels, on Sonar

In the table, ">" marks a run that ended without converging.
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from oocmkl import MKLClassifier
from oocmkl.solvers.spg.loop import Method
from tools.datasets import SMALL_SETS
from tools.isolation import Meter, isolated
from tools.plots import draw_scaling
from tools.problems import PROBLEMS, Problem, sonar_bank
from tools.report import Row, parser_for, run_parts

STEPS = {"PGD": (False, False), "+N": (False, True), "+S": (True, False), "+N+S": (True, True)}
ENDS = {"PGD": Method(False, False, False), "SPG": Method(), "default": Method(accelerated=True)}


def _solve(problem: Problem, method: Method, max_time: float) -> Row:
    class Variant(MKLClassifier):
        _method = method

    model, start = problem.estimator(Variant, max_time=max_time), time.perf_counter()
    model.fit(problem.X, problem.y)
    seconds = time.perf_counter() - start
    return {"svm_solves": model.n_svm_solves_, "seconds": seconds, "ended": model.stop_reason_}


def solve_each(meter: Meter, problem: Problem, methods: list[Method], max_time: float) -> list[Row]:
    _solve(problem.miniature(), Method(), max_time)
    return [_solve(problem, method, max_time) for method in methods]


def switches(args: Namespace) -> Iterator[Row]:
    tunings = (False, True)
    methods = [
        Method(spectral=spectral, nonmonotone=nonmonotone, precision_tuning=tuning)
        for tuning, (spectral, nonmonotone) in product(tunings, STEPS.values())
    ]
    methods.append(ENDS["default"])
    for name in args.sets:
        problem = PROBLEMS[f"{name}-l{args.p}"](args.data)
        runs = iter(isolated(solve_each, problem, methods, args.max_time).value)
        for tuning in tunings:
            row = {"set": name, "p": problem.p, "precision_tuning": tuning}
            for step in [*STEPS, "default"] if tuning else STEPS:
                run = next(runs)
                mark = "" if run["ended"] == "converged" else ">"
                row[step] = f"{mark}{run['svm_solves']:,} in {run['seconds']:.2f} s"
            yield row


def _both_ends(problem: Problem, args: Namespace) -> Iterator[Row]:
    runs = isolated(solve_each, problem, list(ENDS.values()), args.scaling_max_time).value
    for method, run in zip(ENDS, runs, strict=True):
        yield problem.size | {"method": method} | run


def against_rows(args: Namespace) -> Iterator[Row]:
    whole = PROBLEMS["covtype"](args.data)
    for count in args.rows:
        yield from _both_ends(whole.with_rows(count), args)


def against_kernels(args: Namespace) -> Iterator[Row]:
    for count in args.kernels:
        yield from _both_ends(sonar_bank(args.data, count), args)


PARTS = {"table": switches, "rows": against_rows, "kernels": against_kernels}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--sets", nargs="+", choices=SMALL_SETS, default=SMALL_SETS)
    add("--p", choices=["1", "1.1"], default="1.1", help="for the table")
    add("--max-time", type=float, default=2, help="seconds of a run in the table")
    add("--rows", nargs="+", type=int, default=[1000, 2000, 4000, 8000, 16_000])
    add("--kernels", nargs="+", type=int, default=[100, 1000, 10_000])
    add("--scaling-max-time", type=float, default=10, help="seconds of a run in the plot")
    add("--plot", type=Path, help="draw time against rows and kernels to this PNG")
    args = parser.parse_args()
    rows = run_parts(args, PARTS)
    if args.plot:
        draw_scaling(rows, args.plot)


if __name__ == "__main__":
    main()
