"""How the exact solver divides its memory."""

from oocmkl.kernels.catalogue import Catalogue
from oocmkl.solvers.dual.state import held_bytes
from oocmkl.solvers.regularizers import LogDet
from oocmkl.training.prepare.budget import Budget, row_bytes_of
from oocmkl.training.prepare.catalogue import kernel_bytes
from oocmkl.training.prepare.survey import Survey
from oocmkl.training.settings import Settings


class ExactBudget(Budget):
    """The most that each purpose may take. What the planner does not use goes to the caches."""

    @property
    def rows(self) -> int:
        """For the rows. If they need more they are mapped from disk, which is nearly as fast."""
        return self.free // 4

    @property
    def state(self) -> int:
        """For margins and coefficients, which also go to disk if they need more."""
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

    @property
    def scratch(self) -> int:
        """For a batch of rows that is being scaled, or of margins that are being updated."""
        return self.free // 16

    @property
    def preparation(self) -> int:
        """For the column statistics and then for ordering the rows, before the others are taken."""
        return self.free // 2


def budget_for(
    survey: Survey, catalogue: Catalogue, settings: Settings, memory: int
) -> ExactBudget:
    n_rows, n_tasks = survey.labels.n_weighted, survey.labels.coding.n_tasks
    width = survey.source.shape[1]
    extra = kernel_bytes(catalogue, width) + held_bytes(n_tasks, n_rows)
    if isinstance(settings.regularizer, LogDet):
        extra += 40 * settings.regularizer._size(n_rows) ** 2
    n_groups, row_bytes = 1 if settings.shared_weights else n_tasks, row_bytes_of(survey.source)
    try:
        return ExactBudget.of(
            memory, n_rows, width, row_bytes, len(catalogue.bank), n_groups, extra
        )
    except ValueError as error:
        if held_bytes(1, n_rows) < memory // 2:
            raise
        raise ValueError(
            f'{error} With n_centers="auto" (--centers auto) rows take none.'
        ) from None
