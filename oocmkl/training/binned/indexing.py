"""Finding the bins that the training rows fall into, and giving each a slot."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from oocmkl.kernels.binned.index import BinCounter, BinIndex
from oocmkl.kernels.binned.keys import Cuts, by_feature, features_of
from oocmkl.runtime.workers import Workers
from oocmkl.training.binned.plan import BinnedPlan
from oocmkl.training.binned.rows import ShuffledRows

# Bins are counted on up to so many rows. Beyond them, the count is taken to grow as it last did.
COUNTED_ROWS = 4_000_000
# Counts are raised by this factor, which covers their error.
MARGIN = 1.03


def count_bins(
    rows: ShuffledRows, kernels: Sequence[Cuts], n_rows: int, workers: Workers
) -> np.ndarray:
    """An estimate of each kernel's bins among `n_rows`, of which `rows` are all or a sample."""
    counter, seen, most = BinCounter(kernels), 0, min(len(rows), COUNTED_ROWS)
    halfway = np.ones(len(kernels)), 1
    for records in rows.windows():
        for part in np.array_split(records, 2 if len(records) > most // 2 else 1):
            workers.map(
                partial(counter.add, codes=by_feature(part, features_of(kernels))),
                range(len(kernels)),
            )
            if 0 < (seen := seen + len(part)) <= (most + 1) // 2:
                halfway = counter.counts(), seen
        if seen >= most:
            break
    counts = counter.counts()
    growth = np.log(counts / halfway[0]) / np.log(max(seen / halfway[1], 2))
    return np.minimum(MARGIN * counts * (n_rows / seen) ** np.clip(growth, 0, 1), n_rows)


def build_index(
    rows: ShuffledRows, kernels: Sequence[Cuts], plan: BinnedPlan, workers: Workers
) -> BinIndex:
    bins = count_bins(rows, kernels, len(rows), workers)
    while True:
        index = BinIndex.empty(kernels, plan.buckets_for(bins))
        for records in rows.windows():
            workers.map(
                partial(index.admit, codes=by_feature(records, features_of(kernels))),
                range(len(kernels)),
            )
        admitted = np.diff(index.seal().slot_starts)
        if admitted.sum() <= plan.most_bins or (admitted <= bins).all():
            return index
        bins = np.maximum(bins, admitted)  # Some grew more than was foreseen.
