"""What this process may use of the machine, and how many workers it shares that with."""

import functools
import multiprocessing
import multiprocessing.dummy
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from oocmkl.runtime.dask_internals import worker_limits

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# How long a count of worker processes is reused. Counting lists every process on the machine.
WORKER_COUNT_SECONDS = 10


def available_memory() -> int:
    """The bytes that this process can still allocate. The page cache counts as free."""
    machine = psutil.virtual_memory()
    return max(0, min([machine.available, *_cgroup_slack(machine.total), *_rlimit_slack()]))


def _cgroup_slack(total: int) -> Iterator[int]:
    """The slack under each limit of this process's cgroups and their ancestors."""
    if not MEMBERSHIP.exists():
        return
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            root, limits = CGROUP_ROOT, ["memory.max", "memory.high"]
            usage, prefix = "memory.current", ""
        elif "memory" in controllers.split(","):
            root, limits = CGROUP_ROOT / "memory", ["memory.limit_in_bytes"]
            usage, prefix = "memory.usage_in_bytes", "total_"
        else:
            continue
        # In a container the deeper folders may be hidden, and its own limit is at the root.
        relative = PurePosixPath(group.lstrip("/"))
        for folder in (root / part for part in (relative, *relative.parents)):
            for name in limits:
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limit = int((folder / name).read_bytes())
                    if limit < total:
                        used = int((folder / usage).read_bytes())
                        yield limit - used + _page_cache(folder, prefix)


def _page_cache(cgroup: Path, prefix: str) -> int:
    with suppress(OSError):  # some sandboxes show a limit and no statistics
        lines = (cgroup / "memory.stat").read_text().splitlines()
        wanted = f"{prefix}active_file ", f"{prefix}inactive_file "
        return sum(int(line.split()[1]) for line in lines if line.startswith(wanted))
    return 0


def _rlimit_slack() -> Iterator[int]:
    if not hasattr(psutil, "RLIMIT_DATA"):
        return
    process = psutil.Process()
    for resource, counter in (psutil.RLIMIT_DATA, "data"), (psutil.RLIMIT_AS, "vms"):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - getattr(process.memory_info(), counter)


def usable_cores() -> int:
    """The cores left by this process's affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def worker_processes() -> int:
    """The size of the process pool that this process works in, or 1."""
    if multiprocessing.parent_process() is None:
        return 1
    return _count_siblings(os.getpid(), time.monotonic() // WORKER_COUNT_SECONDS)


@functools.lru_cache(maxsize=1)
def _count_siblings(pid: int, period: float) -> int:
    # joblib does not tell a worker the size of its pool. The workers are children of one parent,
    # and they run the same thing: what follows "-m" or "-c", after any of the interpreter's flags.
    def command(process: psutil.Process) -> list[str]:
        with suppress(psutil.Error):
            words = process.cmdline()
            last = next((i + 1 for i, word in enumerate(words) if word in ("-m", "-c")), 2)
            return [word.partition("(")[0] for word in words[: last + 1]]
        return []

    with suppress(psutil.Error):
        own_command = command(psutil.Process(pid))
        siblings = psutil.Process(os.getppid()).children()
        return max(1, sum(command(sibling) == own_command for sibling in siblings))
    return 1


def worker_threads() -> int:
    """The size of the joblib or Dask thread pool that this thread works in, or 1."""
    pool_thread = multiprocessing.dummy.DummyProcess
    if isinstance(threading.current_thread(), pool_thread):
        return sum(isinstance(thread, pool_thread) for thread in threading.enumerate())
    return worker.threads if (worker := worker_limits()) else 1
