"""The memory and threads that one call may use."""

import numbers
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from oocmkl.runtime import machine
from oocmkl.runtime.machine import available_memory

__all__ = ["Resources", "available_memory", "claim", "format_size", "parse_size", "require_memory"]

# The default budget's share of free memory. The rest is for the user and for the page cache,
# through which every store is read.
SAFE_SHARE = 0.5

# A fit or a prediction lends a reader its budget divided by this, which messages must allow for.
READER_DIVISOR = 2

# How long an answer about the machine serves brief calls.
RECENT_SECONDS = 1.0

_PREFIXES = "KMGTP"
_SIZE = re.compile(rf"(\d+\.?\d*|\.\d+)\s*(?:([{_PREFIXES}])(i?))?B?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Resources:
    """A budget in bytes, and a number of threads."""

    memory: int
    threads: int


# The outermost claim of each thread that holds one.
_claims: dict[int, Resources] = {}
_claims_lock = threading.Lock()


def parse_size(size: str | int) -> int:
    """Bytes from a number, or from text such as "512MiB" (powers of 1024) or "2GB" (of 1000)."""
    if isinstance(size, str):
        if match := _SIZE.fullmatch(size.strip()):
            number, prefix, binary = match.groups()
            power = _PREFIXES.index(prefix.upper()) + 1 if prefix else 0
            return round(float(number) * (1024 if binary else 1000) ** power)
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and 0 <= size < 2**63:
        return int(size)
    raise ValueError(f'{size!r} is not a size. Give bytes, or text such as "512MiB" or "2GB".')


def format_size(size: int) -> str:
    """Text such as "1.5 GiB", which `parse_size` reads back to within its rounding."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_PREFIXES))
    unit = f"{_PREFIXES[power - 1]}iB" if power else "B"
    return f"{size / 1024**power:.1f}".removesuffix(".0") + f" {unit}"


def require_memory(memory: int, least: int, purpose: str) -> None:
    if memory < least:
        raise ValueError(
            f"A memory budget of {format_size(memory)} is too small for {purpose}. "
            f'The least that would do is memory="{-(-least // 2**20)}MiB".'
        )


@contextmanager
def claim(memory: str | int | None, n_jobs: int | None, brief: bool = False) -> Iterator[Resources]:
    """Settle one call's resources, and count them as taken until the block ends.

    A value that is given is used as it is; a negative `n_jobs` counts back from all cores, as in
    joblib. None means this call's share among the workers of its pool and the other threads that
    hold a claim. A claim never shrinks, so one made before the others keeps its larger share.

    A `brief` call may be over sooner than the machine can be asked, and takes a recent answer.
    """
    whole = isinstance(n_jobs, numbers.Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and (not whole or n_jobs == 0):
        raise ValueError(f"n_jobs must be None, a number of threads or -1 for all, not {n_jobs!r}.")
    thread = threading.get_ident()
    with _claims_lock:
        others = [held for owner, held in _claims.items() if owner != thread]
        resources = Resources(
            _memory_share(others, brief) if memory is None else parse_size(memory),
            _thread_share(n_jobs, others, brief),
        )
        outermost = _claims.setdefault(thread, resources) is resources
    try:
        yield resources
    finally:
        if outermost:
            with _claims_lock:
                del _claims[thread]


def _ask(question: Callable[[], int], brief: bool) -> int:
    return _recent(question, time.monotonic() // RECENT_SECONDS) if brief else question()


@lru_cache(maxsize=2)
def _recent(question: Callable[[], int], period: float) -> int:
    return question()


def _sharers(others: list[Resources]) -> int:
    return machine.worker_processes() * max(machine.worker_threads(), len(others) + 1)


def _memory_share(others: list[Resources], brief: bool) -> int:
    # What the others have claimed may not be allocated yet, so it is not really free. If it is
    # allocated it is counted twice here, which the second term limits.
    free, sharers = _ask(available_memory, brief), _sharers(others)
    unclaimed = max(free - sum(held.memory for held in others), free / (2 * sharers))
    return int(SAFE_SHARE * min(free / sharers, unclaimed))


def _thread_share(n_jobs: int | None, others: list[Resources], brief: bool) -> int:
    if n_jobs is None:
        return max(1, _ask(machine.usable_cores, brief) // _sharers(others))
    return int(n_jobs if n_jobs > 0 else max(1, _ask(machine.usable_cores, brief) + 1 + n_jobs))
