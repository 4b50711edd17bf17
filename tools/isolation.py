"""Running a job in a process of its own, while this one watches its time and memory."""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import psutil

from tools.report import Row

MIB = 1 << 20

# Seconds between two looks at the job's memory: fewer catch brief peaks, and take its CPU time.
SAMPLE_SECONDS = 0.02

# Imported once, by the idle process that jobs are forked from, to save seconds on each job.
PRELOADED = ["oocmkl.estimators", "dask.array", "zarr", "sklearn.svm"]


def anonymous_memory(process: psutil.Process) -> int:
    """Resident bytes, without mapped files where the system tells them apart."""
    try:
        memory = process.memory_info()
    except psutil.Error:  # It has just ended.
        return 0
    return memory.rss - getattr(memory, "shared", 0)


@dataclass(frozen=True)
class Meter:
    """A job's first argument. What the job does before its first phase is warm-up."""

    pipe: Connection

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.pipe.send(("began", name, anonymous_memory(psutil.Process())))
        start = time.perf_counter()
        try:
            yield
        finally:
            self.pipe.send(("ended", name, time.perf_counter() - start))


@dataclass
class Outcome:
    value: Any = None  # what the job returned, if it did
    seconds: dict[str, float] = field(default_factory=dict)  # of each phase
    added_memory: int = 0  # the peak in any phase, above the start of the first
    baseline: int = 0  # the memory at that start
    signalled_at: float | None = None  # by time.time()
    exit_code: int | None = None

    @property
    def figures(self) -> Row:
        row: Row = {f"{name}_seconds": seconds for name, seconds in self.seconds.items()}
        row["peak_MiB"] = round(self.added_memory / MIB)
        if self.value is None:
            row["ended"] = "time limit" if self.signalled_at else f"exit code {self.exit_code}"
        return row


def _main(pipe: Connection, job: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    warnings.filterwarnings("ignore", "Training stopped early")  # The results give the reason.
    pipe.send(("returned", "", job(Meter(pipe), *arguments)))


def isolated(
    job: Callable[..., Any],
    *arguments: Any,
    limit: float = float("inf"),
    signal: int | None = None,
    preloaded: bool = True,
    only_if: Callable[[], bool] = lambda: True,
) -> Outcome:
    """Run `job(meter, *arguments)`. `limit` seconds into its phase "fit", kill or signal it.

    That waits until `only_if` holds.
    """
    context: Any = multiprocessing.get_context("spawn")
    if preloaded and "forkserver" in multiprocessing.get_all_start_methods():
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_main, args=(sender, job, arguments))
    child.start()
    sender.close()
    try:
        outcome = _watch(psutil.Process(child.pid), receiver, limit, signal, only_if)
    except BaseException:
        child.kill()
        raise
    finally:
        child.join()
    outcome.exit_code = child.exitcode
    return outcome


def _watch(
    process: psutil.Process,
    pipe: Connection,
    limit: float,
    signal: int | None,
    only_if: Callable[[], bool],
) -> Outcome:
    outcome, phase, began = Outcome(), "", 0.0
    while True:
        if phase:
            added = anonymous_memory(process) - outcome.baseline
            outcome.added_memory = max(outcome.added_memory, added)
            outcome.seconds[phase] = time.monotonic() - began  # Stands if the job dies here.
        if (
            phase == "fit"
            and outcome.seconds[phase] >= limit
            and not outcome.signalled_at
            and only_if()
        ):
            outcome.signalled_at = time.time()
            process.kill() if signal is None else process.send_signal(signal)
        if not pipe.poll(SAMPLE_SECONDS):
            continue
        try:
            event, name, content = pipe.recv()
        except (EOFError, OSError):
            if phase:
                outcome.seconds[phase] = time.monotonic() - began
            return outcome
        if event == "began":
            phase, began, outcome.baseline = name, time.monotonic(), outcome.baseline or content
        elif event == "ended":
            phase, outcome.seconds[name] = "", content
        else:
            outcome.value = content
