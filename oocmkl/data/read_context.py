"""The resources that reading may use, and the parsing of pieces within them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from oocmkl.context import Context, log
from oocmkl.runtime.budget import READER_DIVISOR

Parsed = TypeVar("Parsed")

# Bytes of memory that one character of text may cost while it is parsed, in the worst case of
# one-digit cells, with room for what the allocator holds on to.
PARSING_COST = 80
# Small pieces pay more for each call into Arrow; large ones delay a request to stop.
SMALLEST_PIECE, LARGEST_PIECE = 2**17, 2**22


@dataclass(frozen=True)
class ReadContext:
    """The memory, threads and scratch folder that reading may use.

    `check` is called between pieces of work, and raises to stop. `report` takes remarks.
    """

    memory: int
    threads: int
    folder: Callable[[], Path]
    check: Callable[[], None]
    report: Callable[[str], None]
    is_temporary: bool = False  # whether `folder` goes with the call, so that nothing is resumed
    reads_clocks: bool = True  # whether training reads times of day as hours, and not as text

    @classmethod
    def of(cls, call: Context) -> "ReadContext":
        """The part of a fit's or a prediction's resources that reading gets."""
        memory = call.memory // READER_DIVISOR
        return cls(
            memory, call.threads, call.input_folder, call.check, log.warning, call.workdir is None
        )

    def quiet(self) -> "ReadContext":
        """The same resources, with remarks dropped."""
        return replace(self, report=lambda remark: None)

    @property
    def piece_size(self) -> int:
        """The characters of text, or cells of a table, to handle at once."""
        share = self.memory // (PARSING_COST * (self.threads + 1))
        return min(max(share, SMALLEST_PIECE), LARGEST_PIECE)

    def parse_in_order(
        self, parse: Callable[[str, int], Parsed], pieces: Iterable[tuple[str, int]]
    ) -> Iterator[Parsed]:
        """Parse (text, first line) pieces on all threads, reading ahead only as memory allows."""
        running: deque[tuple[Future[Parsed], int]] = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for text, line in pieces:
                running.append((pool.submit(parse, text, line), len(text)))
                while (
                    len(running) > self.threads
                    or sum(size for _, size in running) * PARSING_COST > self.memory
                ):
                    yield running.popleft()[0].result()
            while running:
                yield running.popleft()[0].result()


def arrow() -> Any:
    """Import pyarrow.

    Its default allocator reserves a gibibyte and is slow to give memory back, so the system's is
    chosen unless the user has picked one.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    import pyarrow

    return pyarrow
