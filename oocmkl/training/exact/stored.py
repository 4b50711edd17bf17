"""Serving a bank's kernels from the Zarr store, from the moment when that pays."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.evaluation_plan import EvaluationPlan, Traits
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.compute.terms import each_exponent, each_kernel
from oocmkl.kernels.external import FromStore
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.runtime.budget import parse_size
from oocmkl.runtime.cluster import active_client
from oocmkl.runtime.workers import Workers
from oocmkl.storage.blocks.store import BlockStore, NoSpace, stored_share
from oocmkl.storage.checkpoint import store_folder
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.exact.rows import ExactProblem
from oocmkl.training.exact.store_costs import StoreCosts
from oocmkl.training.job import fingerprints
from oocmkl.training.settings import Settings

# The name of a job's own folder of kernel stores.
KERNELS = "kernels"

# The store lists its kernels' names, for people who open it, up to this many.
MOST_NAMED = 10_000


@dataclass(frozen=True)
class BlockFunction:
    """Base kernels (for a product, their exponents) between two blocks of rows."""

    bank: Bank
    traits: Traits
    product: bool

    def __getstate__(self) -> dict[str, Any]:
        return {"bank": self.bank, "traits": self.traits, "product": self.product}

    @cached_property
    def _evaluator(self) -> Evaluator:
        terms = each_exponent(self.bank) if self.product else each_kernel(self.bank)
        return EvaluationPlan(self.bank, self.traits).evaluator(terms)

    def __call__(self, A: Any, B: Any) -> np.ndarray:
        rows, columns = MemoryRows(B), MemoryRows(A)
        # The store's tiles are sized to its budget, so each is taken in one batch.
        matrix = KernelMatrix(self._evaluator, Workspace(rows, columns, Workers(), 1 << 40))
        return matrix.block(np.arange(B.shape[0]), np.arange(A.shape[0]))


def _key(problem: ExactProblem) -> str:
    """What the stored values depend on, apart from the rows."""
    description = problem.description
    form = [description.combine, description.cosine, problem.traits.dtype.name]
    return fingerprints.digest(fingerprints.of_bank(description.catalogue.bank), form)


def is_stored(problem: ExactProblem, settings: Settings, context: Context) -> bool:
    """Whether most of these kernels are in a store that the planner may choose."""
    folder = settings.store_dir or (context.workdir and store_folder(context.workdir.path, KERNELS))
    if not folder or settings.store != "auto":
        return False
    return stored_share(folder, _key(problem), problem.rows) > 0.5


class LazyStore:
    """The store of a problem's kernels. Nothing is written until a run first finds that it pays.

    From then on a chunk is computed when the solver first asks for one of its entries.
    """

    def __init__(
        self, problem: ExactProblem, memory: int, settings: Settings, context: Context
    ) -> None:
        self._problem, self._memory = problem, memory
        self._settings, self._context = settings, context
        self._store: BlockStore | None = None
        self._has_room, self._spread, self._lock = True, False, threading.Lock()

    def offer(self, costs: StoreCosts, support: float, asked: float) -> Sum | Product | None:
        """See `kernels.gram.StoreOffer`."""
        if not costs.pays(support, asked):
            return None
        with self._lock:  # Pairs of classes ask side by side.
            if (store := self.open()) is None:
                return None
            if not self._spread and active_client() is not None:
                store.fill()
                self._spread = True
        description, traits = self._problem.description, self._problem.traits
        served = Bank.served_by(FromStore(store), len(description.scales))
        if description.combine == "product":
            return Product(served, traits)
        return Sum(served, traits, description.scales)

    def open(self) -> BlockStore | None:
        """The store, which stays open until the call ends; None if it is optional and too large."""
        if self._store is None and self._has_room:
            try:
                self._store = self._context.stack.enter_context(self._opened())
            except NoSpace:  # The planner cannot see the quota that other fits have been promised.
                if self._settings.store == "always":
                    raise
                self._has_room = False
        return self._store

    def _opened(self) -> BlockStore:
        problem, settings, context = self._problem, self._settings, self._context
        catalogue, traits = problem.description.catalogue, problem.traits
        bank, product = catalogue.bank, problem.description.combine == "product"
        return BlockStore.open(
            settings.store_dir or context.folder(KERNELS),
            _key(problem),
            catalogue.names() if len(bank) <= MOST_NAMED else None,
            problem.rows,
            len(bank),
            traits.dtype,
            BlockFunction(bank, traits, product),
            memory=self._memory,
            threads=context.threads,
            disk=None if settings.disk is None else parse_size(settings.disk),
            check=context.check,
        )
