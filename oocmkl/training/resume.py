"""What a checkpoint holds (docs/formats/model.md), and how a job finds its way back to it."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from oocmkl.context import Context
from oocmkl.kernels.catalogue import to_json
from oocmkl.model_file import describe, description_in
from oocmkl.scaling import small_batches
from oocmkl.storage.archive import Archive
from oocmkl.storage.rows import DamagedStore, Rows, RowStore, RowWriter
from oocmkl.training.problem import FLOAT64, Input, Problem, float32_serves, gather, user_rows
from oocmkl.training.settings import Settings
from oocmkl.training.stored import fingerprint, fingerprint_object

BATCH_BYTES = 4 << 20


def _digest(*parts: Any) -> str:
    digest = xxhash.xxh3_128()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.ascontiguousarray(part).data if is_array else json.dumps(part).encode())
    return digest.hexdigest()


def identity(given: Input, settings: Settings) -> dict[str, Any]:
    """All that must be the same for a job to be the same, under names that a user knows."""
    catalogue, targets = given.catalogue, given.targets
    externals = [fingerprint(source) for source in catalogue.bank.externals.values()]
    classes = [] if targets.classes is None else [str(label) for label in targets.classes]
    facts = {
        "the data": given.stats.digest,
        "the labels": _digest(targets.values, classes),
        "the row weights": _digest(targets.weights),
        "the kernels": _digest(
            [to_json(spec) for spec in catalogue.specs], externals, catalogue.bank.features
        ),
    }
    parameters = settings.to_json()
    if parameters["regularizer"] and parameters["regularizer"][1] is None:
        parameters["regularizer"] = fingerprint_object(settings.regularizer)
    del parameters["tol"], parameters["init"]
    return facts | json.loads(json.dumps(parameters))


def refuse_changes(saved: Archive, now: dict[str, Any], settings: Settings) -> None:
    if changed := [name for name, value in saved.header["identity"].items() if now[name] != value]:
        raise ValueError(
            f"The job in {settings.workdir} cannot resume, because this changed: {', '.join(changed)}. "
            "Its work is untouched. Repeat the original call, or choose another workdir."
        )


def static_part(
    problem: Problem, given: Input, settings: Settings, facts: dict[str, Any]
) -> tuple[dict, dict]:
    header, arrays = describe(problem.description, given.targets.classes)
    header |= {
        "identity": facts,
        "parameters": settings.to_json(),
        "dtype": problem.traits.dtype.name,
        "seed": problem.seed,
    }
    rows = user_rows(given.targets, problem.order)
    return header, arrays | {
        "order": problem.order,
        "user_rows": rows,
        "constant": problem.constant,
    }


def keep_rows(rows: Rows, context: Context) -> None:
    """Put the rows in the workdir, where a model can be made from them without the user's data."""
    if not isinstance(rows, RowStore):
        folder = context.folder(f"rows-{np.dtype(rows.dtype).name}")
        RowStore.remove(folder)
        writer = RowWriter(folder, rows.shape[1], rows.dtype, rows.sparse)
        for _, block in small_batches(rows, BATCH_BYTES):
            context.check()
            writer.append(block)
        writer.finish({})


def _sound_rows(dtype: np.dtype, context: Context, again: Callable[[], Rows]) -> Rows:
    try:
        rows = RowStore(context.folder(f"rows-{dtype.name}"))
        for _ in small_batches(rows, BATCH_BYTES):  # Reading verifies.
            context.check()
    except DamagedStore:
        keep_rows(rows := again(), context)
    return rows


def restore_problem(saved: Archive, given: Input, settings: Settings, context: Context) -> Problem:
    description = description_in(saved.header, saved.arrays, given.catalogue.specs)
    description = description.with_bank(externals=given.catalogue.bank.externals)
    scaler, order = description.scaler, np.array(saved.arrays["order"])

    def rows_in(dtype: np.dtype) -> Rows:
        return gather(given, scaler, order, dtype, context)

    dtype = np.dtype(saved.header["dtype"])
    rows = _sound_rows(dtype, context, lambda: rows_in(dtype))
    constant, traits = np.array(saved.arrays["constant"]), scaler.traits(given.stats, dtype)
    problem = Problem(description, rows, order, traits, constant, saved.header["seed"])
    tighter = settings.tol < saved.header["parameters"]["tol"]
    if dtype != FLOAT64 and tighter and not float32_serves(problem, given, settings, context):
        problem = replace(
            problem, rows=rows_in(FLOAT64), traits=scaler.traits(given.stats, FLOAT64)
        )
        keep_rows(problem.rows, context)
    return problem
