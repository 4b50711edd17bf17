"""What a fit would need, from a sample of its rows."""

import time
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.few_rows import cost_among
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.budget import format_size
from oocmkl.runtime.context import Context, open_context
from oocmkl.storage.arrays.sources import Source
from oocmkl.storage.blocks.store import store_bytes
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training import plan
from oocmkl.training.fit import open_labelled
from oocmkl.training.inputs import TrainingData, budget_for
from oocmkl.training.problem import Problem, prepare, starting_weights
from oocmkl.training.settings import Settings

# The sample: runs of rows from all over the data, up to so many rows or bytes.
RUNS, SAMPLE_ROWS, SAMPLE_BYTES = 16, 4096, 8 << 20

# Estimated seconds of kernel work that are timed.
TIMED_SECONDS = 0.2

# What a file holds beside rows and their state, in bytes: for each kernel of each task, for each
# feature, and in all.
PER_KERNEL, PER_FEATURE, HEADER = 80, 24, 64 << 10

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
    pass_seconds: float  # every row against every row, with none skipped
    model_bytes: int  # if every row is a support vector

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
        }

    def __str__(self) -> str:
        lines = {
            "problem": f"{self.rows:,} rows, {self.features:,} features, {self.kernels:,} kernels, "
            f"{self.tasks:,} task(s), in {self.dtype}",
            "kernels": "stored in Zarr" if self.store else "recomputed, or read in place",
            "rows": "mapped from disk" if self.rows_on_disk else "held in memory",
            "RAM": f"up to {format_size(self.memory)} of {format_size(self.memory_budget)}",
            "disk": f"up to {format_size(self.disk)}",
            "one pass": f"about {self.pass_seconds:.3g} s to compute, on {self.threads} thread(s)",
            "model": f"up to {format_size(self.model_bytes)}",
        }
        return "\n".join(f"{name:<9} {text}" for name, text in lines.items())


def forecast(X: Any, y: Any, settings: Settings) -> Plan:
    with open_context(settings.memory, settings.n_jobs) as context:
        data, targets, stack = open_labelled(X, y, None, settings, context)
        source, n, n_tasks = data.source, int(np.count_nonzero(targets.weights)), targets.n_tasks
        sample, index = _sample(source)
        few = replace(targets, values=targets.values[index], weights=np.ones(len(index)))
        given = TrainingData.of(replace(data, source=sample), few, stack, settings, context)
        budget = budget_for(context.memory, n, source, given.catalogue, targets, settings)
        # Rounding grows with the root of the rows, so the sample is held to a tighter tolerance.
        tighter = replace(settings, tol=settings.tol * float(np.sqrt(len(index) / n)))
        problem = prepare(given, tighter, context)

        kernel, dtype = problem.description.kernel(problem.traits), problem.traits.dtype
        row_bytes = int(problem.rows.row_bytes)
        if source.sparse:  # The sample's rows may be emptier than the rest.
            row_bytes = max(row_bytes, int(source.row_bytes))
        strategy = plan.choose(
            kernel, n, row_bytes, n_tasks, budget, context.threads, settings, False
        )
        entry_seconds = _time_one_entry(problem, kernel, n, strategy, settings, context)
        converted = sum(file.stat().st_size for file in context.input_folder().rglob("*"))

    n_kernels, rows_bytes, kept = len(kernel.bank), n * row_bytes, settings.workdir is not None
    description = HEADER + PER_KERNEL * n_kernels * n_tasks + PER_FEATURE * source.shape[1]
    checkpoint = description + strategy.state_bytes + CHECKPOINT_PER_ROW * n
    on_disk = rows_bytes > budget.rows
    disk = (
        converted,
        rows_bytes * (2 if on_disk else kept),  # They are sorted through a second copy.
        strategy.state_bytes * (strategy.state_bytes > budget.state),
        CHECKPOINTS * checkpoint * kept,
        (store_bytes(n, n_kernels, dtype) + rows_bytes) * strategy.store,
    )
    return Plan(
        rows=n,
        features=source.shape[1],
        kernels=n_kernels,
        tasks=n_tasks,
        dtype=dtype.name,
        threads=context.threads,
        store=bool(strategy.store),
        rows_on_disk=on_disk,
        memory_budget=budget.total,
        memory=int(strategy.memory),
        disk=int(sum(disk)),
        pass_seconds=entry_seconds * n**2,
        # A file's sparse indices have 64 bits, so its rows may be half as large again.
        model_bytes=description + rows_bytes * (2 + source.sparse) // 2 + 8 * n * (n_tasks + 1),
    )


def _sample(source: Source) -> tuple[MemoryRows, np.ndarray]:
    """Runs of rows from all over the data, and their row numbers."""
    n, row_bytes = source.shape[0], max(int(source.row_bytes), 1)
    length = max(1, min(SAMPLE_ROWS, SAMPLE_BYTES // row_bytes) // RUNS)
    runs = [range(n)[start : start + length] for start in range(0, n, max(length, n // RUNS))]
    blocks = [source.read(run.start, run.stop) for run in runs]
    joined = sparse.vstack(blocks) if source.sparse else np.concatenate(blocks)
    return MemoryRows(joined), np.concatenate(runs)


def _time_one_entry(
    problem: Problem,
    kernel: Sum | Product,
    n_rows: int,
    strategy: plan.Strategy,
    settings: Settings,
    context: Context,
) -> float:
    evaluator = kernel.evaluator(starting_weights(problem, settings))
    # Among few rows distances are kept. A copy keeps the sample from counting as all of them.
    side = problem.rows if cost_among(evaluator, n_rows) < evaluator.cost else copy(problem.rows)
    matrix = KernelMatrix(
        evaluator, Workspace(problem.rows, side, context.workers, strategy.workspace)
    )
    # Out of their spatial order, the rows let no tile be skipped.
    rows = np.random.default_rng(0).permutation(len(problem.order))
    columns = rows[: max(8, int(TIMED_SECONDS / (matrix.cost * len(rows))))]
    matrix.apply(rows[:1], rows[:1], np.ones((1, 1)))  # Loads the compiled code.
    started = time.perf_counter()
    matrix.apply(rows, columns, np.ones((1, len(columns))))
    return (time.perf_counter() - started) / (len(rows) * len(columns))
