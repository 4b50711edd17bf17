"""How one fit divides its memory."""

from dataclasses import dataclass

from oocmkl.runtime.budget import require_memory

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
    ) -> "Budget":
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

    @property
    def rows(self) -> int:
        """For the rows. If they need more they are mapped from disk, which is nearly as fast."""
        return self.free // 4

    @property
    def state(self) -> int:
        """For margins and coefficients, likewise."""
        return self.free // 5

    @property
    def workspace(self) -> int:
        """For batches of rows on their way through the kernels."""
        return self.free // 5

    @property
    def store(self) -> int:
        """For the tiles of a kernel store that is being filled."""
        return self.free // 8

    @property
    def model(self) -> int:
        """For the support vectors, and again for their coefficients. The rest goes to disk."""
        return self.free // 6
