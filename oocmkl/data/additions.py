"""What a layout applies to rows after reading: calendars, flags of gaps, and hashes of text."""

import numpy as np

from oocmkl.data.calendar_features import PARTS
from oocmkl.data.cells import value_hash
from oocmkl.data.encoded import Change, Encoded
from oocmkl.data.schema import HASH_BASE, HASH_DIGITS, InputColumns
from oocmkl.storage.arrays.sources import Source


def hash_digits(hashes: np.ndarray) -> np.ndarray:
    """For each `value_hash`, HASH_DIGITS digits. This is part of the model format.

    A CRC is linear, so values such as "s1" and "s2" would share digits in a pattern. The last step
    of SplitMix64 mixes its bits.
    """
    mixed = hashes.astype(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    leading = (mixed >> np.uint64(32)).astype(np.int64)
    return leading[:, None] // HASH_BASE ** np.arange(HASH_DIGITS) % HASH_BASE


class WithAdditions:
    """The features of `layout`, from rows that are encoded by `layout.as_read()`."""

    sparse = False

    def __init__(self, encoded: Source, layout: InputColumns) -> None:
        self.encoded, self._layout = encoded, layout
        read_widths, widths = layout.as_read().widths(), layout.widths()
        self._read_starts = np.cumsum([0, *read_widths])
        self._starts = np.cumsum([0, *widths])
        # The features that are copied, and where to.
        inputs = np.repeat(np.arange(layout.count), read_widths)
        self._copied = np.flatnonzero(~np.isin(inputs, [*layout.hashed, *layout.row_numbers]))
        self._places = self._copied + (self._starts - self._read_starts)[inputs[self._copied]]
        self._category_hashes = {
            column: np.array(list(map(value_hash, layout.categories[column])), float)
            for column in layout.hashed
        }
        self.shape: tuple[int, int] = (encoded.shape[0], layout.n_features)
        # All of these are held during a read.
        copies = len(self._copied) + layout.count
        self.row_bytes = 8 * (layout.n_features + copies * layout.is_prepared) + encoded.row_bytes

    def with_inner(self, change: Change) -> "WithAdditions":
        return WithAdditions(change(self.encoded), self._layout)

    def read(self, start: int, stop: int) -> np.ndarray:
        layout, starts = self._layout, self._starts
        if layout.is_prepared and isinstance(self.encoded, Encoded):
            rows, cells = self.encoded.read_with_inputs(start, stop)
        else:  # No cell was filled or encoded, or none is asked for.
            read = self.encoded.read(start, stop)
            rows = cells = read if isinstance(read, np.ndarray) else read.toarray()
        block = np.zeros((len(rows), self.shape[1]))
        block[:, self._places] = rows[:, self._copied]
        for column, median in layout.medians.items():
            block[np.isnan(cells[:, column]), starts[column]] = median
        for column, parts in (layout.calendar or {}).items():
            for offset, part in enumerate(parts, 1):
                block[:, starts[column] + offset] = PARTS[part](block[:, starts[column]])
        for column in layout.flagged:
            block[:, starts[column + 1] - 1] = np.isnan(cells[:, column])
        for column, category_hashes in self._category_hashes.items():
            hashes = np.nan_to_num(cells[:, column])
            # Another spelling of a category has been matched to it, and takes its hash.
            known, places = rows[:, slice(*self._read_starts[column : column + 2])].nonzero()
            hashes[known] = category_hashes[places]
            firsts = starts[column] + HASH_BASE * np.arange(HASH_DIGITS)
            is_seen = np.isin(hashes, layout.known_hashes.get(column, hashes))
            np.put_along_axis(block, firsts + hash_digits(hashes), is_seen[:, None], axis=1)
        return block
