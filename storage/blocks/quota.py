"""Keep a folder of kernel stores within its limit and within the free disk space."""

import shutil
from pathlib import Path

from oocmkl.runtime.budget import format_size
from oocmkl.storage.blocks.store_files import NewerStore, StoreFiles


class NoSpace(OSError):
    """A kernel store does not fit in `disk` or in the free space."""


def make_space(folder: Path, store: StoreFiles, needed: int, disk: int | None) -> None:
    """Let `store` grow to `needed` bytes, evicting idle stores, least recently used first.

    The caller holds the folder's lock. Nothing is evicted unless that makes enough space.
    """
    idle: list[tuple[StoreFiles, int]] = []
    busy = promised = 0
    for other in StoreFiles.all_in(folder):
        if other == store:
            continue
        try:
            grid = other.grid()
        except NewerStore:  # whether it is in use cannot be known
            busy += other.size()
            continue
        if other.is_held():  # it may fill all its chunks yet
            size = other.size()
            final = max(size, other.full_size(grid)) if grid else size
            busy += final
            promised += final - size
        elif disk is not None:
            idle.append((other, other.size()))

    cure = 'or set store="never" to recompute the kernels.'
    if disk is not None and needed + busy > disk:
        others = f", and other fits are using {format_size(busy)} of it" if busy else ""
        raise NoSpace(
            f"The kernel store needs {format_size(needed)} in {folder}, but disk is "
            f"{format_size(disk)}{others}. Raise disk, {cure}"
        )

    excess = 0 if disk is None else needed + busy + sum(size for _, size in idle) - disk
    evicted, freed = [], 0
    for other, size in sorted(idle, key=lambda entry: entry[0].last_used()):
        if freed < excess:
            evicted.append(other)
            freed += size

    available = store.size() + max(0, shutil.disk_usage(folder).free + freed - promised)
    if needed > available:
        raise NoSpace(
            f"The kernel store needs {format_size(needed)} in {folder}, but that disk has "
            f"{format_size(available)} for it. Free some space, choose another store_dir, {cure}"
        )
    for other in evicted:
        other.remove()
