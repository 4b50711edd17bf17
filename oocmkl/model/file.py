"""The model file (docs/formats/model.md). A checkpoint begins with the same description."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oocmkl.data import Schema
from oocmkl.kernels import column_maps, metrics, spec_json
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.catalogue import Catalogue, Form, external_of, gammas_in
from oocmkl.kernels.specs import BUILT_IN, Precomputed, is_external
from oocmkl.kernels.validation import as_list
from oocmkl.model.centers import CenterModel
from oocmkl.model.pairs import PairModel
from oocmkl.model.scaling import Scaler
from oocmkl.model.trained import Description, Model, Outcome, skipping, stack_spec
from oocmkl.storage.archive import DamagedFile, Streamed, read_archive, write_archive
from oocmkl.storage.arrays.sources import small_batches
from oocmkl.storage.rows.store import MemoryRows, Rows

# A model is written in the oldest version that can hold it.
KIND, VERSION = "model", 2

BATCH_BYTES = 4 << 20

# The bank's arrays by their names in a file, which stay whatever `Bank` calls them.
BANK_ARRAYS = {
    "family.metric": "metric",
    "family.start": "start",
    "family.stop": "stop",
    "family.gain": "gain",
    "family.offset": "offset",
    "family.columns": "features",
    "family.kernel_start": "kernel_start",
    "kernel.parameter": "parameter",
}

Header = dict[str, Any]
Arrays = Mapping[str, np.ndarray]


def describe(description: Description, classes: np.ndarray | None) -> tuple[Header, dict]:
    """A header and arrays."""
    catalogue, scaler = description.catalogue, description.scaler
    as_objects = classes is not None and classes.dtype.kind not in "biufSUmM"
    header = {
        "schema": description.schema.to_json(),
        "kernels": [spec_json.to_json(spec) for spec in catalogue.specs],
        "combine": description.combine,
        "cosine": description.cosine,
        "sparse": scaler.sparse,
        "stack_width": description.stack_width,
        "object_classes": _plain_labels(classes) if as_objects else None,
    }
    if scaler.zero_codes:
        header["zero_codes"] = list(scaler.zero_codes)
    arrays = {name: getattr(catalogue.bank, field) for name, field in BANK_ARRAYS.items()} | {
        "kernels.start": catalogue.start,
        "kernel.scale": description.scales,
        "column.is_code": catalogue.codes,
        "column.offset": scaler.offset,
        "column.factor": scaler.factor,
    }
    arrays |= column_maps.to_arrays(catalogue.bank.maps)
    if classes is not None and not as_objects:
        arrays["classes"] = classes
    return header, arrays


def format_version(
    description: Description, classes: np.ndarray | None, n_tasks: int, parameters: Header
) -> int:
    """The oldest whose readers know this kind of model, in a model file or a checkpoint."""
    is_newer = "nu" in parameters or (classes is None and n_tasks > 1)
    return 2 if is_newer else description.format_version


def _plain_labels(classes: Any) -> list[Any]:
    labels = [label.item() if isinstance(label, np.generic) else label for label in classes]
    for label in labels:
        if not isinstance(label, str | int | float):
            raise ValueError(
                f"A file can hold labels that are text, numbers or booleans, not {label!r}. "
                "Convert y, for example with y.astype(str), and fit again."
            )
    return labels


def classes_in(header: Header, arrays: Arrays) -> np.ndarray | None:
    labels = header["object_classes"]
    if labels is not None:
        return np.array(labels, object)
    return np.array(arrays["classes"]) if "classes" in arrays else None


def description_in(header: Header, arrays: Arrays, kernels: Any) -> Description:
    """`kernels` holds those that no file can, in order. Any others in it are passed over."""
    fields = {field: np.array(arrays[name]) for name, field in BANK_ARRAYS.items()}
    bank = Bank(**fields, externals={}, flags={}, maps=column_maps.from_arrays(arrays))
    start = np.array(arrays["kernels.start"])
    if header["stack_width"] is None:
        specs = _specs_in(header, bank, start, kernels)
        bank = replace(bank, externals=_externals(header, specs, bank, start))
    else:
        specs = [stack_spec()]
    schema = Schema.from_json(header["schema"])
    return Description(
        schema=schema,
        scaler=Scaler(
            np.array(arrays["column.offset"]),
            np.array(arrays["column.factor"]),
            header["sparse"],
            tuple(header.get("zero_codes", ())),
        ),
        catalogue=skipping(
            Catalogue(specs, bank, start, np.array(arrays["column.is_code"])), schema
        ),
        scales=np.array(arrays["kernel.scale"]),
        combine=header["combine"],
        cosine=header["cosine"],
        stack_width=header["stack_width"],
    )


def _specs_in(header: Header, bank: Bank, start: np.ndarray, kernels: Any) -> list[Any]:
    given = [] if kernels is None else list(filter(is_external, as_list(kernels)))
    wanted = [entry for entry in header["kernels"] if entry["kind"] not in BUILT_IN]
    if [spec_json.kind_of(spec) for spec in given] != [entry["kind"] for entry in wanted]:
        listed = ", ".join(f"the {entry['kind']} {entry['name']!r}" for entry in wanted) or "none"
        raise ValueError(
            "A model file holds no precomputed matrix and no class of yours, so give them again "
            f"as load(path, kernels=[...]). This one needs, in order: {listed}."
        )
    specs = []
    for s, entry in enumerate(header["kernels"]):
        if entry["kind"] in BUILT_IN:
            spec = spec_json.from_json(entry, gammas_in(bank, slice(start[s], start[s + 1])))
        elif isinstance(spec := given.pop(0), Precomputed):  # The matrix is all that was missing.
            spec = replace(spec, features=spec_json.features_in(entry), name=entry["name"])
        specs.append(spec)
    return specs


def _externals(header: Header, specs: list[Any], bank: Bank, start: np.ndarray) -> dict[int, Any]:
    form, externals = Form(header["combine"] == "product", header["cosine"]), {}
    for s, spec in enumerate(specs):
        if is_external(spec):
            family, count = int(bank.family[start[s]]), start[s + 1] - start[s]
            externals[family] = source = external_of(spec, bank.columns(family), form)
            if source.count != count:
                name = header["kernels"][s]["name"]
                raise ValueError(f"Kernel {name!r} had {count} matrices, not {source.count}.")
    return externals


def _vector_arrays(vectors: Rows) -> dict[str, Any]:
    def blocks() -> Iterator[Any]:
        if vectors.shape[0]:
            yield from (block for _, block in small_batches(vectors, BATCH_BYTES))

    if not vectors.sparse:
        return {"vectors": Streamed(vectors.shape, vectors.dtype, blocks())}
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks())]))
    shape = [int(indptr[-1])]
    return {
        "vectors.data": Streamed(shape, vectors.dtype, (block.data for block in blocks())),
        "vectors.indices": Streamed(shape, np.int64, (block.indices for block in blocks())),
        "vectors.indptr": indptr,
    }


def vectors_in(header: Header, arrays: Arrays) -> Any:
    if not header["sparse"]:
        return arrays["vectors"]
    parts = tuple(arrays[f"vectors.{name}"] for name in ("data", "indices", "indptr"))
    block = csr_array(parts, shape=(len(arrays["support"]), len(arrays["column.offset"])))
    block.check_format()
    return block


def write_model(path: Any, model: Model, parameters: dict[str, Any]) -> None:
    header, arrays = describe(model.description, model.classes)
    outcome = model.outcome
    header |= {
        "parameters": parameters,
        "objective": None if np.isnan(outcome.objective) else outcome.objective,
        "gap": None if np.isnan(outcome.gap) else outcome.gap,
        "solves": outcome.solves,
        "reason": outcome.reason,
        "extras": model.extras,
    }
    arrays |= {
        "weights": model.weights,
        "support": model.support,
        "coefficients": model.coefficients,
        "intercept": model.intercept,
        "history": outcome.history,
    }
    version = format_version(model.description, model.classes, len(model.intercept), parameters)
    if isinstance(model, CenterModel):
        version, arrays["centers.start"] = 2, model.starts
    if isinstance(model, PairModel):
        version, arrays["pairs.start"] = 2, model.starts
    write_archive(path, KIND, version, header, arrays | _vector_arrays(model.vectors))


def read_model(path: Any, kernels: Any) -> tuple[Model, dict[str, Any]]:
    """The model, and its estimator's saved parameters."""
    archive = read_archive(path, KIND, VERSION)
    header, arrays = archive.header, archive.arrays
    try:
        vectors = vectors_in(header, arrays)
        objective, gap = np.array([header["objective"], header["gap"]], float).tolist()
        outcome = Outcome(objective, gap, header["solves"], header["reason"], arrays["history"])
        column_maps.from_arrays(arrays)  # It checks their shapes.
        sound = _is_consistent(header, arrays, vectors.shape)
    except (KeyError, IndexError, TypeError, ValueError):
        sound = False
    if not sound:
        raise DamagedFile(f"{path} is damaged: its parts do not fit together. Save it again.")
    model = Model(
        description=description_in(header, arrays, kernels),
        classes=classes_in(header, arrays),
        weights=arrays["weights"],
        vectors=MemoryRows(vectors),
        support=arrays["support"],
        coefficients=arrays["coefficients"],
        intercept=arrays["intercept"],
        outcome=outcome,
        extras=header["extras"],
    )
    if "centers.start" in arrays:
        model = CenterModel(**vars(model), starts=np.array(arrays["centers.start"]))
    if "pairs.start" in arrays:
        model = PairModel(**vars(model), starts=np.array(arrays["pairs.start"]))
    return model, header["parameters"]


def _is_consistent(header: Header, arrays: Arrays, shape: tuple[int, int]) -> bool:
    """Checksums pass what another program wrote wrongly, and compiled code checks no bounds."""
    (n_vectors, width), schema = shape, Schema.from_json(header["schema"])
    n_tasks, n_kernels = len(arrays["intercept"]), len(arrays["kernel.parameter"])
    metric, start, stop, columns = (
        arrays[f"family.{name}"] for name in ("metric", "start", "stop", "columns")
    )
    external = [entry["kind"] not in BUILT_IN for entry in header["kernels"]]
    shapes = {
        "history": (len(arrays["history"]), 4),
        "support": (n_vectors,),
        "coefficients": (n_tasks, n_vectors),
        "kernel.scale": (n_kernels,),
        **{f"column.{name}": (width,) for name in ("offset", "factor", "is_code")},
        **{f"family.{name}": metric.shape for name in ("start", "stop", "gain", "offset")},
    }

    def divides_kernels(edges: np.ndarray, parts: int) -> bool:
        ends = len(edges) == parts + 1 and edges[0] == 0 and edges[-1] == n_kernels
        return ends and bool((np.diff(edges) > 0).all())

    def divides_vectors(starts: np.ndarray, count: int) -> bool:
        ends = starts.shape == (count + 1,) and starts[0] == 0 and starts[-1] == n_vectors
        return ends and starts.dtype.kind == "i" and bool((np.diff(starts) >= 0).all())

    count = 1 if header["combine"] == "product" else n_kernels
    if "centers.start" in arrays and not divides_vectors(arrays["centers.start"], count):
        return False
    if "pairs.start" in arrays:
        k = len(header["object_classes"] or arrays["classes"])
        shapes["coefficients"] = (k - 1, n_vectors)
        if not (divides_vectors(arrays["pairs.start"], k) and n_tasks == k * (k - 1) // 2):
            return False
    return bool(
        all(arrays[name].shape == wanted for name, wanted in shapes.items())
        and arrays["weights"].shape in ((1, n_kernels), (n_tasks, n_kernels))
        and schema.n_columns == width
        and all(
            view and 0 <= min(view) <= max(view) < schema.n_inputs
            for view in schema.optional_views or ()
        )
        and divides_kernels(arrays["family.kernel_start"], len(metric))
        and divides_kernels(arrays["kernels.start"], len(header["kernels"]))
        and ((metric >= 0) & (metric <= metrics.EXTERNAL)).all()
        and np.array_equal(
            np.repeat(metric == metrics.EXTERNAL, np.diff(arrays["family.kernel_start"])),
            np.repeat(np.array(external), np.diff(arrays["kernels.start"])),
        )
        and ((start >= 0) & (start < stop) & (stop <= len(columns))).all()
        and ((columns >= 0) & (columns < schema.n_features)).all()
    )
