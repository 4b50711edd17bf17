"""Serving a bank's kernels from the Zarr store."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.external import FromFunction, FromMatrix, FromStore
from oocmkl.kernels.layout import Layout, Traits
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.kernels.terms import each_exponent, each_kernel
from oocmkl.solvers.workers import Workers
from oocmkl.storage.blocks import BlockStore, stored_share
from oocmkl.storage.budget import parse_size
from oocmkl.storage.cluster import active_client
from oocmkl.storage.rows import MemoryRows
from oocmkl.training.problem import Problem
from oocmkl.training.settings import Settings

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
    def _evaluator(self) -> Any:
        terms = each_exponent(self.bank) if self.product else each_kernel(self.bank)
        return Layout(self.bank, self.traits).evaluator(terms)

    def __call__(self, A: Any, B: Any) -> np.ndarray:
        rows, columns = MemoryRows(B), MemoryRows(A)
        # The store's tiles are sized to its budget, so each is taken in one batch.
        matrix = KernelMatrix(self._evaluator, Workspace(rows, columns, Workers(), 1 << 40))
        return matrix.block(np.arange(B.shape[0]), np.arange(A.shape[0]))


def fingerprint(source: Any) -> str:
    """What identifies a user's matrix or kernel: for a class, its state and its code."""
    if isinstance(source, FromMatrix):
        return source.matrix.fingerprint()
    assert isinstance(source, FromFunction)
    return fingerprint_object(source.kernel)


def fingerprint_object(instance: Any) -> str:
    import joblib

    methods = [
        v
        for kind in type(instance).__mro__[:-2]
        for v in vars(kind).values()
        if hasattr(v, "__code__")
    ]
    codes = [method.__code__ for method in methods]
    constants = [[c for c in code.co_consts if isinstance(c, int | float)] for code in codes]
    facts = (
        type(instance).__qualname__,
        vars(instance),
        [code.co_code for code in codes],
        constants,
    )
    try:
        return str(joblib.hash(facts))
    except Exception as error:
        raise ValueError(
            f"A workdir or a store must recognize {type(instance).__name__} again, so its "
            f"attributes must be picklable: {error}"
        ) from error


def store_key(problem: Problem) -> str:
    description = problem.description
    bank, digest = description.catalogue.bank, hashlib.sha256()
    for values in bank.arrays().values():
        digest.update(len(values).to_bytes(8) + values.tobytes())
    externals = [fingerprint(source) for source in bank.externals.values()]
    digest.update(
        repr(
            (description.combine, description.cosine, externals, problem.traits.dtype.name)
        ).encode()
    )
    return digest.hexdigest()[:32]


def is_stored(problem: Problem, settings: Settings) -> bool:
    """Whether most of these kernels are in `store_dir` already."""
    if settings.store_dir is None or settings.store != "auto":
        return False
    return stored_share(settings.store_dir, store_key(problem), problem.rows) > 0.5


def stored_kernel(
    problem: Problem, memory: int, settings: Settings, context: Context
) -> Sum | Product:
    """The problem's kernel, read from a store that stays open until the call ends."""
    description, traits = problem.description, problem.traits
    bank, product = description.catalogue.bank, description.combine == "product"
    store = BlockStore.open(
        settings.store_dir or context.folder("kernels"),
        store_key(problem),
        description.catalogue.names() if len(bank) <= MOST_NAMED else None,
        problem.rows,
        len(bank),
        traits.dtype,
        BlockFunction(bank, traits, product),
        memory=memory,
        threads=context.threads,
        disk=None if settings.disk is None else parse_size(settings.disk),
        check=context.check,
    )
    context.stack.enter_context(store)
    if active_client() is not None:  # Otherwise it fills as it is read.
        store.fill()
    served = Bank.served_by(FromStore(store), len(bank))
    return Product(served, traits) if product else Sum(served, traits, description.scales)
