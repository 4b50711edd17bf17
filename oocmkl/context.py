"""What one call may use, and how it learns that it must stop."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from oocmkl.runtime.budget import claim
from oocmkl.runtime.cluster import task_memory
from oocmkl.runtime.workers import Workers
from oocmkl.storage.checkpoint import Workdir
from oocmkl.storage.faults import explained
from oocmkl.storage.scratch import ScratchFolder

log = logging.getLogger("oocmkl")

# Set this, as the command line does on SIGUSR1, to have a checkpoint written after the next step.
checkpoint_requested = threading.Event()

# A call that makes other calls, perhaps on other threads, sets this so that they stop with it.
cancellation: ContextVar[Callable[[], bool]] = ContextVar("cancellation", default=lambda: False)

# The workdirs whose locks an enclosing call holds for the calls that it makes.
_held_workdirs: ContextVar[tuple[Workdir, ...]] = ContextVar("held_workdirs", default=())


class Stop(InterruptedError):
    """The call was told to end. Its argument says why."""


class Context:
    """Made by `open_context`. What is entered on `stack` lasts until the call ends."""

    def __init__(
        self, memory: int, threads: int, workdir: Workdir | None, stack: ExitStack
    ) -> None:
        self.memory, self.threads, self.workdir, self.stack = memory, threads, workdir, stack
        self.started, self.deadline = time.monotonic(), float("inf")
        self.signalled: int | None = None
        self.cancelled = cancellation.get()
        self._stoppable = True
        self.workers = stack.enter_context(Workers(threads, self.check))
        self._scratch = stack.enter_context(ScratchFolder())

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def check(self) -> None:
        """Raise `Stop` if it is time to. Long work calls this several times a second."""
        if not self._stoppable:
            return
        if self.signalled is not None or self.cancelled():
            raise Stop("interrupted")
        if time.monotonic() > self.deadline:
            raise Stop("max_time")

    @contextmanager
    def unstoppable(self) -> Iterator[None]:
        """For the short work that a stop itself needs."""
        before, self._stoppable = self._stoppable, False
        try:
            yield
        finally:
            self._stoppable = before

    @contextmanager
    def past_deadline(self) -> Iterator[None]:
        """For work that cannot be resumed, and so must not be cut short by `max_time`."""
        deadline, self.deadline = self.deadline, float("inf")
        try:
            yield
        finally:
            self.deadline = deadline

    def folder(self, name: str) -> Path:
        """A place for a store: in the workdir if there is one, and otherwise for this call only."""
        if self.workdir is not None:
            return self.workdir.folder(name)
        (folder := self._scratch() / name).mkdir(exist_ok=True)
        return folder

    def input_folder(self) -> Path:
        """Where a large text file is converted into rows."""
        return self.folder("input")

    def defer_signals(self) -> None:
        """Turn Ctrl-C and SIGTERM into a `Stop`, and deliver them when the call has tidied up."""
        if threading.current_thread() is not threading.main_thread():
            return

        def note(number: int, _: object) -> None:
            if self.signalled == number == signal.SIGINT:  # Twice: the user will not wait.
                self.signalled = None
                raise KeyboardInterrupt
            self.signalled = number

        for number in (signal.SIGINT, signal.SIGTERM):
            if (before := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                signal.signal(number, note)
                self.stack.callback(signal.signal, number, before)


def _locked(workdir: Any, stack: ExitStack) -> Workdir:
    for held in _held_workdirs.get():
        if held.path == Path(workdir).absolute():
            return held
    return stack.enter_context(Workdir(workdir))


@contextmanager
def holding(workdir: Any) -> Iterator[Workdir | None]:
    """Keep a workdir's lock across several calls, so that no other job gets in between them."""
    if workdir is None:
        yield None
        return
    with ExitStack() as stack:
        with explained():
            job = _locked(workdir, stack)
        stack.callback(_held_workdirs.reset, _held_workdirs.set((*_held_workdirs.get(), job)))
        yield job


@contextmanager
def open_context(
    memory: Any, n_jobs: int | None, workdir: Any = None, brief: bool = False
) -> Iterator[Context]:
    """Claim memory, threads and the workdir. On a Dask worker its limit caps the memory."""
    context = None
    try:
        with explained(), ExitStack() as stack:
            resources = stack.enter_context(claim(memory, n_jobs, brief))
            job = None if workdir is None else _locked(workdir, stack)
            yield (context := Context(task_memory(resources.memory), resources.threads, job, stack))
    finally:
        if context is not None and context.signalled is not None:
            signal.raise_signal(context.signalled)
