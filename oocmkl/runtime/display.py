"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import math
import sys
import time
from typing import Any, Self

# Seconds between two redraws of the bar, and between two lines of a log.
BAR_SECONDS, LINE_SECONDS = 0.2, 10.0


class Display:
    """Shows the latest line now and then. `bar_options` are tqdm's.

    With `first_and_last`, a log also gets the first line and the last, however short the work is.
    """

    def __init__(self, verbose: Any, first_and_last: bool = True, **bar_options: Any) -> None:
        self._verbose, self._first_and_last, self._bar_options = (
            bool(verbose),
            first_and_last,
            bar_options,
        )
        self._shown_at = -math.inf if first_and_last else time.monotonic()
        self._bar: Any = None
        self._line = self._shown_line = ""

    def __enter__(self) -> Self:
        if self._verbose and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(file=sys.stderr, **self._bar_options)
        return self

    def __exit__(self, *_: object) -> None:
        if self._first_and_last or self._bar is not None:
            self._show()
        if self._bar is not None:
            self._bar.close()

    @property
    def due(self) -> bool:
        """Whether the next update will be shown."""
        pause = LINE_SECONDS if self._bar is None else BAR_SECONDS
        return self._verbose and time.monotonic() - self._shown_at >= pause

    def update(self, line: str, position: float | None = None) -> None:
        """Set the line, which a bar shows where its format has {desc}, and the bar's position."""
        self._line = line
        if self._bar is not None and position is not None:
            self._bar.n = position
        if self.due:
            self._show()

    def _show(self) -> None:
        if self._bar is not None:
            self._bar.set_description_str(self._line)
        elif self._verbose and self._line != self._shown_line:
            print(self._line, file=sys.stderr, flush=True)
        self._shown_at, self._shown_line = time.monotonic(), self._line
