"""From --group, --time and an --id that repeats to the `groups` of a fit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import click
import numpy as np

from oocmkl.cli.inputs import labelled_input
from oocmkl.cli.options import Options, specified
from oocmkl.cli.process import note
from oocmkl.context import log
from oocmkl.data import Dataset
from oocmkl.data.input import COLUMN_MEMORY, Input
from oocmkl.data.parts import copy_of_pipe, is_pipe
from oocmkl.data.read_context import ReadContext
from oocmkl.data.row_roles import repeated_ids, with_label_besides
from oocmkl.storage.scratch import ScratchFolder
from oocmkl.training.prepare.grouping import Times


@dataclass(frozen=True)
class GroupedInput:
    """The data of a command that trains, and the columns by which its rows may be split."""

    source: Input
    group: str | None
    time: str | None
    by_id: bool  # whether an id that repeats is a group
    context: ReadContext

    def groups(self, data: Dataset) -> np.ndarray | Times | None:
        """The groups or the times of the opened rows."""
        if self.group is not None:
            return data.side_columns[self.group]
        if self.time is not None:
            if (times := data.side_columns[self.time]).dtype.kind not in "iuf":
                raise ValueError(f"--time needs numbers or dates, but {self.time!r} holds text.")
            return Times(times)
        if not self.by_id:
            return None
        table = next(table for table in self.source.tables.values() if table.id is not None)
        if (ids := repeated_ids(table, data.source.shape[0], self.context)) is not None:
            note("The ids repeat, so the rows of one id are held out together.")
        return ids


@contextmanager
def grouped_input(options: Options, released_job: bool) -> Iterator[GroupedInput]:
    """A time stays a feature. A job of an earlier release left it out, and had no groups by id."""
    group, time, is_stack = options.get("group"), options.get("time"), options["precomputed"]
    columns = tuple(specified(options, "group", "time").values())
    if len(columns) > 1:
        raise click.UsageError("Give --group or --time, not both.")
    keeps_time = time is not None and not (is_stack or released_job)
    source = labelled_input(options, is_stack, () if keeps_time else columns)
    source = replace(source, side_columns=columns)
    by_id = bool(options["id"]) and not (columns or released_job or options.get("shuffle"))
    with ExitStack() as stack:
        folder = stack.enter_context(ScratchFolder())
        context = ReadContext(COLUMN_MEMORY, 1, folder, lambda: None, log.warning)
        if keeps_time or by_id:
            tables = {
                view: stack.enter_context(copy_of_pipe(table, context))
                if is_pipe(table.path)
                else table
                for view, table in source.tables.items()
            }
            if time is not None and "" in tables and source.label_file is None:
                tables[""] = with_label_besides(tables[""], time, context)
            source = replace(source, files=tables.get("", tables))
        yield GroupedInput(source, group, time, by_id, context)
