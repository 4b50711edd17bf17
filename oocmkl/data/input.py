"""Data whose labels, weights or other columns lie apart from its features."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oocmkl.context import holding, log, open_context
from oocmkl.data.column import identifiers, read_column, read_labels, table_column
from oocmkl.data.datafile import DataFile
from oocmkl.data.dataset import Dataset, open_prediction, open_training
from oocmkl.data.left_out import zero_where_unlabelled
from oocmkl.data.parts import copy_of_pipe, is_pipe
from oocmkl.data.read_context import ReadContext
from oocmkl.data.remote import open_remote
from oocmkl.data.schema import Schema
from oocmkl.storage.scratch import ScratchFolder

# A table or an array, several of them by view, or the path of a stack of kernels.
Files = DataFile | dict[str, DataFile] | Path
# From the number of rows to the weights that files apart from the table give them, if any.
RowWeights = Callable[[int], np.ndarray | None]
# Opens the files, with their own labels or without. The weights say which rows shape the schema.
Read = Callable[[Files, bool, RowWeights], Dataset]

# The bytes of memory that are planned with when one column is read beside the data.
COLUMN_MEMORY = 64 << 20


class _SideFiles(NamedTuple):
    """The contents of a label file and a weight file."""

    labels: np.ndarray | None
    has_label: np.ndarray | None
    weights: np.ndarray | None


@dataclass(frozen=True)
class Input:
    """Files of rows, and where their labels and weights are. With views, a column is VIEW/COLUMN.

    The files must list `more_labels` and `side_columns` under `ignore`, so that they are not
    features.
    """

    files: Files
    label_file: Path | None = None
    weight_file: Path | None = None
    more_labels: tuple[str, ...] = ()  # the targets after the table's own label
    side_columns: tuple[str, ...] = ()  # such as the groups or times that folds are made from
    encoding: str = "utf-8"  # of the label file and the weight file

    def open(self, context: ReadContext, read: Read, labelled: bool) -> Dataset:
        """What `read` makes of the files, with the labels, weights and side columns attached."""
        side_files = cache(self._side_files)  # They can be read once the rows are counted.

        def weights_apart(n_rows: int) -> np.ndarray | None:
            side = side_files(n_rows)
            return zero_where_unlabelled(side.weights, side.has_label, _column_context())

        with ExitStack() as stack:
            source = self._with_pipes_copied(context, stack) if self.side_columns else self
            columns = {name: source._column(name, context) for name in self.side_columns}
            data = read(source.files, labelled and self.label_file is None, weights_apart)
        side = side_files(data.source.shape[0])
        labels, weights = self._merged(side, data.labels, data.weights, labelled)
        has_label = data.has_label if side.labels is None else side.has_label
        return replace(
            data, labels=labels, weights=weights, has_label=has_label, side_columns=columns
        )

    def labels_and_weights(
        self,
        n_rows: int,
        labels: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        labelled: bool = True,
    ) -> tuple[Any, np.ndarray | None]:
        """The labels and weights that `open` would attach, for rows that were read another way.

        `labels` and `weights` came with those rows. The result has labels if `labelled`.
        """
        return self._merged(self._side_files(n_rows), labels, weights, labelled)

    @contextmanager
    def with_identifiers(self, schema: Schema) -> Iterator[tuple[Files, Iterator[str]]]:
        """Files to predict from, and the cells of their `id` column, to be read beside them."""
        with ExitStack() as stack:
            context = _column_context(stack.enter_context(ScratchFolder()))
            source = self._with_pipes_copied(context, stack)
            layouts = dict(zip(schema.view_names or [""], schema.layouts, strict=True))
            view, table = next(pair for pair in source.tables.items() if pair[1].id is not None)
            cells = identifiers(table, layouts.get(view), context)
            yield source.files, stack.enter_context(closing(cells))

    @property
    def tables(self) -> dict[str, DataFile]:
        """The files by view. A single table has the name "", and a stack of kernels is no table."""
        if isinstance(self.files, Path):
            return {}
        return self.files if isinstance(self.files, dict) else {"": self.files}

    def _side_files(self, n_rows: int) -> _SideFiles:
        context = _column_context()
        labels = has_label = weights = None
        if self.label_file:
            labels, has_label = read_labels(self.label_file, n_rows, self.encoding, context)
        if self.weight_file:
            weights = read_column(self.weight_file, n_rows, self.encoding, context)
            if weights.dtype.kind not in "biuf":
                raise ValueError(f"{self.weight_file} holds text, but weights are numbers.")
        return _SideFiles(labels, has_label, weights)

    def _merged(
        self,
        side: _SideFiles,
        labels: np.ndarray | None,
        weights: np.ndarray | None,
        labelled: bool,
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The table's labels and weights, unless the side files take their place."""
        has_label = side.has_label
        has_weight_column = any(table.weight is not None for table in self.tables.values())
        if side.labels is not None:
            labels = side.labels
        elif side.weights is not None and weights is not None and not has_weight_column:
            has_label = np.asarray(weights) > 0  # A table gives an unlabelled row the weight 0.
        if labels is None and labelled:
            raise ValueError(
                "The data holds no labels. Give --label-file FILE or, with views, "
                "--label VIEW/COLUMN."
            )
        if labels is not None and self.more_labels:
            labels = self._with_more_labels(labels)
        weights = weights if side.weights is None else side.weights
        return labels, zero_where_unlabelled(weights, has_label, _column_context())

    def _with_more_labels(self, labels: np.ndarray) -> np.ndarray:
        view, table = next(pair for pair in self.tables.items() if pair[1].label is not None)
        columns = [(f"{view}/{table.label}" if view else table.label, labels)]
        columns += [(name, self._column(name, _column_context())) for name in self.more_labels]
        for name, column in columns:
            if column.dtype.kind not in "biuf":
                raise ValueError(f"Several labels are for regression, but {name!r} holds text.")
        return np.column_stack([column for _, column in columns]).astype(float)

    def _column(self, name: str, context: ReadContext) -> np.ndarray:
        view, _, column = name.partition("/") if isinstance(self.files, dict) else ("", "", name)
        return table_column(self.tables[view], column, context)

    def _with_pipes_copied(self, context: ReadContext, stack: ExitStack) -> "Input":
        """An input that can be read twice. The copies last until `stack` closes."""
        tables = {
            view: stack.enter_context(copy_of_pipe(table, context))
            if is_pipe(table.path)
            else table
            for view, table in self.tables.items()
        }
        return replace(self, files=tables if isinstance(self.files, dict) else tables[""])


def _column_context(folder: Callable[[], Path] | None = None) -> ReadContext:
    """For one column beside the data. A long one goes to a nameless file, in any folder."""
    folder = folder or (lambda: Path(tempfile.gettempdir()))
    return ReadContext(COLUMN_MEMORY, 1, folder, lambda: None, log.warning)


@contextmanager
def open_for_fits(
    source: Input, labelled: bool, on_workers: bool, memory: Any, n_jobs: int | None, workdir: Any
) -> Iterator[Dataset]:
    """Training rows that are read once, and stay open while fits claim budgets of their own.

    With `on_workers` and a cluster, a table that the workers can read is left to them.
    """
    with holding(workdir), ScratchFolder() as scratch:
        with open_context(memory, n_jobs, workdir) as call:
            context = ReadContext.of(call)
            if workdir is None:  # The call's own folder would go when it ends.
                context = replace(context, folder=scratch)

            def read(files: Files, labelled: bool, weights: RowWeights) -> Dataset:
                X = open_remote(files, labelled, call.workdir, context) if on_workers else files
                return open_training(
                    X, labelled=labelled, context=context, workdir=call.workdir, weights=weights
                )

            data = source.open(context, read, labelled)
        yield data


@contextmanager
def open_held_out(
    source: Input, schema: Schema, memory: Any, n_jobs: int | None
) -> Iterator[Dataset]:
    """Labelled rows, encoded as the training rows of `schema` were."""
    with open_context(memory, n_jobs) as call:
        context = ReadContext.of(call)

        def read(files: Files, labelled: bool, _: RowWeights) -> Dataset:
            return open_prediction(files, schema, labelled=labelled, context=context)

        yield source.open(context, read, labelled=True)
