"""What interrupting a job costs, on Covertype with five kernels."""

import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from oocmkl.storage.checkpoint import JOB_FOLDER, read_status
from tools.gap import Solution, duality_gap
from tools.isolation import Meter, isolated
from tools.problems import Problem, covtype
from tools.report import Options, Row

# The kills of one job on so many rows. Each comes within so many seconds of a call's start.
KILLS, KILLED_ROWS, KILL_WITHIN, CHECKPOINT_EVERY = 10, 50_000, 3.0, 0.5

STOP_AFTER = 8


def train(meter: Meter, problem: Problem, settings: dict[str, Any]) -> Solution | None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    few = problem.miniature()
    few.estimator().fit(few.X, few.y)
    model = problem.estimator(**settings)
    with suppress(KeyboardInterrupt), meter.phase("fit"):
        model.fit(problem.X, problem.y)
    return Solution.of(model, problem.y) if hasattr(model, "support_") else None


def _last_checkpoint_time(workdir: str) -> float:
    """One that was being written when the job died does not count."""
    files = Path(workdir, JOB_FOLDER).glob("*.checkpoint")
    return max((file.stat().st_mtime for file in files if file.stem != "next"), default=0)


def random_kills(options: Options) -> Iterator[Row]:
    """SIGKILL at seeded random moments, each followed by the same call.

    A kill undoes the solver's time since its last checkpoint. The gap is recomputed in NumPy.
    """
    problem, random = covtype(options.data, KILLED_ROWS), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as workdir:
        settings = {"workdir": workdir, "checkpoint_every": CHECKPOINT_EVERY}
        kills, repeated = 0, []
        while True:
            moment = random.uniform(0, KILL_WITHIN) if kills < KILLS else np.inf
            started, outcome = time.time(), isolated(train, problem, settings, limit=moment)
            if outcome.value is not None or outcome.signalled_at is None:
                break
            kills += 1
            if (saved_at := _last_checkpoint_time(workdir)) > started:
                repeated.append(outcome.signalled_at - saved_at)
    if outcome.value is None:
        raise RuntimeError(f"The job failed to resume after {kills} kills.")
    yield problem.size | {
        "kills": kills,
        "kills_before_a_checkpoint": kills - len(repeated),
        "most_seconds_repeated": max(repeated, default=None),
        "gap": duality_gap(problem, outcome.value),
    }


def stop_delays(options: Options) -> Iterator[Row]:
    """The delay from a signal or `max_time` to the end of `fit`, on all rows."""
    problem = covtype(options.data)
    causes = {"SIGINT": signal.SIGINT, "SIGTERM": signal.SIGTERM, "max_time": None}
    for cause, number in causes.items():
        with tempfile.TemporaryDirectory() as workdir:
            settings = {"workdir": workdir, "max_time": None if number else STOP_AFTER}
            limit, started = STOP_AFTER if number else np.inf, time.time()
            outcome = isolated(train, problem, settings, limit=limit, signal=number)
            yield problem.size | {
                "cause": cause,
                "at_seconds": STOP_AFTER,
                "delay_seconds": outcome.seconds["fit"] - STOP_AFTER,
                "checkpoint": _last_checkpoint_time(workdir) > started,
                "state": read_status(workdir).get("state"),
            }
