"""How many pairs are trained at once, and the planner's choices for each within its share."""

from dataclasses import dataclass, replace

import numpy as np

from oocmkl.kernels.combined import Product, Sum
from oocmkl.runtime.budget import require_memory
from oocmkl.solvers.dual.state import PER_ROW
from oocmkl.training.exact import plan
from oocmkl.training.prepare.budget import LEAST_FREE, LEAST_ROWS, MIB, PER_KERNEL, USABLE, Budget
from oocmkl.training.settings import Settings

# The pairs grow with the square of the classes, and each takes some milliseconds at least. Pairs
# that share their weights are all in training at once, each with several arrays that may be mapped.
MOST_CLASSES, MOST_SHARING_CLASSES = 500, 100

# Bytes for each pair in training, beside its rows' and its kernels': the solver's objects.
PER_PAIR = 48 << 10

# With less memory than this for each, fewer pairs are trained at once, on more threads each.
LEAST_LANE = 48 * MIB


@dataclass(frozen=True)
class PairStrategy:
    lanes: int  # pairs at work at once
    each: plan.Strategy  # chosen for the largest pair
    joint: bool  # all pairs learn one d
    state_bytes: int  # of all that is in training at once, with all pairs' coefficients
    memory: int


class _LaneBudget(Budget):
    """The rows and the solvers' state are counted once, for all lanes."""

    rows = state = 0


def most_classes(settings: Settings) -> int:
    return MOST_SHARING_CLASSES if settings.shared_weights else MOST_CLASSES


def in_pairs(settings: Settings, classes: np.ndarray | None) -> bool:
    """Two classes are one task however they are split."""
    if settings.multi_class != "ovo" or classes is None:
        return False
    if len(classes) > (most := most_classes(settings)):
        raise ValueError(
            f'multi_class="ovo"{" with shared_weights" * settings.shared_weights} takes up to '
            f'{most} classes, and there are {len(classes):,}. Use multi_class="ovr".'
        )
    return len(classes) > 2


def choose(
    kernel: Sum | Product,
    sizes: np.ndarray,
    row_bytes: int,
    budget: Budget,
    threads: int,
    settings: Settings,
    store: bool,
) -> PairStrategy:
    """`sizes` are the rows in each class, and `store` says whether the kernel is read from one."""
    k, n, n_kernels = len(sizes), int(sizes.sum()), len(kernel.bank)
    n_pairs, largest = k * (k - 1) // 2, int(np.sort(sizes)[-2:].sum())
    joint = bool(settings.shared_weights) and not (settings.constrained and n_kernels == 1)
    held = 8 * n_kernels * (1 if settings.shared_weights else n_pairs)
    if joint:
        held += n_pairs * (PER_PAIR + PER_KERNEL * n_kernels) + PER_ROW // 2 * (k - 1) * n
    require_memory(budget.total, budget.least + held, f"{n_pairs:,} pairs of classes")
    rows_held = n * row_bytes * (n * row_bytes <= budget.rows)
    common = int(USABLE * held) + rows_held + budget.store * store
    settings = replace(settings, store="always" if store else "never")

    def with_state(in_ram: int) -> PairStrategy:
        free = max(budget.free - common - in_ram, LEAST_FREE // 2)
        lanes = max(1, min(threads, n_pairs, free // max(LEAST_LANE, LEAST_ROWS * row_bytes)))
        share = _LaneBudget(int(free / lanes / USABLE), 0, 0)
        own = -(-threads // lanes)
        each = plan.choose(kernel, largest, row_bytes, 1, share, own, settings, False)
        state = each.state_bytes * ((k - 1) * n / largest if joint else lanes)
        state = 2 * int(state) + 8 * (k - 1) * n  # A checkpoint takes a copy.
        if joint:  # A cache would have to last from one turn to the next, for every pair.
            each = replace(each, column_memory=0, memory=each.memory - each.column_memory)
        memory = budget.held + common + in_ram + lanes * each.memory
        return PairStrategy(lanes, each, joint, state, memory)

    return with_state(min(with_state(0).state_bytes, budget.state))
