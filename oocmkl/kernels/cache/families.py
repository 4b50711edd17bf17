"""A cache of the distances of a sum's expensive families, which serves any weights and widths."""

import numpy as np

from oocmkl.kernels.bank import Bank
from oocmkl.kernels.cache.columns import Columns
from oocmkl.kernels.cache.matrix import CachedMatrix, CachedPart
from oocmkl.kernels.compute.evaluation_plan import EvaluationPlan
from oocmkl.kernels.compute.evaluator import Evaluator
from oocmkl.kernels.compute.profiles import make_profiles
from oocmkl.kernels.compute.terms import Terms
from oocmkl.kernels.external import FromFunction
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.kernels.metrics import EXTERNAL

# Columns are cached when an entry costs this many seconds: several times reading it back.
LEAST_CACHED_COST = 6e-9


def expensive_families(plan: EvaluationPlan) -> np.ndarray:
    """Those worth caching. One that skips rows is left out, since 0 is the value at no distance."""
    cost = plan.cost.copy()
    for family, source in plan.bank.externals.items():
        cost[family] = source.cost * isinstance(source, FromFunction)
    cost[list(plan.bank.flags)] = 0
    return np.flatnonzero(cost >= LEAST_CACHED_COST)


def _distances(bank: Bank, families: np.ndarray) -> Terms:
    """A slot for each family: its distance or inner product, or a user's function itself."""
    built_in, count = bank.metric[families] != EXTERNAL, len(families)
    return Terms(families, 1.0 * built_in, built_in, np.arange(count), np.ones(count))


class FamilyCache:
    def __init__(self, plan: EvaluationPlan, space: Workspace, memory: int, n_tasks: int) -> None:
        self.plan, self.space, self.n_tasks = plan, space, n_tasks
        self.families = expensive_families(plan)
        distances = plan.evaluator(_distances(plan.bank, self.families))
        self.held = Columns(KernelMatrix(distances, space), memory)

    def matrix(self, terms: Terms) -> CachedMatrix:
        plain = self.plan.evaluator(terms)
        cheap = self.plan.evaluator(terms.take(~np.isin(terms.family, self.families)))
        parts = cheap.parts + [
            self._part(slot, terms.take(terms.family == family))
            for slot, family in enumerate(self.families.tolist())
            if family in terms.family
        ]
        copies_rows = cheap.copies_rows and bool(cheap.parts)
        reading = Evaluator(parts, terms.n_slots, copies_rows, len(terms.slot))
        return CachedMatrix(KernelMatrix(plain, self.space), reading, self.held, self.n_tasks)

    def _part(self, slot: int, terms: Terms) -> CachedPart:
        if self.plan.bank.metric[terms.family[0]] == EXTERNAL:
            terms = terms._replace(parameter=np.ones(1), is_power=np.ones(1, bool))
        arrays = terms.parameter, terms.is_power, terms.slot, terms.weight
        profiles = make_profiles(np.array([0, len(terms.slot)]), *arrays, self.space.dtype)
        return CachedPart(self.held, slot, profiles)
