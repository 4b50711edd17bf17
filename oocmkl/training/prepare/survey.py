"""The opened data, and the one summary of it from which every training method starts."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from oocmkl.data.dataset import Dataset
from oocmkl.model.scaling import Statistics
from oocmkl.storage.arrays.sources import as_source
from oocmkl.storage.protocols import Source
from oocmkl.storage.rows.store import MemoryRows
from oocmkl.training.prepare import digests
from oocmkl.training.prepare.bulk import bulk_of
from oocmkl.training.prepare.labels import Labels
from oocmkl.training.prepare.missing_views import among_present
from oocmkl.training.prepare.shards import OneShard, Shard, Shards
from oocmkl.training.prepare.statistics import ColumnSummary

# A plan's sample: runs of rows from all over the data, up to so many rows or bytes.
RUNS, SAMPLE_ROWS, SAMPLE_BYTES = 16, 4096, 8 << 20


@dataclass(frozen=True)
class Inputs:
    """What the user gave to `fit`, opened. Nothing has been summarized yet."""

    data: Dataset  # `data.source` has the encoded features, and `data.columns` the columns as given
    rows: Shard  # the features, with the labels and the weights
    stack: object = None  # the user's kernels, if X was a stack of them
    groups: np.ndarray | None = None  # for each row. No split may part the rows of one value.
    times: np.ndarray | None = None  # for each row, if splits must train on the past

    def with_weights(self, weights: np.ndarray) -> "Inputs":
        return replace(self, rows=replace(self.rows, weights=weights))

    def with_data(self, data: Dataset) -> "Inputs":
        return replace(self, data=data, rows=replace(self.rows, X=data.source))

    def in_memory(self) -> "Inputs":
        """The same with the rows in an array, which any number of threads may read."""
        return self.with_data(
            self.data.with_rows(lambda rows: as_source(rows.read(0, rows.shape[0])))
        )


class Survey:
    """The labels are counted at once, and the columns when a method first asks for them."""

    def __init__(self, inputs: Inputs, shards: Shards, labels: Labels, digested: bool) -> None:
        """X gets digests only if `digested`, since a job without a workdir needs none."""
        self.inputs, self.shards, self.labels, self._digested = inputs, shards, labels, digested
        self.data, self.source = inputs.data, inputs.data.source
        self._columns: tuple[ColumnSummary, Statistics] | None = None
        self._robust: Statistics | None = None

    def _summarized(self, memory: int) -> tuple[ColumnSummary, Statistics]:
        if self._columns is None:
            labels, whole = self.labels, self.shards.whole
            work = partial(ColumnSummary.of, labels, memory, self._digested)
            summary = self.shards.fold(work, ColumnSummary.merged)
            stats = summary.statistics(labels.n_weighted, self.source.sparse)
            self._columns = summary, among_present(stats, self.data.schema, labels, whole, memory)
        return self._columns

    def statistics(self, memory: int, robust: bool = False) -> Statistics:
        """Those of the encoded features. The pass, if one is needed, keeps within `memory`.

        With `robust`, they lead `Scaler.learn` to withstand wild cells and long tails.
        """
        stats = self._summarized(memory)[1]
        if robust and self._robust is None:
            bulk = bulk_of(stats, self.data.schema, self.labels, self.shards, memory)
            self._robust = replace(stats, bulk=bulk)
        return (robust and self._robust) or stats

    def ordered_digest(self, memory: int) -> str:
        """A digest of X, if it is one shard."""
        assert self._digested
        return self._summarized(memory)[0].ordered_digest

    def summed_digest(self, memory: int) -> str:
        """A digest of X that is the same however the rows are divided into shards."""
        assert self._digested
        (n_rows, width), total = self.source.shape, self._summarized(memory)[0].summed_digest
        return f"{n_rows}x{width}{'s' * self.source.sparse}-{digests.as_text(total)}"

    @cached_property
    def sample(self) -> "Survey":
        """The survey of a few rows in memory, each of weight 1, from which a plan is made."""
        whole, n_rows = self.shards.whole, self.source.shape[0]
        most = min(SAMPLE_ROWS, SAMPLE_BYTES // max(int(self.source.row_bytes), 1))
        length = max(1, most // RUNS)
        starts = range(0, n_rows, max(length, n_rows // RUNS))
        runs = [slice(start, min(start + length, n_rows)) for start in starts]
        data = self.data.with_rows(partial(_read_runs, runs))
        rows = Shard(
            data.source, np.concatenate([whole.labels(run)[0] for run in runs]), np.asarray(1.0)
        )
        by_class = self.labels.class_weights
        labels = replace(self.labels, class_weights=np.where(by_class > 0, by_class, 1))
        places = labels.values(rows, slice(0, len(rows)))[0]
        sizes = [len(rows)] if labels.classes is None else np.bincount(places, None, len(by_class))
        labels = replace(labels, sizes=np.array(sizes), weighted_before={0: 0})
        inputs = replace(self.inputs, data=data, rows=rows, groups=None, times=None)
        return Survey(inputs, OneShard(rows), labels, digested=False)


def _read_runs(runs: list[slice], source: Source) -> MemoryRows:
    blocks = [source.read(run.start, run.stop) for run in runs]
    return MemoryRows(sparse.vstack(blocks) if source.sparse else np.concatenate(blocks))
