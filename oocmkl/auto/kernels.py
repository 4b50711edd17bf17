"""kernels="auto": three kernels, each with a learned scale for every column (docs/automatic.md)."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oocmkl.auto.likelihood import PAIR_BYTES, Component, Posterior, learn_rates
from oocmkl.auto.sample import MOST_BLOCKS, draw_sample
from oocmkl.context import Context
from oocmkl.data import Dataset, Schema, open_training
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
from oocmkl.training.prepare.catalogue import default_kernels
from oocmkl.training.prepare.label_checks import several_targets_error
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

# No scale is smaller, as a share of its kernel's largest. It is far too little to matter.
LEAST_SCALE = 1e-9


@dataclass(frozen=True)
class KernelChoice:
    """What was learned from the sample, as plain lists that a workdir keeps."""

    columns: list[int]  # encoded; none if there was nothing to learn
    rates: list[list[float]]  # by component and column, on standardized values or on ranks
    factors: list[float]  # by column: what standardized it
    residual: float  # in the targets' units
    whole: bool  # whether the columns are all that vary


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
    if survey.labels.classes is None and survey.labels.coding.n_tasks > 1:
        raise several_targets_error('kernels="auto"')
    data, choice = survey.data, _remembered(survey, settings, context, n_blocks)
    kernels = _kernels(choice, data.schema, settings.scale is not None) if choice.columns else []
    if not choice.whole:
        kernels += default_kernels(data.schema, "sum")
    settings = replace(settings, kernels=kernels)
    if settings.loss_name == "epsilon_insensitive" and settings.epsilon is None and choice.columns:
        settings = replace(settings, epsilon=_rounded(EPSILON_SHARE * choice.residual))
    return settings


def on_centers(inputs: Inputs, settings: Settings, context: Context) -> tuple[Inputs, Settings]:
    """The problem on centres, where a date also gives the parts of the calendar."""
    dated = open_training(
        inputs.data, labelled=False, calendar=True, context=ReadContext.of(context)
    )
    kernels = None if settings.kernels is None else "auto"
    return inputs.with_data(dated), replace(settings, kernels=kernels, n_centers="auto")


def _remembered(
    survey: Survey, settings: Settings, context: Context, n_blocks: int
) -> KernelChoice:
    """The workdir's choice, or a new one. A job keeps its kernels on any machine and budget."""
    data, memory = survey.data, _free_memory(survey.source, context.memory)
    stats = survey.statistics(memory // 2)
    targets = Targets.of(survey, Spill(memory // 16, lambda: context.folder("spill")).zeros)
    choose = partial(_choose, data, targets, stats, settings.draw_seed(), memory, n_blocks, context)
    if context.workdir is None:
        return choose()
    seed = settings.to_json()["random_state"]
    name = digest(
        survey.ordered_digest(memory // 2),
        targets.values,
        targets.weights,
        settings.regression,
        seed,
    )
    path = context.folder("chosen-kernels") / name
    with suppress(FileNotFoundError, DamagedFile):
        return KernelChoice(**read_archive(path, KIND, VERSION).header)
    choice = choose()
    write_archive(path, KIND, VERSION, asdict(choice), {})
    return choice


def _free_memory(source: Source, memory: int) -> int:
    held = budget.FIXED + budget.PER_FEATURE * source.shape[1]
    least = held + max(budget.LEAST_FREE, budget.LEAST_ROWS * row_bytes_of(source))
    require_memory(memory, least, f"choosing kernels for {source.shape[1]:,} features")
    return budget.Budget(memory, held, least).free


def _choose(
    data: Dataset,
    targets: Targets,
    stats: Statistics,
    seed: int,
    memory: int,
    n_blocks: int,
    context: Context,
) -> KernelChoice:
    if (sample := draw_sample(data, targets, stats, seed, memory, n_blocks)) is None:
        return KernelChoice([], [], [], 0.0, whole=False)
    side_by_side = sum(PAIR_BYTES * len(block.outputs) ** 2 for block in sample.blocks)
    workers = context.workers if side_by_side <= memory // 2 else context.workers.alone()
    posterior = Posterior(list(COMPONENTS.values()), sample.blocks, sample.groups, workers)
    rates, residual = learn_rates(posterior)
    lists = sample.columns.tolist(), rates[:, sample.groups].tolist(), sample.factors.tolist()
    return KernelChoice(*lists, residual * sample.unit, sample.whole)


def _kernels(choice: KernelChoice, schema: Schema, standardized: bool) -> list[Any]:
    input_of, names, kernels = schema.input_of(), schema.input_names, []
    inputs, first, place = np.unique(
        input_of[choice.columns], return_index=True, return_inverse=True
    )
    named = names is not None and len(set(names)) == len(names)
    features = [names[j] for j in inputs] if names and named else inputs.tolist()
    for (name, component), rates in zip(COMPONENTS.items(), choice.rates, strict=True):
        scales = np.array(rates) ** (1 / component.power)
        scales = np.maximum(scales, LEAST_SCALE * scales.max())
        if not (standardized or component.ranks):
            scales *= choice.factors
        if (scales == scales[first][place]).all():
            scales = scales[first]
        else:  # The parts of a date have scales of their own, so every encoded column gets one.
            every = np.full(schema.n_features, scales.min())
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
