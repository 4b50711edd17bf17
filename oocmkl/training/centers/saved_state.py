"""A checkpoint on centres (docs/internals/formats.md), and the model that it stands for."""

from typing import Any

import numpy as np

from oocmkl.model.centers import CenterModel
from oocmkl.model.description import Description, vectors_in
from oocmkl.solvers.primal.state import GroupState, HessianInputs, PrimalState
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers.solving import Centers
from oocmkl.training.job.codec import Arrays, Codec
from oocmkl.training.job.run import outcome_of

VERSION = 2

# The layout and the version of a checkpoint from before the centres are chosen.
SEARCH, SEARCH_VERSION = "search", 3


PASSES = Codec.plain("stage", "passes", "rows_passed", "done", "sums")
HESSIAN = Codec.plain("points", "d", "rows")
GROUP = Codec.plain(
    *("w", "d", "trial_w", "trial_d", "objective", "loss", "gap", "gradient", "steps", "changes"),
    *("damping", "step_size", "promised", "hessian_age", "best_gap", "idle", "done", "overshot"),
    "constant",
)


def of_state(state: PrimalState) -> dict[str, np.ndarray]:
    arrays = PASSES.pack(state, "primal.")
    for g, group in enumerate(state.groups):
        arrays |= GROUP.pack(group, f"group{g}.") | HESSIAN.pack(
            group.hessian_inputs, f"hessian{g}."
        )
    return arrays


def state_in(arrays: Arrays) -> PrimalState:
    count = sum(name.startswith("group") and name.endswith(".trial_w") for name in arrays)
    groups = [
        GroupState(
            **GROUP.unpack(arrays, f"group{g}."),
            hessian_inputs=HessianInputs(**HESSIAN.unpack(arrays, f"hessian{g}.")),
        )
        for g in range(count)
    ]
    return PrimalState(groups, **PASSES.unpack(arrays, "primal."))


def of_centers(centers: Centers) -> dict[str, np.ndarray]:
    arrays = {"centers.kernels": centers.kernels, "centers.sizes": centers.sizes}
    arrays |= {} if centers.factors is None else {"centers.factors": centers.factors}
    rows = centers.rows.read(0, len(centers.numbers))
    if isinstance(rows, np.ndarray):
        return arrays | {"support": centers.numbers, "vectors": rows}
    parts = {"vectors.data": rows.data, "vectors.indices": rows.indices}
    return arrays | parts | {"support": centers.numbers, "vectors.indptr": rows.indptr}


def centers_in(header: dict[str, Any], arrays: Arrays) -> Centers:
    kernels, sizes = (np.array(arrays[f"centers.{name}"]) for name in ("kernels", "sizes"))
    factors = np.array(arrays["centers.factors"]) if "centers.factors" in arrays else None
    rows = MemoryRows(vectors_in(header, arrays).copy())
    return Centers(kernels, sizes, rows, np.array(arrays["support"]), factors)


def model_arrays_in(arrays: Arrays) -> dict[str, np.ndarray]:
    """Copies of the centres, the solver's state and the coefficients."""
    parts = "centers.", "support", "vectors", "primal.", "group", "hessian", "coefficients"
    return {name: np.array(values) for name, values in arrays.items() if name.startswith(parts)}


def model_in(
    description: Description,
    classes: np.ndarray | None,
    centers: Centers,
    arrays: Arrays,
    reason: str,
) -> CenterModel:
    """The centres of a kernel whose weight is zero in every task are left out."""
    state, a = state_in(arrays), np.array(arrays["coefficients"])
    objectives, gaps = zip(*((group.objective, group.gap) for group in state.groups), strict=True)
    d = np.array([group.d for group in state.groups])
    kept = np.flatnonzero(np.repeat(d.any(axis=0), centers.sizes))
    if centers.factors is None:
        weights, sizes = (
            np.zeros((len(d), len(description.scales))),
            np.zeros_like(description.scales),
        )
        weights[:, centers.kernels], sizes[centers.kernels] = d, centers.sizes * d.any(axis=0)
    else:
        weights, sizes = centers.factors[None], centers.sizes
    return CenterModel(
        description=description,
        classes=classes,
        weights=weights,
        vectors=MemoryRows(centers.rows.take(kept)),
        support=centers.numbers[kept],
        coefficients=(a[:, :-1] / np.repeat(np.where(d > 0, d, np.inf), centers.sizes, 1))[:, kept],
        intercept=a[:, -1].copy(),
        outcome=outcome_of(objectives, gaps, state.passes, reason, arrays),
        starts=np.append(0, np.cumsum(sizes)).astype(np.int64),
    )
