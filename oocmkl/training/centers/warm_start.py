"""An earlier model's kernel weights and function, carried over to the centres of a new fit."""

import numpy as np

from oocmkl.kernels.centers.base_kernel import ROWS_AT_ONCE, BaseKernel
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.centers import CenterModel
from oocmkl.model.kernel_model import KernelModel
from oocmkl.model.pairs import PairModel
from oocmkl.runtime.spans import spans
from oocmkl.solvers.primal.state import GroupState, PrimalState
from oocmkl.solvers.spg.loop import SMOOTH_P
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers.problem import CenterProblem
from oocmkl.training.centers.run import CenterRun
from oocmkl.training.centers.solving import groups_of
from oocmkl.training.job.trainer import Start

# Where the optimum has no zeros, a weight starts at this share of the largest or more.
LEAST_WEIGHT = 1e-6


def _obstacle(model: KernelModel, problem: CenterProblem) -> str | None:
    """What keeps this problem from starting at that model, if anything does."""
    before, now = model.description, problem.description
    classes = [None if c is None else c.tolist() for c in (model.classes, problem.labels.classes)]
    changes = {
        'has multi_class="ovo"': isinstance(model, PairModel),
        "has other classes": classes[0] != classes[1],
        "has several targets": model.classes is None and len(model.intercept) > 1,
        "has another number of features": len(before.scaler.offset) != len(now.scaler.offset),
        f'has combine="{before.combine}"': before.combine != now.combine,
        "has another number of base kernels": model.weights.shape[1] != len(problem.constant),
    }
    return next((change for change, holds in changes.items() if holds), None)


def usable(start: Start | None, problem: CenterProblem) -> KernelModel | None:
    """The model to start from, if there is one. One that does not fit the problem is refused."""
    if start is None:
        return None
    (model, settings), obstacle = start, "has another kind of kernels"
    if isinstance(model, KernelModel) and not (obstacle := _obstacle(model, problem) or ""):
        return model
    if settings.chooses_kernels:  # Then the user did not ask for the change.
        return None
    raise ValueError(
        f"warm_start cannot begin this fit on centres at the earlier model, which {obstacle}. "
        "Set warm_start=False, or leave out --warm-start."
    )


def _values_at_centers(model: KernelModel, run: CenterRun, place: int) -> np.ndarray:
    """The model's part in the run's kernel at this place: (tasks, that kernel's centres).

    The new kernel stands in for the old one, whose matrix a model does not keep if it was given.
    """
    problem, matrix, k = run.problem, run.design.matrix, int(run.centers.kernels[place])
    before, now, product = model.description, problem.description, run.centers.factors is not None
    kernel = BaseKernel.of(problem.kernel, k, model.weights.mean(axis=0))
    first, last = model.starts[k : k + 2] if isinstance(model, CenterModel) else (0, None)
    index = np.arange(len(model.support))[first:last]
    if now.catalogue.bank.externals:  # A precomputed matrix may have lost rows.
        index = index[model.support[index] < len(problem.shards.whole)]
    centers, total = matrix.index[place], np.zeros((len(model.intercept), matrix.sizes[place]))
    packed = kernel.pack(matrix.centers, centers)
    # Few rows at once, since sparse ones may become dense on the way.
    count = np.clip(problem.plan.work_memory // (32 * len(now.scaler.offset)), 1, ROWS_AT_ONCE)
    for span in spans(len(index), int(count)):
        raw = before.scaler.unscaled(dense(model.vectors.take(index[span])))
        values = np.empty((len(centers), len(raw)), matrix.dtype)
        rows = MemoryRows(now.scaler.transform(raw, matrix.dtype))
        kernel.fill(packed, rows, np.arange(len(raw)), values)
        total += model.coefficients[:, index[span]] @ values.T
    factor = 1.0 if product else model.weights[:, [k]] * before.scales[k] / now.scales[k]
    # A row that is a centre again brings the ridge with it, so the same centres give the same w.
    _, here, there = np.intersect1d(
        run.centers.numbers[centers], model.support[index], return_indices=True
    )
    total[:, here] += run.whitening.ridges[place] * model.coefficients[:, index[there]]
    return factor * total


def start_from(model: KernelModel, run: CenterRun) -> None:
    """Each kernel's part of the model is projected on its new centres, in that kernel's norm."""
    centers, settings, labels = run.centers, run.settings, run.problem.labels
    values = [_values_at_centers(model, run, place) for place in range(len(centers.kernels))]
    w = run.whitening.gradients(np.column_stack([*values, model.intercept - labels.offset]))
    weights, groups = np.broadcast_to(model.weights, (len(w), model.weights.shape[1])), []
    for tasks, cold in zip(groups_of(len(w), settings), run.state.groups, strict=True):
        d = weights[tasks].mean(axis=0)[centers.kernels]
        if settings.regularizer is None and settings.p >= SMOOTH_P:
            d = np.maximum(d, LEAST_WEIGHT * d.max())
        # The constant of a class that had no weight is a worse start than none.
        learned = np.abs(w[tasks, :-1]).max(axis=1) > 1e-9 * np.abs(w[tasks, -1])
        start = np.where(learned[:, None], w[tasks], cold.w)
        groups.append(GroupState.starting_at(start, d if learned.any() else cold.d))
    # A sample of fewer rows than the model has seen would only undo it.
    stage = np.searchsorted(run.stages[:-1], model.support.max(initial=0))
    run.start_from(PrimalState(groups), int(stage))
