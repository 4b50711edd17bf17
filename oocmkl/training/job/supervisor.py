"""Stepping a run until it ends or is stopped, with checkpoints, status and progress on the way."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from oocmkl.context import Context, Stop, checkpoint_requested
from oocmkl.runtime.display import Display
from oocmkl.solvers.certificate import is_proved
from oocmkl.storage.archive import Archive
from oocmkl.training.job.run import Run
from oocmkl.training.job.trainer import CheckpointHeader, Trainer
from oocmkl.training.settings import Settings

# Seconds between two updates of the status file.
STATUS_SECONDS = 2.0

# The history keeps every other entry once it is this long.
MOST_HISTORY = 2000
BAR_FORMAT = "{percentage:3.0f}%|{bar:20}| {desc}"
HISTORY_COLUMNS = ("seconds", "objective", "gap", "support_vectors")


class Supervisor:
    """Drives a trainer's runs, from the checkpoint `saved` if there is one."""

    def __init__(
        self, trainer: Trainer, settings: Settings, context: Context, saved: Archive | None
    ) -> None:
        self.trainer, self.settings, self.context = trainer, settings, context
        self._header: CheckpointHeader | None = None
        self._history: list[list[float]] = []
        self._earlier_seconds = self._longest_step = 0.0
        # A new job is saved at once, which keeps its preparation.
        self._saved_at = self._reported_at = -np.inf
        if saved is not None:
            self.run.resume(saved.header["layout"], saved.arrays)
            self._history = saved.arrays["history"].tolist()
            self._earlier_seconds, self._saved_at = saved.header["seconds"], time.monotonic()

    @property
    def run(self) -> Run:
        return self.trainer.run

    def solve(self) -> tuple[dict[str, np.ndarray], str]:
        """The last run's arrays with the "history", and why it ended."""
        reason = "stalled"
        with Display(self.settings.verbose, total=1.0, bar_format=BAR_FORMAT) as progress:
            try:
                self._step_to_the_end(progress)
                while not self._is_proved() and self.trainer.advance():
                    self._header, self._saved_at = None, -np.inf
                    self._step_to_the_end(progress)
            except Stop as stop:
                reason = stop.args[0]
            finally:
                self.run.halt()
            self._note()
            arrays = self._arrays()
            reason = "converged" if self._is_proved() else reason
            self._show(progress)
        self._save(arrays, reason)
        return arrays, reason

    def _is_proved(self) -> bool:
        return self.run.finished and is_proved(self.run.status().gap, self.settings.tol)

    def _step_to_the_end(self, progress: Display) -> None:
        run, sweeps = self.run, self.run.sweeps
        while not run.finished:
            self.context.check()
            if self.context.workdir is not None:
                self._keep_workdir_current()
            if progress.due:
                self._show(progress)
            began = time.monotonic()
            run.step()
            self._longest_step = max(self._longest_step, time.monotonic() - began)
            if sweeps != run.sweeps:
                sweeps = run.sweeps
                self._note()
            self.trainer.watch()

    def _show(self, progress: Display) -> None:
        """The bar fills as the logarithm of the gap goes from 0 to that of `tol`."""
        gap, filled = "unknown", None
        if np.isfinite((status := self.run.status()).gap):
            share = np.log(max(status.gap, 1e-300)) / np.log(min(self.settings.tol, 0.5))
            gap, filled = f"{status.gap:.2e}", float(np.clip(share, 0, 1))
        progress.update(f"{self._seconds:.1f} s, gap {gap}, {status}", filled)

    def _keep_workdir_current(self) -> None:
        now, interval = time.monotonic(), self.settings.checkpoint_every
        # Early, if the next step could end after the interval does.
        due = self._saved_at + max(interval - self._longest_step, interval / 2)
        if now >= due or checkpoint_requested.is_set():
            checkpoint_requested.clear()
            self._save(self._arrays(), "running")
        elif now - self._reported_at >= STATUS_SECONDS:
            self._report("running")

    def _arrays(self) -> dict[str, np.ndarray]:
        history = np.array(self._history, float).reshape(-1, len(HISTORY_COLUMNS))
        return self.run.arrays() | {"history": history}

    @property
    def _seconds(self) -> float:
        return self._earlier_seconds + self.context.elapsed

    def _status(self, state: str) -> dict[str, Any]:
        common = {"state": state, "seconds": self._seconds, "tol": float(self.settings.tol)}
        return common | self.run.status().to_json()

    def _note(self) -> None:
        status = self._status("running")
        if status["gap"] is not None:
            self._history.append([status[name] for name in HISTORY_COLUMNS])
        if len(self._history) > MOST_HISTORY:
            del self._history[1:-1:2]

    def _save(self, arrays: Mapping[str, np.ndarray], state: str) -> None:
        if self.context.workdir is None:
            return
        self._header = fixed = self._header or self.trainer.checkpoint_header()
        header = {
            "identity": self.trainer.identity,
            "parameters": self.settings.to_json(),
            "layout": self.run.layout,
            "seconds": self._seconds,
            "state": state,
        }
        if "column.limits" in fixed.arrays:  # An older reader would scale the rows otherwise.
            header["format_version"] = 3
        self.context.workdir.save(fixed.header | header, {**fixed.arrays, **arrays})
        self._saved_at = time.monotonic()
        self._report(state)

    def _report(self, state: str) -> None:
        assert self.context.workdir is not None
        with suppress(OSError):  # A full disk is for the next checkpoint to tell.
            self.context.workdir.write_status(self._status(state))
        self._reported_at = time.monotonic()
