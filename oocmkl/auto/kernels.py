"""kernels="auto": three kernels, each with a learned scale for every column
(docs/guides/methods.md).
"""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from oocmkl.auto.likelihood import PAIR_BYTES, Component, Posterior, learn_rates
from oocmkl.auto.narrow import time_gammas
from oocmkl.auto.sample import MOST_BLOCKS, Recipe, draw_sample
from oocmkl.context import Context
from oocmkl.data import Schema, open_training
from oocmkl.data.cells import Kind
from oocmkl.data.read_context import ReadContext
from oocmkl.kernels import RBF, Laplacian
from oocmkl.model.scaling import Statistics
from oocmkl.runtime.budget import require_memory
from oocmkl.storage.archive import DamagedFile, read_archive, write_archive
from oocmkl.storage.arrays.sources import Source
from oocmkl.storage.spill import Spill
from oocmkl.training.exact.targets import Targets
from oocmkl.training.job.fingerprints import digest
from oocmkl.training.prepare import budget
from oocmkl.training.prepare.budget import row_bytes_of
from oocmkl.training.prepare.catalogue import LEAST_SCALE, default_kernels, kernel_on_value
from oocmkl.training.prepare.label_checks import several_targets_error
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.survey import Inputs, Survey
from oocmkl.training.settings import Settings

KIND, VERSION = "chosen kernels", 1

COMPONENTS = {
    # Trends and smooth interactions. It alone goes on beyond the range of the training rows.
    "smooth": Component(power=2, ranks=False, sharpness=0.5, freedom=1.0),
    # Steps and corners in several columns at once, as deep trees make them.
    "rough": Component(power=1, ranks=True, sharpness=1.0, freedom=1.0),
    # So broad that it is nearly a sum of one function for each column, as boosted stumps are.
    "additive": Component(power=1, ranks=True, sharpness=0.1, freedom=0.0),
}


# epsilon, as a share of the leave-one-out error. More gives fewer support vectors.
EPSILON_SHARE = 0.4

# C, as a multiple of the signal's variance over the leave-one-out error: for regression, in the
# targets' units, and for classes. The bounds are for outputs of variance 1.
COST_OF_ERRORS, COST_OF_CLASSES, COST_RANGE = 0.5, 1.0, (0.03, 30.0)

# An equality kernel with a smaller share of the outputs' variance is left out.
LEAST_VARIANCE = 0.005

# Dates are taken to explain at most this share of what the other columns leave.
MOST_BY_TIME = 0.9

# With more rows, the fit takes so long that kernels=None may learn from the blocks of "auto".
MOST_QUICK_ROWS = 10_000


@dataclass(frozen=True)
class KernelChoice:
    """What was learned from the sample, as plain lists that a workdir keeps."""

    columns: list[int]  # encoded; none if there was nothing to learn
    rates: list[list[float]]  # by component and column, on standardized values or on ranks
    factors: list[float]  # by column: what standardized it
    residual: float  # in the targets' units
    whole: bool  # whether the columns are all that vary
    # For each narrow kernel: its input column, its gamma, and whether it is one of time.
    narrow: list[tuple[int, float, bool]] = field(default_factory=list)
    narrow_factors: list[float] = field(default_factory=list)
    cost: float | None = None  # for rows of weight 1


def with_chosen_kernels(
    survey: Survey, settings: Settings, context: Context, n_blocks: int = MOST_BLOCKS
) -> Settings:
    """The settings with a list of kernels in place of "auto", and with what else the data decides.

    It learns from up to `n_blocks` blocks of rows. Rows of weight zero play no part.
    """
    survey.data.report_encoding()
    if settings.combine != "sum":
        raise ValueError('kernels="auto" chooses a sum of kernels. Leave combine out.')
    if not isinstance(settings.init, str):
        raise ValueError('With kernels="auto" the number of weights is not known. Leave init out.')
    if survey.labels.has_several_targets:
        raise several_targets_error('kernels="auto"')
    quick = settings.kernels is None and survey.labels.n_weighted <= MOST_QUICK_ROWS
    choice = _remembered(
        survey, settings, context, Recipe(n_blocks, quick, settings.weighs_evidence)
    )
    schema, standardized = survey.data.schema, settings.scale is not None
    kernels = _kernels(choice, schema, standardized) if choice.columns else []
    kernels += _narrow_kernels(choice, schema, standardized)
    if not choice.whole:
        has_time = any(is_time for *_, is_time in choice.narrow)
        bank = default_kernels(schema, "sum")
        kernels += _timeless_bank(schema) if has_time else bank
    settings = replace(settings, kernels=kernels)
    if settings.loss_name == "epsilon_insensitive" and settings.epsilon is None and choice.columns:
        settings = replace(settings, epsilon=_rounded(EPSILON_SHARE * choice.residual))
    if choice.cost is not None and chooses_cost(settings):
        labels = survey.labels
        weight = labels.totals.sum() / labels.n_weighted * _heavy_class_weight(labels)
        settings = replace(settings, C=_rounded(choice.cost / weight))
    return settings


def _heavy_class_weight(labels: Labels) -> float:
    """What C is divided by, or a rare class's rows would cost so much that they are memorized.

    It is the upper median, so that one tiny class among many does not flatten the model.
    """
    weights = np.sort(labels.class_weights[labels.class_weights > 0])
    return float(weights[len(weights) // 2])


def chooses_cost(settings: Settings) -> bool:
    """The rule for C holds for the exact solver's losses, and weights of norm 1."""
    return settings.open_cost and settings.constrained and not settings.on_centers


def on_centers(inputs: Inputs, settings: Settings, context: Context) -> tuple[Inputs, Settings]:
    """The problem on centres, where a date also gives the parts of the calendar."""
    dated = open_training(
        inputs.data, labelled=False, calendar=True, context=ReadContext.of(context)
    )
    kernels = None if settings.kernels is None else "auto"
    return inputs.with_data(dated), replace(settings, kernels=kernels, n_centers="auto")


def _remembered(
    survey: Survey, settings: Settings, context: Context, recipe: Recipe
) -> KernelChoice:
    """The workdir's choice, or a new one. A job keeps its kernels on any machine and budget."""
    inputs, memory = survey.inputs, _free_memory(survey.source, context.memory)
    stats = survey.statistics(memory // 2, robust=settings.prepares_columns)
    targets = Targets.of(survey, Spill(memory // 16, lambda: context.folder("spill")).zeros)
    choose = partial(_choose, inputs, targets, stats, settings.draw_seed(), memory, recipe, context)
    if context.workdir is None:
        return choose()
    seed = settings.to_json()["random_state"]
    name = digest(
        survey.ordered_digest(memory // 2),
        targets.values,
        targets.weights,
        settings.regression,
        seed,
        *([] if inputs.groups is None else [inputs.groups]),
    )
    path = context.folder("chosen-kernels") / name
    with suppress(FileNotFoundError, DamagedFile):
        return KernelChoice(**read_archive(path, KIND, VERSION).header)
    choice = choose()
    write_archive(path, KIND, VERSION, asdict(choice), {})
    return choice


def held_and_least(source: Source) -> tuple[int, int]:
    held = budget.FIXED + budget.PER_FEATURE * source.shape[1]
    return held, held + max(budget.LEAST_FREE, budget.LEAST_ROWS * row_bytes_of(source))


def _free_memory(source: Source, memory: int) -> int:
    held, least = held_and_least(source)
    require_memory(memory, least, f"choosing kernels for {source.shape[1]:,} features")
    return budget.Budget(memory, held, least).free


def _choose(
    inputs: Inputs,
    targets: Targets,
    stats: Statistics,
    seed: int,
    memory: int,
    recipe: Recipe,
    context: Context,
) -> KernelChoice:
    if (sample := draw_sample(inputs, targets, stats, seed, memory, recipe)) is None:
        return KernelChoice([], [], [], 0.0, whole=False)
    side_by_side = sum(PAIR_BYTES * len(block.outputs) ** 2 for block in sample.blocks)
    workers = context.workers if side_by_side <= memory // 2 else context.workers.alone()
    posterior = Posterior(list(COMPONENTS.values()), sample.blocks, sample.groups, workers)
    learned = learn_rates(posterior)
    variances, by_group = np.split(learned.narrow, [len(sample.equalities)])
    narrow = [
        (kernel.input, float(kernel.gamma), False)
        for kernel, variance in zip(sample.equalities, variances, strict=True)
        if variance > LEAST_VARIANCE
    ]
    # The rates know nothing of the dates, so they suit later rows. Dates explain what is left.
    by_time, n_rows = 0.0, int(np.count_nonzero(targets.weights))
    for j, dates in sample.dates.items():
        gammas, shared = time_gammas(dates, sample.blocks, learned.errors, n_rows)
        narrow += [(j, gamma, True) for gamma in gammas]
        by_time = min(max(by_time, shared), MOST_BY_TIME * learned.residual**2)
    # A new group's own effect is noise too, which the rows of one group do not average out.
    noise = learned.residual**2 - by_time + by_group.sum()
    signal = learned.signal + variances.sum() + by_time
    repeats = 1 + (sample.group_size - 1) * by_group.sum() / noise
    cost = np.clip(signal / noise**0.5, *COST_RANGE) / repeats
    cost *= COST_OF_ERRORS * sample.unit if targets.classes is None else COST_OF_CLASSES
    firsts = inputs.data.schema.input_of().searchsorted([j for j, *_ in narrow])
    return KernelChoice(
        columns=sample.columns.tolist(),
        rates=learned.rates[:, sample.groups].tolist(),
        factors=sample.factors[sample.columns].tolist(),
        residual=float(noise**0.5 * sample.unit),
        whole=sample.whole,
        narrow=narrow,
        narrow_factors=sample.factors[firsts].tolist(),
        cost=float(cost) if recipe.refined else None,
    )


def _features(schema: Schema, inputs: np.ndarray) -> list[Any]:
    """These input columns, by name if they can be."""
    names = schema.input_names
    return (
        [names[j] for j in inputs] if names and len(set(names)) == len(names) else inputs.tolist()
    )


def _narrow_kernels(choice: KernelChoice, schema: Schema, standardized: bool) -> list[Any]:
    gammas: dict[int, list[float]] = {}
    for (j, gamma, _), factor in zip(choice.narrow, choice.narrow_factors, strict=True):
        gammas.setdefault(j, []).append(_rounded(gamma * (1 if standardized else factor**2)))
    names = schema.input_names or {j: f"x{j}" for j in gammas}
    return [
        kernel_on_value(schema, j, widths, names[j], features=_features(schema, np.array([j])))
        for j, widths in gammas.items()
    ]


def _timeless_bank(schema: Schema) -> list[Any]:
    kinds = schema.input_kinds
    inputs = [j for j in np.unique(schema.input_of()) if kinds[j] is not Kind.DATE]
    return [RBF(features=_features(schema, np.array(inputs)), name="RBF")] if inputs else []


def _kernels(choice: KernelChoice, schema: Schema, standardized: bool) -> list[Any]:
    input_of, kernels = schema.input_of(), []
    inputs, first, place = np.unique(
        input_of[choice.columns], return_index=True, return_inverse=True
    )
    features, has_time = _features(schema, inputs), any(is_time for *_, is_time in choice.narrow)
    for (name, component), rates in zip(COMPONENTS.items(), choice.rates, strict=True):
        scales = np.array(rates) ** (1 / component.power)
        scales = np.maximum(scales, LEAST_SCALE * scales.max())
        if not (standardized or component.ranks):
            scales *= choice.factors
        if not has_time and (scales == scales[first][place]).all():
            scales = scales[first]
        else:  # The parts of a date have scales of their own, so every encoded column gets one.
            every = np.full(
                schema.n_features, LEAST_SCALE * scales.max() if has_time else scales.min()
            )
            if has_time and not standardized:  # Raw seconds are large enough to undo that.
                every *= LEAST_SCALE
            every[choice.columns] = scales
            scales = every[np.isin(input_of, inputs)]
        kernels.append(
            (RBF if component.power == 2 else Laplacian)(
                _rounded(scales.max() ** component.power),
                features=features,
                scales=[_rounded(scale) for scale in scales / scales.max()],
                ranks=component.ranks,
                name=name,
            )
        )
    return kernels


def _rounded(value: float) -> float:
    """The value to three digits, which is more than a sample tells, and easy to read."""
    return float(f"{value:.3g}")
