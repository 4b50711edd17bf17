"""What a sample of rows says about the kernels: widths, scales, faults and the precision needed."""

from dataclasses import dataclass, replace

import numpy as np

from oocmkl.kernels.bank import Bank
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.column_maps import ColumnMap, quantiles_of
from oocmkl.kernels.combined import Product, Separately, Sum, bilinear_form, diagonal_sum
from oocmkl.kernels.compute.batch import Batch, dense
from oocmkl.kernels.compute.evaluation_plan import EvaluationPlan, Traits
from oocmkl.kernels.compute.skipping import is_present
from oocmkl.kernels.compute.terms import each_exponent, each_kernel
from oocmkl.kernels.matrix import KernelMatrix, Workspace
from oocmkl.kernels.metrics import ABSOLUTE, DOT, EXTERNAL, SQUARED
from oocmkl.kernels.specs import label
from oocmkl.runtime.spans import spans

# Rows that fix widths and variances, and the fewer that are looked at as a dense matrix.
SAMPLE_ROWS, DENSE_ROWS = 512, 128

# Kernel values above this would overflow float32 once they are summed.
LARGEST_VALUE = 1e30

# Asymmetry, or a negative eigenvalue, above this share of the largest one is not rounding.
FLAW = 1e-4

# A variance below this many roundings of the kernel's diagonal cannot be told from zero.
NOISE_ROUNDINGS = 100


@dataclass(frozen=True)
class CalibrationRows:
    """The rows from which kernels are calibrated, and their weights."""

    space: Workspace
    traits: Traits
    rows: np.ndarray
    weights: np.ndarray  # sum to 1

    @property
    def few(self) -> np.ndarray:
        """The fewer rows that are examined as a dense matrix."""
        return self.rows[:: -(-len(self.rows) // DENSE_ROWS)]


def with_quantiles(catalogue: Catalogue, sample: CalibrationRows) -> Catalogue:
    """The catalogue with the quantiles that its kernels with `ranks` need."""
    bank, rows, maps = catalogue.bank, sample.space.rows, dict(catalogue.bank.maps)
    for family in catalogue.ranking_families():
        columns = bank.columns(family)
        some = dense(Batch(rows, sample.rows).columns(columns))
        low, high = some.min(axis=0), some.max(axis=0)
        height = max(1, sample.space.share // int(rows.row_bytes + 8 * len(columns)))
        for span in spans(rows.shape[0], height):
            sample.space.workers.check()
            block = dense(Batch(rows, np.arange(span.start, span.stop)).columns(columns))
            low, high = np.minimum(low, block.min(axis=0)), np.maximum(high, block.max(axis=0))
        maps[family] = ColumnMap(maps[family].scales, quantiles_of(some, sample.weights, low, high))
    return replace(catalogue, bank=replace(bank, maps=maps))


def with_widths(catalogue: Catalogue, sample: CalibrationRows) -> Bank:
    """The bank with its missing gammas set.

    The gammas are powers of two, so that the folds of a search tend to agree on them.
    """
    bank, lacking = catalogue.bank, catalogue.lacking_widths()
    if not len(lacking):
        return bank
    terms = each_exponent(bank).take(bank.kernel_start[lacking])
    terms = terms._replace(slot=np.arange(len(lacking)), weight=np.ones(len(lacking)))
    mean = bilinear_form(sample.rows, sample.weights, sample.rows, sample.weights)
    # Gammas near the final ones let the plan choose the method that training will use.
    factor, traits = np.ones(len(bank.metric)), sample.traits
    spread = 2 * bank.sum_over_features(traits.square - traits.mean**2)[lacking]
    factor[lacking] = 1 / np.where(spread > 0, spread, 1)
    plan = EvaluationPlan(replace(bank, parameter=bank.parameter * factor[bank.family]), traits)
    distance = Separately(plan, terms).measure(sample.space, mean)
    batch = Batch(sample.space.rows, sample.rows)
    for place in np.flatnonzero(np.isin(lacking, list(bank.flags))):  # Skipped pairs gave 0.
        distance[place] /= (
            sample.weights @ is_present(batch, bank.flags[lacking[place]])
        ) ** 2 or 1
    factor[lacking] = 2.0 ** -np.round(np.log2(np.where(distance > 0, distance, 1)))
    return replace(bank, parameter=bank.parameter * factor[bank.family])


def refuse_overflow(catalogue: Catalogue, reach: np.ndarray) -> None:
    """Refuse a polynomial that could overflow. `reach` is each column's largest absolute value."""
    bank = catalogue.bank
    base = np.maximum(bank.gain * bank.sum_over_features(reach**2) + bank.offset, 1)[bank.family]
    digits = np.log10(base) * bank.parameter * (bank.metric[bank.family] == DOT)
    if digits.max() > np.log10(LARGEST_VALUE):
        name = label(catalogue.spec_of(int(digits.argmax())))
        raise ValueError(
            f"Kernel {name!r} can reach 1e{digits.max():.0f}, which overflows. "
            'Scale the features (scale="auto"), or lower its gamma or degree.'
        )


def check_externals(catalogue: Catalogue, sample: CalibrationRows, product: bool) -> np.ndarray:
    """Refuse a user's kernel that is no kernel. Return a mask of those that are constant."""
    bank, constant = catalogue.bank, np.zeros(len(catalogue.bank), bool)
    if not bank.externals:
        return constant
    plan, terms = EvaluationPlan(bank, sample.traits), each_kernel(bank)
    for k in np.flatnonzero(bank.metric[bank.family] == EXTERNAL):
        one = terms.take(slice(k, k + 1))._replace(slot=np.zeros(1, np.int64))
        matrix = KernelMatrix(plan.evaluator(one), sample.space)
        K = matrix.block(sample.few, sample.few)[0].astype(float)
        if fault := _fault(K, product):
            raise ValueError(f"Kernel {catalogue.names()[k]!r} {fault}.")
        constant[k] = K.min() == K.max() and _is_constant(matrix, K[0, 0])
    return constant


def _fault(K: np.ndarray, product: bool) -> str | None:
    rounding = FLAW * np.abs(K).max()
    if np.abs(K - K.T).max() > rounding:
        return "is not symmetric. Use (K + K.T) / 2"
    if product and K.min() < -rounding:
        return "has negative entries, but in a product it must hold the distance D of exp(-D)"
    if product and (K.diagonal() + K.diagonal()[:, None] - 2 * K).max() > 4 * rounding:
        return "holds similarities, but in a product it must hold the distance D of exp(-D)"
    if not product and (spectrum := np.linalg.eigvalsh(K))[0] < -FLAW * np.abs(spectrum).max():
        return (
            f"is indefinite: a sample has the eigenvalue {spectrum[0]:.3g}. Clip its negative "
            "eigenvalues or add to its diagonal; if it holds distances, use exp(-gamma D)"
        )
    return None


def _is_constant(matrix: KernelMatrix, value: float) -> bool:
    """Whether the diagonal and one column equal `value` on all rows, which a sample may miss."""
    rows = np.arange(matrix.space.rows.shape[0])
    column = matrix.block(rows, rows[:1])
    return bool((column == value).all() and (matrix.diagonal(rows) == value).all())


def scales(
    kernel: Sum, sample: CalibrationRows, normalize: str, constant: np.ndarray
) -> np.ndarray:
    """What each base kernel is multiplied by to have a trace or a variance of 1."""
    space, rows, weights = sample.space, sample.rows, sample.weights
    if normalize == "trace":
        n = space.rows.shape[0]
        size = kernel.measure(space, diagonal_sum(np.arange(n), np.ones(n)))
    else:
        diagonal = kernel.measure(space, diagonal_sum(rows, weights))
        size = diagonal - kernel.measure(space, bilinear_form(rows, weights, rows, weights))
        noise = NOISE_ROUNDINGS * np.finfo(space.dtype).eps * diagonal
        # A kernel on rare features can look constant on the sample alone. If its features do vary
        # there, float32 has lost the variance: the huge scale then makes `rounding` ask for more.
        guess = diagonal / len(rows)
        if space.dtype == np.float32 and ((size <= noise) & ~constant).any():
            guess = np.where(_reads_varying_columns(kernel.bank, sample), noise, guess)
        size = np.where(size > noise, size, guess)
    return 1 / np.where((size > 0) & ~constant, size, 1)


def _reads_varying_columns(bank: Bank, sample: CalibrationRows) -> np.ndarray:
    rows = sample.space.rows
    first, varies = dense(rows.take(sample.rows[:1])), np.zeros(rows.shape[1], bool)
    for span in spans(len(sample.rows), max(1, sample.space.share // (8 * rows.shape[1]))):
        varies |= (dense(rows.take(sample.rows[span])) != first).any(axis=0)
    return (bank.sum_over_features(varies.astype(float)) > 0)[bank.family]


def blur(bank: Bank, traits: Traits) -> float:
    """The most that rounding typical features to float32 changes an exponential kernel."""
    sharpest = np.maximum.reduceat(bank.parameter, bank.kernel_start[:-1])
    length = np.sqrt(bank.sum_over_features(traits.square.astype(float)))
    for family, column_map in bank.maps.items():
        length[family] = column_map.sensitivity(traits.square[bank.columns(family)].astype(float))
    slope = np.select([bank.metric == SQUARED, bank.metric == ABSOLUTE], [sharpest**0.5, sharpest])
    return float(np.finfo(np.float32).eps) * float((slope * length).max())


def rounding(
    kernel: Sum | Product, sample: CalibrationRows, d: np.ndarray, n_rows: int, enough: float
) -> float:
    """The error that float32 leaves in a margin, for coefficients of size 1.

    A cheap upper bound is returned if it is below `enough`.
    """
    matrix = KernelMatrix(kernel.evaluator(d), sample.space)
    unit, diagonal = float(np.finfo(np.float32).eps), float(matrix.diagonal(sample.rows).max())
    if (bound := unit * diagonal * np.sqrt(n_rows)) <= enough:
        return float(bound)
    K = matrix.block(sample.few, sample.few)[0].astype(float)
    np.fill_diagonal(K, 0)
    return float(unit * np.sqrt(n_rows * np.mean(K**2) + diagonal**2))
