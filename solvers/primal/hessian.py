"""One task's Hessian of the loss: estimated from a sample, and corrected by the steps taken."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oocmkl.runtime.workers import Workers
from oocmkl.solvers.primal.protocols import Design
from oocmkl.solvers.primal.triangular import PANEL, Cholesky, Symmetric
from oocmkl.solvers.primal.whitening import Whitening

# Rows of the sample that show how the loss's curvature is spread.
PROBE_ROWS = 4096

# Added to the diagonal, in roundings of it: enough to keep the estimate positive definite.
DAMPING = 16

# A factorization costs as much as a solve with it for each of so many unknowns.
UNKNOWNS_PER_SOLVE = 400


@dataclass(frozen=True)
class Resources:
    workers: Workers
    zeros: Callable[..., np.ndarray]  # for the large matrices, which may go to disk
    hessian_rows: int  # in an estimate
    rows_at_once: int  # of those


def curvatures(design: Design, task: int, coefficients: np.ndarray, count: int) -> np.ndarray:
    """Cost times curvature, on the sample's first rows. A trace of each cost keeps it above 0."""
    y, costs = design.sampled_targets(task, count)
    return costs * (design.loss.curvature(y, design.sampled_margins(coefficients, count)) + 1e-8)


def _draw(
    design: Design, task: int, coefficients: np.ndarray, wanted: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows with chances in proportion to their curvature, and weights that make a mean of them."""
    h = curvatures(design, task, coefficients, min(PROBE_ROWS, design.n_sampled))
    h /= h.mean()
    count = min(design.n_sampled, int(wanted * np.mean(h * h)))
    h = curvatures(design, task, coefficients, count)
    chance = np.minimum(1, h * (min(wanted, 4 * count) / h.sum()))
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0))
    return rows, h[rows] / (chance[rows] * count)


class Hessian:
    """In whitened coordinates, with the intercept last. Call `correct` before any product."""

    def __init__(
        self,
        design: Design,
        whitening: Whitening,
        task: int,
        coefficients: np.ndarray,
        resources: Resources,
    ) -> None:
        self.workers, size = resources.workers, whitening.size + 1
        self._sampled = Symmetric(size, design.dtype, resources.zeros)
        rows, weights = _draw(design, task, coefficients, resources.hessian_rows)
        self._unit = float(weights.sum())
        roots = np.sqrt(weights / self._unit).astype(design.dtype)
        for part in np.array_split(np.arange(len(rows)), -(-len(rows) // resources.rows_at_once)):
            features = np.ones((size, len(part)), design.dtype)
            design.sampled_block(rows[part], features[:-1])
            whitening.whiten(features)
            # Products of the tiniest values are subnormal, which is a hundred times slower.
            features[np.abs(features) < 1e-12] = 0
            features *= roots[part]
            self._sampled.add_products(features, self.workers)
            del features
        self._damping = DAMPING * np.finfo(design.dtype).eps * self._sampled.diagonal()
        self._diagonal = self._sampled.diagonal() + self._damping
        self._factor = Cholesky(size, design.dtype, resources.zeros)
        self._factored_at: tuple[float, np.ndarray] | None = None
        self._extra_solves = 0
        self._known: dict[bytes, np.ndarray] = {}

    def _sampled_times(self, x: np.ndarray) -> np.ndarray:
        return self._sampled.times(x, self.workers) + self._damping * x

    def correct(self, n_rows: int, steps: np.ndarray, changes: np.ndarray) -> None:
        """Become the Hessian of `n_rows` rows whose gradient made these changes in these steps.

        These are BFGS updates, as columns added and taken off.
        """
        pairs = [(s, y) for s, y in zip(steps, changes, strict=True) if s @ y > 0]
        self._known = self._products_with([s for s, _ in pairs])
        self._scale, self._pairs = self._unit * n_rows, pairs
        if pairs:  # A sample leads steps to where it has too little curvature.
            ratios = [s @ y / (self._scale * s @ self._known[s.tobytes()]) for s, y in pairs[-3:]]
            self._scale *= float(np.clip(np.exp(np.mean(np.log(ratios))), 0.1, 10))
        self._columns, self._signs = np.empty((0, len(self._diagonal))), np.empty(0)
        for s, y in pairs:
            before = self._scale * self._known[s.tobytes()] + self._corrections(s)
            if s @ before > 0:
                added = [y / np.sqrt(s @ y), before / np.sqrt(s @ before)]
                self._columns = np.vstack([self._columns, *added])
                self._signs = np.append(self._signs, [1, -1])
        last = np.zeros(len(self._diagonal))
        last[-1] = 1
        sampled = self._sampled.panels[-1][-1] + self._damping * last
        self.intercept_row = self._scale * sampled + self._corrections(last)

    def _products_with(self, steps: list[np.ndarray]) -> dict[bytes, np.ndarray]:
        known = {s.tobytes(): self._known.get(s.tobytes()) for s in steps}
        return {
            key: self._sampled_times(np.frombuffer(key)) if product is None else product
            for key, product in known.items()
        }

    def _corrections(self, x: np.ndarray) -> np.ndarray:
        return (self._signs * (self._columns @ x)) @ self._columns

    def times(self, x: np.ndarray) -> np.ndarray:
        return self._scale * self._sampled_times(x) + self._corrections(x)

    def _jacobi(self, d: np.ndarray) -> np.ndarray:
        """One over the root of the diagonal of H + 1 / d."""
        diagonal = self._scale * self._diagonal
        return np.sqrt(np.append(d / (1 + d * diagonal[:-1]), 1 / diagonal[-1]))

    def _refactor(self, d: np.ndarray) -> None:
        self._factored_at, self._extra_solves = None, 0
        scaling = (self._jacobi(d) * np.sqrt(self._scale)).astype(self._factor.dtype)
        scaling[scaling**2 * self._diagonal < 1e-12] = 0
        lift = 0.0

        def fill(rows: slice, panel: np.ndarray) -> None:
            np.multiply(self._sampled.panels[rows.start // PANEL], scaling[: rows.stop], out=panel)
            panel *= scaling[rows, None]
            np.fill_diagonal(panel[:, rows], 1 + lift)

        while self._factored_at is None:
            self._factor.each(fill, self.workers)
            try:
                self._factor.factor(self.workers)
                self._factored_at = self._scale, d
            except np.linalg.LinAlgError:
                if lift > 1:
                    raise
                lift = 10 * lift or 10 * DAMPING * float(np.finfo(scaling.dtype).eps)

    def precondition(self, r: np.ndarray, d: np.ndarray, again: bool) -> np.ndarray:
        """Roughly (H + 1 / d)^-1 r, where d has an entry for each centre.

        `again` says that the last answer was not good enough. A factor for other weights serves
        until such repeats have cost as much as a new one.
        """
        self._extra_solves += again
        if (
            (at := self._factored_at) is None
            or not 1 / 3 < at[0] / self._scale < 3
            or (self._extra_solves > len(d) / UNKNOWNS_PER_SOLVE and self._is_stale(d))
        ):
            self._refactor(d)
        live, inverse = np.append(d > 0, True), np.append(1 / np.where(d > 1e-100, d, 1e-100), 0)
        pairs = [(s * live, (y + inverse * s) * live) for s, y in self._pairs]
        pairs, shares = [(s, y) for s, y in pairs if s @ y > 0], []
        for s, y in reversed(pairs):
            shares.append(s @ r / (s @ y))
            r = r - shares[-1] * y
        jacobi = self._jacobi(d)
        x = jacobi * self._factor.solve(jacobi * r)
        for (s, y), share in zip(pairs, reversed(shares), strict=True):
            x += (share - y @ x / (s @ y)) * s
        return x

    def _is_stale(self, d: np.ndarray) -> bool:
        assert self._factored_at is not None
        before, now = self._factored_at[0] * self._factored_at[1], self._scale * d
        return bool((np.maximum(before, now) > 1.5 * np.minimum(before, now)).any())
