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

from oocmkl.kernels.cache import columns
from oocmkl.kernels.cache.families import LEAST_CACHED_COST, expensive_families
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute import expansion
from oocmkl.kernels.compute.few_rows import cost_among
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.budget import parse_size
from oocmkl.runtime.lanes import LANES, padded
from oocmkl.runtime.workers import Workers
from oocmkl.solvers.dual.state import state_bytes
from oocmkl.solvers.dual.svm import Limits
from oocmkl.solvers.dual.working_sets import IN_TURN
from oocmkl.solvers.spg.loop import SMOOTH_P
from oocmkl.storage.blocks.store import store_bytes
from oocmkl.training.exact import store_costs
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.exact.store_costs import READ_COST, StoreCosts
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

# The most working sets of one task that are solved side by side in a round. A few take most of the
# time, so the threads need many more sets than there are threads.
MOST_SETS = 16

# Estimated seconds of the SMO for each entry of a working set, and the rows that a pass reaches.
SMO_COST, ACTIVE_SHARE = 4e-9, 0.2

# A local start takes several solves on one working set. It pays if the rows make so many.
LEAST_SETS_FOR_START = 8

# Up to this many rows one working set holds them all.
FEW_ROWS = 4096

# One SVM reads a column only a few times, so its entries must cost this much to be worth caching.
LEAST_SINGLE_COST = 1e-8

# A store is considered if it is this many times faster to read than to recompute.
STORE_GAIN = 3


# Smaller problems are recomputed in less time than a store takes to open.
LEAST_STORED_SECONDS = 0.5

# A store is filled from whole rows, and is no gain unless this many fit in its memory.
LEAST_TILE_ROWS = 256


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
    store: StoreCosts | None  # if kernel blocks may go to Zarr: what decides that
    per_kernel: bool  # each kernel's margins are kept
    limits: Limits
    fixed: bool  # the one kernel's weight is known
    newton_from: float  # the solves after which the Newton step is taken, where it applies
    approximate: bool = False  # the first passes may use series
    local_start: bool = False  # the weights start from those of a few neighbourhoods
    cluster: bool = False  # the classes are trained side by side on Dask workers

    @property
    def stored(self) -> bool:
        """Whether the kernels are read from a store from the start."""
        return self.store is not None and self.store.is_certain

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
    (n_rows, row_bytes, *_), bank = sizes, kernel.bank
    cost, reading = cost_among(kernel.evaluator(np.ones(len(bank))), n_rows), READ_COST * len(bank)
    in_place = sum(isinstance(s, FromMatrix) for s in bank.externals.values()) == len(bank.metric)
    if not in_place and (storing == "always" or (already_stored and cost > reading)):
        return _divided(kernel, sizes, budget, settings, reading, store_costs.CERTAIN)
    if (
        storing == "auto"
        and not in_place
        and cost > STORE_GAIN * reading
        and cost * n_rows**2 > LEAST_STORED_SECONDS
        and LEAST_TILE_ROWS * row_bytes <= budget.store
        and store_bytes(n_rows, len(bank), kernel.dtype) <= 0.8 * free_disk(settings)
    ):
        repeats = store_costs.SUM_REPEATS if len(bank) > 1 else store_costs.SINGLE_REPEATS
        repeats = store_costs.PRODUCT_REPEATS if isinstance(kernel, Product) else repeats
        fits = store_costs.SHARING_FITS if settings.store_dir else 1
        costs = StoreCosts(cost, len(bank), sizes.threads, repeats, fits)
        strategy = _divided(kernel, sizes, budget, settings, cost, costs)
        if strategy.store is not None and strategy.store.may_pay:
            return strategy
    return _divided(kernel, sizes, budget, settings, cost, None)


def _divided(
    kernel: Sum | Product,
    sizes: Sizes,
    budget: ExactBudget,
    settings: Settings,
    cost: float,
    store: StoreCosts | None,
) -> Strategy:
    """The strategy for entries that take `cost` seconds each."""
    (n_rows, row_bytes, n_tasks, threads), entry = sizes, kernel.dtype.itemsize
    n_kernels, stored = len(kernel.bank), store is not None and store.is_certain
    fixed = settings.constrained and n_kernels == 1
    n_margins = n_kernels if isinstance(kernel, Product) else kernel.basis.size
    per_kernel = isinstance(kernel, Sum) and not fixed and n_margins <= MOST_KEPT_MARGINS
    per_kernel &= 8 * n_margins * n_tasks * n_rows <= MOST_KEPT_BYTES
    state = state_bytes(n_margins if per_kernel else 1, n_tasks, n_rows)

    # What is cached: a sum's expensive distances, or else each group's combined kernel.
    if per_kernel and isinstance(kernel, Sum):
        n_caches, n_slots = 1, 0 if stored else len(expensive_families(kernel.plan))
    else:
        n_caches = 1 if fixed or settings.shared_weights else n_tasks
        least = LEAST_SINGLE_COST if fixed and n_tasks == 1 else LEAST_CACHED_COST
        n_slots = int(cost >= least or (n_rows <= FEW_ROWS and n_kernels > 1))
    index = columns.INDEX_BYTES * n_rows
    whole = n_caches * (n_slots * n_rows**2 * entry + index)
    # A store that opens later takes over the memory of columns that it makes needless.
    lasting = n_slots > 0 and (per_kernel or fixed)

    workspace = min(budget.workspace, max(64 * MIB * threads, 8 * WORKING_SET * row_bytes))
    scratch = min(budget.scratch, 64 * MIB)
    shares = {
        "rows": n_rows * row_bytes * (n_rows * row_bytes <= budget.rows),
        "state": min(state, budget.state),
        "workspace": workspace,
        "scratch": 2 * scratch,
        "kernel store": budget.store * (store is not None and not lasting),
    }
    spare = budget.free - sum(shares.values())

    at_once = min(threads, n_tasks)
    for_caches = spare // 3 if n_slots else spare
    size = int(np.clip(WORKING_SHARE * n_rows, WORKING_SET, MOST_WORKING_SET))
    # All of a working set's columns must fit, or the SMO computes many of them again and again.
    size = min(size, int(np.sqrt(for_caches / at_once / entry)) // LANES * LANES)
    if not (n_slots and n_rows <= FEW_ROWS):
        size = min(size, int(np.sqrt(WORKING_SET_SECONDS * threads / cost)))
    size = min(max(size, LEAST_WORKING_SET), n_rows)
    cache = min(for_caches // at_once, max(size, 8) * padded(size) * entry)
    sets = caches = 1
    if n_tasks == 1 and not n_slots and n_rows >= IN_TURN * size:
        at_once = caches = min(threads, for_caches // cache, MOST_SETS // 2)
        sets = IN_TURN
    shares["working sets"] = cache * at_once
    spare -= cache * at_once

    entries = (spare // n_caches - index) // (n_slots * entry) if n_slots else 0
    n_cached = columns.layout(n_rows, entries, cost / n_slots)[1] if entries > 0 else 0
    shares["columns"] = min(whole, spare) if n_cached else 0
    if store is not None and lasting:
        store = replace(store, cached=n_cached / n_rows)

    limits = Limits(size, cache, scratch, sets=sets, caches=caches)
    undecided = store is not None and not stored
    expensive = (n_slots or cost >= LEAST_CACHED_COST) and n_rows > FEW_ROWS
    if (undecided or expensive) and n_tasks == 1:  # Several tasks share a large pilot.
        limits = replace(limits, pilot=min(size, max(LEAST_PILOT, int(PILOT_SHARE * n_rows))))
    newton_from = (
        0 if n_rows >= LEAST_HESSIAN_ROWS else NEWTON_SOLVES * LEAST_HESSIAN_ROWS // n_rows
    )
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
    reads = strategy.stored or any(isinstance(source, FromMatrix) for source in sources)
    if has_cluster and n_tasks > 1 and not settings.shared_weights and not reads:
        return replace(strategy, cluster=True, store=None)
    if strategy.per_kernel and not (reads or strategy.column_memory):
        smooth = settings.constrained and settings.p >= SMOOTH_P and not settings.max_kernels
        large = len(problem.order) >= LEAST_SETS_FOR_START * strategy.limits.working_set
        uniform = isinstance(settings.init, str) and settings.init == "uniform"
        strategy = replace(strategy, local_start=smooth and large and uniform)
    alike = strategy.fixed or settings.shared_weights
    if kernel.dtype != np.float32:  # Such a problem is far too sensitive for approximations.
        return strategy
    expansion.compile_now()
    if len(problem.order) < LEAST_APPROXIMATE_ROWS or strategy.column_memory or reads:
        return strategy
    if strategy.per_kernel and isinstance(kernel, Sum):
        evaluator = kernel.basis_evaluator()
    else:
        evaluator = kernel.evaluator(starting_weights(problem, settings))
    sharing = n_tasks if strategy.per_kernel or alike else 1
    space = Workspace(problem.rows, problem.rows, workers, strategy.workspace)
    shares = KernelMatrix(evaluator, space).pass_shares(sharing)
    limits = replace(strategy.limits, reach=shares.within_reach)
    pass_seconds = ACTIVE_SHARE * len(problem.order) * shares.within_reach * evaluator.cost
    if pass_seconds > (workers.threads - 1) * SMO_COST * limits.working_set:
        limits = replace(limits, caches=1)  # The pass keeps the other threads busy.
    elif limits.sets > 1:
        limits = _side_by_side(limits, strategy.shares["working sets"], workers.threads)
    return replace(strategy, limits=limits, approximate=shares.saved >= LEAST_APPROXIMATE_SAVING)


def _side_by_side(limits: Limits, memory: int, threads: int) -> Limits:
    """Many sets of the usual size in a round, if `memory` has a float32 cache for two or more."""
    size = min(limits.working_set, WORKING_SET)
    cache = min(limits.cache, 4 * size * padded(size))
    if (caches := min(threads, memory // cache, MOST_SETS // 2)) < 2:
        return limits
    return replace(limits, working_set=size, cache=cache, sets=MOST_SETS, caches=caches)
