"""What interrupting a job costs, on Covertype with five kernels.

checkpoints  the time spent writing them, as a share of the run
kills        SIGKILL at seeded random moments, each followed by the same call; a job that
             finishes has its gap recomputed in NumPy, and a new one takes the remaining kills
stops        the delay from SIGINT, SIGTERM or max_time to the end of fit
long         jittered copies of all of Covertype, stopped by max_time and then resumed
"""

import signal
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.lib.format import open_memmap

from oocmkl.storage.checkpoint import JOB_FOLDER, Workdir, read_status
from tools.gap import Solution, duality_gap
from tools.isolation import Meter, isolated
from tools.problems import PROBLEMS, Problem
from tools.report import Row, parser_for, run_parts

JITTER = 0.005
MEASURED_FEATURES = 10  # Covertype's other columns are indicators, and are not jittered.


def train(
    meter: Meter, problem: Problem, settings: dict[str, Any], rows: Path | None = None
) -> tuple[Solution | None, list[float]]:
    """The model, and the seconds of each checkpoint. `rows` is a file to use for problem.X."""
    if rows is not None:
        problem = replace(problem, X=np.load(rows, mmap_mode="r"))
    few = problem.miniature()
    few.estimator().fit(few.X, few.y)
    saves, save = [], Workdir.save

    def timed_save(*arguments: Any) -> None:
        start = time.perf_counter()
        save(*arguments)
        saves.append(time.perf_counter() - start)

    model = problem.estimator(**settings)
    with patch.object(Workdir, "save", timed_save), suppress(KeyboardInterrupt), meter.phase("fit"):
        model.fit(problem.X, problem.y)
    return Solution.of(model, problem.y) if hasattr(model, "support_") else None, saves


def _problem(args: Namespace) -> Problem:
    return PROBLEMS["covtype"](args.data).with_rows(args.rows)


def _last_checkpoint_time(workdir: str) -> float:
    """One that was being written when the job died does not count."""
    files = Path(workdir, JOB_FOLDER).glob("*.checkpoint")
    return max((file.stat().st_mtime for file in files if file.stem != "next"), default=0)


def checkpoint_cost(args: Namespace) -> Iterator[Row]:
    problem = _problem(args)
    for interval in (60, args.checkpoint_every):
        with tempfile.TemporaryDirectory() as workdir:
            outcome = isolated(train, problem, {"workdir": workdir, "checkpoint_every": interval})
            row = problem.size | {"checkpoint_every": interval} | outcome.figures
            if outcome.value is not None:
                saves = outcome.value[1]
                row |= {"checkpoints": len(saves), "seconds_each": float(np.mean(saves))}
                row["percent_of_run"] = 100 * sum(saves) / outcome.seconds["fit"]
                row["working_sets"] = read_status(workdir)["working_sets"]
        yield row


def random_kills(args: Namespace) -> Iterator[Row]:
    """A kill undoes the solver's time since its last checkpoint, which the resume repeats."""
    problem, random = _problem(args), np.random.default_rng(args.seed)
    kills_left = args.kills
    while kills_left:
        with tempfile.TemporaryDirectory() as workdir:
            settings = {"workdir": workdir, "checkpoint_every": args.checkpoint_every}
            kills, repeated = 0, []
            while True:
                moment = random.uniform(0, args.kill_within) if kills < kills_left else np.inf
                started, outcome = time.time(), isolated(train, problem, settings, limit=moment)
                if outcome.value is not None or outcome.signalled_at is None:
                    break
                kills += 1
                if (saved_at := _last_checkpoint_time(workdir)) > started:
                    repeated.append(outcome.signalled_at - saved_at)
            if outcome.value is None:
                raise RuntimeError(f"The job failed to resume after {kills} kills.")
            status = read_status(workdir)
        gap = duality_gap(problem, outcome.value[0])
        yield problem.size | {
            "kills": kills,
            "kills_while_starting": kills - len(repeated),
            "checkpoint_every": args.checkpoint_every,
            "mean_seconds_repeated": float(np.mean(repeated)) if repeated else None,
            "most_seconds_repeated": max(repeated, default=None),
            "working_sets": status["working_sets"],
            "gap": gap,
            "below_tol": gap <= problem.tol,
        }
        if not kills:
            raise RuntimeError(
                "The job ended before any kill. Raise --rows or lower --kill-within."
            )
        kills_left -= kills


def stop_delays(args: Namespace) -> Iterator[Row]:
    problem = PROBLEMS["covtype"](args.data).with_rows(args.stop_rows)
    causes = {"SIGINT": signal.SIGINT, "SIGTERM": signal.SIGTERM, "max_time": None}
    for cause, number in causes.items():
        with tempfile.TemporaryDirectory() as workdir:
            settings = {"workdir": workdir, "max_time": None if number else args.stop_after}
            limit, started = args.stop_after if number else np.inf, time.time()
            outcome = isolated(train, problem, settings, limit=limit, signal=number)
            yield problem.size | {
                "cause": cause,
                "at_seconds": args.stop_after,
                "delay_seconds": outcome.seconds["fit"] - args.stop_after,
                "checkpoint": _last_checkpoint_time(workdir) > started,
                "state": read_status(workdir).get("state"),
            }


def long_job(args: Namespace) -> Iterator[Row]:
    base = PROBLEMS["covtype"](args.data).with_rows(args.copy_rows)
    random, (n_rows, width) = np.random.default_rng(args.seed), base.X.shape
    with tempfile.TemporaryDirectory() as folder:
        path, workdir = Path(folder, "rows.npy"), Path(folder, "job")
        X = open_memmap(path, "w+", np.float32, (args.copies * n_rows, width))
        for copy in np.split(X, args.copies):
            copy[:] = base.X
            copy[:, :MEASURED_FEATURES] += random.normal(0, JITTER, (n_rows, MEASURED_FEATURES))
        X.flush()
        problem = replace(base, X=np.empty(0), y=np.tile(base.y, args.copies))
        settings = {"workdir": workdir, "max_time": args.max_time, "memory": args.memory}
        for call in (1, 2):
            outcome = isolated(train, problem, settings, path)
            row = problem.size | {"call": call, "max_time": args.max_time, "budget": args.memory}
            status = read_status(workdir)
            progress = ("state", "seconds", "working_sets", "support_vectors", "sweep", "swept")
            yield row | outcome.figures | {f"job_{key}": status.get(key) for key in progress}


PARTS = {
    "checkpoints": checkpoint_cost,
    "kills": random_kills,
    "stops": stop_delays,
    "long": long_job,
}


def main() -> None:
    parser = parser_for(__doc__, PARTS)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--rows", type=int, default=50_000, help="for checkpoints and kills")
    add("--checkpoint-every", type=float, default=0.5, help="seconds, for checkpoints and kills")
    add("--kills", type=int, default=50)
    add("--kill-within", type=float, default=1.5, help="a kill comes within this many seconds")
    add("--stop-rows", type=int, help="for stops (default: all)")
    add("--stop-after", type=float, default=8, help="seconds, for stops")
    add("--copies", type=int, default=10, help="for long")
    add("--copy-rows", type=int, help="the rows of each copy (default: all)")
    add("--max-time", type=float, default=45, help="seconds of each call, for long")
    add("--memory", default="1GiB", help="the budget, for long")
    run_parts(parser.parse_args(), PARTS)


if __name__ == "__main__":
    main()
