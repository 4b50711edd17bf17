"""The solvers' state as the arrays of a checkpoint (docs/internals/formats.md).

These tables are the format. A Python name on the left may change; nothing on the right may.
"""

from collections.abc import Sequence

import numpy as np

from oocmkl.solvers.dual.state import GroupSchedule, RowsToUpdate, SvmState
from oocmkl.solvers.protocols import Solution, Zeros
from oocmkl.solvers.spg.state import WeightState
from oocmkl.training.job.codec import Arrays, Codec
from oocmkl.training.job.saved_weights import CERTIFYING, WEIGHTS, of_weights, weights_in

SVM = Codec(
    {
        "beta": "beta",
        "margins": "margins",
        "quadratic": "energy",
        "intercept": "intercept",
        "active": "awake",
        "settled": "settled",
        "candidate": "candidate",
        "n_candidates": "n_candidates",
        "swept": "swept",
        "tolerance": "tolerance",
        "tolerance_factor": "caution",
        "gap_at_start": "gap_at_start",
        "pending_columns": "pending_columns",
        "pending": "pending",
        "rows_to_update": "audience",
        "cursor": "cursor",
        "stale": "stale",
        "approximate": "rough",
        "coupled": "coupled",
        "sweeps": "sweeps",
        "rounds": "rounds",
    },
    {
        "rows_to_update": {
            RowsToUpdate.NONE: 0,
            RowsToUpdate.ACTIVE: 1,
            RowsToUpdate.SHRUNK: 2,
            RowsToUpdate.ALL: 3,
            RowsToUpdate.ALL_MIRRORED: 4,  # in version 3
        }
    },
)
GROUP = Codec(
    {
        "q": "q",
        "q_cursor": "q_cursor",
        "due": "due",
        "gap_at_unshrinking": "gap_at_waking",
    }
)


def _of_groups(
    weights: Sequence[WeightState], groups: Sequence[GroupSchedule]
) -> dict[str, np.ndarray]:
    """SPG's state, and the dual solver's for the same groups."""
    arrays = of_weights(weights)
    for g, group in enumerate(groups):
        arrays |= GROUP.pack(group, f"weights{g}.")
        if group.certifying:
            arrays[f"weights{g}.stage"] = np.asarray(CERTIFYING)
    return arrays


def of_state(
    svm: SvmState,
    weights: Sequence[WeightState],
    groups: Sequence[GroupSchedule],
    intercepts: np.ndarray,
) -> dict[str, np.ndarray]:
    """The whole state, and the intercepts `intercepts` for a model that is made from it."""
    return SVM.pack(svm, "svm.") | _of_groups(weights, groups) | {"intercept": intercepts}


def of_start(beta: np.ndarray, weights: Sequence[WeightState]) -> dict[str, np.ndarray]:
    """A state that has no margins yet."""
    groups = _of_groups(weights, [GroupSchedule() for _ in weights])
    return {"svm.beta": beta, "intercept": np.zeros(len(beta))} | groups


def solution_in(arrays: Arrays) -> Solution:
    weights = np.array([w.d for w in weights_in(arrays, copy=False)])
    return Solution(arrays["svm.beta"], np.array(arrays["intercept"]), weights)


def restore(svm: SvmState, groups: Sequence[GroupSchedule], arrays: Arrays) -> None:
    """The dual solver's state."""
    SVM.restore(svm, arrays, "svm.")
    for g, group in enumerate(groups):
        GROUP.restore(group, arrays, f"weights{g}.")
        group.certifying = bool(arrays[f"weights{g}.stage"] == CERTIFYING)


def _class_names(k: int) -> dict[str, str]:
    """From the names in a run of class k alone to those in a cluster's run of all classes."""
    of_svm = {
        f"svm.{name}": f"class{k}.svm.{name}" for name in SVM.names.values() if name != "beta"
    }
    shared = (*WEIGHTS.names.values(), *GROUP.names.values())
    return of_svm | {f"weights0.{name}": f"weights{k}.{name}" for name in shared}


def take_class(arrays: Arrays, k: int) -> dict[str, np.ndarray]:
    of_class = {name: arrays[among] for name, among in _class_names(k).items() if among in arrays}
    return of_class | {name: arrays[name][k : k + 1] for name in ("svm.beta", "intercept")}


def put_class(arrays: dict[str, np.ndarray], k: int, of_class: Arrays, zeros: Zeros) -> None:
    """The reverse of `take_class`. It copies, into arrays from `zeros` where those are long."""
    arrays["svm.beta"][k], arrays["intercept"][k] = (
        of_class["svm.beta"][0],
        of_class["intercept"][0],
    )
    for name, among in _class_names(k).items():
        if (values := of_class.get(name)) is not None:
            arrays.pop(among, None)
            make: Zeros = zeros if name.startswith("svm.") and values.ndim else np.zeros
            arrays[among] = make(values.shape, values.dtype)
            arrays[among][...] = values
