"""What a checkpoint says of its job (docs/formats/checkpoint.md), and the way back to that job."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.kernels.catalogue import Catalogue
from oocmkl.kernels.spec_json import to_json
from oocmkl.model.file import classes_in, describe, description_in, format_version
from oocmkl.model.scaling import Scaler
from oocmkl.storage.archive import Archive
from oocmkl.storage.arrays.sources import small_batches
from oocmkl.storage.fingerprint import as_released
from oocmkl.storage.rows.store import DamagedStore, Rows, RowStore, RowWriter
from oocmkl.training.job import fingerprints
from oocmkl.training.job.fingerprints import digest
from oocmkl.training.pairs.plan import in_pairs
from oocmkl.training.prepare.catalogue import TrainingData
from oocmkl.training.prepare.label_checks import Targets
from oocmkl.training.prepare.problem import (
    FLOAT64,
    Problem,
    float32_serves,
    gather,
    prepare,
    rows_name,
    user_rows,
)
from oocmkl.training.settings import Settings

# Bytes of rows copied or verified at once.
BATCH_BYTES = 2 << 20


@dataclass(frozen=True)
class Preamble:
    """The part of a checkpoint that training does not change."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def open_job(
    given: TrainingData, settings: Settings, context: Context
) -> tuple[Problem, Preamble | None, Archive | None]:
    """The problem, prepared anew or as it was; and with a workdir, its last checkpoint if any."""
    if context.workdir is None:
        return prepare(given, settings, context), None, None
    identity = identity_of(given, settings)
    if (saved := context.workdir.load()) is None:
        problem = prepare(given, settings, context)
        _keep_rows(problem.rows, context)
    else:
        refuse_changes(saved.header["identity"], identity, settings)
        problem = _restore(saved, given, settings, context)
    return problem, preamble_of(problem, given, identity, settings), saved


def preamble_of(
    problem: Problem, given: TrainingData, identity: dict[str, Any], settings: Settings
) -> Preamble:
    header, arrays = describe(problem.description, given.targets.classes)
    header |= {
        "identity": identity,
        "parameters": settings.to_json(),
        "dtype": problem.traits.dtype.name,
        "seed": problem.seed,
        "penalty_units": problem.penalty_units,
    }
    about = problem.description, given.targets.classes, given.targets.n_tasks, header["parameters"]
    if (version := format_version(*about)) > 1:
        header["format_version"] = version
    if in_pairs(settings, given.targets.classes):
        header["format_version"] = 2
    arrays |= {
        "order": problem.order,
        "user_rows": user_rows(given.targets, problem.order),
        "constant": problem.constant,
    }
    return Preamble(header, arrays)


def with_classes_of_job(targets: Targets, context: Context) -> Targets:
    """The first release left out a class whose rows have no weight. Its jobs go on without it."""
    if context.workdir is None or targets.classes is None or targets.weighted_classes.all():
        return targets
    saved = context.workdir.load()
    if saved is None or (before := classes_in(saved.header, saved.arrays)) is None:
        return targets
    known = set(map(str, before))
    kept = np.array([str(label) in known for label in targets.classes])
    return targets.among(kept) if kept[targets.weighted_classes].all() else targets


def identity_of(given: TrainingData, settings: Settings) -> dict[str, Any]:
    """All that must be the same for a job to be the same, under names that a user knows."""
    targets = given.targets
    classes = [] if targets.classes is None else [str(label) for label in targets.classes]
    data = given.stats.digest, digest(targets.values, classes), digest(targets.weights)
    return data_identity(*data) | settings_identity(settings, given.catalogue)


def data_identity(rows: str, labels: str, weights: str) -> dict[str, Any]:
    return {"the data": rows, "the labels": labels, "the row weights": weights}


def settings_identity(settings: Settings, catalogue: Catalogue) -> dict[str, Any]:
    """The part of a job's identity that its kernels and parameters make."""
    specs = [to_json(spec) for spec in catalogue.specs]
    facts = {"the kernels": digest(specs, fingerprints.of_bank(catalogue.bank))}
    parameters = settings.to_json()
    del parameters["tol"], parameters["init"]
    facts |= json.loads(json.dumps(parameters))
    if parameters["regularizer"] and parameters["regularizer"][1] is None:
        facts["regularizer"] = fingerprints.of_object(settings.regularizer)
    return facts


def refuse_changes(before: dict[str, Any], now: dict[str, Any], settings: Settings) -> None:
    """A parameter that came after the first release is absent while it has its default."""
    absent = object()
    accepted = {key: (value, as_released(value)) for key, value in now.items()}
    if changed := [k for k in before | now if before.get(k, absent) not in accepted.get(k, ())]:
        raise ValueError(
            f"The job in {settings.workdir} cannot resume, because this changed: "
            f"{', '.join(changed)}. Its work is untouched. Repeat the original call, or choose "
            "another workdir."
        )


def _restore(saved: Archive, given: TrainingData, settings: Settings, context: Context) -> Problem:
    description = description_in(saved.header, saved.arrays, given.catalogue.specs)
    description = description.with_bank(externals=given.catalogue.bank.externals)
    scaler, order = description.scaler, np.array(saved.arrays["order"])

    dtype, constant = np.dtype(saved.header["dtype"]), np.array(saved.arrays["constant"])
    traits, rows = (
        scaler.traits(given.stats, dtype),
        _job_rows(given, scaler, order, dtype, context),
    )
    problem = Problem(description, rows, order, traits, constant, saved.header["seed"])
    problem = replace(problem, penalty_units=saved.header.get("penalty_units", False))
    tighter = settings.tol < saved.header["parameters"]["tol"]
    if dtype != FLOAT64 and tighter and not float32_serves(problem, given, settings, context):
        return in_float64(problem, given, context)
    return problem


def in_float64(problem: Problem, given: TrainingData, context: Context) -> Problem:
    scaler = problem.description.scaler
    rows = _job_rows(given, scaler, problem.order, FLOAT64, context)
    return replace(problem, rows=rows, traits=scaler.traits(given.stats, FLOAT64))


def _job_rows(
    given: TrainingData, scaler: Scaler, order: np.ndarray, dtype: np.dtype, context: Context
) -> Rows:
    """The prepared rows: from the workdir if they are whole there, and otherwise made again."""
    if context.workdir is None:
        return gather(given, scaler, order, dtype, context)
    try:
        return _verified(RowStore(context.folder(rows_name(dtype))), context)
    except DamagedStore:
        _keep_rows(rows := gather(given, scaler, order, dtype, context), context)
        return rows


def _verified(rows: RowStore, context: Context) -> RowStore:
    for _ in small_batches(rows, BATCH_BYTES):  # Reading verifies.
        context.check()
    return rows


def _keep_rows(rows: Rows, context: Context) -> None:
    """Put the rows in the workdir, where a model can be made from them without the user's data."""
    if isinstance(rows, RowStore):  # They were too many for memory, and so are there already.
        return
    RowStore.remove(folder := context.folder(rows_name(rows.dtype)))
    writer = RowWriter(folder, rows.shape[1], rows.dtype, rows.sparse)
    for _, block in small_batches(rows, BATCH_BYTES):
        context.check()
        writer.append(block)
    writer.finish({})
