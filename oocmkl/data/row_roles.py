"""The columns of a table that tell how its rows may be split: an `id` that repeats, and a time."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import xxhash

from oocmkl.data.cells import category
from oocmkl.data.column import identifiers
from oocmkl.data.datafile import DataFile
from oocmkl.data.folders import is_array_path
from oocmkl.data.labels import VALUES_AT_ONCE, spans
from oocmkl.data.matching import choose_columns
from oocmkl.data.parts import open_parts
from oocmkl.data.read_context import ReadContext
from oocmkl.data.readers.formats import open_table
from oocmkl.data.request import ReadRequest
from oocmkl.storage.spill import Spill

# Hashes that take more bytes than this are mapped from a temporary file.
MOST_BYTES_IN_RAM = 1 << 20


def repeated_ids(file: DataFile, n_rows: int, context: ReadContext) -> np.ndarray | None:
    """A hash of each row's `id`, if any id occurs twice. An empty cell is like no other."""
    spill = Spill(MOST_BYTES_IN_RAM, context.folder)
    hashes, ordered = spill.zeros(n_rows, np.uint64), spill.zeros(n_rows, np.uint64)
    with closing(identifiers(file, None, context)) as cells:
        stream = _hashes(cells)
        for span in spans(hashes):
            context.check()
            hashes[span] = ordered[span] = np.fromiter(islice(stream, VALUES_AT_ONCE), np.uint64)
    ordered.sort()
    earlier, later = ordered[:-1], ordered[1:]
    return hashes if any((earlier[span] == later[span]).any() for span in spans(later)) else None


def _hashes(cells: Iterator[str]) -> Iterator[int]:
    for row, cell in enumerate(cells):
        name = category(cell)
        yield xxhash.xxh3_64_intdigest(name.encode(errors="replace")) if name else row


def with_label_besides(file: DataFile, column: str, context: ReadContext) -> DataFile:
    """The file with its label named, if the default label would be this column."""
    if file.label is not None or is_array_path(file.path):
        return file
    quiet, request = context.quiet(), ReadRequest(file, labelled=True)
    with open_parts(file, quiet) as parts:
        sheet = open_table(request, parts, quiet)
        if choose_columns(request, sheet, quiet.report)[1] != sheet.position(column):
            return file
        without = ReadRequest(replace(file, ignore=(*file.ignore, column)), labelled=True)
        return replace(file, label=choose_columns(without, sheet, context.report)[1])
