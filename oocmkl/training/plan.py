"""The planner: what a fit stores, keeps and caches, and the size of its working sets, by cost."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oocmkl.kernels.cache.columns import FEW_ROWS
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute import expansion
from oocmkl.kernels.external import READ_COST, FromMatrix
from oocmkl.kernels.gram import StreamedGram
from oocmkl.runtime.budget import parse_size
from oocmkl.runtime.lanes import LANES, padded
from oocmkl.solvers.dual.svm import Limits
from oocmkl.storage.blocks.store import store_bytes
from oocmkl.training.budget import MIB, Budget
from oocmkl.training.settings import Settings

# Rows in a working set. Larger ones need fewer sweeps, but each SMO step scans them all.
# With many rows the passes dwarf that cost, so the size grows as this share of the rows.
WORKING_SET, LEAST_WORKING_SET, MOST_WORKING_SET, WORKING_SHARE = 5120, 256, 8192, 1 / 24

# Estimated seconds to compute one working set's columns: the most that a stop throws away.
WORKING_SET_SECONDS = 8.0

# A store must be this many times faster to read than to recompute, since it is also written and
# a fit needs only some of it. One that later fits will share need not win by as much.
STORE_GAIN, SHARED_STORE_GAIN = 10, 3

# Smaller problems are recomputed in less time than a store takes to open.
LEAST_STORED_SECONDS = 0.5

# A store is filled from whole rows, and is no gain unless this many fit in its memory.
LEAST_TILE_ROWS = 256

# Columns are remembered when an entry costs this many seconds: ten times reading it back.
REMEMBER_COST = 6e-9

# Beyond this, margins by kernel cost more to move around than they save.
MOST_KEPT_MARGINS, MOST_KEPT_BYTES = 2048, 16 << 30

# Rough passes end with an exact one. They pay for it from this many rows and this share spared.
LEAST_ROUGH_ROWS, LEAST_ROUGH_SAVING = 20_000, 0.65


@dataclass(frozen=True)
class Strategy:
    store: bool  # kernel blocks go to Zarr
    keep_each: bool  # each kernel's margins are kept
    column_memory: int  # bytes of whole columns to remember
    limits: Limits
    workspace: int
    state_bytes: int
    memory: int  # the most that all this can take


def starts_rough(gram: StreamedGram, d: np.ndarray, n_rows: int) -> bool:
    """A problem that needs float64 is far too sensitive for approximations."""
    if gram.dtype != np.float32:
        return False
    expansion.compile_now()
    return n_rows >= LEAST_ROUGH_ROWS and gram.rough_saving(d) >= LEAST_ROUGH_SAVING


def free_disk(settings: Settings) -> int:
    folder = Path(settings.store_dir or settings.workdir or tempfile.gettempdir()).absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(os.fspath(existing)).free
    return free if settings.disk is None else min(free, parse_size(settings.disk))


def choose(
    kernel: Sum | Product,
    n_rows: int,
    row_bytes: int,
    n_tasks: int,
    budget: Budget,
    threads: int,
    settings: Settings,
    already_stored: bool,
) -> Strategy:
    bank, dtype = kernel.bank, kernel.dtype
    n_kernels, entry = len(bank), dtype.itemsize
    cost = kernel.evaluator(np.ones(n_kernels)).cost
    fixed = settings.constrained and n_kernels == 1
    n_groups = 1 if fixed or settings.shared_weights else n_tasks
    whole = n_groups * n_rows * padded(n_rows) * entry

    in_place = sum(isinstance(s, FromMatrix) for s in bank.externals.values()) == len(bank.metric)
    store = settings.store == "always"
    if settings.store == "auto" and not in_place:
        gain = SHARED_STORE_GAIN if settings.store_dir else STORE_GAIN
        served_by_memory = fixed and not settings.store_dir
        dear = cost > gain * READ_COST * n_kernels and cost * n_rows**2 > LEAST_STORED_SECONDS
        if already_stored:
            store = cost > READ_COST * n_kernels
        elif dear and not served_by_memory and LEAST_TILE_ROWS * row_bytes <= budget.store:
            store = store_bytes(n_rows, n_kernels, dtype) <= 0.8 * free_disk(settings)
    store = store and not in_place
    cost = READ_COST * n_kernels if store else cost

    n_margins = n_kernels if store or isinstance(kernel, Product) else kernel.basis.size
    keep_each = isinstance(kernel, Sum) and not fixed and n_margins <= MOST_KEPT_MARGINS
    keep_each &= 8 * n_margins * n_tasks * n_rows <= MOST_KEPT_BYTES
    state_bytes = (8 * (n_margins if keep_each else 1) + 25) * n_tasks * n_rows + 8 * n_rows

    workspace = min(budget.workspace, max(64 * MIB * threads, 8 * WORKING_SET * row_bytes))
    scratch = min(budget.free // 16, 64 * MIB)
    rows_held = n_rows * row_bytes * (n_rows * row_bytes <= budget.rows)
    used = rows_held + min(state_bytes, budget.state) + workspace + 2 * scratch
    spare = budget.free - used - (budget.store if store else 0)

    remember = not keep_each and (cost >= REMEMBER_COST or (n_rows <= FEW_ROWS and n_kernels > 1))
    at_once = min(threads, n_tasks) + (n_tasks > 1)
    for_caches = spare // 3 if remember else spare
    size = int(np.clip(WORKING_SHARE * n_rows, WORKING_SET, MOST_WORKING_SET))
    # All its columns must fit: a fifth fewer made the SMO compute four times as many.
    size = min(size, int(np.sqrt(for_caches / at_once / entry)) // LANES * LANES)
    if not (remember and n_rows <= FEW_ROWS):
        size = min(size, int(np.sqrt(WORKING_SET_SECONDS * threads / cost)))
    size = min(max(size, LEAST_WORKING_SET), n_rows)
    cache = min(for_caches // at_once, max(size, 8) * padded(size) * entry)
    column_memory = min(whole, spare - cache * at_once) if remember else 0
    memory = budget.held + used + cache * at_once + column_memory
    limits = Limits(size, cache, scratch)
    return Strategy(store, keep_each, column_memory, limits, workspace, state_bytes, memory)
