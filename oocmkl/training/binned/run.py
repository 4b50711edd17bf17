"""SPG and coordinate ascent on a fixed set of binned kernels, as a `Run`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.binned.index import BinIndex
from oocmkl.runtime.spans import spans
from oocmkl.solvers.binned.solver import ASCENT, NOTHING, BinnedProblem, BinnedSolver, BinnedState
from oocmkl.solvers.norms import norm
from oocmkl.solvers.spg.loop import Spg
from oocmkl.solvers.spg.state import Stage, WeightState
from oocmkl.storage.spill import Spill
from oocmkl.training.binned.plan import BinnedPlan
from oocmkl.training.binned.rows import BinWindows, ShuffledRows
from oocmkl.training.binned.targets import BinnedTargets
from oocmkl.training.job.codec import Arrays, Codec
from oocmkl.training.job.run import Run, Status
from oocmkl.training.job.saved_weights import of_weights, weights_in
from oocmkl.training.settings import Settings

STATE = Codec.plain(
    *("slopes", "sums", "waiting", "audited", "running", "measured", "earlier_gap", "drift"),
    *("audit_sums", "passes", "done"),
)
# A search's scales are settled once the gap is below this, or after so many passes.
SETTLING_GAP, MOST_SETTLING_PASSES = 0.01, 30
# No kernel starts with less than this share of the largest weight.
LEAST_WEIGHT = 1e-3


@dataclass(frozen=True)
class BinnedStatus(Status):
    """A sweep is a pass, and the support vectors are the bins."""

    held_out: str = ""  # the search's last score, with its name
    searching: bool = False

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"held_out": self.held_out or None, "searching": self.searching}

    def __str__(self) -> str:
        score = f", held-out {self.held_out}" if self.held_out else ""
        if self.searching:
            return f"searching, {self.kernels} kernels{score}"
        return (
            f"{self.kernels} kernels with {self.support_vectors:,} bins, "
            f"pass {self.sweep + 1} at {self.swept:.0%}{score}"
        )


class BinnedRun(Run):
    """With `settling`, the scales are first adjusted so that the search's kernel is near the
    optimum.

    The search fixes only each product d s. The first passes solve at those products, and show how
    much each kernel is used. Each d is then set to the weight that 2-norm MKL gives a kernel so
    used, and s to the rest. From there on the scales are fixed, and SPG moves the weights.
    """

    layout = "solve"

    def __init__(
        self,
        rows: ShuffledRows,
        index: BinIndex,
        scales: np.ndarray,
        d: np.ndarray,
        targets: BinnedTargets,
        plan: BinnedPlan,
        settings: Settings,
        context: Context,
    ) -> None:
        self.rows, self.index, self.scales, self.targets = rows, index, scales, targets
        self.settings, self.context, self.settling, self.held_out = settings, context, False, ""
        n_tasks = targets.n_tasks
        self.group_of = np.zeros(n_tasks, int) if settings.shared_weights else np.arange(n_tasks)
        allowed = np.ones(len(scales), bool)
        self.weights = [WeightState(d.copy(), allowed) for _ in range(self.group_of.max() + 1)]
        zeros = Spill(plan.slopes_memory, lambda: context.folder("spill")).zeros
        self.state = BinnedState.at_zero(
            len(rows), int(index.slot_starts[-1]), n_tasks, len(self.weights), zeros
        )
        for group, w in enumerate(self.weights):
            if targets.trivial[self.group_of == group].all():  # Its intercept has no loss.
                w.stage, w.objective, w.scale = Stage.CONVERGED, 0.0, 1.0
                w.inner_gap = w.weights_gap = 0.0
                self.state.waiting[group] = NOTHING

    @cached_property
    def solver(self) -> BinnedSolver:
        targets, context, cost = self.targets, self.context, self.settings.C or 1
        problem = BinnedProblem(
            targets.loss,
            self.scales,
            targets.intercepts,
            self.group_of,
            targets.unit,
            cost * targets.mean_weight,
        )
        windows = BinWindows(self.rows, self.index, targets, cost, context.threads)
        d = [w.d for w in self.weights]
        return BinnedSolver(problem, windows, self.state, d, context.workers)

    @cached_property
    def _spg(self) -> Spg:
        settings = self.settings
        fixed = settings.constrained and len(self.scales) == 1
        return Spg(
            self.solver,
            settings.penalty,
            self.weights,
            float(settings.tol),
            settings.spg_method,
            settings.max_kernels,
            fixed,
        )

    def _rebuild(self) -> None:
        """The solver and SPG are made again, from changed weights, scales or settings."""
        vars(self).pop("solver", None)
        vars(self).pop("_spg", None)

    def rescale(self, scales: np.ndarray) -> None:
        self.scales = scales
        self._rebuild()

    def resume(self, layout: Any, arrays: Arrays) -> None:
        if layout != self.layout:  # A search has ended since, and this run is its result.
            return
        STATE.restore(self.state, arrays, "binned.")
        self.weights, self.scales = weights_in(arrays), np.array(arrays["bins.scales"])
        self.settling, self.held_out = bool(arrays["binned.settling"]), _text(arrays["held_out"])
        for w in self.weights:
            w.reopen(self.settings.tol)
        self._rebuild()

    def move_to(self, point: Settings) -> None:
        """Go on from this solution, with another C or p."""
        self.state.sums *= (point.C or 1) / (self.settings.C or 1)
        self.settings, self.state.done, self.state.passes = point, 0, 0
        self.state.running[...] = self.state.measured[...] = 0
        for group, w in enumerate(self.weights):
            if not self.targets.trivial[self.group_of == group].all():
                d = feasible(w.d if w.d.any() else np.ones(len(w.d)), point)
                self.weights[group] = WeightState(d, np.ones(len(d), bool))
                self.state.waiting[group], self.state.audited[group] = ASCENT, False
        self._rebuild()

    @property
    def finished(self) -> bool:
        return all(w.finished for w in self.weights)

    @property
    def sweeps(self) -> int:
        return self.state.passes

    def step(self) -> None:
        if self.finished:  # from the start, if no task has rows on both sides
            return
        if not self.settling:
            self._spg.step()
        elif (self.state.waiting == ASCENT).any():
            self.solver.step()
        else:
            self._settle()

    def ascend(self, passes: int) -> None:
        """Passes at the present weights, with no proof."""
        for _ in range(passes):
            self.state.waiting[:] = [NOTHING if w.finished else ASCENT for w in self.weights]
            while (self.state.waiting == ASCENT).any():
                self.solver.step()

    def _settle(self) -> None:
        live = [group for group, w in enumerate(self.weights) if not w.finished]
        lower, gap = np.sum([self.solver.bounds(group)[:2] for group in live], axis=0)
        if gap > SETTLING_GAP * (lower + gap) and self.state.passes < MOST_SETTLING_PASSES:
            self.state.waiting[live] = ASCENT
            return
        products = self.weights[0].d * self.scales
        d = np.sqrt(products * self.solver.halved_squares().sum(axis=1))
        d = np.maximum(d, LEAST_WEIGHT * d.max()) if d.any() else np.ones(len(d))
        d /= norm(d, self.settings.p if self.settings.constrained else 2)
        self.scales, self.settling = products / d, False
        for w in self.weights:
            w.d = d.copy()
        self._rebuild()

    def halt(self) -> None:
        """Nothing runs between two steps."""

    def arrays(self) -> dict[str, np.ndarray]:
        targets = self.targets
        return (
            STATE.pack(self.state, "binned.")
            | of_weights(self.weights)
            | {
                "bins.scales": self.scales,
                "binned.settling": np.asarray(self.settling),
                "binned.unit": np.asarray(targets.unit),
                "intercept": targets.intercepts + targets.offset,
                "held_out": np.frombuffer(self.held_out.encode(), np.uint8),
            }
        )

    def status(self) -> BinnedStatus:
        weights, state = self.weights, self.state
        return BinnedStatus(
            rows=len(self.rows),
            kernels=len(self.scales),
            gap=float(np.max([w.proved_gap for w in weights])),
            objective=float(sum(w.objective for w in weights)),
            support_vectors=state.sums.shape[1] - 1,
            solves=sum(w.solves for w in weights),
            sweep=state.passes,
            swept=state.done / self.rows.shuffle.n_windows,
            held_out=self.held_out,
        )


def feasible(d: np.ndarray, settings: Settings) -> np.ndarray:
    return d / norm(d, settings.p) if settings.constrained else settings.penalty.project(d, 1e-30)


def _text(array: np.ndarray) -> str:
    return array.tobytes().decode()


def coefficients_of(
    sums: np.ndarray, starts: np.ndarray, factors: np.ndarray, n_tasks: int, unit: float = 1.0
) -> np.ndarray:
    """The model's (slots, tasks), from the solver's tables and each kernel's d times its scale."""
    coefficients, width = np.zeros((sums.shape[1], n_tasks), np.float32), sums.shape[2]
    factors = np.broadcast_to(factors.astype(np.float32), (len(factors), n_tasks))
    for (start, stop), of_kernel in zip(pairwise(starts), factors, strict=True):
        for table, tasks in zip(sums, spans(n_tasks, width), strict=True):
            part = table[start:stop, : tasks.stop - tasks.start]
            np.multiply(part, of_kernel[tasks], out=coefficients[start:stop, tasks])
    coefficients *= unit
    coefficients.flags.writeable = False
    return coefficients
