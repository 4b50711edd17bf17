"""Scaled rows with calibrated kernels, which the exact solver and centres both start from."""

from dataclasses import dataclass, replace

import numpy as np

from oocmkl.kernels import normalization
from oocmkl.kernels.combined import Sum
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.model.description import Description
from oocmkl.model.scaling import Statistics
from oocmkl.solvers.norms import norm
from oocmkl.storage.rows.store import Rows
from oocmkl.training.settings import Settings

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


# float32 serves while the error that rounded features cause in a kernel's value, times this, is
# below the tolerance.
BLUR_SAFETY = 10.0


@dataclass(frozen=True)
class Problem:
    description: Description
    rows: Rows  # scaled: all of positive weight, or a sample of them
    traits: Traits
    constant: np.ndarray  # mask of the kernels held at 0: constant ones, and those with no evidence
    seed: int


def calibrated(
    description: Description,
    stats: Statistics,
    sample: normalization.CalibrationRows,
    settings: Settings,
) -> tuple[Description, np.ndarray]:
    """The kernels checked, with their widths and scales set; and a mask of the constant ones."""
    catalogue, varies = description.catalogue, stats.high > stats.low
    constant = (catalogue.bank.sum_over_features(varies.astype(float)) == 0)[catalogue.bank.family]
    constant |= normalization.check_externals(catalogue, sample, settings.form.product)
    constant &= not constant.all()  # Some kernel must carry the weight.
    bank = normalization.with_widths(normalization.with_quantiles(catalogue, sample), sample)
    description = description.with_bank(parameter=bank.parameter, maps=bank.maps)
    if settings.normalize in ("evidence", "variance", "trace") and not settings.form.product:
        kernel = Sum(description.catalogue.bank, sample.traits, description.scales)
        rule = "trace" if settings.normalize == "trace" else "variance"
        scales = normalization.scales(kernel, sample, rule, constant)
        description = replace(description, scales=scales)
    return description, constant


def starting_weights(problem: Problem, settings: Settings) -> np.ndarray:
    return initial_weights(~problem.constant, problem.seed, settings)


def initial_weights(allowed: np.ndarray, seed: int, settings: Settings) -> np.ndarray:
    """The weights that `init` asks for. Those outside the mask `allowed` are 0."""
    if isinstance(settings.init, str):
        random = np.random.default_rng(seed)
        d = allowed * (1.0 if settings.init == "uniform" else random.uniform(size=len(allowed)))
        d = d / (norm(d, settings.p) if settings.constrained else d.sum())
    elif settings.constrained and len(allowed) == 1:  # The solver takes this weight as fixed.
        d = np.ones(1)
    else:
        d = np.asarray(settings.init, float) * allowed
        if settings.weighs_evidence and np.any(settings.init) and not d.any():
            return initial_weights(allowed, seed, replace(settings, init="uniform"))
    return settings.penalty.project(d, 1e-30) * allowed
