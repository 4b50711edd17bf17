"""A checkpoint on centres (docs/formats/checkpoint.md), and the model that it stands for.

The tables give each stored name its Python name, so that renaming changes no file.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oocmkl.model.centers import CenterModel
from oocmkl.model.file import vectors_in
from oocmkl.model.trained import Description, Outcome
from oocmkl.solvers.primal.state import GroupState, PrimalState, Recipe
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.centers.solving import Centers

VERSION = 2

# The layout and the version of a checkpoint from before the centres are chosen.
SEARCH, SEARCH_VERSION = "search", 3

Arrays = Mapping[str, np.ndarray]

_OF_PASSES = {
    "stage": "stage",
    "passes": "passes",
    "rows_passed": "rows_passed",
    "done": "done",
    "sums": "sums",
}

_OF_RECIPE = {"points": "points", "d": "d", "rows": "rows"}

_OF_GROUP = {
    "w": "w",
    "d": "d",
    "trial_w": "trial_w",
    "trial_d": "trial_d",
    "objective": "objective",
    "loss": "loss",
    "gap": "gap",
    "gradient": "gradient",
    "steps": "steps",
    "changes": "changes",
    "damping": "damping",
    "step_size": "step_size",
    "promised": "promised",
    "hessian_age": "hessian_age",
    "best_gap": "best_gap",
    "idle": "idle",
    "done": "done",
    "overshot": "overshot",
    "constant": "constant",
}


def of_state(state: PrimalState) -> dict[str, np.ndarray]:
    parts: list[tuple[str, Any, dict[str, str]]] = [("primal", state, _OF_PASSES)]
    for g, group in enumerate(state.groups):
        parts += [(f"group{g}", group, _OF_GROUP), (f"hessian{g}", group.recipe, _OF_RECIPE)]
    return {
        f"{prefix}.{name}": np.asarray(getattr(owner, field))
        for prefix, owner, table in parts
        for name, field in table.items()
    }


def state_in(arrays: Arrays) -> PrimalState:
    def fields(prefix: str, table: dict[str, str]) -> dict[str, Any]:
        """Those that an earlier release did not write keep their defaults."""
        keys = {field: f"{prefix}.{name}" for name, field in table.items()}
        stored = {field: np.array(arrays[key]) for field, key in keys.items() if key in arrays}
        return {field: value if value.ndim else value.item() for field, value in stored.items()}

    count = sum(name.startswith("group") and name.endswith(".trial_w") for name in arrays)
    groups = [
        GroupState(
            **fields(f"group{g}", _OF_GROUP), recipe=Recipe(**fields(f"hessian{g}", _OF_RECIPE))
        )
        for g in range(count)
    ]
    return PrimalState(groups, **fields("primal", _OF_PASSES))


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
    objective = gap = np.nan
    if reason in ("converged", "stalled"):
        objective = float(sum(group.objective for group in state.groups))
        gap = float(max(group.gap for group in state.groups))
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
        outcome=Outcome(objective, gap, state.passes, reason, np.array(arrays["history"])),
        starts=np.append(0, np.cumsum(sizes)).astype(np.int64),
    )
