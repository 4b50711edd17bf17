"""Read LIBSVM text: a label, then index:value pairs, on each line.

NumPy finds the words and Arrow reads the numbers: both release the GIL and need no compiling. Only
when they fail is the text walked in Python, to name the line and column at fault.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from oocmkl.data.datafile import option
from oocmkl.data.parts import PART_STRIDE, FilePart
from oocmkl.data.read_context import ReadContext, arrow
from oocmkl.data.readers import text
from oocmkl.data.readers.arrow_columns import floats
from oocmkl.data.request import ReadRequest
from oocmkl.data.schema import Origin
from oocmkl.data.table import Piece, StartOver, TableSummary

# Training keeps a few numbers for each feature, whether or not any row has it.
HIGHEST_INDEX = 100_000_000
# How far two entries of a printed kernel may differ, against the largest, and be one value.
PRINTED_PRECISION = 1e-3

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ROW_START = re.compile(rf"\s*(?:[^\s,;]+\s+)?(?:qid:\d+\s+)?\d+:{_NUMBER}(?:\s|#|$)")
# What stands for an unknown label: a word that starts as no number does, such as "?" or "nan".
_PLACEHOLDER = re.compile(r"^[ \t]*(?![-+.]*\d)[^\s:#,;]+(?=\s)", re.MULTILINE)


def looks_like_libsvm(head: list[str]) -> bool:
    """Whether a row starts with a pair, after a label. Rows before it may have a label alone."""
    rows = (line for line in head if len(line.partition("#")[0].split(None, 1)) > 1 or ":" in line)
    return bool(_ROW_START.match(next((row for row in rows if not row.startswith("#")), "")))


class LibsvmReader:
    """Reads LIBSVM files. It assumes dense, one-based rows, and starts over if one is not."""

    def __init__(self, request: ReadRequest, parts: list[FilePart], context: ReadContext) -> None:
        self.parts, self.context, self.labelled = parts, context, request.labelled
        self.zero_based = request.file.zero_based
        if request.file.label is not None or request.file.names_columns:
            raise ValueError(
                f"{request.file.title} is LIBSVM text, where each line starts with its label. The "
                "options label, weight, id, ignore and categorical are for tables."
            )
        part = next(part for part in parts if text.has_text(part, context))
        head = text.head(part, context)
        filled = [i for i, line in enumerate(head) if line.partition("#")[0].strip()] or [0]
        rows = self._parse(part, head[filled[0]].rstrip("\n") + "\n", filled[0] + 1).features
        if request.expected is None and self.zero_based is None and (rows.indices == 0).any():
            self._refuse_kernel(part, "".join(head).rstrip("\n") + "\n")
        trained = request.expected and request.expected.origin.first_index
        first_index = 0 if self.zero_based or (self.zero_based is None and trained == 0) else 1
        origin = Origin(first_index=first_index)
        self.table = TableSummary(max(0, rows.shape[1] - first_index), origin=origin)
        self.table = self._table_for(rows)

    def pieces(self, start: int) -> Iterator[Piece]:
        """The rows after a line of one of the parts."""
        first, line = divmod(start, PART_STRIDE)
        for number, part in enumerate(self.parts[first:], first):
            texts = text.pieces(
                part, self.context, line * (number == first), self.context.piece_size
            )
            for piece in self.context.parse_in_order(partial(self._parse, part), texts):
                yield replace(self._fitted(piece), end=number * PART_STRIDE + piece.end)

    def _fitted(self, piece: Piece) -> Piece:
        """The piece with its rows as the table keeps them."""
        if (table := self._table_for(piece.features)) is not self.table:
            self.table = table
            raise StartOver
        rows, first = piece.features, table.origin.first_index or 0
        if not table.sparse:
            return replace(piece, features=rows.data.reshape(rows.shape[0], table.count))
        shape = rows.shape[0], max(1, rows.shape[1] - first)
        rows = csr_array((rows.data, rows.indices - first, rows.indptr), shape)
        rows.eliminate_zeros()
        return replace(piece, features=rows)

    def _refuse_kernel(self, part: FilePart, head: str) -> None:
        """LIBSVM's precomputed layout has each row's number at index 0, and then a kernel's row."""
        rows = self._parse(part, head, 1).features
        numbers, width = rows[:, [0]].toarray().ravel(), rows.shape[1] - 1
        if len(numbers) < 2 or len({*numbers}) < len(numbers):
            return
        if not np.isin(numbers, np.arange(1, width + 1)).all():
            return
        square = rows[:, numbers.astype(np.intp)]
        is_symmetric = abs(square - square.T).max() <= PRINTED_PRECISION * abs(square).max()
        if (is_symmetric and square.diagonal().any()) or len(numbers) == width:
            raise ValueError(
                f"{part.path} is in LIBSVM's layout for a precomputed kernel: index 0 numbers the "
                "rows. Save the matrix as .npy, and pass --precomputed with --label-file (in "
                'Python, kernels="precomputed"). If these are features, pass '
                f"{option('zero_based')}."
            )

    def _table_for(self, rows: csr_array) -> TableSummary:
        """The present table if these rows fit it, or else an empty one that they do fit."""
        table = self.table
        first = 0 if (rows.indices == 0).any() else table.origin.first_index or 0
        same_start = first == table.origin.first_index
        if table.sparse and same_start:
            return table
        count = table.count if same_start or table.n_rows else table.count + 1
        full = 0 < count >= rows.shape[1] - first and rows.nnz == rows.shape[0] * count
        if full and same_start:
            return table
        origin = replace(table.origin, first_index=first)
        return TableSummary(count, origin=origin, sparse=table.sparse or not full)

    def _parse(self, part: FilePart, piece: str, line: int) -> Piece:
        """The rows with their indices as written."""
        try:
            labels, rows = _parse(piece)
        except ValueError as error:  # Arrow's are ValueErrors too
            if not self.labelled and _PLACEHOLDER.search(piece):
                zeroed = _PLACEHOLDER.sub(lambda word: "0".rjust(len(word[0])), piece)
                return self._parse(part, zeroed, line)
            raise ValueError(self._fault(part, piece, line) or f"{part.path}: {error}") from None
        lowest = 1 if self.zero_based is False else 0
        if (self.labelled and np.isnan(labels).any()) or (rows.indices < lowest).any():
            raise ValueError(self._fault(part, piece, line))
        return Piece(rows, labels if self.labelled else None, end=line - 1 + piece.count("\n"))

    def _fault(self, part: FilePart, piece: str, first_line: int) -> str | None:
        for line, row in enumerate(piece.split("\n"), first_line):
            seen: set[int] = set()
            for place, word in enumerate(re.finditer(r"\S+", row.partition("#")[0], re.ASCII)):
                if problem := self._problem(word[0], place, seen):
                    return f"{part.path}, line {line}, column {word.start() + 1}: {problem}."
        return None

    def _problem(self, word: str, place: int, seen: set[int]) -> str | None:
        index, colon, value = word.partition(":")
        if place == 0 and not colon:
            return None if _is_finite(word) else f"the label {word[:40]!r} is not a finite number"
        if place == 0 and self.labelled:
            return "the line has no label"
        if re.fullmatch(r"qid:\d+", word):
            return None
        if not (colon and re.fullmatch(r"\d{1,18}", index, re.ASCII) and _is_finite(value)):
            return f"{word[:40]!r} is not index:value, with a whole index and a finite value"
        if int(index) in seen:
            return f"feature {index} is given twice"
        if int(index) > HIGHEST_INDEX:
            return f"index {index} is above the limit of {HIGHEST_INDEX:,}; renumber the features"
        if int(index) == 0 and self.zero_based is False:
            return f"index 0 in a file said to count from 1 by {option('zero_based')}"
        seen.add(int(index))
        return None


def _is_finite(word: str) -> bool:
    return re.fullmatch(_NUMBER, word, re.ASCII) is not None and math.isfinite(float(word))


def _parse(piece: str) -> tuple[np.ndarray, csr_array]:
    """The labels (NaN where a line has none) and the rows of whole lines."""
    if "#" in piece:
        piece = re.sub(r"#.*", "", piece)
    if "qid:" in piece:
        piece = re.sub(r"(?a)qid:\d+(?=\s)", "", piece)
    # Cut at every space and colon: a word is an index before a colon, and a value after one.
    data = np.frombuffer(piece.encode(), np.uint8)
    colon = data == ord(":")
    in_word = ~(colon | (data == ord(" ")) | ((data >= ord("\t")) & (data <= ord("\r"))))
    edges = np.flatnonzero(np.diff(in_word, prepend=False))
    starts, stops = edges[::2], edges[1::2]
    is_index, is_value = colon[stops], colon[starts - 1]
    numbers = _numbers(data[in_word], stops - starts)
    line_starts = np.searchsorted(starts, np.flatnonzero(data == ord("\n"))[:-1])
    firsts = np.unique(np.concatenate([[0], line_starts, [len(starts)]]))
    has_label = ~is_index[firsts[:-1]]
    indices, values = numbers[is_index], numbers[is_value]
    if not (
        len(indices) == len(values) == np.count_nonzero(colon)
        and 2 * len(indices) + np.count_nonzero(has_label) == len(numbers)
        and not (is_index & is_value).any()
        and np.isfinite(numbers).all()
        and ((indices >= 0) & (indices <= HIGHEST_INDEX) & (indices == np.floor(indices))).all()
    ):
        raise ValueError("not a label followed by index:value pairs")
    indptr = np.concatenate([[0], np.cumsum(np.diff(firsts) // 2)])
    shape = len(indptr) - 1, int(indices.max(initial=0)) + 1
    rows = csr_array((values, indices.astype(np.int64), indptr), shape)
    rows.sum_duplicates()  # which also sorts
    if rows.nnz < len(values):
        raise ValueError("a feature is given twice")
    return np.where(has_label, numbers[firsts[:-1]], np.nan), rows


def _numbers(characters: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The values of words that lie end to end."""
    pa = arrow()
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64, copy=False)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(characters)]
    return floats(pa.Array.from_buffers(pa.large_string(), len(lengths), buffers))
