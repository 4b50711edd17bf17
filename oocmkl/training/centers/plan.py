"""The planner of a fit on centres: how many, the sample, the stages, and the shares of memory."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.runtime.budget import require_memory
from oocmkl.solvers.primal.sampling import SEEN_PER_DRAWN
from oocmkl.solvers.primal.triangular import lower_bytes
from oocmkl.storage.protocols import Source
from oocmkl.training.prepare.budget import Budget, row_bytes_of
from oocmkl.training.prepare.catalogue import kernel_bytes
from oocmkl.training.settings import Settings

# "auto" takes this many centres for the root of the rows, within these bounds.
CENTERS_PER_ROOT, FEWEST_AUTO, MOST_AUTO = 12, 500, 5000

# The sample has this many rows for each centre, and at least so many, if the budget allows.
SAMPLE_PER_CENTER, LEAST_SAMPLE = 64, 1 << 15

# Where passes are long, a larger sample spares some: it has up to this share of the rows.
SAMPLE_SHARE, MOST_SAMPLE_PER_CENTER = 1 / 256, 1024

# With fewer centres than this, reading the rows costs too much to compute on only some of them.
THINNED_FROM = 1000

# Bytes for a row of the sample beside its features: its number, its label and temporaries; and for
# each task its last margin, and its side of the margin.
PER_SAMPLED_ROW, PER_SAMPLED_MARGIN = 120, 5

# Vectors as long as the centres that the solver holds for each task, and more for each thread.
VECTORS_PER_TASK, VECTORS_PER_THREAD = 100, 32

# The centres' features are held as rows, and packed for the two kinds of pass.
CENTER_COPIES = 4

# Rows among which the centres are chosen: for each centre, and the fewest.
CANDIDATES_PER_CENTER, LEAST_CANDIDATES = 1.1, 4096

# Each stage has this many times the rows of the one before; the first has so many for each centre.
STAGE_GROWTH, FIRST_STAGE_PER_CENTER, LEAST_STAGE = 8, 2, 4096

# A Hessian may cost as much as so many passes, within these bounds on its rows for each centre.
HESSIAN_PASSES, FEWEST_HESSIAN_ROWS, MOST_HESSIAN_ROWS = 2.5, 2.5, 1024

# A Hessian on fewer rows than this would save nothing.
LEAST_HESSIAN = 2048

# Rough seconds on one thread, in a Hessian: for a float32 product, and for a kernel value.
PRODUCT_SECONDS, BLOCK_ENTRY_SECONDS = 2.5e-11, 3e-9

# Rough seconds to read a row, scale it and find its loss.
ROW_SECONDS = 1.5e-7

# Passes over all rows that a fit to the default tolerance takes, stages included.
USUAL_PASSES = 10


@dataclass(frozen=True)
class CenterPlan:
    budget: Budget
    n_rows: int
    n_tasks: int
    centers: int  # the most
    sample: int
    most_sample: int  # that the budget allows

    @classmethod
    def of(
        cls,
        source: Source,
        catalogue: Catalogue,
        n_rows: int,
        n_tasks: int,
        settings: Settings,
        context: Context,
    ) -> "CenterPlan":
        n_kernels, threads = 1 if settings.form.product else len(catalogue.bank), context.threads
        width, n_groups = source.shape[1], 1 if settings.shared_weights else n_tasks
        row_bytes = row_bytes_of(source)
        sizes = n_rows, width, row_bytes, len(catalogue.bank), n_groups
        budget = Budget.of(context.memory, *sizes, kernel_bytes(catalogue, width))
        wanted = int(settings.n_centers) if isinstance(settings.n_centers, Integral) else None
        if wanted is None:
            wanted = int(np.clip(CENTERS_PER_ROOT * np.sqrt(n_rows), FEWEST_AUTO, MOST_AUTO))
            wanted = max(FEWEST_AUTO, int(wanted / n_tasks ** (1 / 3)))
            copies = CENTER_COPIES * row_bytes
            while (
                wanted > 100
                and _matrix_bytes(wanted, n_tasks, 4) + wanted * copies > budget.free // 2
            ):
                wanted = wanted * 9 // 10
        centers = min(wanted, n_rows * n_kernels)
        held = 8 * centers * n_tasks * (VECTORS_PER_TASK + VECTORS_PER_THREAD * threads)
        held += CENTER_COPIES * centers * row_bytes
        per_sampled = PER_SAMPLED_ROW + PER_SAMPLED_MARGIN * n_tasks
        held += per_sampled * (fewest := min(n_rows, max(4 * centers, LEAST_CANDIDATES)))
        require_memory(
            budget.total, budget.least + held, f"{centers:,} centres and {n_tasks} tasks"
        )
        budget = Budget(budget.total, budget.held + held, budget.least + held)
        affordable = fewest + budget.free // (14 * per_sampled)
        sample = min(_wanted_sample(n_rows, centers), affordable)
        return cls(budget, n_rows, n_tasks, centers, sample, affordable)

    @property
    def sample_memory(self) -> int:
        """For the sample's features. If they need more they are mapped from disk."""
        return self.budget.free // 8

    @property
    def matrix_memory(self) -> int:
        """For factors and Hessians, likewise."""
        return self.budget.free * 11 // 20

    @property
    def work_memory(self) -> int:
        """For blocks of kernel values, and again for rows on their way through a pass."""
        return self.budget.free // 8

    def needs(self, itemsize: int, row_bytes: int) -> tuple[dict[str, int], int]:
        """The bytes of memory for each purpose, and those of the arrays that go to disk."""
        large = {
            "matrices": (self.matrix_bytes(itemsize), self.matrix_memory),
            "sample": (self.sample * row_bytes, self.sample_memory),
        }
        shares = {"fixed": self.budget.held, "workspace": 2 * self.work_memory}
        spilled = sum(2 * size for size, share in large.values() if size > share)
        return shares | {name: min(pair) for name, pair in large.items()}, spilled

    def with_all_rows(self) -> "CenterPlan":
        """With every row in the sample, and so in the Hessians, if the budget allows."""
        return replace(self, sample=self.n_rows) if self.n_rows <= self.most_sample else self

    def candidates(self, centers: int) -> int:
        return min(self.sample, max(LEAST_CANDIDATES, int(CANDIDATES_PER_CENTER * centers)))

    def matrix_bytes(self, itemsize: int) -> int:
        choosing = self.centers * self.candidates(self.centers) * itemsize
        return max(choosing, _matrix_bytes(self.centers, self.n_tasks, itemsize))


def _matrix_bytes(centers: int, n_tasks: int, itemsize: int) -> int:
    return lower_bytes(centers, 8) + 2 * n_tasks * lower_bytes(centers + 1, itemsize)


def _wanted_sample(n_rows: int, centers: int) -> int:
    larger = min(int(SAMPLE_SHARE * n_rows), MOST_SAMPLE_PER_CENTER * centers)
    return min(n_rows, max(LEAST_SAMPLE, SAMPLE_PER_CENTER * centers, larger))


def stages(n_rows: int, centers: int) -> list[int]:
    rows, sample = [n_rows], _wanted_sample(n_rows, centers)
    if centers < THINNED_FROM and n_rows > STAGE_GROWTH * sample:
        rows.insert(0, sample)
    while rows[0] // STAGE_GROWTH >= max(LEAST_STAGE, FIRST_STAGE_PER_CENTER * centers):
        rows.insert(0, rows[0] // STAGE_GROWTH)
    return rows


@dataclass(frozen=True)
class HessianSize:
    """The solver's `Sizing`, for a pass that takes `row_seconds` for each row."""

    n_sampled: int
    centers: int
    row_seconds: float
    itemsize: int

    @property
    def first(self) -> int:
        return min(self.n_sampled, max(int(FEWEST_HESSIAN_ROWS * self.centers), LEAST_HESSIAN))

    def cost(self, rows: int, products: float) -> float:
        product = PRODUCT_SECONDS * self.itemsize / 4
        each = BLOCK_ENTRY_SECONDS * self.centers + product * products
        return (rows * each + product * self.centers**3 / 4) / self.row_seconds

    def later(self, n_rows: int, products: float) -> tuple[int, float]:
        each = self.cost(1, products) - self.cost(0, products)
        most = min(self.n_sampled, max(self.first, MOST_HESSIAN_ROWS * self.centers))
        rows = int(np.clip(HESSIAN_PASSES * n_rows / each, self.first, most))
        looked_at = min(self.n_sampled, SEEN_PER_DRAWN * rows)
        return rows, self.cost(rows, products) + looked_at
