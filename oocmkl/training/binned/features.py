"""What one pass learns of the input columns, and the features that a search may bin."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oocmkl.context import log
from oocmkl.data.calendar_features import PARTS
from oocmkl.data.cells import Kind
from oocmkl.data.messages import listing
from oocmkl.data.schema import Schema
from oocmkl.kernels.compute.batch import dense
from oocmkl.model.binned.coding import KNOTS, Coding, Feature, knots_of, values_of
from oocmkl.model.seen_rows import SeenRows, row_digests
from oocmkl.runtime.spans import spans
from oocmkl.training.prepare import digests
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.shards import Shard

# The rows from which ranks are learned, and the most cells in them.
SAMPLE_ROWS, SAMPLE_CELLS = 1 << 16, 1 << 21
# Whole numbers with more distinct values than this may be codes, which ranks would not keep apart.
FEWEST_CODES = 1000

# The training rows whose digests a model keeps, at 16 bytes each.
MOST_SEEN = 4096


@dataclass(frozen=True)
class ColumnSample:
    """Rows from all over the data, and the range of each date. Shards' samples can be merged."""

    blocks: list[np.ndarray]
    low: np.ndarray
    high: np.ndarray
    digest: int
    numbers: list[np.ndarray]  # of the sampled rows

    @classmethod
    def of(
        cls, labels: Labels, dates: list[int], cells: int, memory: int, digested: bool, shard: Shard
    ) -> "ColumnSample":
        width = shard.X.shape[1]
        share = min(SAMPLE_ROWS, max(cells // width, 256)) / labels.n_weighted
        blocks, digest, numbers = [np.empty((0, width))], 0, []
        low, high = np.full(len(dates), np.inf), np.full(len(dates), -np.inf)
        for span, block in dense_batches(shard, memory):
            first, weighted = shard.first + span.start, labels.row_weights(shard, span) > 0
            drawn = np.flatnonzero(weighted & digests.drawn(first, len(block), share))
            blocks.append(block[drawn])
            numbers.append(first + drawn)
            digest += digests.of_block(np.nan_to_num(block, nan=np.pi), first) if digested else 0
            times = block[:, dates][weighted]
            low = np.fmin(low, np.fmin.reduce(times, initial=np.inf))
            high = np.fmax(high, np.fmax.reduce(times, initial=-np.inf))
        return cls([np.vstack(blocks)], low, high, digest, numbers)

    def merged(self, other: "ColumnSample") -> "ColumnSample":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        blocks, numbers = self.blocks + other.blocks, self.numbers + other.numbers
        return ColumnSample(blocks, low, high, self.digest + other.digest, numbers)

    def seen_rows(self) -> SeenRows:
        """A few of the sampled rows, by which the model recognizes its training data."""
        parts = (b[span] for b in self.blocks for span in spans(len(b), 1 + 65536 // b.shape[1]))
        seen = SeenRows(np.concatenate(self.numbers), np.concatenate(list(map(row_digests, parts))))
        return seen.spaced(MOST_SEEN)


def dense_batches(shard: Shard, memory: int) -> Iterator[tuple[slice, np.ndarray]]:
    """The shard's rows, in float64. Sparse ones are made dense a few at a time."""
    for span, block in shard.batches(memory):
        for part in spans(block.shape[0], max(1, memory // (8 * block.shape[1]))):
            rows = slice(span.start + part.start, span.start + part.stop)
            yield rows, np.asarray(dense(block[part]), float)


def date_columns(schema: Schema) -> list[int]:
    return [column for column, kind in enumerate(schema.input_kinds) if kind is Kind.DATE]


def learn_coding(features: list[Feature], sample: ColumnSample, schema: Schema) -> Coding:
    """A date outside the training range gets no bin, since its neighbours say nothing of it."""
    rows, knots = np.vstack(sample.blocks), np.zeros((len(features), 2, KNOTS))
    bounds = np.tile([-np.inf, np.inf], (len(features), 1))
    ranges = dict(zip(date_columns(schema), zip(sample.low, sample.high, strict=True), strict=True))
    for j, feature in enumerate(features):
        if feature.ranked:
            knots[j] = knots_of(values_of(feature, rows))
            bounds[j] = bounds[j] if feature.part else ranges.get(feature.columns[0], bounds[j])
    return Coding(features, knots, bounds)


def searchable_features(sample: ColumnSample, schema: Schema) -> list[Feature]:
    """Each column that varies, the parts of each date, and one-hot columns joined as a category."""
    rows, features = np.vstack(sample.blocks), []
    one_hot = _one_hot_groups(rows)
    skipped, first = {column for group in one_hot for column in group}, 0
    for layout in schema.layouts:
        skipped |= {first + column for column in layout.row_numbers}
        first += layout.count
        if names := [layout.name(column) for column in layout.row_numbers]:
            log.warning(f"The search leaves out running row numbers: {listing(names)}.")
    for column, kind in enumerate(schema.input_kinds):
        values, ranked = rows[:, column], kind is not Kind.TEXT
        if column in skipped or len(distinct := np.unique(values)) < 2:
            continue
        features.append(Feature((column,), ranked))
        if kind is Kind.DATE:
            parts = (Feature((column,), True, part) for part in PARTS)
            features += [part for part in parts if np.nanstd(values_of(part, rows)) > 0]
        elif ranked and len(distinct) > FEWEST_CODES and not (distinct[:-1] % 1).any():
            features.append(Feature((column,), False))
    features += [Feature(tuple(group), False) for group in one_hot]
    return sorted(features, key=lambda feature: feature.columns[0]) or [Feature((0,), False)]


def _one_hot_groups(rows: np.ndarray) -> list[list[int]]:
    """Runs of three or more neighbouring 0/1 columns, of which no row has more than one 1."""
    groups: list[list[int]] = [[]]
    taken = np.zeros(len(rows), bool)
    for column, is_binary in enumerate(((rows == 0) | (rows == 1)).all(axis=0)):
        ones = rows[:, column] == 1
        if not is_binary or (ones & taken).any():
            groups.append([])
            taken[:] = False
        if is_binary:
            groups[-1].append(column)
            taken |= ones
    return [group for group in groups if len(group) > 2]
