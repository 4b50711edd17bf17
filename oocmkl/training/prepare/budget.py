"""What is left of a fit's memory once its fixed costs are paid. Each method shares that out."""

from dataclasses import dataclass
from typing import Self

from oocmkl.runtime.budget import require_memory
from oocmkl.storage.protocols import Source

MIB = 1 << 20

# Held whatever the budget, in bytes.
FIXED = 8 * MIB  # the interpreter's own objects and the threads' stacks
PER_FEATURE = 120  # statistics and scaling
PER_KERNEL, PER_GROUP_KERNEL = 130, 50  # the bank, and the vectors of one group's weights

# The least to share out after that, and the rows that must fit in it for batches to make sense.
LEAST_FREE, LEAST_ROWS = 16 * MIB, 64

# Freed memory is not all returned at once, so only this much of the rest is planned with.
USABLE = 0.85


@dataclass(frozen=True)
class Budget:
    total: int
    held: int
    least: int  # the smallest total that would do

    @classmethod
    def of(
        cls,
        memory: int,
        n_rows: int,
        n_features: int,
        row_bytes: int,
        n_kernels: int,
        n_groups: int,
        extra: int,
    ) -> Self:
        """`extra` is what the solver, the regularizer and the kernels say that they hold."""
        held = FIXED + extra + PER_FEATURE * n_features
        held += (PER_KERNEL + PER_GROUP_KERNEL * n_groups) * n_kernels
        least = held + max(LEAST_FREE, LEAST_ROWS * row_bytes)
        sizes = f"{n_rows:,} rows, {n_features:,} features and {n_kernels:,} kernels"
        require_memory(memory, least, sizes)
        return cls(memory, held, least)

    @property
    def free(self) -> int:
        return int(USABLE * (self.total - self.held))


def row_bytes_of(source: Source, itemsize: int = 4) -> int:
    """The size of one of the source's rows, once it is scaled to floats of this size."""
    return int(source.row_bytes) if source.sparse else itemsize * source.shape[1]
