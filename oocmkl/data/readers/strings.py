"""The codes of Arrow's strings, found without a Python call for each value."""

from collections.abc import Sequence
from itertools import product
from typing import Any
from zlib import crc32

import numpy as np

from oocmkl.data.cells import BOOLEANS, EXACT_DIGITS, LONGEST_CATEGORY, MISSING
from oocmkl.data.read_context import arrow
from oocmkl.data.table import UNCOUNTED, Vocabulary
from oocmkl.runtime.compiled import compiled, inlined

# Stands for the code of a cell that has to be read in Python.
UNDECIDED = -1

# Words whose hash is not that of their own bytes, though they look like any other.
_SPECIAL_WORDS = [
    *MISSING,
    *(
        "".join(case)
        for word in BOOLEANS
        for case in product(*zip(word, word.upper(), strict=True))
    ),
]
_ALL_BITS = 0xFFFFFFFF
# What each byte adds to a CRC-32.
_CRC_TABLE = np.array([crc32(bytes([b]), _ALL_BITS) ^ _ALL_BITS for b in range(256)], np.int64)
_SPACE, _QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E, _CAPITAL_E, _TILDE = b" '+-.09eE~"


class StringCoder:
    """Gives strings the codes that `vocabulary.admit` would, where they take no new place in it.

    `marks` are the user's spellings of a missing value.
    """

    def __init__(self, vocabulary: Vocabulary, marks: Sequence[str]) -> None:
        self.vocabulary, self._marks = vocabulary, ["", *marks]
        self._index()

    def _index(self) -> None:
        values = self.vocabulary.values
        self._size = len(values)
        # Of equal words, the first one counts.
        self._words = _large_strings([*self._marks, *values, *_SPECIAL_WORDS])
        self._codes = np.full(len(self._words) + 1, float(UNDECIDED))
        self._codes[: len(self._marks)] = np.nan
        self._codes[len(self._marks) :][: len(values)] = np.arange(len(values))

    def codes(self, strings: Any) -> np.ndarray:
        """For an array of large strings: each cell's code, NaN or UNDECIDED."""
        from pyarrow.compute import index_in

        if self._size != len(self.vocabulary.values):
            self._index()
        places = index_in(strings, value_set=self._words)
        codes = self._codes.take(
            np.frombuffer(places.buffers()[1], np.int32, len(places)), mode="clip"
        )
        if places.null_count:
            is_valid = validity(strings)
            is_new = is_valid & ~validity(places)
            codes[is_new], codes[~is_valid] = UNDECIDED, np.nan
            if self.vocabulary.is_closed:
                _, offsets, data = strings.buffers()
                starts = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
                text = np.frombuffer(data or b"", np.uint8)
                starts.flags.writeable = text.flags.writeable = False  # One compilation serves all.
                _hash_cells(text, starts, is_new, _CRC_TABLE, codes)
        return codes


def validity(column: Any) -> np.ndarray:
    """A mask of the cells of an Arrow array that are not null."""
    if not column.null_count:
        return np.ones(len(column), bool)
    first, skipped = divmod(column.offset, 8)
    bits = np.frombuffer(column.buffers()[0], np.uint8, offset=first)
    return np.unpackbits(bits, count=skipped + len(column), bitorder="little")[skipped:].view(bool)


def _large_strings(words: list[str]) -> Any:
    """`pyarrow.array` would import pandas."""
    pa, encoded = arrow(), [word.encode(errors="surrogatepass") for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(words), buffers)


@compiled
def _hash_cells(
    text: np.ndarray, starts: np.ndarray, is_new: np.ndarray, table: np.ndarray, codes: np.ndarray
) -> None:
    """Write the uncounted code of each new cell that is a whole number or a plain ASCII word."""
    for row in range(len(codes)):
        start, stop = starts[row], starts[row + 1]
        if not is_new[row] or not 0 < stop - start <= LONGEST_CATEGORY:
            continue
        first, last = text[start], text[stop - 1]
        if first in (_SPACE, _QUOTE) or last in (_SPACE, _QUOTE):
            continue
        crc, is_printable, is_whole, is_numeric = _ALL_BITS, True, True, True
        for at in range(start, stop):
            byte = text[at]
            crc = _with_byte(crc, byte, table)
            is_digit = _ZERO <= byte <= _NINE
            is_printable &= _SPACE <= byte <= _TILDE
            is_whole &= is_digit
            is_numeric &= is_digit or byte in (_PLUS, _MINUS, _POINT, _E, _CAPITAL_E)
        is_short = stop - start <= EXACT_DIGITS
        if is_short and is_whole:  # Its plain spelling has no leading zeros, and ends in ".0".
            while start < stop - 1 and text[start] == _ZERO:
                start += 1
            crc = _ALL_BITS
            for at in range(start, stop):
                crc = _with_byte(crc, text[at], table)
            crc = _with_byte(_with_byte(crc, _POINT, table), _ZERO, table)
        elif not is_printable or (is_short and (is_numeric or first in (_PLUS, _MINUS))):
            continue
        codes[row] = UNCOUNTED - (crc ^ _ALL_BITS)


@inlined
def _with_byte(crc: int, byte: int, table: np.ndarray) -> int:
    return table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
