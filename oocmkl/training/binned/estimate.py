"""The time, memory and disk that a fit on binned kernels will need, as `plan` reports them."""

import numpy as np

from oocmkl.training.binned.plan import BinnedPlan
from oocmkl.training.job.trainer import CHECKPOINTS, Estimate

# For a plan: rough seconds for each row and kernel of a pass, and for each row of a search, with
# one task; the usual kernels, passes and bins for each row; and the size of a file without its
# bins.
PASS_SECONDS, SEARCH_SECONDS = 8e-9, 1.2e-5
USUAL_KERNELS, USUAL_PASSES, HEADER_BYTES, FEATURE_BYTES = 150, 15, 1 << 18, 17 << 10


def estimate_of(sizing: BinnedPlan, has_workdir: bool) -> Estimate:
    n_rows, n_tasks, bins = sizing.n_rows, sizing.n_tasks, sizing.most_bins
    n_kernels, effort = (
        USUAL_KERNELS if sizing.searches else sizing.n_kernels,
        np.sqrt(sizing.padded_tasks).item(),
    )
    pass_seconds = PASS_SECONDS * n_rows * n_kernels * effort
    search_seconds = SEARCH_SECONDS * sizing.searched_rows * np.sqrt(sizing.searched_tasks).item()
    fixed, on_disk = (
        HEADER_BYTES + FEATURE_BYTES * sizing.n_features,
        n_rows > sizing.segment_rows,
    )
    checkpoint = fixed + sizing.slopes_bytes + bins * (4 * sizing.padded_tasks + 3)
    return Estimate(
        memory=sizing.shares,
        disk={
            "codes": n_rows * sizing.record_bytes * on_disk,
            "dual variables": sizing.slopes_bytes * (sizing.slopes_bytes > sizing.slopes_memory),
            "checkpoints": CHECKPOINTS * checkpoint * has_workdir,
        },
        seconds=USUAL_PASSES * pass_seconds + search_seconds * sizing.searches,
        pass_seconds=pass_seconds,
        model_bytes=fixed + int(bins * (4 * n_tasks + 2.5)),
        kernels=n_kernels,
        tasks=n_tasks,
        dtype="float32",
        rows_on_disk=on_disk,
    )
