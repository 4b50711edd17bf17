"""The schema, scaling and base kernels of a kernel model, and their form in a file.

A model file and a checkpoint hold a description under the same keys (docs/internals/formats.md).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from oocmkl.data import Schema
from oocmkl.data.alignment import prediction_stack
from oocmkl.kernels import column_maps, metrics, spec_json
from oocmkl.kernels.bank import Bank
from oocmkl.kernels.catalogue import Catalogue, Form, external_of, gammas_in
from oocmkl.kernels.combined import Product, Sum
from oocmkl.kernels.compute.evaluation_plan import Traits
from oocmkl.kernels.external import FromMatrix
from oocmkl.kernels.specs import BUILT_IN, Precomputed, is_external, label
from oocmkl.kernels.validation import as_list
from oocmkl.model.base import KernelsNeededError
from oocmkl.model.contents import Arrays, Header, describe_classes
from oocmkl.model.scaling import Scaler
from oocmkl.storage.archive import Streamed
from oocmkl.storage.arrays.matrices import open_matrix
from oocmkl.storage.arrays.sources import small_batches
from oocmkl.storage.rows.store import MemoryRows, Rows

# Bytes of support vectors written at once.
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


def negative_bin(schema: Schema, column: int, value: float) -> ValueError:
    """The error for a negative value in a column that ChiSquared reads as a histogram bin."""
    return ValueError(
        f"ChiSquared needs features that are not negative, but column {column} "
        f"({schema.feature_names()[column]}) holds {value:g}. "
        "Repair it, or leave it out of that kernel's features."
    )


def stack_spec(stack: Any = None) -> Precomputed:
    """What kernels="precomputed" stands for. X is then one column of row numbers."""
    return Precomputed(stack, features=0, name="precomputed")


def row_numbers(count: int) -> np.ndarray:
    """What stands in for X when the user gives a stack of kernels."""
    return np.arange(float(count))[:, None]


def skipping(catalogue: Catalogue, schema: Schema) -> Catalogue:
    """The catalogue for missing_views="skip": a kernel is 0 for a row that lacks its view."""
    if not schema.optional_views:
        return catalogue
    bank, width = catalogue.bank, schema.n_features
    flags: dict[int, tuple[int, ...]] = {}
    for flag, columns in enumerate(schema.optional_columns, width):
        reads = bank.sum_over_features(np.bincount(columns, minlength=width))
        for family in np.flatnonzero(reads).tolist():
            flags[family] = (*flags.get(family, ()), flag)
    codes = np.append(catalogue.codes[:width], np.ones(len(schema.optional_views), bool))
    return replace(catalogue, bank=replace(bank, flags=flags), codes=codes)


@dataclass(frozen=True)
class Description:
    """Everything but the weights that turns the user's input into kernel values."""

    schema: Schema
    scaler: Scaler
    catalogue: Catalogue
    scales: np.ndarray  # the factor that normalizes each base kernel
    combine: str
    cosine: bool
    stack_width: int | None  # with kernels="precomputed": the number of training rows

    def kernel(self, traits: Traits) -> Sum | Product:
        bank = self.catalogue.bank
        return (
            Product(bank, traits) if self.combine == "product" else Sum(bank, traits, self.scales)
        )

    def with_bank(self, **changes: Any) -> "Description":
        bank = replace(self.catalogue.bank, **changes)
        return replace(self, catalogue=replace(self.catalogue, bank=bank))

    def with_stack(self, stack: Any, owner: str) -> tuple["Description", int]:
        """With a stack to predict on as an ordinary Precomputed kernel; and its number of rows."""
        matrix = open_matrix(stack := prediction_stack(stack, self.schema.row_names))
        width, count = self.stack_width, len(self.scales)
        if (matrix.shape[1], matrix.count) != (width, count):
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {owner} is expecting {width} features as "
                f"input: the shape must be (n_new, {width}, {count}), "
                f"not {(*matrix.shape, matrix.count)}. It needs a column for each training row. "
                "If the kernels lie along the first axis, pass list(X)."
            )
        source = FromMatrix(matrix, 0, "precomputed", cosine=False, symmetric=False)
        catalogue = replace(self.catalogue, specs=[stack_spec(stack)])
        description = replace(self, catalogue=catalogue, stack_width=None)
        return description.with_bank(externals={0: source}), matrix.shape[0]

    def without_stack(self) -> "Description":
        """Each prediction brings its own stack, so a model need not keep that of training."""
        if self.stack_width is None:
            return self
        catalogue = replace(self.catalogue, specs=[stack_spec()])
        return replace(self, catalogue=catalogue).with_bank(externals={})


def describe(description: Description, classes: np.ndarray | None) -> tuple[Header, dict]:
    """The header and the arrays that hold a description and the class labels."""
    catalogue, scaler = description.catalogue, description.scaler
    class_header, class_arrays = describe_classes(classes)
    header = {
        "schema": description.schema.to_json(),
        "kernels": [spec_json.to_json(spec) for spec in catalogue.specs],
        "combine": description.combine,
        "cosine": description.cosine,
        "sparse": scaler.sparse,
        "stack_width": description.stack_width,
        **class_header,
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
    optional = {"column.limits": scaler.limits, "column.bends": scaler.bends}
    arrays |= {name: array for name, array in optional.items() if array is not None}
    return header, arrays | column_maps.to_arrays(catalogue.bank.maps) | class_arrays


def format_version(
    description: Description, classes: np.ndarray | None, n_tasks: int, parameters: Header
) -> int:
    """The oldest version of a model file or a checkpoint whose readers know these features."""
    if description.scaler.limits is not None:
        return 3
    one_class, several_targets = "nu" in parameters, classes is None and n_tasks > 1
    if one_class or several_targets or description.catalogue.bank.maps:
        return 2
    return description.schema.format_version


def _bank_in(arrays: Arrays) -> Bank:
    fields = {field: np.array(arrays[name]) for name, field in BANK_ARRAYS.items()}
    return Bank(**fields, externals={}, flags={}, maps=column_maps.from_arrays(arrays))


def description_in(header: Header, arrays: Arrays, user_kernels: Any) -> Description:
    """The inverse of `describe`. For `user_kernels`, see `specs_in`."""
    return description_with(specs_in(header, arrays, user_kernels), header, arrays)


def description_with(specs: list[Any], header: Header, arrays: Arrays) -> Description:
    """The inverse of `describe`, where all the kernel specs are at hand."""
    bank, start = _bank_in(arrays), np.array(arrays["kernels.start"])
    if header["stack_width"] is None:
        bank = replace(bank, externals=_externals(header, specs, bank, start))
    schema = Schema.from_json(header["schema"])
    return Description(
        schema=schema,
        scaler=Scaler(
            np.array(arrays["column.offset"]),
            np.array(arrays["column.factor"]),
            header["sparse"],
            tuple(header.get("zero_codes", ())),
            limits=np.array(arrays["column.limits"]) if "column.limits" in arrays else None,
            bends=np.array(arrays["column.bends"]) if "column.bends" in arrays else None,
        ),
        catalogue=skipping(
            Catalogue(specs, bank, start, np.array(arrays["column.is_code"])), schema
        ),
        scales=np.array(arrays["kernel.scale"]),
        combine=header["combine"],
        cosine=header["cosine"],
        stack_width=header["stack_width"],
    )


def specs_in(header: Header, arrays: Arrays, user_kernels: Any) -> list[Any]:
    """A file's kernel specs.

    `user_kernels` has, in order, the matrices and the user's own objects, which no file can hold.
    Built-in kernels among them are ignored.
    """
    if header["stack_width"] is not None:
        return [stack_spec()]
    bank, start = _bank_in(arrays), arrays["kernels.start"]
    supplied = [] if user_kernels is None else list(filter(is_external, as_list(user_kernels)))
    wanted = [entry for entry in header["kernels"] if entry["kind"] not in BUILT_IN]
    if [spec_json.kind_of(spec) for spec in supplied] != [entry["kind"] for entry in wanted]:
        listed = ", ".join(f"the {entry['kind']} {entry['name']!r}" for entry in wanted) or "none"
        raise KernelsNeededError(
            "A model file holds no precomputed matrix and no class of yours, so give them again "
            f"as load(path, kernels=[...]). This one needs, in order: {listed}."
        )
    specs = []
    for s, entry in enumerate(header["kernels"]):
        if entry["kind"] in BUILT_IN:
            spec = spec_json.from_json(entry, gammas_in(bank, slice(start[s], start[s + 1])))
        elif isinstance(
            spec := supplied.pop(0), Precomputed
        ):  # The matrix is all that was missing.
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
                raise ValueError(
                    f"Kernel {label(spec)!r} had {count} matrices, not {source.count}."
                )
    return externals


def vector_arrays(vectors: Rows) -> dict[str, Any]:
    """The arrays that hold support vectors, which are read only as they are written."""

    def blocks() -> Iterator[Any]:
        if vectors.shape[0]:
            yield from (block for _, block in small_batches(vectors, BATCH_BYTES))

    if isinstance(vectors, MemoryRows) and not vectors.sparse:  # A pickle then needs no copy.
        return {"vectors": vectors.read(0, vectors.shape[0])}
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
    """The inverse of `vector_arrays`, as one dense or sparse block."""
    if not header["sparse"]:
        return arrays["vectors"]
    parts = tuple(arrays[f"vectors.{name}"] for name in ("data", "indices", "indptr"))
    block = csr_array(parts, shape=(len(arrays["support"]), len(arrays["column.offset"])))
    block.check_format()
    return block


def divides(edges: np.ndarray, parts: int, total: int, least: int) -> bool:
    """Whether `edges` cut `total` items into `parts` runs, each of at least `least` items."""
    ends = edges.shape == (parts + 1,) and edges[0] == 0 and edges[-1] == total
    return bool(ends and edges.dtype.kind in "iu" and (edges[1:] >= edges[:-1] + least).all())


def is_consistent(header: Header, arrays: Arrays, width: int) -> bool:
    """Whether a file's description fits together, for rows of `width` encoded columns."""
    schema, bank = Schema.from_json(header["schema"]), _bank_in(arrays)
    n_kernels, spec_start = len(bank), arrays["kernels.start"]
    external = [entry["kind"] not in BUILT_IN for entry in header["kernels"]]
    shapes = {
        "kernel.scale": (n_kernels,),
        **{f"column.{name}": (width,) for name in ("offset", "factor", "is_code")},
        **{name: (2, width) for name in ("column.limits", "column.bends") if name in arrays},
        **{f"family.{name}": bank.metric.shape for name in ("start", "stop", "gain", "offset")},
    }
    return bool(
        all(arrays[name].shape == shape for name, shape in shapes.items())
        and schema.n_columns == width
        and all(
            view and 0 <= min(view) <= max(view) < schema.n_inputs
            for view in schema.optional_views or ()
        )
        and divides(bank.kernel_start, len(bank.metric), n_kernels, least=1)
        and divides(spec_start, len(external), n_kernels, least=1)
        and np.all(metrics.is_known(bank.metric))
        and np.array_equal(
            np.repeat(bank.metric == metrics.EXTERNAL, np.diff(bank.kernel_start)),
            np.repeat(np.array(external), np.diff(spec_start)),
        )
        and ((bank.start >= 0) & (bank.start < bank.stop) & (bank.stop <= len(bank.features))).all()
        and ((bank.features >= 0) & (bank.features < schema.n_features)).all()
    )
