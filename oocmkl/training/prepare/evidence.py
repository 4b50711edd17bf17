"""normalize="evidence": the labels of a sample drop useless views and scale the other kernels.

The SVM's objective rewards a kernel for memorizing rows, so noise gets weight. A marginal
likelihood does not. A view is a set of columns, or one matrix or function of the user's. It stays
if it tells of the labels alone, or adds to what the others tell (docs/internals/mathematics.md).
"""

import numpy as np

from oocmkl.context import log
from oocmkl.kernels.amplitudes import Block, Fit, Process
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.combined import Sum
from oocmkl.kernels.compute.terms import Terms
from oocmkl.kernels.matrix import KernelMatrix
from oocmkl.kernels.metrics import EXTERNAL
from oocmkl.kernels.normalization import CalibrationRows
from oocmkl.runtime.spans import spans
from oocmkl.training.prepare.evidence_rows import (
    balanced_order,
    outputs_of,
    ranks_within,
    repeats_in,
    standardized,
)

# Larger banks keep their scales, as do fewer rows.
MOST_KERNELS, MOST_VIEWS, FEWEST_ROWS = 20_000, 512, 20

# Beyond this many kernels, neighbours in a view are summed, and share an amplitude. So many
# of them stand for the rest.
MOST_PARTS, MOST_SUMMED = 64, 12

# The rows that a trainer offers, and the most of them whose pairs are all looked at. That pass may
# take so many estimated seconds, and takes up to half of a large input's rows.
OFFERED_ROWS, POOL_ROWS, POOL_SECONDS = 1 << 15, 1 << 13, 0.5

# The Gaussian process: the rows of a block, the blocks, and the kernel values in all of them.
BLOCK_ROWS, MOST_BLOCKS, MOST_ENTRIES = 300, 3, 24 << 20
# A step's temporaries, in kernels.
SCRATCH_KERNELS = 8
FIRST_STEPS, LATER_STEPS = 20, 8
# Of the views with no evidence alone, so many enter the process, and so many are left out in turn.
MOST_DOUBTFUL, MOST_TRIED = 40, 12

# A view needs this many nats, plus the log of the views for each one that passes.
LEAST_NATS = 2.5
# Where views fail singly and pass together, each needs only this many, or an amplitude.
WEAK_NATS, NEGLIGIBLE = 0.25, 1e-3
# What fitting a useless view's amplitudes gains by chance.
CHANCE_NATS = 0.5
# Noisy targets on few rows shrink all factors, down to this share.
MOST_SHRINKAGE = 0.25

# The factor of the best view alone, if others make it redundant. New rows may lack those others.
REDUNDANT = 0.3
# A view that stays has no factor below this. One that fails has it too, if there are so many rows
# for each one that was looked at.
LEAST_FACTOR, ROWS_PER_SEEN = 0.003, 8


def views_of(bank: Bank, constant: np.ndarray) -> np.ndarray | None:
    """The view of each kernel that is not constant. None if there is nothing to compare."""
    if len(bank) > MOST_KERNELS:
        return None
    spans_read = list(zip(bank.start.tolist(), bank.stop.tolist(), strict=True))
    numbers: dict[bytes, int] = {}
    by_span = {
        span: numbers.setdefault(np.sort(bank.features[slice(*span)]).tobytes(), len(numbers))
        for span in dict.fromkeys(spans_read)
    }
    keys = np.array([by_span[span] for span in spans_read])[bank.family]
    keys = np.where(bank.metric[bank.family] == EXTERNAL, -1 - np.arange(len(bank)), keys)
    distinct, views = np.unique(keys[~constant], return_inverse=True)
    return views if 1 < len(distinct) <= MOST_VIEWS else None


def evidence_factors(
    kernel: Sum,
    constant: np.ndarray,
    views: np.ndarray,
    joint: np.ndarray,
    sample: CalibrationRows,
    labels: np.ndarray,
    n_rows: int,
    seed: int,
) -> np.ndarray:
    """What each kernel's scale is multiplied by. 0 drops the kernel.

    The `joint` kernels read all other views, so they stay only if they add to those.
    `labels` are the sample's: integer places among the classes, or float targets. The sample was
    drawn from `n_rows`. Where it cannot decide, all factors are 1.
    """
    factors, live = np.ones(len(constant)), np.flatnonzero(~constant)
    (part, view_of), random = _parts(views), np.random.default_rng(seed)
    matrix = KernelMatrix(kernel.plan.evaluator(_means(kernel, live, part)), sample.space)

    order = balanced_order(labels, sample.weights, random)
    affordable = min(np.sqrt(POOL_SECONDS / matrix.cost), POOL_ROWS, n_rows / 2)
    order = order[: max(int(affordable), MOST_BLOCKS * BLOCK_ROWS)]
    entries = min(MOST_ENTRIES, sample.space.memory // 8) // (len(view_of) + SCRATCH_KERNELS)
    side = min(BLOCK_ROWS, int(np.sqrt(entries)))
    if min(side, len(order)) < FEWEST_ROWS:
        return factors
    if not (outputs := outputs_of(labels[order], random)).any():
        return factors
    count = min(MOST_BLOCKS, -(-len(order) // side), entries // side**2)
    places = np.array_split(random.permutation(min(len(order), count * side)), count)
    try:
        judge = _Judge(matrix, sample.rows[order], outputs, places, view_of)
        shares, noise = judge.factors(n_rows, np.bincount(part, joint) > 0)
    except np.linalg.LinAlgError:  # The solver names an indefinite kernel, if it matters.
        return factors
    if not shares.any():
        log.warning("No view shows evidence of the labels, so the kernel weights say nothing.")
        return factors
    # The combined kernel is then about as large as that of the kept kernels with no factors.
    shares = shares[part]
    factors[live] = shares / np.mean(shares[shares > 0] ** 4) ** 0.25
    if labels.dtype.kind == "f":  # The hinge, by contrast, would lose a rare class.
        factors *= max(max(1 - noise, 0) ** 2, MOST_SHRINKAGE) ** (1 - judge.unseen(n_rows))
    return factors


def _parts(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each kernel's part, which has one amplitude; and each part's view."""
    sizes = np.bincount(views)
    counts = sizes if len(views) <= MOST_PARTS else np.clip(MOST_PARTS // len(sizes), 1, sizes)
    part = (np.cumsum(counts) - counts)[views] + ranks_within(views) * counts[views] // sizes[views]
    return part, np.repeat(np.arange(len(sizes)), counts)


def _means(kernel: Sum, live: np.ndarray, part: np.ndarray) -> Terms:
    """The mean of each part's scaled kernels, or of evenly spaced ones among many."""
    stride = -(-np.bincount(part) // MOST_SUMMED)
    chosen = ranks_within(part) % stride[part] == 0
    bank, some, slot = kernel.bank, live[chosen], part[chosen]
    weights = kernel.scales[some] / np.bincount(slot)[slot]
    return Terms.of(bank, bank.family[some], bank.parameter[some], slot, weights)


class _Judge:
    """Weighs the parts of a bank, which are the slots of `matrix`, on a pool of rows."""

    def __init__(
        self,
        matrix: KernelMatrix,
        rows: np.ndarray,
        outputs: np.ndarray,
        places: list[np.ndarray],
        view_of: np.ndarray,
    ) -> None:
        """Each of `places` is a block of the Gaussian process. They are the first of the pool."""
        self.matrix, self.rows, self.outputs, self.view_of = matrix, rows, outputs, view_of
        self.fitted_rows, self.side = rows[np.concatenate(places)], len(places[0])
        blocks = [Block(self._centred(rows[some]), outputs[some]) for some in places]
        self.process = Process(blocks, repeats_in(outputs), matrix.space.workers)
        self.off_diagonals = self.process.off_diagonals()

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        kernels = np.empty((len(self.view_of), len(rows), len(rows)), np.float32)
        panel, half = self.matrix.panel(rows), -(-len(rows) // 2)
        for span in spans(len(rows), half):
            block = panel.block(rows[span])
            np.subtract(block, block.mean(axis=2, keepdims=True), out=kernels[:, span])
            del block
        kernels -= kernels.mean(axis=1, keepdims=True)
        return kernels

    def unseen(self, n_rows: int) -> float:
        """From 0, where a block holds all of so many rows, towards 1."""
        return (1 - self.side / n_rows) ** 2

    def factors(self, n_rows: int, joint: np.ndarray) -> tuple[np.ndarray, float]:
        """For each part a factor up to 1, or all 0 if no view has evidence; and the noise."""
        process, view_of, n_pool = self.process, self.view_of, len(self.rows)
        alignments = self._alignments(self.rows, self.outputs)
        alignments[joint] = 0
        nats = self._nats(alignments, self.outputs, self.off_diagonals)
        # A part that is nearly diagonal cannot be told from the noise, and keeps its start.
        start = np.minimum(self.side * self.off_diagonals[0], 1) + 1e-4
        alone = self._by_view(nats)
        evidence, doubtful = alone.copy(), ~_passes(alone)
        start *= (~doubtful | _largest(alone * doubtful, MOST_DOUBTFUL))[view_of]
        fit = process.fitted(Fit(0.5 * start / start.sum(), 0.5), FIRST_STEPS)
        claims = doubtful * self._by_view(fit.amplitudes)
        for view in np.flatnonzero(_largest(claims, MOST_TRIED) & (claims > NEGLIGIBLE)):
            evidence[view] = max(alone[view], self._loss_without(fit, view_of == view))
        kept = _passes(evidence)

        if (count := int(np.sum(~kept & ~self._by_view(joint)))) > 1:
            failed = ~kept[view_of] & ~joint
            spread = process.merged(failed).off_diagonals()
            together = self._nats(alignments[failed].sum(), self.outputs, spread)[0]
            added = self._loss_without(fit, failed) - CHANCE_NATS * count
            if max(together, added) > LEAST_NATS:
                kept |= (alone > WEAK_NATS) | (self._by_view(fit.amplitudes * ~joint) > NEGLIGIBLE)
        if not kept.all():
            fit = process.fitted(process.without(fit, ~kept[view_of]), LATER_STEPS)
        if kept.any() and not kept.all() and n_pool >= 1.5 * len(self.fitted_rows):
            nats = np.maximum(nats, self._nats_in_residuals(fit))
            kept |= _passes(np.maximum(evidence, self._by_view(nats)))
        if not kept.any():
            return np.zeros(len(view_of)), 1.0

        factors = np.maximum(_root_share(fit.amplitudes), REDUNDANT * _root_share(nats))
        # The more rows a block leaves out, the less it says of narrow widths and of weak views.
        unseen, top = self.unseen(n_rows), self._by_view(factors)[view_of]
        factors = np.maximum(factors, unseen * top) / np.maximum(top, 1e-30) ** (unseen / 2)
        least = LEAST_FACTOR * (n_rows > ROWS_PER_SEEN * n_pool)
        return np.where(kept[view_of], np.maximum(factors, LEAST_FACTOR), least), fit.noise

    def _by_view(self, values: np.ndarray) -> np.ndarray:
        """The largest value among each view's parts."""
        return np.maximum.reduceat(values, np.flatnonzero(np.diff(self.view_of, prepend=-1)))

    def _loss_without(self, fit: Fit, dropped: np.ndarray) -> float:
        """The nats that some parts add to the others. A loss too small to count is not refined."""
        start = self.process.without(fit, dropped)
        loss = fit.nats - self.process.fitted(start, 1).nats
        if loss < LEAST_NATS:
            return loss
        return fit.nats - self.process.fitted(start, LATER_STEPS).nats

    def _alignments(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """For each part, y' K y without the centred diagonal, less its mean over shuffled rows."""
        matrix, n, total = self.matrix, len(rows), np.zeros(len(self.view_of))
        beta = np.vstack([outputs.T, np.full(n, 1 / n)])
        weights, grand = np.sum(outputs**2, axis=1) + 1 / (n - 1), np.zeros_like(total)
        for span in spans(n, max(1, matrix.space.share // (16 * len(total) * len(beta)))):
            products = matrix.apply(rows[span], rows, beta)
            total += np.tensordot(products[:, :-1], beta[:-1, span], 2)
            total -= (matrix.diagonal(rows[span]) - 2 * products[:, -1]) @ weights[span]
            grand += products[:, -1].sum(axis=1) / n
        return total - grand * weights.sum()

    def _nats(
        self, alignments: np.ndarray, outputs: np.ndarray, spread: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        """Log likelihood ratios, taking each alignment for a chi-squared of the kernel's rank."""
        (variance, rank), pairs = spread, len(outputs) * (len(outputs) - 1)
        # A pair of close rows may have escaped the blocks, and rounding is no evidence.
        squares = pairs * variance + 2 * max(pairs / self.process.n_pairs - 1, 0) + 1e-3
        excess = np.maximum(alignments, 0) / np.sqrt(squares * rank)
        return np.asarray(repeats_in(outputs) * rank * (excess - np.log1p(excess)) / 2)

    def _nats_in_residuals(self, fit: Fit) -> np.ndarray:
        """The evidence in what the process leaves unexplained of the pool's other rows."""
        rest = slice(len(self.fitted_rows), None)
        rows, residuals, matrix = self.rows[rest], self.outputs[rest].copy(), self.matrix
        beta = np.vstack([a - a.mean(axis=0) for a in fit.coefficients]).T / len(fit.coefficients)
        height = max(1, matrix.space.share // (16 * len(self.view_of) * len(beta)))
        for span in spans(len(rows), height):
            products = matrix.apply(rows[span], self.fitted_rows, np.ascontiguousarray(beta))
            residuals[span] -= np.tensordot(fit.amplitudes, products, 1).T
        residuals = standardized(residuals)
        return self._nats(self._alignments(rows, residuals), residuals, self.off_diagonals)


def _passes(nats: np.ndarray) -> np.ndarray:
    """A mask of the views with evidence, by Benjamini and Hochberg's rule."""
    ranked = np.sort(nats)[::-1]
    enough = ranked >= LEAST_NATS + np.log(len(nats) / np.arange(1, len(nats) + 1))
    return np.asarray(nats >= ranked[enough].min(initial=np.inf))


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` largest values."""
    return np.isin(np.arange(len(values)), np.argsort(-values, kind="stable")[:count])


def _root_share(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(values / (values.max() or 1)))
