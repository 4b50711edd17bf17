"""f = the intercept, plus one coefficient for each kernel: that of the row's bin."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from oocmkl.context import Context
from oocmkl.data.calendar_features import PARTS
from oocmkl.data.dataset import Dataset
from oocmkl.data.schema import Schema
from oocmkl.kernels.binned.index import BUCKET_BYTES, CAPACITY, BinIndex
from oocmkl.kernels.binned.keys import Cut, Cuts, as_array, by_feature
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.base import FIXED_MEMORY, Model
from oocmkl.model.binned.coding import KNOTS, Coding, Feature
from oocmkl.model.binned.specs import spec_of
from oocmkl.model.contents import Arrays, Header
from oocmkl.model.learned_kernel import empty_matrix
from oocmkl.model.seen_rows import SeenRows
from oocmkl.model.views import View, column_names
from oocmkl.solvers.binned.ascent import add_decisions
from oocmkl.storage.arrays.sources import Source

VERSION = 3
# The auxiliary arrays that hold `SeenRows`.
SEEN_ARRAYS = ("seen.numbers", "seen.digests")
# Rows that one thread predicts at once. More keep each kernel's table in the cache for longer.
MOST_ROWS_AT_ONCE = 16384


def cuts_to_arrays(kernels: list[Cuts], prefix: str) -> dict[str, np.ndarray]:
    return {
        f"{prefix}cuts": as_array(sum(kernels, ())),
        f"{prefix}cut_starts": np.cumsum([0, *map(len, kernels)]),
    }


def cuts_in(arrays: Arrays, prefix: str) -> list[Cuts]:
    cuts = [Cut(*row) for row in arrays[f"{prefix}cuts"].tolist()]
    return [tuple(cuts[a:b]) for a, b in pairwise(arrays[f"{prefix}cut_starts"].tolist())]


def describe_coding(coding: Coding, schema: Schema) -> tuple[Header, dict[str, np.ndarray]]:
    header = {"schema": schema.to_json(), "features": [list(each) for each in coding.features]}
    return header, {"coding.knots": coding.knots, "coding.bounds": coding.bounds}


def coding_in(header: Header, arrays: Arrays) -> Coding:
    features = [Feature(tuple(columns), *rest) for columns, *rest in header["features"]]
    return Coding(features, np.array(arrays["coding.knots"]), np.array(arrays["coding.bounds"]))


def describe_index(index: BinIndex) -> dict[str, np.ndarray]:
    return cuts_to_arrays(list(index.kernels), "bins.") | {
        "bins.buckets": np.diff(index.bucket_starts),
        "bins.sizes": index.bucket_sizes(),
        "bins.fingerprints": index.fingerprints(),
    }


def index_in(arrays: Arrays) -> BinIndex:
    parts = (arrays[f"bins.{name}"] for name in ("buckets", "sizes", "fingerprints"))
    return BinIndex.restored(cuts_in(arrays, "bins."), *parts)


@dataclass(frozen=True, kw_only=True)
class BinnedModel(Model):
    marker = "bins.coefficients"

    input_schema: Schema
    coding: Coding
    index: BinIndex
    scales: np.ndarray
    names: list[str]  # of the kernels
    coefficients: np.ndarray  # (slots, tasks), with the weights and the scales folded in

    @property
    def schema(self) -> Schema:
        return self.input_schema

    @cached_property
    def kernel_specs(self) -> list[Any]:
        kernels = zip(self.index.kernels, self.scales, self.names, strict=True)
        return [spec_of(*kernel, self.coding.features, self.schema) for kernel in kernels]

    def kernel_names(self) -> list[str]:
        """Kernels of one name are told apart by their bins, and then by a number."""
        names = list(self.names)
        for ending in self._bins_text, lambda k: f" #{k + 1}":
            counts = Counter(names)
            names = [name + ending(k) * (counts[name] > 1) for k, name in enumerate(names)]
        return names

    def _bins_text(self, kernel: int) -> str:
        features = self.coding.features
        bins = [str(cut.bins) for cut in self.index.kernels[kernel] if features[cut.feature].ranked]
        return f" bins={','.join(bins)}" if bins else ""

    def kernel_views(self) -> tuple[list[str], np.ndarray]:
        place = {name: k for k, name in enumerate(dict.fromkeys(self.names))}
        return list(place), np.array([place[name] for name in self.names])

    @cached_property
    def _reads(self) -> np.ndarray:
        """A mask (kernels, input columns)."""
        reads = np.zeros((len(self.names), self.schema.n_inputs), bool)
        for k, cuts in enumerate(self.index.kernels):
            for cut in cuts:
                reads[k, list(self.coding.features[cut.feature].columns)] = True
        return reads

    def importances(self) -> np.ndarray:
        return self.weights.mean(axis=0) @ self._reads

    def seen_rows(self) -> SeenRows | None:
        if not all(name in self.auxiliary for name in SEEN_ARRAYS):
            return None
        return SeenRows(*(self.auxiliary[name] for name in SEEN_ARRAYS))

    def input_parts(self, data: Dataset, context: Context, by: str) -> dict[str, np.ndarray] | None:
        """By column, each kernel's term is split equally among the columns that it reads."""
        if by != "column":
            return None
        read_sets, set_of = np.unique(self._reads, axis=0, return_inverse=True)
        terms = self.contributions(data, context, set_of.ravel())
        shares, names = read_sets / read_sets.sum(axis=1, keepdims=True), column_names(self.schema)
        used = np.flatnonzero(read_sets.any(axis=0))
        return {names[j]: np.tensordot(shares[:, j], terms, 1) for j in used}

    def views(self, by: str = "view") -> list[View]:
        schema, reads, names = self.schema, self._reads, column_names(self.schema)
        named = schema.view_names if by == "view" else None
        groups = {name: schema.column_names.named(name) for name in named or ()}
        views, input_of = [], schema.input_of()
        for name, inputs in (groups or {name: [j] for j, name in enumerate(names)}).items():
            kernels = np.flatnonzero(reads[:, inputs].any(axis=1))
            encoded = np.flatnonzero(np.isin(input_of, inputs))
            exclusive = reads[kernels].sum() == reads[kernels][:, inputs].sum()
            views.append(View(name, encoded, kernels, bool(exclusive), np.array(inputs)))
        return views

    @property
    def least_memory(self) -> int:
        return FIXED_MEMORY + BUCKET_BYTES * len(self.index.buckets)

    def _batches(
        self,
        source: Source,
        context: Context,
        finish: Callable[[np.ndarray, int], np.ndarray],
        kernels: np.ndarray,
    ) -> Iterator[np.ndarray]:
        """`finish(slots, n_rows)` for each batch of rows, with these kernels' slots filled in."""
        threads = context.threads
        row_bytes = 24 * source.shape[1] + 12 * len(self.names) + 16 * len(self.intercept)
        count = int(np.clip(context.memory // (4 * threads * row_bytes), 1, MOST_ROWS_AT_ONCE))

        def one(block: Any) -> np.ndarray:
            codes = by_feature(
                self.coding.encode(dense(block)), np.arange(len(self.coding.features))
            )
            slots = self.index.new_slots(codes)
            if len(kernels) < len(self.names):
                slots.fill(0)
            self.index.look_up(codes, kernels, slots)
            return finish(slots, block.shape[0])

        for start in range(0, n_rows := source.shape[0], threads * count):
            block = source.read(start, min(start + threads * count, n_rows))
            parts = [block[first : first + count] for first in range(0, block.shape[0], count)]
            yield from context.workers.map(one, parts)

    def decisions(self, data: Dataset, context: Context) -> Iterator[np.ndarray]:
        def values_of(slots: np.ndarray, n_rows: int) -> np.ndarray:
            values = np.tile(self.intercept, (n_rows, 1))
            add_decisions(slots, self._table, values)
            return values

        return self._batches(data.columns, context, values_of, self._in_use)

    @property
    def _in_use(self) -> np.ndarray:
        return np.flatnonzero(self.weights.any(axis=0))

    def contributions(self, data: Dataset, context: Context, group_of: np.ndarray) -> np.ndarray:
        parts = np.zeros((group_of.max() + 1, data.columns.shape[0], len(self.intercept)))
        done, in_use = 0, self._in_use
        for slots in self._batches(data.columns, context, lambda all_, n: all_[:, :n], in_use):
            for k in in_use:
                parts[group_of[k], done : done + slots.shape[1]] += self._table[slots[k]]
            done += slots.shape[1]
        return parts

    def kernel_input(self, data: Dataset) -> Source:
        return data.columns

    def kernel_matrix(
        self, rows: Source, columns: Source, weights: np.ndarray, context: Context
    ) -> np.ndarray:
        """A bin that the model does not have counts for nothing, even between a row and itself."""
        K, factors = empty_matrix(rows, columns), weights * self.scales
        across, done = np.concatenate(list(self._places(columns, context))).T.copy(), 0
        for batch in self._places(rows, context):
            for places in batch:
                K[done] = np.einsum("k,kj->j", factors * (places >= 0), across == places[:, None])
                done += 1
        return K

    @cached_property
    def _table(self) -> np.ndarray:
        """A read-only view of the coefficients, so that one compiled loop serves any model."""
        table = np.asarray(self.coefficients).view()
        table.flags.writeable = False
        return table

    def bin_indices(self, data: Dataset, context: Context) -> Iterator[np.ndarray]:
        return self._places(data.columns, context)

    def _places(self, source: Source, context: Context) -> Iterator[np.ndarray]:
        starts = self.index.slot_starts[:-1].astype(np.int32)

        def places_of(slots: np.ndarray, n_rows: int) -> np.ndarray:
            by_row = np.ascontiguousarray(slots[: len(starts), :n_rows].T)
            return np.maximum(by_row.view(np.int32) - starts, -1)

        return self._batches(source, context, places_of, np.arange(len(starts)))

    def _attributes(self) -> dict[str, Callable[[], Any]]:
        return {"bin_coef_": lambda: np.split(self._table.T, self.index.slot_starts, axis=1)[1:-1]}

    def format_version(self, parameters: Header) -> int:
        return VERSION

    def _contents(self) -> tuple[Header, dict[str, Any]]:
        header, arrays = describe_coding(self.coding, self.schema)
        tables = {"bins.scales": self.scales, "bins.coefficients": self.coefficients}
        return header | {"names": self.names}, arrays | describe_index(self.index) | tables

    @classmethod
    def _fields_in(cls, header: Header, arrays: Arrays, specs: list[Any]) -> dict[str, Any]:
        return {
            "input_schema": Schema.from_json(header["schema"]),
            "coding": coding_in(header, arrays),
            "index": index_in(arrays),
            "scales": np.array(arrays["bins.scales"]),
            "names": header["names"],
            "coefficients": arrays["bins.coefficients"],
        }

    @classmethod
    def specs_in(cls, header: Header, arrays: Arrays, user_kernels: Any) -> list[Any]:
        """None are needed, since the arrays say all."""
        return []

    @classmethod
    def is_consistent(cls, header: Header, arrays: Arrays) -> bool:
        coding, kernels = coding_in(header, arrays), cuts_in(arrays, "bins.")
        n_inputs, count = Schema.from_json(header["schema"]).n_inputs, len(coding.features)
        buckets, sizes, marks = (arrays[f"bins.{n}"] for n in ("buckets", "sizes", "fingerprints"))
        n_tasks, coefficients = len(arrays["intercept"]), arrays["bins.coefficients"]
        return bool(
            (coding.knots.shape, coding.bounds.shape) == ((count, 2, KNOTS), (count, 2))
            and all(
                0 <= min(feature.columns) <= max(feature.columns) < n_inputs
                and feature.part in (None, *PARTS)
                for feature in coding.features
            )
            and all(cuts and all(0 <= cut.feature < count for cut in cuts) for cuts in kernels)
            and len(kernels) == len(buckets) == len(header["names"]) == len(arrays["bins.scales"])
            and arrays["weights"].shape in ((1, len(kernels)), (n_tasks, len(kernels)))
            and buckets.min() > 0
            and marks.all()
            and sizes.shape == (buckets.sum(),)
            and 0 <= sizes.min() <= sizes.max() <= CAPACITY
            and marks.shape == (sizes.sum(),)
            and coefficients.shape == (1 + len(marks), n_tasks)
            and coefficients.dtype == np.float32
        )
