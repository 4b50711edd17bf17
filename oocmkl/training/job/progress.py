"""A fit's progress: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from typing import Any, Self

import numpy as np

from oocmkl.training.job.run import Status

# Seconds between two redraws of the bar, and between two lines of a log.
BAR_SECONDS, LINE_SECONDS = 0.2, 10.0


class Progress:
    """The bar fills as the logarithm of the gap goes from 0 to that of `tol`."""

    def __init__(self, verbose: Any, tol: float) -> None:
        self._verbose, self._tol, self._shown = verbose, tol, -np.inf
        self._bar: Any = None
        self._line = self._last_line = ""

    def __enter__(self) -> Self:
        if self._verbose and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                total=1.0, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", file=sys.stderr
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._show()
        if self._bar is not None:
            self._bar.close()

    @property
    def due(self) -> bool:
        pause = LINE_SECONDS if self._bar is None else BAR_SECONDS
        return bool(self._verbose) and time.monotonic() - self._shown >= pause

    def update(self, seconds: float, status: Status) -> None:
        gap, known = status.gap, np.isfinite(status.gap)
        self._line = f"{seconds:.1f} s, gap {format(gap, '.2e') if known else 'unknown'}, {status}"
        if self._bar is not None and known:
            share = np.log(max(gap, 1e-300)) / np.log(min(self._tol, 0.5))
            self._bar.n = float(np.clip(share, 0, 1))
        if self.due:
            self._show()

    def _show(self) -> None:
        if self._bar is not None:
            self._bar.set_description_str(self._line)
        elif self._verbose and self._line != self._last_line:
            print(self._line, file=sys.stderr, flush=True)
        self._shown, self._last_line = time.monotonic(), self._line
