"""The planner: every choice of method and memory for a whole fit. A run only builds what it says.

`choose` needs only sizes, so that a forecast can call it. `for_problem` adds what needs the rows.
"""

import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oocmkl.kernels.cache.columns import FEW_ROWS, LEAST_TRIANGLE_COST, triangle_pays
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute import expansion
from oocmkl.kernels.compute.few_rows import cost_among
from oocmkl.kernels.external import READ_COST, FromMatrix
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.budget import parse_size
from oocmkl.runtime.lanes import LANES, padded
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.dual.state import state_bytes
from oocmkl.solvers.dual.svm import Limits
from oocmkl.storage.blocks.store import store_bytes
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.prepare.budget import MIB
from oocmkl.training.prepare.problem import starting_weights
from oocmkl.training.settings import Settings

# Rows in a working set. Larger ones need fewer sweeps, but each SMO step scans them all.
# With many rows the passes dwarf that cost, so the size grows as this share of the rows.
WORKING_SET, LEAST_WORKING_SET, MOST_WORKING_SET, WORKING_SHARE = 5120, 256, 8192, 1 / 24

# Where entries are expensive the pilot is small: most of its columns are of no later use.
LEAST_PILOT, PILOT_SHARE = 768, 1 / 8

# Estimated seconds to compute one working set's columns: the most that a stop throws away.
WORKING_SET_SECONDS = 8.0

# A store must be this many times faster to read than to recompute, since it is also written and
# a fit needs only some of it. One that later fits will share need not win by as much.
STORE_GAIN, SHARED_STORE_GAIN = 10, 3

# Smaller problems are recomputed in less time than a store takes to open.
LEAST_STORED_SECONDS = 0.5

# A store is filled from whole rows, and is no gain unless this many fit in its memory.
LEAST_TILE_ROWS = 256

# Columns are cached when an entry costs this many seconds: ten times reading it back.
LEAST_CACHED_COST = 6e-9

# Beyond this, margins by kernel cost more to move around than they save.
MOST_KEPT_MARGINS, MOST_KEPT_BYTES = 2048, 16 << 30

# The Newton step's quadratic model is too expensive beyond this many kernels.
MOST_HESSIAN_KERNELS = 256

# With fewer rows a solve costs less than a Hessian. The Newton step then takes over once the
# spectral step has spent about what it would: so many solves on that many rows.
LEAST_HESSIAN_ROWS, NEWTON_SOLVES = 1500, 10

# Approximate passes end with an exact one. They pay from this many rows and this share spared.
LEAST_APPROXIMATE_ROWS, LEAST_APPROXIMATE_SAVING = 20_000, 0.65


class Sizes(NamedTuple):
    n_rows: int
    row_bytes: int
    n_tasks: int
    threads: int


@dataclass(frozen=True)
class Needs:
    shares: dict[str, int]  # the bytes of memory for each purpose
    state_bytes: int  # the solver's state, of which what exceeds its share goes to disk


@dataclass(frozen=True)
class Strategy(Needs):
    store: bool  # kernel blocks go to Zarr
    per_kernel: bool  # each kernel's margins are kept
    limits: Limits
    fixed: bool  # the one kernel's weight is known
    newton_from: float  # the solves after which the Newton step is taken, where it applies
    triangle_from: float = np.inf  # the cost of an entry from which cached columns are a triangle
    approximate: bool = False  # the first passes may use series
    cluster: bool = False  # the classes are trained side by side on Dask workers

    @property
    def workspace(self) -> int:
        return self.shares["workspace"]

    @property
    def column_memory(self) -> int:
        """The bytes of whole columns to cache."""
        return self.shares["columns"]


def free_disk(settings: Settings) -> int:
    folder = Path(settings.store_dir or settings.workdir or tempfile.gettempdir()).absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(os.fspath(existing)).free
    return free if settings.disk is None else min(free, parse_size(settings.disk))


def choose(
    kernel: Sum | Product,
    sizes: Sizes,
    budget: ExactBudget,
    settings: Settings,
    storing: str,
    already_stored: bool = False,
) -> Strategy:
    """`storing` is "auto", "always" or "never", as the parameter `store` is."""
    (n_rows, row_bytes, n_tasks, threads), bank, dtype = sizes, kernel.bank, kernel.dtype
    n_kernels, entry = len(bank), dtype.itemsize
    cost = cost_among(kernel.evaluator(np.ones(n_kernels)), n_rows)
    fixed = settings.constrained and n_kernels == 1
    n_groups = 1 if fixed or settings.shared_weights else n_tasks
    whole = n_groups * n_rows * padded(n_rows) * entry

    in_place = sum(isinstance(s, FromMatrix) for s in bank.externals.values()) == len(bank.metric)
    store = storing == "always"
    if storing == "auto" and not in_place:
        gain = SHARED_STORE_GAIN if settings.store_dir else STORE_GAIN
        served_by_memory = fixed and not settings.store_dir
        expensive = cost > gain * READ_COST * n_kernels and cost * n_rows**2 > LEAST_STORED_SECONDS
        if already_stored:
            store = cost > READ_COST * n_kernels
        elif expensive and not served_by_memory and LEAST_TILE_ROWS * row_bytes <= budget.store:
            store = store_bytes(n_rows, n_kernels, dtype) <= 0.8 * free_disk(settings)
    store = store and not in_place
    cost = READ_COST * n_kernels if store else cost

    n_margins = n_kernels if store or isinstance(kernel, Product) else kernel.basis.size
    per_kernel = isinstance(kernel, Sum) and not fixed and n_margins <= MOST_KEPT_MARGINS
    per_kernel &= 8 * n_margins * n_tasks * n_rows <= MOST_KEPT_BYTES
    state = state_bytes(n_margins if per_kernel else 1, n_tasks, n_rows)

    workspace = min(budget.workspace, max(64 * MIB * threads, 8 * WORKING_SET * row_bytes))
    scratch = min(budget.scratch, 64 * MIB)
    shares = {
        "rows": n_rows * row_bytes * (n_rows * row_bytes <= budget.rows),
        "state": min(state, budget.state),
        "workspace": workspace,
        "scratch": 2 * scratch,
        "kernel store": budget.store * store,
    }
    spare = budget.free - sum(shares.values())

    cached = not per_kernel and (
        cost >= LEAST_CACHED_COST or (n_rows <= FEW_ROWS and n_kernels > 1)
    )
    at_once = min(threads, n_tasks) + (n_tasks > 1)
    for_caches = spare // 3 if cached else spare
    size = int(np.clip(WORKING_SHARE * n_rows, WORKING_SET, MOST_WORKING_SET))
    # All of a working set's columns must fit, or the SMO computes many of them again and again.
    size = min(size, int(np.sqrt(for_caches / at_once / entry)) // LANES * LANES)
    if not (cached and n_rows <= FEW_ROWS):
        size = min(size, int(np.sqrt(WORKING_SET_SECONDS * threads / cost)))
    size = min(max(size, LEAST_WORKING_SET), n_rows)
    cache = min(for_caches // at_once, max(size, 8) * padded(size) * entry)
    shares["working sets"] = cache * at_once
    shares["columns"] = min(whole, spare - cache * at_once) if cached else 0
    newton_from = (
        0 if n_rows >= LEAST_HESSIAN_ROWS else NEWTON_SOLVES * LEAST_HESSIAN_ROWS // n_rows
    )
    limits = Limits(size, cache, scratch)
    if cached and n_rows > FEW_ROWS and n_tasks == 1:  # Several tasks share the pilot's entries.
        limits = replace(limits, pilot=min(size, max(LEAST_PILOT, int(PILOT_SHARE * n_rows))))
    return Strategy(
        shares={"fixed": budget.held} | shares,
        state_bytes=state,
        store=store,
        per_kernel=per_kernel,
        limits=limits,
        fixed=fixed,
        newton_from=newton_from if n_kernels <= MOST_HESSIAN_KERNELS else np.inf,
    )


def for_problem(
    strategy: Strategy,
    problem: ExactProblem,
    kernel: Sum | Product,
    n_tasks: int,
    settings: Settings,
    workers: Workers,
    has_cluster: bool,
) -> Strategy:
    # Stored and precomputed kernels are trained in this process: one reading serves all classes.
    sources = kernel.bank.externals.values()
    reads = strategy.store or any(isinstance(source, FromMatrix) for source in sources)
    if has_cluster and n_tasks > 1 and not settings.shared_weights and not reads:
        return replace(strategy, cluster=True)
    alike = strategy.fixed or settings.shared_weights
    memory = strategy.column_memory // (1 if alike else n_tasks)
    if triangle_pays(len(problem.order), kernel.dtype, LEAST_TRIANGLE_COST, memory):
        strategy = replace(strategy, triangle_from=LEAST_TRIANGLE_COST)
    if kernel.dtype != np.float32:  # Such a problem is far too sensitive for approximations.
        return strategy
    expansion.compile_now()
    if len(problem.order) < LEAST_APPROXIMATE_ROWS or strategy.column_memory:
        return strategy
    if strategy.per_kernel and isinstance(kernel, Sum):
        evaluator = kernel.basis_evaluator()
    else:
        evaluator = kernel.evaluator(starting_weights(problem, settings))
    sharing = n_tasks if strategy.per_kernel or alike else 1
    space = Workspace(problem.rows, problem.rows, workers, strategy.workspace)
    saving = KernelMatrix(evaluator, space).approximate_saving(sharing)
    return replace(strategy, approximate=saving >= LEAST_APPROXIMATE_SAVING)
