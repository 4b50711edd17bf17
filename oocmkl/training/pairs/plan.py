"""How many pairs are trained at once, and the planner's choices for each within its share."""

from dataclasses import dataclass, replace

import numpy as np

from oocmkl.kernels.combined import Product, Sum
from oocmkl.runtime.budget import require_memory
from oocmkl.solvers.dual.state import PER_ROW
from oocmkl.training.exact import plan
from oocmkl.training.exact.budget import ExactBudget
from oocmkl.training.prepare.budget import LEAST_FREE, LEAST_ROWS, MIB, PER_KERNEL, USABLE
from oocmkl.training.settings import Settings

# Bytes for each pair in training, beside its rows' and its kernels': the solver's objects.
PER_PAIR = 48 << 10

# With less memory than this for each, fewer pairs are trained at once, on more threads each.
LEAST_FOR_A_PAIR = 48 * MIB


@dataclass(frozen=True)
class PairStrategy(plan.Needs):
    """Its state is that of all the pairs in training at once, with all pairs' coefficients."""

    at_once: int  # pairs at work side by side
    each: plan.Strategy  # chosen for the largest pair
    joint: bool  # all pairs learn one d


class _PairBudget(ExactBudget):
    """The rows and the solvers' state are counted once, for all the pairs at work."""

    rows = state = 0


def choose(
    kernel: Sum | Product,
    sizes: np.ndarray,
    row_bytes: int,
    budget: ExactBudget,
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
    common = {
        "pairs": int(USABLE * held),
        "rows": n * row_bytes * (n * row_bytes <= budget.rows),
        "kernel store": budget.store * store,
    }

    def with_state(in_ram: int) -> PairStrategy:
        free = max(budget.free - sum(common.values()) - in_ram, LEAST_FREE // 2)
        least = max(LEAST_FOR_A_PAIR, LEAST_ROWS * row_bytes)
        at_once = max(1, min(threads, n_pairs, free // least))
        share = _PairBudget(int(free / at_once / USABLE), 0, 0)
        of_largest = plan.Sizes(largest, row_bytes, 1, -(-threads // at_once))
        each = plan.choose(kernel, of_largest, share, settings, "always" if store else "never")
        state = each.state_bytes * ((k - 1) * n / largest if joint else at_once)
        state = 2 * int(state) + 8 * (k - 1) * n  # A checkpoint takes a copy.
        if joint:  # A cache would have to last from one turn to the next, for every pair.
            each = replace(each, shares=each.shares | {"columns": 0})
        shares = {name: at_once * size for name, size in each.shares.items()}
        shares |= common | {"fixed": budget.held, "state": in_ram}
        return PairStrategy(shares, state, at_once, each, joint)

    return with_state(min(with_state(0).state_bytes, budget.state))
