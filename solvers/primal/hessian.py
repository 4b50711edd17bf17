"""One task's Hessian of the loss: estimated from a sample, and corrected by the steps taken."""

import numpy as np

from oocmkl.solvers.primal.curvature import Curvature, HessianResources
from oocmkl.solvers.primal.protocols import Design
from oocmkl.solvers.primal.triangular import PANEL, Cholesky
from oocmkl.solvers.primal.whitening import Whitening

# Added to the diagonal, in roundings of it: enough to keep the estimate positive definite.
DAMPING = 16

# An old step is kept if this share of it is new, and its misfit is at most this share of that.
LEAST_NEW, MOST_MISFIT = 1e-4, 0.3

# The last steps set the estimate's scale, within these bounds.
RECENT, SCALE_BOUNDS = 3, (0.1, 1.5)

# A factorization costs as much as a solve with it for each of so many unknowns.
UNKNOWNS_PER_SOLVE = 250


def _conjugated(triples: np.ndarray) -> np.ndarray:
    """Mixtures of (step, change, anything linear in the step) that are conjugate and of unit size.

    The newest comes first and is only scaled. An old one that adds little, or whose change no
    longer fits the newer ones, is dropped.
    """
    conjugate = np.empty((0, *triples.shape[1:]))
    for triple in triples[::-1]:
        size, shares = triple[0] @ triple[1], conjugate[:, 1] @ triple[0]
        misfit = np.sum((shares - conjugate[:, 0] @ triple[1]) ** 2)
        rest = triple - np.tensordot(shares, conjugate, 1)
        if (left := rest[0] @ rest[1]) > max(LEAST_NEW * size, misfit / MOST_MISFIT, 0):
            conjugate = np.concatenate([conjugate, rest[None] / np.sqrt(left)])
    return conjugate


class Hessian:
    """The loss's Hessian in whitened coordinates, with the intercept last.

    Call `correct` before any product.
    """

    # Neighbouring rows leave out a feature whose curvature on them is this share of its penalty's.
    NEGLIGIBLE = 0.1

    def __init__(
        self,
        design: Design,
        whitening: Whitening,
        drawn: tuple[np.ndarray, np.ndarray],
        d: np.ndarray,
        resources: HessianResources,
    ) -> None:
        """`drawn` is rows of the sample, and their weights in the mean curvature of a row."""
        self.workers, size, (rows, weights) = resources.workers, whitening.size + 1, drawn
        self._unit = float(weights.sum())
        negligible = self.NEGLIGIBLE / np.maximum(d, d.max() / 10 or 1)
        self._sampled = Curvature(design, whitening, self._unit, negligible, resources)
        self.products_per_row = self._sampled.add(rows, weights)
        self._damping = np.zeros(size)
        self._known: dict[bytes, np.ndarray] = {}
        self._factored_at: tuple[float, np.ndarray] | None = None
        self._changed()
        self._factor = Cholesky(size, design.dtype, resources.zeros)
        self._scale = self._unit * design.n_rows
        self._ridge, self._penalized = 0.0, np.arange(size) < size - 1
        self._one_row = float(self._diagonal[:-1].sum()) / len(whitening.sizes) / len(rows)
        self._extra_solves = 0

    def _changed(self) -> None:
        """Forget what was derived from the sampled rows, which have changed.

        The damping never falls, since rows that were subtracted leave their rounding behind.
        """
        diagonal = np.abs(self._sampled.diagonal())
        rounding = DAMPING * np.finfo(self._sampled.dtype).eps * diagonal
        self._damping, self._known = np.maximum(self._damping, rounding), {}
        self._diagonal, self._factored_at = diagonal + self._damping, None

    def _sampled_times(self, x: np.ndarray) -> np.ndarray:
        return self._sampled.times(x.T, self.workers).T + self._damping * x

    def correct(self, n_rows: int, steps: np.ndarray, changes: np.ndarray, damping: float) -> None:
        """Become the Hessian of `n_rows` rows whose gradient made these changes in these steps.

        It then agrees with all of them at once, so that on a quadratic loss the passes do what
        conjugate gradients would. The correction is vectors added and taken off, as in BFGS.
        Every other direction gets the curvature of `damping` sampled rows, since the sample may
        have missed those that lie along it.
        """
        size = len(self._diagonal)
        known = {s.tobytes(): self._known.get(s.tobytes()) for s in steps}
        self._known = {
            key: self._sampled_times(np.frombuffer(key)) if product is None else product
            for key, product in known.items()
        }
        products = np.array([self._known[s.tobytes()] for s in steps])
        triples = np.hstack([steps, changes, products]).reshape(-1, 3, size)
        self._steps, self._changes, products = _conjugated(triples).swapaxes(0, 1)
        self._scale = self._unit * n_rows
        self._ridge = damping * self._unit * n_rows * self._one_row
        if len(self._steps):
            seen = self._scale * np.sum(self._steps * products, axis=1)[:RECENT]
            typical = np.exp(np.log(np.maximum(seen, 1e-100)).mean())
            self._scale *= float(np.clip(1 / typical, *SCALE_BOUNDS))
        products = self._scale * products + self._ridge * self._steps * self._penalized
        spectrum, basis = np.linalg.eigh(self._steps @ products.T)
        kept = spectrum > 1e-9 * spectrum.max(initial=0)
        self._removed = (basis[:, kept] / np.sqrt(spectrum[kept])).T @ products
        last = np.zeros(size)
        last[-1] = 1
        sampled = self._sampled.panels[-1][-1] + self._damping * last
        self.intercept_row = self._scale * sampled + self._corrections(last)

    def _corrections(self, x: np.ndarray) -> np.ndarray:
        return x @ self._changes.T @ self._changes - x @ self._removed.T @ self._removed

    def times(self, x: np.ndarray) -> np.ndarray:
        """The Hessian times a vector, or times each row of a matrix."""
        return (
            self._scale * self._sampled_times(x)
            + self._ridge * self._penalized * x
            + self._corrections(x)
        )

    def is_penalized(self, d: np.ndarray) -> np.ndarray:
        """For each centre, whether 1 / d outweighs the loss's curvature."""
        return d * self._scale * self._diagonal[:-1] < 1

    def _jacobi(self, d: np.ndarray) -> np.ndarray:
        """One over the root of the diagonal of H + 1 / d."""
        diagonal = self._scale * self._diagonal + self._ridge * self._penalized
        return np.sqrt(np.append(d / (1 + d * diagonal[:-1]), 1 / diagonal[-1]))

    def _factored(self, d: np.ndarray, lift: float) -> bool:
        """Factor H + 1 / d with this share added to its diagonal, if that is positive definite."""
        self._factored_at, self._extra_solves = None, 0
        scaling = (self._jacobi(d) * np.sqrt(self._scale)).astype(self._factor.dtype)
        scaling[scaling**2 * self._diagonal < 1e-12] = 0

        def fill(rows: slice, panel: np.ndarray) -> None:
            np.multiply(self._sampled.panels[rows.start // PANEL], scaling[: rows.stop], out=panel)
            panel *= scaling[rows, None]
            np.fill_diagonal(panel[:, rows], 1 + lift)

        self._factor.each(fill, self.workers)
        try:
            self._factor.factor(self.workers)
        except np.linalg.LinAlgError:
            if lift > 1:
                raise
            return False
        self._factored_at = self._scale, d / (1 + self._ridge * d)
        return True

    def _refactor(self, d: np.ndarray) -> None:
        lift = 0.0
        while not self._factored(d, lift):
            lift = 10 * lift or 10 * DAMPING * float(np.finfo(self._factor.dtype).eps)

    def precondition(self, r: np.ndarray, d: np.ndarray, repeats: int) -> np.ndarray:
        """Roughly (H + 1 / d)^-1 r, where d has an entry for each centre.

        `repeats` counts solves that an exact factor would have spared. One for other weights serves
        until those have cost as much as a new one.
        """
        self._extra_solves += repeats
        if (
            (at := self._factored_at) is None
            or not 1 / 3 < at[0] / self._scale < 3
            or (self._extra_solves > len(d) / UNKNOWNS_PER_SOLVE and self._is_stale(d))
        ):
            self._refactor(d)
        live, inverse = np.append(d > 0, True), np.append(1 / np.where(d > 1e-100, d, 1e-100), 0)
        steps, changes = self._steps * live, (self._changes + inverse * self._steps) * live
        overlaps = steps @ changes.T
        spectrum, basis = np.linalg.eigh((overlaps + overlaps.T) / 2)
        kept = spectrum > 1e-9 * spectrum.max(initial=0)
        mixture = (basis[:, kept] / np.sqrt(spectrum[kept])).T
        # Along the steps the inverse is known, and the factor serves for the rest.
        shares, jacobi = r @ steps.T @ mixture.T @ mixture, self._jacobi(d)
        x = jacobi * self._factor.solve((jacobi * (r - shares @ changes)).T).T
        return x + (shares - x @ changes.T @ mixture.T @ mixture) @ steps

    def probes(self, d: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Rows of white noise, turned into rows whose covariance is about (H + 1 / d)^-1."""
        if self._factored_at is None:
            self._refactor(d)
        columns = np.array(noise.T, self._factor.dtype, order="C")
        self._factor.backward(columns)
        return columns.T * self._jacobi(d)

    def _is_stale(self, d: np.ndarray) -> bool:
        assert self._factored_at is not None
        before, now = (
            self._factored_at[0] * self._factored_at[1],
            self._scale * d / (1 + self._ridge * d),
        )
        return bool((np.maximum(before, now) > 1.5 * np.minimum(before, now)).any())
