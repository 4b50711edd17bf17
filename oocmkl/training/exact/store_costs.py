"""Whether storing the kernels would take less time than computing what the solver asks for.

A store computes half of the matrix, however little of it is needed. The solver needs about the
support vectors' columns, several times over. Their number is known only once training has begun.
"""

from dataclasses import dataclass

# Estimated seconds for one value: to read it, to write it, and more for each thread that waits for
# its checksum and its file.
READ_COST, WRITE_COST, WAIT_COST = 3e-9, 8e-9, 7e-9

# The share of the matrix that a store computes: half, in tiles that are smaller than a pass's.
COMPUTED_SHARE = 0.6

# How often a fit asks for a support vector's column: with one kernel, a sum, and a product.
SINGLE_REPEATS, SUM_REPEATS, PRODUCT_REPEATS = 3.0, 4.0, 20.0

# The fits that a `store_dir` is taken to serve.
SHARING_FITS = 3


@dataclass(frozen=True)
class StoreCosts:
    """All amounts are shares of the matrix's entries, or of its rows."""

    entry_seconds: float  # to compute all kernels between two rows; infinite if a store is wanted
    n_kernels: int = 1
    threads: int = 1
    repeats: float = 1.0
    fits: int = 1
    cached: float = 0.0  # the columns that fit in memory, and so are computed only once

    def pays(self, support: float, asked: float) -> bool:
        """Whether a store pays if `support` rows become support vectors, after `asked` entries."""
        if self.is_certain:
            return True
        # A fit that has outlasted its forecast is taken to need as much again.
        to_come = max(self.repeats * support - asked, asked)
        kept = min(support, self.cached)
        missed = (1 - kept / support) * (1 - kept) if support else 0.0
        first_time = (kept - kept**2 / 2) * (self.fits > 1 or not asked)
        computing = (first_time + to_come * missed) * self.entry_seconds
        reading = to_come * missed * READ_COST * self.n_kernels
        writing = (WRITE_COST + WAIT_COST * self.threads) * self.n_kernels
        storing = COMPUTED_SHARE * self.entry_seconds + writing
        return self.fits * (computing - reading) > storing

    @property
    def is_certain(self) -> bool:
        return self.entry_seconds == float("inf")

    @property
    def may_pay(self) -> bool:
        """Whether it pays for a long fit in which every row is a support vector."""
        return self.pays(1.0, PRODUCT_REPEATS)


CERTAIN = StoreCosts(float("inf"))
