"""A fit on centres on two one-thread workers against two threads, and a projection from its costs.

The rows are US flights in a .npy file, which the workers read in place. The projection keeps the
centres, the passes and the serial part of the measured fit, and takes every cost from it except the
speed of the network.

    python -m tools.cluster_scale
"""

import argparse
import math
import operator
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from tools.cluster_cost import GIGABIT, MACHINES, local_cluster
from tools.flights import flights
from tools.report import Row, parser_for, run_parts, table
from tools.traffic import bytes_received, count_traffic

# Rows of the fits that load and compile the code, and empty tasks that time the scheduler.
WARM_UP_ROWS, EMPTY_TASKS = 20_000, 640


@contextmanager
def watching(client: Any) -> Iterator[Any]:
    """Seconds that the caller waits for the workers, and the blocks and bytes of whole passes."""
    from oocmkl.training.centers.cluster_design import ClusterDesign
    from oocmkl.training.cluster.shards import ClusterShards

    seen: Any = Counter()
    advance, fold, chain = ClusterDesign.advance, ClusterShards.fold, ClusterShards.chain

    @contextmanager
    def timing(name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seen[name] += time.perf_counter() - began

    def watched_advance(design: Any, n_rows: int, done: float, *rest: Any) -> Any:
        if design.reads_sample(n_rows):
            return advance(design, n_rows, done, *rest)
        is_whole = n_rows == design.n_rows
        if is_whole and done == 0:
            seen["bytes"] -= bytes_received(client)
        with timing("whole" if is_whole else "thinned"):
            sums, done = advance(design, n_rows, done, *rest)
        if is_whole and done == 1:
            seen["bytes"] += bytes_received(client)
            seen["passes"] += 1
            seen["blocks"] = math.ceil(n_rows / design.block_rows(n_rows, 1.0, 1))
            seen["large_block"] = partial(design.block_rows, share=1.0, n_tasks=1)
            seen["centers"] = design.matrix.size
        return sums, done

    def watched_fold(*arguments: Any) -> Any:
        with timing("preparing"):
            return fold(*arguments)

    def watched_chain(*arguments: Any) -> Any:
        with timing("preparing"):
            yield from chain(*arguments)

    with (
        mock.patch.object(ClusterDesign, "advance", watched_advance),
        mock.patch.multiple(ClusterShards, fold=watched_fold, chain=watched_chain),
    ):
        yield seen


def scheduler_seconds(client: Any) -> float:
    """Processor time for one task in this process, which is the caller and the scheduler."""
    from oocmkl.runtime.executor import ClusterExecutor

    began = time.process_time()
    ClusterExecutor(client, lambda: None).map_reduce(abs, range(EMPTY_TASKS), operator.add)
    return (time.process_time() - began) / EMPTY_TASKS


def projected(measured: Row, block_rows: int, args: argparse.Namespace) -> Row:
    """A pass takes as long as the slowest of its four parts, which overlap."""
    rows, threads = args.projected_rows, args.projected_workers * args.projected_threads
    blocks = math.ceil(rows / block_rows)
    row_seconds = measured["ns_a_row_and_centre"] * measured["centres"] / 1e9
    reading = rows * measured["bytes_a_row"] / args.projected_workers / GIGABIT
    limits = {
        "computing": math.ceil(blocks / threads) * block_rows * row_seconds,
        "scheduling": blocks * measured["ms_a_task"] / 1e3,
        "traffic": blocks * measured["bytes_a_pass"] / measured["blocks_a_pass"] / GIGABIT,
        "reading": reading,
    }
    one_pass = max(limits.values())
    preparing = max(rows * measured["ns_a_row_preparing"] / 1e9 / threads, 2 * reading)
    passes = measured["passes"] * (1 + measured["thinned_share"]) * one_pass
    return {
        "rows": rows,
        "threads": threads,
        "blocks_a_pass": blocks,
        **{f"{name}_seconds_a_pass": seconds for name, seconds in limits.items()},
        "a_pass_is_limited_by": max(limits, key=limits.__getitem__),
        "passes_seconds": passes,
        "preparing_seconds": preparing,
        "serial_seconds": measured["serial_seconds"],
        "total_seconds": passes + preparing + measured["serial_seconds"],
    }


def fits(args: argparse.Namespace) -> Iterator[Row]:
    from distributed import Client

    problem = flights(args.data, args.rows)
    estimator = partial(problem.estimator, n_centers=args.centers, n_jobs=MACHINES)
    few = problem.X[:WARM_UP_ROWS], problem.y[:WARM_UP_ROWS]

    with tempfile.TemporaryDirectory() as folder:
        for name, values in ("X", problem.X), ("y", problem.y):
            np.save(Path(folder, name), values)
        X, y = (np.load(Path(folder, f"{name}.npy"), mmap_mode="r") for name in "Xy")

        def timed_fit() -> tuple[Any, float]:
            began = time.perf_counter()
            return estimator().fit(X, y), time.perf_counter() - began

        estimator(n_centers=args.centers // 4).fit(*few)
        local, on_threads = timed_fit()
        with local_cluster() as cluster, Client(cluster) as client:
            estimator(n_centers=args.centers // 4).fit(*few)
            count_traffic(client)
            with watching(client) as seen:
                shared, on_workers = timed_fit()
            task_seconds = scheduler_seconds(client)

    pairs = seen["passes"] * len(y) * seen["centers"]
    measured = {
        "rows": len(y),
        "centres": seen["centers"],
        "two_threads_seconds": on_threads,
        "two_workers_seconds": on_workers,
        "ratio": on_workers / on_threads,
        "objectives_differ_by": abs(shared.objective_ / local.objective_ - 1),
        "gap": shared.duality_gap_,
        "passes": seen["passes"],
        "thinned_share": seen["thinned"] / seen["whole"],
        "blocks_a_pass": seen["blocks"],
        "bytes_a_pass": seen["bytes"] / seen["passes"],
        "bytes_a_row": X[0].nbytes + y.itemsize,
        "ns_a_row_and_centre": 1e9 * MACHINES * seen["whole"] / pairs,
        "ns_a_row_preparing": 1e9 * MACHINES * seen["preparing"] / len(y),
        "ms_a_task": 1e3 * task_seconds,
        "serial_seconds": on_workers - seen["whole"] - seen["thinned"] - seen["preparing"],
    }
    yield measured
    projection = projected(measured, seen["large_block"](args.projected_rows), args)
    print(f"### projection, not measured\n\n{table([projection])}\n")


def main() -> None:
    parts = {"fits": fits}
    add = (parser := parser_for(__doc__, parts)).add_argument
    add("--rows", type=int, default=2_400_000)
    add("--centers", type=int, default=4000)
    add("--projected-rows", type=int, default=10**9)
    add("--projected-workers", type=int, default=100)
    add("--projected-threads", type=int, default=4, help="of each worker")
    run_parts(parser.parse_args(), parts)


if __name__ == "__main__":
    main()
