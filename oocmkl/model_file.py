"""The model file (docs/formats/model.md). A checkpoint begins with the same description."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oocmkl.data import Schema
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.catalogue import (
    Catalogue,
    check_list,
    external_of,
    from_json,
    needs_giving_again,
    to_json,
)
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.specs import Precomputed
from oocmkl.model import Description, Model, Outcome
from oocmkl.scaling import Scaler, small_batches
from oocmkl.storage.archive import Streamed, read_archive, write_archive
from oocmkl.storage.rows import MemoryRows, Rows

KIND, VERSION = "model", 1

BATCH_BYTES = 4 << 20


def describe(description: Description, classes: np.ndarray | None) -> tuple[dict, dict]:
    """A header and arrays."""
    catalogue, scaler = description.catalogue, description.scaler
    header = {
        "schema": description.schema.to_json(),
        "kernels": [to_json(spec) for spec in catalogue.specs],
        "combine": description.combine,
        "cosine": description.cosine,
        "sparse": scaler.sparse,
        "stack_width": description.stack_width,
        "object_classes": None,
    }
    arrays = {f"bank.{name}": values for name, values in catalogue.bank.arrays().items()} | {
        "spec_start": catalogue.start,
        "codes": catalogue.codes,
        "scales": description.scales,
        "offset": scaler.offset,
        "factor": scaler.factor,
    }
    if classes is not None and classes.dtype.kind not in "biufSUmM":
        header["object_classes"] = [np.asarray(label).item() for label in classes]
    elif classes is not None:
        arrays["classes"] = classes
    return header, arrays


def classes_in(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> np.ndarray | None:
    labels = header["object_classes"]
    return arrays.get("classes") if labels is None else np.array(labels, object)


def description_in(
    header: dict[str, Any], arrays: Mapping[str, np.ndarray], kernels: Any
) -> Description:
    """`kernels` holds those that no file can, in order. Any others in it are passed over."""
    own = {
        name[5:]: np.array(values) for name, values in arrays.items() if name.startswith("bank.")
    }
    bank, start, entries = Bank(**own), np.array(arrays["spec_start"]), header["kernels"]
    if header["stack_width"] is not None:  # The stack comes with each prediction.
        kernels = [Precomputed(np.zeros((1, 1, len(bank))), features=0, name=entries[0]["name"])]
    given = [
        spec
        for spec in ([] if kernels is None else check_list(kernels))
        if needs_giving_again(spec)
    ]
    wanted = [entry["name"] for entry in entries if entry["kind"] == "given"]
    if len(given) != len(wanted):
        raise ValueError(
            f"A model file holds no precomputed matrix and no class of yours. This one needs "
            f"{wanted}, in that order, and got {len(given)}: call load(path, kernels=[...])."
        )
    specs, externals = [], {}
    for s, entry in enumerate(entries):
        specs.append(spec := given.pop(0) if entry["kind"] == "given" else from_json(entry))
        if entry["kind"] == "given":
            family = int(bank.family[start[s]])
            if isinstance(spec, Precomputed) and spec.features is None:
                specs[-1] = spec = replace(spec, features=entry["features"])
            source = external_of(
                spec, bank.columns(family), header["combine"] == "product", header["cosine"]
            )
            count = source.matrix.count if isinstance(source, FromMatrix) else 1
            if count != start[s + 1] - start[s]:
                raise ValueError(
                    f"Kernel {entry['name']!r} had {start[s + 1] - start[s]} matrices, not {count}."
                )
            externals[family] = source
    return Description(
        Schema.from_json(header["schema"]),
        Scaler(arrays["offset"], arrays["factor"], header["sparse"]),
        Catalogue(specs, replace(bank, externals=externals), start, arrays["codes"]),
        arrays["scales"],
        header["combine"],
        header["cosine"],
        header["stack_width"],
    )


def _vector_arrays(vectors: Rows) -> dict[str, Any]:
    def blocks() -> Any:
        return (
            (block for _, block in small_batches(vectors, BATCH_BYTES)) if vectors.shape[0] else ()
        )

    if not vectors.sparse:
        return {"vectors": Streamed(vectors.shape, vectors.dtype, blocks())}
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks())]))
    return {
        "vectors.data": Streamed(indptr[-1:], vectors.dtype, (block.data for block in blocks())),
        "vectors.indices": Streamed(indptr[-1:], np.int64, (block.indices for block in blocks())),
        "vectors.indptr": indptr,
    }


def write_model(path: Any, model: Model, parameters: dict[str, Any]) -> None:
    header, arrays = describe(model.description, model.classes)
    outcome = model.outcome
    header |= {"parameters": parameters, "solves": outcome.solves, "reason": outcome.reason}
    header["extras"] = model.extras
    arrays |= {
        name: getattr(model, name) for name in ("weights", "support", "coefficients", "intercept")
    }
    arrays |= {
        "objective_and_gap": np.array([outcome.objective, outcome.gap]),
        "history": outcome.history,
    }
    write_archive(path, KIND, VERSION, header, arrays | _vector_arrays(model.vectors))


def read_model(path: Any, kernels: Any) -> tuple[Model, dict[str, Any]]:
    archive = read_archive(path, KIND, VERSION)
    header, arrays = archive.header, archive.arrays
    description = description_in(header, arrays, kernels)
    if header["sparse"]:
        parts = tuple(arrays[f"vectors.{name}"] for name in ("data", "indices", "indptr"))
        block = csr_array(parts, shape=(len(arrays["support"]), len(arrays["offset"])))
    else:
        block = arrays["vectors"]
    objective, gap = arrays["objective_and_gap"].tolist()
    model = Model(
        description,
        classes_in(header, arrays),
        arrays["weights"],
        MemoryRows(block),
        arrays["support"],
        arrays["coefficients"],
        arrays["intercept"],
        Outcome(objective, gap, header["solves"], header["reason"], arrays["history"]),
        extras=header["extras"],
    )
    return model, header["parameters"]
