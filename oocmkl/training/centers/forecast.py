"""What a fit on centres would need, from the planner's own figures."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.centers.base_kernel import BaseKernel
from oocmkl.kernels.centers.matrix import CenterMatrix
from oocmkl.storage.protocols import Source
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers import plan
from oocmkl.training.prepare.problem import Problem, starting_weights
from oocmkl.training.settings import Settings

# The kernels, and the centres of each, that stand for the cost of a pass.
KERNELS, CENTERS = 16, 256

# What a fit spends on Hessians and on choosing centres, in dense Hessians of the first size.
USUAL_HESSIANS = 2


class CenterForecast(NamedTuple):
    centers: int = 0  # 0 if the budget has no place for any
    memory: int = 0
    spilled: int = 0
    checkpoint: int = 0
    pass_seconds: float = 0.0
    seconds: float = 0.0


def center_forecast(
    sample: Problem,
    catalogue: Catalogue,
    source: Source,
    n_rows: int,
    n_tasks: int,
    settings: Settings,
    context: Context,
) -> CenterForecast:
    try:
        own = plan.CenterPlan.of(source, catalogue, n_rows, n_tasks, settings, context)
    except ValueError:
        if settings.on_centers:
            raise
        return CenterForecast()
    kernel, d = sample.description.kernel(sample.traits), starting_weights(sample, settings)
    some = [0] if settings.form.product else range(0, len(d), -(-len(d) // KERNELS))
    kernels = [BaseKernel.of(kernel, k, d) for k in some]
    index = np.arange(0, len(sample.order), -(-len(sample.order) // CENTERS))
    index = index[: max(1, own.centers // len(kernels))]
    rows, sizes = sample.rows.take(np.tile(index, len(kernels))), np.full(len(kernels), len(index))
    matrix = CenterMatrix(kernels, MemoryRows(rows), sizes, own.work_memory)
    row_seconds = matrix.row_seconds(n_tasks) * own.centers / matrix.size + plan.ROW_SECONDS
    itemsize, row_bytes = matrix.dtype.itemsize, int(sample.rows.row_bytes)
    hessian = plan.HessianSize(own.sample, own.centers, row_seconds, itemsize)
    hessian_rows = replace(hessian, n_sampled=hessian.first).later(0, own.centers**2 / 2)[1]
    passes = plan.USUAL_PASSES + USUAL_HESSIANS * n_tasks * hessian_rows / n_rows
    large = [
        (own.matrix_bytes(itemsize), own.matrix_memory),
        (own.sample * row_bytes, own.sample_memory),
    ]
    memory = own.budget.held + sum(min(pair) for pair in large) + 2 * own.work_memory
    return CenterForecast(
        centers=own.centers,
        memory=min(memory, own.budget.total),
        spilled=sum(2 * size for size, share in large if size > share),
        checkpoint=own.centers * (2 * row_bytes + 8 * plan.VECTORS_PER_TASK * n_tasks),
        pass_seconds=(pass_seconds := n_rows * row_seconds / context.threads),
        seconds=passes * pass_seconds,
    )
