"""From the pairs' table to a model."""

from collections.abc import Mapping

import numpy as np

from oocmkl.model.pairs import PairModel
from oocmkl.model.trained import Description, Outcome
from oocmkl.storage.rows.store import Rows
from oocmkl.storage.scratch import ScratchFolder
from oocmkl.training.exact.support import support_coefficients, support_vectors
from oocmkl.training.job.run import ENDINGS
from oocmkl.training.pairs.saved_state import Table


def model_in(
    description: Description,
    classes: np.ndarray | None,
    rows: Rows,
    user_rows: np.ndarray,
    arrays: Mapping[str, np.ndarray],
    reason: str,
    memory: int,
) -> PairModel:
    table, folder = Table.of(arrays), ScratchFolder()
    support = np.flatnonzero(table.coefficients.any(axis=0))
    support = support[np.argsort(table.labels[support], kind="stable")]
    objective, gap = np.nan, np.nan
    if reason in ENDINGS:
        objective, gap = float(table.objective.sum()), float(table.gap.max())
    return PairModel(
        description=description,
        classes=classes,
        weights=np.array(table.weights),
        vectors=support_vectors(rows, support, memory, folder),
        support=user_rows[support],
        coefficients=support_coefficients(table.coefficients, support, memory, folder),
        intercept=np.array(table.intercept),
        outcome=Outcome(
            objective, gap, int(table.solves.sum()), reason, np.array(arrays["history"])
        ),
        folder=folder,
        starts=np.searchsorted(table.labels[support], np.arange(len(table.coefficients) + 2)),
    )
