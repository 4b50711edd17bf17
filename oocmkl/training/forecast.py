"""What a fit would need, from a sample of its rows."""

import time
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from oocmkl.context import Context, open_context
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.few_rows import cost_among
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.model.pairs import class_pairs
from oocmkl.runtime.budget import format_size
from oocmkl.storage.arrays.sources import Source
from oocmkl.storage.blocks.store import store_bytes
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers.forecast import center_forecast
from oocmkl.training.exact import plan
from oocmkl.training.fit import open_data
from oocmkl.training.pairs import plan as pairs
from oocmkl.training.prepare.budget import Budget
from oocmkl.training.prepare.catalogue import TrainingData, budget_for
from oocmkl.training.prepare.label_checks import Targets, has_columns
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.problem import Problem, prepare, starting_weights
from oocmkl.training.prepare.shards import OneShard, Shard
from oocmkl.training.settings import Settings

# The sample: runs of rows from all over the data, up to so many rows or bytes.
RUNS, SAMPLE_ROWS, SAMPLE_BYTES = 16, 4096, 8 << 20

# Estimated seconds of kernel work that are timed.
TIMED_SECONDS = 0.2

# Passes of every row against every row that an exact fit takes on noisy data.
EXACT_PASSES = 3

# Seconds that a pair of classes takes whatever its size.
PAIR_SECONDS = 0.02

# A plan suggests pairs if they would take at most this share of the time, and save so many seconds.
PAIRS_SHARE, LEAST_SAVED = 1 / 3, 10

# What a file holds beside rows and their state, in bytes: for each kernel of each task, for each
# pair of classes, for each feature, and in all.
PER_KERNEL, PER_PAIR, PER_FEATURE, HEADER = 80, 800, 24, 64 << 10

# Two checkpoints are kept while a third is written. Each also has two row numbers for each row.
CHECKPOINTS, CHECKPOINT_PER_ROW = 3, 16


@dataclass(frozen=True)
class Plan:
    """Sizes are upper bounds, in bytes."""

    rows: int
    features: int
    kernels: int
    tasks: int
    dtype: str
    threads: int
    store: bool  # whether kernel blocks are kept in Zarr, and not recomputed
    rows_on_disk: bool
    memory_budget: int
    memory: int
    disk: int
    pass_seconds: float  # every row against every row, or against every centre
    model_bytes: int  # if every row is a support vector
    # Both solvers' rough times. The sizes above are those of the one that the fit would use.
    on_centers: bool = False
    centers: int = 0
    exact_seconds: float = 0.0  # if most rows become support vectors
    centers_seconds: float = 0.0
    ovo_seconds: float | None = None  # only if multi_class="ovo" would be much quicker

    def to_json(self) -> dict[str, Any]:
        """These keys are what `oocmkl plan --json` prints."""
        return {
            "rows": self.rows,
            "features": self.features,
            "kernels": self.kernels,
            "tasks": self.tasks,
            "dtype": self.dtype,
            "threads": self.threads,
            "store": self.store,
            "rows_on_disk": self.rows_on_disk,
            "memory_budget": self.memory_budget,
            "memory": self.memory,
            "disk": self.disk,
            "pass_seconds": self.pass_seconds,
            "model_bytes": self.model_bytes,
            "on_centers": self.on_centers,
            "centers": self.centers,
            "exact_seconds": self.exact_seconds,
            "centers_seconds": self.centers_seconds,
            "ovo_seconds": self.ovo_seconds,
        }

    def __str__(self) -> str:
        held = "mapped from disk" if self.rows_on_disk else "held in memory"
        exact = f"about {_duration(self.exact_seconds)} if most rows are support vectors"
        on_centers = f"about {_duration(self.centers_seconds)} with {self.centers:,} centres"
        lines = {
            "problem": f"{self.rows:,} rows, {self.features:,} features, {self.kernels:,} kernels, "
            f"{self.tasks:,} task(s), in {self.dtype}",
            "kernels": "stored in Zarr" if self.store else "recomputed, or read in place",
            "rows": "read in order, once a pass" if self.on_centers else held,
            "RAM": f"up to {format_size(self.memory)} of {format_size(self.memory_budget)}",
            "disk": f"up to {format_size(self.disk)}",
            "one pass": f"about {self.pass_seconds:.3g} s to compute, on {self.threads} thread(s)",
            "exact": exact if self.on_centers else f"{exact} (this fit)",
            "centres": on_centers + (" (this fit)" if self.on_centers else ' (n_centers="auto")'),
            "model": f"up to {format_size(self.model_bytes)}",
        }
        if not self.centers:  # They cannot serve this kind of problem.
            del lines["centres"]
        if self.ovo_seconds is not None:
            lines["pairs"] = f'about {_duration(self.ovo_seconds)} (multi_class="ovo")'
        return "\n".join(f"{name:<9} {text}" for name, text in lines.items())


def _duration(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"{float(f'{seconds / size:.2g}'):,.10g} {name}"


def forecast(X: Any, y: Any, settings: Settings) -> Plan:
    with open_context(settings.memory, settings.n_jobs) as context:
        data, y, weights, stack = open_data(X, y, None, settings, context)
        sample, runs = _sample(source := data.source)
        few, n = _sampled_targets(source, y, weights, runs, settings, context)
        n_tasks = few.n_tasks
        given = TrainingData.of(replace(data, source=sample), few, stack, settings, context)
        # Rounding grows with the root of the rows, so the sample is held to a tighter tolerance.
        share = 1.0 if settings.on_centers else float(np.sqrt(sample.shape[0] / n))
        problem = prepare(given, replace(settings, tol=settings.tol * share), context)
        kernel, dtype = problem.description.kernel(problem.traits), problem.traits.dtype
        row_bytes = int(problem.rows.row_bytes)
        if source.sparse:  # The sample's rows may be emptier than the rest.
            row_bytes = max(row_bytes, int(source.row_bytes))
        pair_seconds = _time_one_entry(problem, kernel, n, given.budget, settings, context)
        converted = sum(file.stat().st_size for file in context.input_folder().rglob("*"))
        description = HEADER + PER_KERNEL * len(kernel.bank) * n_tasks
        description += PER_FEATURE * source.shape[1]
        kept = CHECKPOINTS * (settings.workdir is not None)
        # A file's sparse indices have 64 bits, so its rows may be half as large again.
        vector_bytes = row_bytes * (2 + source.sparse) // 2 + 8 * (n_tasks + 1)

        linear = center_forecast(problem, given.catalogue, source, n, n_tasks, settings, context)
        whole = Plan(
            rows=n,
            features=source.shape[1],
            kernels=len(kernel.bank),
            tasks=n_tasks,
            dtype=dtype.name,
            threads=context.threads,
            store=False,
            rows_on_disk=False,
            memory_budget=context.memory,
            memory=linear.memory,
            disk=converted + linear.spilled + kept * (description + linear.checkpoint),
            pass_seconds=linear.pass_seconds,
            model_bytes=description + linear.centers * vector_bytes,
            on_centers=settings.on_centers,
            centers=linear.centers * (settings.nu is None and few.values.ndim == 1),
            exact_seconds=EXACT_PASSES * pair_seconds * n**2 * np.sqrt(n_tasks).item(),
            centers_seconds=linear.seconds,
        )
        if settings.on_centers:
            return whole
        budget = budget_for(context.memory, n, source, given.catalogue, few, settings)
        strategy = plan.choose(
            kernel, n, row_bytes, n_tasks, budget, context.threads, settings, False
        )

    state_bytes, memory = strategy.state_bytes, strategy.memory
    if few.classes is not None and (k := len(few.classes)) > 2:
        sizes = np.bincount(few.values, minlength=k) * n // len(few.values) + 1
        seconds = _seconds_in_pairs(sizes, pair_seconds)
        if pairs.in_pairs(settings, few.classes):
            about = (row_bytes, budget, whole.threads, settings, strategy.store)
            chosen = pairs.choose(kernel, sizes, *about)
            state_bytes, memory, n_pairs = chosen.state_bytes, chosen.memory, k * (k - 1) // 2
            description += (PER_KERNEL * len(kernel.bank) + PER_PAIR) * n_pairs
            whole = replace(whole, tasks=n_pairs, exact_seconds=seconds)
        elif seconds < min(PAIRS_SHARE * whole.exact_seconds, whole.exact_seconds - LEAST_SAVED):
            # One against the rest computes each entry once if half of the matrix is cached.
            cached = strategy.column_memory >= n * n * dtype.itemsize // 2
            allowed = k <= pairs.most_classes(settings)
            whole = replace(whole, ovo_seconds=seconds if allowed and not cached else None)

    rows_bytes = n * row_bytes
    on_disk = rows_bytes > budget.rows
    disk = (
        converted,
        rows_bytes * (2 if on_disk else bool(kept)),  # They are sorted through a second copy.
        state_bytes * (state_bytes > budget.state),
        kept * (description + state_bytes + CHECKPOINT_PER_ROW * n),
        (store_bytes(n, len(kernel.bank), dtype) + rows_bytes) * strategy.store,
    )
    return replace(
        whole,
        store=bool(strategy.store),
        rows_on_disk=on_disk,
        memory=int(memory),
        disk=int(sum(disk)),
        pass_seconds=pair_seconds * n**2,
        model_bytes=description + n * vector_bytes,
    )


def _seconds_in_pairs(sizes: np.ndarray, entry_seconds: float) -> float:
    """A support vector is taken to be one against the root of the number of other classes."""
    rows = sizes[class_pairs(len(sizes))].sum(axis=1, dtype=float)
    entries = EXACT_PASSES * (rows @ rows) / np.sqrt(len(sizes) - 1)
    return float(entries * entry_seconds + PAIR_SECONDS * len(rows))


def _sample(source: Source) -> tuple[MemoryRows, list[range]]:
    """Runs of rows from all over the data."""
    n, row_bytes = source.shape[0], max(int(source.row_bytes), 1)
    length = max(1, min(SAMPLE_ROWS, SAMPLE_BYTES // row_bytes) // RUNS)
    runs = [range(n)[start : start + length] for start in range(0, n, max(length, n // RUNS))]
    blocks = [source.read(run.start, run.stop) for run in runs]
    joined = sparse.vstack(blocks) if source.sparse else np.concatenate(blocks)
    return MemoryRows(joined), runs


def _sampled_targets(
    source: Source, y: Any, weights: Any, runs: list[range], settings: Settings, context: Context
) -> tuple[Targets, int]:
    """Those of the runs, and the number of all rows of weight above zero."""
    index = np.concatenate(runs)
    if settings.nu is not None or has_columns(y):  # Only the exact solver takes these.
        whole = Targets.of(y, weights, source.shape[0], settings)
        few = replace(whole, values=whole.values[index], weights=np.ones(len(index)))
        return few, int(np.count_nonzero(whole.weights))
    labels = Labels.of(OneShard(rows := Shard.of(source, y, weights, context.check)), settings)
    values = np.concatenate([labels.read(rows, slice(run.start, run.stop))[0] for run in runs])
    few = Targets(values, labels.classes, np.ones(len(index)), labels.class_weights)
    return few, labels.n_weighted


def _time_one_entry(
    problem: Problem,
    kernel: Sum | Product,
    n_rows: int,
    budget: Budget,
    settings: Settings,
    context: Context,
) -> float:
    evaluator = kernel.evaluator(starting_weights(problem, settings))
    # Among few rows distances are kept. A copy keeps the sample from counting as all of them.
    side = problem.rows if cost_among(evaluator, n_rows) < evaluator.cost else copy(problem.rows)
    matrix = KernelMatrix(
        evaluator, Workspace(problem.rows, side, context.workers, budget.workspace)
    )
    # Out of their spatial order, the rows let no tile be skipped.
    rows = np.random.default_rng(0).permutation(len(problem.order))
    columns = rows[: max(8, int(TIMED_SECONDS / (matrix.cost * len(rows))))]
    matrix.apply(rows[:1], rows[:1], np.ones((1, 1)))  # Loads the compiled code.
    started = time.perf_counter()
    matrix.apply(rows, columns, np.ones((1, len(columns))))
    return (time.perf_counter() - started) / (len(rows) * len(columns))
