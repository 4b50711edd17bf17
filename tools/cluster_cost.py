"""What it would cost to share one fit's kernel passes among machines, and from what size it pays.

A pass carries one working set's changes to the margins of all awake rows. With the rows divided
among machines, each would be sent the changed rows and would send back margins for the next
working set. This measures the passes of real fits on Covertype, and then moves as many bytes
through a cluster of two local workers. The part `windows` does the same for a window of the solve
on binned kernels.

    python -m tools.cluster_cost
"""

import argparse
import time
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from tools.clicks import clicks
from tools.problems import PROBLEMS, Problem
from tools.report import Row, parser_for, run_parts

MACHINES = 2
ROUND_TRIPS, WINDOWS = 15, 8
GIGABIT = 1e9 / 8  # bytes a second


def measure_passes(problem: Problem, seconds: float) -> Row:
    """The mean pass of a fit's first seconds."""
    from oocmkl.solvers.dual.margins import Margins
    from oocmkl.training.exact.plan import WORKING_SET

    changed, record = [], Margins.record

    def noting(margins: Margins, columns: np.ndarray, change: np.ndarray) -> None:
        changed.append(len(columns))
        record(margins, columns, change)

    with mock.patch.object(Margins, "record", noting), warnings.catch_warnings(action="ignore"):
        fitted = problem.estimator(max_time=seconds, n_jobs=1).fit(problem.X, problem.y)
    if not changed:
        raise SystemExit(f"No pass began in {seconds} s. Give more --seconds.")
    profile, count, columns = fitted._profile, len(changed), round(np.mean(changed))
    return {
        "rows": len(problem.y),
        "passes": count,
        "pairs_a_pass": profile["pass_pairs"] / count,
        "pass_seconds": profile["pass"] / count,
        "working_set_seconds": (profile["smo"] + profile["columns"]) / count,
        "bytes_out": columns * (problem.X[0].nbytes + 8),
        "bytes_back": 8 * problem.n_kernels * WORKING_SET,
    }


def _answer(_: np.ndarray, size: int) -> np.ndarray:
    return np.ones(size, np.uint8)


def round_trip(client: Any, out: int, back: int) -> float:
    """Median seconds to send each worker `out` bytes, and get `back` bytes from them together."""
    sent, times = np.random.default_rng(0).integers(256, size=out, dtype=np.uint8), []
    for _ in range(ROUND_TRIPS):
        began = time.perf_counter()
        client.gather(
            [
                client.submit(_answer, sent, back // MACHINES, workers=[worker], pure=False)
                for worker in client.nthreads()
            ]
        )
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def local_cluster() -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=MACHINES,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def passes(args: argparse.Namespace) -> Iterator[Row]:
    from distributed import Client

    whole = PROBLEMS["covtype"](args.data)
    small = whole.miniature()
    small.estimator().fit(small.X, small.y)
    rows = [measure_passes(whole.with_rows(count), args.seconds) for count in args.rows]
    with local_cluster() as cluster, Client(cluster) as client:
        for row in rows:
            trip = round_trip(client, row["bytes_out"], row["bytes_back"])
            wire = (MACHINES * row["bytes_out"] + row["bytes_back"]) / GIGABIT
            saved_per_row = row["pass_seconds"] * (1 - 1 / MACHINES) / row["rows"]
            yield row | {
                "round_trip_seconds": trip,
                "gigabit_seconds": wire,
                "break_even_rows": (trip + wire) / saved_per_row,
            }


def measure_windows(n_rows: int) -> Row:
    """The median window among the last of a fit on binned kernels."""
    from oocmkl import MKLClassifier
    from oocmkl.solvers.binned import solver

    ascend, windows = vars(solver)["ascend"], deque[tuple[float, np.ndarray]](maxlen=WINDOWS)

    def timed(slots: np.ndarray, *arguments: Any) -> None:
        began = time.thread_time()
        ascend(slots, *arguments)
        windows.append((time.thread_time() - began, slots))

    table = clicks(n_rows, 1)[0]
    with mock.patch.object(solver, "ascend", timed):
        model = MKLClassifier("binned", tol=0.01, random_state=0)
        model.fit(table.drop_columns("clicked"), table["clicked"].to_numpy())
    slots = windows[-1][1]
    return {
        "window_rows": slots.shape[1],
        "kernels": len(model.kernels_),
        "ascent_seconds": float(np.median([seconds for seconds, _ in windows])),
        "slots_bytes": slots.nbytes,
        "updates_bytes": 8 * len(np.unique(slots)),  # a slot and its change, for each bin
    }


def windows(args: argparse.Namespace) -> Iterator[Row]:
    """Each worker either finds a window's slots, or ascends one and swaps its table updates."""
    from distributed import Client

    row = measure_windows(args.clicks)
    slots, updates = MACHINES * row["slots_bytes"], row["updates_bytes"]
    with local_cluster() as cluster, Client(cluster) as client:
        yield row | {
            "empty_trip_seconds": round_trip(client, 0, 0),
            "slots_trip_seconds": round_trip(client, 0, slots),
            "updates_trip_seconds": round_trip(client, updates, MACHINES * updates),
        }


def main() -> None:
    parts = {"passes": passes, "windows": windows}
    parser = parser_for(__doc__, parts)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 100_000, 581_012])
    parser.add_argument("--seconds", type=float, default=6, help="the most for each fit")
    parser.add_argument("--clicks", type=int, default=1 << 18, help="rows, for windows")
    run_parts(parser.parse_args(), parts)


if __name__ == "__main__":
    main()
