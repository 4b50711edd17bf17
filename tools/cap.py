"""A limit on a process's memory that the system enforces. Linux only."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MEMORY_CONTROLLER = Path("/sys/fs/cgroup/memory")


@dataclass(frozen=True)
class Cap:
    size: int
    cgroup: Path | None

    @property
    def kind(self) -> str:
        """A cgroup counts cached file pages too. RLIMIT_DATA lets a file be read only once."""
        return "cgroup" if self.cgroup else "RLIMIT_DATA"

    def enter(self) -> None:
        """Put the calling process under the cap. What it imports later counts too."""
        import resource

        if self.cgroup:
            (self.cgroup / "cgroup.procs").write_text(str(os.getpid()))
        else:
            resource.setrlimit(resource.RLIMIT_DATA, (self.size, self.size))


def _new_cgroup() -> Path | None:
    """A child of this process's v1 memory cgroup, whose own limits therefore still hold."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, place = line.split(":", 2)
        parent = MEMORY_CONTROLLER / place.lstrip("/")
        if "memory" in controllers.split(",") and os.access(parent, os.W_OK):
            return Path(tempfile.mkdtemp(prefix="oocmkl-", dir=parent))
    return None


@contextmanager
def memory_cap(size: int) -> Iterator[Cap]:
    if (cgroup := _new_cgroup()) is None:
        yield Cap(size, None)
        return
    try:
        (cgroup / "memory.limit_in_bytes").write_text(str(size))
        (cgroup / "memory.swappiness").write_text("0")
        yield Cap(size, cgroup)
    finally:
        cgroup.rmdir()


def drop_pages(path: Path) -> None:
    """Make the next reading of this file come from the disk."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
