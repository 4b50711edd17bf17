"""What a fit would need, from a sample of its rows."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from oocmkl.context import open_context
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.storage.blocks import store_bytes
from oocmkl.storage.budget import format_size
from oocmkl.storage.rows import MemoryRows
from oocmkl.training import plan
from oocmkl.training.fit import open_labelled
from oocmkl.training.problem import Input, budget_for, prepare, starting_weights
from oocmkl.training.settings import Settings

# The sample: runs of rows from all over the data, up to so many rows or bytes.
RUNS, SAMPLE_ROWS, SAMPLE_BYTES = 16, 4096, 8 << 20

# Estimated seconds of kernel work that are timed.
TIMED_SECONDS = 0.2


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
        source, n = data.source, int(np.count_nonzero(targets.weights))
        length = max(1, min(SAMPLE_ROWS, SAMPLE_BYTES // max(int(source.row_bytes), 1)) // RUNS)
        starts = range(0, source.shape[0], max(length, source.shape[0] // RUNS))
        blocks = [source.read(start, min(start + length, source.shape[0])) for start in starts]
        sample = MemoryRows(sparse.vstack(blocks) if source.sparse else np.concatenate(blocks))
        index = np.concatenate(
            [start + np.arange(b.shape[0]) for start, b in zip(starts, blocks, strict=True)]
        )
        few = replace(targets, values=targets.values[index], weights=np.ones(len(index)))
        given = Input.of(replace(data, source=sample), few, stack, settings, context)
        budget = budget_for(context.memory, n, source, given.catalogue, targets, settings)
        # Rounding grows with the root of the rows, so the sample is held to a tighter tolerance.
        problem = prepare(
            given, replace(settings, tol=settings.tol * np.sqrt(len(index) / n)), context
        )

        kernel, dtype = problem.description.kernel(problem.traits), problem.traits.dtype
        row_bytes, n_kernels, n_tasks = (
            int(problem.rows.row_bytes),
            len(kernel.bank),
            targets.n_tasks,
        )
        strategy = plan.choose(
            kernel, n, row_bytes, n_tasks, budget, context.threads, settings, False
        )
        space = Workspace(problem.rows, problem.rows, context.workers, strategy.workspace)
        matrix = KernelMatrix(kernel.evaluator(starting_weights(problem, settings)), space)
        rows = np.random.default_rng(0).permutation(len(index))
        columns = rows[: max(8, int(TIMED_SECONDS / (matrix.cost * len(rows))))]
        matrix.apply(rows[:1], rows[:1], np.ones((1, 1)))  # Loads the compiled code.
        started = time.perf_counter()
        matrix.apply(rows, columns, np.ones((1, len(columns))))
        pass_seconds = (time.perf_counter() - started) * n**2 / (len(rows) * len(columns))

    on_disk, fixed = n * row_bytes > budget.rows, 40 * n_kernels * n_tasks + 16 * source.shape[1]
    model_bytes = n * (row_bytes + 8 * n_tasks + 8) + fixed + (64 << 10)
    # Rows are sorted through a second copy, and support vectors may need a third.
    disk = n * row_bytes * (2 if on_disk else settings.workdir is not None)
    disk += max(0, strategy.state_bytes * (strategy.state_bytes > budget.state))
    disk += 3 * (strategy.state_bytes + 32 * n + fixed) * (settings.workdir is not None)
    disk += (store_bytes(n, n_kernels, dtype) + n * row_bytes) * strategy.store
    sizes = (n, source.shape[1], n_kernels, n_tasks, dtype.name, context.threads)
    return Plan(
        *sizes,
        strategy.store,
        on_disk,
        budget.total,
        strategy.memory,
        disk,
        pass_seconds,
        model_bytes,
    )
